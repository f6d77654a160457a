"""Maps products of matrices."""

from __future__ import annotations

from protosurgeon.graph.node import Node
from protosurgeon.targets.backends.onnx import static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.translation import maps


@maps("MatMul")
def matmul(onnx: Builder, node: Node, a: Value, b: Value) -> Value:
    if node.attrs["transpose_a"]:
        a = onnx.transpose(a, [1, 0])
    if node.attrs["transpose_b"]:
        b = onnx.transpose(b, [1, 0])
    return onnx.op("MatMul", a, b)


@maps("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(onnx: Builder, node: Node, a: Value, b: Value) -> Value:
    if node.attrs["adj_x"]:
        a = _transposed_matrices(onnx, a)
    if node.attrs["adj_y"]:
        b = _transposed_matrices(onnx, b)
    dtype = node.attrs.get("Tout", a.dtype)
    return onnx.op("MatMul", onnx.cast(a, dtype), onnx.cast(b, dtype))


def _transposed_matrices(onnx: Builder, x: Value) -> Value:
    *batch, rows, columns = range(static.rank(x))
    return onnx.transpose(x, [*batch, columns, rows])


@maps("Einsum")
def einsum(onnx: Builder, node: Node, *operands: Value) -> Value:
    return onnx.op("Einsum", *operands, equation=node.attrs["equation"].replace(" ", ""))


@maps("MatrixDeterminant")
def determinant(onnx: Builder, node: Node, x: Value) -> Value:
    return onnx.op("Det", x)
