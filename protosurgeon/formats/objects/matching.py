"""Finds a SavedModel's objects in a checkpoint that has them under other paths.

`tf.train.Checkpoint(model=..., optimizer=...)` writes such a checkpoint. Like TensorFlow, this
goes by the names of the edges between objects, since a key spells only one of an object's paths.
What Keras's `export` writes has no layers, but only lists of variables, so those go by their names.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import restores
from protosurgeon.graph import walks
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
    store = model.store
    checkpoint = store.checkpoint
    saved = model.collections.proto.object_graph_def.nodes
    if not saved or checkpoint is None or OBJECT_GRAPH not in checkpoint.entries:
        return
    if part is None and all(value.found() for value in store.variables.values()):
        return
    matcher = _Matcher(saved, checkpoint)
    root = restores.ROOT_OBJECT if part is None else matcher.root_named(part)
    if matcher.is_keras_export:
        new_paths = matcher.paths_by_name(root)
        model.notes.append("Matched the checkpoint's variables by their names.")
    else:
        if part is None:
            root = matcher.best_root()
        new_paths = matcher.paths_below(root)
    if taken := matcher.stored_paths[root].rstrip("/"):
        model.notes.append(f"Took the values of the checkpoint's object '{taken}'.")

    def moved(value: Stored) -> Stored:
        path, _, attribute = value.key.rpartition(_ATTRIBUTES)
        new_path = new_paths.get(path, matcher.stored_paths[root] + path)
        return replace(value, key=restores.checkpoint_key(new_path, attribute))

    for name, value in store.variables.items():
        if isinstance(value, Stored) and _ATTRIBUTES in value.key:
            store.variables[name] = moved(value)
    for name, (keys, values) in store.tables.items():
        store.tables[name] = (moved(keys), moved(values))


def _path_in(key: str) -> str:
    return key.rpartition(_ATTRIBUTES)[0]


class _Matcher:
    """Walks the objects of a SavedModel and those of a checkpoint side by side."""

    def __init__(self, saved: Sequence[Any], checkpoint: Checkpoint) -> None:
        self._saved = saved
        self._saved_paths = restores.object_paths(saved)
        self._checkpoint = checkpoint
        self._stored = TrackableObjectGraph.FromString(checkpoint.read(OBJECT_GRAPH)).nodes
        self.stored_paths = restores.object_paths(self._stored)

    @property
    def is_keras_export(self) -> bool:
        edges = self._saved[restores.ROOT_OBJECT].children
        return any(edge.local_name == "_all_variables" for edge in edges)

    def root_named(self, part: str) -> int:
        roots = {path.rstrip("/"): index for index, path in self.stored_paths.items()}
        if part not in roots:
            raise not_found("object", part, roots, f"the checkpoint '{self._checkpoint.prefix}'")
        return roots[part]

    def best_root(self) -> int:
        """Returns the stored object that has values for most variables, and refuses a tie."""
        fits = {root: self._fitting_keys(self._pairs(root)) for root in self.stored_paths}
        most = max((len(keys) for keys in fits.values()), default=0)
        if not most:
            return restores.ROOT_OBJECT
        best: dict[frozenset[str], int] = {}
        for root, keys in fits.items():
            if len(keys) == most:
                best.setdefault(keys, root)
        first, *others = best.values()
        if others:
            parts = [self.stored_paths[root].rstrip("/") for root in best.values()]
            prefix = self._checkpoint.prefix
            raise SurgeryError(
                f"The model matches several objects in the checkpoint '{prefix}': "
                f"{listing(parts)}. Name one, as in --checkpoint '{prefix}#{parts[0]}'."
            )
        return first

    def paths_below(self, root: int) -> dict[str, str]:
        """Maps the path of each saved object that holds values to the path in its stored keys."""
        paths = {}
        for saved, stored in self._pairs(root).items():
            for attribute in self._stored[stored].attributes:
                paths[self._saved_paths[saved]] = _path_in(attribute.checkpoint_key)
        return paths

    def paths_by_name(self, root: int) -> dict[str, str]:
        """Maps the path of each saved variable to that of its namesake below a stored object."""
        stored = self._paths_of_names(root)
        variables = {
            path: self._saved[index].variable
            for index, path in self._saved_paths.items()
            if self._saved[index].HasField("variable")
        }
        uses = Counter(variable.name for variable in variables.values())
        paths = {}
        for path, variable in variables.items():
            namesakes = stored.get(variable.name, [])
            if len(namesakes) == 1 and uses[variable.name] == 1:
                paths[path] = namesakes[0]
            elif variable.trainable:  # Keras numbers names, so the others may match by chance.
                prefix = self._checkpoint.prefix
                raise SurgeryError(
                    f"The checkpoint '{prefix}' has no unique match for the variable "
                    f"'{variable.name}'. Pass the .keras file as the model, or name one object of "
                    f"the checkpoint, as in --checkpoint '{prefix}#model'."
                )
        return paths

    def _paths_of_names(self, root: int) -> dict[str, list[str]]:
        def children(index: int) -> list[int]:
            edges = self._stored[index].children
            return [edge.node_id for edge in edges if edge.node_id in self.stored_paths]

        paths: dict[str, list[str]] = {}
        for index in walks.reach([root], children):
            for attribute in self._stored[index].attributes:
                paths.setdefault(attribute.full_name, []).append(_path_in(attribute.checkpoint_key))
        return paths

    def _pairs(self, root: int) -> dict[int, int]:
        """Maps each saved object to the stored one that the same edges lead to."""
        pairs = {restores.ROOT_OBJECT: root}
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
