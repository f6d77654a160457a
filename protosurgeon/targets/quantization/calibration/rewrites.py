"""Replaces operators by others that compute the same in floats, and do better in int8."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.runtime import litert_files
from protosurgeon.targets.quantization.tflite.network import Operator, Subgraph, Tensor

_SPATIAL_AXES = (1, 2)


def suit_to_int8(subgraph: Subgraph) -> None:
    """Rewrites the operators of a float subgraph in place."""
    operators = []
    for operator in subgraph.operators:
        if _is_global_average(operator):
            operators.append(_as_mean(operator))
        elif operator.kind == "ADD_N" and operator.output.is_float:
            operators += _as_additions(operator)
        elif operator.kind in ("NEG", "SQUARE") and operator.output.is_float:
            operators.append(_as_product(operator))
        else:
            operators.append(operator)
    subgraph.operators = operators


def _is_global_average(operator: Operator) -> bool:
    if operator.kind != "AVERAGE_POOL_2D" or operator.activation != "NONE":
        return False
    window = (operator.options.filterHeight, operator.options.filterWidth)
    covers_image = operator.inputs[0].shape[1:3] == window
    return covers_image and operator.output.shape[1:3] == (1, 1)


def _as_mean(pooling: Operator) -> Operator:
    """Returns a MEAN, which unlike pooling can give its narrower result a finer grid."""
    options = litert_files.schema().ReducerOptionsT()
    options.keepDims = True
    axes = Tensor.constant("spatial_axes", np.array(_SPATIAL_AXES, np.int32))
    return Operator("MEAN", [pooling.inputs[0], axes], pooling.outputs, options=options)


def _as_product(operator: Operator) -> Operator:
    """Returns a MUL, since NEG and SQUARE have no int8 kernel."""
    (x,) = operator.inputs
    factor = np.array(-1) if operator.kind == "NEG" else x
    return arithmetic("MUL", x, factor, operator.output)


def _as_additions(total: Operator) -> list[Operator]:
    """Returns a chain of ADD, since ADD_N has no int8 kernel."""
    so_far, *terms = total.inputs
    additions = []
    for term in terms:
        additions.append(arithmetic("ADD", so_far, term, replace(total.output)))
        so_far = additions[-1].output
    additions[-1].outputs = total.outputs
    return additions


def arithmetic(
    kind: str, left: Tensor, right: Tensor | Array, result: Tensor, activation: str = "NONE"
) -> Operator:
    """Returns a new ADD or MUL, whose second operand may be given as numbers."""
    if not isinstance(right, Tensor):
        right = Tensor.constant(f"{result.name}/operand", right.astype(np.float32))
    schema = litert_files.schema()
    options = getattr(schema, f"{kind.capitalize()}OptionsT")()
    options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
    return Operator(kind, [left, right], [result], options=options)
