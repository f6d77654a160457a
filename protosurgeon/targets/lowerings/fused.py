"""Ops that do the work of many: fused LSTMs, and the two halves of a partitioned lookup."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.passes.control_flow.unroll import MAX_ITERATIONS
from protosurgeon.rewrite.patterns import capture, op
from protosurgeon.rewrite.rules import rule


@rule(op("BlockLSTM", "BlockLSTMV2")(...))
def unroll_block_lstm(root: Node) -> Any:
    length, x, c, h, weights, peep_in, peep_forget, peep_out, bias = root.inputs
    steps, attrs = (x.shape or (None,))[0], root.attrs
    if not steps or steps > MAX_ITERATIONS or constants.value_of(length) != steps:
        return None
    cell: Any = c
    hidden: Any = h
    rows, results = op.Unpack(x, num=steps), []
    for step in range(steps):
        gates = op.Split(
            1, op.BiasAdd(op.MatMul(op.ConcatV2(rows[step], hidden, 1), weights), bias), num_split=4
        )
        entry, candidate, forget, out = (
            gates[i] for i in ((0, 1, 2, 3) if root.op == "BlockLSTM" else (0, 2, 1, 3))
        )
        forget += attrs.get("forget_bias", 0)
        if attrs["use_peephole"]:
            entry, forget = entry + op.Mul(cell, peep_in), forget + op.Mul(cell, peep_forget)
        entry, candidate, forget = op.Sigmoid(entry), op.Tanh(candidate), op.Sigmoid(forget)
        cell = entry * candidate + forget * cell
        if attrs["cell_clip"] > 0:
            cell = op.Minimum(op.Maximum(cell, -attrs["cell_clip"]), attrs["cell_clip"])
        out, squashed = (
            op.Sigmoid(out + cell * peep_out if attrs["use_peephole"] else out),
            op.Tanh(cell),
        )
        hidden = out * squashed
        results.append((entry, cell, forget, out, candidate, squashed, hidden))
    return tuple(op.Pack(*series) for series in zip(*results, strict=True))


def _is_vector(tensor: Tensor) -> bool:
    return len(tensor.shape or ()) == 1


@rule(op.DynamicPartition("x", capture("parts", _is_vector)))
def partition_by_gathering(root: Node, x: Tensor, parts: Tensor) -> Any:
    places = (
        op.Reshape(op.Where(op.Equal(parts, part)), [-1])
        for part in range(root.attrs["num_partitions"])
    )
    return tuple(op.GatherV2(x, op.Cast(own, DstT="int32"), 0) for own in places)


@rule(op("DynamicStitch", "ParallelDynamicStitch")(...))
def stitch_by_gathering(root: Node) -> Any:
    """Where the indices are all the parts of one range, as in an embedding lookup, they only need sorting."""
    indices, data = root.inputs[: root.attrs["N"]], root.inputs[root.attrs["N"] :]
    partition = indices[0].node
    if partition.op != "DynamicPartition" or indices != partition.outputs:
        return None
    whole = partition.inputs[0]
    values = constants.value_of(whole)
    is_counting = whole.node.op == "Range" and [
        constants.value_of(t) for t in whole.node.inputs[::2]
    ] == [0, 1]
    if not (is_counting or (values is not None and np.array_equal(values, np.arange(values.size)))):
        return None
    order = op.TopKV2(-op.Cast(op.ConcatV2(*indices, 0), DstT="float32"), op.Size(whole))[1]
    return op.GatherV2(op.ConcatV2(*data, 0), order, 0)
