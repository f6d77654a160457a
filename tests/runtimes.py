"""Runs exported files on the real runtimes, independently of protosurgeon's own runners."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from support import ROOT, with_port

DEFAULT_OLD_RUNTIMES = Path.home() / ".cache/protosurgeon/runtimes"
OLD_RUNTIMES = Path(os.environ.get("PROTOSURGEON_RUNTIMES", DEFAULT_OLD_RUNTIMES))
RUNS_ON = {"unity-tfsharp": "tf1.7", "android": "tf1.13"}
"""The old TensorFlow of each target that is not named after one."""
SUFFIXES = {"onnx": ".onnx", "unity": ".onnx", "barracuda": ".onnx", "litert": ".tflite"}
"""The suffix of each target that has a file format of its own."""


def run_exported(path, target, outputs, feeds):
    """Returns the values of the outputs, as the target's runtime computes them."""
    if target not in SUFFIXES:
        return _run_on_old_tensorflow(path, RUNS_ON.get(target, target), outputs, feeds)
    outputs = [name.removesuffix(":0") for name in outputs]
    feeds = {name.removesuffix(":0"): np.asarray(value) for name, value in feeds.items()}
    if target == "litert":
        return _run_on_litert(path, outputs, feeds)
    session = onnxruntime.InferenceSession(path)
    if target != "barracuda":
        return session.run(outputs, feeds)
    feeds = {name: _moved_channels(value, -1, 1) for name, value in feeds.items()}
    return [_moved_channels(result, 1, -1) for result in session.run(outputs, feeds)]


def _moved_channels(array, source, destination):
    """Converts between Barracuda's own tensors, which are channels-last, and those of its files."""
    return np.moveaxis(array, source, destination) if array.ndim > 2 else array


def ends_of(path):
    """Returns the names of a converted file's inputs, and those of its outputs, in order."""
    if path.suffix == ".onnx":
        graph = onnx.load(path).graph
        inputs = [value.name for value in graph.input]
        outputs = [value.name for value in graph.output]
    else:
        interpreter = Interpreter(str(path))
        inputs = [details["name"] for details in interpreter.get_input_details()]
        outputs = [details["name"] for details in interpreter.get_output_details()]
    return [inputs, outputs]


def litert_ops(path):
    """Returns the ops of a .tflite file, with those of its loops and branches."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    operators = [one for subgraph in model.subgraphs for one in subgraph.operators or ()]
    return [names[model.operatorCodes[one.opcodeIndex].builtinCode] for one in operators]


def _run_on_litert(path, outputs, feeds):
    interpreter = Interpreter(str(path))
    all_details = interpreter.get_input_details() + interpreter.get_output_details()
    index_of = {details["name"]: details["index"] for details in all_details}
    for name, value in feeds.items():
        interpreter.resize_tensor_input(index_of[name], value.shape)
    interpreter.allocate_tensors()
    for name, value in feeds.items():
        interpreter.set_tensor(index_of[name], value)
    interpreter.invoke()
    results = {details["name"]: details for details in interpreter.get_output_details()}
    return [_read_from_litert(interpreter, results[name]) for name in outputs]


def _read_from_litert(interpreter, details):
    if 0 in details["shape"]:  # The interpreter refuses to read an empty tensor.
        return np.empty(details["shape"], details["dtype"])
    return interpreter.get_tensor(details["index"])


def _run_on_old_tensorflow(path, runtime, outputs, feeds):
    if not (OLD_RUNTIMES / runtime / "installed").exists():
        pytest.skip(f"{runtime} is not installed: scripts/install_old_runtimes")
    feeds_file = path.with_name("feeds.npz")
    result_file = path.with_name("result.npz")
    np.savez(feeds_file, **{with_port(name): value for name, value in feeds.items()})
    files = [str(file.resolve()) for file in (path, feeds_file, result_file)]
    fetches = [with_port(name) for name in outputs]
    process = _process_of(runtime)
    print(json.dumps(files + fetches), file=process.stdin, flush=True)
    answer = process.stdout.readline()
    assert answer, f"{runtime} crashed with exit code {process.wait()}"
    failure = json.loads(answer)
    assert failure is None, failure
    return list(np.load(result_file).values())


_processes = {}


def _process_of(runtime):
    """Returns the process that serves an old TensorFlow. It ends when the tests close its input."""
    if runtime not in _processes or _processes[runtime].poll() is not None:
        _processes[runtime] = subprocess.Popen(
            [OLD_RUNTIMES / runtime / "bin/python", ROOT / "tests/run_on_old_tensorflow.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
    return _processes[runtime]
