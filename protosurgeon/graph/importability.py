"""Refuses the small graphs on which TensorFlow would hang, crash or exhaust memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import limits, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.check import call_faults, refusal
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.function import Function
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import MAX_LIST_ARGUMENT
from protosurgeon.support.wording import listing

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node


def call_depth(nodes: Iterable[Node], is_followed: Callable[[Node], object]) -> int:
    """Returns how deep the nodes' calls nest. Refuses calls that never end, or multiply wildly."""

    def called_by(callers: Iterable[Node]) -> list[Function]:
        followed = [node for node in callers if is_followed(node)]
        return [callee.function for node in followed for callee in calls.callees(node)]

    outermost = called_by(nodes)
    try:
        innermost_first = walks.ordered(outermost, lambda function: called_by(function.body))
    except walks.CycleError as error:
        first, *others = [function.name for function in error.cycle]
        through = f", through {listing(others)}" if others else ""
        raise SurgeryError(
            f"The function '{first}' calls itself{through}. "
            "Name the call's outputs in --inputs, to replace it with placeholders."
        ) from error

    sizes: dict[Function, int] = {}
    depths: dict[Function, int] = {}
    for function in innermost_first:
        callees = called_by(function.body)
        sizes[function] = len(function.body) + sum(sizes[callee] for callee in callees)
        depths[function] = 1 + max((depths[callee] for callee in callees), default=0)
    stored = sum(len(function.body) for function in innermost_first)
    if sum(sizes[function] for function in outermost) - stored > limits.MAX_ADDED_NODES:
        largest = max(outermost, key=lambda function: sizes[function])
        raise SurgeryError(
            f"Inlining the calls of the function '{largest.name}' would add over "
            f"{limits.MAX_ADDED_NODES:,} nodes. Leave them out with --inputs or --outputs."
        )
    return max(depths.values(), default=0)


def require_importable(graph: Graph) -> None:
    """Refuses a graph that TensorFlow could not safely import."""
    if graph.library and call_depth(graph, _calls_typed_functions) > limits.MAX_CALL_DEPTH:
        raise SurgeryError(
            f"The graph's function calls are nested over {limits.MAX_CALL_DEPTH} deep. "
            "Run `freeze` first, which inlines them."
        )
    for node in _all_nodes(graph):
        if node.op == "Const" and constants.is_mistyped(node.header):
            raise SurgeryError(
                f"The constant '{node.name}' holds a value whose dtype differs from its dtype "
                "attr. Assign it a new value."
            )
        _require_sound_loop(node)
        _require_sound_arguments(node)


def require_runnable(graph: Graph) -> None:
    """Refuses, besides, a graph with a constant that is too large to decode."""
    require_importable(graph)
    for node in _all_nodes(graph):
        size = constants.measure(node.header).bytes if node.op == "Const" else 0
        if size > limits.MAX_CONSTANT_BYTES:
            raise SurgeryError(
                f"The constant '{node.name}' has a shape that takes {size / 2**30:,.0f} GiB, "
                "and the limit is 2 GiB. Name it in --inputs to replace it with a placeholder."
            )


def _require_sound_loop(node: Node) -> None:
    parallel = node.attrs.raw("parallel_iterations")
    if parallel and not 0 < parallel.i <= limits.MAX_PARALLEL_ITERATIONS:
        raise SurgeryError(
            f"The loop at '{node.name}' has parallel_iterations={parallel.i}. "
            f"Set it to a value between 1 and {limits.MAX_PARALLEL_ITERATIONS:,}."
        )
    if node.op in kinds.NEXT_ITERATIONS and not frames_of(node):
        raise SurgeryError(
            f"Node '{node.name}' ({node.op}) is not inside a while loop. Make it an Identity."
        )


def _require_sound_arguments(node: Node) -> None:
    facts = node.facts
    if facts is None:
        return
    if facts.function_attrs:
        for fault in call_faults(node):
            if fault.kind == "dtype mismatch":
                raise refusal(fault)
    has_lists = any(node.attrs.get(name, 0) for name in facts.list_lengths)
    if has_lists and not node.ports:
        raise SurgeryError(
            f"Node '{node.name}' ({node.op}) lacks an attr, "
            f"or declares over {MAX_LIST_ARGUMENT:,} inputs or outputs. `check` lists what to fix."
        )


def _calls_typed_functions(node: Node) -> bool:
    library = node.graph.library
    called = library.called_by(node.header)
    return all(name in library and not library[name].is_template for name in called)


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for one in graph.with_bodies():
        yield from one
