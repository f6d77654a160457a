"""Removes arithmetic, reshapes, casts and transposes that change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.shapes.analysis import Shapes
from protosurgeon.graph.edit.branches import constant_anchors, pivot
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule


def _neutral(element: int, *positions: int) -> Callable[[Node, Shapes], int | None]:
    def find(node: Node, known: Shapes) -> int | None:
        for position in positions:
            source = constants.known(operand := node.input(position))
            is_neutral = source is not None and source.is_filled_with(element)
            if is_neutral and (
                node.op == "BiasAdd"
                or _stretches_nothing(known[operand], known[node.input(1 - position)])
            ):
                return 1 - position
        return None

    return find


def _stretches_nothing(constant: shapes.Shape, other: shapes.Shape) -> bool:
    if not constant:
        return True
    fits = other is not None and len(constant) <= len(other)
    return fits and all(
        size in (1, theirs)
        for size, theirs in zip(constant[::-1], (other or ())[::-1], strict=False)
    )


def _second_input(test: Callable[[Any], object]) -> Callable[[Node, Shapes], int | None]:
    return lambda node, _: (
        0 if (value := constants.value_of(node.inputs[1])) is not None and test(value) else None
    )


def _same_shape(node: Node, known: Shapes) -> int | None:
    """One unknown size in the same place must be the same size, since the count of elements is."""
    before, after = known[node.inputs[0]], known[node.output]
    return (
        0
        if before is not None and before == after and before.count(None) <= 1 and 0 not in before
        else None
    )


_UNCHANGED_INPUT: dict[str, Callable[[Node, Shapes], int | None]] = {
    "Add": _neutral(0, 1, 0),
    "AddV2": _neutral(0, 1, 0),
    "BiasAdd": _neutral(0, 1),
    "Sub": _neutral(0, 1),
    "Mul": _neutral(1, 1, 0),
    "Div": _neutral(1, 1),
    "RealDiv": _neutral(1, 1),
    "Pow": _neutral(1, 1),
    "AddN": lambda node, _: 0 if len(node.inputs) == 1 else None,
    "Cast": lambda node, _: 0 if node.attrs["SrcT"] == node.attrs["DstT"] else None,
    "ConcatV2": lambda node, _: 0 if node.attrs["N"] == 1 else None,
    "Split": lambda node, _: 1 if node.attrs["num_split"] == 1 else None,
    "Pad": _second_input(lambda margins: not margins.any()),
    "Tile": _second_input(lambda multiples: (multiples == 1).all()),
    "Transpose": _second_input(lambda order: order.tolist() == list(range(order.size))),
    "Reshape": _same_shape,
}
AXIS_CHANGES = ("ExpandDims", "Squeeze")
TRIVIAL_OPS = frozenset(_UNCHANGED_INPUT)


def remove_no_ops(graph: Graph) -> int:
    """Turns x+0, x*1, and reshapes, casts and transposes to what is there already into an Identity."""
    known, has_refs, removed = (
        graph.analyses.proven_shapes,
        bool(graph.find(op=kinds.REF_VARIABLES)),
        0,
    )
    for node in graph.find(op=TRIVIAL_OPS):
        if node in graph and (kept := _UNCHANGED_INPUT[node.op](node, known)) is not None:
            former, inputs = node.producers, node.inputs
            if has_refs and walks.is_alias(inputs[kept]):
                continue
            node.controls = [
                *node.controls,
                *(a for t in inputs if t != inputs[kept] for a in _anchors(t)),
            ]
            node.unchecked.become("Identity", [inputs[kept]])
            sweep(former)
            removed += 1
    return removed


def _anchors(tensor: Tensor) -> list[Node]:
    source = constants.known(tensor)
    return constant_anchors(source) if source else [pivot(tensor)]


@rule(op.Reshape(op("Reshape", "Squeeze", "ExpandDims")("x", ...), "shape"))
def join_reshapes(x: Tensor, shape: Tensor) -> Any:
    """Only the last of several reshapes counts."""
    sizes = (
        [constants.value_of(size) for size in shape.node.inputs] if shape.node.op == "Pack" else []
    )
    if any(size is None for size in sizes) and any(size == -1 for size in sizes):
        return None  # beside a size of zero, what -1 stands for depends on the shape before
    return op.Reshape(x, shape)


def join_axis_changes(graph: Graph) -> int:
    """Turns a series of ExpandDims and Squeeze into one Reshape, where the shape that it ends in is known."""
    known, joined = graph.analyses.proven_shapes, 0
    for node in graph.find(op=AXIS_CHANGES):
        inner, shape = node.inputs[0].node, known[node.output]
        is_series = (
            inner.op in (*AXIS_CHANGES, "Reshape")
            and len(inner.consumers) == 1
            and not inner.is_exposed
        )
        if is_series and shape is not None and shape.count(None) <= 1 and 0 not in shape:
            former = node.producers
            node.controls = [
                *node.controls,
                *(anchor for tensor in node.inputs[1:] for anchor in _anchors(tensor)),
            ]
            node.unchecked.become(
                "Reshape", [node.inputs[0], np.array([size or -1 for size in shape], np.int32)]
            )
            sweep(former)
            joined += 1
    return joined


@rule(op.Transpose(op.Transpose("x", const("first"), shared=True), const("second")))
def join_transposes(x: Tensor, first: Any, second: Any) -> Any:
    """Two transposes are one, or none."""
    order = first[second] % first.size
    return (
        x
        if np.array_equal(order, np.arange(order.size)) and not walks.is_alias(x)
        else op.Transpose(x, order)
    )


@rule(op.Neg(op.Neg("x", shared=True)) | op.LogicalNot(op.LogicalNot("x", shared=True)))
def cancel_negations(x: Tensor) -> Any:
    """Negating twice changes nothing."""
    return None if walks.is_alias(x) else x
