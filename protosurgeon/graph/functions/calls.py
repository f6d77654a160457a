"""How the nodes that call functions pass their inputs and get their outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.functions.function import Function
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import NameAttrList

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

BRANCHING = kinds.IFS | kinds.CASES
CALLERS = kinds.CALLS | BRANCHING | kinds.WHILES
"""The ops that run the functions in their attrs on their own inputs."""

_FUNCTION_ATTRS = {
    **dict.fromkeys(kinds.CALLS, ("f",)),
    **dict.fromkeys(kinds.IFS, ("else_branch", "then_branch")),
    **dict.fromkeys(kinds.WHILES, ("cond", "body")),
}


class Callee(NamedTuple):
    """A function, as one node calls it."""

    function: Function
    first_input: int = 0
    """The input of the node that becomes the function's first argument."""
    gives_outputs: bool = True
    """False for the condition of a loop."""
    branch: int | None = None
    """The value of an If's predicate, or of a Case's index, that picks the function."""


def is_plain_call(node: Node) -> bool:
    """Tells whether a node runs one function once, unlike an If, a Case or a While."""
    return node.header.op in kinds.CALLS or node.header.op in node.graph.library


def mentions(node: Node) -> list[NameAttrList]:
    """Returns the attrs that name a call's function, the branches, or a loop's cond and body."""
    op = node.header.op
    attr = node.proto.attr
    if op in kinds.CASES:
        return list(attr["branches"].list.func) if "branches" in attr else []
    return [attr[key].func for key in _FUNCTION_ATTRS.get(op, ()) if key in attr]


def callees(node: Node) -> list[Callee]:
    """Returns the functions of a call, an If, a Case or a While, and none for any other node."""
    op = node.header.op
    library = node.graph.library
    if op in library:
        return [Callee(library[op])]
    if op not in CALLERS:
        return []
    functions = [library[mention.name] for mention in mentions(node)]
    if op in BRANCHING:
        return [Callee(one, first_input=1, branch=index) for index, one in enumerate(functions)]
    last = len(functions) - 1
    return [Callee(one, gives_outputs=index == last) for index, one in enumerate(functions)]


def is_invariant(loop: Node, index: int) -> bool:
    """Tells whether a While's body gives one of its arguments back unchanged."""
    body = callees(loop)[-1].function.body
    return walks.origin(body.results[index].inputs[0]).node is body.arguments[index]
