"""Lowers batched matrix products."""

from __future__ import annotations

from typing import Any, cast

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

_BROADCASTING_PRODUCT = op("BatchMatMulV2", "BatchMatMulV3")
_ANY_PRODUCT = op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def _is_real(product: Node) -> bool:
    """Returns whether a product is of real numbers, for which an adjoint is only a transpose."""
    return product.output.dtype not in ("complex64", "complex128")


@rule(_ANY_PRODUCT("a", "b", adj_x=False, where=_is_real))
def product_with_a_matrix(root: Node, a: Tensor, b: Tensor) -> Any:
    """Rewrites a batched product with a single matrix as one MatMul over all rows of the batch."""
    if len(b.shape or ()) != 2 or not shapes.size(b.shape):
        return None
    b_shape = cast("tuple[int, int]", b.shape)
    is_transposed = root.attrs["adj_y"]
    depth, width = reversed(b_shape) if is_transposed else b_shape
    rows = op.Reshape(a, [-1, depth])
    product = op.MatMul(rows, b, transpose_b=is_transposed)
    leading_sizes = op.StridedSlice(op.Shape(a), [0], [-1], [1])
    return op.Reshape(product, op.ConcatV2(leading_sizes, [width], 0))


@rule(_BROADCASTING_PRODUCT("a", "b"))
def older_batch_product(root: Node, a: Tensor, b: Tensor) -> Any:
    """Replaces a batched product by BatchMatMul, and broadcasts its batches by adding zeros."""
    adjoints = {"adj_x": root.attrs["adj_x"], "adj_y": root.attrs["adj_y"]}
    batch = _fixed_batch_shape(a)
    if batch is not None and batch == _fixed_batch_shape(b):
        return op.BatchMatMul(a, b, **adjoints)
    zeros = _zero_for_each_matrix(a) + _zero_for_each_matrix(b)
    return op.BatchMatMul(zeros + a, zeros + b, **adjoints)


def _fixed_batch_shape(matrices: Tensor) -> shapes.Shape:
    batch = matrices.shape[:-2] if matrices.shape else None
    return None if shapes.size(batch) is None else batch


def _zero_for_each_matrix(matrices: Tensor) -> Any:
    """Returns zeros in the shape of `matrices[..., :1, :1]`."""
    corners = op.StridedSlice(matrices, [0, 0, 0], [0, 1, 1], [1, 1, 1], ellipsis_mask=1)
    return op.ZerosLike(corners)


@rule(op.BatchMatMul("a", "b", where=_is_real))
def product_as_sum(root: Node, a: Tensor, b: Tensor) -> Any:
    """Rewrites BatchMatMul as a broadcast Mul and a Sum, which needs memory for every term."""
    return _sum_of_terms(a, b, root.attrs["adj_x"], root.attrs["adj_y"])


@rule(op("MatMul", "BatchMatMul", "BatchMatMulV2")("a", "b", T=lambda dtype: dtype.is_integer))
def integer_product_as_sum(root: Node, a: Tensor, b: Tensor) -> Any:
    """Rewrites any product of integer matrices as a broadcast Mul and a Sum."""
    if root.op == "MatMul":
        return _sum_of_terms(a, b, root.attrs["transpose_a"], root.attrs["transpose_b"])
    return _sum_of_terms(a, b, root.attrs["adj_x"], root.attrs["adj_y"])


def _sum_of_terms(a: Tensor, b: Tensor, transposes_a: bool, transposes_b: bool) -> Any:
    if transposes_a and transposes_b:
        return None
    if transposes_a:
        return op.Sum(op.ExpandDims(a, -1) * op.ExpandDims(b, -2), -3)
    if transposes_b:
        return op.Sum(op.ExpandDims(a, -2) * op.ExpandDims(b, -3), -1)
    return op.Sum(op.ExpandDims(a, -1) * op.ExpandDims(b, -3), -2)
