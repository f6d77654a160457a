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
from protosurgeon.model.initializers import resource_of
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored
from protosurgeon.ops import kinds
from protosurgeon.runtime.checkpoints import Checkpoint
from protosurgeon.runtime.schemas import VariableDef


class Restored(NamedTuple):
    target: Node
    sources: list[tuple[str, str]]
    """Key and slice: one for a variable, two for a table, and none for state that takes more than an assignment."""


def bind(model: Model, checkpoint: Checkpoint) -> None:
    """Says where each variable's value is. The checkpoint stays closed."""
    model.weights.checkpoint = checkpoint
    by_resource: dict[tuple[str, ...], list[Stored]] = {}
    with suppress(SurgeryError):  # a broken graph must still open
        for target, sources in restored_by(restore_ops(model)):
            if sources:
                by_resource.setdefault(
                    resource_of(target), [Stored(checkpoint, *source) for source in sources]
                )
            elif (
                target.graph is model.graph and "Iterator" not in target.op
            ):  # a pipeline may begin anew
                model.weights.opaque[target.name] = target.op
    records = model.collections.variables("variables")
    local = model.collections.variables("local_variables")
    knows_all = bool(by_resource) and model.collections.proto.HasField("object_graph_def")
    for node in model.graph.find(op=kinds.VARIABLES | kinds.TABLES):
        stored = by_resource.get(resource_of(node), [])
        if node.name in model.weights.opaque:
            continue
        if node.op in kinds.TABLES:
            if len(stored) == 2 and node.op not in kinds.IMMUTABLE_TABLES:
                model.weights.tables[node.name] = (stored[0], stored[1])
        elif stored or not (node.name in local or knows_all):
            key, spec = key_of(node.name, records.get(node.name))
            model.weights.variables[node.name] = (
                stored[0] if stored else Stored(checkpoint, key, spec, is_guess=True)
            )
    fixed = _untrainable_keys(model.collections.proto.object_graph_def.nodes)
    model.weights.untrainable = {
        name: None
        for name, value in model.weights.variables.items()
        if getattr(value, "key", None) in fixed
    }


def _untrainable_keys(objects: Sequence[Any]) -> set[str]:
    """TensorFlow 2 files a variable under the shortest path to it. Its name need not be unique."""
    paths = {0: ""} if objects else {}
    queue = list(paths)
    for index in queue:
        for child in objects[index].children:
            if child.node_id not in paths and 0 <= child.node_id < len(objects):
                paths[child.node_id] = (
                    f"{paths[index]}{child.local_name.replace('.', '..').replace('/', '.S')}/"
                )
                queue.append(child.node_id)
    variables = (
        (objects[index].variable, path)
        for index, path in paths.items()
        if objects[index].HasField("variable")
    )
    return {
        f"{path}.ATTRIBUTES/VARIABLE_VALUE"
        for variable, path in variables
        if not variable.trainable
    }


def key_of(name: str, record: VariableDef | None) -> tuple[str, str]:
    """The key and slice that a Saver gives a variable by default."""
    if record is None or not record.HasField("save_slice_info_def"):
        return name, ""
    part = record.save_slice_info_def
    extents = ":".join(
        f"{start},{length}" for start, length in zip(part.var_offset, part.var_shape, strict=False)
    )
    return part.full_name, " ".join([*map(str, part.full_shape), extents])


def restore_ops(model: Model) -> list[Node]:
    """The saver's, else those that look like a saver's. Others warm-start from another checkpoint."""
    name = names.node_of(model.collections.proto.saver_def.restore_op_name)
    return (
        [model.graph[name]] if name in model.graph else model.graph.find("*restore_all", op="NoOp")
    )


def restored_by(roots: Iterable[Node]) -> Iterator[Restored]:
    """What running some nodes restores, in the functions that they call too."""
    pending: list[tuple[list[Node], dict[Node, Tensor]]] = [(list(roots), {})]
    opened = set()
    for nodes, arguments in pending:

        def source(tensor: Tensor, arguments: Mapping[Node, Tensor] = arguments) -> Tensor:
            origin = walks.origin(tensor)
            if origin.node.op == "Reshape":  # as Saver(reshape=True) adds
                origin = walks.origin(origin.node.inputs[0])
            return arguments.get(origin.node, origin)

        for node in walks.upstream(nodes):
            assigns = node.op in kinds.ASSIGNMENTS or node.op in kinds.TABLE_IMPORTS
            if assigns or _sets_state(node):
                target, *values = map(source, node.inputs)
                if assigns and all(value.node.op in kinds.RESTORES for value in values):
                    yield Restored(target.node, list(map(_key_and_slice, values)))
                elif any(
                    above.op in kinds.RESTORES
                    for above in walks.upstream(value.node for value in values)
                ):
                    yield Restored(target.node, [])
            elif calls.is_plain_call(node):
                function = calls.callees(node)[0].function
                if function not in opened:
                    opened.add(function)
                    body = function.view()
                    pending.append(
                        (
                            list(body),
                            dict(zip(body.arguments, map(source, node.inputs), strict=False)),
                        )
                    )


def _sets_state(node: Node) -> bool:
    """As ops do that deserialise a forest of trees. A custom op may, too."""
    if calls.is_plain_call(node):
        return False
    ports = node.ports
    return len(node.inputs) > 1 and (
        ports is None or (not ports.outputs and node.inputs[0].dtype == "resource")
    )


def _key_and_slice(restored: Tensor) -> tuple[str, str]:
    key, *spec = (
        _string_at(walks.origin(tensor).node, restored.port) for tensor in restored.node.inputs[1:3]
    )
    return key, "".join(spec)


def _string_at(constant: Node, index: int) -> str:
    """One string of thousands, without decoding them all."""
    value = constant.attrs.raw("value")
    listed = value.tensor.string_val if value else ()
    return bytes(listed[index] if index < len(listed) else constant.value.flat[index]).decode(
        errors="replace"
    )
