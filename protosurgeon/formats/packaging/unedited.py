"""Tells whether a model is still the SavedModel that it was loaded from."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from google.protobuf.message import Message

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import loading
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored, Value


def is_unedited(model: Model) -> bool:
    """Loads the source again and compares, since a NodeDef can be changed unobserved."""
    file = model.package.file
    if file is None or not file.matches():
        return False
    tags = list(model.collections.proto.meta_info_def.tags)
    try:
        source = loading.load(file.path, loading.How(tags=tags))
    except SurgeryError:
        return False
    return (
        _has_same_signatures(source, model)
        and source.initializers == model.initializers
        and _asset_paths(source) == _asset_paths(model)
        and _places_of_values(source) == _places_of_values(model)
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


def _places_of_values(model: Model) -> list[object]:
    weights = model.weights
    variables = {name: _place_of(value) for name, value in weights.variables.items()}
    tables = {name: [_place_of(one) for one in pair] for name, pair in weights.tables.items()}
    return [variables, tables, weights.opaque, weights.untrainable]


def _place_of(value: Value) -> object:
    if isinstance(value, Stored):
        return (value.checkpoint.prefix, value.key, value.slice_spec)
    return id(value)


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
