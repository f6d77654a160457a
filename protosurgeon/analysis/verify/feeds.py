"""Values for a model's inputs: given ones, or generated ones that suit their use."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from protosurgeon.analysis.verify import strings
from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses.usage import SAME_CHANNELS, table_sizes, uses
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.passes.inputs import feedable_dtype, value_for
from protosurgeon.support.files import explained
from protosurgeon.support.paths import as_path
from protosurgeon.support.wording import not_found

FeedsLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_GUESSES = {8: (None,), 32: (None, None), 128: (None, None, None, 3), 299: (None, None, None, 3)}
SIZES = tuple(_GUESSES)
"""What to try, in turn, for an unknown size other than the batch. Each has its guess at an unknown rank."""

MAX_ELEMENTS = 2**28

_KEEP_PROBABILITY = re.compile(r"keep|\bkp\b", re.IGNORECASE).search
_DROP_RATE = re.compile(r"drop", re.IGNORECASE).search
_BATCH_SIZE = re.compile(r"batch_?size", re.IGNORECASE).search


def read(
    feeds: FeedsLike,
    inputs: Mapping[str, Tensor],
    pinned: Collection[str] = (),
    whole: bool = False,
) -> dict[str, Array]:
    """Keys are input names, with or without `:0`, or `in0`, `in1`, ... for the inputs in order.

    Of more rows than an input's fixed batch size, the first batch is taken, unless `whole` is set.
    """
    if not isinstance(feeds, Mapping):
        path = as_path(feeds)
        with explained("read", path):
            try:
                with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as archive:
                    feeds = dict(archive)
            except (ValueError, zipfile.BadZipFile) as error:
                raise SurgeryError(
                    f"'{path}' is not an .npz of plain arrays. Write it with numpy.savez."
                ) from error
    labels = {
        f"{prefix}{index}": label for index, label in enumerate(inputs) for prefix in ("in", "arr_")
    }
    labels |= {
        name.removesuffix(":0"): label
        for label, tensor in inputs.items()
        for name in (tensor.name, label)
    }
    given = {}
    for key, value in feeds.items():
        label = labels.get(key.removesuffix(":0"))
        if label is None and key.removesuffix(":0") in pinned:
            continue
        if label is None:
            raise not_found("input", key, inputs, "the model, though the feeds have one")
        batch = (inputs[label].shape or (None,))[0]
        given[label] = value_for(
            inputs[label], np.asarray(value)[:batch] if batch and np.ndim(value) > 1 else value
        )
        if whole:
            given[label] = np.asarray(value, given[label].dtype)
    return given


def nudge(value: Array, random: np.random.Generator) -> Array:
    """A real input, changed a little, so that it stays valid."""
    if value.dtype.kind == "f":
        return np.asarray(value * random.uniform(0.9, 1.0, value.shape), value.dtype)
    return np.roll(value, 1)


def count_up(value: Array, label: str, random: np.random.Generator) -> Array:
    """A lone integer is first fed 1, which suits most uses and hides many faults."""
    is_count = value.ndim == 0 and value.dtype.kind == "i" and value == 1 and not _BATCH_SIZE(label)
    return np.asarray(random.integers(2, 4), value.dtype) if is_count else value


def widen(value: Array, tensor: Tensor, may_flip: bool, random: np.random.Generator) -> Array:
    """What generated values stay clear of: a flag that is set, and the ids of a whole table, padding among them."""
    if value.dtype == bool and not value.ndim:
        return np.asarray(may_flip or value)
    if value.dtype == object and (text := strings.far_end(tensor, random)) is not None:
        return np.full(value.shape, np.array(text, object))
    if value.dtype.kind not in "iu" or not value.size or not (sizes := table_sizes(tensor)):
        return value
    last = min(min(sizes) - 1, np.iinfo(value.dtype).max)
    ids = np.array(random.integers(0, last, value.shape, endpoint=True), value.dtype)
    ids.flat[0], ids.flat[-1] = last, 0
    return ids


def generate(
    tensor: Tensor, label: str, batch: int, size: int, random: np.random.Generator
) -> Array:
    dtype, declared = feedable_dtype(tensor), tensor.shape
    name = f"{label} {tensor.node.name}" if "/" not in label else label.rpartition("/")[2]
    is_setting = declared in (None, ())
    setting: Any = None
    if dtype == "bool" and is_setting:
        setting = False
    elif (
        dtype.is_float and is_setting and (_KEEP_PROBABILITY(name) or _is_keep_probability(tensor))
    ):
        setting = 1
    elif dtype.is_float and is_setting and _DROP_RATE(name):
        setting = 0
    elif dtype.is_integer and is_setting and _BATCH_SIZE(name):
        setting = batch
    elif (
        dtype.is_integer
        and is_setting
        and not table_sizes(tensor)
        and (declared == () or "len" in name)
    ):
        setting = 1
    if setting is not None:
        return np.array(setting, dtype.numpy)

    shape = _concrete(tensor, declared, batch, size)
    if (shapes.size(shape) or 0) > MAX_ELEMENTS:
        raise SurgeryError(
            f"Input '{label}' {shapes.show(shape)} is too large to generate. Give --input-shape."
        )
    values: Any
    if dtype == "string":
        values = random.choice(np.array(strings.suitable(tensor, random), object), shape)
    elif dtype == "bool":
        values = random.random(shape) < 0.5
    elif dtype.numpy.kind in "iu":
        limit = min(
            table_sizes(tensor),
            default=min(256, np.iinfo(dtype.numpy).max) if dtype.itemsize == 1 else 4,
        )
        values = random.integers(1 if limit > 2 else 0, max(1, min(limit, 256)), shape)
    else:
        values = random.standard_normal(shape)
        values = (
            values + 1j * random.standard_normal(shape) if dtype.startswith("complex") else values
        )
    return np.asarray(values).astype(dtype.numpy)


def _is_keep_probability(tensor: Tensor) -> bool:
    """Dropout adds it to uniform noise, or takes it from one to get the rate."""
    for reader, index in uses(tensor, kinds.IDENTITIES | kinds.SWITCHES | kinds.ENTERS):
        if reader.op in ("Add", "AddV2") and "random_uniform" in reader.inputs[1 - index].name:
            return True
        if reader.op == "Sub" and index == 1:
            return any(user.op == "GreaterEqual" for user in reader.consumers)
    return False


def _concrete(tensor: Tensor, declared: Shape, batch: int, size: int) -> tuple[int, ...]:
    shape = declared
    if shape is None or None in shape[1:]:
        for expected in _expected_shapes(tensor):
            shape = (
                shapes.narrowest(shape, expected) if shapes.compatible(shape, expected) else shape
            )
    if shape is None:
        shape = _GUESSES[size]
    return tuple(
        (size if axis else batch) if known is None else known for axis, known in enumerate(shape)
    )


def _expected_shapes(tensor: Tensor) -> Iterator[Shape]:
    """What the first layers say about the shape of their input."""
    for reader, index in uses(tensor, SAME_CHANNELS):
        if reader.op.startswith("Decode") and reader.op not in (
            "DecodeRaw",
            "DecodeCSV",
            "DecodeBase64",
        ):
            yield ()
        if index or reader.op not in ("Conv2D", "DepthwiseConv2dNative", "MatMul", "Reshape"):
            continue
        weights = reader.inputs[1].shape or (None,) * 4
        if reader.op == "Reshape":
            yield (
                reader.output.shape if tensor.shape is None and reader.inputs[0] == tensor else None
            )
        elif reader.op == "MatMul":
            yield (
                None
                if reader.attrs["transpose_a"]
                else (None, weights[reader.attrs["transpose_b"]])
            )
        else:
            yield tuple(weights[2] if axis == "C" else None for axis in reader.attrs["data_format"])
