"""Times protosurgeon beside TensorFlow's own tools, and prints a table.

    python benchmarks/run.py [JOB...]

Every figure is the best of three fresh processes, or that of one where it takes over 25 s.
"""

import compileall
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measuring import (
    HERE,
    WORKLOADS,
    command_line,
    library_call,
    measure,
    peer_command,
    print_header,
    print_row,
    workload,
)

REPEATS = 3
MAX_SECONDS_TO_REPEAT = 25


class Benchmark(NamedTuple):
    job: str
    title: str
    inputs: list
    options: dict
    output: str = "out.pb"


TO_Y = {"outputs": "y"}
FROM_X_TO_Y = {"inputs": "x", "outputs": "y"}
BENCHMARKS = [
    Benchmark("merge", "two small CNNs", ["cnn.pb"] * 2, {}),
    Benchmark("merge", "two ResNet-50s", ["resnet.pb"] * 2, {}),
    Benchmark("merge", "two graphs of 100,000 nodes", ["many_nodes.pb"] * 2, {}),
    Benchmark("merge", "1 GB of weights and a small CNN", ["gigabyte.pb", "cnn.pb"], {}),
    Benchmark("freeze", "a small CNN's checkpoint", ["cnn.ckpt"], TO_Y),
    Benchmark("freeze", "a ResNet-50 training checkpoint", ["resnet.ckpt"], TO_Y),
    Benchmark("freeze", "1 GB of weights", ["gigabyte.ckpt"], TO_Y),
    Benchmark("freeze", "a Keras 3 EfficientNetB0 SavedModel", ["efficientnet"], {}),
    Benchmark("ensemble", "five ResNet-50 checkpoints", ["resnet.ckpt"] * 5, FROM_X_TO_Y, "out"),
    Benchmark("optimize", "a small CNN", ["cnn.pb"], {}),
    Benchmark("optimize", "a ResNet-50", ["resnet.pb"], {}),
    Benchmark("optimize", "100,000 nodes of dense layers", ["many_nodes.pb"], {}),
    Benchmark("optimize", "100,000 nodes of an unrolled recurrence", ["recurrence.pb"], {}),
]
PRODUCTION = HERE.parent.parent / "shared" / "production"
for model in sorted(PRODUCTION.glob("*/model.pb")):
    BENCHMARKS.append(Benchmark("optimize", f"the trained `{model.parent.name}`", [str(model)], {}))
PEERS = {
    "merge": ["merge"],
    "freeze": ["freeze"],
    "ensemble": ["ensemble"],
    "optimize": ["optimize_for_inference", "transform_graph"],
}
"""The tools in peers.py that do each job. The fastest one counts."""


def fastest(command_writing_to, output):
    """Measures a command several times, each with its output in a new folder."""
    runs = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
            runs.append(measure(command_writing_to(str(Path(folder, output)))))
        if runs[-1].seconds > MAX_SECONDS_TO_REPEAT:
            break
    return min(runs)


def row(benchmark):
    job, title, inputs, options, output = benchmark
    models = [workload(name) for name in inputs]

    def with_peer(tool):
        return fastest(lambda path: peer_command(tool, path, models), output)

    ours = fastest(lambda path: command_line(job, models, options | {"output": path}), output)
    library = fastest(lambda path: library_call(job, models, options | {"output": path}), output)
    peer = min(with_peer(tool) for tool in PEERS[job])
    return [
        f"{job} {title}",
        f"{ours.seconds:.2f} s, {ours.megabytes:,.0f} MB",
        f"{peer.seconds:.1f} s, {peer.megabytes:,.0f} MB",
        f"{peer.seconds / ours.seconds:.1f}x",
        f"{ours.megabytes / peer.megabytes:.0%}",
        f"{peer.printed_number / library.printed_number:.1f}x",
    ]


def main(jobs):
    for package in ("protosurgeon", "cli"):
        compileall.compile_dir(HERE.parent / package, quiet=1)
    print_header(
        ["Job", "protosurgeon", "TensorFlow", "Faster by", "Memory", "Library call faster by"]
    )
    for benchmark in BENCHMARKS:
        if not jobs or benchmark.job in jobs:
            print_row(row(benchmark))


if __name__ == "__main__":
    main(sys.argv[1:])
