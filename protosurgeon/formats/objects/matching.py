"""Finds a SavedModel's objects in a checkpoint that has them under other paths.

`tf.train.Checkpoint(model=..., optimizer=...)` writes such a checkpoint. Like TensorFlow, this
goes by the names of the edges between objects, since a key spells only one of an object's paths.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import restores
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored
from protosurgeon.ops import shapes
from protosurgeon.runtime.checkpoints import OBJECT_GRAPH, Checkpoint
from protosurgeon.runtime.schemas import TrackableObjectGraph
from protosurgeon.support.wording import listing, not_found

_ATTRIBUTES = restores.checkpoint_key("", "")


def follow_objects(model: Model, part: str | None) -> None:
    """Gives the model's values the keys that its checkpoint has for them.

    `part` is the path of the model's object in the checkpoint. Without it, the best fit is taken.
    """
    weights = model.weights
    checkpoint = weights.checkpoint
    if checkpoint is None or OBJECT_GRAPH not in checkpoint.entries:
        return
    if part is None and all(value.found() for value in weights.variables.values()):
        return
    matcher = _Matcher(model.collections.proto.object_graph_def.nodes, checkpoint)
    root = matcher.best_root() if part is None else matcher.root_named(part)
    if root is None:
        return
    new_paths = matcher.paths_below(root)
    if taken := matcher.stored_paths[root].rstrip("/"):
        model.notes.append(f"Took the values of the checkpoint's object '{taken}'.")

    def moved(value: Stored) -> Stored:
        path, _, attribute = value.key.rpartition(_ATTRIBUTES)
        new_path = new_paths.get(path, matcher.stored_paths[root] + path)
        return replace(value, key=restores.checkpoint_key(new_path, attribute))

    for name, value in weights.variables.items():
        if isinstance(value, Stored) and _ATTRIBUTES in value.key:
            weights.variables[name] = moved(value)
    for name, (keys, values) in weights.tables.items():
        weights.tables[name] = (moved(keys), moved(values))


class _Matcher:
    """Walks the objects of a SavedModel and those of a checkpoint side by side."""

    def __init__(self, saved: Sequence[Any], checkpoint: Checkpoint) -> None:
        self._saved = saved
        self._saved_paths = restores.object_paths(saved)
        self._checkpoint = checkpoint
        self._stored = TrackableObjectGraph.FromString(checkpoint.read(OBJECT_GRAPH)).nodes
        self.stored_paths = restores.object_paths(self._stored)

    def root_named(self, part: str) -> int:
        roots = {path.rstrip("/"): index for index, path in self.stored_paths.items()}
        if part not in roots:
            raise not_found("object", part, roots, f"the checkpoint '{self._checkpoint.prefix}'")
        return roots[part]

    def best_root(self) -> int | None:
        """Returns the stored object that has values for most variables, and refuses a tie."""
        fits = {root: self._fitting_keys(self._pairs(root)) for root in self.stored_paths}
        most = max((len(keys) for keys in fits.values()), default=0)
        if not most:
            return None
        best: dict[frozenset[str], int] = {}
        for root, keys in fits.items():
            if len(keys) == most:
                best.setdefault(keys, root)
        first, *others = best.values()
        if others:
            parts = [self.stored_paths[root].rstrip("/") for root in best.values()]
            prefix = self._checkpoint.prefix
            raise SurgeryError(
                f"The model fits {listing(parts)} in the checkpoint '{prefix}'. "
                f"Name one, as in --checkpoint '{prefix}#{parts[0]}'."
            )
        return first

    def paths_below(self, root: int) -> dict[str, str]:
        """Maps the path of each saved object that holds values to the path in its stored keys."""
        paths = {}
        for saved, stored in self._pairs(root).items():
            for attribute in self._stored[stored].attributes:
                path, _, _ = attribute.checkpoint_key.rpartition(_ATTRIBUTES)
                paths[self._saved_paths[saved]] = path
        return paths

    def _pairs(self, root: int) -> dict[int, int]:
        """Maps each saved object to the stored one that the same edges lead to."""
        pairs = {restores.ROOT_OBJECT: root} if self._saved else {}
        queue = list(pairs)
        for saved in queue:
            edges = self._stored[pairs[saved]].children
            stored_children = {edge.local_name: edge.node_id for edge in edges}
            for edge in self._saved[saved].children:
                stored = stored_children.get(edge.local_name)
                is_new = edge.node_id in self._saved_paths and edge.node_id not in pairs
                if is_new and stored in self.stored_paths:
                    pairs[edge.node_id] = stored
                    queue.append(edge.node_id)
        return pairs

    def _fitting_keys(self, pairs: Mapping[int, int]) -> frozenset[str]:
        """Returns the keys of the stored tensors that have the shapes of their variables."""
        keys = set()
        for saved, stored in pairs.items():
            if not self._saved[saved].HasField("variable"):
                continue
            shape = shapes.from_proto(self._saved[saved].variable.shape)
            for attribute in self._stored[stored].attributes:
                entry = self._checkpoint.entries.get(attribute.checkpoint_key)
                if entry and shapes.compatible(shape, entry.shape):
                    keys.add(attribute.checkpoint_key)
        return frozenset(keys)
