"""Tells how far a model is still the SavedModel that it was loaded from."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import loading
from protosurgeon.formats.restores import Address
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored, Value
from protosurgeon.support.fingerprints import Fingerprint


class Unedited(NamedTuple):
    """Stands for a model whose structure is its source's, so the source's files describe it."""

    file: Fingerprint
    new_values: dict[Address, Value]
    """The whole checkpoint where any value is another, and else nothing."""


def compare_with_source(model: Model) -> Unedited | None:
    """Returns None for an edited model. It loads the source, as a NodeDef can change unobserved."""
    file = model.package.file
    if file is None or not file.matches():
        return None
    tags = list(model.collections.proto.meta_info_def.tags)
    try:
        source = loading.load(file.path, loading.How(tags=tags))
    except SurgeryError:
        return None
    if not _has_same_structure(source, model):
        return None
    if _places_of_values(source) == _places_of_values(model):
        return Unedited(file, {})
    new_values = _under_the_keys_of(source, model)
    return Unedited(file, new_values) if new_values else None


def _has_same_structure(source: Model, model: Model) -> bool:
    return (
        _has_same_signatures(source, model)
        and source.initializers == model.initializers
        and _asset_paths(source) == _asset_paths(model)
        and source.store.untrainable == model.store.untrainable
        and source.store.opaque == model.store.opaque
        and _are_equal([source.collections.proto], [model.collections.proto])
        and _has_same_nodes(source.graph, model.graph)
        and _has_same_functions(source.graph.library, model.graph.library)
    )


def _has_same_signatures(source: Model, model: Model) -> bool:
    has_key = bool(model.interface.keys_of(model.interface.main))
    if not has_key and model.interface.main != source.interface.main:
        return False
    return source.interface.by_key == model.interface.by_key


def _asset_paths(model: Model) -> dict[str, Path | None]:
    return {name: asset.path and asset.path.resolve() for name, asset in model.assets.items()}


def _values(model: Model) -> dict[tuple[str, int], Value]:
    """Returns the value of each variable, and of each column of a table, by node and column."""
    values = {(name, 0): value for name, value in model.store.variables.items()}
    for name, columns in model.store.tables.items():
        values |= {(name, index): column for index, column in enumerate(columns)}
    return values


def _places_of_values(model: Model) -> dict[tuple[str, int], object]:
    return {owner: _place_of(value) for owner, value in _values(model).items()}


def _place_of(value: Value) -> object:
    if isinstance(value, Stored):
        return (value.checkpoint.prefix, value.key, value.slice_spec)
    return id(value)


def _under_the_keys_of(source: Model, model: Model) -> dict[Address, Value]:
    """Returns the source's checkpoint with the model's values, or nothing where they do not fit."""
    checkpoint = source.store.checkpoint
    old_values = _values(source)
    new_values = _values(model)
    if checkpoint is None or source.store.opaque or old_values.keys() != new_values.keys():
        return {}
    replacements: dict[Address, Value] = {}
    for owner, value in old_values.items():
        old = value.found()
        new = new_values[owner].found()
        if not isinstance(old, Stored) or old.slice_spec or new is None:
            return {}
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            return {}
        # Where two nodes share a key, the one with another value decides.
        if _place_of(new) != _place_of(old) or Address(old.key) not in replacements:
            replacements[Address(old.key)] = new
    stored: dict[Address, Value] = {
        Address(key): Stored(checkpoint, key) for key in checkpoint.entries
    }
    return {} if any(one.dtype.is_opaque for one in stored.values()) else stored | replacements


def _has_same_nodes(source: Graph, graph: Graph) -> bool:
    if len(source) != len(graph) or not _are_equal([source.rest], [graph.rest]):
        return False
    return _are_equal((node.proto for node in source), (node.proto for node in graph))


def _has_same_functions(source: Library, library: Library) -> bool:
    if list(source) != list(library) or not _are_equal([source.rest], [library.rest]):
        return False
    for name, function in library.items():
        if _are_equal([source[name].proto], [function.proto]):
            continue
        # A body that was only looked at is encoded anew, so the source's gets the same treatment.
        source[name].body  # noqa: B018
        if not _are_equal([source[name].proto], [function.proto]):
            return False
    return True


def _are_equal(first: Iterable[Message], second: Iterable[Message]) -> bool:
    """Compares the bytes, by which a NaN equals itself and unknown fields count."""
    return all(
        a.SerializeToString(deterministic=True) == b.SerializeToString(deterministic=True)
        for a, b in zip(first, second, strict=True)
    )
