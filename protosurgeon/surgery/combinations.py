"""Combines the outputs of a merged graph's parts into one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.edit.preconditions import require_fit
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.passes.inputs import feedable_dtype, outside_loops
from protosurgeon.support.choices import Combination
from protosurgeon.support.wording import listing, not_found
from protosurgeon.surgery.wiring import common_shape

COMBINED = "combined"
"""The name of the node that gives the combination."""


def combine(graph: Graph, how: Combination, tensors: Sequence[Tensor]) -> Node:
    """Adds the node `combined`, which joins the tensors. Concatenation is along the last axis."""
    if how not in get_args(Combination):
        raise not_found("way to combine", how, get_args(Combination))
    if len(tensors) < 2:
        raise SurgeryError(f"--combine needs two or more outputs, and has only {listing(tensors)}.")
    for tensor in tensors:
        outside_loops(tensor)
    if how == "concat":
        _require_concatenable(tensors)
        return graph.add("ConcatV2", *tensors, _add_axis(graph, -1), name=COMBINED)
    _require_reducible(how, tensors)
    if how == "sum":
        return graph.add("AddN", *tensors, name=COMBINED)
    # Stacking, unlike a chain of Maximum, fails on unequal shapes instead of broadcasting them.
    stacked = graph.add_under(COMBINED, "Pack", *tensors, name="stack")
    op = "Mean" if how == "mean" else "Max"
    return graph.add(op, stacked, _add_axis(graph, 0), name=COMBINED)


def _add_axis(graph: Graph, axis: int) -> Node:
    return graph.constant(axis, name=graph.unique_name(f"{COMBINED}/axis"))


def _require_reducible(how: Combination, tensors: Sequence[Tensor]) -> None:
    dtype = feedable_dtype(tensors[0])
    common_shape(tensors, "combine")
    is_exact_on_integers = how != "mean"
    if not (dtype.is_float or (dtype.is_integer and is_exact_on_integers)):
        raise SurgeryError(
            f"{listing(tensors)} are {dtype}, which --combine {how} does not support. "
            "Pick other tensors with --outputs."
        )


def _require_concatenable(tensors: Sequence[Tensor]) -> None:
    for index, tensor in enumerate(tensors):
        dtype = feedable_dtype(tensor)
        if tensor.shape == ():
            raise SurgeryError(f"'{tensor}' is a scalar, which has no axis to concatenate along.")
        for earlier in tensors[:index]:
            sizes_fit = shapes.compatible(_leading_sizes(earlier), _leading_sizes(tensor))
            if feedable_dtype(earlier) != dtype or not sizes_fit:
                require_fit(earlier, tensor, "concatenate")  # it words the refusal


def _leading_sizes(tensor: Tensor) -> Shape:
    shape = tensor.shape
    return None if shape is None else shape[:-1]
