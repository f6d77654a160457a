"""Lists what Sentis 2.1 to 2.4 refuse or misread, and the remedies."""

from __future__ import annotations

import numpy as np

from protosurgeon.targets.backends.onnx import rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey, origin

_MAX_RANK = 8
_MAX_INTEGER = 2**31
_BITS_OF_AN_EXPONENT = 5
"""A larger exponent overflows an int32, unless the base is -1, 0 or 1."""
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_LINEAR_OPS = (*_ARITHMETIC, "MatMul", "Gemm")
_READABLE_DTYPES = {
    **dict.fromkeys(("int16", "uint16"), "int32"),
    **dict.fromkeys(("uint32", "uint64"), "int64"),
    "bfloat16": "float32",
}
"""Holds a wider dtype for each one of which Sentis cannot read a constant."""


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


def _works_on_integers(operation: Operation, survey: Survey) -> bool:
    return operation.outputs[0].dtype.is_integer


def _multiply_and_sum(onnx: Builder, product: Operation) -> list[Value]:
    """Spells a product of matrices so that it is exact for integers, which floats would not be."""
    a, b = product.operands
    rows = onnx.unsqueeze(a, [-1])
    columns = onnx.unsqueeze(b, [-3])
    terms = onnx.op("Mul", rows, columns)
    return [onnx.op("ReduceSum", terms, axes=[onnx.axis(-2, terms.rank)], keepdims=0)]


def _square_and_multiply(onnx: Builder, power: Operation) -> list[Value]:
    base, exponent = power.operands
    largest_alike = onnx.op("Add", onnx.op("Mod", exponent, 2), 2**_BITS_OF_AN_EXPONENT - 2)
    exponent = onnx.op("Min", exponent, largest_alike)
    result = onnx.constant(1, base.dtype)
    for _ in range(_BITS_OF_AN_EXPONENT):
        is_odd = onnx.op("Equal", onnx.op("Mod", exponent, 2), 1)
        result = onnx.op("Where", is_odd, onnx.op("Mul", base, result), result)
        base = onnx.op("Mul", base, base)
        exponent = onnx.op("Div", exponent, 2)
    return [result]


def _is_unreadable(value: Value) -> bool:
    return value.constant is not None and value.dtype in _READABLE_DTYPES


def _widen_constants(onnx: Builder, operation: Operation) -> list[Value]:
    def readable(value: Value | None) -> Value | None:
        if value is None or not _is_unreadable(value):
            return value
        wide = onnx.cast(value, _READABLE_DTYPES[value.dtype])
        return onnx.add("Cast", [wide], [value.dtype], to=value.dtype)[0]

    return rewriting.copy(onnx, operation, [readable(value) for value in operation.inputs])


def _fill_in_a_wider_dtype(onnx: Builder, fill: Operation) -> list[Value]:
    dtype = fill.outputs[0].dtype
    wide = _READABLE_DTYPES[dtype]
    value = np.asarray(fill.attrs["value"], wide)
    (filled,) = onnx.add("ConstantOfShape", fill.inputs, [wide], value=value)
    return [onnx.cast(filled, dtype)]


def _picks_other_pixels(resize: Operation, survey: Survey) -> bool:
    coordinates = resize.attrs.get("coordinate_transformation_mode", "asymmetric")
    return bool(resize.attrs["mode"] == "nearest" and coordinates != "asymmetric")


PITFALLS = (
    *both.PITFALLS,
    Pitfall(
        f"has a rank above {_MAX_RANK}",
        None,
        lambda operation, _: any((x.rank or 0) > _MAX_RANK for x in both.tensors_of(operation)),
    ),
    Pitfall(
        "has a constant that int32 cannot hold",
        None,
        lambda operation, _: both.has_integers_above(_MAX_INTEGER, operation),
    ),
    Pitfall(
        "has a constant of a dtype that cannot be read",
        None,
        lambda operation, _: any(_is_unreadable(value) for value in operation.operands),
        _widen_constants,
    ),
    Pitfall(
        "fills in a dtype that cannot be read",
        ["ConstantOfShape"],
        lambda fill, _: fill.outputs[0].dtype in _READABLE_DTYPES,
        _fill_in_a_wider_dtype,
    ),
    Pitfall("multiplies matrices of integers", ["MatMul"], _works_on_integers, _multiply_and_sum),
    Pitfall("raises integers", ["Pow"], _works_on_integers, _square_and_multiply),
    Pitfall("works on integers", ["ReduceMean", "Relu", "Resize", "Upsample"], _works_on_integers),
    Pitfall("would pick other pixels", ["Resize"], _picks_other_pixels),
    Pitfall("has a constant first", ["Add", "Mul"], _has_constant_first, _swap_operands),
    Pitfall("would be taken for a swish", ["Mul"], _resembles_a_swish, _put_the_sigmoid_first),
    Pitfall("would change an output", _LINEAR_OPS, _is_fused_with_an_output, both.keep_apart),
    Pitfall("would be taken for a bias", ["Add"], _is_mistaken_for_a_bias, _subtract_the_negative),
    Pitfall(
        "would be taken for a negative bias",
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
)
