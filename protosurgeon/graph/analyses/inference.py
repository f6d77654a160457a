"""Static shapes without TensorFlow: from annotations, and from the rules of the common ops.

Whatever it claims holds on every run that succeeds. Where it is unsure, it says unknown.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.forward import ForwardAnalysis
from protosurgeon.graph.analyses.recorded_shapes import recorded
from protosurgeon.graph.attrs import Attrs
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declared_shape
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

Sizes: TypeAlias = tuple[int | None, ...]
Rule: TypeAlias = Callable[..., Shape]
"""From a node and the shapes of its inputs to the shape of its first output."""

SLICINGS = ("StridedSlice", "Gather", "GatherV2")

_ALIKE_OUTPUTS = kinds.SWITCHES | {"Split", "Unpack", "TopKV2"}
_INPUT_OF_SIZES = {"Reshape": 1, "QuantizedReshape": 1, "Tile": 1, "BroadcastTo": 1}
_INPUT_OF_SIZES |= dict.fromkeys(
    ("Fill", "RandomStandardNormal", "RandomUniform", "Conv2DBackpropInput"), 0
)
"""For this input, the rule gets the sizes that it holds, and not its shape."""
_RULES: dict[str, Rule] = {}


class Shapes(ForwardAnalysis[Shape]):
    """The static shape of each tensor."""

    def __init__(self, graph: Graph, trust_recorded: bool) -> None:
        super().__init__(graph)
        self._recorded = recorded if trust_recorded else lambda _: None

    def __getitem__(self, tensor: Tensor) -> Shape:
        node = tensor.node
        is_passed_on = node.op == "IdentityN" and 0 < tensor.port < len(node.proto.input)
        if is_passed_on and self._recorded(tensor) is None:
            tensor = walks.origin(tensor)
            node = tensor.node
        if tensor.port and node.op not in _ALIKE_OUTPUTS:
            return self._recorded(tensor)
        return self.facts.get(node) if self._is_deriving else self.fact(node)

    _is_deriving = False

    def notice(self, node: Node) -> None:
        if node in self.facts and node.op in ("Const", "Pack", "ConcatV2"):
            self._drop_downstream(node)  # its values may be sizes
        super().notice(node)

    def derive(self, node: Node) -> Shape:
        self._is_deriving = True
        try:
            return self._infer(node)
        finally:
            self._is_deriving = False

    def _infer(self, node: Node) -> Shape:
        annotated, rule = self._recorded(Tensor(node, 0)), _RULES.get(node.op)
        if rule is None:
            return annotated
        try:
            given = list(
                map(self.__getitem__, [node.input(0)] if rule is _like_first else node.inputs)
            )
            if (index := _INPUT_OF_SIZES.get(node.op)) is not None:
                given[index] = self.sizes_in(node.inputs[index])
            inferred = rule(node, *given)
        except (SurgeryError, TypeError, ValueError, IndexError, ZeroDivisionError):
            return annotated  # a rule met an unknown rank or a malformed node
        return (
            shapes.narrowest(inferred, annotated)
            if shapes.compatible(inferred, annotated)
            else inferred
        )

    def sizes_in(self, vector: Tensor) -> Sizes:
        """The values of a vector of sizes, of which some may be known only at run time. Else ValueError."""
        node = _computer_of(vector)
        sizes: list[int | None] = []
        for part in node.inputs[:-1] if node.op == "ConcatV2" else [vector]:
            source = _computer_of(part)
            if source.op == "Pack":
                sizes += (
                    _integers(item)[0] if constants.known(item) else None for item in source.inputs
                )
            elif source.op in SLICINGS and (sliced := self.part_of_shape(source)) is not None:
                sizes += (int(size) if size >= 0 else None for size in sliced.flat)
            else:
                sizes += _integers(part)
        return tuple(sizes)

    def part_of_shape(self, slicing: Node) -> Any:
        """What a Gather or a StridedSlice takes from a Shape, with -1 for an unknown size. Or None."""
        import numpy as np

        whole, *others = slicing.inputs
        shape = (
            self[whole.node.inputs[0]]
            if whole.node.op == "Shape" and not whole.node.is_fed
            else None
        )
        bounds: list[Any] = [] if shape is None else list(map(constants.value_of, others))
        if shape is None or any(bound is None for bound in bounds):
            return None
        sizes = np.array([-1 if size is None else size for size in shape])
        try:
            return sizes[
                strided_index(slicing.attrs, *map(list, bounds))
                if slicing.op == "StridedSlice"
                else bounds[0]
            ]
        except (ValueError, IndexError, TypeError):
            return None


def _computer_of(tensor: Tensor) -> Node:
    """ValueError where the value is fed instead."""
    node = walks.origin(tensor, stop=lambda node: node.is_fed).node
    if node.is_fed:
        raise ValueError(tensor)
    return node


def _integers(tensor: Tensor) -> list[int]:
    """The value of a small integer constant. ValueError where it is none."""
    source = constants.known(tensor)
    if source is None or constants.measure(source.constant.proto)[0] > 64:
        raise ValueError(tensor)
    return [int(item) for item in source.value.flat]


def strided_index(
    attrs: Attrs, begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any]
) -> tuple[Any, ...]:
    """What a StridedSlice puts between the brackets."""
    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        ellipsis, new, shrink, no_start, no_stop = (
            attrs[f"{mask}_mask"] >> axis & 1 for mask in masks
        )
        if shrink and step <= 0:
            raise ValueError(step)
        part = slice(None if no_start else start, None if no_stop else stop, step)
        index.append(... if ellipsis else None if new else int(start) if shrink else part)
    return tuple(index)


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys((op for group in ops for op in group.split()), rule))
        return rule

    return register


@_rule(*kinds.PLACEHOLDERS, *kinds.REF_VARIABLES)
def _declared(node: Node, *_: Shape) -> Shape:
    writes = node.consumers if node.op in kinds.REF_VARIABLES else ()
    return (
        declared_shape(node)
        if all(write.attrs.get("validate_shape", True) for write in writes)
        else None
    )


@_rule("Const")
def _constant(node: Node) -> Shape:
    value = node.attrs.raw("value")
    return shapes.from_proto(value.tensor.tensor_shape) if value else None


@_rule("ReadVariableOp")
def _read(node: Node, _: Shape) -> Shape:
    handle = walks.origin(node.inputs[0]).node
    return declared_shape(handle) if handle.op == "VarHandleOp" else None


@_rule(
    *kinds.IDENTITIES,
    *kinds.SWITCHES,
    "Abs BiasAdd BiasAddV1 Cast Ceil CheckNumerics Cos Elu Erf Erfc Exp Floor FusedBatchNorm FusedBatchNormV2",
    "FusedBatchNormV3 IdentityN LRN LeakyRelu Log Log1p LogSoftmax LogicalNot Neg OnesLike Reciprocal Relu Relu6",
    "Round Rsqrt Selu Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Square Tanh ZerosLike AddN Dequantize",
    "QuantizeV2 QuantizedRelu",
    "BatchNormWithGlobalNormalization",
)
def _like_first(node: Node, first: Shape) -> Shape:
    return first


@_rule(
    "Add AddV2 Div Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr Maximum",
    "Minimum Mul NotEqual Pow RealDiv SquaredDifference Sub",
)
def _broadcast(node: Node, a: Sizes, b: Sizes) -> Shape:
    if not node.attrs.get("incompatible_shape_error", True):
        return None
    pairs = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return tuple(y if x == 1 or (x is None and y != 1) else x for x, y in pairs)[::-1]


@_rule("MatMul")
def _matmul(node: Node, a: Shape, b: Shape) -> Shape:
    rows, columns = a or (None, None), b or (None, None)
    return rows[node.attrs["transpose_a"]], columns[not node.attrs["transpose_b"]]


@_rule("Conv2D DepthwiseConv2dNative")
def _convolution(node: Node, image: Shape, kernel: Sizes) -> Shape:
    height, width, inputs, outputs = kernel
    channels = outputs if node.op == "Conv2D" else shapes.size((inputs, outputs))
    return _windowed(node, image, (height, width), channels)


@_rule("AvgPool MaxPool")
def _pool(node: Node, image: Sizes) -> Shape:
    rows, columns, channels = _axes(node)
    window = node.attrs["ksize"]
    if window[0] != 1 or window[channels] != 1:
        return None
    return _windowed(node, image, (window[rows], window[columns]), image[channels])


def _axes(node: Node) -> tuple[int, int, int]:
    rows, columns, channels = map(node.attrs["data_format"].index, "HWC")
    return rows, columns, channels


def _windowed(node: Node, image: Shape, window: Sizes, channels: int | None) -> Shape:
    *spatial, channel_axis = _axes(node)
    sizes = list(image or [None] * 4)
    sizes[channel_axis] = channels
    for axis, extent in zip(spatial, window, strict=True):
        size, padding = sizes[axis], node.attrs["padding"]
        if size is None or extent is None or padding == "EXPLICIT":
            sizes[axis] = None
            continue
        lost = (
            (extent - 1) * node.attrs.get("dilations", [1] * 4)[axis] if padding == "VALID" else 0
        )
        sizes[axis] = max(0, math.ceil((size - lost) / node.attrs["strides"][axis]))
    return tuple(sizes)


@_rule("Reshape QuantizedReshape")
def _reshape(node: Node, tensor: Shape, sizes: Sizes, *_: Shape) -> Shape:
    total, rest = shapes.size(tensor), shapes.size(tuple(size for size in sizes if size != -1))
    return tuple(
        size if size != -1 else None if total is None or rest is None else total // rest
        for size in sizes
    )


@_rule("Fill RandomStandardNormal RandomUniform")
def _filled(node: Node, sizes: Sizes, *_: Shape) -> Shape:
    return sizes


@_rule("BroadcastTo")
def _broadcast_to(node: Node, _: Shape, sizes: Sizes) -> Shape:
    return sizes


@_rule("Enter")
def _entered(node: Node, tensor: Shape) -> Shape:
    return tensor if node.attrs["is_constant"] else None


@_rule("Shape")
def _shape(node: Node, tensor: Shape) -> Shape:
    return (None if tensor is None else len(tensor),)


@_rule("Pack")
def _pack(node: Node, first: Sizes, *others: Shape) -> Shape:
    axis = node.attrs["axis"] % (len(first) + 1)
    return (*first[:axis], 1 + len(others), *first[axis:])


@_rule("Unpack")
def _unpack(node: Node, tensor: Sizes) -> Shape:
    return tuple(
        size for axis, size in enumerate(tensor) if axis != node.attrs["axis"] % len(tensor)
    )


@_rule("Split")
def _split(node: Node, _: Shape, tensor: Sizes) -> Shape:
    along = _integers(node.inputs[0])[0] % len(tensor)
    return tuple(
        size // node.attrs["num_split"] if size and axis == along else size
        for axis, size in enumerate(tensor)
    )


@_rule("TopKV2")
def _top(node: Node, tensor: Sizes, _: Shape) -> Shape:
    return (*tensor[:-1], *_integers(node.inputs[1]))


@_rule("Tile")
def _tile(node: Node, tensor: Sizes, multiples: Sizes) -> Shape:
    return tuple(map(shapes.size, zip(tensor, multiples, strict=True)))


@_rule("OneHot")
def _one_hot(node: Node, ids: Sizes, *_: Shape) -> Shape:
    axis = node.attrs["axis"] % (len(ids) + 1)
    return (*ids[:axis], *_integers(node.inputs[1]), *ids[axis:])


@_rule("ResizeBicubic ResizeBilinear ResizeNearestNeighbor")
def _resize(node: Node, image: Sizes, _: Shape) -> Shape:
    return (
        image[0],
        *(_integers(node.inputs[1]) if constants.known(node.inputs[1]) else (None, None)),
        image[3],
    )


@_rule("Conv2DBackpropInput")
def _transposed_convolution(node: Node, sizes: Sizes, *_: Shape) -> Shape:
    return sizes if len(sizes) == 4 else (None,) * 4


@_rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_matmul(node: Node, a: Sizes, b: Sizes) -> Shape:
    return (
        *(_broadcast(node, a[:-2], b[:-2]) or ()),
        a[node.attrs["adj_x"] - 2],
        b[-1 - node.attrs["adj_y"]],
    )


@_rule("SelectV2")
def _select(node: Node, condition: Sizes, a: Sizes, b: Sizes) -> Shape:
    return _broadcast(node, condition, _broadcast(node, a, b) or ())


@_rule("StridedSlice")
def _strided_slice(node: Node, tensor: Sizes, *_: Shape) -> Shape:
    index = strided_index(node.attrs, *map(_integers, node.inputs[1:]))
    index = index if ... in index else (*index, ...)
    skipped = len(tensor) - sum(part is not None and part is not ... for part in index)
    sizes = list(tensor)
    result: list[int | None] = []
    for part in index:
        if part is None or part is ...:
            result += [1] if part is None else [sizes.pop(0) for _ in range(skipped)]
        elif isinstance(part, slice):
            result.append(None if (size := sizes.pop(0)) is None else len(range(size)[part]))
        else:
            sizes.pop(0)
    return tuple(result)


@_rule("ConcatV2")
def _concat(node: Node, *inputs: Sizes) -> Shape:
    (axis,) = _integers(node.inputs[-1])
    columns = list(zip(*inputs[:-1], strict=True))
    sizes = [next((size for size in column if size is not None), None) for column in columns]
    sizes[axis] = None if None in columns[axis] else sum(columns[axis])
    return tuple(sizes)


@_rule("All Any ArgMax ArgMin Max Mean Min Prod Sum")
def _reduce(node: Node, tensor: Sizes, _: Shape) -> Shape:
    axes = {axis % len(tensor) for axis in _integers(node.inputs[1])}
    keep = node.attrs.get("keep_dims", False)
    return tuple(
        1 if axis in axes else size for axis, size in enumerate(tensor) if keep or axis not in axes
    )


@_rule("Transpose")
def _transpose(node: Node, tensor: Shape, _: Shape) -> Shape:
    return tuple(tensor[axis] if tensor else None for axis in _integers(node.inputs[1]))


@_rule("Squeeze")
def _squeeze(node: Node, tensor: Sizes) -> Shape:
    axes = {axis % len(tensor) for axis in node.attrs["squeeze_dims"]}
    if not axes and None in tensor:
        return None
    return tuple(
        size for axis, size in enumerate(tensor) if (axis not in axes if axes else size != 1)
    )


@_rule("ExpandDims")
def _expand(node: Node, tensor: Sizes, _: Shape) -> Shape:
    axis = _integers(node.inputs[1])[0] % (len(tensor) + 1)
    return (*tensor[:axis], 1, *tensor[axis:])


@_rule("MirrorPad Pad PadV2")
def _pad(node: Node, tensor: Sizes, *_: Shape) -> Shape:
    margins = _integers(node.inputs[1])
    return tuple(
        None if size is None else size + sum(margins[2 * i : 2 * i + 2])
        for i, size in enumerate(tensor)
    )


@_rule("Gather GatherV2")
def _gather(node: Node, table: Sizes, ids: Sizes, *_: Shape) -> Shape:
    if node.attrs.get("batch_dims", 0):
        return None
    axis = _integers(node.inputs[2])[0] % len(table) if node.op == "GatherV2" else 0
    return (*table[:axis], *ids, *table[axis + 1 :])
