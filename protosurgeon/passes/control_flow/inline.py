"""Replaces calls by the bodies of their functions. If, Case and While stay as they are."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import importability, names, walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.pipeline import Pass
from protosurgeon.runtime.schemas import NodeDef

_UNNAMED_CALL = re.compile(r"(^|(?<=/))((Stateful)?PartitionedCall(_\d+)?/)+$")


def inline_calls(graph: Graph, keep: Collection[str] = (), keep_gradients: bool = True) -> int:
    """Inlines the calls in a graph and in the functions that remain, and returns their number.

    A call that is named in `keep` stays fetchable. With `keep_gradients`, a graph with variables
    keeps the calls that have a gradient function of their own.
    """
    library = graph.library
    if not library:
        return 0
    # Signatures may share a function, and the first copy of it gets the short names.
    outputs = [name for name in graph.boundary.main_outputs() if names.node_of(name) in graph]
    needed = walks.upstream(graph[name] for name in outputs)
    inlined = _inline_all([node for node in graph if node in needed], keep, keep_gradients)
    pending = [graph]
    seen = set()
    for current in pending:
        inlined += _inline_all(current, keep if current is graph else (), keep_gradients)
        for node in current:
            for name in library.called_by(node.header):
                if name in library and name not in seen and not library[name].is_template:
                    seen.add(name)
                    pending.append(library[name].body)
    return inlined


INLINE_CALLS = Pass(
    "inline_calls",
    lambda graph: _inline_all(graph, keep=(), keep_gradients=True) if graph.library else 0,
    description="Replaces calls by the bodies of their functions.",
)
"""The pass that inlines the calls of one graph or body."""


def _inline_all(nodes: Iterable[Node], keep: Collection[str], keep_gradients: bool) -> int:
    """Inlines the calls among some nodes of one graph, and those that their bodies bring."""

    def inlinable(candidates: Iterable[Node]) -> list[Node]:
        found = [node for node in candidates if _can_inline(node)]
        protected = gradients.with_own_gradient(found) if keep_gradients else set()
        return [node for node in found if node not in protected]

    outermost = inlinable(nodes)
    if not outermost:
        return 0
    importability.call_depth(outermost, _can_inline)
    pending = [(call, place_of(call) != OUTSIDE) for call in outermost]
    for call, is_guarded in pending:
        copies = _expand(call, calls.callees(call)[0].function.body, call.inputs, is_guarded)
        may_be_guarded = is_guarded or any(node.op in kinds.SWITCHES for node in copies)
        pending += [(inner, may_be_guarded) for inner in inlinable(copies)]
    expanded = [call for call, _ in pending]
    _read_through(expanded)
    unwanted = [call for call in expanded if call.name not in keep and not call.is_exposed]
    outermost[0].graph.unchecked.discard([call for call in unwanted if not call.has_consumers])
    return len(expanded)


def _can_inline(node: Node) -> bool:
    if not calls.is_plain_call(node):
        return False
    function = calls.callees(node)[0].function
    if function.is_template or function.is_stand_in:
        return False
    return function.body.has_known_ports()


def inline_body(call: Node, body: Body, inputs: Sequence[Tensor]) -> list[Node]:
    """Puts a body in a node's place, so that its consumers read the results. Returns the copies."""
    copies = _expand(call, body, inputs, is_guarded=call.graph.analyses.places.has_control_flow)
    _read_through([call])
    return copies


def _read_through(expanded: Sequence[Node]) -> None:
    """Makes consumers skip each call's IdentityN, all at once, since one may read thousands."""
    moves = {}
    for call in expanded:
        for port, result in enumerate(call.inputs):
            moves[Tensor(call, port)] = result

    def skipped_sources(tensor: Tensor) -> list[Tensor]:
        return [moves[tensor]] if moves[tensor] in moves else []

    for tensor in walks.ordered(moves, skipped_sources):
        moves[tensor] = moves.get(moves[tensor], moves[tensor])
    expanded[0].graph.unchecked.redirect(moves)


def _expand(call: Node, body: Body, inputs: Sequence[Tensor], is_guarded: bool) -> list[Node]:
    """Copies a body beside a node, makes that an IdentityN of the results, and returns the copies.

    `is_guarded` says that the node may lie in a TensorFlow 1 loop or branch, which the whole body
    must then share.
    """
    graph = call.graph
    if len(inputs) != len(body.arguments):
        raise SurgeryError(
            f"Node '{call.name}' does not match the signature of the function that it calls. "
            "Run `check` for the details."
        )
    start = _start_of(call, body, inputs, is_guarded)
    arguments = []
    for tensor in inputs:
        # A ref variable must not be read before the call would have begun.
        if start and (is_guarded or walks.is_alias(tensor)):
            tensor = _identity(tensor, f"{call.name}/argument", [start]).output
        arguments.append(tensor)

    copies = copy_body(body, graph, arguments, call.name)
    effects = graph.analyses.effects
    for node in copies.nodes.values():
        node.device = node.device or call.device
        if start and (not node.header.input if is_guarded else effects.matters(node.header)):
            node.controls = [*node.controls, start]

    must_run = [copies.nodes[node] for node in _always_run(body) if node in copies.nodes]
    if start:
        must_run.append(start)
    results = copies.results
    if must_run:
        done = _after_all(must_run, f"{call.name}/effects")
        results = [_identity(tensor, f"{call.name}/output", [done]).output for tensor in results]
    call.unchecked.reset()
    if results:
        call.unchecked.become("IdentityN", results)
    else:
        call.controls = must_run
    return list(copies.nodes.values())


def _start_of(call: Node, body: Body, inputs: Sequence[Tensor], is_guarded: bool) -> Node | None:
    """Returns a node that runs when the call would begin, if its arguments do not say as much."""
    awaited = list(call.controls)
    if is_guarded:
        awaited += [_identity(tensor, f"{call.name}/input") for tensor in call.inputs]
    else:
        # A side effect that leads to an unread argument must still happen.
        for tensor, argument in zip(inputs, body.arguments, strict=True):
            if not argument.has_consumers and call.graph.analyses.effects_upstream[tensor.node]:
                awaited.append(tensor.node)
    return _after_all(awaited, f"{call.name}/start") if awaited else None


def _always_run(body: Body) -> list[Node]:
    """Returns the nodes that run with every call of a function, whichever results are read."""
    effects = body.analyses.effects
    unread = [node for node in body.operations() if not node.has_consumers]
    return [*body.effects.controls, *(node for node in unread if effects.matters(node.header))]


def _after_all(nodes: Sequence[Node], name: str) -> Node:
    """Returns a node that runs after all of some nodes."""
    if len(nodes) == 1:
        return nodes[0]
    graph = nodes[0].graph
    join = graph.add("NoOp", name=graph.unique_name(name))
    join.controls = nodes
    return join


def _identity(tensor: Tensor, name: str, controls: Sequence[Node] = ()) -> Node:
    graph = tensor.node.graph
    identity = graph.add("Identity", tensor, name=graph.unique_name(name))
    identity.controls = controls
    return identity


class Copies(NamedTuple):
    """The copy of each operation of a body, and the tensors that stand for its results."""

    nodes: dict[Node, Node]
    results: list[Tensor]


def copy_body(body: Body, graph: Graph, inputs: Sequence[Tensor], scope: str) -> Copies:
    """Copies the operations of a body into a graph, where they read `inputs` for its arguments."""
    short_prefix = _UNNAMED_CALL.sub("", f"{scope}/")
    new_names = {}
    for node in body.operations():
        # A name with scopes of its own says enough without "StatefulPartitionedCall/".
        short = names.legalize(short_prefix + node.name)
        is_enough = "/" in node.name and short not in graph
        new_names[node] = short if is_enough else names.legalize(f"{scope}/{node.name}")
    arguments = dict(zip(body.arguments, inputs, strict=True))
    nodes = copy_nodes(graph, new_names, arguments)
    results = []
    for result in body.results:
        source, port = result.input(0)
        results.append(arguments.get(source) or Tensor(nodes[source], port))
    return Copies(nodes, results)


def copy_nodes(
    graph: Graph, new_names: Mapping[Node, str], stand_ins: Mapping[Node, Tensor]
) -> dict[Node, Node]:
    """Copies nodes into loop frames of their own, where they read the stand-ins for other nodes."""
    copies = {}
    frames = {}
    for node, name in new_names.items():
        copies[node] = graph.unchecked.adopt(NodeDef(name=graph.unique_name(name)))
        if node.op in kinds.ENTERS:
            frames[node.attrs["frame_name"]] = copies[node].name
    copied_names = {node.name: copy.name for node, copy in copies.items()}
    renaming = _Splicing(copied_names, frames, stand_ins)
    first_name = next(iter(copied_names.values()), "")
    for node, copy in copies.items():
        with copy.unchecked.editing() as proto:
            proto.CopyFrom(node.proto)
            if "_class" in proto.attr:
                colocated = names.colocated_with(proto)
                names.colocate(proto, [name for name in colocated if name in copied_names])
            renaming.apply(proto)
            if "var_name" in proto.attr:  # it names scratch space, which two copies must not share
                proto.attr["var_name"].s += f"/{first_name}".encode()
    return copies


class _Splicing(Renaming):
    """A renaming that also replaces every output of some nodes by a tensor."""

    def __init__(
        self, nodes: dict[str, str], frames: dict[str, str], stand_ins: Mapping[Node, Tensor]
    ) -> None:
        super().__init__(nodes, frames)
        self._stand_ins = {node.name: tensor for node, tensor in stand_ins.items()}

    def reference(self, reference: str) -> str:
        name, port = names.split(reference)
        if name not in self._stand_ins:
            return super().reference(reference)
        tensor = self._stand_ins[name]
        return f"^{tensor.node.name}" if port == names.CONTROL else tensor.reference
