"""Runs a GraphDef."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.engine import tensorflow, unoptimized
from protosurgeon.runtime.schemas import GraphDef
from protosurgeon.runtime.standin import without_starting_tensorflow

Run: TypeAlias = Callable[[Sequence[str], Mapping[str, Any]], list[Any]]
"""From the names to fetch and the values to feed, to the values fetched."""

RUN_TIMEOUT_SECONDS = 120
_MANY_FETCHES = 1000


@contextmanager
def session(graph_def: GraphDef, title: str) -> Iterator[Run]:
    with tensorflow(f"load {title}") as tf:
        with _lazy_graph(tf).as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        del graph_def
        config = unoptimized(
            tf, allow_soft_placement=True, operation_timeout_in_ms=RUN_TIMEOUT_SECONDS * 1000
        )
        opened = tf.Session(graph=graph, config=config)

    fetch = _fetcher(opened)

    def run(fetches: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        with tensorflow(f"run {title}") as tf:
            try:
                return fetch(fetches, feeds)
            except (
                tf.errors.DeadlineExceededError
            ) as error:  # no RunError, after which other feeds would be tried
                raise SurgeryError(
                    f"One run of {title} takes over {RUN_TIMEOUT_SECONDS} seconds. Give a smaller --batch-size or "
                    "--input-shape, or cut a long loop or a queue off with --inputs."
                ) from error

    try:
        yield run
    finally:
        opened.close()


def _fetcher(opened: Any) -> Run:
    """TensorFlow compares every fetch with every node. So many tensors go to one op, which hands them to Python."""
    received: list[tuple[Any, ...]] = []

    @cache
    def receiver(fetches: tuple[str, ...]) -> Any:
        with without_starting_tensorflow(), opened.graph.as_default() as graph:
            py_func = import_module("tensorflow.python.ops.script_ops").py_func_common
            return py_func(
                lambda *values: received.append(values), map(graph.get_tensor_by_name, fetches), []
            )

    def fetch(fetches: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        if len(fetches) < _MANY_FETCHES or not all(":" in name for name in fetches):
            return list(opened.run(list(fetches), dict(feeds)))
        opened.run(receiver(tuple(fetches)), dict(feeds))
        if not received:
            raise RuntimeError("a fetched tensor lies in a branch that was not taken")
        return list(received.pop())

    return fetch


def _lazy_graph(tf: Any) -> Any:
    """Makes Python objects only of the ops that are fed or fetched. The others would be most of an import's time."""
    unmade: dict[str, Any] = {}

    class Graph(tf.Graph):  # type: ignore[misc]
        def _add_new_tf_operations(self, **_: Any) -> list[Any]:
            unmade.update((tf.name_of(op), op) for op in self.new_operations())
            return [
                self._get_operation_by_name(name) for name in list(unmade)[:1]
            ]  # or it would count as empty

        def _get_operation_by_name(self, name: str) -> Any:
            if name in unmade:
                return self._create_op_from_tf_operation(unmade.pop(name), compute_device=False)
            return super()._get_operation_by_name(name)

    return Graph()


def read_variables(live: Any, names: Sequence[str]) -> dict[str, Any]:
    """From a session of the user's. Their graph gets a read op only for a handle that has none of its own."""
    with tensorflow("read the session's variables") as tf, live.graph.as_default():
        tensors = {}
        for name in names:
            tensor = live.graph.get_tensor_by_name(f"{name}:0")
            if tensor.dtype.name == "resource":
                reads = [
                    op
                    for op in tensor.consumers()
                    if op.type == "ReadVariableOp" and not op.control_inputs
                ]
                dtype = tensor.op.get_attr("dtype")
                tensor = (
                    reads[0].outputs[0]
                    if reads
                    else tf.variable_ops.read_variable_op(tensor, dtype)
                )
            tensors[name] = tensor
        return dict(live.run(tensors))
