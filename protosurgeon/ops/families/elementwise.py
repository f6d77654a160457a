"""Ops that work element by element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Fact, Value, ValueRule, stored_as
from protosurgeon.ops.kernels import Array, Kernel, bounded, np, require
from protosurgeon.ops.records import Record, Trait
from protosurgeon.ops.rules import (
    SCALAR,
    broadcast_elements,
    like_all,
    like_first,
    replaced,
    with_range,
)
from protosurgeon.ops.sizes import OpenSize, Size, Sizes

_MAX_BITS = 64

# Shapes


def _broadcast(_: Attrs, *inputs: Fact) -> Sizes:
    return reduce(sizes.broadcast, [one.sizes for one in inputs])


def _quantized_broadcast(attrs: Attrs, x: Fact, y: Fact, *_ranges: Fact) -> Sizes:
    return _broadcast(attrs, x, y)


def _accumulated_shape(attrs: Attrs, *terms: Fact) -> Sizes | None:
    return sizes.agreed_shape(like_all(attrs, *terms), attrs["shape"])


def _equality_shape(attrs: Attrs, x: Fact, y: Fact) -> Sizes | None:
    may_give_scalar = not attrs["incompatible_shape_error"]
    if may_give_scalar and SCALAR not in (x.shape, y.shape):
        return None
    return _broadcast(attrs, x, y)


def _select_shape(attrs: Attrs, condition: Fact, x: Fact, y: Fact) -> Sizes | None:
    shape = like_all(attrs, x, y)
    if not condition.shape:
        return shape
    if condition.rank > 1:
        return sizes.agreed_shape(shape, condition.shape)
    if not shape:
        return shape
    return replaced(shape, 0, sizes.agreed(shape[0], condition.shape[0]))


def _quantize_shape(attrs: Attrs, x: Fact, *_: Fact) -> list[Sizes | None]:
    axis = attrs["axis"]
    limits = SCALAR if axis == -1 else (x.size_at(axis),)
    return [x.shape, limits, limits]


# Values


def _each(function: Callable[[Any], Value]) -> ValueRule:
    """Returns the rule that applies a function to the elements that are numbers."""

    def rule(attrs: Attrs, x: Fact) -> list[Value]:
        dtype = attrs.get("T", "bool")
        return [
            stored_as(function(value), dtype) if isinstance(value, int | float) else None
            for value in x.elements
        ]

    return rule


def _pairwise(
    of_numbers: Callable[[Any, Any], Value], of_sizes: Callable[[Size, Size], Size] | None = None
) -> ValueRule:
    """Returns the rule that combines two inputs. `of_sizes` serves where one is not a number."""

    def combine(a: Value, b: Value) -> Value:
        if isinstance(a, int | float) and isinstance(b, int | float):
            return of_numbers(a, b)
        if of_sizes is None or isinstance(a, float) or isinstance(b, float):
            return None
        return of_sizes(a, b)

    def rule(attrs: Attrs, x: Fact, y: Fact) -> list[Value]:
        shape = _broadcast(attrs, x, y)
        pairs = zip(broadcast_elements(x, shape), broadcast_elements(y, shape), strict=True)
        results = [combine(a, b) for a, b in pairs]
        dtype = attrs.get("T", "bool")
        # A comparison gives a Python bool, whatever the dtype of its inputs.
        return [stored_as(one, "bool" if isinstance(one, bool) else dtype) for one in results]

    return rule


def _quotient(a: float, b: float) -> Value:
    if isinstance(a, float):
        return a / b
    return a // b if a >= 0 and b > 0 else None


def _of_integers(function: Callable[[int, int], int]) -> Callable[[Any, Any], Value]:
    return lambda a, b: function(a, b) if isinstance(a, int) else None


def _integer_power(base: float, exponent: float) -> Value:
    return base**exponent if isinstance(base, int) and 0 <= exponent < _MAX_BITS else None


def _truncated_remainder(a: int, b: int) -> int:
    remainder = abs(a) % abs(b)
    return remainder if a >= 0 else -remainder


def _larger_size(a: Size, b: Size) -> Size:
    """Returns the larger of two sizes. An open size is never negative."""
    if isinstance(a, OpenSize) and b in (a, 0):
        return a
    return b if isinstance(b, OpenSize) and a == 0 else None


def _cast_values(attrs: Attrs, x: Fact) -> list[Value]:
    require(not attrs["Truncate"])
    return [stored_as(value, attrs["DstT"]) for value in x.elements]


def _selected_values(attrs: Attrs, condition: Fact, x: Fact, y: Fact) -> list[Value]:
    shape = _broadcast(attrs, condition, x, y)
    columns = [broadcast_elements(one, shape) for one in (condition, x, y)]
    chosen: list[Value] = []
    for flag, if_true, if_false in zip(*columns, strict=True):
        if flag is None:
            chosen.append(None)
        else:
            chosen.append(if_true if flag else if_false)
    return chosen


def _select_values(attrs: Attrs, condition: Fact, x: Fact, y: Fact) -> list[Value]:
    require(condition.shape in (SCALAR, x.shape))
    return _selected_values(attrs, condition, x, y)


# Kernels


def _of_floats(function: Callable[[Array], Any]) -> Kernel:
    def kernel(_: Attrs, x: Array) -> Any:
        require(x.dtype.kind == "f")
        return function(x)

    return kernel


def _binary(function: Callable[[Array, Array], Any]) -> Kernel:
    def kernel(_: Attrs, x: Array, y: Array) -> Any:
        bounded(np.broadcast_shapes(x.shape, y.shape))
        return function(x, y)

    return kernel


def _require_divisible(x: Array, y: Array) -> None:
    """Declines to divide integers by zero, and to divide the one whose negation overflows."""
    if x.dtype.kind != "f":
        require(y.all())
    if x.dtype.kind == "i":
        require((x != np.iinfo(x.dtype).min).all())


def _divide(x: Array, y: Array) -> Any:
    _require_divisible(x, y)
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _floor_divide(x: Array, y: Array) -> Any:
    _require_divisible(x, y)
    return np.floor(x / y) if x.dtype.kind == "f" else x // y


def _floor_mod(x: Array, y: Array) -> Any:
    _require_divisible(x, y)
    return np.mod(x, y)


def _power(x: Array, y: Array) -> Any:
    require(x.dtype.kind == "f")
    return np.power(x, y)


def _maximum(x: Array, y: Array) -> Any:
    require(not np.isnan(x).any() and not np.isnan(y).any())
    return np.maximum(x, y)


def _minimum(x: Array, y: Array) -> Any:
    require(not np.isnan(x).any() and not np.isnan(y).any())
    return np.minimum(x, y)


def _add_n(_: Attrs, *terms: Array) -> Any:
    require(len({term.shape for term in terms}) == 1)
    return reduce(np.add, terms)


def _cast(attrs: Attrs, x: Array) -> Array:
    target = attrs["DstT"].numpy
    require(not attrs["Truncate"])
    if x.dtype.kind == "f" and target.kind in "iu":
        limits = np.iinfo(target)
        require(((x > limits.min - 1.0) & (x < limits.max)).all())
    return x.astype(target)


def _select(_: Attrs, condition: Array, x: Array, y: Array) -> Array:
    require(x.shape == y.shape)
    require(condition.shape in ((), x.shape, x.shape[:1]))
    trailing_axes = (1,) * (x.ndim - condition.ndim)
    return np.where(condition.reshape(condition.shape + trailing_axes), x, y)


def _select_v2(_: Attrs, condition: Array, x: Array, y: Array) -> Array:
    bounded(np.broadcast_shapes(condition.shape, x.shape, y.shape))
    return np.where(condition, x, y)


_UNARY = {Trait.UNARY, Trait.SAFE}
_SMOOTH = _UNARY | {Trait.INEXACT}
_ROUNDING = _UNARY | {Trait.DISCONTINUOUS}
_BINARY = {Trait.BINARY, Trait.SAFE}
_ARITHMETIC = _BINARY | {Trait.ARITHMETIC, Trait.FLUSHES_INPUTS}
_COMPARISON = _BINARY | {Trait.COMPARISON, Trait.DISCONTINUOUS, Trait.FLUSHES_INPUTS}
_FAILS_ON_INTEGERS = {Trait.BINARY, Trait.SAFE_ON_FLOATS}
_WHOLE_DIVISION = _FAILS_ON_INTEGERS | {Trait.DISCONTINUOUS}
_LOGICAL = _BINARY | {Trait.LOGICAL, Trait.COMMUTATIVE}


def _comparison(op: str, compare: Callable[[Any, Any], Any]) -> Record:
    return Record(op, _COMPARISON, _broadcast, _pairwise(compare), _binary(compare))


def _equality(op: str, compare: Callable[[Any, Any], Any]) -> Record:
    traits = _COMPARISON | {Trait.COMMUTATIVE}
    return Record(op, traits, _equality_shape, _pairwise(compare), _binary(compare))


RECORDS = [
    # One input
    Record("Abs", _UNARY, like_first, _each(abs), lambda _, x: np.abs(x)),
    Record("Neg", _UNARY, like_first, _each(operator.neg), lambda _, x: -x),
    Record("Relu", _UNARY, like_first, kernel=lambda _, x: np.maximum(x, 0)),
    Record("Square", _UNARY | {Trait.FLUSHES_INPUTS}, like_first, kernel=lambda _, x: x * x),
    Record("Reciprocal", _UNARY, like_first, kernel=_of_floats(lambda x: 1 / x)),
    Record("Cos", _SMOOTH, like_first, kernel=_of_floats(lambda x: np.cos(x))),
    Record("Exp", _SMOOTH, like_first, kernel=_of_floats(lambda x: np.exp(x))),
    Record("Log", _SMOOTH, like_first, kernel=_of_floats(lambda x: np.log(x))),
    Record("Rsqrt", _SMOOTH, like_first, kernel=_of_floats(lambda x: 1 / np.sqrt(x))),
    Record("Sigmoid", _SMOOTH, like_first, kernel=_of_floats(lambda x: 1 / (1 + np.exp(-x)))),
    Record("Sin", _SMOOTH, like_first, kernel=_of_floats(lambda x: np.sin(x))),
    Record("Sqrt", _SMOOTH, like_first, kernel=_of_floats(lambda x: np.sqrt(x))),
    Record("Tanh", _SMOOTH, like_first, kernel=_of_floats(lambda x: np.tanh(x))),
    Record("Ceil", _ROUNDING, like_first, _each(math.ceil), _of_floats(lambda x: np.ceil(x))),
    Record("Floor", _ROUNDING, like_first, _each(math.floor), _of_floats(lambda x: np.floor(x))),
    Record("Round", _ROUNDING, like_first, _each(round), _of_floats(lambda x: np.rint(x))),
    Record("Sign", _ROUNDING, like_first, kernel=lambda _, x: np.sign(x)),
    Record("Rint", _ROUNDING, like_first),
    Record("Cast", _ROUNDING | {Trait.CONVERTS}, like_first, _cast_values, _cast),
    Record(
        "LogicalNot",
        _UNARY | {Trait.LOGICAL},
        like_first,
        _each(operator.not_),
        lambda _, x: np.logical_not(x),
    ),
    Record("Relu6 LeakyRelu Softsign Inv Invert IsFinite IsInf IsNan", _UNARY, like_first),
    Record("Elu Selu Softplus Erf Erfc Erfinv Ndtri Expm1 Log1p", _SMOOTH, like_first),
    Record("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Digamma Lgamma", _SMOOTH, like_first),
    Record("Angle ComplexAbs Conj Imag Real PopulationCount Bucketize", {Trait.UNARY}, like_first),
    Record("Bessel* Dawsn Expint FresnelCos FresnelSin Spence", shape=like_first),
    # Two inputs
    Record(
        "Add AddV2",
        _ARITHMETIC | {Trait.ADDITION, Trait.COMMUTATIVE},
        _broadcast,
        _pairwise(operator.add, sizes.add),
        _binary(operator.add),
    ),
    Record(
        "Sub",
        _ARITHMETIC,
        _broadcast,
        _pairwise(operator.sub, sizes.subtract),
        _binary(operator.sub),
    ),
    Record(
        "Mul",
        _ARITHMETIC | {Trait.COMMUTATIVE},
        _broadcast,
        _pairwise(operator.mul, sizes.multiply),
        _binary(operator.mul),
    ),
    Record("RealDiv", _ARITHMETIC, _broadcast, _pairwise(_quotient), _binary(_divide)),
    Record(
        "Div",
        _FAILS_ON_INTEGERS | {Trait.ARITHMETIC, Trait.FLUSHES_INPUTS},
        _broadcast,
        _pairwise(_quotient, sizes.divide),
        _binary(_divide),
    ),
    Record(
        "FloorDiv",
        _WHOLE_DIVISION,
        _broadcast,
        _pairwise(_of_integers(operator.floordiv), sizes.divide),
        _binary(_floor_divide),
    ),
    Record(
        "FloorMod",
        _WHOLE_DIVISION,
        _broadcast,
        _pairwise(_of_integers(operator.mod)),
        _binary(_floor_mod),
    ),
    Record("TruncateDiv", _WHOLE_DIVISION, _broadcast),
    Record(
        "Mod TruncateMod",
        _WHOLE_DIVISION,
        _broadcast,
        _pairwise(_of_integers(_truncated_remainder)),
    ),
    Record(
        "Pow",
        _FAILS_ON_INTEGERS | {Trait.INEXACT},
        _broadcast,
        _pairwise(_integer_power),
        _binary(_power),
    ),
    Record(
        "Maximum",
        _BINARY | {Trait.COMMUTATIVE},
        _broadcast,
        _pairwise(max, _larger_size),
        _binary(_maximum),
    ),
    Record("Minimum", _BINARY | {Trait.COMMUTATIVE}, _broadcast, _pairwise(min), _binary(_minimum)),
    Record(
        "SquaredDifference",
        _BINARY | {Trait.COMMUTATIVE, Trait.FLUSHES_INPUTS},
        _broadcast,
        kernel=_binary(lambda x, y: np.square(x - y)),
    ),
    _equality("Equal", operator.eq),
    _equality("NotEqual", operator.ne),
    _comparison("Greater", operator.gt),
    _comparison("GreaterEqual", operator.ge),
    _comparison("Less", operator.lt),
    _comparison("LessEqual", operator.le),
    Record("LogicalAnd", _LOGICAL, _broadcast, _pairwise(operator.and_), _binary(operator.and_)),
    Record("LogicalOr", _LOGICAL, _broadcast, _pairwise(operator.or_), _binary(operator.or_)),
    Record("BitwiseAnd BitwiseOr BitwiseXor", _BINARY | {Trait.COMMUTATIVE}, _broadcast),
    Record("Atan2 DivNoNan MulNoNan Xdivy Xlog1py Xlogy LeftShift RightShift", _BINARY, _broadcast),
    Record(
        "Complex Igamma Igammac IgammaGradA NextAfter Polygamma Zeta", {Trait.BINARY}, _broadcast
    ),
    Record("ApproximateEqual", {Trait.COMMUTATIVE}, like_all),
    # More inputs
    Record("AddN", {Trait.SAFE, Trait.COMMUTATIVE}, like_all, kernel=_add_n),
    Record("AccumulateNV2", {Trait.COMMUTATIVE}, _accumulated_shape),
    Record("Select", {Trait.SAFE, Trait.MOVES_VALUES}, _select_shape, _select_values, _select),
    Record("SelectV2", {Trait.SAFE, Trait.MOVES_VALUES}, _broadcast, _selected_values, _select_v2),
    Record("Betainc RandomGammaGrad", shape=_broadcast),
    Record("ClipByValue", shape=like_first),
    # Gradients
    Record("EluGrad LeakyReluGrad Relu6Grad ReluGrad SeluGrad", shape=like_all),
    Record("SoftplusGrad SoftsignGrad", shape=like_all),
    Record("InvGrad ReciprocalGrad RsqrtGrad SigmoidGrad SqrtGrad TanhGrad", shape=like_first),
    # Quantization
    Record("Dequantize QuantizeAndDequantize QuantizeAndDequantizeV2", shape=like_first),
    Record("QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", shape=like_first),
    Record("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient", shape=like_first),
    Record("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", shape=like_first),
    Record("FakeQuantWithMinMaxVarsGradient", shape=with_range(like_first)),
    Record(
        "FakeQuantWithMinMaxVarsPerChannelGradient",
        shape=lambda _, _gradient, x, low, high: [x.shape, low.shape, high.shape],
    ),
    Record("QuantizeV2", shape=_quantize_shape),
    Record("QuantizedRelu QuantizedRelu6 QuantizedReluX", shape=with_range(like_first)),
    Record("QuantizeDownAndShrinkRange Requantize", shape=with_range(like_first)),
    Record("QuantizedAdd QuantizedMul", shape=with_range(_quantized_broadcast)),
    Record("RequantizationRange", shape=lambda *_: [SCALAR, SCALAR]),
]
