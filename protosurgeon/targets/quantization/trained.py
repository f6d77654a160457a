"""Takes the ranges of activations from the FakeQuant nodes of a quantization-aware model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.targets.lowering import lower
from protosurgeon.targets.quantization.tflite.grids import LOWEST, STEPS, Grid
from protosurgeon.targets.quantization.tflite.network import Network, Tensor
from protosurgeon.targets.target import Target

_PER_TENSOR = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars")
_BITS = 8


class TrainedFile(NamedTuple):
    """Holds a float file without the FakeQuant nodes, whose tensors are its last outputs."""

    data: bytes
    grids: list[Grid]

    def unpacked(self) -> tuple[Network, dict[Tensor, Grid]]:
        """Returns the file with only the model's own outputs, and the grid of each tensor."""
        network = Network.parse(self.data)
        main = network.main
        producers = main.producers()
        own_outputs = main.outputs[: -len(self.grids)]
        grids = {}
        for tensor, grid in zip(main.outputs[len(own_outputs) :], self.grids, strict=True):
            producer = producers.get(tensor)
            # A tensor that is an input or an output already is given through a copy.
            is_copy = producer and producer.kind == "CAST" and producer.inputs[0].is_float
            grids[producer.inputs[0] if producer and is_copy else tensor] = grid
        return network.with_main(main.giving(own_outputs)), grids


def trained_file(simplified: Model, target: Target) -> TrainedFile | None:
    """Converts a copy of a model that is not yet lowered, if it rounds any of its activations."""
    nodes = simplified.graph.find(op=_PER_TENSOR)
    grids = {node.name: grid for node in nodes if (grid := _grid_of(node))}
    if not grids:
        return None
    model = simplified.copy()
    outputs = dict(model.outputs)
    for name in grids:
        node = model.graph[name]
        node.unchecked.become("Identity", [node.input(0)])
        outputs[f"{name}/rounded"] = name
    model.outputs = outputs
    lower(model, target, PassManager(model.graph, prune))
    data = target.convert(model).data
    assert data is not None
    return TrainedFile(data, list(grids.values()))


def _grid_of(node: Node) -> Grid | None:
    """Returns the grid that a FakeQuant rounds an activation to, if int8 can hold it."""
    rounded = node.input(0)
    is_read_unrounded = len(rounded.consumers) > 1
    if constants.known(rounded) or is_read_unrounded or node.attrs["num_bits"] != _BITS:
        return None
    if node.op == "FakeQuantWithMinMaxArgs":
        limits = [node.attrs["min"], node.attrs["max"]]
    else:
        limits = [constants.value_of(limit) for limit in node.inputs[1:]]
    if any(limit is None for limit in limits):
        return None
    low, high = np.array(limits, np.float32)
    if low >= high:
        return None

    # TensorFlow shifts the range until zero is one of its levels, and rounds a tie up.
    first = 1 if node.attrs["narrow_range"] else 0
    scale = (high - low) / np.float32(STEPS - first)
    zero_level = np.floor(np.clip(first - low / scale, first, STEPS) + np.float32(0.5))
    return Grid(float(scale), LOWEST + int(zero_level))
