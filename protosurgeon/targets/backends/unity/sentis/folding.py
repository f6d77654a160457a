"""Lists what Sentis's optimizer folds or fuses wrongly."""

from __future__ import annotations

import math

from protosurgeon.targets.backends.onnx import rewriting, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey, origin

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_LINEAR_OPS = (*_ARITHMETIC, "MatMul", "Gemm")
_ROUNDINGS = ("Floor", "Ceil", "Round")


def _has_constant_first(operation: Operation, survey: Survey) -> bool:
    first, second = operation.operands
    return survey.is_constant(first) and not survey.is_constant(second)


def _swap_operands(onnx: Builder, operation: Operation) -> list[Value]:
    return rewriting.copy(onnx, operation, operation.operands[::-1])


def _resembles_a_swish(product: Operation, survey: Survey) -> bool:
    """Sentis 2.1 to 2.3 do not check that the two `x` of `x * Sigmoid(x)` are the same."""
    factor, gate = (origin(value) for value in product.operands)
    sigmoid = gate.made_by("Sigmoid")
    if sigmoid is None or survey.is_constant(gate):
        return False
    if factor.made_by("Sigmoid"):
        return factor is gate
    return factor is not origin(sigmoid.input(0)) or survey.consumers[gate] != [product]


def _put_the_sigmoid_first(onnx: Builder, product: Operation) -> list[Value]:
    factor, gate = product.operands
    if factor is gate:
        return [onnx.op("Pow", gate, 2)]
    return _swap_operands(onnx, product)


def _is_linear(operation: Operation | None, survey: Survey) -> bool:
    """Returns whether an operation is of those that Sentis fuses with each other."""
    if operation is None or operation.op not in _LINEAR_OPS:
        return False
    return any(survey.is_constant(value) for value in operation.operands)


def _is_fused_with_an_output(operation: Operation, survey: Survey) -> bool:
    """Sentis 2.1 to 2.3 fuse a layer into the one before it, even if that is an output."""
    origins = [origin(value) for value in operation.operands if not survey.is_constant(value)]
    outputs = [value for value in origins if value in survey.origins_of_outputs]
    follows_a_linear_output = any(_is_linear(value.producer, survey) for value in outputs)
    return follows_a_linear_output and _is_linear(operation, survey)


def _constant_weights(value: Value, survey: Survey) -> Value | None:
    """Returns the weights, if a value is the product of a computed matrix and constant ones."""
    product = origin(value).made_by("MatMul")
    if product and survey.is_constant(product.input(1)) and not survey.is_constant(value):
        return product.input(1)
    return None


def _is_mistaken_for_a_bias(addition: Operation, survey: Survey) -> bool:
    """Sentis makes a dense layer of a product and a sum, whatever is added."""
    first, second = addition.operands
    weights = _constant_weights(first, survey)
    if weights is None:
        return _constant_weights(second, survey) is not None
    is_bias = survey.is_constant(second) and second.shape == (weights.size(-1),)
    return not (is_bias and weights.rank == 2)


def _subtract_the_negative(onnx: Builder, addition: Operation) -> list[Value]:
    first, second = addition.operands
    return [onnx.op("Sub", second, onnx.op("Neg", first))]


def _subtracts_a_number_from_a_product(difference: Operation, survey: Survey) -> bool:
    first, second = difference.operands
    is_number = survey.is_constant(second) and second.shape in ((), (1,))
    return is_number and _constant_weights(first, survey) is not None


def _subtracts_a_sum_from_a_constant(difference: Operation, survey: Survey) -> bool:
    """Sentis 2.1 and 2.2 throw while they fuse `c - (x + b)`."""
    before = origin(difference.input(1)).made_by("Add", "Sub")
    return _has_constant_first(difference, survey) and _is_linear(before, survey)


def _negate_the_opposite_difference(onnx: Builder, difference: Operation) -> list[Value]:
    (opposite,) = _swap_operands(onnx, difference)
    return [onnx.op("Neg", opposite)]


def _loses_its_axis(operation: Operation, survey: Survey) -> bool:
    """Sentis 2.1 to 2.3 take a constant of shape [1] for a scalar."""
    has_scalar = any(x.rank == 0 and not survey.is_constant(x) for x in operation.operands)
    return has_scalar and any(x.shape == (1,) and survey.is_constant(x) for x in operation.operands)


def _rounds_an_inexact_quotient(division: Operation, survey: Survey) -> bool:
    """Sentis multiplies by a number's reciprocal, so that the floor of 41 / 41 is 0."""
    x, divisor = division.operands
    if not x.dtype.is_float or divisor.constant is None or divisor.constant.size != 1:
        return False
    is_power_of_two = abs(math.frexp(divisor.constant.item())[0]) == 0.5
    if is_power_of_two or x.rank is None or divisor.constant.ndim > max(x.rank, 1):
        return False
    return any(_rounds(consumer) for consumer in survey.consumers[division.outputs[0]])


def _rounds(operation: Operation) -> bool:
    truncates = operation.op == "Cast" and operation.outputs[0].dtype.is_integer
    return truncates or operation.op in _ROUNDINGS


def _divide_in_a_higher_rank(onnx: Builder, division: Operation) -> list[Value]:
    """Gives the divisor two more axes than the quotient, so that it does not pass for a number."""
    x, divisor = division.operands
    rank = max(static.rank(x), static.rank(divisor))
    return [onnx.squeeze(onnx.op("Div", x, onnx.with_rank(divisor, rank + 2)), [0, 1])]


def _may_start_at_an_open_size(cut: Operation, survey: Survey) -> bool:
    """Sentis infers that a slice of a fixed axis is empty, if it starts at an input's open size."""
    starts = cut.attrs["starts"]
    return isinstance(starts, Value) and not starts.made_by("Neg")


def _hide_the_starts(onnx: Builder, cut: Operation) -> list[Value]:
    starts = both.negated_twice(onnx, cut.attrs["starts"])
    return rewriting.copy(onnx, cut, cut.inputs, starts=starts)


PITFALLS = (
    Pitfall(
        "has a constant as its first operand", ["Add", "Mul"], _has_constant_first, _swap_operands
    ),
    Pitfall("would be mistaken for a swish", ["Mul"], _resembles_a_swish, _put_the_sigmoid_first),
    Pitfall(
        "would be fused into a model output, and change it",
        _LINEAR_OPS,
        _is_fused_with_an_output,
        both.keep_apart,
    ),
    Pitfall(
        "would be mistaken for a bias", ["Add"], _is_mistaken_for_a_bias, _subtract_the_negative
    ),
    Pitfall(
        "would be mistaken for a negative bias",
        ["Sub"],
        _subtracts_a_number_from_a_product,
        _negate_the_opposite_difference,
    ),
    Pitfall(
        "subtracts a sum from a constant",
        ["Sub"],
        _subtracts_a_sum_from_a_constant,
        _negate_the_opposite_difference,
    ),
    Pitfall("would give a scalar", _ARITHMETIC, _loses_its_axis, both.equalize_ranks),
    Pitfall(
        "would be rounded differently than in TensorFlow",
        ["Div"],
        _rounds_an_inexact_quotient,
        _divide_in_a_higher_rank,
    ),
    Pitfall(
        "would be mistaken for an empty slice",
        ["Slice"],
        _may_start_at_an_open_size,
        _hide_the_starts,
    ),
)
