"""Changes what a graph is fed: cuts it at tensors, reshapes inputs, and pins them to values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.control_flow import Place, place_of
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declare_shape, declared_shape
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape


def cut(
    tensors: Iterable[Tensor],
    outputs: Collection[Tensor],
    dtypes: Mapping[Tensor, DType] | None = None,
) -> None:
    """Makes each tensor an input under its own name. What computed it stays until the graph is pruned."""
    tensors = [tensor for tensor in dict.fromkeys(tensors) if not is_input(tensor.node)]
    if not tensors:
        return
    needed = walks.upstream(
        (tensor.node for tensor in outputs if tensor not in tensors), stop=tensors
    )
    by_node: dict[Node, dict[int, tuple[DType, Shape]]] = {}
    branches = {}
    for tensor in tensors:
        by_node.setdefault(tensor.node, {})[tensor.port] = (
            (dtypes[tensor], tensor.shape) if dtypes and tensor in dtypes else _as_input(tensor)
        )
        place = outside_loops(tensor)
        if place.gates and any(
            node.op in kinds.MERGES and node in needed for node in walks.downstream([tensor.node])
        ):
            branches[tensor] = place
    for tensor, place in branches.items():
        readers = tensor.consumers
        gated = behind(tensor, place)
        tensor.node.graph.unchecked.redirect(
            {tensor: gated}, spare=set(tensor.node.consumers) - set(readers)
        )
    for node, ports in by_node.items():
        if any(tensor.node is node and tensor.port not in ports for tensor in outputs):
            continue  # another port is fetched by this name, so the node stays, and TensorFlow feeds past it
        _cut_ports(node, ports, is_needed=node in needed and len(node.outputs) > len(ports))


def _as_input(tensor: Tensor) -> tuple[DType, Shape]:
    """What is fed for a resource variable is its value."""
    if tensor.node.op == "VarHandleOp":
        return tensor.node.attrs["dtype"], declared_shape(tensor.node)
    return feedable_dtype(tensor), tensor.shape


def is_input(node: Node) -> bool:
    if node.op == "PlaceholderWithDefault":
        return all(walks.origin(default).node.op == "Const" for default in node.inputs)
    return node.op in kinds.PLACEHOLDERS


def feedable_dtype(tensor: Tensor) -> DType:
    dtype = tensor.dtype
    if dtype is None:
        cause = (
            "its attrs are broken, as `check` shows"
            if tensor.node.facts
            else f"{tensor.node.op} is a custom op"
        )
        raise SurgeryError(f"The dtype of '{tensor}' is unknown, since {cause}. Cut elsewhere.")
    return dtype.base


def outside_loops(tensor: Tensor) -> Place:
    place = place_of(tensor)
    if place.frames:
        raise SurgeryError(
            f"'{tensor}' lies inside the while loop '{place.frames[-1].name}', where it has a value on each turn. "
            "Take a tensor before or after the loop."
        )
    return place


def behind(tensor: Tensor, place: Place) -> Tensor:
    """The tensor, alive only where the branches of a place are taken. A Merge further on relies on that."""
    graph, name = tensor.node.graph, f"{tensor.node.name}/gate"
    for predicate, port, ports in place.gates:
        op, attrs = (
            ("_SwitchN", {"num_outs": ports}) if predicate.dtype == "int32" else ("Switch", {})
        )
        tensor = Tensor(
            graph.add(op, tensor, predicate, name=graph.unique_name(name), **attrs), port
        )
    return tensor


def _cut_ports(node: Node, ports: dict[int, tuple[DType, Shape]], is_needed: bool) -> None:
    graph, name = node.graph, node.name
    others = [tensor for tensor in node.outputs if tensor.port not in ports] if is_needed else []
    if others:
        original = graph.unchecked.duplicate(node, f"{name}/uncut")
        moved = [*others, Tensor(node, names.CONTROL)]
        graph.unchecked.redirect({tensor: Tensor(original, tensor.port) for tensor in moved})
    if list(ports) == [0]:
        _become_placeholder(node, *ports[0])
        for read in [
            reader
            for reader in node.consumers
            if reader.op == "ReadVariableOp" and ports[0][0] != "resource"
        ]:
            read.unchecked.become("Identity")
        return
    feeds = {
        port: graph.add("NoOp", name=graph.unique_name(f"{name}/input_{port}"))
        for port in sorted(ports)
    }
    for port, feed in feeds.items():
        _become_placeholder(feed, *ports[port])
    # Waiting for the IdentityN would make it run, and so demand placeholders that were fed past.
    for reader in node.consumers:
        reader.controls = [control for control in reader.controls if control is not node]
    pass_on_ports(node, {port: feed.output for port, feed in feeds.items()})


def pass_on_ports(node: Node, sources: Mapping[int, Tensor]) -> None:
    """Makes a node give these tensors at these ports. Ports between them give an empty tensor."""
    graph = node.graph

    def unused(port: int) -> Tensor:
        return graph.constant([], name=graph.unique_name(f"{node.name}/unused_{port}")).output

    tensors = [sources.get(port) or unused(port) for port in range(max(sources) + 1)]
    node.unchecked.reset().become("IdentityN" if len(tensors) > 1 else "Identity", tensors)


def _become_placeholder(node: Node, dtype: DType, shape: Shape) -> None:
    declare_shape(node.unchecked.reset().become("Placeholder", dtype=dtype), shape)


def drop_default(tensor: Tensor) -> None:
    """Makes an input with a default a bare Placeholder."""
    if tensor.node.op == "PlaceholderWithDefault":
        _become_placeholder(tensor.node, feedable_dtype(tensor), tensor.shape)


def set_shape(tensor: Tensor, shape: Shape) -> None:
    """Changes the shape of an input, and drops the annotations that this makes stale."""
    placeholder = placeholder_behind(tensor)
    if not shapes.implies(shape, placeholder.output.shape):
        recorded_shapes.forget(walks.downstream([placeholder]))
    if placeholder.op == "PlaceholderWithDefault" and not shapes.compatible(
        placeholder.inputs[0].shape, shape
    ):
        _become_placeholder(placeholder, feedable_dtype(tensor), shape)
    declare_shape(placeholder, shape)


def placeholder_behind(tensor: Tensor) -> Node:
    node = tensor.node.inputs[tensor.port].node if tensor.node.op == "IdentityN" else tensor.node
    if node.op not in kinds.PLACEHOLDERS:
        raise SurgeryError(
            f"'{tensor}' ({tensor.node.op}) is not an input. Name it in --inputs to make it one."
        )
    return node


def pin(tensor: Tensor, value: Any) -> None:
    """Replaces an input by a constant."""
    placeholder_behind(tensor).unchecked.become_constant(
        value_for(tensor, value), feedable_dtype(tensor)
    )


def value_for(tensor: Tensor, value: Any) -> Any:
    """A value as an array that fits a tensor. Text is read as JSON, unless the tensor holds strings."""
    import json

    from protosurgeon.graph import tensor_protos

    dtype = feedable_dtype(tensor)
    try:
        is_literal = isinstance(value, str) and dtype != "string"
        array = tensor_protos.as_array(json.loads(value.lower()) if is_literal else value, dtype)
    except (ValueError, SurgeryError) as error:
        raise SurgeryError(
            f"'{tensor}' is {dtype}, and cannot be set to {str(value)[:40]}."
        ) from error
    if not shapes.compatible(array.shape, tensor.shape):
        given, wanted = shapes.show(array.shape), shapes.show(tensor.shape)
        raise SurgeryError(f"'{tensor}' has shape {wanted}, but its value has shape {given}.")
    return array
