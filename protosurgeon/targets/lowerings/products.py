"""Batched matrix products, and Einsum."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule

_BROADCASTING = op("BatchMatMulV2", "BatchMatMulV3")
_ANY = op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def _is_real(dtype: str) -> bool:
    return not dtype.startswith("complex")


def _ints(*values: int) -> Any:
    return np.array(values, np.int32)


@rule(_ANY("a", "b", adj_x=False, where=lambda node: _is_real(node.output.dtype or "")))
def product_with_a_matrix(root: Node, a: Tensor, b: Tensor) -> Any:
    """All rows of all batches go through one MatMul."""
    if b.shape is None or len(b.shape) != 2 or None in b.shape:
        return None
    depth, width = b.shape[::-1] if root.attrs["adj_y"] else b.shape
    product = op.MatMul(op.Reshape(a, _ints(-1, depth or 0)), b, transpose_b=root.attrs["adj_y"])
    leading = op.StridedSlice(op.Shape(a), _ints(0), _ints(-1), _ints(1))
    return op.Reshape(product, op.ConcatV2(leading, _ints(width or 0), 0))


@rule(_BROADCASTING("a", "b"))
def older_batch_product(root: Node, a: Tensor, b: Tensor) -> Any:
    """BatchMatMul does not broadcast, so unless the batches are known to agree, zeros stretch both."""
    adjoints = {key: root.attrs[key] for key in ("adj_x", "adj_y")}
    if (
        a.shape
        and b.shape
        and a.shape[:-2] == b.shape[:-2]
        and shapes.size(a.shape[:-2]) is not None
    ):
        return op.BatchMatMul(a, b, **adjoints)
    corners = (
        op.StridedSlice(x, _ints(0, 0, 0), _ints(0, 1, 1), _ints(1, 1, 1), ellipsis_mask=1)
        for x in (a, b)
    )
    zeros = op.AddV2(*map(op.ZerosLike, corners))
    return op.BatchMatMul(zeros + a, zeros + b, **adjoints)


@rule(op.BatchMatMul("a", "b", T=_is_real))
def product_as_sum(root: Node, a: Tensor, b: Tensor) -> Any:
    """For runtimes with no batched product at all. It needs memory for every term."""
    if root.attrs["adj_x"]:
        return (
            None if root.attrs["adj_y"] else op.Sum(op.ExpandDims(a, -1) * op.ExpandDims(b, -2), -3)
        )
    if root.attrs["adj_y"]:
        return op.Sum(op.ExpandDims(a, -2) * op.ExpandDims(b, -3), -1)
    return op.Sum(op.ExpandDims(a, -1) * op.ExpandDims(b, -3), -2)


@rule(op.Einsum("a") | op.Einsum("a", "b"))
def einsum(root: Node) -> Any:
    """Sums away what only one operand has, and makes the rest one batched product."""
    parsed = _labels(root.attrs["equation"], [tensor.shape for tensor in root.inputs])
    if parsed is None:
        return None
    *labels, output = parsed
    operands = []
    for index, (tensor, own) in enumerate(zip(root.inputs, labels, strict=True)):
        needed = "".join([output, *labels[:index], *labels[index + 1 :]])
        summed = [axis for axis, label in enumerate(own) if label not in needed]
        operands.append(
            (op.Sum(tensor, _ints(*summed)) if summed else tensor, [c for c in own if c in needed])
        )
    if len(operands) == 1:
        return _arranged(*operands[0], list(output))
    (a, of_a), (b, of_b) = operands
    batch = [label for label in of_a if label in of_b and label in output]
    inner = [label for label in of_a if label in of_b and label not in output]
    rows, columns = (
        [label for label in own if label not in other]
        for own, other in ((of_a, of_b), (of_b, of_a))
    )
    shape_a, shape_b = op.Shape(a), op.Shape(b)

    def sizes(shape: Any, own: list[str], group: list[str]) -> Any:
        return op.Gather(shape, _ints(*map(own.index, group)))

    def folded(x: Any, shape: Any, own: list[str], *groups: list[str]) -> Any:
        flat = [
            op.Prod(sizes(shape, own, group), _ints(0)) if group else 1
            for group in groups
            if group or group is not batch
        ]
        return op.Reshape(
            _arranged(x, own, [label for group in groups for label in group]), op.Pack(*flat)
        )

    multiply = op.BatchMatMul if batch else op.MatMul
    product = multiply(
        folded(a, shape_a, of_a, batch, rows, inner),
        folded(b, shape_b, of_b, batch, inner, columns),
    )
    unfolded = op.Reshape(
        product, op.ConcatV2(sizes(shape_a, of_a, batch + rows), sizes(shape_b, of_b, columns), 0)
    )
    return _arranged(unfolded, batch + rows + columns, list(output))


def _arranged(x: Any, labels: list[str], wanted: list[str]) -> Any:
    return x if labels == wanted else op.Transpose(x, _ints(*map(labels.index, wanted)))


def _labels(equation: str, operands: list[shapes.Shape]) -> list[str] | None:
    """Those of each operand and of the output, with `...` spelled out. None for diagonals and broadcasts."""
    left, _, output = equation.replace(" ", "").partition("->")
    spare, labels, widest = [c for c in string.ascii_letters if c not in equation], [], ""
    for own, shape in zip(left.split(","), operands, strict=True):
        if "..." in own:
            if shape is None:
                return None
            hidden = "".join(spare[: len(shape) - len(own) + 3])[::-1]
            own, widest = own.replace("...", hidden), max(widest, hidden, key=len)
        labels.append(own)
    sizes = [
        dict(zip(own, shape or (), strict=False))
        for own, shape in zip(labels, operands, strict=True)
    ]
    stretches = any(
        len({own.get(label) == 1 for own in sizes if label in own}) > 1 for label in widest
    )
    return (
        None
        if stretches or any(len(set(own)) < len(own) for own in labels)
        else [*labels, output.replace("...", widest)]
    )


@rule(op.Cumsum("x", const("axis"), T="int32"))
def cumsum_by_masking(root: Node, x: Tensor, axis: Any) -> Any:
    """Keras makes causal masks this way. Only for integers, since a mask would spread an infinity."""
    if not x.shape or not (length := x.shape[(axis := int(axis) % len(x.shape))]):
        return None
    earlier = np.triu(np.ones((length, length), np.int32), int(root.attrs["exclusive"]))
    mask = (earlier.T if root.attrs["reverse"] else earlier).reshape(
        length, length, *[1] * (len(x.shape) - axis - 1)
    )
    return op.Sum(op.ExpandDims(x, axis + 1) * mask, axis)
