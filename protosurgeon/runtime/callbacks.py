"""Lets the PyFunc nodes of a GraphDef call Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from protosurgeon.runtime import private_api
from protosurgeon.runtime.engine import tensorflow


class Callbacks:
    """Registers functions with TensorFlow, for as long as this object lives."""

    def __init__(self, functions: Sequence[Callable[[Any], None]]) -> None:
        self.tokens: list[bytes] = []
        """For each function, the `token` attr by which a PyFunc node calls it."""
        if not functions:
            return
        with tensorflow("register a callback") as tf:
            self._owner = tf.Graph()  # TensorFlow ties a function's life to that of a graph.
            numpy_function = private_api.numpy_function()
            with self._owner.as_default():
                for function in functions:
                    self.tokens.append(numpy_function(function, [], []).get_attr("token"))

    def running(self) -> AbstractContextManager[None]:
        """Returns the context in which to run a graph that calls these functions."""
        return private_api.sparing_the_eager_context() if self.tokens else nullcontext()
