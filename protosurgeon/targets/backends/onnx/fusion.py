"""Joins operations into the single ones that runtimes have fast kernels for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import partial

from protosurgeon.targets.backends.onnx import rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Subgraph, Value
from protosurgeon.targets.backends.onnx.operators import Dialect

_IMAGE_RANK = 4
_PIXEL_AXES = [2, 3]


def fuse(graph: Subgraph, dialect: Dialect) -> None:
    """Fuses biases into their layers, and spells a mean over an image as a pooling, in place."""
    reads = Counter(graph.all_reads())
    rewriting.rewrite(graph, dialect, partial(_layer_with_bias, reads))
    rewriting.rewrite(graph, dialect, _global_pooling)


def _layer_with_bias(
    reads: Mapping[Value, int], onnx: Builder, addition: Operation
) -> list[Value] | None:
    if addition.op != "Add":
        return None
    x, bias = addition.operands
    layer = x.made_by("Conv", "ConvTranspose", "MatMul")
    if not layer or reads[x] != 1 or bias.constant is None or not _is_per_channel(bias, x):
        return None
    if layer.op == "MatMul" and not _is_dense_layer(onnx, layer):
        return None
    onnx.source = layer.source
    op = "Gemm" if layer.op == "MatMul" else layer.op
    return [onnx.op(op, *layer.inputs, onnx.reshape(bias, [-1]), **layer.attrs)]


def _is_per_channel(bias: Value, x: Value) -> bool:
    """Returns whether a bias has one number for each index on the second axis of `x`."""
    if x.shape is None or bias.shape is None or not 0 < len(bias.shape) <= len(x.shape):
        return False
    full_shape = (1,) * (len(x.shape) - len(bias.shape)) + bias.shape
    return full_shape == tuple(size if axis == 1 else 1 for axis, size in enumerate(x.shape))


def _is_dense_layer(onnx: Builder, product: Operation) -> bool:
    rows, weights = product.operands
    has_gemm = onnx.dialect.has("Gemm", rows.dtype)
    return has_gemm and rows.rank == weights.rank == 2 and weights.constant is not None


def _global_pooling(onnx: Builder, mean: Operation) -> list[Value] | None:
    if mean.op != "ReduceMean" or mean.attrs.get("axes") != _PIXEL_AXES:
        return None
    x = mean.input(0)
    if x.rank != _IMAGE_RANK or not onnx.dialect.has("GlobalAveragePool", x.dtype):
        return None
    pooled = onnx.op("GlobalAveragePool", x)
    pooled.shape = (x.size(0), x.size(1), 1, 1)
    return [pooled if mean.attrs["keepdims"] else onnx.squeeze(pooled, _PIXEL_AXES)]
