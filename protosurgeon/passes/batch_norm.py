"""Folds batch norm, and constant scales and shifts, into the weights of the layer before."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.ops.catalog import record_of
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.patterns import Call, Pattern, const, op, optional
from protosurgeon.rewrite.pipeline import Pass, rule_pass
from protosurgeon.rewrite.rules import rule

_MAX_COPIED_BYTES = 2**18
"""The limit on the copies of a shared kernel, of which each layer that folds would get its own."""
_IMAGE_RANK = 4
_WEIGHTS_INPUT = 1
_OLDEST_NORM = "BatchNormWithGlobalNormalization"


def channel_axes(layer: Node, rank: int) -> tuple[int, ...]:
    """Returns the axes of a layer's weights along which its output channels lie."""
    weights = record_of(layer.op).weights
    is_transposed = layer.attrs.get("transpose_b") or layer.attrs.get("adj_y")
    if is_transposed:
        return (rank - 2,)
    axes = weights.channel_axes if weights and weights.channel_axes else (-1,)
    return tuple(axis % rank for axis in axes)


def _is_channels_first(node: Node) -> bool:
    return str(node.attrs.get("data_format", "")).startswith("NC")


class _Layer(NamedTuple):
    """A convolution or a MatMul with constant weights, and the nodes that belong to it."""

    node: Node
    weights: Array
    to_space: Node | None = None
    """The BatchToSpaceND that ends a dilated convolution."""
    bias_add: Node | None = None
    bias: Array | None = None

    @property
    def channels_first(self) -> bool:
        return _is_channels_first(self.node)

    @property
    def channels(self) -> int:
        return math.prod(self._channel_shape)

    @property
    def _channel_shape(self) -> list[int]:
        """The shape in which a vector of the output channels multiplies the weights."""
        axes = channel_axes(self.node, self.weights.ndim)
        return [size if axis in axes else 1 for axis, size in enumerate(self.weights.shape)]

    def per_channel(self, value: Array, consumer: Node) -> Array | None:
        """Returns a constant as one number a channel, or None where it runs along another axis."""
        rank = self.weights.ndim
        if "data_format" in consumer.attrs or consumer.op == _OLDEST_NORM:
            same_axis = (_is_channels_first(consumer) and rank > 2) == self.channels_first
            fits = same_axis and value.shape == (self.channels,)
            return value.astype(np.float64) if fits else None
        shape = [1] * rank
        shape[1 if self.channels_first else -1] = self.channels
        try:
            return np.broadcast_to(value, shape).reshape(-1).astype(np.float64)
        except ValueError:
            return None

    def channel_bias(self) -> Array | None:
        """Returns the bias of each channel, or None where the layer cannot be given another."""
        if self.to_space and self.channels_first:
            return None
        if self.bias_add is None or self.bias is None:
            return np.zeros(self.channels)
        return self.per_channel(self.bias, self.bias_add)

    def add_bias(self, output: Any, bias: Any) -> Call:
        return op.BiasAdd(output, bias, data_format="NCHW" if self.channels_first else "NHWC")

    def scaled(self, scale: Array) -> Call | None:
        """Returns the bare layer with scaled weights, unless they overflow or cost too much."""
        if self._other_users_of_weights() * self.weights.nbytes > _MAX_COPIED_BYTES:
            return None
        with np.errstate(all="ignore"):
            weights = self.weights * scale.astype(self.weights.dtype).reshape(self._channel_shape)
        if not np.isfinite(weights).all():
            return None
        weights.flags.writeable = False  # The new constant then needs no copy of them.
        operands: list[Any] = list(self.node.inputs)
        operands[_WEIGHTS_INPUT] = weights
        return op(self.node.op)(*operands, **self.node.attrs.of_op())

    def folded(self, scale: Array | None, shift: Array | None) -> Call | None:
        """Returns a layer that gives this one's output times `scale`, plus `shift`."""
        bias = self.channel_bias()
        if scale is None or shift is None or bias is None:
            return None
        with np.errstate(all="ignore"):
            bias = bias * scale + shift
        result = self.scaled(scale)
        if result is None or not np.isfinite(bias).all():
            return None
        if self.to_space:
            result = op.BatchToSpaceND(result, *self.to_space.inputs[1:])
        return self.add_bias(result, bias.astype(self.weights.dtype)) if bias.any() else result

    def _other_users_of_weights(self) -> int:
        kernel = constants.known(self.node.input(_WEIGHTS_INPUT))
        if kernel is None:
            return 0
        mentions = self.node.graph.index.mentions
        return max(len(mentions[link.node.name]) for link in kernel.chain) - 1


def _layer(name: str, weights: str) -> Pattern:
    """Returns the pattern of a layer, which captures its node and its weights by these names."""

    def is_float(dtype: str) -> bool:
        return dtype in ("float32", "float64")

    forward = op("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")
    source = f"{name}_input"
    plain = forward(source, const(weights), name=name, T=is_float)
    sizes = f"{name}_sizes"
    return plain | op.Conv2DBackpropInput(sizes, const(weights), source, name=name, T=is_float)


def _spares_channels(to_space: Node) -> bool:
    layer, block, _ = to_space.inputs
    return layer.node.op != "MatMul" and block.shape in ((1,), (2,))


_UNBIASED = optional(
    op.BatchToSpaceND(
        _layer("layer", "weights"), "block", "crops", name="to_space", where=_spares_channels
    )
)
_BIASED = op("BiasAdd", *kinds.ADDITIONS)(_UNBIASED, const("bias"), name="bias_add")
_LAYER = _BIASED | _UNBIASED


def _norm_of(source: Pattern) -> Pattern:
    """Returns the pattern of a batch norm in inference mode, with constant statistics."""
    statistics = [const()] * 4
    fused = op(*kinds.FUSED_BATCH_NORMS)(source, *statistics, is_training=False)
    return fused | op(_OLDEST_NORM)(source, *statistics)


def _scale_and_shift(norm: Node) -> tuple[Array, Array]:
    """Returns what a matched batch norm multiplies each channel by, and then adds to it."""
    values: list[Any] = [constants.value_of(tensor) for tensor in norm.inputs[1:]]
    if norm.op == _OLDEST_NORM:
        mean, variance, beta, gamma = values
        epsilon = norm.attrs["variance_epsilon"]
        if not norm.attrs["scale_after_normalization"]:
            gamma = 1
    else:
        gamma, beta, mean, variance = values
        epsilon = norm.attrs["epsilon"]
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance.astype(np.float64) + epsilon)
        return scale, beta - mean * scale


@rule(_norm_of(_LAYER))
def _fold_norm(
    root: Node, layer: Node, weights: Array, to_space: Node, bias_add: Node, bias: Array
) -> Any:
    found = _Layer(layer, weights, to_space, bias_add, bias)
    scale, shift = _scale_and_shift(root)
    return found.folded(found.per_channel(scale, root), found.per_channel(shift, root))


_TWO_LAYERS = op.ConcatV2(
    _layer("first", "first_weights"), _layer("second", "second_weights"), const("axis")
)


@rule(_norm_of(_TWO_LAYERS))
def _fold_norm_of_concat(
    root: Node, first: Node, first_weights: Array, second: Node, second_weights: Array, axis: Array
) -> Any:
    """Folds a batch norm over the joined channels of two convolutions."""
    layers = [_Layer(first, first_weights), _Layer(second, second_weights)]
    last_axis = _IMAGE_RANK - 1
    if _is_channels_first(root) or axis not in (last_axis, -1):
        return None
    if any(layer.channels_first or layer.weights.ndim != _IMAGE_RANK for layer in layers):
        return None
    scale, shift = _scale_and_shift(root)
    scales = np.split(scale, [layers[0].channels])
    parts = [layer.scaled(own) for layer, own in zip(layers, scales, strict=True)]
    if not all(parts) or not np.isfinite(shift).all():
        return None
    return op.BiasAdd(op.ConcatV2(*parts, last_axis), shift.astype(first_weights.dtype))


fold_norms = Pass.of_rules(
    "fold_norms",
    _fold_norm,
    _fold_norm_of_concat,
    description="Folds a batch norm in inference mode into the convolution or MatMul before it.",
)


def _scale_of(layer: _Layer, product: Node, factor: Array) -> Array | None:
    """Returns what a Mul or a RealDiv by a constant multiplies each of a layer's channels by."""
    scale = layer.per_channel(factor, product)
    if scale is None or product.op == "Mul":
        return scale
    with np.errstate(all="ignore"):
        return 1 / scale


@rule(op("Mul", "RealDiv")(_LAYER, const("factor")))
def _fold_scale(
    root: Node,
    layer: Node,
    weights: Array,
    to_space: Node,
    bias_add: Node,
    bias: Array,
    factor: Array,
) -> Any:
    """Folds a constant factor for each channel, as a spelled-out batch norm has one."""
    found = _Layer(layer, weights, to_space, bias_add, bias)
    return found.folded(_scale_of(found, root, factor), np.zeros(found.channels))


@rule(op("Mul", "RealDiv")(op.Sub(_UNBIASED, const("mean")), const("factor")))
def _fold_standardization(
    root: Node, layer: Node, weights: Array, to_space: Node, mean: Array, factor: Array
) -> Any:
    """Folds a mean that is subtracted from a layer before it is scaled."""
    found = _Layer(layer, weights, to_space)
    scale = _scale_of(found, root, factor)
    center = found.per_channel(mean, root)
    if scale is None or center is None:
        return None
    with np.errstate(all="ignore"):
        return found.folded(scale, -center * scale)


@rule(op.BiasAdd(_BIASED, const("term")) | op(*kinds.ADDITIONS, "Sub")(_LAYER, const("term")))
def _fold_shift(
    root: Node,
    layer: Node,
    weights: Array,
    to_space: Node,
    bias_add: Node,
    bias: Array,
    term: Array,
) -> Any:
    """Folds a constant for each channel that is added to a layer, or to its bias."""
    found = _Layer(layer, weights, to_space, bias_add, bias)
    before = found.channel_bias()
    shift = found.per_channel(term, root)
    if before is None or shift is None:
        return None
    total = (before - shift if root.op == "Sub" else before + shift).astype(weights.dtype)
    output = (to_space or layer).output
    if np.array_equal(total, term):
        # The constant that is there already keeps its name.
        constant = next(tensor for tensor in root.inputs if constants.known(tensor))
        return found.add_bias(output, constant)
    return found.add_bias(output, total)


fold_scales = Pass.of_rules(
    "fold_scales",
    _fold_scale,
    _fold_standardization,
    _fold_shift,
    description="Folds constant scales and shifts into the convolution or MatMul before them.",
)


_NORM_IN_TRAINING = op(*kinds.FUSED_BATCH_NORMS)(
    "x", "scale", "offset", "mean", "variance", is_training=True, shared=True
)


@rule_pass(_NORM_IN_TRAINING)
def use_moving_statistics(root: Node, mean: Tensor) -> Any:
    """Switches each batch norm that has moving statistics to inference. This changes results."""
    if mean.shape == (0,):
        return None
    return op(root.op)(*root.inputs, is_training=False, **gradients.override_of(root))
