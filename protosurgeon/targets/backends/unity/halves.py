"""Stores the weights of a graph as float16, which Unity widens again on import."""

from __future__ import annotations

import numpy as np

from protosurgeon.targets.backends.onnx import rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Subgraph, Value
from protosurgeon.targets.backends.onnx.operators import Dialect

_MIN_ELEMENTS = 128
"""A smaller constant saves less than its Cast takes."""
_LAYERS = ("Conv", "ConvTranspose", "Gemm")
_SMALLEST = float(np.finfo(np.float16).tiny)
_LARGEST = float(np.finfo(np.float16).max)


def store_as_halves(graph: Subgraph, dialect: Dialect, layers_need_constants: bool = False) -> None:
    """Replaces each weight by a Cast of its float16 form, in place.

    Where a layer takes only bare constants as its weights, the whole layer becomes float16
    instead. Unity ignores casts between floats, and still computes it in float32.
    """
    casts: dict[Value, Value] = {}

    def halved(onnx: Builder, value: Value | None) -> Value | None:
        if value is None or not _is_worth_halving(value):
            return value
        if value not in casts:
            half = onnx.cast(value, "float16")
            (casts[value],) = onnx.add("Cast", [half], [value.dtype], to=value.dtype)
        return casts[value]

    def replace(onnx: Builder, operation: Operation) -> list[Value] | None:
        if layers_need_constants and operation.op in _LAYERS:
            return _in_float16(onnx, operation)
        operation.inputs = [halved(onnx, value) for value in operation.inputs]
        return None

    rewriting.rewrite(graph, dialect, replace)


def _in_float16(onnx: Builder, layer: Operation) -> list[Value] | None:
    _, kernel, *biases = layer.operands
    if not _is_worth_halving(kernel):
        return None
    if any(bias.constant is None or _peak(bias) > _LARGEST for bias in biases):
        return None
    inputs = [onnx.cast(value, "float16") for value in layer.operands]
    (result,) = onnx.add(layer.op, inputs, ["float16"], **layer.attrs)
    result.shape = layer.outputs[0].shape
    return [onnx.cast(result, "float32")]


def _is_worth_halving(value: Value) -> bool:
    """Returns whether a value is a large constant that would neither overflow nor vanish."""
    if value.constant is None or value.dtype != "float32" or value.constant.size < _MIN_ELEMENTS:
        return False
    peak = _peak(value)
    return peak == 0 or _SMALLEST <= peak <= _LARGEST


def _peak(constant: Value) -> float:
    array = constant.constant
    assert array is not None
    return float(np.max(np.abs(array), where=np.isfinite(array), initial=0))
