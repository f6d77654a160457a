"""The layers of neural networks: convolutions, pools, norms, recurrent cells and losses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, CostRule, Fact, Output, number, open_shape, stored_as
from protosurgeon.ops.families.rearranging import padded_shape
from protosurgeon.ops.kernels import Array, require
from protosurgeon.ops.records import Layout, Record, Trait, Weights
from protosurgeon.ops.rules import (
    MATRIX,
    VECTOR,
    like_first,
    like_input,
    repeated,
    replaced,
    sized_by_input,
    uncounted,
    with_range,
)
from protosurgeon.ops.sizes import Size, Sizes

# Windows that slide over an image


def layout_of(attrs: Attrs) -> str:
    """Returns the `data_format` of an op, which has one letter for each axis."""
    layout: str = attrs.get("data_format", "NHWC")
    require(layout in ("NHWC", "NCHW", "NDHWC", "NCDHW"))
    return layout


def _spatial_axes(layout: str) -> list[int]:
    return [axis for axis, letter in enumerate(layout) if letter not in "NC"]


def window_count(size: Size, extent: Size, stride: int, padding: str) -> Size:
    """Returns how many places a window of this extent takes along an axis."""
    if padding == "SAME":
        return sizes.divide_up(size, stride)
    count = sizes.divide_up(sizes.subtract(size, sizes.subtract(extent, 1)), stride)
    return max(count, 0) if isinstance(count, int) else count


def dilated(extent: Size, rate: int) -> Size:
    """Returns the extent of a window once it is dilated."""
    return (extent - 1) * rate + 1 if isinstance(extent, int) else None


def _windowed(
    attrs: Attrs, image: Fact, window: Sequence[Size], strides: Sequence[int], channels: Size
) -> Sizes:
    """Returns the shape of an op that slides a window, which has a size for each spatial axis."""
    layout = layout_of(attrs)
    padding = attrs["padding"]
    rates = attrs.get("dilations") or attrs.get("rates") or [1] * len(layout)
    shape = list(image.of_rank(len(layout)))
    shape[layout.index("C")] = channels
    for axis, extent in zip(_spatial_axes(layout), window, strict=True):
        span = dilated(extent, rates[axis])
        if padding == "EXPLICIT":
            span = sizes.subtract(span, sum(attrs["explicit_paddings"][2 * axis : 2 * axis + 2]))
        shape[axis] = window_count(shape[axis], span, strides[axis], padding)
    return tuple(shape)


def _convolution_shape(attrs: Attrs, image: Fact, kernel: Fact, *_ranges: Fact) -> Sizes:
    *window, _inputs, outputs = kernel.of_rank(len(layout_of(attrs)))
    return _windowed(attrs, image, window, attrs["strides"], outputs)


def _padded_convolution_shape(attrs: Attrs, image: Fact, padding: Fact, kernel: Fact) -> Sizes:
    return _convolution_shape(attrs, Fact(padded_shape(attrs, image, padding)), kernel)


def _resized_convolution_shape(attrs: Attrs, image: Fact, size: Fact, *others: Fact) -> Sizes:
    resized = (image.size_at(0), *size.as_sizes_of_rank(2), image.size_at(3))
    return _padded_convolution_shape(attrs, Fact(resized), *others)


def _depthwise_shape(attrs: Attrs, image: Fact, kernel: Fact) -> Sizes:
    *window, inputs, multiplier = kernel.of_rank(4)
    inputs = sizes.agreed(inputs, image.size_at(layout_of(attrs).index("C")))
    return _windowed(attrs, image, window, attrs["strides"], sizes.multiply(inputs, multiplier))


def _dilation_shape(attrs: Attrs, image: Fact, kernel: Fact) -> Sizes:
    *window, channels = kernel.of_rank(3)
    return _windowed(attrs, image, window, attrs["strides"], channels)


def _transposed_shape(attrs: Attrs, wanted: Fact, kernel: Fact, image: Fact) -> Sizes:
    layout = layout_of(attrs)
    if wanted.shape == (len(layout),):
        shape = wanted.as_sizes
    elif wanted.shape == (2,):
        by_letter = dict(zip("HW", wanted.as_sizes, strict=True))
        by_letter["C"] = kernel.size_at(-2)
        shape = tuple(by_letter.get(letter) for letter in layout)
    else:
        shape = open_shape(len(layout))
    return replaced(shape, 0, sizes.agreed(image.size_at(0), shape[0]))


def _kernel_gradient_shape(attrs: Attrs, _image: Fact, wanted: Fact, _gradient: Fact) -> Sizes:
    return wanted.as_sizes_of_rank(len(layout_of(attrs)))


def _pooled(attrs: Attrs, image: Fact, window: Sequence[int], strides: Sequence[int]) -> Sizes:
    layout = layout_of(attrs)
    channel_axis = layout.index("C")
    require(window[0] == strides[0] == 1)
    channels = image.size_at(channel_axis)
    if window[channel_axis] != 1:
        channels = sizes.divide(channels, window[channel_axis])
    spatial = [window[axis] for axis in _spatial_axes(layout)]
    return _windowed(attrs, image, spatial, strides, channels)


def _pool_shape(attrs: Attrs, image: Fact, *_ranges: Fact) -> Sizes:
    return _pooled(attrs, image, attrs["ksize"], attrs["strides"])


def _pool_v2_shape(attrs: Attrs, image: Fact, window: Fact, strides: Fact) -> Sizes:
    if not (window.is_known and strides.is_known):
        return open_shape(4)
    return _pooled(attrs, image, window.integers, strides.integers)


def _fractional_pool_shape(attrs: Attrs, image: Fact) -> list[Sizes]:
    shape: list[Size] = []
    for size, ratio in zip(image.of_rank(4), attrs["pooling_ratio"], strict=True):
        if ratio == 1:
            shape.append(size)
        elif isinstance(size, int):
            quotient = stored_as(size / ratio, "float32")
            shape.append(number(stored_as(quotient, "int64")))
        else:
            shape.append(None)
    return [tuple(shape), VECTOR, VECTOR]


# Biases and norms


def _channel_axis(attrs: Attrs) -> int:
    return 1 if attrs.get("data_format", "NHWC").startswith("NC") else -1


def _with_channels(attrs: Attrs, shape: Sizes, channels: Size) -> Sizes:
    axis = _channel_axis(attrs)
    return replaced(shape, axis, sizes.agreed(shape[axis], channels))


def _bias_add_shape(attrs: Attrs, x: Fact, bias: Fact, *_ranges: Fact) -> Sizes:
    return _with_channels(attrs, x.sizes, bias.size_at(0))


def _bias_add(attrs: Attrs, x: Array, bias: Array) -> Any:
    require(attrs["data_format"] == "NHWC")
    require(x.ndim > 1 and bias.shape == x.shape[-1:])
    return x + bias


def _batch_norm_shape(attrs: Attrs, x: Fact, scale: Fact, *_others: Fact) -> list[Output]:
    shape = _with_channels(attrs, x.of_rank(len(layout_of(attrs))), scale.size_at(0))
    statistic = (shape[_channel_axis(attrs)],)
    return [shape, statistic, statistic, statistic, statistic]


def _batch_norm_gradient_shape(attrs: Attrs, gradient: Fact, *others: Fact) -> list[Output]:
    x, scale, *_ = others
    shape = sizes.agreed_shape(gradient.shape, x.shape)
    # The last two outputs are unused, and are scalars in one kernel and empty in another.
    return _batch_norm_shape(attrs, Fact(shape), scale)[:3]


# Recurrent cells

_LSTM_GATES = 4
_LSTM_OUTPUTS = 7
_GRU_GATES = 2
_GRU_OUTPUTS = 4


def _lstm_cell_shape(_: Attrs, x: Fact, cell: Fact, *_others: Fact) -> list[Output]:
    batch = sizes.agreed(x.size_at(0), cell.size_at(0))
    return repeated((batch, cell.size_at(1)), _LSTM_OUTPUTS)


def _block_lstm_shape(_: Attrs, _length: Fact, x: Fact, cell: Fact, *others: Fact) -> list[Output]:
    steps, batch, _inputs = x.of_rank(3)
    bias = others[-1]
    units = sizes.agreed(cell.size_at(1), sizes.divide(bias.size_at(0), _LSTM_GATES))
    return repeated((steps, sizes.agreed(batch, cell.size_at(0)), units), _LSTM_OUTPUTS)


def _gru_cell_shape(_: Attrs, x: Fact, state: Fact, *_weights: Fact) -> list[Output]:
    batch = sizes.agreed(x.size_at(0), state.size_at(0))
    return repeated((batch, state.size_at(1)), _GRU_OUTPUTS)


def _lstm_cell_gradient_shape(_: Attrs, _x: Fact, cell: Fact, *_others: Fact) -> list[Output]:
    batch, units = cell.of_rank(2)
    gates = (batch, sizes.multiply(units, _LSTM_GATES))
    peephole = (units,)
    return [(batch, units), gates, peephole, peephole, peephole]


def _gru_cell_gradient_shape(_: Attrs, x: Fact, state: Fact, *_others: Fact) -> list[Output]:
    batch, units = state.of_rank(2)
    return [
        x.of_rank(2),
        (batch, units),
        (batch, units),
        (batch, sizes.multiply(units, _GRU_GATES)),
    ]


def _cudnn_shape(attrs: Attrs, x: Fact, state: Fact, cell: Fact, *_others: Fact) -> list[Output]:
    directions = 2 if attrs["direction"] == "bidirectional" else 1
    output = replaced(x.of_rank(3), -1, sizes.multiply(state.size_at(2), directions))
    return [output, state.of_rank(3), cell.shape if attrs["rnn_mode"] == "lstm" else None]


# Losses


def _cross_entropy_shape(_: Attrs, logits: Fact, labels: Fact) -> list[Sizes]:
    if logits.shape is None or labels.shape is None:
        return [VECTOR, MATRIX]
    shape = sizes.broadcast(logits.shape, labels.shape)
    return [shape[:1], shape]


def _sparse_cross_entropy_shape(_: Attrs, logits: Fact, labels: Fact) -> list[Sizes]:
    batch = sizes.agreed(logits.size_at(0), labels.size_at(0))
    return [(batch,), (batch, logits.size_at(1))]


def _ctc_loss_shape(
    _: Attrs, logits: Fact, _ids: Fact, _labels: Fact, lengths: Fact
) -> list[Sizes]:
    batch = sizes.agreed(logits.size_at(1), lengths.size_at(0))
    return [(batch,), replaced(logits.of_rank(3), 1, batch)]


def _ctc_decoder_shape(attrs: Attrs, logits: Fact, lengths: Fact) -> list[Output]:
    paths = attrs.get("top_paths", 1)
    batch = sizes.agreed(logits.size_at(1), lengths.size_at(0))
    indices = repeated((None, 2), paths)
    return [*indices, *repeated(VECTOR, paths), *repeated((2,), paths), (batch, paths)]


# Costs. The rules below number a node's first output 0, and its inputs from 1 on.


def _convolution_cost(image: int, kernel: int) -> CostRule:
    """Returns the rule of a convolution or of its gradients, by the tensor with output channels."""

    def cost(_: Attrs, *tensors: Fact) -> int:
        *window_and_inputs, _outputs = tensors[kernel].fixed_shape
        return tensors[image].element_count * math.prod(window_and_inputs)

    return cost


def _depthwise_cost(image: int, kernel: int) -> CostRule:
    def cost(_: Attrs, *tensors: Fact) -> int:
        height, width, _inputs, _multiplier = tensors[kernel].fixed_shape
        return tensors[image].element_count * height * width

    return cost


def _recurrent_cost(*kernels: int) -> CostRule:
    """Returns the rule of a cell that applies its kernels once for each row of its output."""

    def cost(_: Attrs, *tensors: Fact) -> int:
        rows = math.prod(tensors[0].fixed_shape[:-1])
        return rows * sum(tensors[kernel].element_count for kernel in kernels)

    return cost


_FORWARD_COST = _convolution_cost(image=0, kernel=2)
_TRANSPOSED_COST = _convolution_cost(image=3, kernel=2)

_KERNEL = Weights(inputs=(1,), channel_axes=(-1,))
_TRANSPOSED_KERNEL = Weights(inputs=(1,), channel_axes=(-2,))
_TRANSPOSED_LAYOUT = Layout(image=2, size_inputs=(0,))

RECORDS = [
    # Convolutions
    Record(
        "Conv2D",
        {Trait.SAFE},
        _convolution_shape,
        layout=Layout(),
        weights=_KERNEL,
        cost=_FORWARD_COST,
    ),
    Record(
        "Conv3D", shape=_convolution_shape, layout=Layout(), weights=_KERNEL, cost=_FORWARD_COST
    ),
    Record(
        "QuantizedConv2D", shape=with_range(_convolution_shape), weights=_KERNEL, cost=_FORWARD_COST
    ),
    Record(
        "DepthwiseConv2dNative",
        shape=_depthwise_shape,
        layout=Layout(),
        weights=Weights(inputs=(1,), channel_axes=(-2, -1)),
        cost=_depthwise_cost(image=0, kernel=2),
    ),
    Record(
        "Conv2DBackpropInput Conv3DBackpropInputV2",
        shape=_transposed_shape,
        layout=_TRANSPOSED_LAYOUT,
        weights=_TRANSPOSED_KERNEL,
        cost=_TRANSPOSED_COST,
    ),
    Record(
        "DepthwiseConv2dNativeBackpropInput",
        shape=_transposed_shape,
        weights=_TRANSPOSED_KERNEL,
        cost=_depthwise_cost(image=3, kernel=2),
    ),
    Record("Conv", weights=_KERNEL, cost=_FORWARD_COST),
    Record(
        "Conv2DBackpropInputV2 Conv3DBackpropInput",
        weights=_TRANSPOSED_KERNEL,
        cost=_TRANSPOSED_COST,
    ),
    Record(
        "FusedPadConv2D",
        shape=_padded_convolution_shape,
        weights=Weights((2,), (-1,)),
        cost=_convolution_cost(image=0, kernel=3),
    ),
    Record(
        "FusedResizeAndPadConv2D",
        shape=_resized_convolution_shape,
        weights=Weights((3,), (-1,)),
        cost=_convolution_cost(image=0, kernel=4),
    ),
    Record(
        "Conv2DBackpropFilter Conv3DBackpropFilterV2",
        shape=_kernel_gradient_shape,
        cost=_convolution_cost(image=3, kernel=0),
    ),
    Record(
        "DepthwiseConv2dNativeBackpropFilter",
        shape=_kernel_gradient_shape,
        cost=_depthwise_cost(image=3, kernel=0),
    ),
    Record("*Conv2D* *Conv3D* *Convolution* XlaConv*", cost=uncounted),
    Record("Dilation2D", shape=_dilation_shape),
    Record("Dilation2DBackpropInput", shape=like_first),
    Record("Dilation2DBackpropFilter", shape=like_input(1)),
    # Pools
    Record("AvgPool AvgPool3D MaxPool MaxPool3D", shape=_pool_shape, layout=Layout()),
    Record("MaxPoolV2", shape=_pool_v2_shape, layout=Layout(size_inputs=(1, 2))),
    Record("MaxPoolWithArgmax", shape=lambda *arguments: repeated(_pool_shape(*arguments), 2)),
    Record("QuantizedAvgPool QuantizedMaxPool", shape=with_range(_pool_shape)),
    Record("AvgPoolGrad AvgPool3DGrad", shape=sized_by_input(0)),
    Record(
        "MaxPoolGrad MaxPoolGradV2 MaxPoolGradWithArgmax", shape=lambda _, x, *_others: x.of_rank(4)
    ),
    Record("MaxPoolGradGrad MaxPoolGradGradV2 MaxPool3DGradGrad", shape=like_input(1)),
    Record("MaxPool3DGrad", shape=lambda _, x, *_others: x.of_rank(5)),
    Record("FractionalAvgPool FractionalMaxPool", shape=_fractional_pool_shape),
    # Biases and norms
    Record(
        "BiasAdd",
        {Trait.SAFE, Trait.FLUSHES_INPUTS},
        _bias_add_shape,
        kernel=_bias_add,
        layout=Layout(),
    ),
    Record("BiasAddV1", shape=_bias_add_shape),
    Record("QuantizedBiasAdd", shape=with_range(_bias_add_shape)),
    Record("BiasAddGrad", shape=lambda attrs, x: (x.size_at(_channel_axis(attrs)),)),
    Record(
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        {Trait.FUSED_BATCH_NORM},
        _batch_norm_shape,
        layout=Layout(),
    ),
    Record("FusedBatchNormGrad*", shape=_batch_norm_gradient_shape),
    Record(
        "BatchNormWithGlobalNormalization LRN LRNGrad", shape=lambda _, x, *_others: x.of_rank(4)
    ),
    Record(
        "QuantizedBatchNormWithGlobalNormalization QuantizedInstanceNorm",
        shape=with_range(like_first),
    ),
    Record("Softmax LogSoftmax", {Trait.SAFE}, like_first),
    # Recurrent cells
    Record(
        "LSTMBlockCell",
        shape=_lstm_cell_shape,
        weights=Weights(inputs=(3,)),
        cost=_recurrent_cost(4),
    ),
    Record(
        "BlockLSTM BlockLSTMV2",
        shape=_block_lstm_shape,
        weights=Weights(inputs=(4,)),
        cost=_recurrent_cost(5),
    ),
    Record(
        "BlockLSTMGrad BlockLSTMGradV2", shape=like_input(1, 2, 3, 4, 5, 6, 7, 8), cost=uncounted
    ),
    Record("LSTMBlockCellGrad", shape=_lstm_cell_gradient_shape, cost=uncounted),
    Record("GRUBlockCellGrad", shape=_gru_cell_gradient_shape, cost=uncounted),
    Record(
        "GRUBlockCell",
        shape=_gru_cell_shape,
        weights=Weights(inputs=(2, 3)),
        cost=_recurrent_cost(3, 4),
    ),
    Record(
        "CudnnRNN CudnnRNNV2 CudnnRNNV3",
        shape=_cudnn_shape,
        weights=Weights(inputs=(3,)),
        cost=uncounted,
    ),
    Record("CudnnRNNBackprop*", shape=like_input(0, 1, 2, 3), cost=uncounted),
    Record("CudnnRNNCanonicalToParams*", shape=lambda *_: VECTOR),
    # Losses
    Record("SoftmaxCrossEntropyWithLogits", shape=_cross_entropy_shape),
    Record("SparseSoftmaxCrossEntropyWithLogits", shape=_sparse_cross_entropy_shape),
    Record("CTCLoss CTCLossV2", shape=_ctc_loss_shape),
    Record("CTCBeamSearchDecoder CTCGreedyDecoder", shape=_ctc_decoder_shape),
]
