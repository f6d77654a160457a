"""Maps the loops that are recurrent layers onto LSTM and GRU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps
from protosurgeon.targets.recognition.cells import Cell
from protosurgeon.targets.recognition.layers import read_layer


class _Results(NamedTuple):
    outputs: Value
    """The hidden state of each step, of shape [time, batch, units]."""
    states: Sequence[Value]
    """The last states, each of shape [1, batch, units]."""
    last_output: Value
    """The last hidden state, or zeros where there is no step."""


@maps(*sorted(kinds.WHILES), first=True)
def recurrent_layer(onnx: Builder, node: Node, *initial: Value) -> list[Value]:
    layer = read_layer(node)
    if layer is None:
        raise UnmappableError("is not an LSTM or a GRU")
    cell = layer.cell
    x = initial[layer.sequence]
    states = [onnx.unsqueeze(initial[state.index_in_loop], [0]) for state in cell.states]
    if x.size(0) and x.size(1):
        results = _run(onnx, cell, x, states)
    else:
        results = _run_even_if_empty(onnx, cell, x, states)

    outputs = list(initial)
    for state, last in zip(cell.states, results.states, strict=True):
        outputs[state.index_in_loop] = onnx.squeeze(last, [0])
    for index in layer.stacks:
        outputs[index] = results.outputs
    for index in layer.last_outputs:
        outputs[index] = results.last_output
    for index in layer.counters:
        step_count = onnx.op("Gather", onnx.op("Shape", x), onnx.constant(0))
        outputs[index] = onnx.cast(step_count, initial[index].dtype)
    return outputs


def _run(onnx: Builder, cell: Cell, x: Value, states: Sequence[Value]) -> _Results:
    bias = np.concatenate([cell.bias, cell.recurrent_bias])
    weights = [cell.kernel.T, cell.recurrent_kernel.T, bias]
    inputs = [x, *(onnx.constant([array], "float32") for array in weights), None, *states]
    if cell.peepholes is not None:
        inputs.append(onnx.constant([cell.peepholes], "float32"))
    units = len(cell.recurrent_kernel)
    outputs, *last = onnx.add(
        cell.kind,
        inputs,
        ["float32"] * (1 + len(states)),
        hidden_size=units,
        linear_before_reset=1 if cell.resets_after_product else None,
    )
    outputs.shape = (x.size(0), 1, x.size(1), units)
    for state in last:
        state.shape = (1, x.size(1), units)
    return _Results(onnx.squeeze(outputs, [1]), last, last[0])


def _run_even_if_empty(onnx: Builder, cell: Cell, x: Value, states: Sequence[Value]) -> _Results:
    """Pads an empty input, on which onnxruntime would end its process, and cuts the results."""
    sizes = onnx.op("Shape", x)
    missing = onnx.cast(onnx.op("Equal", sizes, 0), "int64")
    pads = onnx.op("Concat", [0, 0, 0], missing, axis=0)
    batch_pads = onnx.op("Mul", pads, [0, 0, 0, 0, 1, 0])
    padded_states = [onnx.op("Pad", state, pads=batch_pads) for state in states]
    results = _run(onnx, cell, onnx.op("Pad", x, pads=pads), padded_states)

    time_and_batch = onnx.op("Slice", sizes, starts=[0], ends=[2], axes=[0])
    batch = onnx.op("Slice", sizes, starts=[1], ends=[2], axes=[0])
    has_steps = onnx.op("Greater", onnx.op("Gather", sizes, onnx.constant(0)), 0)
    outputs = onnx.op("Slice", results.outputs, starts=[0, 0], ends=time_and_batch, axes=[0, 1])
    last = [onnx.op("Slice", one, starts=[0], ends=batch, axes=[1]) for one in results.states]
    return _Results(
        outputs,
        [onnx.op("Where", has_steps, *pair) for pair in zip(last, states, strict=True)],
        onnx.op("Where", has_steps, last[0], 0.0),
    )
