"""Maps comparisons, logical ops and selections."""

from __future__ import annotations

import math

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.ops import sizes
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.mappings.shapes import filled
from protosurgeon.targets.backends.onnx.mappings.tables import equal_strings
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps

_COUNTERPARTS = {
    "Less": "Less",
    "Greater": "Greater",
    "LogicalNot": "Not",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
}


@maps(*_COUNTERPARTS)
def counterpart(onnx: Builder, node: Node, *inputs: Value) -> Value:
    return onnx.op(_COUNTERPARTS[node.op], *inputs)


@maps("LessEqual", "GreaterEqual")
def or_equal(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    op = node.op.replace("Equal", "OrEqual")
    if onnx.dialect.has(op):
        return onnx.op(op, x, y)
    opposite = "Greater" if node.op == "LessEqual" else "Less"
    return _unless_nan(onnx, onnx.op("Not", onnx.op(opposite, x, y)), x, y)


@maps("Equal")
def equal(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    if not node.attrs["incompatible_shape_error"] and not _surely_broadcast(node):
        raise UnmappableError("compares tensors whose shapes may not broadcast")
    if x.dtype == "string":
        return equal_strings(onnx, x, y)
    if not x.dtype.is_float or onnx.dialect.has("Equal", "float32"):
        return onnx.op("Equal", x, y)
    differs = onnx.op("Or", onnx.op("Less", x, y), onnx.op("Greater", x, y))
    return _unless_nan(onnx, onnx.op("Not", differs), x, y)


def _surely_broadcast(comparison: Node) -> bool:
    shapes = comparison.graph.analyses.shapes
    x, y = (shapes.sizes(tensor) for tensor in comparison.inputs)
    if x is None or y is None:
        return () in (x, y)
    pairs = zip(reversed(x), reversed(y), strict=False)
    return all(1 in pair or sizes.are_equal(*pair) for pair in pairs)


@maps("NotEqual")
def not_equal(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    return onnx.op("Not", equal(onnx, node, x, y))


def _unless_nan(onnx: Builder, result: Value, *operands: Value) -> Value:
    """Makes the result of a comparison false wherever an operand is NaN."""
    for x in operands:
        if x.dtype.is_float and (x.constant is None or np.isnan(x.constant).any()):
            result = onnx.op("And", result, _is_number(onnx, x))
    return result


def _is_number(onnx: Builder, x: Value) -> Value:
    """Returns where a value is not NaN, without the IsNaN that Barracuda lacks."""
    return onnx.op("Or", onnx.op("Less", x, 1), onnx.op("Greater", x, 0))


@maps("IsNan")
def is_nan(onnx: Builder, node: Node, x: Value) -> Value:
    if onnx.dialect.has("IsNaN"):
        return onnx.op("IsNaN", x)
    return onnx.op("Not", _is_number(onnx, x))


@maps("IsFinite")
def is_finite(onnx: Builder, node: Node, x: Value) -> Value:
    return onnx.op("Less", onnx.op("Abs", x), math.inf)


@maps("IsInf")
def is_inf(onnx: Builder, node: Node, x: Value) -> Value:
    return _unless_nan(onnx, onnx.op("Not", is_finite(onnx, node, x)), x)


@maps("SelectV2")
def select(onnx: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    return onnx.op("Where", condition, x, y)


@maps("Select")
def select_rows(onnx: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    """Maps the older Select, whose condition may be a vector that chooses whole rows."""
    shapes = node.graph.analyses.shapes
    is_elementwise = any(shapes.have_same_shape(node.input(0), one) for one in node.inputs[1:])
    if is_elementwise or condition.rank not in (1, None):
        return onnx.op("Where", condition, x, y)
    rank = y.rank if x.rank is None else x.rank
    if condition.rank is not None and rank is not None:
        return onnx.op("Where", onnx.unsqueeze(condition, list(range(1, rank))), x, y)
    # The condition gets an axis of size 1 for each that it lacks, however many those are.
    ranks = [onnx.op("Shape", onnx.op("Shape", operand)) for operand in (x, condition)]
    ones = filled(onnx, onnx.op("Sub", *ranks), onnx.constant(1))
    shape = onnx.op("Concat", onnx.op("Shape", condition), ones, axis=0)
    return onnx.op("Where", onnx.op("Reshape", condition, shape), x, y)
