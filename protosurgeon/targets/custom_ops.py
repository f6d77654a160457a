"""Handles the ops that a target's runtime has and TensorFlow lacks."""

from __future__ import annotations

from collections.abc import Collection

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.function import IMPLEMENTS
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.runtime.schemas import AttrValue


def replace_stand_ins(model: Model, ops: Collection[str]) -> None:
    """Replaces each call of a function that stands for one of the ops by that op.

    TensorFlow 2 cannot save an unknown op. A model names it in `experimental_implements` instead,
    on a function that returns zeros.
    """
    graph = model.graph
    marked = False
    for body in graph.with_bodies():
        for call in body.find(op=kinds.CALLS):
            implemented = _implemented_by(call)
            if implemented is not None and implemented.func.name in ops:
                _mark(call, implemented)
                marked = True
    if not marked:
        return
    inline_calls(graph)
    for body in graph.with_bodies():
        for node in body.find(op="IdentityN", where=lambda node: IMPLEMENTS in node.attrs):
            _become_implemented_op(node)


def _implemented_by(call: Node) -> AttrValue | None:
    callees = calls.callees(call)
    return callees[0].function.attr.get(IMPLEMENTS) if callees else None


def _mark(call: Node, implemented: AttrValue) -> None:
    """Makes a call an IdentityN, since a function cannot name the outputs of an unknown op."""
    operands = list(call.inputs)
    surplus = [operands[0] for _ in call.outputs[len(operands) :]]
    operand_count = len(operands)
    call.unchecked.become("IdentityN", [*operands, *surplus], _operand_count=operand_count)
    with call.unchecked.editing() as proto:
        proto.attr[IMPLEMENTS].CopyFrom(implemented)


def _become_implemented_op(node: Node) -> None:
    recorded_shapes.forget(walks.downstream([node]))
    operands = node.inputs[: node.attrs["_operand_count"]]
    with node.unchecked.editing() as proto:
        implemented = AttrValue.FromString(proto.attr[IMPLEMENTS].SerializeToString()).func
        proto.op = implemented.name
        proto.attr.clear()
        proto.attr.MergeFrom(implemented.attr)
    node.inputs = operands


def stop_before(model: Model, ops: Collection[str]) -> None:
    """Makes the inputs of the ops the model's outputs, in place of all that depends on the ops."""
    graph = model.graph
    nodes = graph.find(op=ops)
    behind = walks.downstream(nodes)
    outputs = {key: name for key, name in model.outputs.items() if graph[name] not in behind}
    for node in nodes:
        for index, tensor in enumerate(node.inputs):
            if tensor.node not in behind:
                outputs[f"{node.name}/input_{index}"] = tensor.name
    model.outputs = outputs
