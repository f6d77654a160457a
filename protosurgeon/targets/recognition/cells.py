"""Tells whether one step of a loop is an LSTM cell or a GRU cell, and collects its weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.targets.recognition.gates import Gate, Gates, operands


class State(NamedTuple):
    """A variable of a loop, as its body sees it."""

    index_in_loop: int
    before: Tensor
    after: Tensor


class Cell(NamedTuple):
    """A recurrent cell. Its weights have a column for each unit of each gate, in ONNX's order."""

    kind: str
    """The name of ONNX's op: LSTM or GRU."""
    states: Sequence[State]
    """The hidden state and, for an LSTM, the cell state."""
    kernel: Array
    recurrent_kernel: Array
    bias: Array
    recurrent_bias: Array
    peepholes: Array | None = None
    resets_after_product: bool = False


def read_lstm(gates: Gates, x: Tensor, hidden: State, cell: State) -> Cell | None:
    """Matches `c = f * c + i * g` and `h = o * tanh(c)`."""
    output_gate = _output_gate(gates, hidden, cell)
    for kept, added in operands(cell.after, *kinds.ADDITIONS):
        forget_gate = _gate_on(gates, kept, cell.before)
        for first, second in operands(added, "Mul"):
            input_gate = gates.get(first, "Sigmoid")
            candidate = gates.get(second, "Tanh")
            if input_gate and output_gate and forget_gate and candidate:
                ordered = [input_gate, output_gate, forget_gate, candidate]
                return _lstm(ordered, x, hidden, cell)
    return None


def _output_gate(gates: Gates, hidden: State, cell: State) -> Gate | None:
    for gate, activated in operands(hidden.after, "Mul"):
        if activated.node.op == "Tanh" and walks.origin(activated.node.input(0)) == cell.after:
            return gates.get(gate, "Sigmoid")
    return None


def _gate_on(gates: Gates, product: Tensor, gated: Tensor) -> Gate | None:
    """Returns the gate in `sigmoid(...) * gated`."""
    for gate, other in operands(product, "Mul"):
        if other == gated:
            return gates.get(gate, "Sigmoid")
    return None


def _lstm(ordered: Sequence[Gate], x: Tensor, hidden: State, cell: State) -> Cell | None:
    if any(gate.kernels.keys() != {x, hidden.before} for gate in ordered):
        return None
    if any(gate.kernels[hidden.before].shape != (gate.width, gate.width) for gate in ordered):
        return None
    peepholes = None
    if any(gate.scales for gate in ordered):
        seen = [[cell.before], [cell.after], [cell.before], []]
        if [list(gate.scales) for gate in ordered] != seen:
            return None
        peepholes = np.concatenate([scale for gate in ordered for scale in gate.scales.values()])
    bias = np.concatenate([gate.bias for gate in ordered])
    kernel = np.hstack([gate.kernels[x] for gate in ordered])
    recurrent_kernel = np.hstack([gate.kernels[hidden.before] for gate in ordered])
    states = [hidden, cell]
    return Cell("LSTM", states, kernel, recurrent_kernel, bias, np.zeros_like(bias), peepholes)


class _Candidate(NamedTuple):
    """The parts of the sum in a GRU's candidate, and the gate that resets the recurrent one."""

    from_input: Gate
    from_state: Gate
    reset_gate: Gate
    resets_after_product: bool


def read_gru(gates: Gates, x: Tensor, hidden: State) -> Cell | None:
    """Matches `h = z * h + (1 - z) * tanh(...)`, with the reset before or after the product."""
    for kept, added in operands(hidden.after, *kinds.ADDITIONS):
        for complement, activated in operands(added, "Mul"):
            if complement.node.op != "Sub" or activated.node.op != "Tanh":
                continue
            minuend, update = (walks.origin(tensor) for tensor in complement.node.inputs)
            update_gate = gates.get(update, "Sigmoid")
            is_blend = (update, hidden.before) in operands(kept, "Mul")
            one = gates.constant(minuend)
            candidate = next(_candidates(gates, activated.node.input(0), x, hidden.before), None)
            if update_gate and candidate and is_blend and one is not None and one.tolist() == 1:
                return _gru(update_gate, candidate, x, hidden)
    return None


def _candidates(gates: Gates, total: Tensor, x: Tensor, hidden: Tensor) -> Iterator[_Candidate]:
    whole = gates.get(total, None)
    if whole and x in whole.kernels and len(whole.kernels) == 2 and not whole.scales:
        (product,) = whole.kernels.keys() - {x}
        if reset_gate := _gate_on(gates, product, hidden):
            from_state = Gate(np.zeros_like(whole.bias), {hidden: whole.kernels[product]})
            yield _Candidate(Gate(whole.bias, {x: whole.kernels[x]}), from_state, reset_gate, False)
    for first, second in operands(total, *kinds.ADDITIONS):
        from_input = gates.get(first, None)
        for reset, product in operands(second, "Mul"):
            reset_gate = gates.get(reset, "Sigmoid")
            recurrent = gates.get(product, None)
            if from_input and reset_gate and recurrent:
                yield _Candidate(from_input, recurrent, reset_gate, True)


def _gru(update_gate: Gate, candidate: _Candidate, x: Tensor, hidden: State) -> Cell | None:
    from_input, from_state, reset_gate, resets_after_product = candidate
    parts = [update_gate, reset_gate, from_input, from_state]
    reads = [{x, hidden.before}, {x, hidden.before}, {x}, {hidden.before}]
    if [set(gate.kernels) for gate in parts] != reads or any(gate.scales for gate in parts):
        return None
    units = len(from_state.kernels[hidden.before])
    if any(gate.width != units for gate in parts):
        return None
    on_input = [update_gate, reset_gate, from_input]
    on_state = [update_gate, reset_gate, from_state]
    zeros = np.zeros_like(from_state.bias)
    return Cell(
        "GRU",
        [hidden],
        kernel=np.hstack([gate.kernels[x] for gate in on_input]),
        recurrent_kernel=np.hstack([gate.kernels[hidden.before] for gate in on_state]),
        bias=np.concatenate([gate.bias for gate in on_input]),
        recurrent_bias=np.concatenate([zeros, zeros, from_state.bias]),
        resets_after_product=resets_after_product,
    )
