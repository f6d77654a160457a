"""How the nodes that call functions pass their inputs and get their outputs."""

from __future__ import annotations

from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.function import Function
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import NameAttrList


class Callee(NamedTuple):
    function: Function
    first_input: int
    """The input of the node that becomes the function's first argument."""
    gives_outputs: bool
    """False for the condition of a loop."""
    branch: int | None
    """The value of an If's predicate or a Case's index that picks it."""


def is_plain_call(node: Node) -> bool:
    return node.proto.op in kinds.CALLS or node.proto.op in node.graph.library


def mentions(node: Node) -> list[NameAttrList]:
    """The attrs that name a node's functions: a call's one, the branches by index, or a loop's condition and body."""
    attr, op = node.proto.attr, node.proto.op
    if op in kinds.CASES:
        return list(attr["branches"].list.func) if "branches" in attr else []
    return [attr[key].func for key in _ATTRS.get(op, ()) if key in attr]


def callees(node: Node) -> list[Callee]:
    """Empty for a node that is no call, If, Case or While."""
    op, library = node.proto.op, node.graph.library
    if op in library:
        return [Callee(library[op], 0, True, None)]
    if op not in _ATTRS and op not in kinds.CASES:
        return []
    functions = [library[mention.name] for mention in mentions(node)]
    if op in kinds.IFS or op in kinds.CASES:
        return [Callee(function, 1, True, branch) for branch, function in enumerate(functions)]
    return [
        Callee(function, 0, index == len(functions) - 1, None)
        for index, function in enumerate(functions)
    ]


def is_invariant(loop: Node, index: int) -> bool:
    """Whether a While's body gives an argument back as it came."""
    body = callees(loop)[-1].function.body
    return walks.origin(body.results[index].inputs[0]).node is body.arguments[index]


_ATTRS = {
    **dict.fromkeys(kinds.CALLS, ("f",)),
    **dict.fromkeys(kinds.IFS, ("else_branch", "then_branch")),
    **dict.fromkeys(kinds.WHILES, ("cond", "body")),
}
