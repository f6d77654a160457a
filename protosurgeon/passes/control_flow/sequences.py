"""Replaces TensorLists and TensorArrays by the tensors in them, where every index is a constant."""

from __future__ import annotations

from typing import Any, TypeAlias

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.pipeline import graph_pass

SEQUENCE_READS = (
    "TensorListGetItem",
    "TensorListStack",
    "TensorListLength",
    "TensorArrayReadV3",
    "TensorArrayGatherV3",
    "TensorArraySizeV3",
)

_MAX_LENGTH = 10_000

Row: TypeAlias = tuple[Tensor, int]
Items: TypeAlias = list[Tensor | Row | None]
"""Each is a tensor, a row of one, or not written yet."""


@graph_pass(SEQUENCE_READS)
def dissolve_sequences(graph: Graph) -> int:
    """Reads each element from where it was written."""
    return _Sequences(graph).dissolve()


class _Sequences:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._shapes = graph, graph.analyses.shapes
        self._items: dict[Tensor, Items] = {}
        """By the list itself, or by an array's flow."""
        self._rows: dict[Tensor, Node] = {}

    def dissolve(self) -> int:
        dissolved = 0
        for node in walks.topological(self._graph.find(op=SEQUENCE_READS)):
            if _is_sequence_op(node) and not frames_of(node):
                try:
                    if node.op in SEQUENCE_READS:
                        with replacing(node):
                            dissolved += self._read(node)
                    else:
                        self._write(node)
                except (LookupError, TypeError):
                    continue  # an index, a length or an earlier state is not known
        return dissolved

    def _write(self, node: Node) -> None:
        inputs = node.inputs
        match node.op:
            case "EmptyTensorList":
                items: Items = []
            case "TensorListReserve" | "TensorArrayV3":
                items = [None] * _length(_number(inputs[-1]))
            case "TensorListFromTensor":
                items = [
                    (inputs[0], row) for row in range(_length((self._shapes[inputs[0]] or ())[0]))
                ]
            case "TensorListPushBack":
                items = [*self._of(inputs[0]), inputs[1]]
            case "TensorListSetItem":
                items = _with(self._of(inputs[0]), {_number(inputs[1]): inputs[2]})
            case "TensorArrayWriteV3":
                items = _with(self._of(inputs[3]), {_number(inputs[1]): inputs[2]})
            case "TensorArrayScatterV3":
                items = _with(
                    self._of(inputs[3]),
                    {index: (inputs[2], row) for row, index in enumerate(_number(inputs[1]))},
                )
            case _:
                return
        self._items[node.outputs[-1]] = items

    def _read(self, node: Node) -> bool:
        inputs = node.inputs
        items = self._of(inputs[0] if node.op.startswith("TensorList") else inputs[-1])
        if node.op in ("TensorListLength", "TensorArraySizeV3"):
            node.unchecked.become_constant(len(items))
        elif node.op in ("TensorListGetItem", "TensorArrayReadV3"):
            node.unchecked.become("Identity", [self._tensor(items[_number(inputs[1])])])
        else:
            indices = range(len(items)) if node.op == "TensorListStack" else _number(inputs[1])
            if not indices:
                return False
            node.unchecked.become("Pack", [self._tensor(items[index]) for index in indices])
        return True

    def _of(self, sequence: Tensor) -> Items:
        return self._items[walks.origin(sequence)]

    def _tensor(self, item: Tensor | Row | None) -> Tensor:
        if item is None:
            raise LookupError
        if isinstance(item, Tensor):
            return item
        graph, (whole, row) = self._graph, item
        length = (self._shapes[whole] or (None,))[0]
        if length is None:
            return graph.add_under(whole.node, "GatherV2", whole, row, 0, name="row").output
        if whole not in self._rows:
            self._rows[whole] = graph.add_under(
                whole.node, "Unpack", whole, num=length, name="rows"
            )
        return self._rows[whole].outputs[row]


def _is_sequence_op(node: Node) -> bool:
    if node.op.startswith("TensorArray") and node.op != "TensorArrayV3":
        return (
            walks.origin(node.inputs[0]).node.op == "TensorArrayV3"
        )  # a gradient's array shares the flow
    return node.op.startswith(("TensorList", "TensorArray", "EmptyTensorList"))


def _number(tensor: Tensor) -> Any:
    value = evaluate(tensor)
    if value is None:
        raise LookupError
    return value.tolist()


def _length(length: Any) -> int:
    if not 0 <= length <= _MAX_LENGTH:
        raise LookupError
    return int(length)


def _with(items: Items, written: dict[int, Tensor | Row]) -> Items:
    items = items + [None] * (_length(max(written, default=0) + 1) - len(items))
    for index, item in written.items():
        items[_length(index)] = item
    return items
