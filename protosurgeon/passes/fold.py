"""Computes now what does not depend on the values of the inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.constants import Known
from protosurgeon.graph.analyses.evaluation import compute
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.pipeline import graph_pass

Filter: TypeAlias = Callable[[Node], bool]

SHAPE_OPS = kinds.SHAPE_READERS - {"VariableShape"}

_FOLDABLE = kinds.WITH_KERNEL - {"Identity"}
_SLICINGS = frozenset({"StridedSlice", "Gather", "GatherV2"})
_SMALL_BYTES = 4096
"""A result of this size is always worth its place in the file."""
_MAX_NODES_TO_SEARCH = 64
_MAX_STRINGS_TO_MEASURE = 10**6
_INT32_LIMIT = 2**31


@graph_pass(_FOLDABLE)
def fold_values(graph: Graph, max_bytes: int | None = None, skip: Filter | None = None) -> int:
    """Replaces nodes whose inputs are all constant, unless that would make the file grow."""
    pending = graph.find(op=_FOLDABLE)
    spared = _left_to_tensorflow(graph, pending)
    recorded = gradients.recorded_nodes(graph)
    folded = 0
    for node in pending:
        if node.header.op not in _FOLDABLE or node in spared or node not in graph.index.order:
            continue
        if skip and skip(node):
            continue
        values = _values_from_constants(node, max_bytes)
        if values is None and folded:
            # A new constant may have settled a shape. Asking now saves a round for each such link.
            values = _values_from_shapes(node, trust_recorded=False)
        if values and _can_replace(node, values):
            pending += node.consumers
            _replace(node, values, recorded)
            folded += 1
    return folded


def _left_to_tensorflow(graph: Graph, foldable: Sequence[Node]) -> set[Node]:
    """Returns the nodes that would give other results as constants."""
    # An op that writes into its input would change the constant for every later run.
    spared = {walks.origin(node.input(0)).node for node in graph.find(op=kinds.IN_PLACE)}
    for node in foldable:
        if node.header.op in kinds.DISCONTINUOUS:
            spared.update(_inexact_sources(node))
    return spared


def _inexact_sources(step: Node) -> list[Node]:
    """Returns the nodes whose last bit decides a constant, as in `ceil(log(n) / log(2))`."""
    if step.op == "Cast" and step.attrs["DstT"].is_float:
        return []
    upstream = [step]
    for node in islice(upstream, _MAX_NODES_TO_SEARCH):
        if node.op == "Const" or node.op in SHAPE_OPS:
            continue
        if node.op not in kinds.WITH_KERNEL:
            return []
        upstream += [tensor.node for tensor in node.inputs]
    return [node for node in upstream if node.op in kinds.INEXACT]


def _constant_inputs(node: Node) -> list[Known] | None:
    """Returns the constant behind each input, or None where one is computed or fed."""
    if node.header.input and constants.known(node.input(0)) is None:
        return None  # this settles most nodes, without looking up the other inputs
    sources = []
    for tensor in node.inputs:
        source = constants.known(tensor)
        if source is None:
            return None
        sources.append(source)
    return sources


def _values_from_constants(node: Node, max_bytes: int | None) -> list[Array] | None:
    """Returns the outputs of a node with constant inputs, where they are worth their size."""
    sources = _constant_inputs(node)
    if sources is None:
        return None
    try:
        values = compute(node, [source.value for source in sources])
    except SurgeryError:
        return None  # a constant is too large to spell out
    if values is None:
        return None
    size = _bytes_in(values)
    if max_bytes is None:
        return values if size <= _SMALL_BYTES or size <= _bytes_freed(sources) else None
    return values if size <= max_bytes else None


def _bytes_in(values: Sequence[Array]) -> int:
    total = 0
    for value in values:
        if value.dtype == object and value.size < _MAX_STRINGS_TO_MEASURE:
            total += sum(len(string) for string in value.flat)
        else:
            total += value.nbytes
    return total


def _bytes_freed(sources: Sequence[Known]) -> int:
    """Returns the size in the file of those of the constants that have no other consumer."""
    unshared = set()
    for source in sources:
        if all(len(link.node.consumers) == 1 for link in source.chain):
            unshared.add(source.constant)
    return sum(_stored_bytes(constant) for constant in unshared)


def _stored_bytes(constant: Node) -> int:
    return len(constant.deferred or b"") + constant.header.attr["value"].ByteSize()


def _can_replace(node: Node, values: Sequence[Any]) -> bool:
    """Only a first output can keep its name as a constant."""
    return not node.is_fed and not (len(values) > 1 and node.is_exposed)


def _replace(node: Node, values: Sequence[Any], recorded: Collection[Node]) -> None:
    """Makes a node the first of the values, and gives each other value a constant of its own."""
    graph = node.graph
    former_producers = node.producers
    first, *others = node.outputs
    siblings = []
    for tensor, value in zip(others, values[1:], strict=True):
        if tensor.consumers:
            name = graph.unique_name(f"{node.name}/{tensor.port}")
            sibling = graph.constant(value, tensor.dtype, name)
            graph.unchecked.redirect({tensor: sibling.output})
            siblings.append(sibling)
    with replacing(node):
        node.unchecked.become_constant(values[0], first.dtype)
    for sibling in siblings:
        sibling.controls = node.controls
    sweep(former_producers, spare=recorded)


@graph_pass(SHAPE_OPS)
def fold_shapes(graph: Graph, skip: Filter | None = None, trust_recorded: bool = False) -> int:
    """Replaces Shape, Size and Rank, and slices of them, by constants where they are known."""
    recorded = gradients.recorded_nodes(graph)
    folded = 0
    for node in graph.find(op=SHAPE_OPS | _SLICINGS):
        if node not in graph or (skip and skip(node)):
            continue
        values = _values_from_shapes(node, trust_recorded)
        if values and _can_replace(node, values):
            _replace(node, values, recorded)
            folded += 1
    return folded


def _values_from_shapes(node: Node, trust_recorded: bool) -> list[Any] | None:
    """Returns the outputs of a node where static shapes settle them."""
    slices_a_shape = node.op in _SLICINGS and node.input(0).node.op == "Shape"
    if not (slices_a_shape or node.op in SHAPE_OPS) or gradients.with_own_gradient([node]):
        return None
    analyses = node.graph.analyses
    known = analyses.shapes if trust_recorded else analyses.proven_shapes
    if slices_a_shape:
        sizes = known.integers_in(node.output)
        shape = known[node.output]
        if sizes is None or None in sizes or shapes.size(shape) is None:
            return None
        return [np.array(sizes, np.int64).reshape(np.array(shape, np.int64))]
    values = [
        _answer(output, known[x]) for x, output in zip(node.inputs, node.outputs, strict=True)
    ]
    return None if any(value is None for value in values) else values


def _answer(output: Tensor, shape: Shape) -> Any:
    """Returns what an op of `SHAPE_OPS` gives for an input of some shape, or None if unknown."""
    op = output.node.op
    dtype = output.dtype
    if shape is None or dtype is None:
        return None
    if op == "Rank":
        return len(shape)
    size = shapes.size(shape)
    if size is None or size >= _INT32_LIMIT:
        return None
    if op == "Size":
        return size
    sizes = np.array(shape, np.int64)
    if op in ("Shape", "ShapeN"):
        return sizes.astype(dtype.numpy)
    is_number = dtype.is_float or dtype.is_integer
    if not is_number or size * dtype.itemsize > _SMALL_BYTES:
        return None
    return np.full(sizes, 1 if op == "OnesLike" else 0, dtype.numpy)
