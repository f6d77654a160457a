"""Reads and writes the weights of a model as numpy's .npz."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.model.origin import Origin
from protosurgeon.model.values import Stored
from protosurgeon.model.weights.constants import weights_in_functions
from protosurgeon.ops.dtypes import DType
from protosurgeon.support.files import explained
from protosurgeon.support.wording import count, listing

_BFLOAT16_IN_A_FILE = np.dtype("V2")
"""The format knows no bfloat16, and numpy stores it as two raw bytes."""


def write(model: Model, file: BinaryIO) -> list[str]:
    """Writes one weight at a time, and returns notes on what is left out."""
    weights = model.weights
    if not weights:
        raise SurgeryError(
            "The model has no weights to write. Name its checkpoint with --checkpoint."
        )
    write_arrays(weights, file)
    notes = []
    if state := [*model.store.tables, *model.store.opaque]:
        notes.append(f"Left out the state of {listing(state)}, which cannot be stored as an array.")
    if inside := weights_in_functions(model.graph):
        notes.append(f"Left out the constants inside functions, such as {listing(inside, most=3)}.")
    return notes


def write_arrays(arrays: Mapping[str, Array], file: BinaryIO) -> None:
    """Writes one array at a time, in a form that numpy reads without pickle."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            # An entry that is opened by its ZipInfo has a fixed date, so the bytes repeat.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                plain = array.astype(bytes) if array.dtype == object else array
                np.lib.format.write_array(entry, plain, allow_pickle=False)


def read(path: Path) -> Model:
    """Returns the arrays of a file as a checkpoint without a graph."""
    model = Model(Graph(), Origin("npz", path, file=path))
    model.store.loose = {}
    with _opened(path) as archive:
        for name in archive:
            model.weights[name] = _array(archive, name)
    return model


def restore(model: Model, path: Path) -> None:
    """Gives a model the weights of a file, which must have all that its outputs need."""
    graph = model.graph
    weights = model.weights
    variables = [node.name for node in model.variables]
    constants = [node.name for node in graph.find(op="Const") if node.name in weights]
    with _opened(path) as archive:
        keys = {name: _key_for(model, name, archive) for name in [*variables, *constants]}
        _require_needed(model, [name for name, key in keys.items() if key is None], path)
        for name, key in keys.items():
            if key is None:
                model.store.variables.pop(name, None)
            else:
                _assign(model, name, _array(archive, key), path)
        taken = set(keys.values())
        unused = [key for key in archive if key not in taken]
    model.store.other_files += (path,)
    if unused:
        model.notes.append(f"Left out {listing(unused)} of '{path}', which the model lacks.")


def _key_for(model: Model, name: str, archive: Mapping[str, Array]) -> str | None:
    """A file that was made of a checkpoint alone has its keys, which need not be the names."""
    stored = model.store.variables.get(name)
    keys = [name, stored.key] if isinstance(stored, Stored) and not stored.slice_spec else [name]
    return next((key for key in keys if key in archive), None)


def _require_needed(model: Model, missing: list[str], path: Path) -> None:
    graph = model.graph
    outputs = [*model.interface.output_names(), *model.likely_outputs().values()]
    needed = walks.upstream(graph[name] for name in outputs)
    local = model.collections.variables("local_variables")
    lacking = [name for name in missing if graph[name] in needed and name not in local]
    if lacking:
        raise SurgeryError(
            f"'{path}' lacks {count(len(lacking), 'weight')} of the model: {listing(lacking)}. "
            "To replace only some, use model.weights.update(numpy.load(path)) in a script."
        )


def _assign(model: Model, name: str, array: Array, path: Path) -> None:
    try:
        model.weights[name] = array
    except SurgeryError as error:
        raise SurgeryError(f"'{path}' does not fit the model. {error}") from error


def _array(archive: Mapping[str, Array], key: str) -> Array:
    array = archive[key]
    return array.view(DType("bfloat16").numpy) if array.dtype == _BFLOAT16_IN_A_FILE else array


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Array]]:
    with explained("read", path):
        try:
            with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as archive:
                yield archive
        except (ValueError, zipfile.BadZipFile, EOFError) as error:
            raise SurgeryError(
                f"'{path}' is not an .npz of plain arrays. Write it with numpy.savez."
            ) from error
