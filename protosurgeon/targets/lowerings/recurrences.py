"""Lowers the ops that run a recurrent cell, or a whole layer of them."""

from __future__ import annotations

from typing import Any, NamedTuple

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.passes.control_flow.unroll import MAX_ITERATIONS
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

_GATE_COUNT = 4


class _LstmStep(NamedTuple):
    """Holds the values of one time step, in the order of a BlockLSTM's outputs."""

    input_gate: Any
    cell: Any
    forget_gate: Any
    output_gate: Any
    candidate: Any
    activated_cell: Any
    hidden: Any


@rule(op("BlockLSTM", "BlockLSTMV2")("length", "x", "cell", "hidden", ...))
def unroll_block_lstm(root: Node, length: Tensor, x: Tensor, cell: Any, hidden: Any) -> Any:
    """Unrolls a BlockLSTM that runs over every time step of a sequence of static length."""
    step_count = x.shape[0] if x.shape else None
    if not step_count or step_count > MAX_ITERATIONS or constants.value_of(length) != step_count:
        return None
    rows = op.Unpack(x, num=step_count)
    steps = []
    for time in range(step_count):
        step = _lstm_step(root, rows[time], cell, hidden)
        steps.append(step)
        cell = step.cell
        hidden = step.hidden
    return tuple(op.Pack(*series) for series in zip(*steps, strict=True))


@rule(op.LSTMBlockCell("x", "cell", "hidden", ...))
def spell_out_lstm_cell(root: Node, x: Tensor, cell: Tensor, hidden: Tensor) -> Any:
    """Decomposes an LSTMBlockCell into a matrix product and elementwise ops."""
    return tuple(_lstm_step(root, x, cell, hidden))


@rule(op.GRUBlockCell("x", "hidden", "gate_weights", "weights", "gate_bias", "bias"))
def spell_out_gru_cell(
    x: Any, hidden: Any, gate_weights: Any, weights: Any, gate_bias: Any, bias: Any
) -> Any:
    """Decomposes a GRUBlockCell into matrix products and elementwise ops."""
    joined = op.BiasAdd(op.MatMul(op.ConcatV2(x, hidden, 1), gate_weights), gate_bias)
    gates = op.Split(1, op.Sigmoid(joined), num_split=2)
    reset = gates[0]
    update = gates[1]
    candidate = op.Tanh(op.BiasAdd(op.MatMul(op.ConcatV2(x, reset * hidden, 1), weights), bias))
    return reset, update, candidate, update * hidden + (1 - update) * candidate


def _lstm_step(lstm: Node, x: Any, cell: Any, hidden: Any) -> _LstmStep:
    *_, weights, input_peephole, forget_peephole, output_peephole, bias = lstm.inputs
    has_peepholes = lstm.attrs["use_peephole"]
    clip = lstm.attrs["cell_clip"]

    joined = op.BiasAdd(op.MatMul(op.ConcatV2(x, hidden, 1), weights), bias)
    split = op.Split(1, joined, num_split=_GATE_COUNT)
    gates = [split[port] for port in range(_GATE_COUNT)]
    if lstm.op == "BlockLSTMV2":
        input_gate, forget_gate, candidate, output_gate = gates
    else:
        input_gate, candidate, forget_gate, output_gate = gates
        forget_gate += lstm.attrs["forget_bias"]

    if has_peepholes:
        input_gate += op.Mul(cell, input_peephole)
        forget_gate += op.Mul(cell, forget_peephole)
    input_gate = op.Sigmoid(input_gate)
    forget_gate = op.Sigmoid(forget_gate)
    candidate = op.Tanh(candidate)

    cell = input_gate * candidate + forget_gate * cell
    if clip > 0:
        cell = op.Minimum(op.Maximum(cell, -clip), clip)

    if has_peepholes:
        output_gate += cell * output_peephole
    output_gate = op.Sigmoid(output_gate)
    activated_cell = op.Tanh(cell)
    hidden = output_gate * activated_cell
    return _LstmStep(input_gate, cell, forget_gate, output_gate, candidate, activated_cell, hidden)
