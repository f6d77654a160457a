"""The functions of a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING

from protosurgeon.graph import names
from protosurgeon.graph.functions.function import Function
from protosurgeon.graph.renaming import GRADIENT_OVERRIDE, Renaming, functions_named_by
from protosurgeon.ops.registry import Op, Ports, registered
from protosurgeon.runtime.schemas import FunctionDef, FunctionDefLibrary, GraphDef, NodeDef
from protosurgeon.support.journal import Journal, Undo
from protosurgeon.support.wording import not_found

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Body, Graph
    from protosurgeon.graph.node import Node


class Library(Mapping[str, Function]):
    """Functions by name. The main graph and every function body share one library."""

    def __init__(
        self, graph_def: GraphDef, main: Graph, open_body: Callable[[FunctionDef, Library], Body]
    ) -> None:
        """Moves the library out of the GraphDef."""
        self.main = main
        self.journal = Journal()
        """The journal that the main graph and the bodies share."""
        self.declared: dict[str, Op] = {}
        """The ops that the model's file declares: custom ones, and those with newer attrs."""
        self._open_body = open_body
        self._functions: dict[str, Function] = {}
        self._was_present = graph_def.HasField("library")
        self.rest = graph_def.library if self._was_present else FunctionDefLibrary()
        """The gradients, unknown fields, and functions that an earlier one of their name hides."""
        graph_def.ClearField("library")

        # An exact copy of an earlier function is dropped, since an edit would leave it behind.
        hidden = []
        for proto in self.rest.function[:]:
            first = self.add(proto).proto
            if first is not proto and first != proto:
                hidden.append(proto)
        self.rest.ClearField("function")
        self.rest.function.extend(hidden)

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
        """Returns the definition of a function, of one of TensorFlow's ops or of a declared op."""
        if function := self._functions.get(op):
            return function.facts
        return registered(op) or self.declared.get(op)

    def ports(self, proto: NodeDef) -> Ports | None:
        """Returns the dtypes of a NodeDef's inputs and outputs, where they are known."""
        facts = self.facts(proto.op)
        return facts.ports(proto) if facts else None

    def is_custom(self, op: str) -> bool:
        """Tells whether an op is neither TensorFlow's own nor a function."""
        return op not in self._functions and registered(op) is None

    def add(self, proto: FunctionDef) -> Function:
        """Adds a function, without a copy, unless there is one of its name. Returns that name's."""
        function = Function(proto, self._open)
        return self._functions.setdefault(proto.signature.name, function)

    def _open(self, proto: FunctionDef) -> Body:
        return self._open_body(proto, self)

    def called_by(self, proto: NodeDef) -> list[str]:
        """Returns the functions that a node names as its op or in its attrs, even missing ones."""
        facts = registered(proto.op)
        if facts and not facts.function_attrs:
            return []
        in_attrs = functions_named_by(proto.attr)
        return [proto.op, *in_attrs] if proto.op in self._functions else in_attrs

    def callees(self, function: Function) -> list[str]:
        """Returns the functions that one cannot do without: those it calls, and its gradient."""
        called = [name for proto in function.node_protos() for name in self.called_by(proto)]
        gradients = [
            entry.gradient_func
            for entry in self.rest.gradient
            if entry.function_name == function.name
        ]
        return called + functions_named_by(function.attr) + gradients

    def callers(self, name: str) -> list[Node]:
        """Returns the nodes that name a function, in the main graph and in other functions."""
        bodies = [function.body for function in self.values() if name in self.callees(function)]
        nodes = (node for graph in (self.main, *bodies) for node in graph)
        return [node for node in nodes if name in self.called_by(node.header)]

    def reachable_from(self, protos: Iterable[NodeDef]) -> list[Function]:
        """Returns the functions that the nodes call, at any depth."""
        if not self._functions:
            return []
        found: dict[str, Function] = {}
        pending = [name for proto in protos for name in self.called_by(proto)]
        while pending:
            name = pending.pop()
            if name in self._functions and name not in found:
                found[name] = self._functions[name]
                pending += self.callees(found[name])
        return list(found.values())

    def with_callees(self, protos: Iterable[NodeDef]) -> list[NodeDef]:
        """Returns the nodes, and then those of the functions that they call at any depth."""
        found = list(protos)
        for function in self.reachable_from(found):
            found += function.node_protos()
        return found

    def needed_for_training(self, protos: Iterable[NodeDef]) -> list[Function]:
        """Returns the functions that the nodes call, and those of the custom gradients in them."""
        gradients = {
            entry.registered_op_type.encode(): entry.gradient_func
            for entry in self.rest.registered_gradients
        }
        found: dict[str, Function] = {}
        pending = list(protos)
        while pending:
            overrides = [
                one.attr[GRADIENT_OVERRIDE].s for one in pending if GRADIENT_OVERRIDE in one.attr
            ]
            pending += [NodeDef(op=gradients[name]) for name in overrides if name in gradients]
            new = [one for one in self.reachable_from(pending) if one.name not in found]
            found |= {function.name: function for function in new}
            pending = [proto for function in new for proto in function.node_protos()]
        return list(found.values())

    def node_names(self) -> set[str]:
        """Returns the names of the nodes in all the functions."""
        return {proto.name for function in self.values() for proto in function.node_protos()}

    def is_recursive(self, function: Function) -> bool:
        return function in self.reachable_from(function.node_protos())

    def call_counts(self) -> Counter[str]:
        """Returns how often each function is named, by the main graph and by all that it calls."""
        protos = self.with_callees(node.header for node in self.main)
        return Counter(name for proto in protos for name in self.called_by(proto))

    def bodies(self, nodes: Iterable[Node]) -> list[Body]:
        """Returns the bodies that the nodes call at any depth, open for editing."""
        called = self.reachable_from(node.header for node in nodes)
        return [function.body for function in called if not function.is_template]

    def duplicate(self, name: str, suffix: str) -> Function:
        """Adds a copy of a function under a new name, for a caller that needs it changed."""
        proto = deepcopy(self[name].proto)
        proto.signature.name = names.unique(f"{name}_{suffix}", self)
        return self.add(proto)

    def keep(self, functions: Iterable[Function]) -> None:
        """Removes all other functions."""
        kept = {function.name for function in functions}
        self._functions = {name: one for name, one in self._functions.items() if name in kept}
        rest = self.rest
        gradients = [entry for entry in rest.gradient if entry.function_name in kept]
        custom = [entry for entry in rest.registered_gradients if entry.gradient_func in kept]
        for field in ("function", "gradient", "registered_gradients"):
            rest.ClearField(field)
        rest.gradient.extend(gradients)
        rest.registered_gradients.extend(custom)

    def apply(self, renaming: Renaming) -> None:
        """Renames the functions, and all that their bodies share with the outside."""
        protos = [function.proto for function in self._functions.values()]
        self._functions = {}
        for proto in protos:
            renaming.apply_to_function(proto)
            self.add(proto)
        for entry in self.rest.gradient:
            entry.function_name = renaming.function(entry.function_name)
            entry.gradient_func = renaming.function(entry.gradient_func)
        for custom in self.rest.registered_gradients:
            custom.gradient_func = renaming.function(custom.gradient_func)
            custom.registered_op_type = renaming.gradient(custom.registered_op_type)

    def absorb(self, other: Library) -> None:
        """Takes the functions of another library. The caller has renamed those that clash."""
        for entry in other.rest.gradient:
            if entry.function_name not in self:
                self.rest.gradient.append(entry)
        for custom in other.rest.registered_gradients:
            if custom not in self.rest.registered_gradients:
                self.rest.registered_gradients.append(custom)
        self.declared |= other.declared
        for function in other.values():
            self.add(function.proto)

    def snapshot(self) -> Undo:
        """Returns a function that restores which functions and gradients there are."""
        functions = dict(self._functions)
        declared = dict(self.declared)
        rest = deepcopy(self.rest)

        def restore() -> None:
            for name in self._functions.keys() ^ functions.keys():
                self.main.analyses.effects.notice_function(name)
            self._functions = functions
            self.declared = declared
            self.rest.CopyFrom(rest)

        return restore

    def write(self, graph_def: GraphDef) -> None:
        """Copies the library into a GraphDef."""
        if self._functions or self._was_present:
            graph_def.library.SetInParent()
            graph_def.library.function.extend(one.proto for one in self._functions.values())
            graph_def.library.MergeFrom(self.rest)
