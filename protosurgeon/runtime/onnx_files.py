"""Loads and runs .onnx files with onnxruntime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from protosurgeon.runtime.converters import RunFile, third_party

_PROVIDERS = ["CPUExecutionProvider"]


def require_loadable(data: bytes) -> None:
    """Refuses a model that is invalid, or that has a node for which onnxruntime has no kernel."""
    with third_party("onnxruntime cannot load the model"):
        onnxruntime = import_module("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        onnxruntime.InferenceSession(data, options, providers=_PROVIDERS)


def open_onnx(data: bytes) -> RunFile:
    """Loads the content of an .onnx file, and returns a function that runs it."""
    with third_party("onnxruntime cannot load the model"):
        onnxruntime = import_module("onnxruntime")
        options = onnxruntime.SessionOptions()
        # Between its runs, spinning threads would take the cores from TensorFlow's.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(data, options, providers=_PROVIDERS)
        input_names = [value.name for value in session.get_inputs()]
        output_names = [value.name for value in session.get_outputs()]

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        with third_party("onnxruntime cannot run the model"):
            inputs = {name: _recoded(feeds[name], bytes.decode) for name in input_names}
            results = [_recoded(result, str.encode) for result in session.run(None, inputs)]
            return dict(zip(output_names, results, strict=True))

    return run


def _recoded(array: Any, recode: Callable[[Any], Any]) -> Any:
    """Recodes an array of strings, since onnxruntime has text where TensorFlow has bytes."""
    import numpy as np

    if array.dtype != object:
        return array
    return np.array([recode(string) for string in array.flat], object).reshape(array.shape)
