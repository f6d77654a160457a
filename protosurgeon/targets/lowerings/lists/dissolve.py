"""Replaces TensorLists by the tensors in them, where every index is a constant."""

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
from protosurgeon.targets.lowerings.lists.rows import Rows

_CONCATS = frozenset({"TensorListConcat", "TensorListConcatV2"})
_READS = _CONCATS | {"TensorListGather", "TensorListGetItem", "TensorListLength", "TensorListStack"}
_MAX_LENGTH = 10_000


class _UnknownError(Exception):
    """An index, a length or an earlier state of a list is not known."""


class _Row(NamedTuple):
    """One row of a tensor."""

    whole: Tensor
    position: int


class _Piece(NamedTuple):
    """One of the pieces that a TensorListSplit makes."""

    split: Node
    position: int


_Items: TypeAlias = list[Tensor | _Row | _Piece | None]
"""The elements of a list, with None for one that is not written yet."""


@graph_pass(_READS)
def dissolve_lists(graph: Graph) -> int:
    """Reads each element of a TensorList from where it was written."""
    lists = _Lists()
    dissolved = 0
    for node in walks.topological(graph.find(op=_READS)):
        if "TensorList" not in node.op or frames_of(node):
            continue
        with suppress(_UnknownError):
            if node.op in _READS:
                lists.read(node)
                dissolved += 1
            else:
                lists.write(node)
    return dissolved


class _Lists:
    """Follows the contents of the lists of a graph, from one write to the next."""

    def __init__(self) -> None:
        self._contents: dict[Tensor, _Items] = {}
        self._parts: dict[Tensor, Node] = {}
        """For a tensor or a split list, the node that takes it apart."""

    def write(self, node: Node) -> None:
        """Notes the contents of the list that a node gives."""
        self._contents[node.output] = self._contents_after(node)

    def read(self, node: Node) -> None:
        """Replaces a read by what it would give."""
        items = self._items(node.input(0))
        if node.op == "TensorListLength":
            with replacing(node):
                node.unchecked.become_constant(len(items))
            return
        if node.op in ("TensorListGetItem", "TensorListGather"):
            indices = _integers(node.input(1))
        else:
            indices = list(range(len(items)))
        chosen = [items[index] if 0 <= index < len(items) else None for index in indices]
        written = [item for item in chosen if item is not None]
        if not written or len(written) < len(chosen):
            raise _UnknownError  # an empty result or an unwritten element would need a shape
        tensors = [self._tensor(item) for item in written]
        with replacing(node):
            if node.op in _CONCATS:
                node.unchecked.become("IdentityN", _concatenated(node, tensors))
            else:
                op = "Identity" if node.op == "TensorListGetItem" else "Pack"
                node.unchecked.become(op, tensors)

    def _contents_after(self, node: Node) -> _Items:
        match node.op, node.inputs:
            case "EmptyTensorList", _:
                return []
            case "TensorListReserve", (_, length):
                return [None] * _checked_length(_integer(length))
            case "TensorListFromTensor", (whole, _):
                return [_Row(whole, row) for row in range(_checked_length(_row_count(whole)))]
            case "TensorListSplit", (_, _, lengths):
                count = _checked_length(_row_count(lengths))
                return [_Piece(node, position) for position in range(count)]
            case "TensorListPushBack", (before, item):
                return [*self._items(before), item]
            case "TensorListSetItem", (before, index, item):
                return _overwritten(self._items(before), {_integer(index): item})
            case "TensorListScatterIntoExistingList", (before, whole, indices):
                rows = {index: _Row(whole, row) for row, index in enumerate(_integers(indices))}
                return _overwritten(self._items(before), rows)
        raise _UnknownError

    def _items(self, tensor: Tensor) -> _Items:
        items = self._contents.get(walks.origin(tensor))
        if items is None:
            raise _UnknownError
        return items

    def _tensor(self, item: Tensor | _Row | _Piece) -> Tensor:
        """Returns one element, and adds the node that takes it out of its tensor if need be."""
        if isinstance(item, _Piece):
            return Tensor(self._pieces(item.split), item.position)
        if not isinstance(item, _Row):
            return item
        whole, row = item
        graph = whole.node.graph
        count = _row_count(whole)
        if count is None or row >= count:
            return graph.add_under(whole.node, "GatherV2", whole, row, 0, name="row").output
        if whole not in self._parts:
            unpack = graph.add_under(whole.node, "Unpack", whole, num=count, name="rows")
            self._parts[whole] = unpack
        return Tensor(self._parts[whole], row)

    def _pieces(self, split: Node) -> Node:
        if split.output not in self._parts:
            whole, _, lengths = split.inputs
            count = _row_count(lengths)
            sizes = split.graph.add_under(split, "Cast", lengths, DstT="int32")
            pieces = split.graph.add_under(split, "SplitV", whole, sizes, 0, num_split=count)
            self._parts[split.output] = pieces
        return self._parts[split.output]


def _concatenated(node: Node, tensors: list[Tensor]) -> list[Tensor]:
    """Returns the outputs of a concatenation: the joined elements, and the length of each."""
    rows = Rows(node, node.attrs["element_dtype"])
    joined = rows.join(*tensors) if len(tensors) > 1 else tensors[0]
    lengths = rows.add("Pack", *(rows.count(tensor) for tensor in tensors))
    return [joined, rows.add("Cast", lengths, DstT="int64")]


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
    """Returns a copy of a list's contents with some elements set, and as long as that needs."""
    length = _checked_length(max(written, default=-1) + 1)
    result = items + [None] * (length - len(items))
    for index, item in written.items():
        result[_checked_length(index)] = item
    return result
