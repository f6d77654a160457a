"""Times every command on graphs of growing size and on shapes that hurt: python benchmarks/scale.py [NAME...]

Name commands or graphs to time only those. A cell is the command's seconds, the library call's, and the command's
peak megabytes.
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from run import PROTOSURGEON, WORKLOADS, measure, workload

SERIES = [
    ["layers_1000.pb", "layers_100000.pb", "layers_1000000.pb"],
    ["chain_10000.pb", "chain_100000.pb"],
    ["fan_5000.pb", "fan_50000.pb"],
    ["sinks_5000.pb", "sinks_50000.pb"],
    ["scopes_1000.pb", "scopes_10000.pb"],
    ["layers_20000.pbtxt", "layers_200000.pbtxt"],
    ["functions_100", "functions_1000"],
    ["gigabyte.pb"],
]
"""The last of each is ten times the one before."""
GRAPHS = [graph for series in SERIES for graph in series]
COMMANDS = {
    "inspect": (1, {}),
    "check": (1, {}),
    "convert": (1, {"output": "out.meta"}),
    "merge": (2, {"output": "out.pb"}),
    "ensemble": (2, {"output": "out.pb"}),
    "extract": (1, {"output": "out.meta"}),
    "freeze": (1, {"output": "out.pb"}),
    "unfreeze": (1, {"output": "out"}),
    "optimize": (1, {"output": "out.pb"}),
    "transform": (
        1,
        {"output": "out.pb", "transforms": "remove_nodes(op=Identity) sort_by_execution_order"},
    ),
    "export": (1, {"output": "out.pb", "target": "tf1.15", "verify": False}),
    "diff": (2, {}),
    "draw": (1, {"output": "out.dot"}),
    "verify": (2, {}),
}
SKIPPED = {
    "merge": ["gigabyte.pb"],  # twice that is more than a protobuf holds
    "ensemble": ["gigabyte.pb"],
    "unfreeze": [
        name for name in GRAPHS if name.startswith(("chain", "fan", "sinks", "scopes", "functions"))
    ],  # no weights
    "draw": ["sinks_5000.pb", "sinks_50000.pb"],  # more boxes than a picture may have
}
TIMED_CALL = """
import time, protosurgeon as ps
verb = ps.{verb}
start = time.perf_counter()
verb(*{arguments!r}, **{options!r})
print(time.perf_counter() - start)
"""


class Cell(NamedTuple):
    seconds: float
    library_seconds: float
    megabytes: float

    def __str__(self):
        seconds = (f"{value:.{2 if value < 1 else 1 if value < 10 else 0}f}" for value in self[:2])
        return " / ".join([*seconds, f"{self.megabytes:.0f}"])


def cell(verb, graph):
    models, options = COMMANDS[verb]
    with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:

        def writing_to(name):
            return {
                key: str(Path(folder, name, value)) if key == "output" else value
                for key, value in options.items()
            }

        flags = [
            f"--no-{key}" if value is False else f"--{key}={value}"
            for key, value in writing_to("a").items()
        ]
        command = measure([PROTOSURGEON, verb, *[graph] * models, *flags])
        arguments = [[graph] * models] if verb in ("merge", "ensemble") else [graph] * models
        call = TIMED_CALL.format(verb=verb, arguments=arguments, options=writing_to("b"))
        return Cell(
            command.seconds, float(measure([sys.executable, "-c", call]).printed), command.megabytes
        )


def growth(cells):
    """The steepest tenfold steps."""
    pairs = (series[-2:] for series in SERIES if len(series) > 1)
    steps = [
        (verb, small, large)
        for small, large in pairs
        for verb in COMMANDS
        if {(verb, small), (verb, large)} <= cells.keys()
    ]
    for field in ("seconds", "megabytes") if steps else ():
        factors = {
            (verb, large): getattr(cells[verb, large], field) / getattr(cells[verb, small], field)
            for verb, small, large in steps
        }
        verb, graph = max(factors, key=factors.get)
        yield f"Ten times the input takes at most {factors[verb, graph]:.1f} times the {field}: {verb} on {graph}."


def help_ratio():
    bare = [sys.executable, "-c", "import typer; typer.run(lambda: None)", "--help"]
    ours, theirs = (
        min(measure(command).seconds for _ in range(9))
        for command in ([PROTOSURGEON, "--help"], bare)
    )
    return (
        f"`--help` takes {ours:.2f} s, {ours / theirs:.1f} times as long as a bare typer program's."
    )


def main(arguments):
    verbs = [verb for verb in COMMANDS if verb in arguments] or list(COMMANDS)
    print(
        help_ratio(),
        f"\n| Graph | {' | '.join(verbs)} |",
        "|---" * (len(verbs) + 1) + "|",
        sep="\n",
    )
    cells = {}
    for graph in [name for name in GRAPHS if name in arguments] or GRAPHS:
        cells |= {
            (verb, graph): cell(verb, workload(graph))
            for verb in verbs
            if graph not in SKIPPED.get(verb, ())
        }
        print(
            f"| {graph} | {' | '.join(str(cells.get((verb, graph), '')) for verb in verbs)} |",
            flush=True,
        )
    print("", *growth(cells), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
