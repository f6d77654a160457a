"""Writes .tflite files for LiteRT."""

from __future__ import annotations

from protosurgeon.runtime import converters, litert_files
from protosurgeon.runtime.converters import RunFile
from protosurgeon.runtime.file_graphs import FileGraph, LitertGraph
from protosurgeon.support.wording import not_found
from protosurgeon.targets.backends.backend import Quantization
from protosurgeon.targets.backends.converting import Conversion, ConvertingBackend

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

    def encode(self, conversion: Conversion) -> bytes:
        graph_def = conversion.model.graph.to_graph_def()
        quantization = conversion.quantization
        if quantization is None:
            return litert_files.to_litert(graph_def, conversion.inputs, conversion.outputs)
        return litert_files.to_litert(
            graph_def,
            conversion.inputs,
            conversion.outputs,
            quantization.name,
            quantization.samples,
        )

    def load(self, data: bytes, conversion: Conversion) -> RunFile:
        return litert_files.open_litert(data, conversion.inputs, conversion.outputs)

    def look_into(self, data: bytes) -> FileGraph:
        return LitertGraph(data)
