"""The methods of Graph that rewire several nodes at once. A refusal leaves the graph as it was."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import guards, names, ranks, recorded, walks
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds
from protosurgeon.support.wording import listing, not_found

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph, NodeLike, Operand, TensorLike


def replace(graph: Graph, old: TensorLike, new: TensorLike) -> None:
    """Makes all that read one tensor read another, the model's outputs too. What `new` is made from is spared."""
    old, new = graph.tensor(old), graph.tensor(new)
    if old.dtype and new.dtype and old.dtype.base != new.dtype.base:
        raise SurgeryError(
            f"'{new}' ({new.dtype}) cannot stand in for '{old}' ({old.dtype}). Add a Cast."
        )
    new = graph.frames.bring(new, old.node)
    with guards.in_branch_of(old, new) as new:
        _move(graph, old, new, spare=ranks.between(old.node, new.node))


def _move(graph: Graph, old: Tensor, new: Tensor, spare: Iterable[Node] = ()) -> None:
    spare = set(spare)
    recorded.forget_if_changed(
        old, new, [reader for reader in old.consumers if reader not in spare]
    )
    graph.redirect({old: new}, spare)
    if graph.owner:
        graph.owner.follow_output(old, new)


def insert_after(
    graph: Graph,
    tensor: TensorLike,
    op: str,
    /,
    *others: Operand,
    name: str | None = None,
    **attrs: Any,
) -> Node:
    """Adds `op(tensor, *others)`, and makes the tensor's readers read that."""
    tensor, size = graph.tensor(tensor), len(graph)
    node = graph.add(
        op, tensor, *others, name=name or graph.unique_name(f"{tensor.node.name}/{op}"), **attrs
    )
    try:
        if tensor.consumers != [node]:
            replace(graph, tensor, node)
        elif graph.owner:
            graph.owner.follow_output(tensor, node.output)
    except SurgeryError:
        graph.remove(*list(graph)[size:])
        raise
    return node


def bypass(graph: Graph, node: NodeLike, input: int = 0) -> None:
    """Removes a node. Its readers read one of its inputs instead, and inherit its control edges."""
    node = graph[node]
    inputs, readers = node.inputs, node.consumers
    if not -len(inputs) <= input < len(inputs):
        raise SurgeryError(f"Node '{node.name}' has no input {input} to pass on.")
    passed = inputs if node.op == "IdentityN" else (inputs[input],)
    for tensor in node.outputs:
        source = passed[tensor.port] if tensor.port < len(passed) else None
        fits = source and (
            None in (source.dtype, tensor.dtype)
            or source.dtype in (tensor.dtype, f"{tensor.dtype}_ref")
        )
        if not fits and (stranded := tensor.consumers):
            raise SurgeryError(
                f"No input of '{node.name}' can stand in for '{tensor}', which {listing(stranded)} reads."
            )
    waiting = [reader for reader in readers if f"^{node.name}" in reader.proto.input]
    if waiting and inputs[input].node.op in kinds.SWITCHES:
        raise SurgeryError(
            f"Node '{node.name}' is the pivot that keeps {listing(waiting)} in their branch. It must stay."
        )
    if graph.owner and (
        node.name in graph.owner.inputs.keys_by_node or node.name in graph.owner.initializers
    ):
        raise SurgeryError(f"Node '{node.name}' is still in the model's inputs or initializers.")
    for reader in readers if node.controls else ():
        reader.controls = [*reader.controls, *node.controls]
    graph.redirect({Tensor(node, names.CONTROL): Tensor(inputs[input].node, names.CONTROL)})
    for port, source in enumerate(passed):
        _move(graph, Tensor(node, port), source)
    graph.remove(node)


def move_scope(graph: Graph, old: str, new: str) -> None:
    """Renames `old/...` to `new/...`. An empty scope is the top level."""
    old, new = (f"{scope.strip('/')}/".lstrip("/") for scope in (old, new))
    graph.rename({node.name: new + node.name.removeprefix(old) for node in _scope(graph, old)})


def _scope(graph: Graph, scope: str) -> list[Node]:
    nodes = graph.find(scope=scope)
    if not nodes:
        scopes = dict.fromkeys(node.name.rpartition("/")[0] for node in graph if "/" in node.name)
        raise not_found("scope", scope.rstrip("/"), scopes)
    return nodes


def collapse(graph: Graph, scope: str, op: str, /, name: str | None = None, **attrs: Any) -> Node:
    """Replaces a scope by one node, named after it.

    Its inputs are the outside tensors that the scope reads, and its outputs those that are read outside,
    both in the order of the file.
    """
    scope = scope.strip("/")
    inside = dict.fromkeys(_scope(graph, scope))
    inputs = dict.fromkeys(
        tensor for node in inside for tensor in node.inputs if tensor.node not in inside
    )
    controls = dict.fromkeys(
        control for node in inside for control in node.controls if control not in inside
    )
    readers = [reader for node in inside for reader in node.consumers if reader not in inside]
    if detour := [
        node for node in walks.downstream(readers) if node in inside and node.op not in kinds.MERGES
    ]:
        raise SurgeryError(
            f"A path leaves '{scope}' and comes back at '{detour[0]}', so one node would need itself."
        )
    declared = (
        {graph.tensor(name) for name in graph.owner.outputs.values()} if graph.owner else set()
    )
    tensors = (tensor for node in inside for tensor in node.outputs)
    outputs = [
        t for t in tensors if t in declared or any(reader not in inside for reader in t.consumers)
    ]
    if fed := [node for node in inside if node.op in kinds.PLACEHOLDERS]:
        raise SurgeryError(
            f"The scope '{scope}' holds the input {listing(fed)}. Rename that out of it first."
        )

    collapsed = graph.add(op, *inputs, name=name or graph.unique_name(scope), **attrs)
    if collapsed.ports and len(collapsed.outputs) < len(outputs):
        graph.remove(collapsed)
        raise SurgeryError(f"{op} has too few outputs to stand in for {listing(outputs)}.")
    collapsed.controls = controls
    graph.redirect(
        {Tensor(node, names.CONTROL): Tensor(collapsed, names.CONTROL) for node in inside},
        spare=inside,
    )
    for port, tensor in enumerate(outputs):
        _move(graph, tensor, Tensor(collapsed, port), spare=inside)
    graph.remove(*inside)
    return collapsed


def prune(graph: Graph, *outputs: NodeLike) -> None:
    """Removes what these nodes do not need. Without any, the model's declared inputs and outputs count."""
    owner = graph.owner
    roots = [graph[item] for item in outputs or (owner.exposed() if owner else ())]
    if not roots:
        raise SurgeryError("Name the outputs to keep.")
    needed = walks.upstream(roots)
    graph.keep(
        walks.upstream([*needed, *owner.records.for_gradients(graph, needed)])
        if owner and owner.values
        else needed
    )
    if owner:
        owner.forget_missing()
