"""Times every command on graphs of growing size, and on graphs of awkward shapes.

    python benchmarks/scale.py [NAME...]

Name commands or graphs to time only those. A cell has the command's seconds, the library call's
seconds, and the command's peak megabytes.
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measuring import (
    PROTOSURGEON,
    WORKLOADS,
    command_line,
    library_call,
    measure,
    print_header,
    print_row,
    workload,
)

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
"""The last graph of each series is ten times the size of the one before it."""
GRAPHS = [graph for series in SERIES for graph in series]
WITHOUT_WEIGHTS = [graph for graph in GRAPHS if not graph.startswith(("layers", "gigabyte"))]

RECIPE = "remove_nodes(op=Identity) sort_by_execution_order"
OPTIONS = {
    "inspect": {},
    "check": {},
    "convert": {"output": "out.meta"},
    "merge": {"output": "out.pb"},
    "ensemble": {"output": "out.pb"},
    "extract": {"output": "out.meta"},
    "freeze": {"output": "out.pb"},
    "unfreeze": {"output": "out"},
    "optimize": {"output": "out.pb"},
    "transform": {"output": "out.pb", "transforms": RECIPE},
    "export": {"output": "out.pb", "target": "tf1.15", "verify": False},
    "diff": {},
    "draw": {"output": "out.dot"},
    "verify": {},
    "run": {},
    "profile": {},
}
TAKE_TWO_MODELS = ("merge", "ensemble", "diff", "verify")
SKIPPED = {
    "merge": ["gigabyte.pb"],  # twice that is more than a protobuf holds
    "ensemble": ["gigabyte.pb"],
    "unfreeze": WITHOUT_WEIGHTS,
    "draw": ["sinks_5000.pb", "sinks_50000.pb"],  # more boxes than a picture may have
}
HELP_REPEATS = 9


class Cell(NamedTuple):
    seconds: float
    library_seconds: float
    megabytes: float

    def __str__(self):
        return f"{rounded(self.seconds)} / {rounded(self.library_seconds)} / {self.megabytes:.0f}"


def rounded(seconds):
    if seconds < 1:
        return f"{seconds:.2f}"
    if seconds < 10:
        return f"{seconds:.1f}"
    return f"{seconds:.0f}"


def measure_verb(make_command, verb, graph):
    """Measures a verb on a graph, with any output in a new folder."""
    models = [graph, graph] if verb in TAKE_TWO_MODELS else [graph]
    options = dict(OPTIONS[verb])
    with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
        if "output" in options:
            options["output"] = str(Path(folder, options["output"]))
        return measure(make_command(verb, models, options))


def cell(verb, graph):
    command = measure_verb(command_line, verb, graph)
    call = measure_verb(library_call, verb, graph)
    return Cell(command.seconds, call.printed_number, command.megabytes)


def print_steepest_growth(cells, field):
    """Prints the largest factor by which a field of the cells grows with a tenfold input."""
    factors = []
    for series in SERIES:
        if len(series) < 2:
            continue
        small, large = series[-2:]
        for verb in OPTIONS:
            if (verb, small) in cells and (verb, large) in cells:
                factor = getattr(cells[verb, large], field) / getattr(cells[verb, small], field)
                factors.append((factor, verb, large))
    if factors:
        factor, verb, graph = max(factors)
        print(
            f"Ten times the input takes at most {factor:.1f} times the {field}: {verb} on {graph}."
        )


def print_time_of_help():
    def seconds(command):
        return min(measure([*command, "--help"]).seconds for _ in range(HELP_REPEATS))

    ours = seconds([PROTOSURGEON])
    bare = seconds([sys.executable, "-c", "import typer; typer.run(lambda: None)"])
    print(
        f"`--help` takes {ours:.2f} s, {ours / bare:.1f} times as long as a bare typer program's."
    )


def print_time_of_copying():
    with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
        source = workload("gigabyte.pb")
        ours = measure(command_line("convert", [source], {"output": Path(folder, "ours.pb")}))
        plain = measure(["cp", source, Path(folder, "plain.pb")])
    print(f"`convert` copies 1 GB in {ours.seconds:.2f} s, and `cp` in {plain.seconds:.2f} s.")


def main(arguments):
    verbs = [verb for verb in OPTIONS if verb in arguments] or list(OPTIONS)
    graphs = [graph for graph in GRAPHS if graph in arguments] or GRAPHS
    print_time_of_help()
    print_time_of_copying()
    print()
    print_header(["Graph", *verbs])
    cells = {}
    for graph in graphs:
        for verb in verbs:
            if graph not in SKIPPED.get(verb, ()):
                cells[verb, graph] = cell(verb, workload(graph))
        texts = [str(cells.get((verb, graph), "")) for verb in verbs]
        print_row([graph, *texts])
    print()
    print_steepest_growth(cells, "seconds")
    print_steepest_growth(cells, "megabytes")


if __name__ == "__main__":
    main(sys.argv[1:])
