"""Traces Keras 3's TimeDistributed correctly on sequences of dynamic length.

Keras's own graph for that case runs as many steps as the batch has rows.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


@contextmanager
def on_all_steps(keras: Any) -> Iterator[None]:
    """Makes every TimeDistributed of Keras 3 run all of its steps, for the duration of a trace."""
    wrapper = keras.layers.TimeDistributed
    original = wrapper.call

    def call(self: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if inputs.shape[1] is None:
            return _call_on_merged_steps(self.layer, inputs, training, mask)
        return original(self, inputs, training=training, mask=mask)

    if keras.__name__ == "keras":
        wrapper.call = call
    try:
        yield
    finally:
        wrapper.call = original


def _call_on_merged_steps(layer: Any, inputs: Any, training: Any, mask: Any) -> Any:
    """Calls a layer once, on a batch that has a row for each step of each sequence."""
    tf = import_module("tensorflow")
    sizes = import_module("keras").ops.shape
    batch, steps = sizes(inputs)[:2]

    def merged(tensor: Any) -> Any:
        return tf.reshape(tensor, [batch * steps, *sizes(tensor)[2:]])

    offered = {"training": training, "mask": None if mask is None else merged(mask)}
    parameters = inspect.signature(layer.call).parameters
    options = {name: value for name, value in offered.items() if name in parameters}
    rows = layer.call(merged(inputs), **options)
    return tf.reshape(rows, [batch, steps, *sizes(rows)[1:]])
