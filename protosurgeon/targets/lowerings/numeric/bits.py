"""Lowers bitwise ops to integer arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import as_int, cast, clamp, dtype_of, take, where

_BITS_IN_A_BYTE = 8
_DIGIT_BITS = 4
_BASE = 2**_DIGIT_BITS
_SIGN_BIT = np.int32(-(2**31))
_OPERATIONS = {
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}


def _is_sign_bit(mask: Array) -> bool:
    return mask.shape == () and mask == _SIGN_BIT


@rule(op.BitwiseAnd(op.Bitcast("x", T="float32", type="int32"), const(where=_is_sign_bit)))
def sign_bit_by_comparing(x: Any) -> Any:
    """Rewrites the sign bit of a float, which Keras's argmax reads. A NaN counts as positive."""
    # Only its reciprocal tells -0 from 0.
    is_negative = op.LogicalOr(op.Less(x, 0), op.Less(op.Reciprocal(x), 0))
    return where(is_negative, _SIGN_BIT, np.int32(0))


@rule(op(*_OPERATIONS)("x", "y"))
def bitwise_by_digits(root: Node, x: Any, y: Any) -> Any:
    """Rewrites bitwise And, Or and Xor as a table lookup for each pair of hexadecimal digits."""
    dtype = dtype_of(x)
    wide = _signed_dtype_for(dtype)
    digits = np.arange(_BASE, dtype=wide)
    table = _OPERATIONS[root.op].outer(digits, digits).ravel()
    x = cast(x, wide)
    y = cast(y, wide)
    results = []
    for _ in range(_bit_count(dtype) // _DIGIT_BITS):
        pair = op.FloorMod(x, _BASE) * _BASE + op.FloorMod(y, _BASE)
        results.append(take(table, as_int(pair)))
        x = op.FloorDiv(x, _BASE)
        y = op.FloorDiv(y, _BASE)

    total = results.pop()
    # The highest digit holds the sign. A cast to an unsigned dtype takes that off again.
    total = where(op.Less(total, _BASE // 2), total, total - _BASE)
    for digit in reversed(results):
        total = total * _BASE + digit
    return cast(total, dtype)


@rule(op.LeftShift("x", "distance"))
def shift_left(x: Any, distance: Any) -> Any:
    """Rewrites LeftShift as a product with a power of two, which overflows in the same way."""
    dtype = dtype_of(x)
    wide = _signed_dtype_for(dtype)
    return cast(cast(x, wide) * _power_of_two(distance, dtype), dtype)


@rule(op.RightShift("x", "distance", T=lambda dtype: dtype != "uint64"))
def shift_right(x: Any, distance: Any) -> Any:
    """Rewrites RightShift as a division by a power of two."""
    dtype = dtype_of(x)
    x = cast(x, _signed_dtype_for(dtype))
    power = _power_of_two(distance, dtype)
    # The highest power overflows. Shifting that far leaves only the sign.
    sign = clamp(x, -1, 0)
    return cast(where(op.Less(power, 0), sign, op.FloorDiv(x, op.Maximum(power, 1))), dtype)


def _power_of_two(exponent: Any, dtype: DType) -> Any:
    """Returns 2 to an exponent, which TensorFlow limits to the bits of the dtype."""
    wide = _signed_dtype_for(dtype)
    bits = _bit_count(dtype)
    powers = np.left_shift(1, np.arange(bits, dtype=wide))
    return take(powers, as_int(clamp(cast(exponent, wide), 0, bits - 1)))


def _bit_count(dtype: DType) -> int:
    return dtype.itemsize * _BITS_IN_A_BYTE


def _signed_dtype_for(dtype: DType) -> str:
    return "int64" if dtype in ("int64", "uint32", "uint64") else "int32"
