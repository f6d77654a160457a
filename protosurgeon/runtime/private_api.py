"""Holds every use of a private API of TensorFlow, each beside the public way to do the same.

The private ways only save time, or leave the program's TensorFlow as it was. Each is a function
that first tries out what it relies on, and `_private_or_public` takes the public way if that fails.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from protosurgeon.runtime.standin import import_part, standing_in
from protosurgeon.support.silence import silenced

Result = TypeVar("Result")


def _private_or_public(private: Callable[[], Result], public: Callable[[], Result]) -> Result:
    try:
        return private()
    except Exception:  # A private API can change in any way.
        return public()


def _public_api() -> Any:
    """Imports all of TensorFlow, and returns its API for graphs and sessions."""
    with silenced():
        return import_module("tensorflow").compat.v1


def importing_protobufs() -> AbstractContextManager[None]:
    """Returns a context in which to import the `tensorflow.core` modules."""
    return _private_or_public(_tried_stand_in, silenced)


def _tried_stand_in() -> AbstractContextManager[None]:
    import_part("core.framework.graph_pb2")
    return standing_in()


@cache
def checkpoint_reader() -> Any:
    """Returns `tf.compat.v1.train.NewCheckpointReader`."""
    return _private_or_public(
        lambda: import_part("python.training.py_checkpoint_reader").NewCheckpointReader,
        lambda: _public_api().train.NewCheckpointReader,
    )


class SessionApi(NamedTuple):
    """The part of `tf.compat.v1` that loads and runs graphs."""

    ConfigProto: Any
    Graph: Any
    RunMetadata: Any
    RunOptions: Any
    Session: Any
    errors: Any
    import_graph_def: Any
    raw_ops: Any


@cache
def session_api() -> SessionApi:
    """Returns the part of `tf.compat.v1` that loads and runs graphs."""
    return _private_or_public(_private_session_api, _public_session_api)


def _private_session_api() -> SessionApi:
    config = import_part("core.protobuf.config_pb2")
    io_ops = import_part("python.ops.gen_io_ops")
    variable_ops = import_part("python.ops.gen_resource_variable_ops")
    return SessionApi(
        ConfigProto=config.ConfigProto,
        Graph=import_part("python.framework.ops").Graph,
        RunMetadata=config.RunMetadata,
        RunOptions=config.RunOptions,
        Session=import_part("python.client.session").Session,
        errors=import_part("python.framework.errors"),
        import_graph_def=import_part("python.framework.importer").import_graph_def,
        raw_ops=SimpleNamespace(
            MergeV2Checkpoints=io_ops.MergeV2Checkpoints,
            ReadVariableOp=variable_ops.ReadVariableOp,
            RestoreV2=io_ops.RestoreV2,
            SaveV2=io_ops.SaveV2,
        ),
    )


def _public_session_api() -> SessionApi:
    tf = _public_api()
    return SessionApi(*(getattr(tf, name) for name in SessionApi._fields))


@cache
def graph_class() -> Any:
    """Returns a `tf.Graph` class for graphs whose ops are only ever looked up by name."""
    return _private_or_public(_lazy_graph_class, lambda: session_api().Graph)


def _lazy_graph_class() -> Any:
    tf = session_api()
    name_of = import_part("python.client.pywrap_tf_session").TF_OperationName

    class LazyGraph(tf.Graph):  # type: ignore[misc, name-defined]
        """Wraps an op in a Python object only on demand, which saves most of an import's time."""

        def __init__(self) -> None:
            super().__init__()
            self._unwrapped: dict[str, Any] = {}

        def _add_new_tf_operations(self, **_: Any) -> list[Any]:
            for op in self.new_operations():
                self._unwrapped[name_of(op)] = op
            # One op is wrapped at once, or a session would take the graph for an empty one.
            first_names = list(self._unwrapped)[:1]
            return [self._get_operation_by_name(name) for name in first_names]

        def _get_operation_by_name(self, name: str) -> Any:
            if name not in self._unwrapped:
                return super()._get_operation_by_name(name)
            op = self._unwrapped.pop(name)
            return self._create_op_from_tf_operation(op, compute_device=False)

    probe = tf.Graph().as_graph_def()
    probe.node.add(name="first", op="NoOp")
    probe.node.add(name="second", op="NoOp")
    with LazyGraph().as_default() as graph:
        tf.import_graph_def(probe, name="")
    graph.get_operation_by_name("second")
    return LazyGraph


@cache
def numpy_function() -> Any:
    """Returns `tf.numpy_function`, or the function behind it, which needs less of TensorFlow."""
    return _private_or_public(_py_func_common, lambda: _public_api().numpy_function)


def _py_func_common() -> Any:
    py_func_common = import_part("python.ops.script_ops").py_func_common

    def add_op(function: Any, inputs: list[Any], output_dtypes: list[Any]) -> Any:
        with standing_in():  # The call makes imports of its own.
            return py_func_common(function, inputs, output_dtypes)

    with session_api().Graph().as_default():
        add_op(id, [0], [])
    return add_op


_runs_in_progress: list[None] = []


@contextmanager
def sparing_the_eager_context() -> Iterator[None]:
    """Keeps the PyFunc nodes that run in the block from starting the program's eager context.

    That would take the memory of its GPUs, and make `tf.config` refuse any further change.
    """
    _private_or_public(_lend_a_context_to_py_funcs, lambda: None)
    _runs_in_progress.append(None)
    try:
        yield
    finally:
        _runs_in_progress.pop()


@cache
def _lend_a_context_to_py_funcs() -> None:
    registry = import_part("python.ops.script_ops")._py_funcs
    eager = import_part("python.eager.context")
    spare = eager.Context()
    spare.set_visible_devices([], "GPU")
    spare.ensure_initialized()
    spare_handle = spare._handle
    usual_class: Any = type(registry)
    usual_handle = usual_class._ctx.fget

    def handle(self: Any) -> Any:
        is_spared = _runs_in_progress and not eager.context()._initialized
        return spare_handle if is_spared else usual_handle(self)

    members = {"_ctx": property(handle), "_spare_context": spare}
    registry.__class__ = type(usual_class.__name__, (usual_class,), members)
