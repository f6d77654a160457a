"""Starts TensorFlow, keeps it quiet, and turns its errors into ours."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from protosurgeon.errors import RunError
from protosurgeon.runtime.standin import without_starting_tensorflow

_ALIGNMENT = 64


@contextmanager
def quiet() -> Iterator[None]:
    """Discards standard error, where TensorFlow's C++ logs whatever its settings say."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)


@contextmanager
def tensorflow(doing: str) -> Iterator[Any]:
    """Yields the parts of TensorFlow that run graphs. What goes wrong inside is a RunError: "TensorFlow cannot ..."."""
    with quiet():
        tf = _parts()
        try:
            yield tf
        except (tf.errors.OpError, ValueError, TypeError, KeyError, RuntimeError) as error:
            raise RunError(f"TensorFlow cannot {doing}: {gist(error)}.") from error


@cache
def _parts() -> SimpleNamespace:
    """They load in less than half the time of the whole."""

    def part(module: str) -> Any:
        return import_module(f"tensorflow.{module}")

    with without_starting_tensorflow():
        return SimpleNamespace(
            Session=part("python.client.session").Session,
            ConfigProto=part("core.protobuf.config_pb2").ConfigProto,
            Graph=part("python.framework.ops").Graph,
            name_of=part("python.client.pywrap_tf_session").TF_OperationName,
            import_graph_def=part("python.framework.importer").import_graph_def,
            errors=part("python.framework.errors"),
            io_ops=part("python.ops.gen_io_ops"),
            variable_ops=part("python.ops.gen_resource_variable_ops"),
        )


def unoptimized(tf: Any, **settings: Any) -> Any:
    """A session's config, without the optimizers: they take time, hide faults and have their own."""
    config = tf.ConfigProto(**settings)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = config.graph_options.optimizer_options.L0
    return config


def aligned(array: Any) -> Any:
    """A copy at an address that TensorFlow takes as it is. Its own copy would crash where memory runs out."""
    import numpy as np

    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def gist(error: Exception) -> str:
    """One line of a TensorFlow error, without the Python stack that it quotes."""
    text = str(getattr(error, "message", None) or error).split("Original stack trace")[0]
    text = re.sub(r"\[\[\{*node ([^\]}]*)\}*\]\]", r"(at node '\1')", text)
    noise = ("Graph execution error", "Detected at node", "File ", "Node: ", "[[")
    lines = [line.strip() for line in text.splitlines()]
    return " ".join(line for line in lines if line and not line.startswith(noise))[:400].rstrip(
        ". "
    )
