"""Decides the shape and the layout in which a file declares its inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape
from protosurgeon.ops.sizes import Sizes
from protosurgeon.runtime import onnx_files
from protosurgeon.runtime.converters import Labels, RunFile
from protosurgeon.runtime.file_graphs import OnnxGraph
from protosurgeon.support.wording import listing
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.layout import (
    MIN_IMAGE_RANK,
    to_channels_first,
    to_channels_last,
)
from protosurgeon.targets.backends.onnx.operators import OPERATORS

LayoutChoice: TypeAlias = Literal["as_in_source", "images_first", "all_first"]
"""Says which ends have their last axis moved to the second place.

`images_first` means those of rank 4 and up that are not channels-first already, and `all_first`
means all of rank 3 and up.
"""

_IMAGE_RANK = 4
_RANKS_OF_FIRST_INPUTS = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "LRN"), 4),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"), 4),
    **dict.fromkeys(("Conv3D", "MaxPool3D", "AvgPool3D"), 5),
    "MatMul": 2,
}


class Endpoint(NamedTuple):
    """Describes an input or an output of a file."""

    label: str
    tensor: Tensor
    dtype: DType
    is_transposed: bool
    """Is true where the file has the source's last axis in the second place."""
    vector_dtype: str | None = None
    """Is set where the file gives a scalar output as a vector of one element of this dtype."""

    @property
    def sizes(self) -> Sizes | None:
        """Returns the shape in the file, with symbols for open sizes."""
        if self.vector_dtype:
            return (1,)
        sizes = self.tensor.node.graph.analyses.shapes.sizes(self.tensor)
        if sizes is None or not self.is_transposed:
            return sizes
        return tuple(sizes[axis] for axis in to_channels_first(len(sizes)))

    @property
    def shape(self) -> Shape:
        """Returns the shape in the file."""
        if self.sizes is None:
            return None
        return tuple(size if isinstance(size, int) else None for size in self.sizes)

    def from_file(self, onnx: Builder, value: Value) -> Value:
        """Returns an input in the source's layout."""
        rank = len(self.sizes or ())
        return onnx.transpose(value, to_channels_last(rank)) if self.is_transposed else value

    def to_file(self, onnx: Builder, value: Value) -> Value:
        """Returns an output in the file's layout."""
        if self.vector_dtype:
            return onnx.reshape(onnx.cast(value, self.vector_dtype), [1])
        rank = len(self.sizes or ())
        return onnx.transpose(value, to_channels_first(rank)) if self.is_transposed else value

    def as_in_source(self, result: Array) -> Array:
        """Returns what the file gave for an output, in the form that the source gives it in."""
        if self.vector_dtype:
            return result.astype(self.dtype.numpy).reshape(())
        return np.moveaxis(result, 1, -1) if self.is_transposed else result


def inputs_of(graph: Graph, labels: Labels, layout: LayoutChoice) -> list[Endpoint]:
    """Describes the inputs of a file."""
    ends = []
    for label, name in labels.items():
        tensor = graph.tensor(name)
        readers = [reader for same in _same_rank_behind(tensor) for reader in same.consumers]
        is_first = any(_is_transpose(reader, to_channels_last) for reader in readers)
        ends.append(_endpoint(label, tensor, layout, is_first))
    return ends


def outputs_of(graph: Graph, labels: Labels, layout: LayoutChoice) -> list[Endpoint]:
    """Describes the outputs of a file."""
    ends = []
    for label, name in labels.items():
        tensor = graph.tensor(name)
        is_first = _is_transpose(walks.origin(tensor).node, to_channels_first)
        ends.append(_endpoint(label, tensor, layout, is_first))
    return ends


def _endpoint(label: str, tensor: Tensor, layout: LayoutChoice, is_first: bool) -> Endpoint:
    dtype = (tensor.dtype or DType.of("float32")).base  # A custom op is refused by its name.
    if dtype not in OPERATORS["Identity"].dtypes:
        raise SurgeryError(
            f"An .onnx file cannot have '{label}' as an input or output, since it is {dtype}. "
            "Choose other tensors with --inputs and --outputs."
        )
    rank = len(tensor.shape or ())
    if layout == "all_first":
        return Endpoint(label, tensor, dtype, rank >= MIN_IMAGE_RANK)
    is_image = rank >= _IMAGE_RANK and not is_first
    return Endpoint(label, tensor, dtype, layout == "images_first" and is_image)


def _is_transpose(node: Node, perm_of_rank: Callable[[int], list[int]]) -> bool:
    perm = constants.value_of(node.input(1)) if node.op == "Transpose" else None
    return perm is not None and perm.tolist() == perm_of_rank(perm.size)


def _same_rank_behind(tensor: Tensor) -> dict[Tensor, None]:
    """Returns a tensor, and those that elementwise ops make of it without raising its rank."""

    def keeps_rank(node: Node, source: Tensor) -> bool:
        if node.op in kinds.UNARY or node.op in kinds.IDENTITIES or node.op == "BiasAdd":
            return node.input(0) == source
        others = [other for other in node.inputs if other != source]
        return node.op in kinds.BINARY and all(_is_at_most_a_vector(other) for other in others)

    def following(source: Tensor) -> list[Tensor]:
        return [node.output for node in source.consumers if keeps_rank(node, source)]

    return walks.reach([tensor], following)


def _is_at_most_a_vector(tensor: Tensor) -> bool:
    return tensor.shape is not None and len(tensor.shape) <= 1


def declare_evident_ranks(graph: Graph) -> None:
    """Gives each placeholder of unknown rank the one that the layer behind it needs."""
    for placeholder in graph.find(op="Placeholder"):
        if placeholder.output.shape is not None:
            continue
        uses = [use for same in _same_rank_behind(placeholder.output) for use in same.uses]
        ranks = {_RANKS_OF_FIRST_INPUTS.get(reader.op) for reader, index in uses if index == 0}
        known = [rank for rank in ranks if rank is not None]
        if len(known) == 1:
            placeholder.attrs["shape"] = (None,) * known[0]


def describe_layout(ends: Sequence[Endpoint]) -> list[str]:
    """Returns the note that names the transposed ends, if there are any."""
    labels = [end.label for end in ends if end.is_transposed]
    return [f"The file declares {listing(labels)} channels-first."] if labels else []


class InSourceLayout(OnnxGraph):
    """Runs a file, or a copy of it, on arrays in the source's layout."""

    def __init__(
        self, data: bytes, inputs: Sequence[Endpoint], outputs: Sequence[Endpoint]
    ) -> None:
        super().__init__(data)
        self._transposed_inputs = [end.label for end in inputs if end.is_transposed]
        self._ends = outputs

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Runs the file itself, which is loaded on the first call."""
        return self._run_transposed(self._loaded, feeds)

    def open_copy(self, exposed: Sequence[str], fed: Mapping[str, Array]) -> RunFile:
        return partial(self._run_transposed, super().open_copy(exposed, fed))

    @cached_property
    def _loaded(self) -> RunFile:
        return onnx_files.open_onnx(self._data)

    def _run_transposed(self, run: RunFile, feeds: Mapping[str, Array]) -> dict[str, Array]:
        moved = {label: np.moveaxis(feeds[label], -1, 1) for label in self._transposed_inputs}
        results = run({**feeds, **moved})
        for end in self._ends:
            results[end.label] = end.as_in_source(results[end.label])
        return results
