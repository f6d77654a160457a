"""Finds the old sizes that TensorFlow wrote down for `tf.shape`, where they would stay in use.

Where a shape is fully known, `tf.shape` makes a constant that is still named Shape. Nothing says
which tensor it was taken from, so it can be refused but not rewritten.
"""

from __future__ import annotations

import re
from collections import defaultdict

from protosurgeon.graph.analyses.shapes import nodes
from protosurgeon.graph.analyses.shapes.symbols import at_port
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.facts import Fact, Value
from protosurgeon.surgery.resize import symbols
from protosurgeon.surgery.resize.plan import Edge, Plan, ResizeError

_NAME = re.compile(r"(^|/)Shape(_\d+)?$")
_HARMLESS = kinds.REPORTS | kinds.MERGES | calls.CALLERS
_CONTAINER_OPS = ("TensorArray", "TensorList")
"""These have to match the loops that use them, which their rules see to."""


def require_none_in_use(plan: Plan) -> None:
    """Refuses a node that computes with an old size from such a constant, and is not rewritten."""
    suspects = _changing_axes_by_old_shape(plan)
    # Each suspect size is changed on trial, to see which nodes it reaches.
    altered: dict[Tensor, tuple[Fact, Node]] = {}
    for tensor, fact in plan.facts.items():
        node = tensor.node
        if node.op == "Const":
            if fact.values in suspects and _NAME.search(node.name):
                altered[tensor] = (_with_other_sizes(fact, suspects[fact.values]), node)
            continue
        reached = [
            altered[operand][1]
            for position, operand in enumerate(node.inputs)
            if operand in altered and Edge(node, position) not in plan.elements
        ]
        if not reached or node.op in _HARMLESS or node.op.startswith(_CONTAINER_OPS):
            continue
        if fact.values is None and not tensor.port:
            raise ResizeError(
                f"'{node}' ({node.op}) uses the constant '{reached[0]}', "
                "and the graph does not show whether that is the shape of a tensor which changes"
            )
        inputs = [altered[one][0] if one in altered else plan.facts[one] for one in node.inputs]
        result = at_port(nodes.infer(node, inputs), tensor.port)
        if result.values != fact.values:
            altered[tensor] = (result, reached[0])


def _changing_axes_by_old_shape(plan: Plan) -> dict[tuple[Value, ...] | None, set[int]]:
    """Leaves out a batch of 1, since what held for that one row holds for each."""
    axes: dict[tuple[Value, ...] | None, set[int]] = defaultdict(set)
    for fact in plan.facts.values():
        for axis in symbols.changing_axes(fact):
            if not symbols.has_one_old_row(fact.sizes[axis]):
                axes[symbols.converted(fact, symbols.old_value).shape].add(axis)
    return axes


def _with_other_sizes(shape: Fact, axes: set[int]) -> Fact:
    sizes = [size + 1 if axis in axes else size for axis, size in enumerate(shape.integers)]
    return shape._replace(values=tuple(sizes))
