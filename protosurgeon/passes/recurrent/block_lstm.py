"""Rewrites a BlockLSTM as a loop over LSTMBlockCell."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.passes.control_flow.outline import Scope
from protosurgeon.passes.recurrent.scan import Step, scan
from protosurgeon.rewrite.pipeline import graph_pass

BLOCK_LSTMS = ("BlockLSTM", "BlockLSTMV2")


@graph_pass(BLOCK_LSTMS)
def block_lstm_as_loop(graph: Graph) -> int:
    """Turns each BlockLSTM into a While."""
    layers = graph.find(op=BLOCK_LSTMS)
    for layer in layers:
        with replacing(layer):
            layer.unchecked.become("IdentityN", _outputs_of(layer))
    return len(layers)


def _outputs_of(layer: Node) -> Sequence[Tensor]:
    scope = Scope(layer.graph, layer.name)
    step_count, x, cell, hidden, weights, *peepholes, bias = layer.inputs
    attrs = {name: layer.attrs[name] for name in ("cell_clip", "use_peephole")}
    attrs["forget_bias"] = layer.attrs.get("forget_bias", 0.0)
    if layer.op == "BlockLSTMV2":
        weights = _swap_middle_gates(scope, weights, axis=1)
        bias = _swap_middle_gates(scope, bias, axis=0)

    def step(inner: Scope, time: Tensor, states: Sequence[Tensor], given: Sequence[Tensor]) -> Step:
        sequence, *parameters = given
        row = inner.add("GatherV2", sequence, time, 0)
        outputs = inner.add("LSTMBlockCell", row, *states, *parameters, **attrs).node.outputs
        _, next_cell, *_, next_hidden = outputs
        return Step([next_cell, next_hidden], outputs)

    return scan(
        scope,
        step,
        [cell, hidden],
        [x, weights, *peepholes, bias],
        step_count=scope.add("Cast", step_count, DstT="int32"),
        length=scope.add("GatherV2", scope.add("Shape", x), 0, 0),
        output_count=len(layer.outputs),
    ).outputs


def _swap_middle_gates(scope: Scope, parameter: Tensor, axis: int) -> Tensor:
    """Returns a parameter of BlockLSTMV2 in the order of gates that LSTMBlockCell has."""
    input_gate, forget_gate, candidate, output_gate = scope.split(parameter, 4, axis)
    return scope.add("ConcatV2", input_gate, candidate, forget_gate, output_gate, axis)
