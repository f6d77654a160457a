"""Shows Python the values of tensors while a graph runs.

A fetch keeps every value until the run ends, and reaches into no loop, branch or function. A tap is
a PyFunc node beside its tensor. It sees each value as it is computed, wherever that is.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.tensor import Tensor
from protosurgeon.runtime.callbacks import Callbacks
from protosurgeon.runtime.schemas import GraphDef, NodeDef

Listener: TypeAlias = Callable[[Tensor, Any], None]
"""Takes a tensor and one of its values. TensorFlow calls it from several threads."""

_LOWERING_ATTR = "_lower_using_switch_merge"


def can_tap(tensor: Tensor) -> bool:
    """Tells whether the tensor has a value outside TensorFlow."""
    dtype = tensor.dtype
    return dtype is not None and not dtype.is_opaque


class Taps:
    """The taps on some tensors of one graph and its functions."""

    def __init__(self, graph: Graph, tensors: Iterable[Tensor]) -> None:
        self._graph = graph
        self._prefix = graph.unique_name("protosurgeon_tap")
        self._names = {tensor: f"{self._prefix}_{index}" for index, tensor in enumerate(tensors)}
        self._line = _Line()
        self._callbacks = Callbacks([partial(self._line.carry, tensor) for tensor in self._names])

    def add_to(self, graph_def: GraphDef) -> None:
        """Adds the taps to a GraphDef that was made of the graph."""
        functions = {function.signature.name: function for function in graph_def.library.function}
        for (tensor, name), token in zip(self._names.items(), self._callbacks.tokens, strict=True):
            function_name = tensor.node.graph.analyses.function_name
            if function_name is None:
                graph_def.node.append(_tap(name, tensor, tensor.reference, token))
                continue
            function = functions[function_name]
            function.node_def.append(_tap(name, tensor, _spelled_in_function(tensor), token))
            function.signature.is_stateful = True
            function.signature.control_output.append(name)
            function.control_ret[name] = name
        if any(tensor.node.graph is not self._graph for tensor in self._names):
            _keep_functions_whole(graph_def)

    @contextmanager
    def listening(
        self, tensors: Collection[Tensor], listener: Listener | None
    ) -> Iterator[list[str]]:
        """Sends the values of these tensors to the listener, and yields the nodes to run."""
        self._line.tensors = tensors
        self._line.listener = listener
        try:
            with self._callbacks.running():
                yield [
                    name
                    for tensor, name in self._names.items()
                    if tensor in tensors and tensor.node.graph is self._graph
                ]
        finally:
            self._line.listener = None


class _Line:
    """Connects the taps with whoever listens now. A tap in a function runs in any case."""

    def __init__(self) -> None:
        self.tensors: Collection[Tensor] = ()
        self.listener: Listener | None = None

    def carry(self, tensor: Tensor, value: Any) -> None:
        if self.listener and tensor in self.tensors:
            self.listener(tensor, value)


def _keep_functions_whole(graph_def: GraphDef) -> None:
    """Stops TensorFlow from inlining loops and branches, after which it would prune their taps."""
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            if _LOWERING_ATTR in node.attr:
                del node.attr[_LOWERING_ATTR]


def _tap(name: str, tensor: Tensor, spelling: str, token: bytes) -> NodeDef:
    assert tensor.dtype is not None
    node = NodeDef(name=name, op="PyFunc", input=[spelling])
    node.attr["token"].s = token
    node.attr["Tin"].list.type.append(tensor.dtype.base.enum)
    node.attr["Tout"].list.SetInParent()
    return node


def _spelled_in_function(tensor: Tensor) -> str:
    node = tensor.node
    if node.op == "_Arg":
        return node.name
    assert node.ports is not None
    return f"{node.name}:{node.ports.output_names[tensor.port]}"
