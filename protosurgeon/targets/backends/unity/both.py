"""Lists the pitfalls of both importers, and holds the remedies that both use."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.targets.backends.onnx import rewriting, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey

MAX_EXACT_INTEGER = 2**24
"""A float32 holds every integer up to this one."""

_NARROW_INTEGERS = ("int8", "uint8", "int16", "uint16")
_WIDE_UNSIGNED_INTEGERS = ("uint32", "uint64")
_OVERFLOWING_OPS = ("Add", "Sub", "Mul")


def tensors_of(operation: Operation) -> list[Value]:
    """Returns all that an operation reads and writes."""
    return [*operation.operands, *operation.outputs]


def has_integers_above(limit: int, operation: Operation) -> bool:
    """Returns whether a constant holds an integer of greater magnitude.

    The ends of a signed dtype's range do not count, since they stand for infinities.
    """
    for value in operation.operands:
        if value.constant is None or not value.dtype.is_integer:
            continue
        large = value.constant[np.abs(value.constant.astype(np.float64)) > limit]
        bounds = np.iinfo(large.dtype)
        infinities = [bounds.min, bounds.max] if bounds.min < 0 else []
        if not np.isin(large, infinities).all():
            return True
    return False


def negated_twice(onnx: Builder, x: Value) -> Value:
    """Returns the same value, in a form that no importer sees through."""
    op = "Not" if x.dtype == "bool" else "Neg"
    return onnx.op(op, onnx.op(op, x))


def keep_apart(onnx: Builder, operation: Operation) -> list[Value]:
    """Negates the computed inputs twice, which keeps an importer from fusing their producers."""
    inputs = [x if x.constant is not None else negated_twice(onnx, x) for x in operation.operands]
    return rewriting.copy(onnx, operation, inputs)


def equalize_ranks(onnx: Builder, elementwise: Operation) -> list[Value]:
    """Gives each input the rank that broadcasting would."""
    rank = max(static.rank(x) for x in elementwise.operands)
    inputs = [onnx.with_rank(x, rank) for x in elementwise.operands]
    return rewriting.copy(onnx, elementwise, inputs)


def dilated(onnx: Builder, kernel: Value, rates: Sequence[int]) -> Value:
    """Returns a constant kernel with zeros between its weights."""
    if kernel.constant is None:
        raise UnmappableError("has weights that are not constant")

    def spread(weights: Array) -> Array:
        per_axis = zip(weights.shape[2:], rates, strict=True)
        spans = [(size - 1) * rate + 1 for size, rate in per_axis]
        result = np.zeros((*weights.shape[:2], *spans), weights.dtype)
        every_nth = tuple(slice(None, None, rate) for rate in (1, 1, *rates))
        result[every_nth] = weights
        return result

    return onnx.derive(kernel, ("dilate", *rates), spread)


def with_kernel(onnx: Builder, convolution: Operation, kernel: Value, **attrs: object) -> Value:
    """Adds a convolution like the given one, with another kernel and some other attributes."""
    image, _, *bias = convolution.operands
    kernel_shape = list(static.shape(kernel, "kernel")[2:])
    inputs = [image, kernel, *bias]
    return rewriting.copy(onnx, convolution, inputs, kernel_shape=kernel_shape, **attrs)[0]


def dilate_the_kernel(onnx: Builder, convolution: Operation) -> list[Value]:
    """Replaces a dilation by zeros in the kernel."""
    kernel = dilated(onnx, convolution.input(1), convolution.attrs["dilations"])
    return [with_kernel(onnx, convolution, kernel, dilations=None)]


def _has_unusual_bias(gemm: Operation, survey: Survey) -> bool:
    _, weights, bias = gemm.operands
    are_constant = survey.is_constant(weights) and survey.is_constant(bias)
    return not are_constant or bias.shape != (weights.size(1),)


def _may_wrap_around(cast: Operation, survey: Survey) -> bool:
    x = cast.input(0)
    dtype = cast.outputs[0].dtype
    if dtype not in _NARROW_INTEGERS or x.constant is not None:
        return False
    is_wider = np.can_cast(x.dtype.numpy, dtype.numpy)
    return not is_wider and not _is_remainder(x, 256**dtype.itemsize)


def _is_remainder(x: Value, modulus: int) -> bool:
    """Recognizes the last operations of `_wrap_around`."""
    if shift := x.made_by("Add"):
        x = shift.input(0)
    if difference := x.made_by("Sub"):
        last = difference.input(1).made_by("Mul")
    else:
        last = x.made_by("Mod")
    divisor = last.input(1).constant if last else None
    return divisor is not None and bool(np.all(divisor == modulus))


def _wrap_around(onnx: Builder, cast: Operation) -> list[Value]:
    """Brings a number into a narrow dtype's range, since Unity's cast leaves it as it is."""
    dtype = cast.outputs[0].dtype
    lowest = np.iinfo(dtype.numpy).min
    modulus = 256**dtype.itemsize

    def truncated_remainder(x: Value) -> Value:
        return onnx.op("Sub", x, onnx.op("Mul", onnx.op("Div", x, modulus), modulus))

    x = onnx.cast(cast.input(0), "int32")
    if lowest:
        x = onnx.op("Sub", x, lowest)
    if onnx.dialect.has("Mod"):
        x = onnx.op("Mod", x, modulus)
    else:
        x = truncated_remainder(onnx.op("Add", truncated_remainder(x), modulus))
    if lowest:
        x = onnx.op("Add", x, lowest)
    return [onnx.cast(x, dtype)]


def _wraps_beyond_int32(operation: Operation, survey: Survey) -> bool:
    """Recognizes unsigned arithmetic, which for uint32 is that of int64 and then a Cast."""
    if operation.outputs[0].dtype not in _WIDE_UNSIGNED_INTEGERS:
        return False
    if operation.op != "Cast":
        return True
    arithmetic = operation.input(0).made_by(*_OVERFLOWING_OPS)
    return arithmetic is not None and arithmetic.source == operation.source


PITFALLS = (
    Pitfall(
        "works on strings",
        None,
        lambda operation, _: any(value.dtype == "string" for value in tensors_of(operation)),
    ),
    Pitfall(
        "also outputs the indices of its maxima", ["MaxPool"], lambda pool, _: len(pool.outputs) > 1
    ),
    Pitfall("has a bias that is not a constant vector", ["Gemm"], _has_unusual_bias),
    Pitfall(
        "is dilated",
        ["ConvTranspose"],
        lambda convolution, _: "dilations" in convolution.attrs,
        dilate_the_kernel,
    ),
    Pitfall("would not wrap around on integer overflow", ["Cast"], _may_wrap_around, _wrap_around),
    Pitfall(
        "computes in uint32 or uint64, and would not wrap around",
        ["Cast", *_OVERFLOWING_OPS],
        _wraps_beyond_int32,
    ),
)
