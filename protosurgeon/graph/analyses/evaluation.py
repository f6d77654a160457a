"""Computes the values of nodes without TensorFlow, with the kernels in the ops' records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.ops.catalog import record_of
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.records import Record, Trait

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

_COMPUTABLE = frozenset(
    {"bool", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16"}
)
"""The dtypes in which numpy computes as TensorFlow does."""


def compute(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """Returns the outputs of a node, or None where they must be left to TensorFlow."""
    record = record_of(node.op)
    ports = node.ports
    if record.kernel is None or ports is None:
        return None
    if not _dtypes_of(record).issuperset(DType.of(enum) for enum in ports.inputs + ports.outputs):
        return None

    # TensorFlow computes with subnormal numbers turned off, but some of its kernels work on the
    # bits, or call a math library that does. Those are left alone where it would matter.
    computes = not _only_copies(record)
    if computes and any(_subnormals(array).any() for array in inputs):
        if Trait.FLUSHES_INPUTS not in record.traits:
            return None
        inputs = [_flushed(array) for array in inputs]

    try:
        with np.errstate(all="ignore"):
            result = record.kernel(node.attrs, *inputs)
            results = result if isinstance(result, list) else [result]
            outputs = [
                np.asarray(array, DType.of(enum).numpy)
                for array, enum in zip(results, ports.outputs, strict=True)
            ]
    except (ValueError, TypeError, IndexError, OverflowError):
        return None
    return [_flushed(array) for array in outputs] if computes else outputs


def evaluate(tensor: Tensor, given: Mapping[Node, Array] | None = None) -> Array | None:
    """Returns the value of a tensor that depends only on constants and on the given nodes."""
    values = {node: [value] for node, value in (given or {}).items()}

    def sources(node: Node) -> list[Tensor]:
        if node in values or node.op not in kinds.WITH_KERNEL:
            return []
        return [walks.origin(source) for source in node.inputs]

    def producers(node: Node) -> list[Node]:
        return [source.node for source in sources(node)]

    tensor = walks.origin(tensor)
    for node in walks.ordered([tensor.node], producers):
        if node in values:
            continue
        inputs = [values[source.node][source.port] for source in sources(node)]
        outputs = [node.value] if node.op == "Const" else compute(node, inputs)
        if outputs is None:
            return None
        values[node] = outputs
    return values[tensor.node][tensor.port]


def _only_copies(record: Record) -> bool:
    return Trait.MOVES_VALUES in record.traits or Trait.READS_SHAPE in record.traits


def _dtypes_of(record: Record) -> frozenset[str]:
    """Returns the dtypes that an op's kernel can be trusted with."""
    if _only_copies(record):
        return _COMPUTABLE | {"float16", "string"}
    if Trait.CONVERTS in record.traits:
        return _COMPUTABLE | {"float16"}
    return _COMPUTABLE


def _subnormals(array: Array) -> Array:
    """Returns which elements are subnormal. No float16 is, since TensorFlow widens it first."""
    if array.dtype not in (np.float32, np.float64):
        return np.asarray(False)
    return np.asarray((array != 0) & (np.abs(array) < np.finfo(array.dtype).tiny))


def _flushed(array: Array) -> Array:
    """Returns an array with a zero of the same sign in the place of each subnormal number."""
    subnormals = _subnormals(array)
    if not subnormals.any():
        return array
    return np.where(subnormals, np.copysign(array.dtype.type(0), array), array)
