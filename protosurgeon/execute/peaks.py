"""Measures how large the values of tensors get."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np

from protosurgeon.execute.runner import Runner
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model

Address: TypeAlias = tuple[str | None, str]
"""The function that a tensor lies in, if any, and its name. A copy of the model has the same."""


def address_of(tensor: Tensor) -> Address:
    """Returns what names a tensor in each copy of its model."""
    return (tensor.node.graph.analyses.function_name, tensor.name)


def measure_peaks(
    model: Model,
    choose: Callable[[Graph], Iterable[Tensor]],
    samples: Iterable[Mapping[str, Any]],
    allow_side_effects: bool,
) -> dict[Address, float]:
    """Returns the largest finite magnitude of each chosen tensor that a sample has reached.

    A sample has a value for each of the model's inputs, by its key. The model is used up.
    """
    peaks: dict[Address, float] = {}
    lock = threading.Lock()

    def listen(tensor: Tensor, value: Any) -> None:
        peak = float(np.max(np.abs(value), where=np.isfinite(value), initial=0))
        address = address_of(tensor)
        with lock:
            peaks[address] = max(peak, peaks.get(address, 0))

    inputs = {key: model.graph.tensor(name).name for key, name in model.inputs.items()}
    outputs = [model.graph.tensor(name).name for name in model.outputs.values()]
    runner = Runner(
        model, "the model", inputs.values(), outputs, allow_side_effects=allow_side_effects
    )
    with closing(runner):
        tensors = dict.fromkeys(choose(runner.graph))
        runner.tap(tensors)
        for sample in samples:
            feeds = {inputs[key]: value for key, value in sample.items()}
            runner.run(outputs, feeds, tensors, listen)
    return peaks
