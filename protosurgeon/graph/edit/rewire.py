"""Edits that move edges. A refusal leaves the graph as it was."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.analyses.recorded_shapes import recorded
from protosurgeon.graph.edit import branches, build, loops, preconditions
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.support.wording import count, listing

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node, Operand


def set_input(node: Node, index: int, tensor: Tensor) -> None:
    edges = node.header.input[:]
    positions = [position for position, edge in enumerate(edges) if not names.is_control(edge)]
    if not -len(positions) <= index < len(positions):
        has = count(len(positions), "input")
        raise SurgeryError(f"Node '{node.name}' has {has}, so there is no input {index}.")
    ports = node.ports
    if ports and len(ports.inputs) == len(positions):
        preconditions.require_dtype(node.header, DType.of(ports.inputs[index]), tensor)
    preconditions.require_no_cycle(node, [tensor.node])
    if node.op not in kinds.ENTERS:
        (tensor,) = loops.align([tensor], node)
    node.graph.analyses.recorded_shapes.forget_downstream([node])
    with branches.replacing(node, after_effects=False), node.unchecked.editing() as proto:
        proto.input[positions[index]] = tensor.reference


def replace(old: Tensor, new: Tensor) -> None:
    if preconditions.differ_in_dtype(old, new):
        raise SurgeryError(
            f"'{new}' ({new.dtype}) cannot replace '{old}' ({old.dtype}). Add a Cast."
        )
    if new.node.op not in kinds.NEXT_ITERATIONS:
        preconditions.require_no_back_edge(old.node)
    new = loops.bring(new, old.node)
    new = branches.in_branch_of(old, new)
    move_consumers(old, new, spare=old.node.graph.analyses.order.between(old.node, new.node))


def move_consumers(old: Tensor, new: Tensor, spare: Iterable[Node] = ()) -> None:
    """Makes the consumers of one tensor, and the model's outputs, read another."""
    graph = old.node.graph
    spare = set(spare)
    moved = [consumer for consumer in old.consumers if consumer not in spare]
    graph.analyses.recorded_shapes.notice_new_values(old, recorded(new), moved)
    graph.unchecked.redirect({old: new}, spare)
    graph.boundary.follow_replacement(old, new)


def insert_after(
    tensor: Tensor, op: str, others: Sequence[Operand], name: str | None, attrs: Mapping[str, Any]
) -> Node:
    graph = tensor.node.graph
    name = name or graph.unique_name(f"{tensor.node.name}/{op}")
    with build.removing_additions_if_refused(graph):
        node = graph.add(op, tensor, *others, name=name, **attrs)
        if tensor.consumers == [node]:
            # With no other consumer, the new node may have another dtype.
            graph.boundary.follow_replacement(tensor, node.output)
        else:
            replace(tensor, node.output)
    return node


def bypass(node: Node, index: int) -> None:
    graph = node.graph
    inputs = node.inputs
    if not -len(inputs) <= index < len(inputs):
        raise SurgeryError(
            f"Node '{node.name}' has no input {index} for its consumers to read instead."
        )
    source = inputs[index]
    stand_ins = inputs if node.op == "IdentityN" else (source,)
    _require_stand_ins(node, stand_ins)
    _require_no_pivot(node, source)
    preconditions.require_no_back_edge(node)
    is_only_an_output = graph.boundary.outputs_at(node.name) and not node.is_fed
    if node.is_exposed and not is_only_an_output:
        raise SurgeryError(f"Node '{node.name}' is still in the model's inputs or initializers.")

    if controls := node.controls:
        for consumer in node.consumers:
            consumer.controls = [*consumer.controls, *controls]
    graph.unchecked.redirect({Tensor(node, names.CONTROL): Tensor(source.node, names.CONTROL)})
    for port, stand_in in enumerate(stand_ins):
        move_consumers(Tensor(node, port), stand_in)
    graph.remove(node)


def _require_stand_ins(node: Node, stand_ins: Sequence[Tensor]) -> None:
    for tensor in node.outputs:
        has_stand_in = tensor.port < len(stand_ins) and _can_stand_in(
            stand_ins[tensor.port], tensor
        )
        if tensor.consumers and not has_stand_in:
            raise SurgeryError(
                f"No input of '{node.name}' can replace '{tensor}', "
                f"which {listing(tensor.consumers)} reads."
            )


def _can_stand_in(source: Tensor, tensor: Tensor) -> bool:
    """A ref can stand in for a value, but no value for a ref."""
    if source.dtype is None or tensor.dtype is None:
        return True
    return tensor.dtype in (source.dtype, source.dtype.base)


def _require_no_pivot(node: Node, source: Tensor) -> None:
    waiting = [consumer for consumer in node.consumers if f"^{node.name}" in consumer.header.input]
    if waiting and source.node.op in kinds.SWITCHES:
        raise SurgeryError(
            f"Node '{node.name}' cannot be removed: "
            f"it is the pivot whose control edges keep {listing(waiting)} in their branch."
        )
