"""Computes now what does not depend on the inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.constants import Known
from protosurgeon.graph.analyses.evaluation import KERNELS, compute
from protosurgeon.graph.analyses.shapes.analysis import Shapes
from protosurgeon.graph.edit.branches import constant_anchors, pivot
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes

FOLDABLE = frozenset(KERNELS) - {"Identity"}
SHAPE_OPS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_SLICINGS = ("StridedSlice", "Gather", "GatherV2")

SMALL_BYTES = 4096
_INEXACT = frozenset({"Cos", "Exp", "Log", "Pow", "Rsqrt", "Sigmoid", "Sin", "Sqrt", "Tanh"})
_STEPS = {"Cast", "Ceil", "Floor", "FloorDiv", "FloorMod", "Round", "Sign"}
_STEPS |= {"Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"}
_NEAR = 64


def fold_constants(
    graph: Graph, max_bytes: int | None = None, skip: Callable[[Node], bool] | None = None
) -> int:
    """Replaces nodes whose inputs are all constant. A result may be small, or no larger than what it frees."""
    pending, folded = graph.find(op=FOLDABLE), 0
    spared = {
        source for node in pending if node.proto.op in _STEPS for source in _inexact_sources(node)
    }
    spared |= {walks.origin(node.inputs[0]).node for node in graph.find(op=kinds.IN_PLACE)}
    for node in pending:
        if (
            node.proto.op not in FOLDABLE
            or node not in graph
            or node in spared
            or (skip and skip(node))
        ):
            continue
        sources = []
        for tensor in node.inputs:
            if not (source := constants.known(tensor)):
                break
            sources.append(source)
        else:
            values = _compute(node, sources)
            if values and _size(values) <= (
                max(SMALL_BYTES, _freed(node, sources)) if max_bytes is None else max_bytes
            ):
                readers = node.consumers
                if _replace(node, values, partial(_anchors, sources)):
                    pending += readers
                    folded += 1
    return folded


def _inexact_sources(step: Node) -> list[Node]:
    """In `ceil(log(n) / log(2))` the last bit decides, and there numpy and TensorFlow differ."""
    above = [step]
    for node in islice(above, _NEAR):
        if node.op in KERNELS and node.op not in SHAPE_OPS:
            above += (tensor.node for tensor in node.inputs)
        elif node.op != "Const" and node.op not in SHAPE_OPS:
            return []
    is_smooth = step.op == "Cast" and step.attrs["DstT"].is_float
    return [node for node in above if node.op in _INEXACT and not is_smooth]


def _anchors(sources: Sequence[Known]) -> list[Node]:
    return [anchor for source in sources for anchor in constant_anchors(source)]


def _pivots(node: Node) -> list[Node]:
    return list(map(pivot, node.inputs))


def _compute(node: Node, sources: Sequence[Known]) -> list[Any] | None:
    try:
        return compute(node, [source.value for source in sources])
    except SurgeryError:
        return None  # a constant that is too large to spell out


def _size(values: Sequence[Any]) -> int:
    return sum(
        sum(map(len, value.flat)) if value.dtype == object and value.size < 10**6 else value.nbytes
        for value in values
    )


def _freed(node: Node, sources: Sequence[Known]) -> int:
    own = {
        source.constant
        for source in sources
        if all(len(t.node.consumers) == 1 for t in source.chain)
    }
    return sum(constant.proto.attr["value"].ByteSize() for constant in own)


def _replace(node: Node, values: Sequence[Any], anchors: Callable[[], list[Node]]) -> bool:
    graph, former = node.graph, node.producers
    if node.is_fed or (len(values) > 1 and node.is_exposed):
        return False
    controls, dtypes = [*node.controls, *anchors()], [tensor.dtype for tensor in node.outputs]
    for port in range(1, len(values)):
        constant = graph.constant(
            values[port], dtypes[port], graph.unique_name(f"{node.name}/{port}")
        )
        constant.controls = controls
        graph.unchecked.redirect({Tensor(node, port): constant.output})
    node.controls = controls
    node.unchecked.become_constant(values[0], dtypes[0])
    sweep(former)
    return True


def fold_shapes(
    graph: Graph, skip: Callable[[Node], bool] | None = None, trust_recorded: bool = False
) -> int:
    """Replaces questions about shapes, and slices of their answers, where the answer is known."""
    known, folded = graph.analyses.shapes if trust_recorded else graph.analyses.proven_shapes, 0
    for node in graph.find(op=(*SHAPE_OPS, *_SLICINGS)):
        if (
            node in graph
            and not (skip and skip(node))
            and (values := _answer(node, known)) is not None
        ):
            folded += _replace(node, values, partial(_pivots, node))
    return folded


def _answer(node: Node, known: Shapes) -> list[Any] | None:
    if node.op not in SHAPE_OPS:
        part = known.integers_in(node.output) if node.input(0).node.op == "Shape" else None
        if part is None or None in part:
            return None
        return [np.reshape(np.array(part), known[node.output])]
    found = [known[tensor] for tensor in node.inputs]
    if node.op == "Rank":
        return None if found[0] is None else [len(found[0])]
    sizes, dtype = list(map(shapes.size, found)), node.output.dtype
    if None in sizes or dtype is None or max(size or 0 for size in sizes) >= 2**31:
        return None
    if node.op in ("ZerosLike", "OnesLike"):
        is_small = (dtype.is_float or dtype.is_integer) and (
            sizes[0] or 0
        ) * dtype.itemsize <= SMALL_BYTES
        return (
            [np.full([size or 0 for size in found[0] or ()], node.op == "OnesLike", dtype.numpy)]
            if is_small
            else None
        )
    return [sizes[0]] if node.op == "Size" else [np.array(shape, dtype.numpy) for shape in found]


def fold_reshape_targets(graph: Graph) -> int:
    """Makes the target of a Reshape constant where only one of its sizes is unknown, since -1 can stand for that."""
    known, folded = graph.analyses.proven_shapes, 0
    for node in graph.find(op="Reshape"):
        x, target = node.inputs
        if target.node.op in ("Pack", "ConcatV2") and (
            sizes := _with_one_unknown(target, x, known)
        ):
            former = node.producers
            node.controls = [*node.controls, pivot(target)]
            node.unchecked.become(
                "Reshape", [x, np.array(sizes, target.dtype.numpy if target.dtype else None)]
            )
            sweep(former)
            folded += 1
    return folded


def _with_one_unknown(target: Tensor, x: Tensor, known: Shapes) -> list[int] | None:
    sizes = list(known.integers_in(target) or ())
    if sizes.count(None) != 1 or 0 in sizes:
        return None
    if (
        -1 in sizes
    ):  # then the unknown size must be the tensor's own batch, and the rest of its shape known
        rest, others = (
            shapes.size((known[x] or (None, None))[1:]),
            math.prod(abs(size) for size in sizes if size),
        )
        if target.node.op != "Pack" or not _is_batch_of(target.node.inputs[sizes.index(None)], x):
            return None
        if not rest or rest % others:
            return None
        sizes[sizes.index(-1)] = rest // others
    return [-1 if size is None else size for size in sizes]


def _is_batch_of(size: Tensor, x: Tensor) -> bool:
    node = size.node
    if (
        node.op != "StridedSlice"
        or node.inputs[0].node.op != "Shape"
        or node.inputs[0].node.inputs[0] != x
    ):
        return False
    begin = constants.value_of(node.inputs[1])
    return begin is not None and begin.tolist() == [0] and node.attrs["shrink_axis_mask"] == 1
