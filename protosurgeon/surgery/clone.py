"""Recomputes tensors with some of their ancestors swapped, in the same graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.edit.preconditions import require_free_name
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import contexts, entries
from protosurgeon.model.entries import Context
from protosurgeon.model.model import Model, model_of
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import NodeDef
from protosurgeon.surgery.wiring import may_change_shapes


def clone(
    graph: Graph,
    outputs: Sequence[Node],
    to_scope: str,
    from_scope: str,
    replace: Mapping[Tensor, Tensor],
) -> dict[Node, Node]:
    """Returns the copy of each node that was copied. A refusal leaves the graph as it was."""
    for old, new in replace.items():
        _require_replaceable(old, new)
    originals = _Originals(graph, replace).find(outputs)
    renaming = _Cloning(graph, originals, to_scope, from_scope, replace)

    copies = {}
    for node in originals:
        proto = NodeDef()
        proto.CopyFrom(node.proto)
        renaming.apply(proto)
        copies[node] = graph.unchecked.adopt(proto)
    if any(may_change_shapes(old, new) for old, new in replace.items()):
        graph.analyses.recorded_shapes.forget_downstream(copies.values())
    if model := model_of(graph):
        _clone_contexts(model, renaming)
    return copies


def _require_replaceable(old: Tensor, new: Tensor) -> None:
    if old.dtype and new.dtype and old.dtype.base != new.dtype.base:
        raise SurgeryError(
            f"'{new}' ({new.dtype}) cannot replace '{old}' ({old.dtype}). Add a Cast."
        )
    for tensor in (old, new):
        if place_of(tensor) != OUTSIDE:
            raise SurgeryError(
                f"'{tensor}' lies inside a while loop or a cond. Replace a tensor outside it."
            )


class _Originals:
    """Finds the nodes to copy: those between the replaced tensors and the outputs.

    A loop or a cond is copied whole or not at all. So is scratch state, such as a TensorArray,
    since a copy that shared it would write to the original's.
    """

    def __init__(self, graph: Graph, replaced: Collection[Tensor]) -> None:
        self._graph = graph
        self._replaced = replaced
        self._replaced_nodes = {tensor.node for tensor in replaced}

    def find(self, outputs: Sequence[Node]) -> list[Node]:
        """Returns the nodes in the graph's order."""
        roots = set(outputs)
        copied: set[Node] = set()
        # Completing one loop can draw in the next, so this repeats until nothing is added.
        while True:
            affected = self._affected(roots, copied)
            found = set(walks.reach([*roots, *affected], self._inseparable_producers))
            roots.update(self._other_ends(found))
            if found == copied and roots <= found:
                return [node for node in self._graph if node in found]
            copied = found

    def _producers(self, node: Node) -> list[Node]:
        """Returns the nodes that a node still needs once the tensors are replaced."""
        data = [tensor.node for tensor in node.inputs if tensor not in self._replaced]
        controls = [control for control in node.controls if control not in self._replaced_nodes]
        return data + controls

    def _affected(self, roots: Collection[Node], copied: Collection[Node]) -> Collection[Node]:
        """Returns the roots' ancestors that follow a replaced tensor, a copied loop or scratch."""
        needed = walks.reach(roots, self._producers)

        def needed_consumers(node: Node) -> list[Node]:
            consumers = [consumer for consumer in node.consumers if consumer in needed]
            return [consumer for consumer in consumers if node in self._producers(consumer)]

        starts = [node for node in copied if node.op in kinds.SCRATCH or node.op in kinds.EXITS]
        for tensor in self._replaced:
            starts += [consumer for consumer in tensor.consumers if consumer in needed]
        return walks.reach(starts, needed_consumers)

    def _inseparable_producers(self, node: Node) -> Iterator[Node]:
        """Yields the producers that belong to the node's loop or cond, or are its scratch state."""
        for producer in self._producers(node):
            is_control_flow = producer.op in kinds.SWITCHES or place_of(producer) != OUTSIDE
            if is_control_flow or producer.op in kinds.SCRATCH:
                yield producer
        if node.op in kinds.SWITCHES:
            # TensorFlow gives each cond its own Identity of the predicate, and records it.
            predicate = node.inputs[1].node
            if "pred_id" in predicate.name.rpartition("/")[2]:
                yield predicate

    def _other_ends(self, copied: Collection[Node]) -> Iterator[Node]:
        """Yields what makes the copied loops and conds whole: their other results and pivots."""
        graph = self._graph
        outermost_loops = {place.frames[0] for place in map(place_of, copied) if place.frames}
        for node in graph.find(op=kinds.EXITS):
            frames = place_of(node.inputs[0]).frames
            if frames and frames[0] in outermost_loops:
                yield node
        for node in graph.find(op=kinds.MERGES):
            is_fed_by_copies = all(producer in copied for producer in node.producers)
            if is_fed_by_copies and any(place_of(tensor).gates for tensor in node.inputs):
                yield node
        if model := model_of(graph):
            yield from contexts.needed_for_gradients(model.collections, graph, copied)


class _Cloning(Renaming):
    """Moves the copies and their loop frames to the new scope, and swaps the replaced tensors."""

    def __init__(
        self,
        graph: Graph,
        originals: Sequence[Node],
        to_scope: str,
        from_scope: str,
        replace: Mapping[Tensor, Tensor],
    ) -> None:
        self._new_prefix = names.as_prefix(to_scope)
        self._old_prefix = names.as_prefix(from_scope)
        new_names = {node.name: self._moved(node.name) for node in originals}
        for name in new_names.values():
            require_free_name(graph, name)
        if len(set(new_names.values())) < len(new_names):
            raise SurgeryError(
                f"Two copies would get the same name once '{from_scope}' is removed from their "
                "names. Leave from_scope empty."
            )
        super().__init__(new_names)
        self._frames_in_use = {node.attrs["frame_name"] for node in graph.find(op=kinds.ENTERS)}
        self._replacements = {(old.node.name, old.port): new for old, new in replace.items()}

    def _moved(self, name: str) -> str:
        return self._new_prefix + name.removeprefix(self._old_prefix)

    def frame(self, name: str) -> str:
        return names.unique(self._moved(name), self._frames_in_use)

    def reference(self, reference: str) -> str:
        if new := self._replacements.get(names.split(reference)):
            return new.name if ":" in reference else new.reference
        return super().reference(reference)

    def apply(self, proto: NodeDef) -> None:
        super().apply(proto)
        # A TemporaryVariable is found by this name, so the copy needs one of its own.
        if "var_name" in proto.attr and proto.attr["var_name"].s:
            var_name = proto.attr["var_name"]
            var_name.s = self._moved(var_name.s.decode()).encode()


def _clone_contexts(model: Model, renaming: Renaming) -> None:
    """Records the copied loops and conds in the collections by which tf.gradients goes."""
    for key in contexts.KEYS:
        recorded = model.collections.entries(key)
        for context in model.collections.entries(key):
            if _restrict_to_copies(context, renaming.nodes):
                recorded.append(entries.rename_entry(context, renaming))
        model.collections.set_entries(key, recorded)


def _restrict_to_copies(context: Context, copied: Collection[str]) -> bool:
    """Makes a context claim only copied nodes, since TensorFlow gives each op one context.

    Tells whether the context's loop or cond was copied.
    """

    def is_copied(reference: str) -> bool:
        return names.node_of(reference) in copied

    if not is_copied(context.pivot_name):
        return False
    from_outside = {getattr(context, "maximum_iterations_name", "")}
    for nested in entries.with_nested(context):
        from_outside.update(nested.values_def.external_values)
    if not entries.trim_entry(context, lambda name: is_copied(name) or name in from_outside):
        return False
    for nested in entries.with_nested(context):
        external = nested.values_def.external_values
        values = nested.values_def.values
        values[:] = [name for name in values if name in external or is_copied(name)]
    return True
