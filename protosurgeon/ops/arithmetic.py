"""The ops that Python's arithmetic operators stand for."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

ADDITION = ("AddV2", "Add")
DIVISION = ("RealDiv", "Div")
MATRIX_PRODUCT = ("BatchMatMulV2", "BatchMatMul", "MatMul")


class Arithmetic(Generic[Result]):
    """Gives tensors, nodes and patterns the same operators."""

    __slots__ = ()
    __array_ufunc__ = None  # so that numpy leaves `array * self` to us

    def _apply(self, ops: tuple[str, ...], *operands: Any) -> Result:
        """Applies an operator, which any of the ops computes. The first op is the one to build."""
        raise NotImplementedError

    def __add__(self, other: Any) -> Result:
        return self._apply(ADDITION, self, other)

    def __radd__(self, other: Any) -> Result:
        return self._apply(ADDITION, other, self)

    def __sub__(self, other: Any) -> Result:
        return self._apply(("Sub",), self, other)

    def __rsub__(self, other: Any) -> Result:
        return self._apply(("Sub",), other, self)

    def __mul__(self, other: Any) -> Result:
        return self._apply(("Mul",), self, other)

    def __rmul__(self, other: Any) -> Result:
        return self._apply(("Mul",), other, self)

    def __truediv__(self, other: Any) -> Result:
        return self._apply(DIVISION, self, other)

    def __rtruediv__(self, other: Any) -> Result:
        return self._apply(DIVISION, other, self)

    def __floordiv__(self, other: Any) -> Result:
        return self._apply(("FloorDiv",), self, other)

    def __rfloordiv__(self, other: Any) -> Result:
        return self._apply(("FloorDiv",), other, self)

    def __mod__(self, other: Any) -> Result:
        return self._apply(("FloorMod",), self, other)

    def __rmod__(self, other: Any) -> Result:
        return self._apply(("FloorMod",), other, self)

    def __pow__(self, other: Any) -> Result:
        return self._apply(("Pow",), self, other)

    def __rpow__(self, other: Any) -> Result:
        return self._apply(("Pow",), other, self)

    def __matmul__(self, other: Any) -> Result:
        return self._apply(MATRIX_PRODUCT, self, other)

    def __rmatmul__(self, other: Any) -> Result:
        return self._apply(MATRIX_PRODUCT, other, self)

    def __neg__(self) -> Result:
        return self._apply(("Neg",), self)

    def __abs__(self) -> Result:
        return self._apply(("Abs",), self)


class Expression(Arithmetic[Result]):
    """An operand that is in no graph yet. A tensor leaves their common operators to it."""

    __slots__ = ()
