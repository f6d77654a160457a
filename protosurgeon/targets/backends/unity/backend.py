"""Writes the .onnx files of the targets `unity` and `barracuda`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.targets import ml_agents
from protosurgeon.targets.backends.converting import Conversion, Encoded
from protosurgeon.targets.backends.onnx.backend import OnnxBackend
from protosurgeon.targets.backends.onnx.endpoints import Endpoint
from protosurgeon.targets.backends.onnx.ir import Operation, Subgraph
from protosurgeon.targets.backends.unity import barracuda, open_sizes, pitfalls, sentis
from protosurgeon.targets.backends.unity.halves import store_as_halves
from protosurgeon.targets.backends.unity.pitfalls import Pitfall
from protosurgeon.targets.obstacles import Obstacle, ObstacleError


@dataclass(frozen=True)
class _UnityBackend(OnnxBackend):
    """Avoids an importer's pitfalls, and refuses a finished graph that still runs into one."""

    needs_input_ranks: bool = True

    known_pitfalls: ClassVar[Sequence[Pitfall]]
    releases: ClassVar[ml_agents.Releases]

    def require_quantizable(self, method: str) -> None:
        if method != "float16":
            raise SurgeryError(f"Unity reads only --quantize float16, not {method}.")

    def encode(self, conversion: Conversion) -> Encoded:
        encoded = super().encode(conversion)
        graph = conversion.model.graph
        outputs = {label: graph.tensor(name) for label, name in conversion.outputs.items()}
        notes = ml_agents.describe_releases(self.releases, conversion.inputs, outputs)
        return encoded._replace(notes=[*encoded.notes, *notes])

    def refusal(self, conversion: Conversion, found: Sequence[Obstacle]) -> ObstacleError:
        error = super().refusal(conversion, found)
        names = {obstacle.node for obstacle in found}
        loops = conversion.model.graph.find(op=kinds.WHILES, where=lambda node: node.name in names)
        advice = open_sizes.for_loops(_input_tensors(conversion), loops)
        return ObstacleError(conversion.target.runtime, error.obstacles, advice or error.advice)

    def _require_no_pitfall(self, graph: Subgraph, conversion: Conversion) -> None:
        found: dict[Operation, Pitfall] = {}
        with pitfalls.reading_constant_outputs(graph, self.dialect):
            for operation, pitfall in pitfalls.find(graph, self.known_pitfalls):
                found.setdefault(operation, pitfall)
        if not found:
            return
        obstacles = [Obstacle(one.source, one.op, found[one].reason) for one in found]
        error = self.refusal(conversion, obstacles)
        advice = None
        if any(pitfall.needs_sizes for pitfall in found.values()):
            advice = open_sizes.for_all(_input_tensors(conversion))
        raise ObstacleError(conversion.target.runtime, error.obstacles, advice or error.advice)


def _input_tensors(conversion: Conversion) -> dict[str, Tensor]:
    return {label: conversion.model.graph.tensor(name) for label, name in conversion.inputs.items()}


class SentisBackend(_UnityBackend):
    """Writes for Sentis, which is also called Inference Engine."""

    known_pitfalls = sentis.PITFALLS
    releases = ml_agents.ON_SENTIS

    def describe_ends(self, conversion: Conversion) -> tuple[list[Endpoint], list[Endpoint]]:
        """Gives a brain's images and constants the form in which ML-Agents uses them."""
        inputs, outputs = super().describe_ends(conversion)
        if ml_agents.VERSION not in conversion.outputs:
            return inputs, outputs
        for index, end in enumerate(inputs):
            if ml_agents.is_visual_observation(end.label, end.tensor):
                inputs[index] = end._replace(is_transposed=True)
        for index, end in enumerate(outputs):
            if end.tensor.shape == ():
                outputs[index] = end._replace(vector_dtype=ml_agents.CONSTANTS.get(end.label))
        return inputs, outputs

    def finish(self, graph: Subgraph, conversion: Conversion) -> None:
        super().finish(graph, conversion)
        with pitfalls.reading_constant_outputs(graph, self.dialect):
            pitfalls.avoid(graph, self.dialect, self.known_pitfalls)
        if conversion.in_float16:
            store_as_halves(graph, self.dialect)
        self._require_no_pitfall(graph, conversion)


class BarracudaBackend(_UnityBackend):
    """Writes for Barracuda, which came before Sentis."""

    known_pitfalls = barracuda.PITFALLS
    releases = ml_agents.ON_BARRACUDA

    def finish(self, graph: Subgraph, conversion: Conversion) -> None:
        from protosurgeon.targets.backends.onnx.inference import infer_shapes  # It imports onnx.

        super().finish(graph, conversion)
        pitfalls.avoid(graph, self.dialect, self.known_pitfalls, prepare=infer_shapes)
        if conversion.in_float16:
            store_as_halves(graph, self.dialect, layers_need_constants=True)
        self._require_no_pitfall(graph, conversion)
