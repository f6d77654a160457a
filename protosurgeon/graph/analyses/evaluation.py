"""TensorFlow's common ops in numpy, for folding constants.

A kernel raises ValueError wherever TensorFlow would fail, or its result is not defined.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.arrays import Array
from protosurgeon.graph.attrs import Attrs
from protosurgeon.graph.inference import strided_index
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops.dtypes import DType

Kernel: TypeAlias = Callable[..., Any]
"""From a node's attrs and inputs to an array, or to a list of arrays for several outputs."""

MAX_ELEMENTS = 2**27

_ORDINARY = frozenset(
    {"bool", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16"}
)


def compute(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """The outputs of a node, or None where they must be left to TensorFlow."""
    ports = node.ports
    if node.op not in KERNELS or ports is None:
        return None
    dtypes = [DType.of(enum) for enum in ports.outputs]
    allowed = _ORDINARY | {"float16", "string"} if node.op in _MOVES else _ORDINARY
    if not allowed.issuperset([*dtypes, *map(DType.of, ports.inputs)]):
        return None
    try:
        with np.errstate(all="ignore"):
            result = KERNELS[node.op](node.attrs, *inputs)
            results = result if isinstance(result, list) else [result]
            typed = [
                np.asarray(array, dtype.numpy) for array, dtype in zip(results, dtypes, strict=True)
            ]
            return typed if node.op in _MOVES else list(map(_flushed, typed))
    except (ValueError, TypeError, IndexError, OverflowError):
        return None


def _flushed(array: Array) -> Array:
    """TensorFlow computes with subnormal numbers turned off."""
    is_subnormal = array.dtype.kind == "f" and np.abs(array) < np.finfo(array.dtype).tiny
    return np.where(is_subnormal, array * 0, array) if np.any(is_subnormal) else array


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _bounded(shape: Sequence[int]) -> tuple[int, ...]:
    _require(math.prod(map(int, shape)) <= MAX_ELEMENTS and all(size >= 0 for size in shape))
    return tuple(map(int, shape))


def _unary(function: Callable[[Array], Any]) -> Kernel:
    return lambda _, x: function(x)


def _binary(function: Callable[[Array, Array], Any]) -> Kernel:
    def kernel(_: Attrs, x: Array, y: Array) -> Any:
        _bounded(np.broadcast_shapes(x.shape, y.shape))
        return function(x, y)

    return kernel


def _dividing(
    of_integers: Callable[[Array, Array], Any], of_floats: Callable[[Array, Array], Any]
) -> Kernel:
    def divide(x: Array, y: Array) -> Any:
        if x.dtype.kind == "f":
            return of_floats(x, y)
        _require(y.all() and not (x.dtype.kind == "i" and (x == np.iinfo(x.dtype).min).any()))
        return of_integers(x, y)

    return _binary(divide)


def _truncating(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y


def _of_floats(function: Callable[[Array], Any]) -> Kernel:
    def kernel(_: Attrs, x: Array) -> Any:
        _require(x.dtype.kind == "f")
        return function(x)

    return kernel


def _reduction(function: Callable[..., Any]) -> Kernel:
    def kernel(attrs: Attrs, x: Array, axes: Array) -> Any:
        _require(x.size or function in (np.sum, np.prod, np.all, np.any))
        _require(x.dtype.kind == "f" or function is not np.mean)
        return np.asarray(function(x, tuple(axes.flat), keepdims=attrs["keep_dims"])).astype(
            x.dtype
        )

    return kernel


def _cast(attrs: Attrs, x: Array) -> Array:
    target = attrs["DstT"].numpy
    _require(not attrs["Truncate"])
    if x.dtype.kind == "f" and target.kind in "iu":
        _require(((x > np.iinfo(target).min - 1.0) & (x < np.iinfo(target).max)).all())
    return x.astype(target)


def _range(_: Attrs, start: Array, limit: Array, delta: Array) -> Array:
    _require(
        start.dtype.kind == "i" and delta and (start <= limit if delta > 0 else start >= limit)
    )
    _bounded([len(range(start, limit, delta))])
    return np.arange(int(start), int(limit), int(delta))


def _reshape(_: Attrs, x: Array, shape: Array) -> Array:
    _require((shape >= -1).all())
    return x.reshape(shape.ravel())


def _slice(_: Attrs, x: Array, begin: Array, size: Array) -> Array:
    _require(begin.shape == size.shape == (x.ndim,))
    ends = np.where(size == -1, x.shape, begin + size)
    _require(((begin >= 0) & (begin <= ends) & (ends <= x.shape)).all())
    return x[tuple(map(slice, begin, ends))]


def _gather(attrs: Attrs, table: Array, ids: Array, axis: Any = 0) -> Any:
    _require(not attrs.get("batch_dims") and (ids >= 0).all())
    _bounded([table.size // max(table.shape[axis], 1), ids.size])
    return np.take(table, ids, int(axis))


def _tile(_: Attrs, x: Array, multiples: Array) -> Array:
    _require(multiples.shape == (x.ndim,))
    _bounded([*x.shape, *multiples])
    return np.tile(x, multiples)


def _pad(_: Attrs, x: Array, margins: Array) -> Array:
    _require(margins.shape == (x.ndim, 2) and x.dtype != object)
    _bounded(x.shape + margins.sum(1))
    return np.pad(x, margins)


def _matmul(attrs: Attrs, a: Array, b: Array) -> Any:
    a, b = a.T if attrs["transpose_a"] else a, b.T if attrs["transpose_b"] else b
    _require(a.ndim == b.ndim == 2)
    _bounded([a.shape[0], b.shape[1]])
    return a @ b


def _select(_: Attrs, condition: Array, x: Array, y: Array) -> Array:
    _require(x.shape == y.shape and condition.shape in ((), x.shape, x.shape[:1]))
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


def _select_v2(_: Attrs, condition: Array, x: Array, y: Array) -> Array:
    _bounded(np.broadcast_shapes(condition.shape, x.shape, y.shape))
    return np.where(condition, x, y)


def _bias_add(attrs: Attrs, x: Array, bias: Array) -> Any:
    _require(attrs["data_format"] == "NHWC" and x.ndim > 1 and bias.shape == x.shape[-1:])
    return x + bias


def _add_n(_: Attrs, *terms: Array) -> Any:
    _require(len({term.shape for term in terms}) == 1)
    return reduce(np.add, terms)


def _power(x: Array, y: Array) -> Any:
    _require(x.dtype.kind == "f")
    return np.power(x, y)


def _ordering(function: Callable[[Array, Array], Any]) -> Kernel:
    def pick(x: Array, y: Array) -> Any:
        _require(not np.isnan(x).any() and not np.isnan(y).any())
        return function(x, y)

    return _binary(pick)


_MOVES: dict[str, Kernel] = {
    "BroadcastTo": lambda _, x, shape: np.broadcast_to(x, _bounded(shape)),
    "Cast": _cast,
    "Concat": lambda _, axis, *parts: np.concatenate(parts, int(axis)),
    "ConcatV2": lambda _, *inputs: np.concatenate(inputs[:-1], int(inputs[-1])),
    "ExpandDims": lambda _, x, axis: np.expand_dims(x, axis.item()),
    "Fill": lambda _, shape, value: np.broadcast_to(value.reshape(()), _bounded(shape)),
    "Gather": _gather,
    "GatherV2": _gather,
    "Identity": _unary(np.asarray),
    "Pack": lambda attrs, *parts: np.stack(parts, attrs["axis"]),
    "Pad": _pad,
    "Rank": _unary(np.ndim),
    "Reshape": _reshape,
    "ReverseV2": lambda _, x, axes: np.flip(x, tuple(axes)),
    "Select": _select,
    "SelectV2": _select_v2,
    "Shape": _unary(lambda x: np.array(x.shape)),
    "Size": _unary(np.size),
    "Slice": _slice,
    "Split": lambda attrs, axis, x: np.split(x, attrs["num_split"], int(axis)),
    "Squeeze": lambda attrs, x: np.squeeze(x, tuple(attrs["squeeze_dims"]) or None),
    "StridedSlice": lambda attrs, x, *bounds: x[strided_index(attrs, *bounds)],
    "Tile": _tile,
    "Transpose": lambda _, x, order: np.transpose(x, order),
    "Unpack": lambda attrs, x: list(np.moveaxis(x, attrs["axis"], 0)),
}
"""Ops that only move values about, and so suit strings and half floats too."""

KERNELS: dict[str, Kernel] = {
    **_MOVES,
    "Abs": _unary(np.abs),
    "Add": _binary(np.add),
    "AddN": _add_n,
    "AddV2": _binary(np.add),
    "All": _reduction(np.all),
    "Any": _reduction(np.any),
    "BiasAdd": _bias_add,
    "Ceil": _of_floats(np.ceil),
    "Cos": _of_floats(np.cos),
    "Div": _dividing(_truncating, np.divide),
    "Equal": _binary(np.equal),
    "Exp": _of_floats(np.exp),
    "Floor": _of_floats(np.floor),
    "FloorDiv": _dividing(np.floor_divide, lambda x, y: np.floor(x / y)),
    "FloorMod": _dividing(np.mod, np.mod),
    "Greater": _binary(np.greater),
    "GreaterEqual": _binary(np.greater_equal),
    "Less": _binary(np.less),
    "LessEqual": _binary(np.less_equal),
    "Log": _of_floats(np.log),
    "LogicalAnd": _binary(np.logical_and),
    "LogicalNot": _unary(np.logical_not),
    "LogicalOr": _binary(np.logical_or),
    "MatMul": _matmul,
    "Max": _reduction(np.max),
    "Maximum": _ordering(np.maximum),
    "Mean": _reduction(np.mean),
    "Min": _reduction(np.min),
    "Minimum": _ordering(np.minimum),
    "Mul": _binary(np.multiply),
    "Neg": _unary(np.negative),
    "NotEqual": _binary(np.not_equal),
    "OnesLike": _unary(np.ones_like),
    "Pow": _binary(_power),
    "Prod": _reduction(np.prod),
    "Range": _range,
    "RealDiv": _dividing(_truncating, np.divide),
    "Reciprocal": _of_floats(np.reciprocal),
    "Relu": _unary(lambda x: np.maximum(x, 0)),
    "Round": _of_floats(np.rint),
    "Rsqrt": _of_floats(lambda x: 1 / np.sqrt(x)),
    "Sigmoid": _of_floats(lambda x: 1 / (1 + np.exp(-x))),
    "Sign": _unary(np.sign),
    "Sin": _of_floats(np.sin),
    "Sqrt": _of_floats(np.sqrt),
    "Square": _unary(np.square),
    "SquaredDifference": _binary(lambda x, y: np.square(x - y)),
    "Sub": _binary(np.subtract),
    "Sum": _reduction(np.sum),
    "Tanh": _of_floats(np.tanh),
    "ZerosLike": _unary(np.zeros_like),
}


def evaluate(tensor: Tensor, given: Mapping[Node, Array] | None = None) -> Array | None:
    """The value of a tensor that is computed from constants, and from the nodes whose values are given."""
    values = {node: [value] for node, value in (given or {}).items()}

    def sources(node: Node) -> list[Tensor]:
        return (
            list(map(walks.origin, node.inputs))
            if node.op in KERNELS and node not in values
            else []
        )

    tensor = walks.origin(tensor)
    for node in walks.ordered(
        [tensor.node], lambda node: [source.node for source in sources(node)]
    ):
        if node not in values:
            inputs = [values[source][port] for source, port in sources(node)]
            outputs = [node.value] if node.op == "Const" else compute(node, inputs)
            if outputs is None:
                return None
            values[node] = outputs
    return values[tensor.node][tensor.port]
