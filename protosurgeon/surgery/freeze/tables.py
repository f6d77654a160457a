"""Makes lookup tables fill themselves from constants, once, on the first run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node, Operand
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.initializers import Resource, resource_of, table_initializers
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.surgery.freeze.handles import Handles
from protosurgeon.surgery.freeze.vocabulary import read_vocabulary

TABLE_INSERTS = frozenset({"LookupTableInsert", "LookupTableInsertV2"})
_FINDS = ("LookupTableFind", "LookupTableFindV2")
_SIZES = ("LookupTableSize", "LookupTableSizeV2")
_EXPORTS = ("LookupTableExport", "LookupTableExportV2")

_IMMUTABLE_VALUE_DTYPES = ("float32", "float64", "int32")
"""An immutable table has a kernel for values of these dtypes, whatever the dtype of its keys."""


def freeze_tables(model: Model, needed: Collection[Node], initializers: Iterable[Node]) -> None:
    """Gives each needed table the rows that it has once the model is loaded."""
    initializer_of = {_table_of(node): node for node in table_initializers(model)}
    inserts_into: dict[Resource, list[Node]] = {}
    for node in walks.topological(initializers):
        if node.op in TABLE_INSERTS and node not in needed:
            inserts_into.setdefault(_table_of(node), []).append(node)

    for table in [node for node in needed if node.op in kinds.TABLES]:
        initializer = initializer_of.get(resource_of(table))
        if initializer and _runs_unaided(initializer, needed):
            continue
        if table.op in kinds.IMMUTABLE_TABLES:
            _freeze_immutable(model, table, initializer, needed)
        else:
            changes = [initializer] if initializer else []
            changes += inserts_into.get(resource_of(table), [])
            _freeze_mutable(model, table, changes, needed)


def _table_of(node: Node) -> Resource:
    return resource_of(walks.origin(node.inputs[0]).node)


def _runs_unaided(initializer: Node, needed: Collection[Node]) -> bool:
    """Tells whether the outputs run an initializer themselves, and it needs no file."""
    return initializer in needed and initializer.op not in kinds.TEXT_FILE_INITIALIZERS


def _freeze_immutable(
    model: Model, table: Node, initializer: Node | None, needed: Collection[Node]
) -> None:
    if initializer is None:
        raise SurgeryError(
            f"Nothing in the model fills the table '{table.name}' from constants or a text file. "
            "Freeze the checkpoint or SavedModel that it came from, "
            "or name its lookups in --inputs to replace them with placeholders."
        )
    keys, values = _rows_given_by(model, table, initializer)
    _fill_on_first_run(table, keys, values, needed)


def _rows_given_by(model: Model, table: Node, node: Node) -> tuple[Tensor | Array, Tensor | Array]:
    """Returns the keys and values that a node puts in a table, as arrays where they are known."""
    if node.op in kinds.TEXT_FILE_INITIALIZERS:
        return read_vocabulary(model, table, node)
    _, keys, values = node.inputs
    return _value_if_known(keys), _value_if_known(values)


def _value_if_known(tensor: Tensor) -> Tensor | Array:
    value = evaluate(tensor)
    return tensor if value is None else value


def _fill_on_first_run(
    table: Node, keys: Tensor | Array, values: Tensor | Array, needed: Collection[Node]
) -> None:
    """Makes an immutable table's consumers wait for an import of its rows.

    The table skips the import once it is filled, so a run costs no more for a larger table.
    """
    graph = table.graph
    is_ref = table.output.dtype != "resource"
    consumers = {consumer for consumer in table.consumers if consumer in needed}
    for consumer in table.consumers:
        if consumer in consumers and consumer.op in kinds.TABLE_INITIALIZERS:
            consumer.unchecked.reset()
    keys = _as_tensor(table, "keys", keys)
    values = _as_tensor(table, "values", values)
    # Without a shared name, it cannot meet the table of another graph in the same session.
    with table.unchecked.editing() as proto:
        proto.attr.pop("shared_name", None)
        proto.attr.pop("use_node_name_sharing", None)

    import_op = "LookupTableImport" if is_ref else "LookupTableImportV2"
    identity_op = "RefIdentity" if is_ref else "Identity"
    fill = graph.add_under(table, import_op, table, keys, values, name="fill")
    filled = graph.add_under(table, identity_op, table, name="filled")
    filled.controls = [fill]
    graph.unchecked.redirect({table.output: filled.output}, spare=set(table.consumers) - consumers)


def _as_tensor(owner: Node, name: str, value: Operand) -> Tensor:
    """Returns a tensor as it is, and anything else as a constant in its owner's scope."""
    if isinstance(value, Tensor):
        return value
    graph = owner.graph
    return graph.constant(value, name=graph.unique_name(f"{owner.name}/{name}")).output


def _freeze_mutable(
    model: Model, table: Node, changes: Sequence[Node], needed: Collection[Node]
) -> None:
    """Freezes a table that has rows after loading. One that only its own runs fill stays."""
    if table.name in model.store.tables or changes:
        keys, values = _loaded_rows(model, table, changes)
        _make_immutable(table, keys, values, needed)
    elif model.store.checkpoint is None and not _is_inserted_into(table):
        raise SurgeryError(
            f"The table '{table.name}' has no rows. Name its checkpoint with --checkpoint."
        )


def _is_inserted_into(table: Node) -> bool:
    return any(node.op in TABLE_INSERTS for node in _users(table))


def _users(table: Node) -> list[Node]:
    """Returns the nodes that do something with a table, in functions too."""
    uses = Handles(table.graph).follow(table)
    return [use.node for use in uses if not calls.callees(use.node)]


def _loaded_rows(model: Model, table: Node, changes: Iterable[Node]) -> tuple[Array, Array]:
    """Returns a mutable table's rows once it is restored, and loading has made its changes."""
    batches = [_stored_rows(model, table)] if table.name in model.store.tables else []
    value_shape = table.attrs.get("value_shape") or ()
    for change in changes:
        keys, values = _rows_given_by(model, table, change)
        if isinstance(keys, Tensor) or isinstance(values, Tensor):
            raise SurgeryError(
                f"Node '{change.name}' fills the table '{table.name}' "
                "with rows that are not constants."
            )
        if change.op in kinds.TABLE_IMPORTS:
            batches.clear()
        batches.append((keys.reshape(-1), values.reshape(-1, *value_shape)))
    all_keys = np.concatenate([keys for keys, _ in batches])
    all_values = np.concatenate([values for _, values in batches])
    last_row_of = {key: row for row, key in enumerate(all_keys.tolist())}
    rows = list(last_row_of.values())
    return all_keys[rows], all_values[rows]


def _stored_rows(model: Model, table: Node) -> tuple[Array, Array]:
    stored_keys, stored_values = model.store.tables[table.name]
    if stored_keys.found() is None or stored_values.found() is None:
        raise SurgeryError(
            f"The rows of table '{table.name}' are missing from '{stored_keys.checkpoint.prefix}'."
        )
    keys = stored_keys.read()
    values = stored_values.read()
    if "Dense" not in table.op:
        return keys, values
    # A dense table stores all its buckets. Its inputs are the keys that mark the unused ones.
    markers = [evaluate(tensor) for tensor in table.inputs]
    if any(marker is None or marker.ndim > 0 for marker in markers):
        raise SurgeryError(
            f"The table '{table.name}' has vectors for keys, which a frozen table does not support."
        )
    is_used = np.all([keys[:, 0] != marker for marker in markers], axis=0)
    return keys[is_used, 0], values[is_used].reshape(-1, *table.attrs["value_shape"])


def _make_immutable(table: Node, keys: Array, values: Array, needed: Collection[Node]) -> None:
    """Replaces a mutable table, which would import its rows on every run."""
    users = [node for node in _users(table) if node in needed or node.graph is not table.graph]
    _require_only_reads(table, users)
    finds = [node for node in users if node.op in _FINDS]
    by_position = not _fits_immutable_table(values, finds)
    if by_position and any(node.op in _EXPORTS for node in users):
        raise SurgeryError(
            f"The rows of the table '{table.name}' are read by a LookupTableExport, "
            "which is not supported for this table once it is frozen."
        )
    if len(keys) == 0:
        # An immutable table refuses to be empty, so it gets one key that leads to no row.
        keys = _blank((1,), like=keys)
        for node in users:
            if node.op in _SIZES:
                size = node.graph.unchecked.duplicate(node, f"{node.name}/table")
                node.unchecked.become("Mul", [size, 0])
    held = np.arange(len(keys), dtype=np.int32) if by_position else values

    op = "HashTableV2" if table.output.dtype == "resource" else "HashTable"
    key_dtype = DType.of(keys.dtype)
    table.unchecked.reset().become(op, key_dtype=key_dtype, value_dtype=DType.of(held.dtype))
    _fill_on_first_run(table, keys, held, needed)
    if by_position:
        for find in finds:
            _find_by_position(find, values)


def _require_only_reads(table: Node, users: Iterable[Node]) -> None:
    for node in users:
        if node.op not in kinds.TABLE_READS:
            raise SurgeryError(
                f"Node '{node.name}' ({node.op}) changes the table '{table.name}', "
                "and freezing would lose that. Choose --outputs that only read the table."
            )


def _fits_immutable_table(values: Array, finds: Iterable[Node]) -> bool:
    """An immutable table holds one or more scalars of a few dtypes, and has a scalar default."""
    if DType.of(values.dtype) not in _IMMUTABLE_VALUE_DTYPES:
        return False
    if values.ndim > 1 or len(values) == 0:
        return False
    defaults = [find.inputs[2] for find in finds]
    return all(default.shape == () for default in defaults)


def _find_by_position(find: Node, rows: Array) -> None:
    """Makes a lookup get a position from the table, and gather that row from a constant."""
    table, keys, default = find.inputs

    def add(op: str, *inputs: Operand) -> Tensor:
        tensors = [_as_tensor(find, "Const", value) for value in inputs]
        return find.graph.add_under(find, op, *tensors).output

    # An unknown key leads to a spare row at the end, which the default then replaces.
    spare_position = len(rows)
    spare_row = _blank((1, *rows.shape[1:]), like=rows)
    position = add(find.op, table, keys, spare_position)
    found = add("GatherV2", np.concatenate([rows, spare_row]), position, 0)
    is_known = add("Less", position, spare_position)
    if rows.ndim > 1:
        is_known = add("ExpandDims", is_known, -1)
    find.unchecked.become("SelectV2", [is_known, found, default])


def _blank(shape: tuple[int, ...], like: Array) -> Array:
    """Returns an array of zeros, or of empty strings."""
    return np.full(shape, b"" if like.dtype == object else 0, like.dtype)
