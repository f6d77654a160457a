"""Lists what Barracuda's optimizer folds or fuses wrongly."""

from __future__ import annotations

import numpy as np

from protosurgeon.targets.backends.onnx import rewriting, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey

_REARRANGEMENTS = ("Reshape", "Squeeze", "Unsqueeze", "Transpose")
"""Lists the ops that Barracuda begins and ends with a transpose."""


def _shares_its_weights(product: Operation, survey: Survey) -> bool:
    """Barracuda frees the weights of a MatMul once it has made a dense layer of them."""
    rows, weights = product.operands
    is_dense_layer = rows.rank == weights.rank == 2 and weights.constant is not None
    return is_dense_layer and len(survey.consumers[weights]) > 1


def _as_gemm(onnx: Builder, product: Operation) -> list[Value]:
    """Rewrites a product as a Gemm, whose weights Barracuda copies."""
    dtype = product.outputs[0].dtype
    float_dtype = dtype if dtype.is_float else "float32"
    rows, weights = (onnx.cast(x, float_dtype) for x in product.operands)
    zeros = onnx.derive(weights, "zero bias", lambda matrix: np.zeros_like(matrix[0]))
    return [onnx.cast(onnx.op("Gemm", rows, weights, zeros), dtype)]


def _constant_shape(operation: Operation | None, survey: Survey) -> tuple[int | None, ...] | None:
    """Returns the shape of the constant in an Add or Mul, as Barracuda's optimizer sees it."""
    constants = [x for x in operation.operands if survey.is_constant(x)] if operation else []
    if not constants or constants[0].shape is None:
        return None
    return constants[0].shape + (1,) * (4 - len(constants[0].shape))


def _varies_along_the_width(shape: tuple[int | None, ...] | None) -> bool:
    """Barracuda takes such a constant for one number for each channel."""
    return shape is not None and shape[:3] == (1, 1, 1) and shape[3] != 1


def _absorbs_its_producer(convolution: Operation, survey: Survey) -> bool:
    """A number that is added before a convolution becomes its bias, even if there is padding."""
    before = convolution.input(0).made_by("Add", "Mul")
    shape = _constant_shape(before, survey)
    adds_a_number = before is not None and before.op == "Add" and shape == (1, 1, 1, 1)
    is_padded = any(convolution.attrs.get("pads", ()))
    return (adds_a_number and is_padded) or _varies_along_the_width(shape)


def _is_absorbed_by_a_convolution(operation: Operation, survey: Survey) -> bool:
    follows_convolution = any(x.made_by("Conv") for x in operation.operands)
    return follows_convolution and _varies_along_the_width(_constant_shape(operation, survey))


def _behind_an_identity(onnx: Builder, operation: Operation) -> list[Value]:
    """Adds an Identity, which Barracuda removes only after it has fused layers."""
    inputs = [x if x.constant is not None else onnx.op("Identity", x) for x in operation.operands]
    return rewriting.copy(onnx, operation, inputs)


def _rearranges_an_output(operation: Operation, survey: Survey) -> bool:
    """Barracuda merges two transposes into the first one, even if that is an output."""
    x = operation.input(0)
    return x in survey.outputs and x.producer is not None and len(survey.consumers[x]) == 1


def _has_no_known_rank(draw: Operation, survey: Survey) -> bool:
    """Barracuda takes a draw of a fixed shape to have rank 8, until a Reshape states another."""
    result = draw.outputs[0]
    consumers = survey.consumers[result]
    return result in survey.outputs or any(other.op != "Reshape" for other in consumers)


def _state_the_rank(onnx: Builder, draw: Operation) -> list[Value]:
    (result,) = rewriting.copy(onnx, draw, [])
    return [onnx.reshape(result, static.shape(draw.outputs[0], "shape"))]


PITFALLS = (
    Pitfall("shares its weights", ["MatMul"], _shares_its_weights, _as_gemm),
    Pitfall(
        "would be fused incorrectly with the op before it",
        ["Conv"],
        _absorbs_its_producer,
        _behind_an_identity,
    ),
    Pitfall(
        "would be fused incorrectly into a convolution",
        ["Add", "Mul"],
        _is_absorbed_by_a_convolution,
        _behind_an_identity,
    ),
    Pitfall("would rearrange an output", _REARRANGEMENTS, _rearranges_an_output, both.keep_apart),
    Pitfall(
        "would lose its rank",
        ["RandomNormal", "RandomUniform"],
        _has_no_known_rank,
        _state_the_rank,
    ),
    Pitfall(
        "would be folded into a constant, and so draw its random values only once",
        ["RandomNormalLike", "RandomUniformLike", "Multinomial"],
        lambda draw, survey: survey.is_constant(draw.input(0)),
    ),
)
