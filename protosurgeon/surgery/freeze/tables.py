"""Makes lookup tables fill themselves from constants, once, on the first run."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.initializers import resource_of, table_initializers
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.support.files import explained
from protosurgeon.surgery.freeze.handles import Handles

_WHOLE_LINE, _LINE_NUMBER = -2, -1
_LOOKUPS = ("LookupTableFind", "LookupTableSize", "LookupTableExport")


def freeze_tables(model: Model, needed: Collection[Node], steps: Iterable[Node]) -> None:
    filler_of = {
        resource_of(walks.origin(node.inputs[0]).node): node for node in table_initializers(model)
    }
    inserts = [
        node
        for node in walks.topological(steps)
        if node.op.startswith("LookupTableInsert") and node not in needed
    ]
    for table in [node for node in needed if node.op in kinds.TABLES]:
        filler = filler_of.get(resource_of(table))
        if filler and filler in needed and filler.op not in kinds.TEXT_FILE_INITIALIZERS:
            continue  # it fills itself already
        own = [
            node
            for node in inserts
            if resource_of(walks.origin(node.inputs[0]).node) == resource_of(table)
        ]
        if table.op not in kinds.IMMUTABLE_TABLES and (
            table.name in model.weights.tables or filler or own
        ):
            _freeze_mutable(
                table, *_loaded_rows(model, table, [*filter(None, [filler]), *own]), needed
            )
        elif filler:
            _fill(table, *_contents(model, table, filler), needed)
        elif table.op in kinds.IMMUTABLE_TABLES:
            raise SurgeryError(
                f"Nothing in the model fills the table '{table.name}' from constants or a text file. "
                "Freeze the checkpoint or SavedModel that it came from, or cut its lookups off with --inputs."
            )
        elif model.weights.checkpoint is None and not _is_inserted_into(table):
            raise SurgeryError(
                f"The table '{table.name}' has no rows. Name its checkpoint with --checkpoint."
            )


def _is_inserted_into(table: Node) -> bool:
    uses = Handles(table.graph).follow(table, [table.output])
    return any(use.node.op.startswith("LookupTableInsert") for use in uses)


def _contents(model: Model, table: Node, filler: Node) -> tuple[Tensor | Array, Tensor | Array]:
    if filler.op in kinds.TEXT_FILE_INITIALIZERS:
        return _vocabulary(model, table, filler)
    keys, values = (
        tensor if (value := evaluate(tensor)) is None else value for tensor in filler.inputs[1:]
    )
    return keys, values


def _fill(
    table: Node, keys: Tensor | Array, values: Tensor | Array, needed: Collection[Node]
) -> None:
    """An immutable table skips the import once it is filled, so a run costs no more for a larger one."""
    graph, name, is_ref = table.graph, table.name, table.output.dtype != "resource"
    readers = [reader for reader in table.consumers if reader in needed]
    for reader in readers:
        if reader.op in kinds.TABLE_INITIALIZERS:
            reader.unchecked.reset()
    contents = [
        part
        if isinstance(part, Tensor)
        else graph.constant(part, name=graph.unique_name(f"{name}/{role}"))
        for role, part in (("keys", keys), ("values", values))
    ]
    # Without a shared name, it cannot meet the table of another graph in the same session.
    table.attrs.discard("shared_name", "use_node_name_sharing")
    filling = "LookupTableImport" if is_ref else "LookupTableImportV2"
    filled = graph.add_under(name, filling, table, *contents, name="fill")
    ready = graph.add_under(name, "RefIdentity" if is_ref else "Identity", table, name="filled")
    ready.controls = [filled]
    graph.unchecked.redirect(
        {table.output: ready.output}, spare=set(table.consumers) - set(readers)
    )


def _freeze_mutable(table: Node, keys: Array, values: Array, needed: Collection[Node]) -> None:
    """A mutable table would import its rows on every run, so it becomes an immutable one."""
    uses = [
        use.node
        for use in Handles(table.graph).follow(table, [table.output])
        if not calls.callees(use.node)
    ]
    uses = [node for node in uses if node in needed or node.graph is not table.graph]
    for node in uses:
        if not node.op.startswith(_LOOKUPS):
            raise SurgeryError(
                f"Node '{node.name}' ({node.op}) changes the table '{table.name}', and freezing would lose that. "
                "Pick outputs that only look up."
            )
    finds = [node for node in uses if node.op.startswith("LookupTableFind")]
    has_kernel = DType.of(values.dtype) in ("float32", "float64", "int32")
    by_position = (
        not has_kernel
        or not len(keys)
        or values.ndim > 1
        or any(find.inputs[2].shape != () for find in finds)
    )
    op = "HashTableV2" if table.output.dtype == "resource" else "HashTable"
    if by_position and any(node.op.startswith("LookupTableExport") for node in uses):
        raise SurgeryError(
            f"The rows of the table '{table.name}' are exported whole, which cannot be frozen."
        )
    stored = np.arange(len(keys), dtype=np.int32) if by_position else values
    if not len(
        keys
    ):  # an immutable table refuses to be empty, so it gets one key that leads to no row
        keys, stored = (
            np.full(1, b"" if keys.dtype == object else 0, keys.dtype),
            np.zeros(1, np.int32),
        )
        for size in (node for node in uses if node.op.startswith("LookupTableSize")):
            size.unchecked.become(
                "Mul", [size.graph.unchecked.duplicate(size, f"{size.name}/table"), 0]
            )
    table.unchecked.reset().become(
        op, key_dtype=DType.of(keys.dtype), value_dtype=DType.of(stored.dtype)
    )
    _fill(table, keys, stored, needed)
    for find in finds if by_position else ():
        _find_by_position(find, values)


def _loaded_rows(model: Model, table: Node, changes: Iterable[Node]) -> tuple[Array, Array]:
    """A mutable table's rows once the checkpoint is restored and the steps of loading have run."""
    batches = [_stored_rows(model, table)] if table.name in model.weights.tables else []
    for change in changes:
        keys, values = _contents(model, table, change)
        if isinstance(keys, Tensor) or isinstance(values, Tensor):
            raise SurgeryError(
                f"Node '{change.name}' fills the table '{table.name}' with rows that are not constants."
            )
        batch = keys.reshape(-1), values.reshape(-1, *(table.attrs.get("value_shape") or ()))
        batches = [batch] if change.op in kinds.TABLE_IMPORTS else [*batches, batch]
    keys, values = (np.concatenate(column) for column in zip(*batches, strict=True))
    last = list({key: index for index, key in enumerate(keys.tolist())}.values())
    return keys[last], values[last]


def _stored_rows(model: Model, table: Node) -> tuple[Array, Array]:
    for stored in model.weights.tables[table.name]:
        if stored.found() is None:
            raise SurgeryError(
                f"The rows of table '{table.name}' are missing from '{stored.checkpoint.prefix}'."
            )
    keys, values = (stored.read() for stored in model.weights.tables[table.name])
    if "Dense" not in table.op:
        return keys, values
    # A dense table stores all its buckets, the empty and the deleted too.
    markers = [evaluate(tensor) for tensor in table.inputs]
    if any(marker is None or marker.ndim for marker in markers):
        raise SurgeryError(
            f"The table '{table.name}' has vectors for keys, which no constant table takes."
        )
    used = np.all([keys[:, 0] != marker for marker in markers], axis=0)
    return keys[used, 0], values[used].reshape(-1, *table.attrs["value_shape"])


def _find_by_position(find: Node, rows: Array) -> None:
    """An immutable table holds only scalars and has one default, so it gives the position of the row."""
    graph, (table, keys, default) = find.graph, find.inputs

    def add(op: str, *inputs: Any) -> Node:
        tensors = [
            x if isinstance(x, Node | Tensor) else graph.constant(x, name=named("Const"))
            for x in inputs
        ]
        return graph.add(op, *tensors, name=named(op))

    def named(op: str) -> str:
        return graph.unique_name(f"{find.name}/{op}")

    position = add(find.op, table, keys, len(rows))
    spare_row = np.full((1, *rows.shape[1:]), b"" if rows.dtype == object else 0, rows.dtype)
    found = add("GatherV2", np.concatenate([rows, spare_row]), position, 0)
    is_known = add("Less", position, len(rows))
    find.unchecked.become(
        "SelectV2", [add("ExpandDims", is_known, -1) if rows.ndim > 1 else is_known, found, default]
    )


def _vocabulary(model: Model, table: Node, filler: Node) -> tuple[Array, Array]:
    """Reads a file exactly as TensorFlow would."""
    source = walks.origin(filler.inputs[1]).node
    if source.name not in model.assets:
        raise SurgeryError(
            f"Node '{filler.name}' works out its file's name as it runs, so the file cannot be frozen."
        )
    path, attrs = model.assets[source.name].found(), filler.attrs
    with explained("read", path):
        lines = path.read_bytes().replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if attrs["vocab_size"] > len(lines):
        raise SurgeryError(
            f"'{path}' has {len(lines):,} lines, but table '{table.name}' needs {attrs['vocab_size']:,}."
        )
    columns = [(attrs[f"{role}_index"], table.attrs[f"{role}_dtype"]) for role in ("key", "value")]
    delimiter, offset = attrs["delimiter"].encode(errors="surrogateescape"), attrs["offset"]
    rows: dict[Any, Any] = {}
    for number, line in enumerate(
        lines[: attrs["vocab_size"]] if attrs["vocab_size"] >= 0 else lines
    ):
        try:
            key, value = (_cell(line, number, offset, delimiter, *column) for column in columns)
        except (ValueError, IndexError) as error:
            raise SurgeryError(
                f"Line {number + 1} of '{path}' does not fit the table '{table.name}'."
            ) from error
        if rows.setdefault(key, value) != value:
            raise SurgeryError(
                f"Line {number + 1} of '{path}' repeats a key, which TensorFlow refuses."
            )
    return np.array(list(rows), columns[0][1].numpy), np.array(
        list(rows.values()), columns[1][1].numpy
    )


def _cell(line: bytes, number: int, offset: int, delimiter: bytes, index: int, dtype: DType) -> Any:
    if not line:
        raise ValueError(line)
    if index == _LINE_NUMBER:
        return number + offset
    text = line if index == _WHOLE_LINE else line.split(delimiter)[index]
    if dtype == "int32":
        return int(text) + offset  # as TensorFlow does, for this dtype alone
    return text if dtype == "string" else float(text) if dtype.is_float else int(text)
