"""Replaces calls by the bodies of their functions. If, Case and While stay as they are."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import importability, names, walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE
from protosurgeon.graph.analyses.effects import Effects
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import NodeDef

_UNNAMED_CALL = re.compile(r"(^|(?<=/))((Stateful)?PartitionedCall(_\d+)?/)+$")


def inline_calls(graph: Graph, keep: Collection[str] = ()) -> int:
    """In the graph and in the functions that remain. A call named in `keep` stays fetchable. Returns the count."""
    if not graph.library:
        return 0
    inlined, effects = 0, graph.analyses.effects
    if outputs := graph.boundary.outputs():
        # signatures may share a function, and the first copy gets the short names
        chosen = walks.upstream(graph[name] for name in outputs if names.node_of(name) in graph)
        inlined += _inline_all([node for node in graph if node in chosen], effects, keep)
    pending, seen = [graph], set()
    for current in pending:
        inlined += _inline_all(current, effects, keep if current is graph else ())
        for name in (name for node in current for name in graph.library.called_by(node.proto)):
            if name in graph.library and name not in seen and not graph.library[name].is_template:
                seen.add(name)
                pending.append(graph.library[name].body)
    return inlined


def inline_here(graph: Graph) -> int:
    """Replaces calls by the bodies of their functions."""
    return _inline_all(graph, graph.analyses.effects, ()) if graph.library else 0


def _inline_all(nodes: Iterable[Node], effects: Effects, keep: Collection[str]) -> int:
    found = list(filter(_can_inline, nodes))
    if not found:
        return 0
    graph = found[0].graph
    importability.call_depth(found, _can_inline)
    pending = [(call, graph.analyses.places[call] != OUTSIDE) for call in found]
    for call, is_guarded in pending:
        added = _expand(
            call, calls.callees(call)[0].function.body, call.inputs, effects, is_guarded
        )
        has_flow = is_guarded or any(node.op in kinds.SWITCHES for node in added)
        pending += [(node, has_flow) for node in added if _can_inline(node)]
    expanded = [call for call, _ in pending]
    _read_through(expanded)
    graph.unchecked.discard(
        [
            call
            for call in expanded
            if not (call.has_consumers or call.name in keep or call.is_exposed)
        ]
    )
    return len(pending)


def _can_inline(node: Node) -> bool:
    if not calls.is_plain_call(node):
        return False
    function = calls.callees(node)[0].function
    return not function.is_template and function.body.has_known_ports()


def inline_body(
    call: Node, body: Body, inputs: Sequence[Tensor], effects: Effects, is_guarded: bool
) -> list[Node]:
    """Puts a body in the place of a node, whose readers then read the results. Returns the copies."""
    copies = _expand(call, body, inputs, effects, is_guarded)
    _read_through([call])
    return copies


def _read_through(expanded: Sequence[Node]) -> None:
    """For all at once, since one node may read thousands of them."""
    moves = {
        Tensor(call, port): result for call in expanded for port, result in enumerate(call.inputs)
    }
    for tensor in walks.ordered(
        moves, lambda tensor: [moves[tensor]] if moves[tensor] in moves else []
    ):
        moves[tensor] = moves.get(moves[tensor], moves[tensor])
    expanded[0].graph.unchecked.redirect(moves)


def _expand(
    call: Node, body: Body, inputs: Sequence[Tensor], effects: Effects, is_guarded: bool
) -> list[Node]:
    """Leaves the node as an IdentityN of the results.

    `is_guarded` says that the node lies in a TensorFlow 1 loop or branch, which the whole body must share.
    """
    graph, controls = call.graph, call.controls
    if len(inputs) != len(body.arguments):
        raise SurgeryError(f"Node '{call.name}' does not fit its function. `check` says more.")
    if is_guarded:
        controls = (
            *controls,
            *(_passed_on(tensor, f"{call.name}/input") for tensor in call.inputs),
        )
    else:  # an effect that leads to an unread argument must still happen
        unused = (
            tensor
            for tensor, argument in zip(inputs, body.arguments, strict=True)
            if not argument.has_consumers
        )
        controls = (
            *controls,
            *(tensor.node for tensor in unused if graph.analyses.effects_upstream[tensor.node]),
        )
    start = _join(graph, controls, f"{call.name}/start") if controls else None
    if start:
        name = f"{call.name}/argument"
        inputs = [
            _passed_on(t, name, start).output if is_guarded or walks.is_alias(t) else t
            for t in inputs
        ]

    copies = copy_body(body, graph, inputs, call.name)
    for node in copies.nodes.values():
        node.device = node.device or call.device
        if start and (not node.proto.input if is_guarded else effects.matters(node.proto)):
            node.controls = [*node.controls, start]

    unread = [
        node for node in body.operations() if not node.consumers and effects.matters(node.proto)
    ]
    must_run = [
        copies.nodes[node] for node in (*body.effects.controls, *unread) if node in copies.nodes
    ]
    must_run += filter(None, [start])
    results = copies.results
    if must_run:
        done = _join(graph, must_run, f"{call.name}/effects")
        results = [_passed_on(tensor, f"{call.name}/output", done).output for tensor in results]
    call.unchecked.reset()
    if results:
        call.unchecked.become("IdentityN", results)
    else:
        call.controls = must_run
    return list(copies.nodes.values())


class Copies(NamedTuple):
    nodes: dict[Node, Node]
    results: list[Tensor]


def copy_body(body: Body, graph: Graph, inputs: Sequence[Tensor], scope: str) -> Copies:
    """Copies the operations of a body into a graph, where they read `inputs` for its arguments."""
    new_names: dict[Node, str] = {}
    for node in body.operations():
        # A name with scopes of its own says enough, and is better off without "StatefulPartitionedCall/".
        short = names.legalize(_UNNAMED_CALL.sub("", f"{scope}/") + node.name)
        new_names[node] = (
            short
            if "/" in node.name and short not in graph
            else names.legalize(f"{scope}/{node.name}")
        )
    outside = dict(zip(body.arguments, inputs, strict=True))
    nodes = copy_nodes(graph, new_names, {node.name: tensor for node, tensor in outside.items()})
    results = (result.inputs[0] for result in body.results)
    return Copies(nodes, [outside.get(node) or Tensor(nodes[node], port) for node, port in results])


def copy_nodes(
    graph: Graph, new_names: Mapping[Node, str], outside: dict[str, Tensor]
) -> dict[Node, Node]:
    """Copies nodes, into loop frames of their own. What they read from a node in `outside` is replaced."""
    nodes = {
        node: graph.unchecked.adopt(NodeDef(name=graph.unique_name(name)))
        for node, name in new_names.items()
    }
    frames = {
        node.attrs["frame_name"]: copy.name
        for node, copy in nodes.items()
        if node.op in kinds.ENTERS
    }
    renaming = _Splicing({node.name: copy.name for node, copy in nodes.items()}, frames, outside)
    for node, copy in nodes.items():
        with copy.unchecked.editing() as proto:
            proto.CopyFrom(node.proto)
            if "_class" in proto.attr:
                names.colocate(
                    proto, [name for name in names.colocated_with(proto) if name in renaming.nodes]
                )
            renaming.apply(proto)
            if "var_name" in proto.attr:  # scratch space, which two copies must not share
                proto.attr["var_name"].s += f"/{next(iter(nodes.values())).name}".encode()
    return nodes


class _Splicing(Renaming):
    def __init__(
        self, nodes: dict[str, str], frames: dict[str, str], arguments: dict[str, Tensor]
    ) -> None:
        super().__init__(nodes, frames)
        self._arguments = arguments

    def reference(self, reference: str) -> str:
        name, port = names.split(reference)
        if name not in self._arguments:
            return super().reference(reference)
        tensor = self._arguments[name]
        return f"^{tensor.node.name}" if port == names.CONTROL else tensor.reference


def _join(graph: Graph, nodes: Sequence[Node], name: str) -> Node:
    if len(nodes) == 1:
        return nodes[0]
    join = graph.add("NoOp", name=graph.unique_name(name))
    join.controls = nodes
    return join


def _passed_on(tensor: Tensor, name: str, after: Node | None = None) -> Node:
    graph = tensor.node.graph
    identity = graph.add("Identity", tensor, name=graph.unique_name(name))
    identity.controls = filter(None, [after])
    return identity
