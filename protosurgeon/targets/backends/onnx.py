"""Writes .onnx files, and checks them against what their importer reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops.registry import is_random
from protosurgeon.runtime import converters, onnx_files
from protosurgeon.runtime.converters import RunFile
from protosurgeon.runtime.file_graphs import FileGraph, OnnxGraph
from protosurgeon.runtime.onnx_files import OnnxNode, OnnxTensor
from protosurgeon.targets import obstacles, op_files
from protosurgeon.targets.backends.backend import Backend
from protosurgeon.targets.backends.converting import Conversion, ConvertingBackend
from protosurgeon.targets.limits.converters import BEFORE_OPSET_11
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.obstacles import Obstacle

_FIRST_OPSET_WITH_ROUND_AND_SIZES = 11
_CONTROL_FLOW = ("Loop", "If")
_TF2ONNX_SUFFIXES = re.compile(r"(:\d+|__\d+)+$")


class NodeCheck(NamedTuple):
    """Describes ONNX nodes that an importer refuses or misreads, although it knows their op."""

    reason: str
    ops: Collection[str]
    test: Callable[[OnnxNode], bool]


class TensorCheck(NamedTuple):
    """Describes ONNX tensors that an importer cannot hold."""

    reason: str
    test: Callable[[OnnxTensor], bool]


@dataclass(frozen=True)
class OnnxBackend(ConvertingBackend):
    """Converts with tf2onnx."""

    opset: int
    opsets: range
    """Holds the opsets that --opset may choose from."""
    op_list_file: Path | None = None
    """Names the only ONNX ops that the importer has."""
    node_checks: Sequence[NodeCheck] = ()
    tensor_checks: Sequence[TensorCheck] = ()
    last_rewrites: Sequence[Callable[[Graph], None]] = ()
    """Lists the rewrites that optimizing would undo. They edit the copy that tf2onnx gets."""
    needs_input_ranks: bool = False

    suffixes = (".onnx",)
    runner = "onnxruntime"

    @property
    def limits(self) -> Sequence[Limit]:
        return BEFORE_OPSET_11 if self.opset < _FIRST_OPSET_WITH_ROUND_AND_SIZES else ()

    @property
    def lists_ops(self) -> bool:
        return self.op_list_file is not None

    def with_opset(self, target_name: str, opset: int) -> Backend:
        if opset not in self.opsets:
            raise SurgeryError(
                f"The target {target_name} takes opsets {self.opsets[0]} to {self.opsets[-1]}, "
                f"not {opset}."
            )
        return replace(self, opset=opset)

    def with_target_ops(self, target_name: str, path: Path) -> Backend:
        if op_files.is_registry(path):
            return super().with_target_ops(target_name, path)
        return replace(self, op_list_file=path)

    def require_tools(self) -> None:
        converters.require("onnx", "tf2onnx", "onnx", "onnxruntime")

    def encode(self, conversion: Conversion) -> bytes:
        target = conversion.target
        graph = conversion.model.graph
        for rewrite in self.last_rewrites:
            rewrite(graph)
        data = onnx_files.to_onnx(
            graph.to_graph_def(), conversion.inputs, conversion.outputs, self.opset
        )

        found = _lost_random_nodes(graph, data) or list(self._unreadable_parts(graph, data))
        if not found:
            return data
        if any(obstacle.op in _CONTROL_FLOW for obstacle in found):
            # The loop or cond that could not be lowered explains more than its translation.
            found = obstacles.find(graph, target.all_limits) or found
        raise obstacles.refusal(target.runtime, conversion.model, found)

    def load(self, data: bytes, conversion: Conversion) -> RunFile:
        return onnx_files.open_onnx(data)

    def look_into(self, data: bytes) -> FileGraph:
        return OnnxGraph(data)

    def _unreadable_parts(self, graph: Graph, data: bytes) -> Iterator[Obstacle]:
        """Yields the nodes and tensors of the file that the importer would not get right."""
        if self.op_list_file is None:
            return
        known_ops = op_files.read_names(self.op_list_file)
        nodes, tensors = onnx_files.onnx_contents(data)
        for node in nodes:
            source = _source_name(graph, node.name)
            if node.op not in known_ops:
                yield Obstacle(source, node.op, "is an ONNX op that the target lacks")
                continue
            for check in self.node_checks:
                if node.op in check.ops and check.test(node):
                    yield Obstacle(source, node.op, check.reason)
        for tensor in tensors:
            for reason, test in self.tensor_checks:
                if test(tensor):
                    yield Obstacle(_source_name(graph, tensor.name), "tensor", reason)


def _source_name(graph: Graph, onnx_name: str) -> str:
    """Returns the name of our node that tf2onnx named a node or tensor after, if there is one."""
    stem = _TF2ONNX_SUFFIXES.sub("", onnx_name)
    return stem if stem in graph else onnx_name


def _lost_random_nodes(graph: Graph, data: bytes) -> list[Obstacle]:
    """Returns the random nodes that tf2onnx took for constants, which no comparison would show."""
    random_nodes = [node for body in graph.with_bodies() for node in body if is_random(node.op)]
    if not random_nodes or onnx_files.onnx_draws(data) >= len(random_nodes):
        return []
    suspects = [node for node in random_nodes if _looks_constant_to_tf2onnx(node)]
    return [
        Obstacle(node.name, node.op, "would give the same numbers on every run")
        for node in suspects or random_nodes
    ]


def _looks_constant_to_tf2onnx(node: Node) -> bool:
    has_constant_inputs = all(constants.known(tensor) for tensor in node.inputs)
    return has_constant_inputs and not node.op.startswith("Random")
