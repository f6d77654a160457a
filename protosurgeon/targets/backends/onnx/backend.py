"""Writes .onnx files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.passes.control_flow.arguments import annotate_arguments
from protosurgeon.runtime import converters, onnx_files
from protosurgeon.support.wording import listing
from protosurgeon.targets import obstacles, op_files
from protosurgeon.targets.backends.backend import Backend
from protosurgeon.targets.backends.converting import Conversion, ConvertingBackend, Encoded
from protosurgeon.targets.backends.onnx import (
    endpoints,
    fusion,
    layout,
    mappings,  # noqa: F401
    rewriting,
)
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.endpoints import Endpoint, InSourceLayout, LayoutChoice
from protosurgeon.targets.backends.onnx.ir import Subgraph, Value
from protosurgeon.targets.backends.onnx.operators import Dialect
from protosurgeon.targets.backends.onnx.translation import (
    UntranslatedError,
    translate,
    why_unmappable,
)
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.limits.onnx import TO_CORE
from protosurgeon.targets.obstacles import Obstacle, ObstacleError


@dataclass(frozen=True)
class OnnxBackend(ConvertingBackend):
    """Maps each node onto ONNX's operators, and refuses those that have no mapping."""

    opset: int
    opsets: range
    """Holds the opsets that --opset may choose from."""
    op_list_file: Path | None = None
    """Names the only ONNX ops that the importer has."""
    layout: LayoutChoice = "as_in_source"
    needs_input_ranks: bool = False

    suffixes = (".onnx",)
    runner = "onnxruntime"

    @cached_property
    def dialect(self) -> Dialect:
        """Returns the operators that the file may have."""
        only_ops = op_files.read_names(self.op_list_file) if self.op_list_file else None
        return Dialect(self.opset, self.opsets[-1], only_ops)

    @property
    def limits(self) -> Sequence[Limit]:
        reason = partial(why_unmappable, self.dialect)
        return [Limit(reason, test=lambda node: bool(reason(node)), lowerings=TO_CORE)]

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

    def with_channels_first(self, target_name: str) -> Backend:
        return replace(self, layout="images_first") if self.layout == "as_in_source" else self

    def require_tools(self) -> None:
        converters.require("onnx", "onnx", "onnxruntime")

    def before_lowering(self, model: Model) -> None:
        super().before_lowering(model)
        endpoints.declare_evident_ranks(model.graph)

    def encode(self, conversion: Conversion) -> Encoded:
        from protosurgeon.targets.backends.onnx.encoding import OnnxFile  # It imports onnx.

        source = conversion.model.graph
        annotate_arguments(source)
        inputs, outputs = self.describe_ends(conversion)
        onnx = Builder(self.dialect)
        try:
            graph = _translate(onnx, source, inputs, outputs)
        except UntranslatedError as error:
            raise self.refusal(conversion, error.obstacles) from None
        self.finish(graph, conversion)

        file = OnnxFile(graph, self.dialect, [*inputs, *outputs])
        onnx_files.require_loadable(file.without_weights())
        data = file.to_bytes()
        inside = InSourceLayout(data, inputs, outputs)
        notes = endpoints.describe_layout([*inputs, *outputs])
        if narrowed := list(onnx.narrowed):
            notes.append(f"onnxruntime lacks float64 for {listing(narrowed)}, so float32 is used.")
        return Encoded(data, inside.run, inside, notes)

    def describe_ends(self, conversion: Conversion) -> tuple[list[Endpoint], list[Endpoint]]:
        """Describes the file's inputs, and its outputs."""
        source = conversion.model.graph
        return (
            endpoints.inputs_of(source, conversion.inputs, self.layout),
            endpoints.outputs_of(source, conversion.outputs, self.layout),
        )

    def finish(self, graph: Subgraph, conversion: Conversion) -> None:
        """Gives a translated graph its final form, in place."""
        graph.remove_dead_code()
        layout.sink_transposes(graph, self.dialect)
        fusion.fuse(graph, self.dialect)
        rewriting.rewrite(graph, self.dialect, layout.reshape_for_transpose)

    def refusal(self, conversion: Conversion, found: Sequence[Obstacle]) -> ObstacleError:
        """Returns the refusal for some nodes, in the words of a limit that concerns them."""
        target = conversion.target
        over_limits = obstacles.find(conversion.model.graph, target.limits)
        explained = {(obstacle.node, obstacle.op): obstacle for obstacle in over_limits}
        best = [explained.get((obstacle.node, obstacle.op), obstacle) for obstacle in found]
        return obstacles.refusal(target.runtime, conversion.model, best)


def _translate(
    onnx: Builder, source: Graph, inputs: Sequence[Endpoint], outputs: Sequence[Endpoint]
) -> Subgraph:
    """Returns the graph that computes the outputs, with ends in the layout of the file."""
    declared = [Value(end.dtype, end.shape) for end in inputs]
    given = {}
    for end, value in zip(inputs, declared, strict=True):
        onnx.source = end.tensor.node.name
        given[end.tensor] = end.from_file(onnx, value)
    onnx.source = ""
    results = translate(onnx, source, given, [end.tensor for end in outputs])
    returned = []
    for end, value in zip(outputs, results, strict=True):
        onnx.source = end.tensor.node.name
        returned.append(end.to_file(onnx, value))
    return Subgraph(declared, onnx.operations, returned)
