"""The rules of the ops that compute: what they need of sizes, and where they mix rows."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.shapes.symbols import Facts, at_port
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.facts import Fact
from protosurgeon.ops.families.layers import layout_of
from protosurgeon.ops.rules import SCALAR
from protosurgeon.ops.sizes import Size
from protosurgeon.surgery.resize import symbols
from protosurgeon.surgery.resize.findings import fixed_by, source_of
from protosurgeon.surgery.resize.plan import Formula
from protosurgeon.surgery.resize.step import Rule, Step, for_ops
from protosurgeon.surgery.resize.symbols import Changing, InputAxis, Slot

_ELLIPSIS = "..."
_MATRIX_RANK = 2
_MATRIX_OPS = ("Matrix", "Cholesky", "Qr", "Svd", "FFT2D", "IFFT2D", "RFFT2D", "IRFFT2D")
_SHUFFLES = ("RandomShuffle", "StatelessShuffle")
_KERAS_UPSAMPLING = re.compile(r"(^|/)up_sampling2d(_\d+)*/")
_PASSING_A_CHECK = walks.PASSING | kinds.LOGICAL


def any_op(step: Step) -> Facts:
    """Follows an op that has no rule here, as long as its shape rule accounts for each size."""
    facts = step.infer()
    result = at_port(facts, 0).shape
    row_rank = _MATRIX_RANK if step.node.op.startswith(_MATRIX_OPS) else 1
    for fact in step.inputs:
        for axis in symbols.changing_axes(fact):
            size = fact.sizes[axis]
            if result is None:
                raise step.unknown_use()
            keeps_rows = axis == 0 and fact.rank > row_rank and result[:1] == (size,)
            if not keeps_rows or step.node.op in _SHUFFLES:
                step.mix(size, "works along that axis")
            if size not in result and not any(_is_new(step.node, other) for other in result):
                raise step.unknown_use()
            step.join(_alike(step, axis, size), binds=False)
            if not keeps_rows and step.node.op.startswith(_MATRIX_OPS):
                _require_no_fixed_operand(step)
    return facts


def _require_no_fixed_operand(step: Step) -> None:
    """Refuses a matrix op with data that stays as it is, since any of its axes may have to fit."""
    dtype = step.node.input(0).dtype
    for fact, tensor in zip(step.inputs, step.node.inputs, strict=True):
        if fact.shape and tensor.dtype == dtype and not symbols.changing_axes(fact):
            raise step.refusal(f"needs it to fit the shape of '{source_of(tensor)}'")


def _alike(step: Step, axis: int, size: Size) -> list[tuple[int, int]]:
    """Returns the same axis of each operand that had this size, and so may have to keep it."""
    return [
        (index, axis)
        for index, fact in enumerate(step.inputs)
        if len(fact.shape or ()) > axis
        and (fact.values is None or step.node.input(index).dtype == step.node.input(0).dtype)
        and symbols.old_value(fact.sizes[axis]) == symbols.old_value(size)
    ]


def _is_new(node: Node, size: Size) -> bool:
    """Tells whether a size is one that a node has made of a changing one."""
    symbol = symbols.symbol_of(size, Changing)
    if symbol is None:
        return symbols.changes(size)
    return isinstance(symbol.key, tuple) and symbol.key[0] is node


# Ops with several operands


def broadcast(step: Step) -> Facts:
    """Follows an op that works element by element."""
    if any(symbols.changing_axes(fact) for fact in step.inputs):
        # What has no known rank is a setting, such as a keep probability.
        step.inputs = [Fact(SCALAR) if fact.shape is None else fact for fact in step.inputs]
    ranks = [len(fact.shape or ()) for fact in step.inputs]
    for axis in range(-max(ranks), 0):
        operands = [(index, axis) for index, rank in enumerate(ranks) if rank >= -axis]
        step.join(operands, broadcasts=True)
    return step.infer()


def same_shapes(step: Step) -> Facts:
    """Follows an op whose inputs must match from their first axis on."""
    ranks = [len(fact.shape or ()) for fact in step.inputs]
    for axis in range(max(ranks)):
        step.join((index, axis) for index, rank in enumerate(ranks) if rank > axis)
    return step.infer()


def _equal(step: Step) -> Facts:
    """Refuses to keep an assertion of the old size, since it may be one of a true limit."""
    for index, other in ((0, 1), (1, 0)):
        pairs = zip(step.inputs[index].values or (), step.inputs[other].values or (), strict=False)
        has_old_size = any(symbols.changes(a) and symbols.old_value(a) == b for a, b in pairs)
        if has_old_size and _is_asserted(step.node):
            raise step.ambiguity(other, "the model needs the size that it asserts")
    return broadcast(step)


def _is_asserted(condition: Node) -> bool:
    def following(node: Node) -> list[Node]:
        return node.consumers if node is condition or node.op in _PASSING_A_CHECK else []

    reached = walks.reach([condition], following)
    headers = condition.graph.library.with_callees([node.header for node in reached])
    return any(header.op == "Assert" for header in headers)


def _by_equation(step: Step, equation: str) -> Facts:
    """Follows an op whose axes are related as in Einsum. An input may be left empty."""
    operands, _, result = equation.replace(" ", "").partition("->")
    axes: dict[str | int, list[tuple[int, int]]] = defaultdict(list)
    for index, letters in enumerate(operands.split(",")):
        shape = step.inputs[index].shape
        if letters and shape is not None:
            for axis, label in enumerate(_labels(letters, len(shape))):
                axes[label].append((index, axis))
    for label, matching in axes.items():
        is_kept = isinstance(label, int) or label in result
        size = step.join(matching, broadcasts=isinstance(label, int), binds=is_kept)
        if not is_kept:
            step.mix(size, "sums along that axis")
    return _known(step, step.infer())


def _labels(letters: str, rank: int) -> Sequence[str | int]:
    """Returns the letter of each axis, or for one in the ellipsis its place from the end."""
    before, ellipsis, after = letters.partition(_ELLIPSIS)
    count = rank - len(before) - len(after) if ellipsis else 0
    return [*before, *range(-count, 0), *after]


def _known(step: Step, facts: Facts) -> Facts:
    has_changes = any(symbols.changing_axes(fact) for fact in step.inputs)
    if has_changes and at_port(facts, 0).shape is None:
        raise step.refusal("gives a tensor whose rank is not known")
    return facts


def _equation(equation: str) -> Rule:
    return lambda step: _by_equation(step, equation)


def _matmul(step: Step) -> Facts:
    attrs = step.node.attrs
    left = "ki" if attrs.get("transpose_a") or attrs.get("adj_x") else "ik"
    right = "jk" if attrs.get("transpose_b") or attrs.get("adj_y") else "kj"
    return _by_equation(step, f"...{left},...{right}->...ij")


def _block_lstm(step: Step) -> Facts:
    steps = step.inputs[1].size_at(0)
    length = step.inputs[0].as_size
    step.walk.findings.take_as_length(steps, step.clause("carries a state along that axis"))
    if symbols.changes(steps) and isinstance(length, int):
        if length != symbols.old_value(steps):
            raise step.ambiguity(0, "that many steps are still enough")
        step.rewrite(0, 0, Formula(steps))
    _require_fixed(step, 1, -1, weights=4)
    return _by_equation(step, ",tbi,bc,bc->tb")


def _cudnn_rnn(step: Step) -> Facts:
    if not step.node.attrs.get("time_major", True):
        return any_op(step)
    steps = step.inputs[0].size_at(0)
    step.walk.findings.take_as_length(steps, step.clause("carries a state along that axis"))
    _require_fixed(step, 0, -1, weights=3)
    is_lstm = step.node.attrs["rnn_mode"] == "lstm"
    return _by_equation(step, "tbi,lbc,lbc->tb" if is_lstm else "tbi,lbc->tb")


def _cell(equation: str, weights: int) -> Rule:
    def rule(step: Step) -> Facts:
        _require_fixed(step, 0, -1, weights)
        return _by_equation(step, equation)

    return rule


def _require_fixed(step: Step, index: int, axis: int, weights: int) -> None:
    """Refuses to change the channels of an input, for which another input has the weights."""
    if step.inputs[index].shape and symbols.changes(step.inputs[index].sizes[axis]):
        channels = step.use(index, axis)
        raise fixed_by(step.node, channels._replace(edge=channels.edge._replace(position=weights)))


def _channel_axis(step: Step) -> int:
    return 1 if step.node.attrs.get("data_format", "NHWC").startswith("NC") else -1


def _bias_add(step: Step) -> Facts:
    step.join([(0, _channel_axis(step)), (1, 0)], binds=False)
    return step.infer()


def _batch_norm(step: Step) -> Facts:
    if step.node.attrs["is_training"]:
        for size in step.inputs[0].shape or ():
            step.mix(size, "takes its statistics from the batch")
    return _bias_add(step)


# Windows


def _spatial_axes(step: Step, image: int = 0) -> list[int]:
    """Returns the spatial axes of an image that change, and learns that they are no batch."""
    layout = layout_of(step.node.attrs)
    axes = [axis for axis in symbols.changing_axes(step.inputs[image]) if layout[axis] not in "NC"]
    for axis in axes:
        clause = step.clause("slides a window along that axis")
        step.walk.findings.take_as_length(step.inputs[image].sizes[axis], clause)
    return axes


def _convolution(step: Step) -> Facts:
    _spatial_axes(step)
    _require_fixed(step, 0, _channel_axis(step), weights=1)
    return any_op(step) if symbols.changing_axes(step.inputs[1]) else step.infer()


def _pool(step: Step) -> Facts:
    """Makes a global pooling a reduction, and keeps the window of any other."""
    node = step.node
    image = step.inputs[0]
    window = node.attrs.get("ksize") or step.inputs[1].elements

    def is_covered(axis: int) -> bool:
        old = symbols.old_value(image.sizes[axis])
        return window[axis] == old and _has_size_one(node.output, axis)

    covered = [axis for axis in _spatial_axes(step) if is_covered(axis) and window[axis] != 1]
    if not covered:
        return step.infer()
    axes = [axis for axis, letter in enumerate(layout_of(node.attrs)) if letter not in "NC"]
    if not all(is_covered(axis) for axis in axes) or not _has_to_stay_one_pixel(node):
        raise step.refusal(
            f"has a window of {window[covered[0]]} in its ksize, which is all of that axis, "
            "and the graph does not show whether it is meant as a global pooling"
        )
    step.walk.plan.reductions[node] = ("Mean" if node.op.startswith("Avg") else "Max", axes)
    return (Fact(tuple(1 if axis in axes else size for axis, size in enumerate(image.sizes))),)


def _has_size_one(tensor: Tensor, axis: int) -> bool:
    """Tells whether an axis has a size of 1 in the source, or may have."""
    return tensor.shape is None or tensor.shape[axis] in (1, None)


def _has_to_stay_one_pixel(pool: Node) -> bool:
    """Tells whether a pool's result is squeezed, or broadcast over an image as a gate is."""

    def is_one_pixel(node: Node) -> bool:
        shape = node.outputs[0].shape if node.outputs else None
        return shape is not None and len([size for size in shape[1:] if size != 1]) <= 1

    def following(node: Node) -> list[Node]:
        goes_on = is_one_pixel(node) and node.op not in kinds.SHAPE_READERS
        return node.outputs[0].consumers if goes_on else []

    for node in walks.reach([pool], following):
        if node.op == "Squeeze" and node.attrs["squeeze_dims"]:
            return True
        if node.op in kinds.BINARY and node.output.shape and not is_one_pixel(node):
            return True
    return False


def _transposed_convolution(step: Step) -> Facts:
    """Makes the size of the result follow the image's, by the stride and the kernel."""
    wanted, kernel, image = step.inputs
    _require_fixed(step, 2, _channel_axis(step), weights=1)
    if image.shape is None or wanted.values is None or len(wanted.values) != image.rank:
        return any_op(step)
    if symbols.changes(image.sizes[0]) and isinstance(wanted.values[0], int):
        step.rewrite(0, 0, Formula(image.sizes[0]))
    first_spatial = 2 if _channel_axis(step) == 1 else 1
    for axis in _spatial_axes(step, image=2):
        size = image.sizes[axis]
        old_size = symbols.old_value(size)
        old_result = wanted.values[axis]
        if not isinstance(old_result, int) or not isinstance(old_size, int):
            continue
        stride = step.node.attrs["strides"][axis]
        extent = kernel.size_at(axis - first_spatial)
        is_unpadded = step.node.attrs["padding"] == "VALID"
        usual_offset = extent - stride if is_unpadded and isinstance(extent, int) else 0
        offset = old_result - old_size * stride
        if offset in (usual_offset, max(usual_offset, 0)):
            step.rewrite(0, axis, Formula(size, stride, offset))
        else:
            step.require_match(0, axis, "that size follows the image's")
    return step.infer()


def _resize(step: Step) -> Facts:
    """Keeps the size to which an input is scaled. That of a layer has to match some other."""
    image, wanted = step.inputs[:2]
    for element, old in enumerate(wanted.values or ()):
        size = image.size_at(1 + element)
        step.walk.findings.take_as_length(size, step.clause("interpolates along that axis"))
        if not symbols.changes(size):
            step.slot(1, element, "extent")
        elif isinstance(old, int):
            _follow_the_image(step, element, size, old)
    return step.infer()


def _follow_the_image(step: Step, element: int, size: Size, result: int) -> None:
    """Finds out what a constant size means to which a changing axis is resized."""
    old = symbols.old_value(size)
    if _KERAS_UPSAMPLING.search(step.node.name) and isinstance(old, int) and result % old == 0:
        step.rewrite(1, element, Formula(size, scale=result // old))
    elif not _scales_an_input(size, result):
        doubt = "that size is fixed or a multiple of the image's"
        slot = symbols.symbol_of(step.require_match(1, element, doubt), Slot)
        restored = _input_size_restored(step, element, result)
        if slot and restored:
            step.walk.defaults[slot] = restored


def _input_size_restored(step: Step, element: int, result: int) -> Size:
    """Returns the size of the input to which a resize enlarges a feature map, if it does."""
    old = symbols.old_value(step.inputs[0].sizes[1 + element])
    if not isinstance(old, int) or old >= result:
        return None
    alike = [
        symbol
        for symbol in step.walk.input_sizes
        if cast("InputAxis", symbol.key).axis == 1 + element and symbol.old == result
    ]
    return symbols.size_of(alike[0]) if len(alike) == 1 else None


def _scales_an_input(size: Size, result: int) -> bool:
    """Tells whether a resize brings an input to the size that the model works at."""
    symbol = symbols.symbol_of(size, Changing)
    if symbol is None or not isinstance(symbol.key, InputAxis):
        return False
    smaller, larger = sorted((result, symbol.key.old))
    return smaller == larger or larger % smaller != 0


def _space_to_batch(step: Step) -> Facts:
    """Pads an axis up to a multiple of the block again, as a dilated convolution needs."""
    image, block, paddings = step.inputs
    if not block.is_known:
        return any_op(step)
    for position, rate in enumerate(block.integers):
        size = image.size_at(1 + position)
        step.walk.findings.take_as_length(size, step.clause("slides a window along that axis"))
        amounts = paddings.as_sizes_of_rank(2 * len(block.integers))
        before, after = amounts[2 * position : 2 * position + 2]
        if not (symbols.changes(size) and isinstance(before, int) and isinstance(after, int)):
            continue
        inverse = _inverse_of(step.node)
        crops = constants.value_of(inverse.input(2)) if inverse else None
        if inverse is None or crops is None or not 0 <= crops[position, 1] < rate:
            raise step.ambiguity(2, "it pads for a window or up to a multiple of the block")
        base = after - int(crops[position, 1])
        extra = Formula(size, scale=-1, offset=-before - base, modulus=rate)
        step.rewrite(2, 2 * position + 1, extra._replace(base=base))
        step.walk.crops.setdefault(inverse, {})[2 * position + 1] = extra
    return step.infer()


def _inverse_of(space_to_batch: Node) -> Node | None:
    """Returns the BatchToSpaceND after the convolution or pool that follows a SpaceToBatchND."""
    node = space_to_batch
    while len(node.consumers) == 1 and node.op != "BatchToSpaceND":
        (node,) = node.consumers
        if node.op in kinds.NEXT_ITERATIONS:
            return None
    return node if node.op == "BatchToSpaceND" else None


def _batch_to_space(step: Step) -> Facts:
    batch = step.inputs[0].size_at(0)
    if symbols.symbol_of(batch, Changing):  # No SpaceToBatchND has multiplied it.
        step.mix(batch, "moves that axis into the image")
    for element, formula in step.walk.crops.get(step.node, {}).items():
        step.rewrite(2, element, formula)
    return step.infer()


# Ops along axes


def _axes_in(step: Step, index: int) -> list[Size]:
    """Returns the sizes of those axes of the first input that another input names."""
    shape = step.inputs[0].shape or ()
    if not step.inputs[index].is_known:
        return list(shape)
    return [shape[axis] for axis in step.inputs[index].integers if shape]


def _along_axes(index: int) -> Rule:
    """Returns the rule of an op that works along the axes in one of its inputs."""

    def rule(step: Step) -> Facts:
        for size in _axes_in(step, index):
            step.mix(size, "works along that axis")
        return _known(step, step.infer())

    return rule


def _band_part(step: Step) -> Facts:
    for index, axis in ((1, -2), (2, -1)):
        size = step.inputs[0].size_at(axis)
        old = symbols.old_value(size)
        width = step.inputs[index].as_size
        is_whole = isinstance(width, int) and isinstance(old, int) and width >= max(old - 1, 1)
        if symbols.changes(size) and is_whole:
            raise step.ambiguity(index, "it stands for all of the diagonals")
    return any_op(step)


def _softmax(step: Step) -> Facts:
    if shape := step.inputs[0].shape:
        step.mix(shape[-1], "works along that axis")
    return step.infer()


def _top_k(step: Step) -> Facts:
    size = step.inputs[0].size_at(-1) if step.inputs[0].shape else None
    if symbols.changes(size) and step.inputs[1].as_size == symbols.old_value(size):
        raise step.ambiguity(1, "it stands for all of the elements")
    return _softmax(step)


def _reverse_sequence(step: Step) -> Facts:
    attrs = step.node.attrs
    steps = step.inputs[0].size_at(attrs["seq_dim"])
    step.mix(steps, "works along that axis")
    if symbols.changes(steps) and symbols.old_value(steps) in (step.inputs[1].values or ()):
        raise step.ambiguity(1, "it stands for the whole length")
    step.join([(0, attrs["batch_dim"]), (1, 0)])
    return step.infer()


def _ensure_shape(step: Step) -> Facts:
    """Opens the axes that change in a declared shape."""
    declared = step.node.attrs["shape"]
    axes = symbols.changing_axes(step.inputs[0])
    if not axes:
        return step.infer()
    if declared is not None:
        opened = [None if axis in axes else size for axis, size in enumerate(declared)]
        step.walk.plan.attrs[step.node, "shape"] = tuple(opened)
    return (step.inputs[0],)


RULES: dict[str, Rule] = {
    **for_ops(kinds.UNARY | kinds.SHAPE_READERS | kinds.REPORTS, Step.infer),
    **for_ops("CheckNumerics CheckNumericsV2 OneHot Dequantize", Step.infer),
    **for_ops("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars", Step.infer),
    **for_ops("ScalarSummary HistogramSummary ImageSummary AudioSummaryV2", Step.infer),
    **for_ops(kinds.BINARY | {"SelectV2", "ClipByValue", "Betainc"}, broadcast),
    **for_ops("AddN AccumulateNV2 Select Pack", same_shapes),
    **for_ops("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 QuantizedMatMul", _matmul),
    **for_ops("BlockLSTM BlockLSTMV2", _block_lstm),
    **for_ops("CudnnRNN CudnnRNNV2 CudnnRNNV3", _cudnn_rnn),
    **for_ops("BiasAdd BiasAddV1", _bias_add),
    **for_ops(kinds.FUSED_BATCH_NORMS, _batch_norm),
    **for_ops("Conv2D Conv3D DepthwiseConv2dNative QuantizedConv2D", _convolution),
    **for_ops("AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2", _pool),
    **for_ops("Conv2DBackpropInput Conv3DBackpropInputV2", _transposed_convolution),
    **for_ops("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor", _resize),
    **for_ops(kinds.REDUCTIONS | {"ArgMax", "ArgMin", "EuclideanNorm"}, _along_axes(1)),
    **for_ops("Cumsum Cumprod CumulativeLogsumexp ReverseV2", _along_axes(1)),
    **for_ops("Softmax LogSoftmax", _softmax),
    **for_ops("EnsureShape PlaceholderWithDefault", _ensure_shape),
    "Equal": _equal,
    "Einsum": lambda step: _by_equation(step, step.node.attrs["equation"]),
    "LSTMBlockCell": _cell("bi,bc,bc->b", weights=3),
    "GRUBlockCell": _cell("bi,bc->b", weights=2),
    "SoftmaxCrossEntropyWithLogits": _equation("bc,bc->b"),
    "SparseSoftmaxCrossEntropyWithLogits": _equation("bc,b->b"),
    "CombinedNonMaxSuppression": _equation("bnqx,bnc->b"),
    "SpaceToBatchND": _space_to_batch,
    "BatchToSpaceND": _batch_to_space,
    "MatrixBandPart": _band_part,
    "Roll": _along_axes(2),
    "TopKV2": _top_k,
    "ReverseSequence": _reverse_sequence,
}
