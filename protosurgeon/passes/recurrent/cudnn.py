"""Rewrites CudnnRNN, which has a kernel only on a GPU, as loops of ordinary ops.

Its parameters are one flat tensor. That holds, for each layer and direction, the input kernels of
all gates and then their recurrent kernels, each with a row for each unit. The biases follow in
the same order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.passes.control_flow.arguments import annotate_arguments
from protosurgeon.passes.control_flow.outline import Scope
from protosurgeon.passes.recurrent.scan import Step, scan
from protosurgeon.rewrite.pipeline import graph_pass

CUDNN_RNNS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")

_GATE_COUNTS = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
_RESULT_COUNT = 3
"""The further outputs are scratch space for the gradient."""


class _Sizes(NamedTuple):
    features: int
    units: int
    layers: int
    directions: int


class _Parameters(NamedTuple):
    """The weights of one layer in one direction, with a column for each unit of each gate."""

    kernel: Tensor
    recurrent_kernel: Tensor
    bias: Tensor
    recurrent_bias: Tensor


@graph_pass(CUDNN_RNNS)
def cudnn_as_loops(graph: Graph) -> int:
    """Turns each CudnnRNN of known sizes into a While for each layer and direction."""
    changed = 0
    for node in graph.find(op=CUDNN_RNNS, where=_is_plain):
        sizes = _sizes_of(node)
        if sizes is None or (sizes.layers > 1 and _drops_out(node)):
            continue
        with replacing(node):
            node.unchecked.become("IdentityN", _results_of(node, sizes))
        changed += 1
    return changed


def spell_out_cudnn(graph: Graph) -> int:
    """Turns each CudnnRNN into loops, in functions too. It opens none unless there is one."""
    if not cudnn_names(graph):
        return 0
    annotate_arguments(graph)
    return cudnn_as_loops.run_everywhere(graph)


def cudnn_names(graph: Graph) -> list[str]:
    """Returns the names of the CudnnRNN nodes in a graph and in the functions that it calls."""
    protos = graph.library.with_callees(node.header for node in graph)
    return [proto.name for proto in protos if proto.op in CUDNN_RNNS]


def _is_plain(node: Node) -> bool:
    is_differentiated = any(tensor.consumers for tensor in node.outputs[_RESULT_COUNT:])
    has_projection = node.attrs.get("num_proj", 0)
    return node.attrs["input_mode"] == "linear_input" and not (is_differentiated or has_projection)


def _drops_out(node: Node) -> bool:
    return bool(node.attrs["is_training"] and node.attrs["dropout"])


def _is_time_major(node: Node) -> bool:
    return bool(node.attrs.get("time_major", True))


def _sizes_of(node: Node) -> _Sizes | None:
    x = node.input(0).shape
    hidden = node.input(1).shape
    if not x or not hidden:
        return None
    state_count = hidden[0] if _is_time_major(node) else hidden[1]
    if x[-1] is None or hidden[-1] is None or state_count is None:
        return None
    directions = 2 if node.attrs["direction"] == "bidirectional" else 1
    return _Sizes(x[-1], hidden[-1], state_count // directions, directions)


def _results_of(node: Node, sizes: _Sizes) -> list[Tensor]:
    scope = Scope(node.graph, node.name)
    x, hidden, cell, flat, *optional = node.inputs
    lengths = optional[0] if optional else None
    mode = node.attrs["rnn_mode"]
    state_axis = 0 if _is_time_major(node) else 1
    if not _is_time_major(node):
        x = scope.add("Transpose", x, [1, 0, 2])
    initial = [hidden, cell] if mode == "lstm" else [hidden]

    parameters = _parameters_in(scope, flat, sizes, _GATE_COUNTS[mode])
    final: list[Sequence[Tensor]] = []
    for _ in range(sizes.layers):
        outputs = []
        for direction in range(sizes.directions):
            states = [scope.add("GatherV2", state, len(final), state_axis) for state in initial]
            sequence = _reversed(scope, x, lengths) if direction else x
            done = _run_layer(scope, mode, sequence, states, next(parameters), lengths)
            (output,) = done.outputs
            outputs.append(_reversed(scope, output, lengths) if direction else output)
            final.append(done.states)
        x = scope.add("ConcatV2", *outputs, 2) if len(outputs) > 1 else outputs[0]

    if not _is_time_major(node):
        x = scope.add("Transpose", x, [1, 0, 2])
    stacked = [scope.add("Pack", *states, axis=state_axis) for states in zip(*final, strict=True)]
    return [x, *stacked] if mode == "lstm" else [x, *stacked, cell]


def _parameters_in(scope: Scope, flat: Tensor, sizes: _Sizes, gates: int) -> Iterator[_Parameters]:
    """Yields the weights of each layer and direction."""
    columns = gates * sizes.units
    widths = [sizes.features] * sizes.directions
    widths += [sizes.units * sizes.directions] * (sizes.directions * (sizes.layers - 1))

    def kernel_at(start: int, rows: int) -> Tensor:
        values = scope.add("Slice", flat, [start], [columns * rows])
        return scope.add("Transpose", scope.add("Reshape", values, [columns, rows]), [1, 0])

    kernel_start = 0
    bias_start = sum(columns * (width + sizes.units) for width in widths)
    for width in widths:
        yield _Parameters(
            kernel_at(kernel_start, width),
            kernel_at(kernel_start + columns * width, sizes.units),
            scope.add("Slice", flat, [bias_start], [columns]),
            scope.add("Slice", flat, [bias_start + columns], [columns]),
        )
        kernel_start += columns * (width + sizes.units)
        bias_start += 2 * columns


def _reversed(scope: Scope, sequence: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is None:
        return scope.add("ReverseV2", sequence, [0])
    return scope.add("ReverseSequence", sequence, lengths, seq_dim=0, batch_dim=1)


def _run_layer(
    scope: Scope,
    mode: str,
    sequence: Tensor,
    states: Sequence[Tensor],
    parameters: _Parameters,
    lengths: Tensor | None,
) -> Step:
    invariants = [sequence, *parameters]
    if lengths is not None and not _are_full(lengths, sequence):
        invariants.append(scope.add("ExpandDims", lengths, 1))
    length = scope.add("GatherV2", scope.add("Shape", sequence), 0, 0)
    step = partial(_step, mode)
    return scan(scope, step, states, invariants, step_count=length, length=length, output_count=1)


def _are_full(lengths: Tensor, sequence: Tensor) -> bool:
    """Tells whether each sequence of the batch is sure to be as long as the tensor."""
    known = lengths.node.graph.analyses.shapes
    is_filled = lengths.node.op == "Fill"
    values = known.sizes_in(lengths.node.input(1) if is_filled else lengths)
    return values is not None and all(known.is_batch(one, of=sequence) for one in values)


def _step(
    mode: str, scope: Scope, time: Tensor, states: Sequence[Tensor], given: Sequence[Tensor]
) -> Step:
    sequence, kernel, recurrent_kernel, bias, recurrent_bias, *lengths = given
    row = scope.add("GatherV2", sequence, time, 0)
    from_input = scope.add("BiasAdd", scope.add("MatMul", row, kernel), bias)
    from_state = scope.add("MatMul", states[0], recurrent_kernel)
    from_state = scope.add("BiasAdd", from_state, recurrent_bias)
    if mode == "lstm":
        new = _lstm(scope, scope.add("AddV2", from_input, from_state), states[1])
    elif mode == "gru":
        new = [_gru(scope, from_input, from_state, states[0])]
    else:
        activation = "Tanh" if mode == "rnn_tanh" else "Relu"
        new = [scope.add(activation, scope.add("AddV2", from_input, from_state))]
    if not lengths:
        return Step(new, new[:1])
    # A sequence that has ended keeps its state, and gives zeros.
    goes_on = scope.add("Less", time, lengths[0])
    kept = [scope.add("SelectV2", goes_on, *pair) for pair in zip(new, states, strict=True)]
    return Step(kept, [scope.add("SelectV2", goes_on, new[0], 0)])


def _lstm(scope: Scope, gates: Tensor, cell: Tensor) -> list[Tensor]:
    input_gate, forget_gate, candidate, output_gate = scope.split(gates, 4, axis=1)
    kept = scope.add("Mul", scope.add("Sigmoid", forget_gate), cell)
    added = scope.add("Mul", scope.add("Sigmoid", input_gate), scope.add("Tanh", candidate))
    cell = scope.add("AddV2", kept, added)
    return [scope.add("Mul", scope.add("Sigmoid", output_gate), scope.add("Tanh", cell)), cell]


def _gru(scope: Scope, from_input: Tensor, from_state: Tensor, hidden: Tensor) -> Tensor:
    input_reset, input_update, input_candidate = scope.split(from_input, 3, axis=1)
    state_reset, state_update, state_candidate = scope.split(from_state, 3, axis=1)
    reset = scope.add("Sigmoid", scope.add("AddV2", input_reset, state_reset))
    update = scope.add("Sigmoid", scope.add("AddV2", input_update, state_update))
    candidate = scope.add("AddV2", input_candidate, scope.add("Mul", reset, state_candidate))
    added = scope.add("Mul", scope.add("Sub", 1, update), scope.add("Tanh", candidate))
    return scope.add("AddV2", scope.add("Mul", update, hidden), added)
