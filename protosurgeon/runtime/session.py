"""Runs a GraphDef in a TensorFlow session."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.runtime import private_api
from protosurgeon.runtime.engine import tensorflow, unoptimized_config
from protosurgeon.runtime.private_api import SessionApi
from protosurgeon.runtime.schemas import GraphDef

Run: TypeAlias = Callable[[Sequence[str], Mapping[str, Any]], list[Any]]
"""Takes the names to fetch and the values to feed, and returns the fetched values."""

RUN_TIMEOUT_SECONDS = 120
_CALLING_THREAD = -1
_MANY_FETCHES = 1000
_WORK_OF_A_NODE = 10_000
_MOST_NODES_READ = 100_000


class Meter:
    """Counts the work of runs, in a way that does not depend on the machine.

    The unit is a byte that a node has produced. Running a node at all counts as some of them.
    """

    def __init__(self) -> None:
        self.work = 0
        self.seconds_allowed: float | None = None
        """A run that takes longer ends in a RunError, as one does on feeds that do not suit."""
        self.follows_values = False
        """Whether two runs on the same shapes may take very different work."""
        self.may_block = True
        """Whether a run may never end. Any other is faster on the caller's thread, untimed."""
        self.trace: Any = None
        """The RunMetadata of the latest run that was traced."""


@contextmanager
def session(graph_def: GraphDef, title: str, meter: Meter | None = None) -> Iterator[Run]:
    """Loads a graph, and yields a function that runs it. Errors call the graph by its title."""
    with tensorflow(f"load {title}") as tf:
        graph = private_api.graph_class()()
        with graph.as_default():
            tf.import_graph_def(graph_def, name="")
        del graph_def  # TensorFlow has its own copy of the weights now.
        config = unoptimized_config(
            tf, allow_soft_placement=True, operation_timeout_in_ms=RUN_TIMEOUT_SECONDS * 1000
        )
        tf_session = tf.Session(graph=graph, config=config)
    try:
        yield _Runner(tf_session, title, meter).run
    finally:
        tf_session.close()


class _Runner:
    """Fetches tensors from one session."""

    def __init__(self, tf_session: Any, title: str, meter: Meter | None) -> None:
        self._session = tf_session
        self._meter = meter
        self._work_by_kind_of_run: dict[object, int] = {}
        self._title = title
        self._receivers: dict[tuple[str, ...], Any] = {}
        self._received: list[tuple[Any, ...]] = []

    def run(self, fetches: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        with tensorflow(f"run {self._title}") as tf:
            try:
                if len(fetches) >= _MANY_FETCHES and all(":" in name for name in fetches):
                    return self._fetch_many(tuple(fetches), feeds)
                if self._meter:
                    return self._run_metered(tf, self._meter, fetches, feeds)
                return list(self._session.run(list(fetches), dict(feeds)))
            except tf.errors.DeadlineExceededError as error:
                if self._meter and self._meter.seconds_allowed:
                    raise RunError(f"A loop of {self._title} does not end.") from error
                # This is not a RunError, since callers try other feeds after one of those.
                raise SurgeryError(
                    f"One run of {self._title} takes over {RUN_TIMEOUT_SECONDS} seconds. Give a "
                    "smaller --batch-size or --input-shape, or cut a long loop or a queue off "
                    "with --inputs."
                ) from error

    def _run_metered(
        self, tf: SessionApi, meter: Meter, fetches: Sequence[str], feeds: Mapping[str, Any]
    ) -> list[Any]:
        """Traces the first run with these fetches and shapes, and takes later ones to be alike."""
        shapes = [(name, getattr(value, "shape", None)) for name, value in feeds.items()]
        kind = (tuple(fetches), tuple(shapes))
        options = tf.RunOptions(timeout_in_ms=int(1000 * (meter.seconds_allowed or 0)))
        if not meter.may_block:
            options.inter_op_thread_pool = _CALLING_THREAD
        if kind in self._work_by_kind_of_run and not meter.follows_values:
            values = self._session.run(list(fetches), dict(feeds), options)
        else:
            options.trace_level = tf.RunOptions.SOFTWARE_TRACE
            trace = tf.RunMetadata()
            values = self._session.run(list(fetches), dict(feeds), options, trace)
            self._work_by_kind_of_run[kind] = _work_in(trace)
            meter.trace = trace
        meter.work += self._work_by_kind_of_run[kind]
        return list(values)

    def _fetch_many(self, fetches: tuple[str, ...], feeds: Mapping[str, Any]) -> list[Any]:
        """Fetches through one op, because TensorFlow compares every fetch with every node."""
        if fetches not in self._receivers:
            self._receivers[fetches] = self._add_receiver(fetches)
        self._session.run(self._receivers[fetches], dict(feeds))
        if not self._received:
            raise RuntimeError("a fetched tensor lies in a branch that was not taken")
        return list(self._received.pop())

    def _add_receiver(self, fetches: Sequence[str]) -> Any:
        """Adds an op that hands the values of the tensors to Python."""
        received = self._received  # The graph must not refer to `self`, or it is never freed.
        numpy_function = private_api.numpy_function()
        with self._session.graph.as_default() as graph:
            tensors = [graph.get_tensor_by_name(name) for name in fetches]
            return numpy_function(lambda *values: received.append(values), tensors, [])


def _work_in(trace: Any) -> int:
    work = 0
    for device in trace.step_stats.dev_stats:
        nodes = device.node_stats
        work += _WORK_OF_A_NODE * len(nodes)
        if len(nodes) <= _MOST_NODES_READ:
            outputs = (output for node in nodes for output in node.output)
            work += sum(
                output.tensor_description.allocation_description.requested_bytes
                for output in outputs
            )
    return work


def read_variables(live_session: Any, names: Sequence[str]) -> dict[str, Any]:
    """Returns the values of the named variables in a session of the user's."""
    graph = live_session.graph
    with tensorflow("read the session's variables") as tf, graph.as_default():
        reads = {name: _read_of(tf, graph.get_tensor_by_name(f"{name}:0")) for name in names}
        return dict(live_session.run(reads))


def _read_of(tf: SessionApi, variable: Any) -> Any:
    """Returns a tensor with the variable's value. It adds an op only if the graph has none."""
    if variable.dtype.name != "resource":
        return variable
    for consumer in variable.consumers():
        if consumer.type == "ReadVariableOp" and not consumer.control_inputs:
            return consumer.outputs[0]
    return tf.raw_ops.ReadVariableOp(resource=variable, dtype=variable.op.get_attr("dtype"))
