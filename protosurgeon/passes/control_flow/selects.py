"""Runs both branches of a cond and selects a result, for runtimes that cannot branch."""

from __future__ import annotations

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, Operand
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes, sizes
from protosurgeon.passes.control_flow.arguments import annotate_arguments
from protosurgeon.passes.control_flow.inline import copy_body
from protosurgeon.rewrite.pipeline import graph_pass

_ON_SIZES = kinds.COMPARISONS.union(
    kinds.LOGICAL,
    kinds.ARITHMETIC,
    kinds.GATHERS,
    kinds.IDENTITIES,
    {"Cast", "Prod", "StridedSlice"},
)
"""The ops that a question about sizes is made of."""

_INPUTS_WITH_SIZES = {"Fill": 0, "Pad": 1, "Tile": 1}
"""The input of each op that fails where one of the sizes in it is negative."""


@graph_pass(kinds.IFS)
def select_for_if(graph: Graph) -> int:
    """Turns an If into a Select if its branches have no layers, cannot fail and agree in shape."""
    annotate_arguments(graph.library.main)
    candidates = graph.find(op=kinds.IFS, where=_is_cheap_and_safe)
    return len([node for node in candidates if _run_both(node, most_differing_axes=0)])


@graph_pass(kinds.IFS)
def run_both_branches(graph: Graph) -> int:
    """Replaces each If by both its branches and a Select, and keeps the unused one from failing.

    The results of the two branches may differ in the size of one axis.
    """
    annotate_arguments(graph.library.main)
    candidates = graph.find(op=kinds.IFS, where=_can_be_made_safe)
    return len([node for node in candidates if _run_both(node, most_differing_axes=1)])


def _is_cheap_and_safe(node: Node) -> bool:
    inner = _nodes_of_branches(node)
    if not _is_plain(node) or any(one.op in kinds.WITH_WEIGHTS for one in inner):
        return False
    guards_sizes = _asks_about_sizes(node.input(0))
    return all(_cannot_fail(one, guards_sizes) for one in inner)


def _can_be_made_safe(node: Node) -> bool:
    if not _is_plain(node):
        return False
    bodies = [callee.function.body for callee in calls.callees(node)]
    guarded = {one for body in bodies for one in body.find(where=_needs_a_guard)}
    others = [one for one in _nodes_of_branches(node) if one not in guarded]
    guards_sizes = bool(guarded) or _asks_about_sizes(node.input(0))
    return all(_cannot_fail(one, guards_sizes) for one in others)


def _is_plain(node: Node) -> bool:
    predicate = node.input(0)
    if predicate.dtype != "bool" or predicate.shape != () or not node.outputs:
        return False
    return place_of(node) == OUTSIDE  # the constants of its branches would lie outside its loop


def _nodes_of_branches(node: Node) -> list[Node]:
    """Returns the nodes of both branches, with those of its own branches for each inner If."""
    bodies = [body for callee in calls.callees(node) for body in callee.function.body.with_bodies()]
    return [inner for body in bodies for inner in body.operations() if inner.op not in kinds.IFS]


def _asks_about_sizes(predicate: Tensor) -> bool:
    def operands(node: Node) -> list[Node]:
        return node.producers if node.op in _ON_SIZES else []

    return any(node.op in kinds.SHAPE_READERS for node in walks.reach([predicate.node], operands))


def _cannot_fail(node: Node, guards_sizes: bool) -> bool:
    """Tells whether a node is safe on any input, under a cond that may be asking about sizes."""
    if node.op in kinds.SAFE_IF_SIZES_FIT:
        return _has_fixed_sizes(node)
    if node.op == "StridedSlice":
        has_constant_bounds = all(constants.known(tensor) for tensor in node.inputs[1:])
        return has_constant_bounds and _has_fixed_sizes(node)
    is_safe_on_floats = node.op in kinds.SAFE_ON_FLOATS and node.attrs["T"].is_float
    if node.op not in kinds.SAFE and not is_safe_on_floats:
        return False
    if not guards_sizes:
        return True
    arrays = [tensor for tensor in node.inputs if tensor.shape != ()]
    may_clash = len(arrays) > 1
    return not may_clash or _has_fixed_sizes(node) or _joins_the_one_open_axis(node)


def _has_fixed_sizes(node: Node) -> bool:
    return all(shapes.size(tensor.shape) is not None for tensor in (*node.inputs, *node.outputs))


def _joins_the_one_open_axis(node: Node) -> bool:
    """Tells whether a node concatenates tensors whose other axes have fixed sizes."""
    axis = constants.value_of(node.inputs[-1]) if node.op == "ConcatV2" else None
    if axis is None:
        return False
    for part in node.inputs[:-1]:
        if part.shape is None:
            return False
        other_sizes = list(part.shape)
        del other_sizes[axis.item()]
        if None in other_sizes:
            return False
    return True


def _needs_a_guard(node: Node) -> bool:
    """Tells whether a node could fail, but only in a way that `_guard` prevents."""
    if node.op in _INPUTS_WITH_SIZES:
        return not _has_fixed_sizes(node) and node.output.shape is not None
    if node.op not in ("Gather", "GatherV2") or node.attrs.get("batch_dims", 0):
        return False
    table = node.input(0)
    return table.shape is not None and table.dtype != "string" and _gathered_axis(node) is not None


def _gathered_axis(gather: Node) -> int | None:
    if gather.op == "Gather":
        return 0
    axis = constants.value_of(gather.input(2))
    return None if axis is None else int(axis.item())


def _guard(node: Node, is_taken: Tensor) -> None:
    """Changes the inputs of a node so that it succeeds even where its branch is not taken."""
    if node.op in _INPUTS_WITH_SIZES:
        index = _INPUTS_WITH_SIZES[node.op]
        node.set_input(index, _add(node, "Maximum", node.input(index), 0))
        return
    # An idle gather takes the first row, which one more row makes sure to exist.
    table, indices = node.inputs[:2]
    axis = _gathered_axis(node)
    assert table.shape is not None and axis is not None
    paddings = [[0, 0] for _ in table.shape]
    paddings[axis] = [0, 1]
    node.set_input(0, _add(node, "Pad", table, paddings))
    node.set_input(1, _add(node, "SelectV2", is_taken, indices, 0))


def _run_both(node: Node, most_differing_axes: int) -> bool:
    """Replaces an If by its branches, unless their results differ in too many axes."""
    graph = node.graph
    predicate, *arguments = node.inputs
    otherwise, then = (
        copy_body(callee.function.body, graph, arguments, node.name)
        for callee in calls.callees(node)
    )
    pairs = list(zip(then.results, otherwise.results, strict=True))
    differing = [_differing_axes(a, b) for a, b in pairs]
    if any(axes is None or len(axes) > most_differing_axes for axes in differing):
        graph.unchecked.discard([*otherwise.nodes.values(), *then.nodes.values()])
        return False
    is_false = graph.add_under(node, "LogicalNot", predicate).output
    for branch, is_taken in ((then, predicate), (otherwise, is_false)):
        for original, copy in branch.nodes.items():
            if _needs_a_guard(original):
                _guard(copy, is_taken)
    results = []
    for (a, b), axes in zip(pairs, differing, strict=True):
        results.append(_join_and_cut(node, a, b, axes[0]) if axes else _select(node, a, b))
    controls = node.controls
    node.unchecked.reset().become("IdentityN", results)
    node.controls = controls
    return True


def _differing_axes(a: Tensor, b: Tensor) -> list[int] | None:
    """Returns the axes whose sizes may differ, or None if the ranks may."""
    known = a.node.graph.analyses.shapes
    if known.have_same_shape(a, b):
        return []
    ours = known.sizes(a)
    theirs = known.sizes(b)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return None
    return [axis for axis in range(len(ours)) if not sizes.are_equal(ours[axis], theirs[axis])]


def _select(cond: Node, if_true: Operand, if_false: Operand) -> Tensor:
    return _add(cond, "SelectV2", cond.input(0), if_true, if_false)


def _join_and_cut(cond: Node, if_true: Tensor, if_false: Tensor, axis: int) -> Tensor:
    """Selects one of two tensors that differ in the size of an axis."""
    joined = _add(cond, "ConcatV2", if_true, if_false, axis)
    middle, end = (_add(cond, "Gather", _add(cond, "Shape", x), axis) for x in (if_true, joined))
    positions = _add(cond, "Range", _select(cond, 0, middle), _select(cond, middle, end), 1)
    return _add(cond, "GatherV2", joined, positions, axis)


def _add(scope: Node, op: str, *inputs: Operand) -> Tensor:
    return scope.graph.add_under(scope, op, *inputs).output
