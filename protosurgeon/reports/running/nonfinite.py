"""Finds the node in which a NaN or an infinity first arises."""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds

_UNWATCHED = walks.PASSING | kinds.NEXT_ITERATIONS
_FORWARDING = kinds.MERGES | kinds.EXITS | calls.CALLERS | {"_Arg"}
_CONTAINERS = ("TensorArray", "TensorList", "StackPop")


class Culprit(NamedTuple):
    """The node that gave the first value which is not finite."""

    node: Node
    value: str
    """Either "NaN" or "infinity"."""

    def __str__(self) -> str:
        node = self.node
        function = node.graph.analyses.function_name
        place = f", in the function '{function}'" if function else ""
        return f"The first {self.value} arises in '{node.name}' ({node.op}){place}."


@dataclass
class _History:
    """The values of one tensor, which has one in each iteration of a loop, counted from 0."""

    count: int = 0
    first_nan: float = math.inf
    first_nonfinite: float = math.inf
    is_mask: bool = False
    """True for a constant that is infinite on purpose, as a mask or a bound is."""


class Watch:
    """Listens to the floats of some nodes during one run."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._histories = {tensor: _History() for tensor in tensors}
        self._lock = threading.Lock()

    def listen(self, tensor: Tensor, value: Array) -> None:
        """Takes note of one value of a tensor."""
        history = self._histories.get(tensor)
        if history is None:
            return
        with self._lock:
            index = history.count
            history.count += 1
            if np.isfinite(value).all():
                return
            history.first_nonfinite = min(history.first_nonfinite, index)
            if np.isnan(value).any():
                history.first_nan = min(history.first_nan, index)
            elif tensor.node.op == "Const":
                history.is_mask = value.size == 1 or not (value == math.inf).any()

    def culprit(self, outputs: Collection[Tensor]) -> Culprit | None:
        """Returns the first node that made such a value itself.

        A mask and what it passes on count only where nothing else explains one of the outputs.
        """
        affected = [tensor for tensor in self._histories if self._is_affected(tensor)]
        for tensor in affected:
            if value := self._made_by(tensor):
                return Culprit(tensor.node, value)
        if any(self._is_affected(walks.origin(tensor)) for tensor in outputs):
            return Culprit(affected[0].node, "infinity")
        return None

    def _is_affected(self, tensor: Tensor) -> bool:
        return tensor in self._histories and self._histories[tensor].first_nonfinite < math.inf

    def _made_by(self, tensor: Tensor) -> str | None:
        """Returns the kind of value that a tensor had before any input of its node did."""
        node = tensor.node
        own = self._histories[tensor]
        if own.is_mask or node.op in _FORWARDING or node.op.startswith(_CONTAINERS):
            return None
        sources = [walks.origin(source) for source in node.inputs]
        inputs = [self._histories[source] for source in sources if source in self._histories]
        if all(own.first_nonfinite < one.first_nonfinite for one in inputs):
            return "NaN" if own.first_nan == own.first_nonfinite else "infinity"
        if all(own.first_nan < one.first_nan for one in inputs):
            return "NaN"
        return None


def floats_of(nodes: Iterable[Node]) -> list[Tensor]:
    """Returns the tensors to watch. An unread output may be scratch space, so it is left out."""
    found = []
    for node in nodes:
        if node.op in _UNWATCHED:
            continue
        for tensor in node.outputs:
            is_used = tensor.port == 0 or bool(tensor.consumers) or node.is_exposed
            if is_used and _may_be_nonfinite(tensor):
                found.append(tensor)
    return found


def _may_be_nonfinite(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    return dtype is not None and (dtype.base.is_float or dtype.startswith("complex"))
