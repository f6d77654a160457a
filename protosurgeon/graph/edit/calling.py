"""Adds the nodes of a Python function to a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.edit import loops, preconditions, splice
from protosurgeon.graph.renaming import Scoping
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.arithmetic import Expression
from protosurgeon.runtime.live import tracing
from protosurgeon.support.wording import listing

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node, Operand

_READS = ("ReadVariableOp", "ResourceGather")


def call(
    graph: Graph, function: Callable[..., Any], operands: Sequence[Operand], name: str | None
) -> Any:
    """Returns the function's results, as the outputs of one node whose scope holds the others."""
    literals = [operand for operand in operands if not isinstance(operand, Tensor)]
    if any(isinstance(literal, Expression) for literal in literals):
        raise TypeError(
            "Expected tensors, not the expression of a rule. Move its arithmetic into the function."
        )
    own_name = getattr(function, "__name__", type(function).__name__)
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    specs = [_spec_of(tensor) for tensor in tensors]
    traced = tracing.trace(_with_literals(function, operands), specs, f"'{own_name}'")

    graph_class = type(graph.library.main)  # Its module imports this one.
    part = graph_class(traced.graph_def)
    for placeholder, value in traced.constants.items():
        part[placeholder].unchecked.reset().become_constant(value)
    for placeholder, value in traced.variables.items():
        _freeze(part[placeholder], value)
    scope = name or _free_scope(graph, part, names.legalize(own_name.strip("<>")))
    for new_name in _names_under(scope, part):
        preconditions.require_free_name(graph, new_name)

    tensors = loops.align(tensors)
    nodes = _copy_in(graph, part, scope)
    stand_ins = [graph[f"{scope}/{placeholder}"] for placeholder in traced.arguments]
    for stand_in, tensor in zip(stand_ins, tensors, strict=True):
        stand_in.unchecked.reset().become("Identity", [tensor])
    if tensors and frames_of(tensors[0].node):
        _keep_in_loop(nodes, stand_ins[0])

    results = [graph.tensor(f"{scope}/{result}") for result in traced.results]
    last = graph.add("Identity" if len(results) == 1 else "IdentityN", *results, name=scope)
    return traced.pack(last.outputs)


def _spec_of(tensor: Tensor) -> tracing.Spec:
    if tensor.dtype is None:
        raise SurgeryError(
            f"The dtype of '{tensor}' is unknown, since {tensor.node.op} is a custom op. "
            "Pass it through an Identity whose attr T gives the dtype."
        )
    return tracing.Spec(tensor.dtype.base.enum, tensor.shape)


def _with_literals(function: Callable[..., Any], operands: Sequence[Operand]) -> Callable[..., Any]:
    """Returns a function of the tensors alone, which passes the other operands as they are."""

    def traced(*inputs: Any) -> Any:
        remaining = iter(inputs)
        arguments = [next(remaining) if isinstance(one, Tensor) else one for one in operands]
        return function(*arguments)

    return traced


def _freeze(handle: Node, value: Any) -> None:
    """Turns the placeholder of a captured variable into a constant, and adapts its reads."""
    consumers = handle.consumers
    if others := [node.op for node in consumers if node.op not in _READS]:
        raise SurgeryError(
            f"The function passes a variable to {listing(others)}, so it cannot become a constant "
            "here. Load the tf.function with ps.load, and add the result with graph.splice."
        )
    handle.unchecked.reset().become_constant(value)
    for read in consumers:
        read.attrs.discard("_class")
        if read.op == "ResourceGather":
            read.unchecked.become("GatherV2", [*read.inputs, read.attrs["batch_dims"]])
        else:
            read.unchecked.become("Identity")


def _free_scope(graph: Graph, part: Graph, wanted: str) -> str:
    scope = graph.unique_name(wanted)
    while any(name in graph for name in _names_under(scope, part)):
        scope = graph.unique_name(f"{scope}_1")
    return scope


def _names_under(scope: str, part: Graph) -> list[str]:
    return [scope, *(f"{scope}/{node.name}" for node in part)]


def _copy_in(graph: Graph, part: Graph, scope: str) -> list[Node]:
    """Adds the nodes one by one, so that the cost does not depend on the size of the graph."""
    part.unchecked.apply(Scoping(scope))
    splice.absorb_functions(graph, part, scope)
    return [graph.unchecked.adopt(node.proto) for node in part]


def _keep_in_loop(nodes: Sequence[Node], anchor: Node) -> None:
    """Makes the nodes without inputs wait for one in the loop, since they would run outside it."""
    for node in nodes:
        if not node.header.input:
            with node.unchecked.editing() as proto:
                proto.input.append(f"^{anchor.name}")
