"""Tells whether a While does nothing but run a recurrent cell over the whole of a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow import counters
from protosurgeon.targets.lowerings.lists.stacked import is_stacked
from protosurgeon.targets.recognition.cells import Cell, State, read_gru, read_lstm
from protosurgeon.targets.recognition.gates import Gates, width_of


class Layer(NamedTuple):
    """A recurrent layer, with the indices of the loop's variables by what they hold."""

    cell: Cell
    sequence: int
    """The input, of shape [time, batch, features]."""
    counters: Sequence[int]
    stacks: Sequence[int]
    """The lists of all hidden states."""
    last_outputs: Sequence[int]
    """The tensors of one row that begin as zeros, and hold the latest hidden state."""


def read_layer(loop: Node) -> Layer | None:
    """Returns the layer that a node is, if it is one."""
    if loop.op not in kinds.WHILES or not loop.graph.analyses.effects.is_pure(loop.proto):
        return None
    body = calls.callees(loop)[-1].function.body
    rows = body.find(op="GatherV2", where=lambda node: _is_current_row(loop, node))
    if len(rows) != 1 or not body.find(op="MatMul"):
        return None
    variables = [
        State(index, argument.output, walks.origin(result.input(0)))
        for index, (argument, result) in enumerate(zip(body.arguments, body.results, strict=True))
        if not calls.is_invariant(loop, index)
    ]
    states = [one for one in variables if one.before.dtype == "float32" and width_of(one.before)]
    cell = _read_cell(loop, rows[0].output, states)
    sequence = counters.argument_index(rows[0].input(0))
    if cell is None or sequence is None or not _states_fit(loop, sequence, cell):
        return None

    hidden = cell.states[0].after
    others = [one for one in variables if one not in states]
    layer = Layer(
        cell,
        sequence,
        [index for index, _, _ in others if counters.is_counter(loop, index)],
        [one.index_in_loop for one in others if _stacks(loop, one, hidden)],
        [one.index_in_loop for one in others if _keeps_last(loop, one, hidden)],
    )
    explained = len(layer.counters) + len(layer.stacks) + len(layer.last_outputs)
    return layer if explained == len(others) else None


def _is_current_row(loop: Node, gather: Node) -> bool:
    """Tells whether a node reads each row of a sequence in turn, from the first to the last."""
    argument, time, axis = gather.inputs
    sequence = counters.seen_from_outside(loop, argument)
    sizes = sequence.node.graph.analyses.shapes.sizes(sequence)
    if sequence.node.graph is not loop.graph or sizes is None or len(sizes) != 3:
        return False
    return (
        counters.integer_in(axis) == 0
        and counters.is_counter(loop, counters.argument_index(time))
        and counters.runs_exactly(loop, sizes[0])
    )


def _read_cell(loop: Node, x: Tensor, states: Sequence[State]) -> Cell | None:
    if len(states) == 1:
        return read_gru(Gates(loop), x, states[0])
    if len(states) == 2:
        gates = Gates(loop)
        first, second = states
        return read_lstm(gates, x, first, second) or read_lstm(gates, x, second, first)
    return None


def _states_fit(loop: Node, sequence: int, cell: Cell) -> bool:
    """Tells whether each state has a column for each unit, and is not known to be broadcast."""
    shape = loop.input(sequence).shape
    initial = [loop.input(state.index_in_loop) for state in cell.states]
    units = len(cell.recurrent_kernel)
    if shape is None or any(width_of(state) != units for state in initial):
        return False
    batches = {shape[1], *(own[0] for state in initial if (own := state.shape))}
    return batches == {1} or 1 not in batches


def _stacks(loop: Node, variable: State, hidden: Tensor) -> bool:
    if not is_stacked(loop, variable.index_in_loop):
        return False
    return walks.origin(variable.after.node.input(1)) == hidden


def _keeps_last(loop: Node, variable: State, hidden: Tensor) -> bool:
    node = variable.after.node
    if node.op != "ExpandDims" or counters.integer_in(node.input(1)) != 0:
        return False
    initial = walks.origin(loop.input(variable.index_in_loop))
    value = constants.value_of(initial.node.input(1) if initial.node.op == "Fill" else initial)
    return value is not None and not value.any() and walks.origin(node.input(0)) == hidden
