"""Times protosurgeon beside TensorFlow's own tools, and prints a table: python benchmarks/run.py [JOB...]

Every figure is the best of three fresh processes, or one where that takes over 25 s.
This script imports nothing heavy, since a child's peak memory starts from its parent's.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WORKLOADS = Path(tempfile.gettempdir()) / "protosurgeon-benchmarks"
PROTOSURGEON = Path(sys.executable).with_name("protosurgeon")
TIMED_CALL = """
import sys, time, protosurgeon as ps
verb = ps.{job}
start = time.perf_counter()
verb({inputs!r}, output=sys.argv[1], **{options!r})
print(time.perf_counter() - start)
"""


class Benchmark(NamedTuple):
    job: str
    title: str
    inputs: list
    options: tuple = ()
    output: str = "out.pb"


PEERS = {"optimize": ["optimize_for_inference", "transform_graph"]}
TO_Y = (("outputs", "y"),)
BENCHMARKS = [
    Benchmark("merge", "two small CNNs", ["cnn.pb"] * 2),
    Benchmark("merge", "two ResNet-50s", ["resnet.pb"] * 2),
    Benchmark("merge", "two graphs of 100,000 nodes", ["many_nodes.pb"] * 2),
    Benchmark("merge", "1 GB of weights and a small CNN", ["gigabyte.pb", "cnn.pb"]),
    Benchmark("freeze", "a small CNN's checkpoint", ["cnn.ckpt"], TO_Y),
    Benchmark("freeze", "a ResNet-50 training checkpoint", ["resnet.ckpt"], TO_Y),
    Benchmark("freeze", "1 GB of weights", ["gigabyte.ckpt"], TO_Y),
    Benchmark("freeze", "a Keras 3 EfficientNetB0 SavedModel", ["efficientnet"]),
    Benchmark(
        "ensemble",
        "five ResNet-50 checkpoints",
        ["resnet.ckpt"] * 5,
        (("inputs", "x"), *TO_Y),
        "out",
    ),
    Benchmark("optimize", "a small CNN", ["cnn.pb"]),
    Benchmark("optimize", "a ResNet-50", ["resnet.pb"]),
    Benchmark("optimize", "100,000 nodes", ["many_nodes.pb"]),
]


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


def measure(command):
    start = time.perf_counter()
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, cwd=WORKLOADS
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return Measurement(time.perf_counter() - start, usage.ru_maxrss / 1024, printed)


def workload(name):
    """Built once, and kept in the temporary folder."""
    WORKLOADS.mkdir(exist_ok=True)
    if not (WORKLOADS / name).exists():
        measure([sys.executable, HERE / "workloads.py", name, WORKLOADS])
    return name


def best(command_for, output):
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
            runs.append(measure(command_for(str(Path(folder, output)))))
        if runs[-1].seconds > 25:
            break
    return min(runs)


def row(benchmark):
    job, title, inputs, options, output = benchmark
    inputs = list(map(workload, inputs))
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options]
    call = TIMED_CALL.format(
        job=job, inputs=inputs if len(inputs) > 1 else inputs[0], options=dict(options)
    )
    ours = best(lambda out: [PROTOSURGEON, job, *inputs, *flags, "-o", out], output)
    library = float(best(lambda out: [sys.executable, "-c", call, out], output).printed)
    tools = PEERS.get(job, [job])
    peer = min(
        best(lambda out, tool=tool: [sys.executable, HERE / "peers.py", tool, out, *inputs], output)
        for tool in tools
    )
    return (
        f"| {job} {title} | {ours.seconds:.2f} s, {ours.megabytes:,.0f} MB "
        f"| {peer.seconds:.1f} s, {peer.megabytes:,.0f} MB | {peer.seconds / ours.seconds:.1f}x "
        f"| {ours.megabytes / peer.megabytes:.0%} | {float(peer.printed.split()[-1]) / library:.1f}x |"
    )


def main(jobs):
    for package in ("protosurgeon", "cli"):
        compileall.compile_dir(HERE.parent / package, quiet=1)
    print("| Job | protosurgeon | TensorFlow | Faster by | Memory | Library call faster by |")
    print("|---|---|---|---|---|---|")
    for benchmark in BENCHMARKS:
        if not jobs or benchmark.job in jobs:
            print(row(benchmark), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
