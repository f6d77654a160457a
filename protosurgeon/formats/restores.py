"""Learns from a graph's own restore ops which tensor of a checkpoint belongs to which variable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.initializers import Resource, resource_of
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored
from protosurgeon.ops import kinds
from protosurgeon.runtime.checkpoints import Checkpoint
from protosurgeon.runtime.schemas import VariableDef

VARIABLE_ATTRIBUTE = "VARIABLE_VALUE"
ROOT_OBJECT = 0


class Address(NamedTuple):
    """Says where in a checkpoint a tensor is."""

    key: str
    slice_spec: str = ""


class Restored(NamedTuple):
    """Names a node that a restore op gives its state, and the tensors that it takes."""

    target: Node
    sources: list[Address]
    """Has one entry for a variable, two for a table, and none where the state is opaque."""


def bind(model: Model, checkpoint: Checkpoint) -> None:
    """Notes in the model where each variable's and table's value is, without reading it."""
    model.store.checkpoint = checkpoint
    restored: dict[Resource, list[Stored]] = {}
    with suppress(SurgeryError):  # A broken graph must still open.
        for target, sources in restored_by(restore_ops(model)):
            if sources:
                stored = [Stored(checkpoint, key, slice_spec) for key, slice_spec in sources]
                restored.setdefault(resource_of(target), stored)
            elif "Iterator" in target.op:
                model.notes.append(
                    f"Did not read the position of the input pipeline '{target.name}' from the "
                    "checkpoint, so it starts from its first element."
                )
            elif target.graph is model.graph:
                model.store.opaque[target.name] = target.op
    _bind_variables(model, checkpoint, restored)
    _bind_tables(model, restored)
    _mark_untrainable(model)


def _bind_variables(
    model: Model, checkpoint: Checkpoint, restored: Mapping[Resource, list[Stored]]
) -> None:
    """Takes each key from the restore op, or else guesses it from the variable's name."""
    records = model.collections.variables("variables")
    local_variables = model.collections.variables("local_variables")
    # The restore op of TensorFlow 2 leaves out only what is not in the checkpoint.
    is_complete = bool(restored) and model.collections.proto.HasField("object_graph_def")
    for node in model.variables:
        if node.name in model.store.opaque:
            continue
        if stored := restored.get(resource_of(node)):
            model.store.variables[node.name] = stored[0]
        elif not is_complete and node.name not in local_variables:
            key, slice_spec = default_address(node.name, records.get(node.name))
            model.store.variables[node.name] = Stored(checkpoint, key, slice_spec, is_guess=True)


def _bind_tables(model: Model, restored: Mapping[Resource, list[Stored]]) -> None:
    for node in model.graph.find(op=kinds.TABLES - kinds.IMMUTABLE_TABLES):
        stored = restored.get(resource_of(node), [])
        if len(stored) == 2 and node.name not in model.store.opaque:
            keys, values = stored
            model.store.tables[node.name] = (keys, values)


def _mark_untrainable(model: Model) -> None:
    """Goes by checkpoint keys, because the names of variables in TensorFlow 2 are not unique."""
    objects = model.collections.proto.object_graph_def.nodes
    untrainable_keys = set()
    for index, path in object_paths(objects).items():
        if objects[index].HasField("variable") and not objects[index].variable.trainable:
            untrainable_keys.add(checkpoint_key(path, VARIABLE_ATTRIBUTE))
    model.store.untrainable = {
        name: None
        for name, value in model.store.variables.items()
        if isinstance(value, Stored) and value.key in untrainable_keys
    }


def object_paths(objects: Sequence[Any]) -> dict[int, str]:
    """Returns the shortest path to each object, as TensorFlow 2 spells it in checkpoint keys."""
    if not objects:
        return {}
    paths = {ROOT_OBJECT: ""}
    queue = [ROOT_OBJECT]
    for index in queue:
        for child in objects[index].children:
            if child.node_id not in paths and 0 <= child.node_id < len(objects):
                escaped_name = child.local_name.replace(".", "..").replace("/", ".S")
                paths[child.node_id] = f"{paths[index]}{escaped_name}/"
                queue.append(child.node_id)
    return paths


def checkpoint_key(object_path: str, attribute: str) -> str:
    return f"{object_path}.ATTRIBUTES/{attribute}"


def default_address(name: str, record: VariableDef | None) -> Address:
    """Returns where a Saver puts a variable unless it is told otherwise."""
    if record is None or not record.HasField("save_slice_info_def"):
        return Address(name)
    partition = record.save_slice_info_def
    axes = zip(partition.var_offset, partition.var_shape, strict=False)
    extents = ":".join(f"{start},{length}" for start, length in axes)
    full_shape = [str(size) for size in partition.full_shape]
    return Address(partition.full_name, " ".join([*full_shape, extents]))


def restore_ops(model: Model) -> list[Node]:
    """Returns the saver's restore op, or those named like one. Any other is a warm start."""
    name = names.node_of(model.collections.proto.saver_def.restore_op_name)
    if name in model.graph:
        return [model.graph[name]]
    return model.graph.find("*restore_all", op="NoOp")


def restored_by(roots: Iterable[Node]) -> Iterator[Restored]:
    """Yields what running some nodes restores, in the functions that they call too."""
    # Each entry has nodes to run, and the tensor that was passed for each of their arguments.
    pending: list[tuple[list[Node], dict[Node, Tensor]]] = [(list(roots), {})]
    visited_functions = set()
    for nodes, arguments in pending:
        for node in walks.upstream(nodes):
            if calls.is_plain_call(node):
                function = calls.callees(node)[0].function
                if function not in visited_functions:
                    visited_functions.add(function)
                    body = function.view()
                    passed = _origins_of_inputs(node, arguments)
                    pending.append((list(body), dict(zip(body.arguments, passed, strict=False))))
            elif restored := _restored_by_node(node, arguments):
                yield restored


def _restored_by_node(node: Node, arguments: Mapping[Node, Tensor]) -> Restored | None:
    is_assignment = node.op in kinds.ASSIGNMENTS or node.op in kinds.TABLE_IMPORTS
    if not is_assignment and not _may_set_state(node):
        return None
    target, *values = _origins_of_inputs(node, arguments)
    if is_assignment and all(value.node.op in kinds.RESTORES for value in values):
        return Restored(target.node, [_address_of(value) for value in values])
    producers = walks.upstream(value.node for value in values)
    if any(producer.op in kinds.RESTORES for producer in producers):
        return Restored(target.node, [])
    return None


def _origins_of_inputs(node: Node, arguments: Mapping[Node, Tensor]) -> list[Tensor]:
    """Traces each input back through identities and the arguments of a function."""
    origins = []
    for tensor in node.inputs:
        origin = walks.origin(tensor)
        if origin.node.op == "Reshape":  # Saver(reshape=True) adds this.
            origin = walks.origin(origin.node.inputs[0])
        origins.append(arguments.get(origin.node, origin))
    return origins


def _may_set_state(node: Node) -> bool:
    """Tells whether a node is a custom op, or is like those that deserialize a forest of trees."""
    if len(node.inputs) < 2:
        return False
    ports = node.ports
    return ports is None or (not ports.outputs and node.inputs[0].dtype == "resource")


def _address_of(restored: Tensor) -> Address:
    """Reads it from the restore op's inputs: the file, the keys and, in most ops, the slices."""
    string_lists = [walks.origin(tensor).node for tensor in restored.node.inputs[1:3]]
    return Address(*(_string_at(strings, restored.port) for strings in string_lists))


def _string_at(constant: Node, index: int) -> str:
    """Returns one string of a constant, which may have thousands, without decoding them all."""
    value = constant.attrs.raw("value")
    if value and index < len(value.tensor.string_val):
        string = value.tensor.string_val[index]
    else:
        string = bytes(constant.value.flat[index])
    return string.decode(errors="replace")
