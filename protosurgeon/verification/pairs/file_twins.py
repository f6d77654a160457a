"""Finds the tensors of a converted file that stand for those of its graph.

A converter fuses nodes, renames them and moves the channel axis. So a name or a place in the file
only makes a tensor a candidate, and the values of a trial decide.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.errors import RunError
from protosurgeon.graph import walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.runtime.file_graphs import FileGraph, FileOp
from protosurgeon.verification.comparing import closeness
from protosurgeon.verification.comparing.glimpses import Glimpse, Recorder

_KINDS_OF_DRAW = {
    "StatelessRandomUniform": "uniform",
    "StatelessRandomNormal": "normal",
    "StatelessMultinomial": "categorical",
}
_BIAS_ADDITIONS = kinds.ADDITIONS | {"BiasAdd"}
_STEPS_FROM_LAYER_TO_BIAS = 3
_LARGEST_DISTANCE_OF_A_LAYER = 0.05


class Twin(NamedTuple):
    """A tensor of the file that holds the values of one of the graph."""

    name: str
    dtype: Any
    has_channels_first: bool

    def from_file(self, value: Array) -> Array:
        return np.moveaxis(value, 1, -1) if self.has_channels_first else value

    def to_file(self, value: Array, shape: tuple[int, ...]) -> Array:
        """Returns a value of the graph as the file has it, which is in the given shape."""
        if self.has_channels_first:
            batch, channels, *sizes = shape
            value = np.moveaxis(value.reshape(batch, *sizes, channels), -1, 1)
        return np.array(value.reshape(shape), self.dtype, order="C")


class _Candidates(NamedTuple):
    names: list[str]
    largest_distance: float = math.inf
    """How far the values of one may be from the graph's, as a share of their spread."""
    namesake: str | None = None
    """The one to take where none is near, since it was made from the graph's node."""


class FileTwins:
    """The candidates for some tensors of a graph, and the twins that were found among them."""

    def __init__(self, file: FileGraph) -> None:
        self.found: dict[Tensor, Twin | None] = {}
        self.candidates: dict[Tensor, _Candidates] = {}
        self.draws: dict[Tensor, FileOp] = {}
        """The file's op for each random draw of the graph."""
        self._file = file
        self._shapes_in_file: dict[tuple[Tensor, tuple[int, ...]], tuple[int, ...]] = {}

    def look_among_last_layers(self, layers: list[Tensor]) -> None:
        """Makes the file's last layers the candidates. One of the same name may be far off."""
        if not layers:
            return
        names = _last_layers_of(self._file)
        for layer in layers:
            namesake = self._namesake(layer)
            self.candidates[layer] = _Candidates(names, _LARGEST_DISTANCE_OF_A_LAYER, namesake)

    def look_by_name(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            namesake = self._namesake(tensor)
            if namesake is not None and self.found.get(tensor) is None:
                self.found.pop(tensor, None)
                self.candidates[tensor] = _Candidates([namesake])

    def _namesake(self, tensor: Tensor) -> str | None:
        """Returns the file's tensor that was made from one of the graph, going by their names."""
        if any(self._is_fused_bias(consumer) for consumer in tensor.consumers):
            return None
        named = tensor.node.inputs[0] if self._is_fused_bias(tensor.node) else tensor
        op = self._by_name.get(named.reference)
        return op.outputs[0] if op else None

    def _is_fused_bias(self, node: Node) -> bool:
        """Tells whether the file adds this bias in the layer before it, under that one's name."""
        if node.op not in _BIAS_ADDITIONS or node.name in self._by_name:
            return False
        layer = self._by_name.get(node.inputs[0].reference)
        return layer is not None and layer.kind == "layer" and len(layer.inputs) > 2

    @cached_property
    def _by_name(self) -> dict[str, FileOp]:
        return {op.name: op for op in self._file.operations if len(op.outputs) == 1}

    def look_at(self, tensor: Tensor, name: str) -> None:
        self.candidates[tensor] = _Candidates([name])

    def pair_draw(self, draw: Tensor) -> FileOp | None:
        """Returns the file's draw of the same kind whose name is most like its own, if any."""
        kind = _KINDS_OF_DRAW.get(draw.node.op)
        taken = self.draws.values()
        alike = [op for op in self._file.operations if op.kind == kind and op not in taken]
        if not alike:
            return None
        name = draw.node.name
        self.draws[draw] = max(alike, key=lambda op: SequenceMatcher(None, op.name, name).ratio())
        return self.draws[draw]

    def names_for(self, tensors: Iterable[Tensor]) -> list[str]:
        """Returns the tensors that a copy of the file must give, to be compared with these."""
        possible = [one for one in tensors if one not in self.found or self.found[one]]
        return list(dict.fromkeys(name for one in possible for name in self.candidates[one].names))

    def value_for(
        self, tensor: Tensor, ours: Glimpse, inside: Mapping[str, Array], recorder: Recorder
    ) -> Array | None:
        """Returns what the file computed for a tensor, in the graph's shape."""
        if tensor not in self.found and ours.sample.size:
            self.found[tensor] = _nearest(ours, self.candidates[tensor], inside, recorder)
        twin = self.found.get(tensor)
        if twin is None:
            return None
        value = twin.from_file(inside[twin.name])
        if value.size != math.prod(ours.shape):
            return value
        self._shapes_in_file[tensor, ours.shape] = inside[twin.name].shape
        return value.reshape(ours.shape)

    def feed_for(self, tensor: Tensor, value: Array) -> dict[str, Array]:
        """Returns what to feed a copy of the file where the graph is fed this value."""
        twin = self.found.get(tensor)
        shape = self._shapes_in_file.get((tensor, value.shape))
        if twin is None or shape is None:
            raise RunError(f"The file cannot be fed at '{tensor}'.")
        return {twin.name: twin.to_file(value, shape)}


def _last_layers_of(file: FileGraph) -> list[str]:
    """Returns the tensors of a file that its last layers give, with and without a bias."""
    producers = {name: op for op in file.operations for name in op.outputs}

    def sources(name: str) -> list[str]:
        op = producers.get(name)
        return [] if op is None or op.kind == "layer" else list(op.inputs)

    def follows_a_layer(op: FileOp) -> bool:
        above = [op]
        for _ in range(_STEPS_FROM_LAYER_TO_BIAS):
            above = [producers[name] for one in above for name in one.inputs if name in producers]
            if any(one.kind == "layer" for one in above):
                return True
        return False

    tail = [producers[name] for name in walks.reach(file.outputs, sources) if name in producers]
    return [
        op.outputs[0]
        for op in tail
        if op.kind == "layer" or (op.kind == "addition" and follows_a_layer(op))
    ]


def _nearest(
    ours: Glimpse, candidates: _Candidates, values: Mapping[str, Array], recorder: Recorder
) -> Twin | None:
    """Returns the candidate whose values are nearest to ours, if one is near enough."""
    if ours.sample.dtype == object:
        return None
    sample = np.nan_to_num(closeness.widened(ours.sample), posinf=0, neginf=0)
    distances = {}
    for name in candidates.names:
        value = values[name]
        if value.size != math.prod(ours.shape) or value.dtype == object:
            continue
        for twin in _in_possible_layouts(name, value, ours.shape):
            theirs = closeness.widened(recorder.glimpse(twin.from_file(value)).sample)
            distances[twin] = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0) - sample).sum()
    nearest = min(distances, key=lambda twin: distances[twin], default=None)
    if nearest is None or candidates.largest_distance == math.inf:
        return nearest
    center = sample.mean() if sample.size > 1 else 0
    spread = np.abs(sample - center).sum()
    if distances[nearest] < candidates.largest_distance * spread:
        return nearest
    namesakes = [twin for twin in distances if twin.name == candidates.namesake]
    return min(namesakes, key=lambda twin: distances[twin], default=None)


def _in_possible_layouts(name: str, value: Array, shape: tuple[int, ...]) -> list[Twin]:
    """Returns a tensor of the file as it is, and with channels first, unless the shapes tell."""
    twins = [Twin(name, value.dtype, has_channels_first=False)]
    if value.ndim > 2:
        twins.append(Twin(name, value.dtype, has_channels_first=True))
    return [twin for twin in twins if twin.from_file(value).shape == shape] or twins
