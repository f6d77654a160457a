"""Rewrites GELU and hard swish in the one way that LiteRT's converter fuses into a builtin.

Both are a product of x and a gate of x. Models differ in where they put the constant factors.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

_SCALING_OPS = ("Mul", "RealDiv")
_SCALAR_OPS = kinds.ADDITIONS | {"Sub", *_SCALING_OPS}
_ROUNDING = 1e-5
"""Allows for a constant that is typed with five digits."""


class _Line(NamedTuple):
    """Describes a tensor as `slope * base + offset`."""

    base: Tensor
    slope: float = 1
    offset: float = 0


class _Gated(NamedTuple):
    """Describes a product as `factor * x * outer(gate(inner(x)))`."""

    x: Tensor
    factor: float
    gate: Node
    inner: _Line
    outer: _Line


def _only_consumer(tensor: Tensor) -> Node | None:
    if len(tensor.uses) != 1 or tensor.node.is_exposed:
        return None
    return tensor.consumers[0]


def _scalar(tensor: Tensor) -> float | None:
    value = constants.value_of(tensor) if tensor.shape == () else None
    return None if value is None else float(value)


def _step(node: Node) -> _Line | None:
    """Returns what a node does to its operand, where that is arithmetic with a scalar."""
    if node.op == "Neg":
        return _Line(node.input(0), slope=-1)
    if node.op not in _SCALAR_OPS:
        return None
    first, second = node.inputs
    number = _scalar(second)
    if number:
        lines = {
            "Mul": _Line(first, slope=number),
            "RealDiv": _Line(first, slope=1 / number),
            "Sub": _Line(first, offset=-number),
        }
        return lines.get(node.op, _Line(first, offset=number))
    number = _scalar(first)
    if not number or node.op == "RealDiv":
        return None
    lines = {"Mul": _Line(second, slope=number), "Sub": _Line(second, slope=-1, offset=number)}
    return lines.get(node.op, _Line(second, offset=number))


def _line_to(tensor: Tensor) -> _Line:
    """Follows a tensor back through the arithmetic with scalars that only it needs."""
    line = _Line(tensor)
    while _only_consumer(line.base):
        step = _step(line.base.node)
        if step is None:
            break
        line = _Line(step.base, line.slope * step.slope, line.slope * step.offset + line.offset)
    return line


def _read(product: Node, gate_op: str) -> _Gated | None:
    """Returns the parts of a product of x and a gate of x, if the node is one."""
    if product.op != "Mul" or product.output.dtype != "float32":
        return None
    lines = [_line_to(tensor) for tensor in product.inputs]
    for plain, outer in (lines, reversed(lines)):
        gate = outer.base.node
        if gate.op == gate_op and _only_consumer(outer.base) and not plain.offset:
            inner = _line_to(gate.input(0))
            if inner.base == plain.base:
                return _Gated(plain.base, plain.slope, gate, inner, outer)
    return None


def _is_close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=_ROUNDING)


def _has_other_multiple(found: _Gated) -> bool:
    """Returns whether x is scaled for another use, which the converter might merge with ours."""
    steps = [_step(consumer) for consumer in found.x.consumers]
    multiples = [step for step in steps if step and step.slope != 1]
    return len(multiples) > (1 if found.factor == 1 else 2)


def _read_gelu(product: Node) -> _Gated | None:
    found = _read(product, "Erf")
    if found is None or found.inner.offset or _has_other_multiple(found):
        return None
    # Erf is odd, so both slopes may be negative.
    slope = math.copysign(found.outer.slope, found.outer.slope * found.inner.slope)
    has_unit_width = _is_close(abs(found.inner.slope), math.sqrt(0.5))
    return found if has_unit_width and _is_close(slope, found.outer.offset) else None


def is_part_of_gelu(erf: Node) -> bool:
    """Returns whether `fusable_gelu` would take up this Erf."""
    consumer = _only_consumer(erf.output)
    while consumer and _step(consumer):
        consumer = _only_consumer(consumer.output)
    found = _read_gelu(consumer) if consumer else None
    return found is not None and found.gate is erf


def _scales(node: Node | None) -> bool:
    return node is not None and node.op in _SCALING_OPS and _step(node) is not None


def _multiple_at(root: Node) -> _Line | None:
    """Returns the product that a node is or is a multiple of, unless a later node scales it too."""
    if _scales(_only_consumer(root.output)):
        return None
    step = _step(root)
    if step is None:
        return _Line(root.output)
    line = _line_to(step.base)
    if line.offset or not _only_consumer(line.base):
        return None
    return _Line(line.base, line.slope * step.slope)


def _scaled(activation: Any, factor: float) -> Any:
    return activation if _is_close(factor, 1) else op.Mul(activation, factor)


@rule(op(*_SCALING_OPS)(..., T="float32"))
def fusable_gelu(root: Node) -> Any:
    """Rewrites a multiple of GELU as (x * 0.5) * (erf(x * sqrt(0.5)) + 1), and a factor."""
    multiple = _multiple_at(root)
    found = _read_gelu(multiple.base.node) if multiple else None
    if multiple is None or found is None:
        return None
    gate = op.AddV2(op.Erf(op.Mul(found.x, math.sqrt(0.5))), 1)
    factor = multiple.slope * found.factor * found.outer.offset * 2
    return _scaled(op.Mul(found.x, 0.5) * gate, factor)


@rule(op(*_SCALING_OPS)(..., T="float32"))
def fusable_hard_swish(root: Node) -> Any:
    """Rewrites a multiple of hard swish as x * (relu6(x + 3) * (1 / 6)), and a factor."""
    multiple = _multiple_at(root)
    found = _read(multiple.base.node, "Relu6") if multiple else None
    if multiple is None or found is None:
        return None
    if found.outer.offset or found.inner != _Line(found.x, offset=3):
        return None
    gate = op.Relu6(op.AddV2(found.x, 3)) * (1 / 6)
    return _scaled(op.Mul(found.x, gate), multiple.slope * found.factor * found.outer.slope * 6)
