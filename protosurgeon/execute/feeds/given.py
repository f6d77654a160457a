"""Reads the feeds that a user gives: arrays, an .npz file or a folder of images."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.execute.feeds import images
from protosurgeon.execute.feeds.images import PixelRange
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.passes.inputs import value_for
from protosurgeon.support.files import explained
from protosurgeon.support.paths import as_path
from protosurgeon.support.wording import listing, not_found

FeedsLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

Sample: TypeAlias = dict[str, Array]
"""The values for one run, by the names that the user knows the inputs by."""


def read_samples(
    feeds: FeedsLike,
    inputs: Mapping[str, Tensor],
    *,
    pixel_range: PixelRange | None = None,
    ignored: Collection[str] = (),
) -> Iterator[Sample]:
    """Yields all of the feeds, in portions that the inputs accept.

    Keys are input names, with or without `:0`, or `in0`, `in1` and so on for the inputs in order.
    Keys in `ignored` are passed over. An input whose batch size is open takes all of its rows at
    once.
    """
    if not isinstance(feeds, Mapping):
        path = as_path(feeds)
        if path.is_dir():
            yield from images.read_folder(path, inputs, pixel_range)
            return
        feeds = _read_archive(path)
    if not feeds:
        return
    for sample in _split(_by_label(feeds, inputs, ignored), inputs):
        yield {label: value_for(inputs[label], value) for label, value in sample.items()}


def _read_archive(path: Path) -> dict[str, Array]:
    with explained("read", path):
        try:
            with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as archive:
                return dict(archive)
        except (ValueError, zipfile.BadZipFile) as error:
            raise SurgeryError(
                f"'{path}' is not an .npz of plain arrays. Write it with numpy.savez, or give a "
                "folder of images."
            ) from error


def _by_label(
    feeds: Mapping[str, Any], inputs: Mapping[str, Tensor], ignored: Collection[str]
) -> dict[str, Any]:
    labels = {}
    for index, label in enumerate(inputs):
        labels[f"in{index}"] = label
        labels[f"arr_{index}"] = label
    for label, tensor in inputs.items():
        labels[tensor.name.removesuffix(":0")] = label
    for label in inputs:
        labels[label.removesuffix(":0")] = label

    found = {}
    for key, value in feeds.items():
        name = key.removesuffix(":0")
        if name in labels:
            found[labels[name]] = value
        elif name not in ignored:
            raise not_found("input", key, inputs, "the model, though the feeds have one")
    return found


def _split(values: Mapping[str, Any], inputs: Mapping[str, Tensor]) -> Iterator[dict[str, Any]]:
    """Yields the values a portion at a time. A value that fits as it is goes into every portion."""
    portions = {label: _portions(value, inputs[label]) for label, value in values.items()}
    divided = [label for label in portions if len(portions[label]) > 1]
    if not divided:
        yield {label: portions[label][0] for label in portions}
        return

    rows = len(values[divided[0]])
    batch = -(-rows // len(portions[divided[0]]))
    for label, value in values.items():
        has_a_row_for_each = np.ndim(value) > 0 and len(value) == rows
        if label not in divided and has_a_row_for_each and _has_open_batch(inputs[label]):
            portions[label] = _batches(np.asarray(value), batch)
    counts = {len(own) for own in portions.values()} - {1}
    if len(counts) > 1:
        raise SurgeryError(f"The feeds of {listing(divided)} hold different numbers of samples.")
    for index in range(max(counts)):
        yield {label: own[index % len(own)] for label, own in portions.items()}


def _portions(value: Any, tensor: Tensor) -> list[Any]:
    shape = tensor.shape
    if not shape or np.ndim(value) == 0 or len(value) == 0:
        return [value]
    array = np.asarray(value)
    if array.ndim == len(shape) + 1:
        return list(array)
    batch = shape[0]
    is_a_vector_of_features = array.ndim == 1 and batch != 1
    if batch is None or len(array) <= batch or is_a_vector_of_features:
        return [value]
    return _batches(array, batch)


def _has_open_batch(tensor: Tensor) -> bool:
    return bool(tensor.shape) and tensor.shape is not None and tensor.shape[0] is None


def _batches(array: Array, batch: int) -> list[Array]:
    """Returns the rows in batches. The last one overlaps the one before it, so that it is full."""
    starts = [min(start, len(array) - batch) for start in range(0, len(array), batch)]
    return [array[start : start + batch] for start in starts]
