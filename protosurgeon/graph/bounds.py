"""Refuses the small graphs on which TensorFlow would hang, crash or exhaust memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import calls, constants, walks
from protosurgeon.graph.check import call_faults, refusal
from protosurgeon.graph.function import Function
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.model import graphs_of
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import MAX_LIST_ARGUMENT
from protosurgeon.support.wording import listing

MAX_NODES = 5_000_000
MAX_CALL_DEPTH = 200
MAX_PARALLEL_ITERATIONS = 10_000_000


def call_depth(nodes: Iterable[Node], is_followed: Callable[[Node], object]) -> int:
    """How deep the nodes' calls go, once it is sure that they end, and do not multiply beyond reason."""

    def called(callers: Iterable[Node]) -> list[Function]:
        return [
            callee.function
            for node in callers
            if is_followed(node)
            for callee in calls.callees(node)
        ]

    outermost = called(nodes)
    sizes: dict[Function, int] = {}
    depths: dict[Function, int] = {}
    try:
        for function in walks.ordered(outermost, lambda function: called(function.body)):
            callees = called(function.body)
            sizes[function] = len(function.body) + sum(map(sizes.__getitem__, callees))
            depths[function] = 1 + max(map(depths.__getitem__, callees), default=0)
    except walks.CycleError as error:
        first, *others = (function.name for function in error.cycle)
        through = f", through {listing(others)}" if others else ""
        raise SurgeryError(
            f"The function '{first}' calls itself{through}. Cut that call off with --inputs."
        ) from error
    if sum(map(sizes.__getitem__, outermost)) > MAX_NODES:
        raise SurgeryError(
            f"The calls from '{max(outermost, key=sizes.__getitem__).name}' on multiply to over {MAX_NODES:,} nodes. "
            "Cut them off with --inputs or --outputs."
        )
    return max(depths.values(), default=0)


def require_importable(graph: Graph) -> None:
    """For a graph that TensorFlow is about to import."""
    if graph.library and call_depth(graph, _calls_typed_functions) > MAX_CALL_DEPTH:
        raise SurgeryError(
            f"The graph's calls nest over {MAX_CALL_DEPTH} deep. `freeze` inlines them."
        )
    for node in _all_nodes(graph):
        if node.op == "Const" and constants.is_mistyped(node.proto):
            raise SurgeryError(
                f"The constant '{node.name}' holds another dtype than it declares. Assign it a value."
            )
        if (
            parallel := node.attrs.raw("parallel_iterations")
        ) and not 0 < parallel.i <= MAX_PARALLEL_ITERATIONS:
            raise SurgeryError(
                f"The loop at '{node.name}' has parallel_iterations={parallel.i}. "
                f"Set that to between 1 and {MAX_PARALLEL_ITERATIONS:,}."
            )
        if node.op in kinds.NEXT_ITERATIONS and not node.graph.frames.of(node):
            raise SurgeryError(
                f"Node '{node.name}' ({node.op}) lies in no loop. Make it an Identity."
            )
        facts = node.facts
        for fault in call_faults(node) if facts and facts.function_attrs else ():
            if fault.kind == "dtype mismatch":
                raise refusal(fault)
        if (
            facts
            and facts.list_lengths
            and not node.ports
            and any(node.attrs.get(name, 0) for name in facts.list_lengths)
        ):
            raise SurgeryError(
                f"Node '{node.name}' ({node.op}) lacks an attr, or claims over {MAX_LIST_ARGUMENT:,} inputs or "
                "outputs. `check` lists what to mend."
            )


def require_runnable(graph: Graph) -> None:
    """For a graph that TensorFlow, or a converter, is about to spell every constant of."""
    require_importable(graph)
    for node in _all_nodes(graph):
        if (
            node.op == "Const"
            and (size := constants.measure(node.proto)[1]) > constants.MAX_CONSTANT_BYTES
        ):
            raise SurgeryError(
                f"The constant '{node.name}' claims {size / 2**30:,.0f} GiB, and the limit is 2. "
                "Cut it off with --inputs."
            )


def _calls_typed_functions(node: Node) -> bool:
    library = node.graph.library
    return all(
        name in library and not library[name].is_template for name in library.called_by(node.proto)
    )


def _all_nodes(graph: Graph) -> Iterable[Node]:
    return (node for one in graphs_of(graph) for node in one)
