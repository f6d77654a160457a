"""Changes what a graph is fed: cuts it at tensors, reshapes inputs, and pins them to values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.control_flow import Place, place_of
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declare_shape, declared_shape
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape

_CHARACTERS_SHOWN = 40


class _Spec(NamedTuple):
    """What a placeholder is declared to take."""

    dtype: DType
    shape: Shape


def cut(
    tensors: Iterable[Tensor],
    outputs: Collection[Tensor],
    dtypes: Mapping[Tensor, DType] | None = None,
) -> None:
    """Makes each tensor an input under its own name. What computed it stays until it is pruned."""
    cuts = [tensor for tensor in dict.fromkeys(tensors) if not is_input(tensor.node)]
    if not cuts:
        return
    needed = walks.upstream((tensor.node for tensor in outputs if tensor not in cuts), stop=cuts)

    # All that can be refused or must be inferred comes before the first edit.
    specs: dict[Node, dict[int, _Spec]] = {}
    in_branches = {}
    for tensor in cuts:
        dtype = dtypes.get(tensor) if dtypes else None
        specs.setdefault(tensor.node, {})[tensor.port] = _spec_of(tensor, dtype)
        place = outside_loops(tensor)
        if place.gates and _leads_to_merge(tensor, needed):
            in_branches[tensor] = place

    for tensor, place in in_branches.items():
        consumers = set(tensor.consumers)
        gated = behind(tensor, place)
        new_switches = set(tensor.consumers) - consumers
        tensor.node.graph.unchecked.redirect({tensor: gated}, spare=new_switches)
    for node, ports in specs.items():
        # Where another port is fetched by this name, the node stays, and TensorFlow feeds past it.
        if not any(tensor.node is node and tensor.port not in ports for tensor in outputs):
            if node in needed and len(node.outputs) > len(ports):
                _move_uncut_ports(node, ports)
            _cut_ports(node, ports)


def _spec_of(tensor: Tensor, dtype: DType | None) -> _Spec:
    if dtype:
        return _Spec(dtype, tensor.shape)
    if tensor.node.op == "VarHandleOp":  # what is fed for a resource variable is its value
        return _Spec(tensor.node.attrs["dtype"], declared_shape(tensor.node))
    return _Spec(feedable_dtype(tensor), tensor.shape)


def _leads_to_merge(tensor: Tensor, needed: Collection[Node]) -> bool:
    downstream = walks.downstream([tensor.node])
    return any(node.op in kinds.MERGES and node in needed for node in downstream)


def _move_uncut_ports(node: Node, cut_ports: Collection[int]) -> None:
    """Lets a copy of a node compute the outputs that are not cut."""
    graph = node.graph
    copy = graph.unchecked.duplicate(node, f"{node.name}/uncut")
    ports = [tensor.port for tensor in node.outputs if tensor.port not in cut_ports]
    moves = {Tensor(node, port): Tensor(copy, port) for port in [*ports, names.CONTROL]}
    graph.unchecked.redirect(moves)


def _cut_ports(node: Node, specs: Mapping[int, _Spec]) -> None:
    """Makes a node a placeholder or, for other ports than its first, an IdentityN of some."""
    graph = node.graph
    if list(specs) == [0]:
        _become_placeholder(node, specs[0])
        for consumer in node.consumers:
            if consumer.op == "ReadVariableOp" and specs[0].dtype != "resource":
                consumer.unchecked.become("Identity")
        return
    feeds = {}
    for port in sorted(specs):
        feed = graph.add_under(node, "NoOp", name=f"input_{port}")
        _become_placeholder(feed, specs[port])
        feeds[port] = feed.output
    # Waiting for the IdentityN would make it run, and so demand placeholders that were fed past.
    for consumer in node.consumers:
        consumer.controls = [control for control in consumer.controls if control is not node]
    pass_on_ports(node, feeds)


def _become_placeholder(node: Node, spec: _Spec) -> None:
    node.unchecked.reset().become("Placeholder", dtype=spec.dtype)
    declare_shape(node, spec.shape)


def is_input(node: Node) -> bool:
    """Tells whether a node is a placeholder, with no default or with a constant one."""
    if node.op == "PlaceholderWithDefault":
        return all(walks.origin(default).node.op == "Const" for default in node.inputs)
    return node.op in kinds.PLACEHOLDERS


def feedable_dtype(tensor: Tensor) -> DType:
    """Returns the dtype of a placeholder for a tensor, and refuses where that is unknown."""
    if dtype := tensor.dtype:
        return dtype.base
    if tensor.node.facts:
        cause = "its attrs are broken, as `check` shows"
    else:
        cause = f"{tensor.node.op} is a custom op"
    raise SurgeryError(
        f"The dtype of '{tensor}' is unknown, since {cause}. Name another tensor in --inputs."
    )


def outside_loops(tensor: Tensor) -> Place:
    """Returns the place of a tensor, and refuses one that lies inside a while loop."""
    place = place_of(tensor)
    if place.frames:
        raise SurgeryError(
            f"'{tensor}' lies inside the while loop '{place.frames[-1].name}', "
            "where it has a value in each iteration. Take a tensor before or after the loop."
        )
    return place


def behind(tensor: Tensor, place: Place) -> Tensor:
    """Returns the tensor behind a Switch for each branch of a place, as a later Merge needs it."""
    producer = tensor.node
    graph = producer.graph
    for predicate, port, ports in place.gates:
        if predicate.dtype == "int32":
            switch = graph.add_under(
                producer, "_SwitchN", tensor, predicate, name="gate", num_outs=ports
            )
        else:
            switch = graph.add_under(producer, "Switch", tensor, predicate, name="gate")
        tensor = Tensor(switch, port)
    return tensor


def pass_on_ports(node: Node, sources: Mapping[int, Tensor]) -> None:
    """Makes a node give these tensors at these ports. Ports between them give an empty tensor."""
    graph = node.graph

    def unused(port: int) -> Tensor:
        return graph.constant([], name=graph.unique_name(f"{node.name}/unused_{port}")).output

    tensors = [sources.get(port) or unused(port) for port in range(max(sources) + 1)]
    node.unchecked.reset().become("IdentityN" if len(tensors) > 1 else "Identity", tensors)


def drop_default(tensor: Tensor) -> None:
    """Makes an input with a default a bare Placeholder."""
    if tensor.node.op == "PlaceholderWithDefault":
        _become_placeholder(tensor.node, _Spec(feedable_dtype(tensor), tensor.shape))


def set_shape(tensor: Tensor, shape: Shape) -> None:
    """Changes the shape of an input, and drops the recorded shapes that this makes stale."""
    placeholder = placeholder_behind(tensor)
    if not shapes.implies(shape, placeholder.output.shape):
        placeholder.graph.analyses.recorded_shapes.forget_downstream([placeholder])
    has_default = placeholder.op == "PlaceholderWithDefault"
    if has_default and not shapes.compatible(placeholder.input(0).shape, shape):
        _become_placeholder(placeholder, _Spec(feedable_dtype(tensor), shape))
    declare_shape(placeholder, shape)


def placeholder_behind(tensor: Tensor) -> Node:
    """Returns the placeholder of an input, which a cut may have put behind an IdentityN."""
    node = tensor.node.inputs[tensor.port].node if tensor.node.op == "IdentityN" else tensor.node
    if node.op not in kinds.PLACEHOLDERS:
        raise SurgeryError(
            f"'{tensor}' ({tensor.node.op}) is not an input. Name it in --inputs to make it one."
        )
    return node


def pin(tensor: Tensor, value: Any) -> None:
    """Replaces an input by a constant."""
    placeholder = placeholder_behind(tensor)
    placeholder.unchecked.become_constant(value_for(tensor, value), feedable_dtype(tensor))


def value_for(tensor: Tensor, value: Any) -> Any:
    """Returns a value as an array that fits a tensor. Text is JSON, unless the tensor is text."""
    import json

    from protosurgeon.graph import tensor_protos

    dtype = feedable_dtype(tensor)
    is_json = isinstance(value, str) and dtype != "string"
    try:
        array = tensor_protos.as_array(json.loads(value.lower()) if is_json else value, dtype)
    except (ValueError, SurgeryError) as error:
        shown = str(value)[:_CHARACTERS_SHOWN]
        raise SurgeryError(f"'{tensor}' is {dtype}, and cannot be set to {shown}.") from error
    if not shapes.compatible(array.shape, tensor.shape):
        raise SurgeryError(
            f"'{tensor}' has shape {shapes.show(tensor.shape)}, "
            f"but its value has shape {shapes.show(array.shape)}."
        )
    return array
