"""Adds operations to an ONNX graph, in a way that suits each opset and dtype."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape
from protosurgeon.targets.backends.onnx import static
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.onnx.operators import (
    MOVED_ATTRS,
    OPERATORS,
    Dialect,
    UnmappableError,
)

Operand: TypeAlias = Value | float | Sequence[int] | None
"""A number takes the dtype of the other inputs, and a list becomes a vector of int64."""

END = 2**63 - 1
"""Ends a slice at the end of its axis."""

_FIRST_OPSET_WITH_NEGATIVE_AXES = 11


class Builder:
    """Collects the operations of one graph."""

    def __init__(self, dialect: Dialect, outer: Builder | None = None) -> None:
        self.dialect = dialect
        self.operations: list[Operation] = []
        self.source: str = outer.source if outer else ""
        """Names the TensorFlow node that is being translated."""
        self.translated: dict[Tensor, Value] = {}
        """Holds the value of each tensor that has been translated."""
        self.narrowed: dict[str, None] = outer.narrowed if outer else {}
        """Names the nodes that compute float64 in float32, for want of a kernel."""
        self._derived: dict[Hashable, Value] = outer._derived if outer else {}

    def nested(self) -> Builder:
        """Returns a builder for a branch or the body of a loop."""
        return Builder(self.dialect, outer=self)

    def op(self, op: str, *inputs: Operand, **attrs: Any) -> Value:
        """Adds an operation with one output, between casts if its dtype has no kernel."""
        return self.op_with_outputs(op, 1, *inputs, **attrs)[0]

    def op_with_outputs(self, op: str, count: int, *inputs: Operand, **attrs: Any) -> list[Value]:
        """Does as `op` does, for any number of outputs."""
        self.dialect.require(op)
        operator = OPERATORS[op]
        typed = range(len(inputs)) if operator.typed_inputs is None else operator.typed_inputs
        operands = [inputs[index] for index in typed]
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
        kernel_dtype = self.dialect.kernel_dtype(op, dtype)
        if dtype == "float64" and kernel_dtype != dtype:
            self.narrowed[self.source] = None

        values = [self._as_value(operand, dtype) for operand in inputs]
        for index in typed:
            if value := values[index]:
                values[index] = self.cast(value, kernel_dtype)
        results = [*operator.results, *[None] * count][:count]
        outputs = self.add(op, values, [result or kernel_dtype for result in results], **attrs)
        return [
            output if result else self.cast(output, dtype)
            for output, result in zip(outputs, results, strict=True)
        ]

    def add(
        self, op: str, inputs: Sequence[Value | None], dtypes: Sequence[str], /, **attrs: Any
    ) -> list[Value]:
        """Adds an operation just as it is given, and returns outputs that have these dtypes."""
        self.dialect.require(op)
        attrs = {name: self._as_attr(op, attr) for name, attr in attrs.items() if attr is not None}
        operation = Operation(op, list(inputs), attrs, self.source)
        shape = _broadcast_shape(operation.operands) if OPERATORS[op].is_elementwise else None
        operation.outputs = [Value(DType.of(dtype), shape, producer=operation) for dtype in dtypes]
        self.operations.append(operation)
        return operation.outputs

    def _as_value(self, operand: Operand, dtype: DType) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        return self.constant(operand, "int64" if isinstance(operand, Sequence) else dtype)

    def _as_attr(self, op: str, attr: Any) -> Any:
        if not isinstance(attr, Value):
            return attr
        if attr.constant is not None:
            return attr.constant.tolist()
        self.dialect.require_opset(MOVED_ATTRS[op].opset)
        return attr

    def constant(self, value: Any, dtype: str = "int64") -> Value:
        """Returns a constant."""
        element_type = DType.of(dtype)
        array = np.asarray(value, element_type.numpy)
        return Value(element_type, array.shape, array, name=f"{self.source}/Const")

    def derive(self, constant: Value, key: Hashable, change: Callable[[Array], Array]) -> Value:
        """Returns a changed constant. Equal keys give the same one, so that weights stay shared."""
        assert constant.constant is not None
        if (constant, key) not in self._derived:
            array = change(constant.constant)
            derived = Value(DType.of(array.dtype), array.shape, array, name=constant.name)
            self._derived[constant, key] = derived
        return self._derived[constant, key]

    def cast(self, x: Value, dtype: str) -> Value:
        """Returns a value in another dtype."""
        if x.dtype == dtype:
            return x
        for one in (x.dtype, dtype):
            if one == "string" or not self.dialect.has("Identity", one):
                self.dialect.require_opset(OPERATORS["Cast"].dtypes.get(one, 0))
                raise UnmappableError(f"needs ONNX's Cast on {one}, which does not exist")
        wanted = DType.of(dtype)
        if x.constant is not None:
            with np.errstate(all="ignore"):
                return self.derive(x, wanted, lambda array: array.astype(wanted.numpy))
        narrowing = x.made_by("Cast") if x.dtype == "int32" and dtype == "int64" else None
        if narrowing and narrowing.input(0).made_by("Shape"):
            return narrowing.input(0)
        return self.add("Cast", [x], [wanted], to=wanted)[0]

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        """Returns a value with its axes in another order."""
        if list(perm) == sorted(perm):
            return x
        if x.constant is not None:
            return self.derive(x, ("transpose", *perm), lambda array: array.transpose(perm))
        result = self.op("Transpose", x, perm=list(perm))
        result.shape = tuple(x.size(axis) for axis in perm)
        return result

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Returns a value in another shape, in which 0 keeps a size and -1 takes the rest."""
        if x.constant is not None and 0 not in shape:
            return self.derive(x, ("reshape", *shape), lambda array: array.reshape(shape))
        result = self.op("Reshape", x, shape)
        sizes = [size or x.size(axis) for axis, size in enumerate(shape)]
        result.shape = tuple(None if size == -1 else size for size in sizes)
        return result

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        """Returns a value with new axes of size 1, at these positions in the result."""
        if not axes:
            return x
        if x.constant is not None:
            return self.derive(x, ("unsqueeze", *axes), lambda array: np.expand_dims(array, axes))
        rank = None if x.rank is None else x.rank + len(axes)
        axes = sorted(self.axis(axis, rank) for axis in axes)
        result = self.op("Unsqueeze", x, axes=axes)
        if x.shape is not None:
            shape = list(x.shape)
            for axis in axes:
                shape.insert(axis, 1)
            result.shape = tuple(shape)
        return result

    def with_rank(self, x: Value, rank: int) -> Value:
        """Returns a value with the leading axes of size 1 that broadcasting would give it."""
        return self.unsqueeze(x, list(range(rank - static.rank(x))))

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        """Returns a value without these axes of size 1."""
        if not axes:
            return x
        axes = sorted({self.axis(axis, x.rank) for axis in axes})
        if x.constant is not None:
            return self.derive(x, ("squeeze", *axes), lambda array: array.squeeze(tuple(axes)))
        result = self.op("Squeeze", x, axes=axes)
        if x.shape is not None:
            result.shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        return result

    def axis(self, axis: int, rank: int | None) -> int:
        """Returns an axis as counted from the front, or from the end where the rank is unknown."""
        if axis >= 0:
            return axis
        if rank is not None:
            return axis + rank
        if self.dialect.opset < _FIRST_OPSET_WITH_NEGATIVE_AXES:
            raise UnmappableError("has an input of unknown rank")
        return axis


def _broadcast_shape(values: Sequence[Value]) -> Shape:
    shapes = [value.shape[::-1] for value in values if value.shape is not None]
    if len(shapes) < len(values):
        return None
    result = []
    for sizes in zip_longest(*shapes, fillvalue=1):
        others = [size for size in sizes if size != 1] or [1]
        result.append(next((size for size in others if size is not None), None))
    return tuple(result[::-1])
