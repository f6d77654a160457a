"""The nodes that save and restore a model's variables, as a tf.train.Saver would make them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from protosurgeon.formats.restores import key_of
from protosurgeon.graph import names, walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declared_shape
from protosurgeon.model import guessing, initializers, values
from protosurgeon.model.model import Model
from protosurgeon.model.signature import tensors_of
from protosurgeon.model.values import Stored, Value
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import NodeDef, SaverDef, VariableDef

_TENSORS_A_RESTORE = 64
"""Asking a node about one of its outputs takes time in proportion to their number."""


class Saved(NamedTuple):
    """One tensor of a checkpoint."""

    owner: Node
    key: str
    slice_spec: str
    dtype: DType
    value: Value | None


def remove_savers(model: Model) -> None:
    """A saver knows the keys of one checkpoint, which are wrong in any other."""
    graph = model.graph
    filename = names.node_of(model.collections.proto.saver_def.filename_tensor_name)
    sources = [
        node
        for name, node in graph.index.named.items()
        if name == filename or guessing.is_saver_input(name)
    ]
    gone = walks.reach(
        sources, lambda node: (reader for reader in node.consumers if not reader.is_exposed)
    )
    for name in model.initializers:
        graph[name].controls = [control for control in graph[name].controls if control not in gone]
    scopes = tuple(f"{source.name.rpartition('/')[0]}/" for source in sources)
    for node in reversed(walks.topological(gone)):
        is_part = (
            node.name.startswith(scopes)
            or node.op == "Const"
            or node.op.startswith("LookupTableExport")
        )
        if is_part and all(reader in gone for reader in node.consumers) and not node.is_exposed:
            gone[node] = None
    graph.unchecked.keep(node for node in graph if node not in gone)
    graph.library.keep(graph.library.reachable_from(node.proto for node in graph))
    model.collections.proto.ClearField("saver_def")
    model.restrict()


def tensors_to_save(model: Model, keep_keys: bool) -> list[Saved]:
    """Keys are the nodes' names, or with `keep_keys` those of the checkpoint that the model came with."""
    records, local = (
        model.collections.variables("variables"),
        model.collections.variables("local_variables"),
    )
    saved, seen = [], set()
    for node in model.variables:
        value = model.weights.variables.get(node.name)
        if (value or node.name not in local) and initializers.resource_of(node) not in seen:
            seen.add(initializers.resource_of(node))
            key, spec = key_of(node.name, records.get(node.name))
            if keep_keys and isinstance(value, Stored):
                key, spec = value.key, value.slice_spec
            saved.append(Saved(node, key, spec, node.attrs["dtype"].base, value))
    for name, rows in model.weights.tables.items():
        table = model.graph[name]
        for role, stored in zip(("key", "value"), rows, strict=True):
            saved.append(
                Saved(
                    table,
                    stored.key if keep_keys else f"{name}-{role}s",
                    "",
                    table.attrs[f"{role}_dtype"],
                    stored,
                )
            )
    return saved


def with_values(model: Model, saved: Sequence[Saved]) -> list[Saved]:
    """Leaves out the variables that have no value, unless an output needs them."""
    graph = model.graph
    needed = walks.upstream(graph[name] for name in model.likely_outputs().values())
    served = (
        name
        for one in model.collections.signatures.values()
        for name in tensors_of(one.outputs).values()
    )
    model.weights.require_readable([*needed, *walks.upstream(map(graph.__getitem__, served))])
    assigned = initializers.initial_values(model, initializers.all_initializers(model))
    kept = []
    for item in saved:
        found = item.value and item.value.found()
        if item.owner.op in kinds.VARIABLES and (
            found or (item.owner in needed and item.owner not in assigned)
        ):
            found = values.fitting(values.Declaration.of(item.owner), item.value)
        if found:
            kept.append(item._replace(value=found))
    return kept


def add_saver(model: Model, saved: Sequence[Saved]) -> None:
    graph = model.graph
    scope = names.unique("save", {node.name.partition("/")[0] for node in graph})
    add = partial(graph.add_under, scope)

    def keys_and_slices(items: Sequence[Saved]) -> list[Node]:
        columns = {
            "tensor_names": [i.key for i in items],
            "shape_and_slices": [i.slice_spec for i in items],
        }
        return [
            graph.constant(texts, name=graph.unique_name(f"{scope}/{name}"))
            for name, texts in columns.items()
        ]

    default = graph.constant(b"model", name=f"{scope}/filename")
    filename = add("PlaceholderWithDefault", default, name="Const", shape=())
    restored: list[Tensor] = []
    for start in range(0, len(saved), _TENSORS_A_RESTORE):
        some = saved[start : start + _TENSORS_A_RESTORE]
        restored += add(
            "RestoreV2", filename, *keys_and_slices(some), dtypes=[item.dtype for item in some]
        ).outputs
    current: list[Tensor] = []
    assignments = []
    for port, (node, _, _, dtype, _) in enumerate(saved):
        is_resource = node.output.dtype == "resource"
        if node.op in kinds.VARIABLES:
            current.append(
                (add("ReadVariableOp", node, dtype=dtype) if is_resource else node).output
            )
            options: dict[str, Any] = (
                {}
                if is_resource
                else {"validate_shape": shapes.size(declared_shape(node)) is not None}
            )
            assignments.append(
                add(
                    "AssignVariableOp" if is_resource else "Assign", node, restored[port], **options
                )
            )
        elif port and saved[port - 1].owner is node:
            version = "V2" if is_resource else ""
            current += add(
                f"LookupTableExport{version}", node, Tkeys=saved[port - 1].dtype, Tvalues=dtype
            ).outputs
            assignments.append(
                add(f"LookupTableImport{version}", node, restored[port - 1], restored[port])
            )
    done = add("Identity", filename, name="control_dependency")
    done.controls = [add("SaveV2", filename, *keys_and_slices(saved), *current)]
    restore_all = add("NoOp", name="restore_all")
    restore_all.controls = assignments
    model.collections.proto.saver_def.CopyFrom(
        SaverDef(
            filename_tensor_name=filename.output.name,
            save_tensor_name=done.output.name,
            restore_op_name=restore_all.name,
            max_to_keep=5,
            keep_checkpoint_every_n_hours=10000,
            version=SaverDef.V2,
        )
    )


def record_variable(model: Model, node: Node, trainable: bool) -> VariableDef:
    """Adds what tf.Variable wants beside a variable's node: a read, and an initialiser, which gives zeros."""
    graph, dtype = model.graph, node.attrs["dtype"].base
    is_resource = node.op == "VarHandleOp"
    add = partial(graph.add_under, node)
    zeros = _zeros(node, dtype)
    assign = add("AssignVariableOp" if is_resource else "Assign", node, zeros, name="Assign")
    read = (
        add("ReadVariableOp", node, name="Read/ReadVariableOp", dtype=dtype)
        if is_resource
        else add("Identity", node, name="read")
    )
    return VariableDef(
        variable_name=node.output.name,
        initial_value_name=zeros.output.name,
        initializer_name=assign.name,
        snapshot_name=read.output.name,
        is_resource=is_resource,
        trainable=trainable,
    )


def _zeros(variable: Node, dtype: DType) -> Node:
    """A tensor that lists no values is all zeros. As in TensorFlow, a large one is a Fill, and so no weight."""
    graph, shape = variable.graph, tuple(size or 0 for size in declared_shape(variable) or ())
    name = graph.unique_name(f"{variable.name}/Initializer/zeros")
    is_small = math.prod(shape) < 1000
    proto = NodeDef(name=name if is_small else graph.unique_name(f"{name}/Const"), op="Const")
    tensor = proto.attr["value"].tensor
    proto.attr["dtype"].type = tensor.dtype = dtype.enum
    tensor.tensor_shape.CopyFrom(shapes.to_proto(shape if is_small else ()))
    constant = graph.unchecked.adopt(proto)
    return constant if is_small else graph.add("Fill", shape, constant, name=name)


def record_variables(model: Model, trainable: dict[Node, bool]) -> None:
    """Puts variables into the collections from which TensorFlow makes tf.Variable objects."""
    added = [record_variable(model, node, flag) for node, flag in trainable.items()]
    for key, entries in (
        ("variables", added),
        ("trainable_variables", [entry for entry in added if entry.trainable]),
    ):
        model.collections.set_entries(key, [*model.collections.entries(key), *entries])
