"""Writes .tflite files for LiteRT."""

from __future__ import annotations

from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.runtime import converters, litert_files
from protosurgeon.runtime.file_graphs import LitertGraph
from protosurgeon.support.wording import not_found
from protosurgeon.targets.backends.backend import Quantization
from protosurgeon.targets.backends.converting import Conversion, ConvertingBackend, Encoded

_QUANTIZATIONS = {
    "float16": Quantization("float16"),
    "int8": Quantization("int8", needs_samples=True),
}


class LiteRtBackend(ConvertingBackend):
    """Converts with TensorFlow's own converter, to builtin ops only."""

    suffixes = (".tflite", ".lite")
    runner = "ai-edge-litert"
    needs_input_ranks = True

    def quantization(self, name: str) -> Quantization:
        if name not in _QUANTIZATIONS:
            raise not_found("way to quantize", name, _QUANTIZATIONS)
        return _QUANTIZATIONS[name]

    def require_tools(self) -> None:
        converters.require("litert", "ai_edge_litert")

    def encode(self, conversion: Conversion) -> Encoded:
        # The converter fails where a body records a wider shape than its arguments give it.
        recorded_shapes.forget_in_bodies(conversion.model.graph)
        graph_def = conversion.model.graph.to_graph_def()
        ends = (conversion.inputs, conversion.outputs)
        if quantization := conversion.quantization:
            data = litert_files.to_litert(graph_def, *ends, quantization.name, quantization.samples)
        else:
            data = litert_files.to_litert(graph_def, *ends)
        # The converter returns invalid files without a word, so each is opened at once.
        return Encoded(data, litert_files.open_litert(data, *ends), LitertGraph(data))
