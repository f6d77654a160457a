"""Lists what Unity's importers refuse or misread in a file, although their manuals list the op."""

from __future__ import annotations

from protosurgeon.targets.backends.onnx.backend import NodeCheck, TensorCheck
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value

_MAX_RANK = 8
_MAX_BARRACUDA_TRANSPOSE_RANK = 6
_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
_LAYOUT_CHANGES = {
    (0, 3, 1, 2): ([0, 1, 3, 2], [0, 2, 1, 3]),
    (0, 2, 3, 1): ([0, 2, 1, 3], [0, 1, 3, 2]),
}
"""Holds the transposes from which Barracuda guesses a layout, and two others that make up each."""


def _has_computed_weights(convolution: Operation) -> bool:
    return convolution.input(1).constant is None


def _is_grouped_but_not_depthwise(convolution: Operation) -> bool:
    groups = convolution.attrs["group"]
    kernel_shape = convolution.input(1).shape or ()
    return bool(groups > 1 and kernel_shape[:2] != (groups, 1))


def _has_constant_indices_of_several_axes(gather: Operation) -> bool:
    indices = gather.input(1).constant
    return indices is not None and indices.ndim > 1


def _is_padded_unevenly(node: Operation) -> bool:
    pads = node.attrs.get("pads", [])
    rank = len(pads) // 2
    return bool(pads[:rank] != pads[rank:])


def _drops_many_axes(reduction: Operation) -> bool:
    return len(reduction.attrs.get("axes", ())) > 2 and not reduction.attrs.get("keepdims", 1)


TENSOR_CHECKS = (
    TensorCheck("holds strings", lambda value: value.dtype == "string"),
    TensorCheck(f"has a rank above {_MAX_RANK}", lambda value: (value.rank or 0) > _MAX_RANK),
)

SENTIS_CHECKS = (
    NodeCheck("gives its indices too", ops=["MaxPool"], test=lambda node: len(node.outputs) > 1),
)

BARRACUDA_CHECKS = (
    NodeCheck(
        "has weights that are not constant",
        ops=["Conv", "ConvTranspose"],
        test=_has_computed_weights,
    ),
    NodeCheck("is a grouped convolution", ops=["Conv"], test=_is_grouped_but_not_depthwise),
    NodeCheck(
        "has three dimensions",
        ops=["ConvTranspose", "MaxPool", "AveragePool"],
        test=lambda node: len(node.attrs.get("kernel_shape", ())) > 2,
    ),
    NodeCheck("runs for an open number of steps", ops=["LSTM"], test=lambda node: True),
    *SENTIS_CHECKS,
    NodeCheck("is padded unevenly", ops=["ConvTranspose"], test=_is_padded_unevenly),
    NodeCheck(
        "is dilated",
        ops=["ConvTranspose", "MaxPool"],
        test=lambda node: any(rate > 1 for rate in node.attrs.get("dilations", ())),
    ),
    NodeCheck(
        "splits an axis of open size", ops=["Split"], test=lambda node: "split" not in node.attrs
    ),
    NodeCheck(
        "has constant indices of several axes",
        ops=["Gather"],
        test=_has_constant_indices_of_several_axes,
    ),
    NodeCheck(
        f"has a rank above {_MAX_BARRACUDA_TRANSPOSE_RANK}",
        ops=["Transpose"],
        test=lambda node: len(node.attrs.get("perm", ())) > _MAX_BARRACUDA_TRANSPOSE_RANK,
    ),
    NodeCheck("drops more than two axes", ops=_REDUCTIONS, test=_drops_many_axes),
    NodeCheck(
        "has axes that only --input-shape could fix",
        ops=["Squeeze"],
        test=lambda node: "axes" not in node.attrs,
    ),
    NodeCheck(
        "has a length that only --input-shape could fix",
        ops=["NonZero"],
        test=lambda node: node.input(0).made_by("ConstantOfShape") is not None,
    ),
)


def disguise_layout_change(onnx: Builder, transpose: Operation) -> list[Value] | None:
    """Spells a transpose between layouts as two, so that Barracuda draws no conclusion from it."""
    steps = _LAYOUT_CHANGES.get(tuple(transpose.attrs.get("perm", ())))
    if steps is None:
        return None
    first, second = steps
    return [onnx.transpose(onnx.transpose(transpose.input(0), first), second)]


def round_integer_quotient(onnx: Builder, division: Operation) -> list[Value] | None:
    """Drops the fraction that Barracuda would keep, since it holds integers as floats."""
    dtype = division.outputs[0].dtype
    if division.op != "Div" or not dtype.is_integer:
        return None
    quotient = onnx.op("Div", *(onnx.cast(operand, "float32") for operand in division.operands))
    # For a negative quotient the maximum is its ceiling, and otherwise it is the quotient.
    ceiling_or_zero = onnx.op("Min", onnx.op("Ceil", quotient), 0)
    return [onnx.cast(onnx.op("Floor", onnx.op("Max", quotient, ceiling_or_zero)), dtype)]
