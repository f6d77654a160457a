"""Reads a table's rows from a text file, exactly as TensorFlow's initializer would."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops.dtypes import DType
from protosurgeon.support.files import explained

# These two stand in for the index of a column.
_WHOLE_LINE = -2
_LINE_NUMBER = -1


class _Column(NamedTuple):
    """Says where in a line the key or the value is."""

    position: int
    dtype: DType
    delimiter: bytes
    offset: int

    def parse(self, line: bytes, line_number: int) -> bytes | float:
        if not line:
            raise ValueError("TensorFlow refuses an empty line.")
        if self.position == _LINE_NUMBER:
            return line_number + self.offset
        text = line if self.position == _WHOLE_LINE else line.split(self.delimiter)[self.position]
        if self.dtype == "string":
            return text
        if self.dtype == "int32":
            return int(text) + self.offset  # TensorFlow adds it for this dtype alone
        return float(text) if self.dtype.is_float else int(text)


def read_vocabulary(model: Model, table: Node, initializer: Node) -> tuple[Array, Array]:
    """Returns the keys and the values that an initializer reads from its file."""
    path = _path(model, initializer)
    attrs = initializer.attrs
    delimiter = attrs["delimiter"].encode(errors="surrogateescape")
    keys = _Column(attrs["key_index"], table.attrs["key_dtype"], delimiter, attrs["offset"])
    values = _Column(attrs["value_index"], table.attrs["value_dtype"], delimiter, attrs["offset"])

    rows: dict[bytes | float, bytes | float] = {}
    for number, line in enumerate(_lines(path, table, attrs["vocab_size"])):
        try:
            key = keys.parse(line, number)
            value = values.parse(line, number)
        except (ValueError, IndexError) as error:
            raise SurgeryError(
                f"Line {number + 1} of '{path}' cannot be parsed as a row of the table "
                f"'{table.name}'."
            ) from error
        if key in rows and rows[key] != value:
            raise SurgeryError(
                f"Line {number + 1} of '{path}' repeats a key, which TensorFlow refuses."
            )
        rows[key] = value
    return np.array(list(rows), keys.dtype.numpy), np.array(list(rows.values()), values.dtype.numpy)


def _path(model: Model, initializer: Node) -> Path:
    path_node = walks.origin(initializer.inputs[1]).node
    if path_node.name not in model.assets:
        raise SurgeryError(
            f"Node '{initializer.name}' computes the name of its vocabulary file at run time, "
            "so the file cannot be frozen."
        )
    return model.assets[path_node.name].found()


def _lines(path: Path, table: Node, vocab_size: int) -> list[bytes]:
    """Returns the first `vocab_size` lines, or all where that is negative."""
    with explained("read", path):
        text = path.read_bytes()
    lines = text.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if vocab_size > len(lines):
        raise SurgeryError(
            f"'{path}' has {len(lines):,} lines, but table '{table.name}' needs {vocab_size:,}."
        )
    return lines[:vocab_size] if vocab_size >= 0 else lines
