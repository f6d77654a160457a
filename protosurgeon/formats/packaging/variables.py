"""Decides which values a written model holds, and writes them as a checkpoint."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from protosurgeon.formats import saver
from protosurgeon.formats.restores import Address
from protosurgeon.formats.saver import Saved
from protosurgeon.model import values
from protosurgeon.model.model import Model
from protosurgeon.model.values import Value
from protosurgeon.ops import kinds
from protosurgeon.runtime import checkpoints

SHARD_BYTES = 2**27
SHARD_TENSORS = 2000
"""TensorFlow's time to save a shard grows faster than the number of its tensors."""


def gather(model: Model) -> list[Saved]:
    """Removes the model's savers, and returns the tensors that a new one is to save."""
    saver.remove_savers(model)
    saved = saver.with_values(model, saver.tensors_to_save(model, keep_keys=False))
    _record_exactly(model, saved)
    return saved


def by_address(saved: Sequence[Saved]) -> dict[Address, Value]:
    return {tensor.address: tensor.value for tensor in saved if tensor.value}


def write(prefix: Path, tensors: Mapping[Address, Value]) -> None:
    checkpoints.write(prefix, _shards(tensors))


def _record_exactly(model: Model, saved: Sequence[Saved]) -> None:
    """Makes the collections of variables list those that are saved, and no others."""
    saved_names = {tensor.owner.name for tensor in saved}
    for key in ("variables", "trainable_variables"):
        records = model.collections.variables(key)
        kept = [record for name, record in records.items() if name in saved_names]
        model.collections.set_entries(key, kept)

    recorded = model.collections.variables("variables")
    is_trainable = {}
    for tensor in saved:
        node = tensor.owner
        if node.op in kinds.VARIABLES and node.name not in recorded:
            is_trainable[node] = tensor.dtype.is_float and node.name not in model.store.untrainable
    saver.record_variables(model, is_trainable)


def _shards(tensors: Mapping[Address, Value]) -> Iterator[list[checkpoints.Piece]]:
    """Reads the values, and yields them a shard at a time."""
    shard: list[checkpoints.Piece] = []
    shard_bytes = 0
    for (key, slice_spec), value in tensors.items():
        size = values.byte_size(value)
        is_full = len(shard) == SHARD_TENSORS or shard_bytes + size > SHARD_BYTES
        if shard and is_full:
            yield shard
            shard = []
            shard_bytes = 0
        shard.append(checkpoints.Piece(key, slice_spec, value.dtype.enum, value.read()))
        shard_bytes += size
    yield shard
