"""Hands a lowered graph to its converter, and checks what comes back."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import importability, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.limits import MAX_CONSTANT_BYTES
from protosurgeon.graph.versions import modernize
from protosurgeon.model.model import Model
from protosurgeon.ops import shapes
from protosurgeon.ops.registry import is_random
from protosurgeon.passes.inputs import placeholder_behind
from protosurgeon.runtime import converters, litert_files, onnx_files
from protosurgeon.runtime.converters import RunFile, UnconvertedError
from protosurgeon.support.wording import listing
from protosurgeon.targets import obstacles
from protosurgeon.targets.catalog import Target
from protosurgeon.targets.obstacles import Obstacle, ObstacleError

_MAX_UNITY_RANK = 8


class Converted(NamedTuple):
    data: bytes
    run: RunFile


def require_tools(target: Target) -> None:
    if target.format == "onnx":
        converters.require("onnx", "tf2onnx", "onnx", "onnxruntime")
    elif target.format == "litert":
        converters.require("litert", "ai_edge_litert")


def plain_inputs(model: Model) -> dict[str, str]:
    """Makes each input a bare Placeholder, whose shape a converter reads as it is meant. Returns their tensors."""
    graph, fed = model.graph, {}
    modernize(graph)
    for key, name in model.inputs.items():
        node = placeholder_behind(graph.tensor(name))
        graph.unchecked.redirect({graph.tensor(name): node.output}, spare=[graph[name]])
        dtype, shape = node.attrs["dtype"], node.output.shape
        node.unchecked.reset().become("Placeholder", dtype=dtype, shape=shape)
        fed[key.removesuffix(":0")] = node.output.name
    return fed


def convert(
    model: Model,
    target: Target,
    outputs: Mapping[str, str],
    quantize: str | None = None,
    samples: Sequence[Sequence[Any]] = (),
) -> Converted:
    """The file is always loaded, since converters return invalid ones without a word."""
    model = model.copy()
    graph, inputs = model.graph, plain_inputs(model)
    fetched: dict[str, str] = {}
    for label, name in outputs.items():
        is_taken = name in (*inputs.values(), *fetched.values())
        fetched[label] = graph.add("Identity", name).output.name if is_taken else name
    prune(
        graph,
        [graph[name] for name in (*inputs.values(), *fetched.values())],
        with_initializers=False,
    )
    importability.require_runnable(graph)
    _require_bounded(graph, inputs.values())
    try:
        if target.format == "litert" or target.is_for_ml_agents:
            _require_ranks(model, inputs, target)
        if target.format == "litert":
            data = litert_files.to_litert(graph.to_graph_def(), inputs, fetched, quantize, samples)
            return Converted(data, litert_files.open_litert(data, inputs, fetched))
        if target.prepare:
            target.prepare(graph)
        data = onnx_files.to_onnx(graph.to_graph_def(), inputs, fetched, target.opset)
        if found := list(_lost_draws(model, data)) or list(_onnx_obstacles(model, data, target)):
            if any(obstacle.op in ("Loop", "If") for obstacle in found):
                found = obstacles.find(graph, target) or found
            raise ObstacleError(target, found, obstacles.advice(model, found))
        return Converted(data, onnx_files.open_onnx(data))
    except UnconvertedError as error:
        found = [
            Obstacle(node.name, node.op, "does not convert") for node in graph.find(op=error.ops)
        ]
        found = found or obstacles.find(graph, target)
        if not found:
            open_inputs = [
                label
                for label, name in inputs.items()
                if shapes.size(graph.tensor(name).shape) is None
            ]
            hint = (
                f" Fixing the shape of {listing(open_inputs)} with --input-shape may help."
                if open_inputs
                else ""
            )
            raise SurgeryError(f"{error}{hint}") from error
        raise ObstacleError(target, found, obstacles.advice(model, found)) from error


def _require_bounded(graph: Graph, inputs: Iterable[str]) -> None:
    """The converters fill a tensor for each input, and compute all that needs no input, however large."""
    fed, known = {graph[name] for name in inputs}, graph.analyses.proven_shapes
    computed_later = walks.downstream(fed)
    for tensor in (
        tensor
        for node in graph
        if node in fed or node not in computed_later
        for tensor in node.outputs
    ):
        size = math.prod(size or 1 for size in known[tensor] or ()) * (
            tensor.dtype.itemsize if tensor.dtype else 0
        )
        if size > MAX_CONSTANT_BYTES:
            way_out = (
                "Give a smaller --input-shape" if tensor.node in fed else "Cut it off with --inputs"
            )
            raise SurgeryError(
                f"'{tensor.reference}' claims {size / 2**30:,.0f} GiB, and the limit is 2. {way_out}."
            )


def _require_ranks(model: Model, inputs: Mapping[str, str], target: Target) -> None:
    for label, name in inputs.items():
        if model.graph.tensor(name).shape is None:
            raise SurgeryError(
                f"{target.runtime} needs the rank of the input '{label}'. Give it: --input-shape {label}=?,..."
            )


def _lost_draws(model: Model, data: bytes) -> Iterator[Obstacle]:
    """tf2onnx takes some random ops with constant inputs for constants. No comparison of outputs would show that."""
    draws = [node for graph in model.graph.with_bodies() for node in graph if is_random(node.op)]
    if draws and onnx_files.onnx_draws(data) < len(draws):
        lost = [
            node
            for node in draws
            if all(map(constants.known, node.inputs)) and not node.op.startswith("Random")
        ]
        yield from (
            Obstacle(node.name, node.op, "would give the same numbers on every run")
            for node in lost or draws
        )


def _onnx_obstacles(model: Model, data: bytes, target: Target) -> Iterator[Obstacle]:
    if target.op_list is None:
        return
    nodes, tensors = onnx_files.onnx_contents(data)

    def source(name: str) -> str:
        """tf2onnx names its nodes after ours, with suffixes."""
        stem = re.sub(r"(:\d+|__\d+)+$", "", name)
        return stem if stem in model.graph else name

    for node in nodes:
        if node.op not in target.op_list:
            yield Obstacle(source(node.name), node.op, "is an ONNX op that the target lacks")
        elif target.misreadings:
            yield from (
                Obstacle(source(node.name), node.op, why) for why in target.misreadings(node)
            )
    for name, is_string, rank in tensors if target.is_for_ml_agents else ():
        if is_string or rank > _MAX_UNITY_RANK:
            yield Obstacle(
                source(name), "tensor", "holds strings" if is_string else f"has rank {rank}"
            )
