"""Measures commands in fresh processes, and prints the tables of the benchmarks.

It imports nothing heavy, since a child's peak memory starts from its parent's.
"""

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

_TIMED_CALL = """
import time, protosurgeon as ps
verb = ps.{verb}
start = time.perf_counter()
verb(*{arguments!r}, **{options!r})
print(time.perf_counter() - start)
"""


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    printed: str
    cpu_seconds: float

    @property
    def printed_number(self):
        """The number that the process printed last."""
        return float(self.printed.split()[-1])


def measure(command):
    """Runs a command in the folder of the workloads, and exits if it fails."""
    WORKLOADS.mkdir(exist_ok=True)
    start = time.perf_counter()
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, cwd=WORKLOADS
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    seconds = time.perf_counter() - start
    return Measurement(seconds, usage.ru_maxrss / 1024, printed, usage.ru_utime + usage.ru_stime)


def workload(name):
    """Builds a workload unless an earlier run has left it, and returns its name."""
    if not (WORKLOADS / name).exists():
        measure([sys.executable, HERE / "workloads.py", name, WORKLOADS])
    return name


def command_line(verb, models, options):
    """Returns the command that runs a verb of protosurgeon."""
    flags = []
    for key, value in options.items():
        flags.append(f"--no-{key}" if value is False else f"--{key}={value}")
    return [PROTOSURGEON, verb, *models, *flags]


def library_call(verb, models, options):
    """Returns a command that calls the library's verb, and prints the seconds of that call."""
    arguments = [models] if verb in ("merge", "ensemble") else models
    code = _TIMED_CALL.format(verb=verb, arguments=arguments, options=options)
    return [sys.executable, "-c", code]


def peer_command(tool, output, models):
    """Returns the command that does a job with one of the tools in peers.py."""
    return [sys.executable, HERE / "peers.py", tool, output, *models]


def print_header(titles):
    print_row(titles)
    print("|---" * len(titles) + "|")


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)
