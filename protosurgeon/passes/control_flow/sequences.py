"""Replaces TensorLists and TensorArrays by the tensors in them, where every index is a constant."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.pipeline import graph_pass

_LENGTH_READS = frozenset({"TensorListLength", "TensorArraySizeV3"})
_ITEM_READS = frozenset({"TensorListGetItem", "TensorArrayReadV3"})
_READS = _LENGTH_READS | _ITEM_READS | {"TensorListStack", "TensorArrayGatherV3"}
_MAX_LENGTH = 10_000


class _UnknownError(Exception):
    """An index, a length or an earlier state of a sequence is not known."""


class _Row(NamedTuple):
    """One row of a tensor."""

    whole: Tensor
    position: int


_Items: TypeAlias = list[Tensor | _Row | None]
"""The elements of a sequence, with None for one that is not written yet."""


@graph_pass(_READS)
def dissolve_sequences(graph: Graph) -> int:
    """Reads each element of a TensorList or a TensorArray from where it was written."""
    sequences = _Sequences()
    dissolved = 0
    for node in walks.topological(graph.find(op=_READS)):
        if not _is_sequence_op(node) or frames_of(node):
            continue
        with suppress(_UnknownError):
            if node.op in _READS:
                sequences.read(node)
                dissolved += 1
            else:
                sequences.write(node)
    return dissolved


class _Sequences:
    """Follows the contents of the sequences of a graph, from one write to the next."""

    def __init__(self) -> None:
        self._contents: dict[Tensor, _Items] = {}
        """The contents by the list itself, or by an array's flow."""
        self._unpacked: dict[Tensor, Node] = {}

    def write(self, node: Node) -> None:
        """Notes the contents of the sequence that a node gives."""
        self._contents[node.outputs[-1]] = self._contents_after(node)

    def read(self, node: Node) -> None:
        """Replaces a read by what it would give."""
        inputs = node.inputs
        items = self._items(inputs[0] if node.op.startswith("TensorList") else inputs[-1])
        if node.op in _LENGTH_READS:
            with replacing(node, after_effects=False):
                node.unchecked.become_constant(len(items))
            return
        if node.op == "TensorListStack":
            indices = list(range(len(items)))
        else:
            indices = _integers(inputs[1])
        if not indices:
            raise _UnknownError  # an empty result would need the shape of an element
        tensors = [self._tensor(items, index) for index in indices]
        # The writes to an array count as side effects, and they are just what this does away with.
        with replacing(node, after_effects=False):
            node.unchecked.become("Identity" if node.op in _ITEM_READS else "Pack", tensors)

    def _contents_after(self, node: Node) -> _Items:
        match node.op, node.inputs:
            case "EmptyTensorList", _:
                return []
            case (("TensorListReserve" | "TensorArrayV3"), (*_, length)):
                return [None] * _checked_length(_integer(length))
            case "TensorListFromTensor", (whole, _):
                return [_Row(whole, row) for row in range(_checked_length(_row_count(whole)))]
            case "TensorListPushBack", (sequence, item):
                return [*self._items(sequence), item]
            case ("TensorListSetItem", (sequence, index, item)) | (
                "TensorArrayWriteV3",
                (_, index, item, sequence),
            ):
                return _overwritten(self._items(sequence), {_integer(index): item})
            case "TensorArrayScatterV3", (_, indices, whole, sequence):
                rows = {index: _Row(whole, row) for row, index in enumerate(_integers(indices))}
                return _overwritten(self._items(sequence), rows)
        raise _UnknownError

    def _items(self, sequence: Tensor) -> _Items:
        items = self._contents.get(walks.origin(sequence))
        if items is None:
            raise _UnknownError
        return items

    def _tensor(self, items: _Items, index: int) -> Tensor:
        """Returns one element, and adds the node that takes it out of its tensor if it is a row."""
        item = items[index] if 0 <= index < len(items) else None
        if item is None:
            raise _UnknownError
        if isinstance(item, Tensor):
            return item
        whole, row = item
        graph = whole.node.graph
        count = _row_count(whole)
        if count is None:
            return graph.add_under(whole.node, "GatherV2", whole, row, 0, name="row").output
        if row >= count:
            raise _UnknownError
        if whole not in self._unpacked:
            unpack = graph.add_under(whole.node, "Unpack", whole, num=count, name="rows")
            self._unpacked[whole] = unpack
        return Tensor(self._unpacked[whole], row)


def _is_sequence_op(node: Node) -> bool:
    if node.op.startswith("TensorArray") and node.op != "TensorArrayV3":
        # The array of a gradient shares the flow of another, so it is told by its handle.
        return bool(node.inputs) and walks.origin(node.input(0)).node.op == "TensorArrayV3"
    return node.op.startswith(("TensorList", "TensorArray", "EmptyTensorList"))


def _row_count(tensor: Tensor) -> int | None:
    shape = tensor.shape
    return shape[0] if shape else None


def _integers(tensor: Tensor) -> list[int]:
    value = evaluate(tensor)
    if value is None:
        raise _UnknownError
    return [int(number) for number in value.flat]


def _integer(tensor: Tensor) -> int:
    numbers = _integers(tensor)
    if len(numbers) != 1:
        raise _UnknownError
    return numbers[0]


def _checked_length(length: int | None) -> int:
    if length is None or not 0 <= length <= _MAX_LENGTH:
        raise _UnknownError
    return length


def _overwritten(items: _Items, written: Mapping[int, Any]) -> _Items:
    """Returns a copy of a sequence's contents with some elements set, and as long as that needs."""
    length = _checked_length(max(written, default=-1) + 1)
    result = items + [None] * (length - len(items))
    for index, item in written.items():
        result[_checked_length(index)] = item
    return result
