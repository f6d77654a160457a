"""Infers the outputs of one node from its inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.shapes import literals
from protosurgeon.graph.analyses.shapes.symbols import Facts
from protosurgeon.graph.attrs import Attrs
from protosurgeon.graph.versions import declared_shape
from protosurgeon.ops import kinds, registry, shapes, sizes
from protosurgeon.ops.catalog import record_of
from protosurgeon.ops.facts import MAX_VALUES, UNKNOWN, Fact, Output, ValueRule, checked_shape
from protosurgeon.ops.shapes import Shape
from protosurgeon.ops.sizes import Sizes

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

RULE_ERRORS = (ArithmeticError, AttributeError, LookupError, SurgeryError, TypeError, ValueError)
"""A rule raises these where it knows too little, and where a node is malformed."""

_REF_PASSING = kinds.SWITCHES | kinds.ENTERS | {"RefIdentity"}


def infer(node: Node, inputs: Sequence[Fact]) -> Facts:
    """Returns what the rules of a node's op say about its outputs."""
    try:
        return _apply_rules(node, inputs)
    except RULE_ERRORS:
        return ()


def _apply_rules(node: Node, inputs: Sequence[Fact]) -> Facts:
    proto = node.header
    op = proto.op
    if op == "Const":
        return (literals.fact_of(proto.attr["value"].tensor),) if "value" in proto.attr else ()
    if op == "Placeholder" or op in kinds.REF_VARIABLES:
        return (_as_fact(_declared(node)),)
    record = record_of(op)
    # A custom op may fit the pattern of a record by chance.
    if record.shape is None or registry.registered(op) is None:
        return ()
    attrs = Attrs(node)
    result = record.shape(attrs, *inputs)
    if isinstance(result, list):
        return tuple([_as_fact(output) for output in result])
    if record.values is None:
        return (_as_fact(result),)
    return (_with_values(_as_fact(result), record.values, attrs, inputs),)


def _as_fact(output: Output) -> Fact:
    return output if isinstance(output, Fact) else Fact(checked_shape(output))


def _declared(node: Node) -> Shape:
    """Returns the shape of a placeholder or a variable, unless an assignment may change it."""
    if node.op in kinds.REF_VARIABLES:
        holders = walks.reach([node], lambda holder: _passing_refs(holder.consumers))
        writers = (consumer for holder in holders for consumer in holder.consumers)
        if any(changes_shape(writer) for writer in writers):
            return None
    return declared_shape(node)


def changes_shape(node: Node) -> bool:
    """Tells whether a node may give a TensorFlow 1 variable another shape than it declares."""
    return node.header.op == "Assign" and not node.attrs.get("validate_shape", True)


def variables_written_by(assignment: Node) -> list[Node]:
    """Returns the TensorFlow 1 variables that an assignment may write to."""
    holders = walks.reach([assignment], lambda holder: _passing_refs(holder.producers))
    sources = (producer for holder in holders for producer in holder.producers)
    return [source for source in sources if source.op in kinds.REF_VARIABLES]


def _passing_refs(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.header.op in _REF_PASSING]


def _with_values(fact: Fact, rule: ValueRule, attrs: Attrs, inputs: Sequence[Fact]) -> Fact:
    """Adds the elements to the fact of an output, if it is small."""
    if all(one.values is None for one in inputs):
        return fact
    try:
        count = math.prod(fact.fixed_shape)
        values = tuple(rule(attrs, *inputs)) if 0 < count <= MAX_VALUES else ()
    except RULE_ERRORS:
        return fact
    if len(values) != count or all(value is None for value in values):
        return fact
    return Fact(fact.shape, values)


def as_fed(facts: Facts) -> Facts:
    """Returns what still holds of tensors that are fed: their fixed sizes, and nothing else."""
    return tuple(Fact(static_shape(fact.shape)) for fact in facts)


def static_shape(shape: Sizes | None) -> Shape:
    """Returns a shape with None in the place of each symbol."""
    if shape is None:
        return None
    return tuple([size if isinstance(size, int) else None for size in shape])


def with_recorded(node: Node, facts: Facts) -> Facts:
    """Adds the shapes that a node records, except for those that contradict what is inferred."""
    attr = node.header.attr
    if recorded_shapes.ATTR in attr:
        listed = attr[recorded_shapes.ATTR].list.shape
    elif node.header.op in kinds.FUNCTIONAL_CONTROL_FLOW and "output_shapes" in attr:
        listed = attr["output_shapes"].list.shape
    else:
        return facts
    narrowed = list(facts) + [UNKNOWN] * (len(listed) - len(facts))
    for port, proto in enumerate(listed):
        fact = narrowed[port]
        recorded = shapes.from_proto(proto)
        inferred = static_shape(fact.shape)
        if recorded != inferred and shapes.compatible(inferred, recorded):
            narrowed[port] = fact._replace(shape=sizes.agreed_shape(fact.shape, recorded))
    return tuple(narrowed)
