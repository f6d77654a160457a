"""Starts TensorFlow, keeps it quiet, and turns its errors into ours."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from protosurgeon.errors import RunError
from protosurgeon.runtime.private_api import SessionApi, session_api
from protosurgeon.support.silence import silenced

_ALIGNMENT_BYTES = 64
_GIST_LENGTH = 400
_STACK_LINE_STARTS = ("Graph execution error", "Detected at node", "File ", "Node: ", "[[")


@contextmanager
def tensorflow(task: str) -> Iterator[SessionApi]:
    """Yields the part of TensorFlow that runs graphs.

    An error in the block becomes a RunError that says "TensorFlow cannot <task>".
    """
    with silenced():
        tf = session_api()
        try:
            yield tf
        except (tf.errors.OpError, ValueError, TypeError, KeyError, RuntimeError) as error:
            raise RunError(f"TensorFlow cannot {task}: {gist(error)}.") from error


def unoptimized_config(tf: SessionApi, **settings: Any) -> Any:
    """Returns a session config without optimizers, which are slow and can hide or add faults."""
    config = tf.ConfigProto(**settings)
    options = config.graph_options
    options.rewrite_options.disable_meta_optimizer = True
    options.optimizer_options.opt_level = options.optimizer_options.L0
    return config


def aligned(array: Any) -> Any:
    """Returns a copy of an array at an address that lets TensorFlow use it in place.

    TensorFlow would otherwise make the copy itself, and crash if memory ran out.
    """
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def aligned_bytes(length: int) -> Any:
    """Returns an empty array of bytes, at an address that lets TensorFlow use it in place."""
    import numpy as np

    memory = np.empty(length + _ALIGNMENT_BYTES, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT_BYTES
    return memory[start : start + length]


def gist(error: Exception) -> str:
    """Returns a TensorFlow error as one line, without the Python stack that it quotes."""
    message = str(getattr(error, "message", None) or error)
    message = message.split("Original stack trace")[0]
    message = re.sub(r"\[\[\{*node ([^\]}]*)\}*\]\]", r"(at node '\1')", message)
    lines = [line.strip() for line in message.splitlines()]
    kept = [line for line in lines if line and not line.startswith(_STACK_LINE_STARTS)]
    return " ".join(kept)[:_GIST_LENGTH].rstrip(". ")
