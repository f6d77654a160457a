"""Makes the nodes that save and restore a model's variables, as a tf.train.Saver would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from protosurgeon.formats.restores import Address, default_address
from protosurgeon.graph import names, walks
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declared_shape
from protosurgeon.model import guessing, initializers, values
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored, Value
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import SaverDef, VariableDef

_TENSORS_PER_RESTORE = 64
"""Asking a node about one of its outputs takes time in proportion to their number."""


class Saved(NamedTuple):
    """Describes one tensor of a checkpoint that is to be written."""

    owner: Node
    """This is the variable or table that the tensor belongs to."""
    address: Address
    dtype: DType
    value: Value | None


def remove_savers(model: Model) -> None:
    """Removes the savers. Each knows the keys of one checkpoint, which are wrong in any other."""
    graph = model.graph
    declared = names.node_of(model.collections.proto.saver_def.filename_tensor_name)
    filenames = [
        node
        for name, node in graph.index.named.items()
        if name == declared or guessing.is_saver_input(name)
    ]
    removed = set(walks.reach(filenames, _unexposed_consumers))
    for name in model.initializers:
        graph[name].controls = [node for node in graph[name].controls if node not in removed]

    # What only a saver consumes is a part of it too, such as its keys and its reads.
    scopes = tuple(f"{node.name.rpartition('/')[0]}/" for node in filenames)
    for node in reversed(walks.topological(removed)):
        is_helper_op = node.op == "Const" or node.op.startswith("LookupTableExport")
        may_be_part = (is_helper_op or node.name.startswith(scopes)) and not node.is_exposed
        if may_be_part and all(consumer in removed for consumer in node.consumers):
            removed.add(node)

    graph.unchecked.keep(node for node in graph if node not in removed)
    drop_unused_functions(graph)
    model.collections.proto.ClearField("saver_def")
    model.restrict()


def _unexposed_consumers(node: Node) -> list[Node]:
    return [consumer for consumer in node.consumers if not consumer.is_exposed]


def tensors_to_save(model: Model, keep_keys: bool) -> list[Saved]:
    """Lists the variables and then the tables' keys and values, each under its node's name.

    With `keep_keys`, they go under the keys of the checkpoint that the model came with.
    """
    return [*_variables_to_save(model, keep_keys), *_tables_to_save(model, keep_keys)]


def _variables_to_save(model: Model, keep_keys: bool) -> Iterator[Saved]:
    records = model.collections.variables("variables")
    local_variables = model.collections.variables("local_variables")
    seen = set()
    for node in model.variables:
        value = model.store.variables.get(node.name)
        resource = initializers.resource_of(node)
        if resource in seen or (value is None and node.name in local_variables):
            continue
        seen.add(resource)
        if keep_keys and isinstance(value, Stored):
            address = Address(value.key, value.slice_spec)
        else:
            address = default_address(node.name, records.get(node.name))
        yield Saved(node, address, node.attrs["dtype"].base, value)


def _tables_to_save(model: Model, keep_keys: bool) -> Iterator[Saved]:
    for name, columns in model.store.tables.items():
        table = model.graph[name]
        for role, stored in zip(("key", "value"), columns, strict=True):
            key = stored.key if keep_keys else f"{name}-{role}s"
            yield Saved(table, Address(key), table.attrs[f"{role}_dtype"], stored)


def with_values(model: Model, saved: Sequence[Saved]) -> list[Saved]:
    """Leaves out the variables that have no value, but refuses where an output needs one."""
    graph = model.graph
    needed = walks.upstream(graph[name] for name in model.likely_outputs().values())
    offered = [name for one in model.signatures.values() for name in one.outputs.values()]
    model.store.require_readable([*needed, *walks.upstream(graph[name] for name in offered)])
    initialized = initializers.initial_values(model, initializers.all_initializers(model))

    kept = []
    for tensor in saved:
        node = tensor.owner
        value = tensor.value.found() if tensor.value else None
        is_required = node in needed and node not in initialized
        if node.op in kinds.VARIABLES and (value or is_required):
            value = values.fitting(values.Declaration.of(node), tensor.value)
        if value and _has_all_columns(model, node):
            kept.append(tensor._replace(value=value))
    return kept


def _has_all_columns(model: Model, node: Node) -> bool:
    """Tells whether the checkpoint has both the keys and the values, where a node is a table."""
    return all(column.found() for column in model.store.tables.get(node.name, ()))


def add_saver(model: Model, saved: Sequence[Saved]) -> None:
    """Adds the nodes that save and restore these tensors, and declares them as the saver."""
    saver_def = _SaverBuilder(model.graph).build(saved)
    model.collections.proto.saver_def.CopyFrom(saver_def)


class _SaverBuilder:
    """Adds the nodes of one saver, in a scope of their own."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._scope = names.unique("save", {node.name.partition("/")[0] for node in graph})
        self._add = partial(graph.add_under, self._scope)
        default = graph.constant(b"model", name=f"{self._scope}/filename")
        self._filename = self._add("PlaceholderWithDefault", default, name="Const", shape=())
        self._current_values: list[Tensor] = []
        self._assignments: list[Node] = []

    def build(self, saved: Sequence[Saved]) -> SaverDef:
        restored: dict[Node, list[Tensor]] = {}
        for tensor, output in zip(saved, self._restore(saved), strict=True):
            restored.setdefault(tensor.owner, []).append(output)
        for owner, outputs in restored.items():
            if owner.op in kinds.VARIABLES:
                self._connect_variable(owner, *outputs)
            else:
                self._connect_table(owner, *outputs)

        after_save = self._add("Identity", self._filename, name="control_dependency")
        save = self._add("SaveV2", self._filename, *self._addresses(saved), *self._current_values)
        after_save.controls = [save]
        restore_all = self._add("NoOp", name="restore_all")
        restore_all.controls = self._assignments
        return SaverDef(
            filename_tensor_name=self._filename.output.name,
            save_tensor_name=after_save.output.name,
            restore_op_name=restore_all.name,
            max_to_keep=5,
            keep_checkpoint_every_n_hours=10000,
            version=SaverDef.V2,
        )

    def _restore(self, saved: Sequence[Saved]) -> list[Tensor]:
        """Adds the restore ops, and returns an output for each tensor."""
        outputs: list[Tensor] = []
        for start in range(0, len(saved), _TENSORS_PER_RESTORE):
            batch = saved[start : start + _TENSORS_PER_RESTORE]
            dtypes = [tensor.dtype for tensor in batch]
            restore = self._add("RestoreV2", self._filename, *self._addresses(batch), dtypes=dtypes)
            outputs += restore.outputs
        return outputs

    def _addresses(self, saved: Sequence[Saved]) -> list[Node]:
        """Adds the two constants that list the tensors' keys and slices."""
        keys = [tensor.address.key for tensor in saved]
        slice_specs = [tensor.address.slice_spec for tensor in saved]
        return [self._strings("tensor_names", keys), self._strings("shape_and_slices", slice_specs)]

    def _strings(self, name: str, strings: list[str]) -> Node:
        return self._graph.constant(strings, name=self._graph.unique_name(f"{self._scope}/{name}"))

    def _connect_variable(self, variable: Node, restored: Tensor) -> None:
        if variable.output.dtype == "resource":
            current = self._add("ReadVariableOp", variable, dtype=variable.attrs["dtype"].base)
            assignment = self._add("AssignVariableOp", variable, restored)
        else:
            current = variable
            has_fixed_shape = shapes.size(declared_shape(variable)) is not None
            assignment = self._add("Assign", variable, restored, validate_shape=has_fixed_shape)
        self._current_values.append(current.output)
        self._assignments.append(assignment)

    def _connect_table(self, table: Node, keys: Tensor, values: Tensor) -> None:
        version = "V2" if table.output.dtype == "resource" else ""
        dtypes = {"Tkeys": table.attrs["key_dtype"], "Tvalues": table.attrs["value_dtype"]}
        self._current_values += self._add(f"LookupTableExport{version}", table, **dtypes).outputs
        self._assignments.append(self._add(f"LookupTableImport{version}", table, keys, values))


def record_variables(
    model: Model, trainable: Mapping[Node, bool], initial_values: Mapping[Node, Node] | None = None
) -> None:
    """Puts variables into the collections from which TensorFlow makes tf.Variable objects.

    The initializer of a variable that has no initial value leaves it as it is.
    """
    initial_values = initial_values or {}
    records = [
        _new_record(node, is_trainable, initial_values.get(node))
        for node, is_trainable in trainable.items()
    ]
    trainable_records = [record for record in records if record.trainable]
    for key, added in (("variables", records), ("trainable_variables", trainable_records)):
        model.collections.set_entries(key, [*model.collections.entries(key), *added])


def _new_record(variable: Node, trainable: bool, initial_value: Node | None) -> VariableDef:
    """Adds what tf.Variable expects beside a variable: a read and an initializer."""
    add = partial(variable.graph.add_under, variable)
    is_resource = variable.op == "VarHandleOp"
    if is_resource:
        dtype = variable.attrs["dtype"].base
        read = add("ReadVariableOp", variable, name="Read/ReadVariableOp", dtype=dtype)
    else:
        read = add("Identity", variable, name="read")
    if initial_value:
        assign = "AssignVariableOp" if is_resource else "Assign"
        initializer = add(assign, variable, initial_value, name="Assign")
    else:
        initializer = add("NoOp", name="Keep")
        initializer.controls = [variable]
    return VariableDef(
        variable_name=variable.output.name,
        initial_value_name=(initial_value or read).output.name,
        initializer_name=initializer.name,
        snapshot_name=read.output.name,
        is_resource=is_resource,
        trainable=trainable,
    )
