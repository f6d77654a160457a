"""Turns the weights of a frozen graph back into variables."""

from __future__ import annotations

import re
from collections.abc import Sequence

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.saver import record_variables
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.model.values import Held
from protosurgeon.ops import kinds, shapes
from protosurgeon.support.wording import count, listing
from protosurgeon.surgery.freeze.freezing import select

_REARRANGING = (
    kinds.IDENTITIES
    | kinds.ENTERS
    | {"Cast", "ConcatV2", "ExpandDims", "Reshape", "Squeeze", "Transpose"}
)
_LAYER = re.compile(r"MatMul|Conv[23]D|Conv2d|^BiasAdd|^Einsum|^Gather|BatchNorm|LSTM|GRU").search
_ARITHMETIC = frozenset({"Add", "AddV2", "Mul", "Sub", "RealDiv"})
_WAS_VARIABLE = re.compile(r"/read$|ReadVariableOp(_\d+)?$").search
_STATISTIC = re.compile(
    r"(moving|running|normaliz)[^/]*(mean|var)|/(mean|variance)$", re.IGNORECASE
).search


def unfreeze(model: Model, only: Sequence[str], keep: Sequence[str]) -> None:
    """`only` may name any float constant, whether or not it looks like a weight."""
    graph = model.graph
    floats = graph.find(
        op="Const", where=lambda node: node.attrs["dtype"].is_float and not node.is_exposed
    )
    chosen = [
        graph[name] for name in select([node.name for node in floats], only, keep, "float constant")
    ]
    weights = [node for node in chosen if _is_weight(node) or node.name in only]
    if not weights:
        raise SurgeryError(
            "The graph has no float constant that is used as a weight. Name some in full with --only."
        )
    trainable = {node: not _is_statistic(node) for node in weights}
    for node in weights:
        model.weights.variables[node.name] = Held(node.value, node.attrs["dtype"])
        _make_variable(node)
    record_variables(model, trainable)
    statistics = len(weights) - sum(trainable.values())
    aside = f", {statistics:,} of them statistics that training leaves alone" if statistics else ""
    model.notes.append(f"Made {count(len(weights), 'variable')}{aside}.")
    _settle_custom_gradients(model)


def _settle_custom_gradients(model: Model) -> None:
    """Their code stayed in the process that made the graph. That of tf.nn.swish only saves memory, so it can go."""
    custom = model.graph.find(
        op="IdentityN",
        where=lambda node: node.attrs.get("_gradient_op_type", "").startswith("CustomGradient"),
    )
    if swishes := dict.fromkeys(filter(_is_swish, custom)):
        for node in swishes:
            node.attrs.discard("_gradient_op_type")
        model.notes.append(
            f"Replaced the custom gradient of {listing(swishes, 3)} by the plain one of swish."
        )
    if lost := [node for node in custom if node not in swishes]:
        model.notes.append(
            f"Training cannot pass {listing(lost, 3)}: a graph does not hold a custom gradient's code."
        )


def _is_swish(marker: Node) -> bool:
    """The marker passes on the result, x and, in later releases, beta."""
    result, *arguments = marker.inputs
    product = walks.origin(result).node
    if (
        product.op != "Mul"
        or product.inputs[0] not in arguments
        or product.inputs[1].node.op != "Sigmoid"
    ):
        return False
    (scaled,) = product.inputs[1].node.inputs
    return arguments == [scaled] or (
        scaled.node.op == "Mul" and set(scaled.node.inputs) == set(arguments)
    )


def _is_weight(constant: Node) -> bool:
    if any(reader.op == "Identity" and _WAS_VARIABLE(reader.name) for reader in constant.consumers):
        return True
    readers = [reader.op for reader, _ in uses(constant.output, _REARRANGING | kinds.SWITCHES)]
    if shapes.size(constant.output.shape) == 0:
        return False
    return any(map(_LAYER, readers)) or (
        bool(_ARITHMETIC.intersection(readers)) and constant.value.size > 1
    )


def _is_statistic(constant: Node) -> bool:
    positions = [
        (reader.op, index) for reader, index in uses(constant.output, _REARRANGING | kinds.SWITCHES)
    ]
    return bool(_STATISTIC(constant.name)) or any(
        op.startswith("FusedBatchNorm") and i > 2 for op, i in positions
    )


def _make_variable(constant: Node) -> None:
    """The variable takes the constant's name. A constant in a loop or branch is read from there."""
    graph, name = constant.graph, constant.name
    dtype, shape, controls = constant.attrs["dtype"], constant.output.shape, constant.controls
    read = graph.add_under(name, "NoOp", name="ReadVariableOp")
    graph.unchecked.redirect(
        {Tensor(constant, port): Tensor(read, port) for port in (0, names.CONTROL)}
    )
    read.controls = controls
    constant.unchecked.reset().become("VarHandleOp", dtype=dtype, shape=shape, shared_name=name)
    read.unchecked.become("ReadVariableOp", [constant], dtype=dtype)
