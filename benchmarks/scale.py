"""Times every command on graphs of growing size and on shapes that hurt: python benchmarks/scale.py [GRAPH...]

A cell is the whole command's seconds and peak megabytes, and in brackets the library call's seconds.
"""

import sys
import tempfile
from pathlib import Path

from run import PROTOSURGEON, WORKLOADS, measure, workload

GRAPHS = [
    *("layers_1000.pb", "layers_100000.pb", "layers_1000000.pb"),
    *("chain_10000.pb", "chain_100000.pb", "fan_5000.pb", "fan_50000.pb"),
    *("sinks_5000.pb", "sinks_50000.pb", "scopes_1000.pb", "scopes_10000.pb"),
    *("gigabyte.pb", "layers_30000.pbtxt", "layers_300000.pbtxt", "functions_100", "functions_1000"),
]
COMMANDS = {
    "inspect": (1, {}),
    "check": (1, {}),
    "convert": (1, {"output": "out.meta"}),
    "merge": (2, {"output": "out.pb"}),
    "ensemble": (2, {"output": "out.pb"}),
    "extract": (1, {"output": "out.meta"}),
    "freeze": (1, {"output": "out.pb"}),
    "unfreeze": (1, {"output": "out.meta"}),
    "optimize": (1, {"output": "out.pb"}),
    "transform": (1, {"output": "out.pb", "transforms": "remove_nodes(op=Identity) sort_by_execution_order"}),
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
    "verify": ["layers_1000000.pb"],  # TensorFlow needs minutes and gigabytes to import it
}
TIMED_CALL = """
import time, protosurgeon as ps
verb = ps.{verb}
start = time.perf_counter()
verb(*{arguments!r}, **{options!r})
print(time.perf_counter() - start)
"""


def cell(verb, graph, with_library):
    models, options = COMMANDS[verb]
    if graph in SKIPPED.get(verb, ()):
        return "-"
    with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
        options = {key: str(Path(folder, value)) if key == "output" else value for key, value in options.items()}
        flags = [f"--no-{key}" if value is False else f"--{key}={value}" for key, value in options.items()]
        command = measure([PROTOSURGEON, verb, *[graph] * models, *flags])
        arguments = [[graph] * models] if verb in ("merge", "ensemble") else [graph] * models
        call = TIMED_CALL.format(verb=verb, arguments=arguments, options=options)
        library = f" ({float(measure([sys.executable, '-c', call]).printed):.2f})" if with_library else ""
    return f"{command.seconds:.2f} s, {command.megabytes:,.0f} MB{library}"


def help_ratio():
    bare = [sys.executable, "-c", "import typer; typer.run(lambda: None)", "--help"]
    ours, theirs = (min(measure(command).seconds for _ in range(9)) for command in ([PROTOSURGEON, "--help"], bare))
    return f"`--help` takes {ours:.2f} s, {ours / theirs:.1f} times as long as a bare typer program's."


def main(arguments):
    verbs = [verb for verb in COMMANDS if verb in arguments] or list(COMMANDS)
    print(help_ratio(), f"\n| Graph | {' | '.join(verbs)} |", "|---" * (len(verbs) + 1) + "|", sep="\n")
    for graph in [name for name in GRAPHS if name in arguments] or GRAPHS:
        cells = (cell(verb, workload(graph), "--no-library" not in arguments) for verb in verbs)
        print(f"| {graph} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
