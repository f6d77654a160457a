"""Defines the backend that hands a lowered graph to TensorFlow's converter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from protosurgeon.graph import names
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.interface import DEFAULT_SIGNATURE
from protosurgeon.runtime import converters, litert_files
from protosurgeon.runtime.file_graphs import LitertGraph
from protosurgeon.support.wording import listing
from protosurgeon.targets.backends.backend import ExportedFile
from protosurgeon.targets.backends.converting import Conversion, ConvertingBackend, Encoded
from protosurgeon.targets.backends.litert import (
    detection,
    divisions,
    empty_batches,
    endpoints,
    signatures,
    weights,
)
from protosurgeon.targets.lowerings.numeric import fused_activations

if TYPE_CHECKING:
    from protosurgeon.targets.target import Target


class LiteRtBackend(ConvertingBackend):
    """Converts with TensorFlow's own converter, to the ops that the stock interpreter runs."""

    suffixes = (".tflite", ".lite")
    runner = "ai-edge-litert"
    needs_input_ranks = True
    holds_signatures = True
    has_half_precision = False
    custom_ops = (detection.POST_PROCESS,)
    last_passes = weights.PASSES

    def require_quantizable(self, method: str) -> None:
        """Accepts every method."""

    def require_tools(self) -> None:
        converters.require("litert", "ai_edge_litert")
        litert_files.start_converter()

    def after_lowering(self, target: Target, model: Model) -> None:
        for graph in model.graph.with_bodies():
            fused_activations.fusable_gelu(graph)
            fused_activations.fusable_hard_swish(graph)
            divisions.keep_exact_divisions(graph)
            empty_batches.pad_empty_batches(graph)

    def joined(self, files: Sequence[ExportedFile]) -> ExportedFile:
        return exported_file(signatures.joined([file.data for file in files if file.data]))

    def encode(self, conversion: Conversion) -> Encoded:
        model = conversion.model
        data = litert_files.to_litert(
            model.graph.to_graph_def(),
            [names.node_of(name) for name in conversion.inputs.values()],
            list(conversion.outputs.values()),
            allow_custom_ops=bool(model.graph.find(op=self.custom_ops)),
            in_float16=conversion.in_float16,
        )
        file = litert_files.unpacked(data)
        self._require_known_ops(file)
        endpoints.set_labels(file, [*conversion.inputs, *conversion.outputs])
        endpoints.sign(file, model.interface.keys_of(model.interface.main) or [DEFAULT_SIGNATURE])
        return _opened(litert_files.serialized(file))

    def _require_known_ops(self, file: Any) -> None:
        """Refuses the ops that the converter passes through, once it may pass any."""
        custom = {code.customCode.decode() for code in file.operatorCodes or () if code.customCode}
        if unknown := custom.difference(self.custom_ops):
            raise converters.UnconvertedError(f"LiteRT lacks {listing(sorted(unknown))}.", unknown)


def exported_file(data: bytes, notes: Sequence[str] = ()) -> ExportedFile:
    """Returns the file for some .tflite content, provided that LiteRT loads it."""
    return _opened(data)._replace(notes=notes).as_file()


def _opened(data: bytes) -> Encoded:
    # The converter returns invalid files without a word, so each is loaded at once.
    litert_files.require_loadable(data)
    inputs, outputs = endpoints.labels_of(litert_files.unpacked(data))
    return Encoded(data, litert_files.open_litert(data, inputs, outputs), LitertGraph(data))
