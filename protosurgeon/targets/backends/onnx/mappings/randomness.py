"""Maps the ops that draw random numbers. ONNX draws others, from the same distribution."""

from __future__ import annotations

from protosurgeon.graph.node import Node
from protosurgeon.ops.dtypes import DType
from protosurgeon.targets.backends.onnx import static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.mappings.shapes import filled
from protosurgeon.targets.backends.onnx.translation import maps

_DISTRIBUTIONS = {"RandomUniform": "RandomUniform", "RandomStandardNormal": "RandomNormal"}
_SEEDS = 2**24
"""Counts the seeds that ONNX's attribute, which is a float, can tell apart."""
_SEED_MIXER = 1_000_003


@maps(*_DISTRIBUTIONS)
def draw(onnx: Builder, node: Node, shape: Value) -> Value:
    dtype = node.attrs["dtype"]
    drawn_dtype = "float64" if dtype == "float64" else "float32"
    return onnx.cast(_draw(onnx, node, _DISTRIBUTIONS[node.op], shape, drawn_dtype), dtype)


@maps("RandomUniformInt")
def draw_integers(onnx: Builder, node: Node, shape: Value, low: Value, high: Value) -> Value:
    span = onnx.op("Sub", onnx.cast(high, "float64"), onnx.cast(low, "float64"))
    fractions = _draw(onnx, node, "RandomUniform", shape, "float64")
    offsets = onnx.op("Floor", onnx.op("Mul", fractions, span))
    return onnx.op("Add", onnx.cast(offsets, low.dtype), low)


def _draw(onnx: Builder, node: Node, op: str, shape: Value, dtype: str) -> Value:
    attrs = {"dtype": DType.of(dtype), "seed": _seed(node)}
    if shape.constant is not None:
        return onnx.add(op, [], [dtype], shape=shape.constant.tolist(), **attrs)[0]
    shape = onnx.cast(shape, "int64")
    # Barracuda would fold a tensor that is made from a shape, and the noise along with it.
    reader = shape.made_by("Shape")
    model = reader.input(0) if reader else filled(onnx, shape, onnx.constant(0, dtype))
    return onnx.add(f"{op}Like", [model], [dtype], **attrs)[0]


@maps("Multinomial")
def multinomial(onnx: Builder, node: Node, logits: Value, count: Value) -> Value:
    sample_size = static.integer(count, "number of samples")
    samples = onnx.op("Multinomial", logits, sample_size=sample_size, seed=_seed(node))
    return onnx.cast(samples, node.attrs["output_dtype"])


def _seed(node: Node) -> float | None:
    """Returns one seed for TensorFlow's two. Two zeros ask for other numbers in each process."""
    first = node.attrs["seed"]
    second = node.attrs["seed2"]
    return float((first * _SEED_MIXER + second) % _SEEDS) if first or second else None
