"""Recomputes tensors with some of their ancestors swapped, in the same graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.control_flow import OUTSIDE, Places
from protosurgeon.graph.edit.preconditions import require_free_name
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import contexts, entries
from protosurgeon.model.model import model_of
from protosurgeon.ops import kinds, shapes
from protosurgeon.runtime.schemas import NodeDef

_SCRATCH = (
    "TensorArray",
    "TensorArrayV2",
    "TensorArrayV3",
    "Stack",
    "StackV2",
    "TemporaryVariable",
    "Empty",
    "DeepCopy",
)
"""State that lasts for one run. A copy that shared it would write to the original's."""


def clone(
    graph: Graph,
    outputs: Sequence[Node],
    to_scope: str,
    from_scope: str,
    replace: Mapping[Tensor, Tensor],
) -> dict[Node, Node]:
    """Returns the copy of each node that was copied. A refusal leaves the graph as it was."""
    places = graph.analyses.places
    for old, new in replace.items():
        if old.dtype and new.dtype and old.dtype.base != new.dtype.base:
            raise SurgeryError(
                f"'{new}' ({new.dtype}) cannot replace '{old}' ({old.dtype}). Add a Cast."
            )
        if inner := next((tensor for tensor in (old, new) if places[tensor] != OUTSIDE), None):
            raise SurgeryError(
                f"'{inner}' lies inside a while loop or a cond. Replace a tensor outside it."
            )
    model = model_of(graph)
    originals = _to_copy(graph, outputs, replace, places)
    renaming = _Cloning(graph, originals, to_scope, from_scope, replace)

    copies = {}
    for node in originals:
        proto = NodeDef()
        proto.CopyFrom(node.proto)
        renaming.apply(proto)
        copies[node] = graph.unchecked.adopt(proto)
    if any(not shapes.implies(new.shape, old.shape) for old, new in replace.items()):
        recorded_shapes.forget(copies.values())
    if model:
        for key in contexts.KEYS:
            cloned = [_cloned_context(one, renaming) for one in model.collections.entries(key)]
            cloned = [context for context in cloned if context]
            model.collections.set_entries(key, [*model.collections.entries(key), *cloned])
    return copies


def _to_copy(
    graph: Graph, outputs: Sequence[Node], replace: Collection[Tensor], places: Places
) -> list[Node]:
    replaced_nodes = {tensor.node for tensor in replace}

    def needs(node: Node) -> list[Node]:
        data = [tensor.node for tensor in node.inputs if tensor not in replace]
        return data + [control for control in node.controls if control not in replaced_nodes]

    def onward(needed: Collection[Node], node: Node) -> list[Node]:
        return [reader for reader in node.consumers if reader in needed and node in needs(reader)]

    def within_flow(node: Node) -> Iterator[Node]:
        """The rest of a loop or cond above a node, and the scratch state that it uses."""
        for source in needs(node):
            if source.op in kinds.SWITCHES or source.op in _SCRATCH or places[source] != OUTSIDE:
                yield source
        if node.op in kinds.SWITCHES and "pred_id" in node.inputs[1].node.name.rpartition("/")[2]:
            yield node.inputs[1].node

    roots, copied = dict.fromkeys(outputs), set[Node]()
    while True:
        needed = walks.reach(roots, needs)
        starts = [reader for tensor in replace for reader in tensor.consumers if reader in needed]
        starts += [node for node in copied if node.op in _SCRATCH or node.op in kinds.EXITS]
        on_paths = walks.reach(starts, partial(onward, needed))
        found = set(walks.reach([*roots, *on_paths], within_flow))
        roots |= dict.fromkeys(_completion(graph, found, places))
        if found == copied and found.issuperset(roots):
            return [node for node in graph if node in found]
        copied = found


def _completion(graph: Graph, copied: Collection[Node], places: Places) -> Iterator[Node]:
    """What makes the copied loops and conds whole: their other results, and their pivots."""
    frames = {places[node].frames[:1] for node in copied} - {()}
    for node in graph.find(op=kinds.EXITS) if frames else ():
        if places[node.inputs[0]].frames[:1] in frames:
            yield node
    for node in graph.find(op=kinds.MERGES):
        if all(source in copied for source in node.producers) and any(
            places[t].gates for t in node.inputs
        ):
            yield node
    if model := model_of(graph):
        yield from contexts.needed_for_gradients(model.collections, graph, copied)


class _Cloning(Renaming):
    def __init__(
        self,
        graph: Graph,
        originals: Sequence[Node],
        to_scope: str,
        from_scope: str,
        replace: Mapping[Tensor, Tensor],
    ) -> None:
        self._to, self._from = (
            f"{scope.strip('/')}/".lstrip("/") for scope in (to_scope, from_scope)
        )
        new_names = {node.name: self._moved(node.name) for node in originals}
        for name in new_names.values():
            require_free_name(graph, name)
        if len(set(new_names.values())) < len(new_names):
            raise SurgeryError(
                f"Two copies would get the same name once '{from_scope}' is taken off. Leave it on."
            )
        super().__init__(new_names)
        self._frames_in_use = {node.attrs["frame_name"] for node in graph.find(op=kinds.ENTERS)}
        self._replacements = {(old.node.name, old.port): new for old, new in replace.items()}

    def _moved(self, name: str) -> str:
        return self._to + name.removeprefix(self._from)

    def frame(self, name: str) -> str:
        return names.unique(self._moved(name), self._frames_in_use)

    def reference(self, reference: str) -> str:
        if new := self._replacements.get(names.split(reference)):
            return new.name if ":" in reference else new.reference
        return super().reference(reference)

    def apply(self, proto: NodeDef) -> None:
        super().apply(proto)
        if "var_name" in proto.attr and proto.attr["var_name"].s:
            proto.attr["var_name"].s = self._moved(proto.attr["var_name"].s.decode()).encode()


def _cloned_context(context: Any, renaming: Renaming) -> Any:
    """The record of a copied loop or cond. It may claim only copies: TensorFlow gives each op one context."""
    if names.node_of(context.pivot_name) not in renaming.nodes:
        return None
    outer = {
        name for inner in entries.with_nested(context) for name in inner.values_def.external_values
    }
    outer.add(getattr(context, "maximum_iterations_name", ""))
    if not entries.trim_entry(
        context, lambda name: names.node_of(name) in renaming.nodes or name in outer
    ):
        return None
    for inner in entries.with_nested(context):
        values = inner.values_def
        values.values[:] = [
            v
            for v in values.values
            if v in values.external_values or names.node_of(v) in renaming.nodes
        ]
    return entries.rename_entry(context, renaming)
