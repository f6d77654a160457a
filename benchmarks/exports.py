"""Times each export target beside its converter alone, and the two results as they run.

    pip install '.[benchmarks]'
    python benchmarks/exports.py

Given two files, it prints the ratio of their run times. It calls itself in that way, so that the
runtimes load in a process of their own.
"""

import sys
import tempfile
import time
from pathlib import Path

from measuring import (
    HERE,
    WORKLOADS,
    command_line,
    measure,
    peer_command,
    print_header,
    print_row,
    workload,
)

PEERS = {
    "litert": "litert",
    "unity-tfsharp": "strip_defaults",
    "tf1.4": "strip_defaults",
    "tf1.7": "strip_defaults",
    "tf1.13": "strip_defaults",
    "tf1.15": "strip_defaults",
    "android": "strip_defaults",
}
"""For each target, the tool in peers.py that comes nearest."""
SUFFIXES = {"litert": ".tflite", "strip_defaults": ".pb"}
RUNS = 20

FROM_X_TO_Y = ["--inputs", "x:0", "--outputs", "y:0", "--graphdef"]
ONNX_MODELS = {
    "a small CNN": ("cnn.pb", FROM_X_TO_Y),
    "a ResNet-50": ("resnet.pb", FROM_X_TO_Y),
    "an EfficientNetB0 SavedModel": ("efficientnet", ["--saved-model"]),
}
"""For each model, its workload and the flags that come before it on tf2onnx's command line."""


def onnx_runner(path, image):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    (declared,) = session.get_inputs()
    _, height, width, _ = declared.shape
    feeds = {declared.name: image[:, :height, :width].copy()}
    return lambda: session.run(None, feeds)


def litert_runner(path, image):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    return interpreter.invoke


def tensorflow_runner(path, image):
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default():
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        session = tf.Session()
    return lambda: session.run("y:0", {"x:0": image})


def runner(path):
    """Returns a function that runs a file once, on one image."""
    import numpy as np

    by_suffix = {".onnx": onnx_runner, ".tflite": litert_runner, ".pb": tensorflow_runner}
    return by_suffix[path.suffix](path, np.ones((1, 224, 224, 3), np.float32))


def seconds_of(run):
    time.sleep(0.05)  # lets the threads of the other runner stop spinning
    start = time.process_time()
    run()
    return time.process_time() - start


def run_time_ratio(ours, theirs):
    """Compares the best runs of two files. They alternate, so that both meet the same noise."""
    run_ours = runner(ours)
    run_theirs = runner(theirs)
    our_seconds = []
    their_seconds = []
    for _ in range(RUNS):
        our_seconds.append(seconds_of(run_ours))
        their_seconds.append(seconds_of(run_theirs))
    return min(our_seconds) / min(their_seconds)


def row(target, model, folder):
    tool = PEERS[target]
    ours = Path(folder, f"ours{SUFFIXES[tool]}")
    theirs = Path(folder, f"theirs{SUFFIXES[tool]}")
    options = {"target": target, "output": ours}
    commands = [
        command_line("export", [model], options | {"verify": False}),
        command_line("export", [model], options),
        peer_command(tool, theirs, [model]),
    ]
    times = [f"{measure(command).seconds:.1f} s" for command in commands]
    ratio = measure([sys.executable, HERE / "exports.py", ours, theirs]).printed_number
    return [target, *times, f"{ratio:.2f}"]


def onnx_row(title, folder):
    name, flags = ONNX_MODELS[title]
    model = workload(name)
    ours = Path(folder, "ours.onnx")
    theirs = Path(folder, "theirs.onnx")
    options = {"target": "onnx", "output": ours}
    commands = [
        command_line("export", [model], options | {"verify": False}),
        command_line("export", [model], options),
        [sys.executable, "-m", "tf2onnx.convert", *flags, model, "--opset=17", "--output", theirs],
    ]
    runs = [measure(command) for command in commands]
    costs = [f"{run.cpu_seconds:.2f} s, {run.megabytes:,.0f} MB" for run in runs]
    ratio = measure([sys.executable, HERE / "exports.py", ours, theirs]).printed_number
    return [title, *costs, f"{ratio:.2f}"]


def main():
    print_header(
        ["To ONNX", "`--no-verify`", "Verified", "tf2onnx", "Our file's run time over its"]
    )
    for title in ONNX_MODELS:
        with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
            print_row(onnx_row(title, folder))
    print()
    model = workload("resnet.pb")
    print_header(
        ["Target", "`--no-verify`", "Verified", "Converter alone", "Our file's run time over its"]
    )
    for target in PEERS:
        with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
            print_row(row(target, model, folder))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(run_time_ratio(Path(sys.argv[1]), Path(sys.argv[2])))
    else:
        main()
