"""Runs exported files on the real runtimes, independently of protosurgeon's own runners."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from support import ROOT, with_port

OLD = Path(os.environ.get("PROTOSURGEON_RUNTIMES", Path.home() / ".cache/protosurgeon/runtimes"))
RUNS_ON = {"unity-tfsharp": "tf1.7", "android": "tf1.13"}
SUFFIXES = {"onnx": ".onnx", "unity": ".onnx", "barracuda": ".onnx", "litert": ".tflite"}


def run_exported(path, target, outputs, feeds):
    if target not in SUFFIXES:
        return _on_old_tensorflow(path, RUNS_ON.get(target, target), outputs, feeds)
    outputs = [name.removesuffix(":0") for name in outputs]
    feeds = {name.removesuffix(":0"): np.asarray(value) for name, value in feeds.items()}
    if target != "litert":
        return onnxruntime.InferenceSession(path).run(outputs, feeds)
    interpreter = Interpreter(str(path))
    slots = {
        slot["name"]: slot["index"]
        for slot in interpreter.get_input_details() + interpreter.get_output_details()
    }
    for name, value in feeds.items():
        interpreter.resize_tensor_input(slots[name], value.shape)
    interpreter.allocate_tensors()
    for name, value in feeds.items():
        interpreter.set_tensor(slots[name], value)
    interpreter.invoke()
    return [interpreter.get_tensor(slots[name]) for name in outputs]


def ends_of(path):
    """The names of a converted file's inputs and outputs, in order."""
    if path.suffix == ".onnx":
        graph = onnx.load(path).graph
        return [[value.name for value in values] for values in (graph.input, graph.output)]
    interpreter = Interpreter(str(path))
    return [
        [slot["name"] for slot in slots]
        for slots in (interpreter.get_input_details(), interpreter.get_output_details())
    ]


def _on_old_tensorflow(path, runtime, outputs, feeds):
    if not (OLD / runtime / "installed").exists():
        pytest.skip(f"{runtime} is not installed: scripts/install_old_runtimes")
    given, result = path.with_name("feeds.npz"), path.with_name("result.npz")
    np.savez(given, **{with_port(name): value for name, value in feeds.items()})
    command = [
        OLD / runtime / "bin/python",
        ROOT / "tests/run_on_old_tensorflow.py",
        path,
        given,
        result,
    ]
    done = subprocess.run([*command, *map(with_port, outputs)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1500:]
    return list(np.load(result).values())
