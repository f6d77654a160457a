"""Times each export target beside its converter alone, and the two results as they run.

python benchmarks/exports.py
"""

import sys
import tempfile
import time
from pathlib import Path

from run import HERE, PROTOSURGEON, WORKLOADS, measure, workload

PEERS = {
    **dict.fromkeys(("onnx", "unity", "barracuda"), ("onnx", ".onnx")),
    "litert": ("litert", ".tflite"),
    **dict.fromkeys(
        ("unity-tfsharp", "tf1.4", "tf1.7", "tf1.13", "tf1.15", "android"),
        ("strip_defaults", ".pb"),
    ),
}


def runner(path):
    """A function that runs a file once, on one image."""
    import numpy as np

    image = np.ones((1, 224, 224, 3), np.float32)
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda: session.run(None, {session.get_inputs()[0].name: image})
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(path))
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
        return interpreter.invoke
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default():
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        session = tf.Session()
    return lambda: session.run("y:0", {"x:0": image})


def seconds_a_run(paths):
    """The best of twenty for each, taken in turns, so that both meet the same noise."""
    runners, best = list(map(runner, paths)), [float("inf")] * len(paths)
    for _ in range(20):
        for index, run in enumerate(runners):
            time.sleep(0.05)  # lets the other's threads stop spinning
            start = time.perf_counter()
            run()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def main():
    model = workload("resnet.pb")
    print(
        "| Target | `--no-verify` | Verified | Converter alone | Our file's run time over its |\n|---|---|---|---|---|"
    )
    for target, (peer, suffix) in PEERS.items():
        with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
            ours, theirs = Path(folder, f"ours{suffix}"), Path(folder, f"theirs{suffix}")
            export = [PROTOSURGEON, "export", model, "--target", target, "-o", ours]
            commands = (
                [*export, "--no-verify"],
                export,
                [sys.executable, HERE / "peers.py", peer, theirs, model],
            )
            times = " | ".join(f"{measure(command).seconds:.1f} s" for command in commands)
            ratio = float(measure([sys.executable, Path(__file__).resolve(), ours, theirs]).printed)
            print(f"| {target} | {times} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        ours, theirs = seconds_a_run(list(map(Path, sys.argv[1:])))
        print(ours / theirs)
    else:
        main()
