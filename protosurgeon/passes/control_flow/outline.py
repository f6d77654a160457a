"""Makes new functions, and the If and While nodes that run them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.attrs import FunctionName
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.function import Function
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, Operand
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import FunctionDef


class Scope:
    """Adds nodes to a graph or a function body, under one name scope."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name

    def add(self, op: str, *inputs: Operand, **attrs: Any) -> Tensor:
        """Adds a node, and returns its first output."""
        return self.graph.add_under(self.name, op, *inputs, **attrs).output

    def split(self, x: Tensor, count: int, axis: int) -> tuple[Tensor, ...]:
        return self.add("Split", axis, x, num_split=count).node.outputs


def declare_function(
    library: Library,
    name: str,
    arguments: Sequence[Tensor],
    results: Sequence[Tensor],
    taken_names: Collection[str] = (),
) -> Function:
    """Adds a function with an empty body. It takes and gives the dtypes of these tensors."""
    proto = FunctionDef()
    signature = proto.signature
    identifier = "".join(letter if letter.isalnum() else "_" for letter in name)
    signature.name = names.unique(f"__{identifier}", library)
    for index, tensor in enumerate(arguments):
        argument_name = names.unique(f"argument{index}", taken_names)
        signature.input_arg.add(name=argument_name, type=DType.of(tensor.dtype).base.enum)
    for index, tensor in enumerate(results):
        result_name = names.unique(f"result{index}", taken_names)
        signature.output_arg.add(name=result_name, type=DType.of(tensor.dtype).base.enum)
    return library.add(proto)


def set_results(function: Function, results: Sequence[Tensor]) -> None:
    """Makes a function return these tensors of its body."""
    for node, tensor in zip(function.body.results, results, strict=True):
        with node.unchecked.editing() as proto:
            proto.input[:] = [tensor.reference]


def region(ends: Iterable[Node], outside: Collection[Node]) -> dict[Node, None]:
    """Returns some nodes and all that they need, up to the nodes that lie outside."""

    def inside(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node not in outside]

    return walks.reach(inside(ends), lambda node: inside(node.producers))


def outline(
    graph: Graph,
    name: str,
    nodes: Collection[Node],
    arguments: Sequence[Sequence[Tensor]],
    results: Sequence[Tensor],
    effects: Iterable[Node] = (),
) -> FunctionName:
    """Copies some nodes into a new function, and returns its name.

    Each argument is given as the tensors that it stands for. Control edges from other nodes are
    left out. The `effects` are those of the nodes that must run although no result needs them.
    """
    node_names = {node.name for node in nodes}
    examples = [tensors[0] for tensors in arguments]
    function = declare_function(graph.library, name, examples, results, node_names)
    body = function.body
    passed = {
        tensor: argument.output
        for argument, tensors in zip(body.arguments, arguments, strict=True)
        for tensor in tensors
    }
    body.rename(
        {end.name: names.unique(end.name, node_names) for end in (*body.results, body.effects)}
    )
    for node in sorted(nodes, key=lambda node: graph.index.order[node]):
        proto = deepcopy(node.proto)
        data = [passed.get(tensor, tensor).reference for tensor in node.inputs]
        waits = [f"^{control.name}" for control in node.controls if control in nodes]
        proto.input[:] = data + waits
        proto.attr.pop("_class", None)
        body.unchecked.adopt(proto)
    set_results(function, [passed.get(tensor) or body.tensor(tensor.name) for tensor in results])
    body.effects.controls = [node.name for node in effects if node in nodes]
    return FunctionName(function.name)


def declare_shapes(loop: Node) -> None:
    """Records the shapes of a While's outputs. TensorFlow would assume those of its inputs."""
    with loop.unchecked.editing() as proto:
        proto.attr.pop("output_shapes", None)
        proto.attr.pop(recorded_shapes.ATTR, None)
    known = loop.graph.analyses.proven_shapes
    declared = [shapes.to_proto(known[tensor]) for tensor in loop.outputs]
    with loop.unchecked.editing() as proto:
        proto.attr["output_shapes"].list.shape.extend(declared)


def declare_all_shapes(graph: Graph) -> None:
    """Records the shapes of each While that has lost them to an edit, in function bodies too."""
    if graph.library:
        for body in graph.with_bodies():
            for loop in body.find(op=kinds.WHILES):
                if not loop.attrs["output_shapes"]:
                    declare_shapes(loop)


def unshare_functions(call: Node, call_counts: Mapping[str, int]) -> None:
    """Gives a node its own copy of each function that others call too, so that it may edit them."""
    library = call.graph.library
    with call.unchecked.editing():
        for mention in calls.mentions(call):
            if call_counts[mention.name] > 1:
                mention.name = library.duplicate(mention.name, "copy").name
