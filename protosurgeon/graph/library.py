"""A graph's functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from protosurgeon.graph import names
from protosurgeon.graph.renaming import Renaming, functions_named_by
from protosurgeon.ops import registry
from protosurgeon.ops.registry import Op
from protosurgeon.runtime.schemas import FunctionDef, FunctionDefLibrary, GraphDef, NodeDef
from protosurgeon.support.wording import not_found

if TYPE_CHECKING:
    from protosurgeon.graph.function import Body, Function
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node


class Library(Mapping[str, "Function"]):
    """Functions by name. The main graph and every function body share one library."""

    def __init__(self, graph_def: GraphDef, main: Graph) -> None:
        """Moves the library out of the GraphDef."""
        self.main = main
        self._functions: dict[str, Function] = {}
        self._was_present = graph_def.HasField("library")
        self.declared: dict[str, Op] = {}
        """Custom ops whose arguments the model's file declares."""
        self.rest = graph_def.library if self._was_present else FunctionDefLibrary()
        """Gradients and unknown fields."""
        graph_def.ClearField("library")
        namesakes = [proto for proto in self.rest.function[:] if self.add(proto).proto is not proto]
        shadowed = [
            proto for proto in namesakes if proto != self[proto.signature.name].proto
        ]  # a twin would go stale
        self.rest.ClearField("function")
        self.rest.function.extend(shadowed)

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            raise not_found("function", name, self._functions)
        return self._functions[name]

    def __contains__(self, name: object) -> bool:
        return name in self._functions

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._functions))

    def __len__(self) -> int:
        return len(self._functions)

    def facts(self, op: str) -> Op | None:
        function = self._functions.get(op)
        return function.facts if function else registry.registered(op) or self.declared.get(op)

    def is_custom(self, op: str) -> bool:
        """Whether an op is neither TensorFlow's own nor a function."""
        return op not in self._functions and registry.registered(op) is None

    def add(self, proto: FunctionDef) -> Function:
        """Adds a function, without a copy, unless there is one of its name."""
        from protosurgeon.graph.function import (
            Function,  # whose body is a Graph, which has a Library
        )

        return self._functions.setdefault(proto.signature.name, Function(proto, self))

    def called_by(self, node: NodeDef) -> list[str]:
        """The functions that a node names, as its op or in its attrs, whether or not they exist."""
        facts = registry.registered(node.op)
        if facts and not facts.function_attrs:
            return []
        return [node.op] * (node.op in self._functions) + functions_named_by(node.attr)

    def callees(self, function: Function) -> list[str]:
        """The functions that one cannot do without: those it calls, and its gradient."""
        called = [name for node in function.node_protos() for name in self.called_by(node)]
        gradients = [
            entry.gradient_func
            for entry in self.rest.gradient
            if entry.function_name == function.name
        ]
        return called + functions_named_by(function.attr) + gradients

    def reachable_from(self, nodes: Iterable[NodeDef]) -> list[Function]:
        """The functions that the nodes call, at any depth."""
        found: dict[str, Function] = {}
        pending = [name for node in nodes for name in self.called_by(node)] if self else []
        while pending:
            name = pending.pop()
            if name in self and name not in found:
                found[name] = self[name]
                pending += self.callees(self[name])
        return list(found.values())

    def is_recursive(self, function: Function) -> bool:
        return function in self.reachable_from(function.node_protos())

    def call_counts(self) -> Counter[str]:
        """How often each function is named, by the main graph and all that it calls."""
        protos = [node.proto for node in self.main]
        protos += [
            proto for function in self.reachable_from(protos) for proto in function.node_protos()
        ]
        return Counter(name for proto in protos for name in self.called_by(proto))

    def bodies(self, nodes: Iterable[Node]) -> list[Body]:
        """The bodies of the functions that the nodes call at any depth, open for editing."""
        called = self.reachable_from(node.proto for node in nodes)
        return [function.body for function in called if not function.is_template]

    def duplicate(self, name: str, suffix: str) -> Function:
        """A copy of a function under a new name, for a caller that needs it changed."""
        proto = FunctionDef()
        proto.CopyFrom(self[name].proto)
        proto.signature.name = names.unique(f"{name}_{suffix}", self)
        return self.add(proto)

    def keep(self, functions: Iterable[Function]) -> None:
        """Removes all other functions."""
        kept = {function.name for function in functions}
        self._functions = {
            name: function for name, function in self._functions.items() if name in kept
        }
        gradients = [entry for entry in self.rest.gradient if entry.function_name in kept]
        registered = [
            entry for entry in self.rest.registered_gradients if entry.gradient_func in kept
        ]
        for field in ("function", "gradient", "registered_gradients"):
            self.rest.ClearField(field)
        self.rest.gradient.extend(gradients)
        self.rest.registered_gradients.extend(registered)

    def apply(self, renaming: Renaming) -> None:
        protos = [function.proto for function in self._functions.values()]
        self._functions = {}
        for proto in protos:
            renaming.apply_to_function(proto)
            self.add(proto)
        for entry in self.rest.gradient:
            entry.function_name = renaming.function(entry.function_name)
            entry.gradient_func = renaming.function(entry.gradient_func)
        for registered in self.rest.registered_gradients:
            registered.gradient_func = renaming.function(registered.gradient_func)

    def absorb(self, other: Library) -> None:
        """Takes the functions of another library. The caller has renamed those that differ from ours."""
        gradients = [entry for entry in other.rest.gradient if entry.function_name not in self]
        registered = [
            entry for entry in other.rest.registered_gradients if entry.gradient_func not in self
        ]
        self.rest.gradient.extend(gradients)
        self.rest.registered_gradients.extend(registered)
        self.declared |= other.declared
        for function in other.values():
            self.add(function.proto)

    def write(self, graph_def: GraphDef) -> None:
        if self._functions or self._was_present:
            graph_def.library.SetInParent()
            graph_def.library.function.extend(
                function.proto for function in self._functions.values()
            )
            graph_def.library.MergeFrom(self.rest)
