"""Folds batch norm, and constant scales and shifts, into the weights of the layer before."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.rewrite.patterns import Call, const, op, optional
from protosurgeon.rewrite.rules import rule

FUSED_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")

_MAX_COPIED_BYTES = 2**18
"""Each layer that shares a kernel would get its own copy."""

_ADD = op("BiasAdd", "Add", "AddV2")
_IS_FLOAT: dict[str, Any] = {"T": lambda dtype: dtype in ("float32", "float64")}


def _layer(weights: str, name: str) -> Any:
    forward = op("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")
    transposed = op.Conv2DBackpropInput(
        f"{name}_sizes", const(weights), f"{name}_input", name=name, **_IS_FLOAT
    )
    return forward(f"{name}_input", const(weights), name=name, **_IS_FLOAT) | transposed


def _spares_channels(spread: Node) -> bool:
    layer, block, _ = spread.inputs
    return layer.node.op != "MatMul" and block.shape in ((1,), (2,))


_UNDILATED = optional(
    op.BatchToSpaceND(
        _layer("weights", "layer"), "block", "crops", name="spread", where=_spares_channels
    )
)
_BIASED = _ADD(_UNDILATED, const("bias"), name="adder")
_AFFINE = _BIASED | _UNDILATED


def channel_axes(layer: Node, rank: int) -> tuple[int, ...]:
    """The axes of a layer's weights along which its output channels lie."""
    if layer.attrs.get("transpose_b"):
        return (0,)
    return {"DepthwiseConv2dNative": (2, 3), "Conv2DBackpropInput": (2,)}.get(layer.op, (rank - 1,))


class _Layer(NamedTuple):
    node: Node
    weights: Array

    @property
    def rank(self) -> int:
        return self.weights.ndim

    @property
    def channels_first(self) -> bool:
        return str(self.node.attrs.get("data_format", "")).startswith("NC")

    @property
    def _channel_shape(self) -> list[int]:
        """The shape of a vector of the output channels, as it multiplies the weights."""
        axes = channel_axes(self.node, self.rank)
        return [size if axis in axes else 1 for axis, size in enumerate(self.weights.shape)]

    @property
    def channels(self) -> int:
        return math.prod(self._channel_shape)

    def per_channel(self, value: Array, user: Node) -> Array | None:
        """A constant as one number for each channel, or None where its user applies it along another axis."""
        if "data_format" in user.attrs or user.op == "BatchNormWithGlobalNormalization":
            first = str(user.attrs.get("data_format", "")).startswith("NC") and self.rank > 2
            return (
                value.astype(np.float64)
                if first == self.channels_first and value.shape == (self.channels,)
                else None
            )
        axis = 1 if self.channels_first else self.rank - 1
        wanted = [self.channels if index == axis else 1 for index in range(self.rank)]
        try:
            return np.broadcast_to(value, wanted).reshape(-1).astype(np.float64)
        except ValueError:
            return None

    def bias(self, value: Array | None, adder: Node | None) -> Array | None:
        return (
            np.zeros(self.channels)
            if value is None or adder is None
            else self.per_channel(value, adder)
        )

    def scaled(self, scale: Array) -> Call | None:
        dtype, kernel = self.weights.dtype, constants.known(self.node.inputs[1])
        sharers = (
            max(len(self.node.graph.index.mentions[t.node.name]) for t in kernel.chain)
            if kernel
            else 1
        )
        if (sharers - 1) * self.weights.nbytes > _MAX_COPIED_BYTES:
            return None
        with np.errstate(all="ignore"):
            weights = self.weights * scale.astype(dtype).reshape(self._channel_shape)
        if not np.isfinite(weights).all():
            return None
        operands = [
            weights if index == 1 else tensor for index, tensor in enumerate(self.node.inputs)
        ]
        return op(self.node.op)(*operands, **self.node.attrs.of_op())


def _fold(
    layer: _Layer,
    spread: Node | None,
    bias: Array | None,
    adder: Node | None,
    scale: Array | None,
    shift: Array | None,
) -> Any:
    """The layer, with its output times `scale` plus `shift`."""
    before = layer.bias(bias, adder)
    if scale is None or shift is None or before is None or (spread and layer.channels_first):
        return None
    with np.errstate(all="ignore"):
        result, offset = layer.scaled(scale), before * scale + shift
    if result is None or not np.isfinite(offset).all():
        return None
    result = op.BatchToSpaceND(result, *spread.inputs[1:]) if spread else result
    if not offset.any():
        return result
    return op.BiasAdd(
        result,
        offset.astype(layer.weights.dtype),
        data_format="NCHW" if layer.channels_first else "NHWC",
    )


def _scale_and_shift(
    norm: Node, gamma: Array, beta: Array, mean: Array, variance: Array
) -> tuple[Array, Array]:
    epsilon = norm.attrs.get("epsilon", norm.attrs.get("variance_epsilon"))
    with np.errstate(all="ignore"):
        scale = (gamma if norm.attrs.get("scale_after_normalization", True) else 1) / np.sqrt(
            variance.astype(float) + epsilon
        )
        return scale, beta - mean * scale


def _norm_of(source: Any) -> Any:
    gamma, beta, mean, variance = map(const, ("gamma", "beta", "mean", "variance"))
    fused = op(*FUSED_NORMS)(source, gamma, beta, mean, variance, is_training=False)
    return fused | op.BatchNormWithGlobalNormalization(source, mean, variance, beta, gamma)


@rule(_norm_of(_AFFINE))
def fold_batch_norm(
    root: Node, layer: Node, weights: Array, spread: Node, bias: Array, adder: Node,
    gamma: Array, beta: Array, mean: Array, variance: Array,
) -> Any:  # fmt: skip
    """A batch norm in inference mode, which is the sole reader of a convolution or MatMul."""
    found = _Layer(layer, weights)
    scale, shift = (
        found.per_channel(value, root)
        for value in _scale_and_shift(root, gamma, beta, mean, variance)
    )
    return _fold(found, spread, bias, adder, scale, shift)


@rule(
    _norm_of(
        op.ConcatV2(
            _layer("first_weights", "first"), _layer("second_weights", "second"), const("axis")
        )
    )
)
def fold_batch_norm_of_concat(
    root: Node, first: Node, first_weights: Array, second: Node, second_weights: Array, axis: Array,
    gamma: Array, beta: Array, mean: Array, variance: Array,
) -> Any:  # fmt: skip
    """A batch norm over the joined channels of two convolutions."""
    layers = _Layer(first, first_weights), _Layer(second, second_weights)
    scale, shift = _scale_and_shift(root, gamma, beta, mean, variance)
    is_last = root.attrs.get("data_format", "NHWC") == "NHWC" and axis in (3, -1)
    if (
        not is_last
        or any(layer.channels_first or layer.rank != 4 for layer in layers)
        or not np.isfinite(shift).all()
    ):
        return None
    parts = [
        layer.scaled(part)
        for layer, part in zip(layers, np.split(scale, [layers[0].channels]), strict=True)
    ]
    return (
        op.BiasAdd(op.ConcatV2(*parts, 3), shift.astype(first_weights.dtype))
        if all(parts)
        else None
    )


@rule(op("Mul", "RealDiv")(_AFFINE, const("factor")))
def fold_scale(
    root: Node, layer: Node, weights: Array, spread: Node, bias: Array, adder: Node, factor: Array
) -> Any:
    """A constant factor for each channel, as a spelled-out batch norm has one."""
    found = _Layer(layer, weights)
    scale = found.per_channel(factor, root)
    with np.errstate(all="ignore"):
        scale = 1 / scale if scale is not None and root.op == "RealDiv" else scale
    return _fold(found, spread, bias, adder, scale, np.zeros(found.channels))


@rule(op.BiasAdd(_BIASED, const("term")) | op("Add", "AddV2", "Sub")(_AFFINE, const("term")))
def fold_shift(
    root: Node, layer: Node, weights: Array, spread: Node, bias: Array, adder: Node, term: Array
) -> Any:
    """A constant for each channel that is added to a layer, or to its bias."""
    found = _Layer(layer, weights)
    before, shift = found.bias(bias, adder), found.per_channel(term, root)
    if before is None or shift is None or (spread and found.channels_first):
        return None
    total: Any = (before - shift if root.op == "Sub" else before + shift).astype(weights.dtype)
    if np.array_equal(total, term):
        total = next(
            tensor for tensor in root.inputs if constants.known(tensor)
        )  # the same weights keep their name
    layout = "NCHW" if found.channels_first else "NHWC"
    return op.BiasAdd((spread or layer).output, total, data_format=layout)


@rule(op("Mul", "RealDiv")(op.Sub(_UNDILATED, const("mean")), const("factor")))
def fold_standardization(
    root: Node, layer: Node, weights: Array, spread: Node, mean: Array, factor: Array
) -> Any:
    """A mean that is taken off a layer before it is scaled."""
    found = _Layer(layer, weights)
    scale, centre = found.per_channel(factor, root), found.per_channel(mean, root)
    if scale is None or centre is None:
        return None
    with np.errstate(all="ignore"):
        scale = 1 / scale if root.op == "RealDiv" else scale
        return _fold(found, spread, None, None, scale, -centre * scale)


def use_moving_statistics(graph: Graph) -> int:
    """Switches each batch norm that carries moving statistics from training to inference. This changes results."""
    norms = graph.find(
        op=FUSED_NORMS,
        where=lambda node: node.attrs["is_training"] and node.inputs[3].shape != (0,),
    )
    for norm in norms:
        norm.attrs["is_training"] = False
    return len(norms)
