"""Turns the weights of a frozen graph back into variables."""

from __future__ import annotations

import re
from collections.abc import Sequence

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.saver import record_variables
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import GRADIENT_OVERRIDE
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.model.values import Held
from protosurgeon.model.weights.constants import REARRANGING, is_weight, weights_in_functions
from protosurgeon.ops import kinds
from protosurgeon.support.wording import count, listing
from protosurgeon.surgery.freeze.selection import select

MAX_INITIAL_BYTES = 2**28
"""Larger weights stay out of the graph, which is read whole and cannot pass 2 GiB."""

_MEAN_AND_VARIANCE_INPUTS = (3, 4)

_NAME_OF_STATISTIC = re.compile(
    r"(moving|running|normaliz)[^/]*(mean|var)|/(mean|variance)$", re.IGNORECASE
)


def unfreeze(model: Model, only: Sequence[str], keep: Sequence[str]) -> None:
    """Makes variables of the chosen weights, in place.

    A full name in `only` may be that of any float constant, whether or not it looks like a weight.
    """
    weights = _choose_weights(model, only, keep)
    statistics = {node for node in weights if _is_statistic(node)}
    initial_values = _copy_as_initial_values(model, weights)
    for node in weights:
        value = Held(node.value, node.attrs["dtype"])
        model.store.variables[node.name] = value
        _make_variable(node, value)
    record_variables(model, {node: node not in statistics for node in weights}, initial_values)

    made = f"Made {count(len(weights), 'variable')}"
    if statistics:
        made += f", {len(statistics):,} of them non-trainable statistics"
    model.notes.append(f"{made}.")
    _note_weights_in_functions(model)
    _settle_custom_gradients(model)


def _note_weights_in_functions(model: Model) -> None:
    if left := weights_in_functions(model.graph):
        model.notes.append(
            f"Left {listing(left, most=3)} constant, since a function body cannot hold a variable."
        )


def _copy_as_initial_values(model: Model, weights: Sequence[Node]) -> dict[Node, Node]:
    """Returns a copy of each constant for its initializer, unless the graph would be too large."""
    size = sum(constants.measure(node.header).bytes for node in weights)
    if size > MAX_INITIAL_BYTES:
        model.notes.append(
            f"The weights take over {MAX_INITIAL_BYTES // 2**20} MiB, so only the checkpoint holds "
            "them. Their initializers do nothing: restore the variables."
        )
        return {}
    copies = {}
    for node in weights:
        copies[node] = model.graph.unchecked.duplicate(node, f"{node.name}/Initializer")
        copies[node].controls = []
        copies[node].attrs.discard("_class")
    return copies


def _choose_weights(model: Model, only: Sequence[str], keep: Sequence[str]) -> list[Node]:
    graph = model.graph
    floats = [
        node.name
        for node in graph.find(op="Const")
        if node.attrs["dtype"].is_float and not node.is_exposed
    ]
    chosen = [graph[name] for name in select(floats, only, keep, "float constant")]
    weights = [node for node in chosen if node.name in only or is_weight(node)]
    if not weights:
        raise SurgeryError(
            "The graph has no float constant that is used as a weight. "
            "Name the constants to unfreeze with --only, by their full names."
        )
    return weights


def _is_statistic(constant: Node) -> bool:
    """Tells whether a constant is a mean or a variance, which no optimizer is to change."""
    if _NAME_OF_STATISTIC.search(constant.name):
        return True
    return any(
        consumer.op in kinds.FUSED_BATCH_NORMS and index in _MEAN_AND_VARIANCE_INPUTS
        for consumer, index in uses(constant.output, REARRANGING)
    )


def _make_variable(constant: Node, value: Held) -> None:
    """Puts a variable in the constant's place, under its name.

    The read takes over the control inputs, and with them the constant's loop or branch.
    """
    graph = constant.graph
    read = graph.add_under(constant, "NoOp", name="ReadVariableOp")
    ports = (0, names.CONTROL)
    graph.unchecked.redirect({Tensor(constant, port): Tensor(read, port) for port in ports})
    read.controls = constant.controls
    constant.unchecked.reset().become(
        "VarHandleOp", dtype=value.dtype, shape=value.shape, shared_name=constant.name
    )
    read.unchecked.become("ReadVariableOp", [constant], dtype=value.dtype)


def _settle_custom_gradients(model: Model) -> None:
    """Reports the custom gradients, whose code stayed in the process that made the graph.

    That of tf.nn.swish only saves memory, so the plain gradient can take its place.
    """
    swishes = []
    lost = []
    for marker in model.graph.find(op="IdentityN"):
        if not marker.attrs.get(GRADIENT_OVERRIDE, "").startswith("CustomGradient"):
            continue
        if _is_swish(marker):
            marker.attrs.discard(GRADIENT_OVERRIDE)
            swishes.append(marker)
        else:
            lost.append(marker)
    if swishes:
        model.notes.append(
            f"Replaced the custom gradient of {listing(swishes, most=3)} by the standard gradient "
            "of swish."
        )
    if lost:
        model.notes.append(
            f"Gradients cannot flow through {listing(lost, most=3)}, "
            "since a graph does not hold the Python code of a custom gradient."
        )


def _is_swish(marker: Node) -> bool:
    """Tells whether a custom gradient belongs to `x * sigmoid(x)` or `x * sigmoid(beta * x)`."""
    # The marker passes on the result, then x and, in later releases, beta.
    result, *arguments = marker.inputs
    product = walks.origin(result).node
    if product.op != "Mul":
        return False
    x, gate = product.inputs
    if x not in arguments or gate.node.op != "Sigmoid":
        return False
    (scaled,) = gate.node.inputs
    if arguments == [scaled]:
        return True
    return scaled.node.op == "Mul" and set(scaled.node.inputs) == set(arguments)
