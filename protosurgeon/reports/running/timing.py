"""Measures how long a model and each of its nodes take to run."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from protosurgeon.graph.graph import Graph
from protosurgeon.ops import kinds
from protosurgeon.runtime.session import Meter

_MAX_REPEATS = 9
_SECONDS_OF_REPEATS = 0.5
_NANOSECOND = 1e-9
_LOWERING_ATTR = "_lower_using_switch_merge"


class Times(NamedTuple):
    """The medians of several runs, in seconds."""

    whole: float
    by_node: dict[str, float]


def keep_control_flow_whole(graph: Graph) -> None:
    """Stops TensorFlow from taking loops and branches apart, so that each is timed as one node."""
    for node in graph.find(op=kinds.FUNCTIONAL_CONTROL_FLOW):
        node.attrs.discard(_LOWERING_ATTR)


def measure(run: Callable[[], object], meter: Meter) -> Times:
    """Times a model that has run before. Tracing slows a run, so the whole is timed without."""
    whole = [_duration(run) for _ in _repeats()]
    meter.follows_values = True
    traces = []
    for _ in _repeats():
        run()
        traces.append(_seconds_by_node(meter.trace))
    meter.follows_values = False
    by_node = {name: statistics.median(trace[name] for trace in traces) for name in traces[0]}
    return Times(statistics.median(whole), by_node)


def _repeats() -> Iterator[None]:
    """Yields once, and again as long as there is time."""
    deadline = time.perf_counter() + _SECONDS_OF_REPEATS
    for _ in range(_MAX_REPEATS):
        yield
        if time.perf_counter() > deadline:
            return


def _duration(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _seconds_by_node(trace: Any) -> defaultdict[str, float]:
    seconds: defaultdict[str, float] = defaultdict(float)
    for device in trace.step_stats.dev_stats:
        for node in device.node_stats:
            seconds[node.node_name] += node.all_end_rel_nanos * _NANOSECOND
    return seconds
