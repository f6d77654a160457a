"""The graph: an index over real NodeDefs, with the methods that find and edit them."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, Protocol

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.cache import Analyses
from protosurgeon.graph.boundary import BodyBoundary, Boundary
from protosurgeon.graph.edit import build, preconditions, pruning, rewire, scopes, splice
from protosurgeon.graph.functions import translation
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.index import Index
from protosurgeon.graph.node import Node, NodeLike, Operand, TensorLike, as_operands
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.unchecked import UncheckedGraph
from protosurgeon.runtime.schemas import FunctionDef, GraphDef, VersionDef
from protosurgeon.support.arguments import require, show
from protosurgeon.support.wording import count, not_found

_OPTIONAL_NAME = str | None
_OPTIONAL_TEST = Callable[..., object] | None
_NAME_PATTERN = str | re.Pattern[str] | None
_ONE_OR_MORE_NAMES = str | Iterable[str] | None


class HasGraph(Protocol):
    """Anything that holds a graph, as a model does."""

    @property
    def graph(self) -> Graph: ...


class Graph:
    """The nodes of a GraphDef or of a function body. It may be edited while it is iterated."""

    def __init__(self, graph_def: GraphDef | None = None, library: Library | None = None) -> None:
        """Takes the GraphDef over, without a copy. `ps.load` is the way to keep yours."""
        require("graph_def", graph_def, GraphDef | None)
        require("library", library, Library | None)
        self.rest = GraphDef() if graph_def is None else graph_def
        """The GraphDef without its nodes and functions: versions, debug info, unknown fields."""
        self.library = Library(self.rest, self, Body) if library is None else library
        """The functions, by name. `library[name].body` is a Graph too."""
        self.boundary = Boundary()
        """The nodes that the model feeds, fetches or refers to. This is not a stable API."""
        self.index = Index([Node(self, proto) for proto in self.rest.node[:]])
        """The nodes by name and by what they read, for passes. This is not a stable API."""
        self.analyses = Analyses(self)
        """The cache of derived facts, such as shapes, for passes. This is not a stable API."""
        self.unchecked = UncheckedGraph(self)
        """The edits for passes, which skip the checks. This is not a stable API."""
        self.rest.ClearField("node")
        self._last_suffix: dict[str, int] = {}

    @property
    def versions(self) -> VersionDef:
        """The GraphDef's `versions` field."""
        return self.rest.versions

    def to_graph_def(self, nodes: Iterable[Node] | None = None) -> GraphDef:
        """Returns a copy as a `tf.compat.v1.GraphDef`, with all the nodes or the given ones."""
        require("nodes", nodes, Iterable[Node] | None)
        nodes = self if nodes is None else nodes
        graph_def = GraphDef(node=[node.proto for node in nodes])
        graph_def.MergeFrom(self.rest)
        self.library.write(graph_def)
        return graph_def

    def copy(self) -> Graph:
        """Returns a graph that can be edited independently of this one."""
        graph_def = self.to_graph_def(nodes=[])
        graph_def.node.extend([node.header for node in self])
        copy = Graph(graph_def)
        for original, node in zip(self, copy, strict=True):
            node.deferred = original.deferred
        copy.library.declared = dict(self.library.declared)
        return copy

    def __repr__(self) -> str:
        return f"<Graph of {count(len(self), 'node')} and {count(len(self.library), 'function')}>"

    # Looking up

    def __len__(self) -> int:
        return len(self.index.serials)

    def __iter__(self) -> Iterator[Node]:
        """Yields the nodes that are there now, less those that are removed in the meantime."""
        return iter(self.index)

    def __contains__(self, item: object) -> bool:
        return item in (self.index.serials if isinstance(item, Node) else self.index.named)

    def __getitem__(self, item: NodeLike) -> Node:
        """Returns the node of a name, which may carry a port."""
        if isinstance(item, str):
            node = self.get(item) or self.get(names.node_of(item.strip()))
            if node is None:
                raise not_found("node", names.node_of(item.strip()), self.index.named)
            return node
        node = item.node if isinstance(item, Tensor) else item
        if not isinstance(node, Node):
            raise TypeError(f"Expected a node, a tensor or a name, not {type(item).__name__}.")
        if node not in self.index.serials:
            raise SurgeryError(f"Node '{node.name}' was removed, or belongs to another graph.")
        return node

    def get(self, name: str) -> Node | None:
        """Returns the node of a name, or None where there is none."""
        require("name", name, str)
        return self.index.named.get(name)

    def tensor(self, item: TensorLike) -> Tensor:
        """Returns the tensor of a name. A node stands for its first output."""
        node = self[item]
        if isinstance(item, Tensor):
            port = item.port
        elif isinstance(item, str):
            _, port = names.split(item.strip())
        else:
            port = 0
        ports = node.ports
        if port < 0 or (ports and port >= len(ports.outputs)):
            has = f"has {count(len(ports.outputs), 'output')}" if ports else "is a custom op"
            missing = names.join(node.name, port)
            raise SurgeryError(f"There is no tensor '{missing}': the {node.op} {has}.")
        return Tensor(node, port)

    def operations(self) -> list[Node]:
        """Returns the nodes that a file stores, without a function's arguments and results."""
        return list(self.index.order)

    def with_bodies(self) -> list[Graph]:
        """Returns this graph, and the bodies of the functions that it calls at any depth."""
        return [self, *self.library.bodies(self)]

    def unique_name(self, name: str) -> str:
        """Returns the name itself if it is free, and otherwise the name with a numeric suffix."""
        require("name", name, str)
        candidate = name
        while candidate in self.index.named:
            self._last_suffix[name] = self._last_suffix.get(name, 0) + 1
            candidate = f"{name}_{self._last_suffix[name]}"
        return candidate

    def find(
        self,
        name: str | re.Pattern[str] | None = None,
        *,
        op: str | Iterable[str] | None = None,
        scope: str | None = None,
        where: Callable[[Node], object] | None = None,
    ) -> list[Node]:
        """Returns the nodes that meet every condition. `name` is a glob or a compiled regex."""
        require("name", name, _NAME_PATTERN)
        require("op", op, _ONE_OR_MORE_NAMES)
        require("scope", scope, _OPTIONAL_NAME)
        require("where", where, _OPTIONAL_TEST)
        nodes: Iterable[Node] = self.index.order
        if op is not None:
            wanted = {op} if isinstance(op, str) else set(op)
            nodes = [node for node in nodes if node.header.op in wanted]
        if scope:
            prefix = scope.rstrip("/") + "/"
            nodes = [node for node in nodes if node.header.name.startswith(prefix)]
        if name is not None:
            if isinstance(name, str):
                matches = re.compile(fnmatch.translate(name)).match
            else:
                matches = name.search
            nodes = [node for node in nodes if matches(node.header.name)]
        found = list(nodes)
        return found if where is None else [node for node in found if where(node)]

    def upstream(self, *items: NodeLike, stop: Iterable[TensorLike] = ()) -> list[Node]:
        """Returns these nodes and all that they need, nearest first, up to the tensors `stop`."""
        nodes = [self[item] for item in items]
        fed = [self.tensor(item) for item in _as_list("stop", stop)]
        return list(walks.upstream(nodes, fed))

    def downstream(self, *items: NodeLike) -> list[Node]:
        """Returns these nodes and all that depend on them, nearest first."""
        return list(walks.downstream(self[item] for item in items))

    def between(
        self, starts: NodeLike | Iterable[NodeLike], ends: NodeLike | Iterable[NodeLike]
    ) -> list[Node]:
        """Returns the nodes on the paths from starts to ends, with both, in execution order."""
        after_starts = set(self.downstream(*_as_list("starts", starts)))
        before_ends = walks.topological(self[item] for item in _as_list("ends", ends))
        return [node for node in before_ends if node in after_starts]

    def topological(self) -> list[Node]:
        """Returns all nodes, each after its producers. A while loop's back edge does not count."""
        return walks.topological(self)

    # Editing

    def add(self, op: str, /, *inputs: Operand, name: str | None = None, **attrs: Any) -> Node:
        """Adds a node. `T`, `N` and the like are inferred, and Enter nodes are added in a loop."""
        require("op", op, str)
        name = self._new_name(name, default=op)
        return build.add(self, name, op, as_operands(self, inputs), attrs)

    def add_under(
        self, scope: NodeLike, op: str, /, *inputs: Operand, name: str | None = None, **attrs: Any
    ) -> Node:
        """Adds a node called `scope/name`, or `scope/op`, with a number where that is taken."""
        require("scope", scope, NodeLike)
        require("op", op, str)
        require("name", name, _OPTIONAL_NAME)
        return self.add(op, *inputs, name=self.unique_name(f"{scope}/{name or op}"), **attrs)

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> Node:
        """Adds a Const. Python numbers become float32 or int32, unless `dtype` says otherwise."""
        return build.add_constant(self, self._new_name(name, default="Const"), value, dtype)

    def call(
        self, function: Callable[..., Any], /, *inputs: Operand, name: str | None = None
    ) -> Any:
        """Traces a function of TensorFlow code, adds its nodes, and returns its results as tensors.

        The tensors and variables that it captures become constants. The results come in the tuples
        or dicts that the function returns, and are the outputs of one node, called `name`.
        """
        from protosurgeon.graph.edit import calling

        require("function", function, Callable[..., Any])
        require("name", name, _OPTIONAL_NAME)
        with self.transaction():
            return calling.call(self, function, as_operands(self, inputs), name)

    def replace(self, old: TensorLike, new: TensorLike) -> None:
        """Makes the consumers of one tensor, and the model's outputs, read another.

        The nodes that `new` is computed from keep reading the old tensor.
        """
        rewire.replace(self.tensor(old), self.tensor(new))

    def insert_after(
        self,
        tensor: TensorLike,
        op: str,
        /,
        *others: Operand,
        name: str | None = None,
        **attrs: Any,
    ) -> Node:
        """Adds `op(tensor, *others)`, and makes the tensor's consumers read that."""
        require("op", op, str)
        require("name", name, _OPTIONAL_NAME)
        return rewire.insert_after(self.tensor(tensor), op, others, name, attrs)

    def bypass(self, node: NodeLike, input: int = 0) -> None:
        """Removes a node. Its consumers read one of its inputs, and inherit its control edges."""
        require("input", input, int)
        rewire.bypass(self[node], input)

    def remove(self, *items: NodeLike) -> None:
        """Removes nodes, and colocation constraints on them. Refuses if other nodes read them."""
        nodes = dict.fromkeys(self[item] for item in items)
        preconditions.require_removable(nodes)
        self.unchecked.discard(nodes)

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Renames nodes, all at once, and every mention of them."""
        require("new_names", new_names, Mapping[NodeLike, str])
        wanted = {self[old].name: new for old, new in new_names.items()}
        changes = {old: new for old, new in wanted.items() if old != new}
        if changes:
            preconditions.require_free_names(self, changes)
            self.unchecked.rename(changes)

    def move_scope(self, old: str, new: str) -> None:
        """Renames `old/...` to `new/...`. An empty scope is the top level."""
        require("old", old, str)
        require("new", new, str)
        scopes.move(self, old, new)

    def collapse(
        self, scope: str | Iterable[str], op: str, /, name: str | None = None, **attrs: Any
    ) -> Node:
        """Replaces one or several scopes or nodes by one node, named after the first.

        Its inputs are the outside tensors that they read, and its outputs those that are read
        outside, both in the order of the file.
        """
        require("scope", scope, str | Iterable[str])
        require("op", op, str)
        require("name", name, _OPTIONAL_NAME)
        listed = [scope] if isinstance(scope, str) else list(scope)
        with self.transaction():
            return scopes.collapse(self, listed, op, name, attrs)

    def splice(
        self,
        other: Graph | HasGraph | GraphDef,
        scope: str,
        inputs: Mapping[str, TensorLike] | None = None,
    ) -> dict[str, Node]:
        """Copies another graph or model in under a scope, and feeds its placeholders `inputs`.

        Returns the copies by their names in the other graph.
        """
        require("scope", scope, str)
        require("inputs", inputs, Mapping[str, TensorLike] | None)
        if isinstance(other, GraphDef):
            copy = Graph(deepcopy(other))
        else:
            original = getattr(other, "graph", other)
            if not isinstance(original, Graph):
                raise TypeError(f"Expected a model, a graph or a GraphDef, not {show(other)}.")
            copy = original.boundary.copy_with(original)
        return splice.splice(self, copy, scope, inputs or {})

    def prune(self, *outputs: NodeLike) -> None:
        """Removes what these nodes do not need, or else the model's declared inputs and outputs.

        The nodes that initialize their tables and variables stay.
        """
        roots = [self[item] for item in outputs] or self.boundary.roots()
        if not roots:
            raise SurgeryError("Name the outputs to keep.")
        pruning.prune(self, roots)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undoes the edits of a `with` block where it ends in an exception.

        That covers the functions, and the model's signatures, weights and other parts.
        """
        main = self.library.main
        journal = self.library.journal
        with journal.transaction():
            journal.record(main.boundary.snapshot())
            journal.record(self.library.snapshot())
            journal.record(partial(main.versions.CopyFrom, deepcopy(main.versions)))
            yield

    def _new_name(self, given: str | None, default: str) -> str:
        require("name", given, _OPTIONAL_NAME)
        if not given:
            return self.unique_name(names.legalize(default))
        preconditions.require_free_name(self, given)
        return given


class Body(Graph):
    """The body of a function, as a graph, so that a rewrite that works on one works on the other.

    Arguments are `_Arg` nodes, results are read by `_Retval` nodes, and the nodes that must run
    are the control inputs of the NoOp `effects`. Edges are spelled `node:1`, not `node:arg:index`.
    """

    def __init__(self, proto: FunctionDef, library: Library) -> None:
        opened = translation.open_function(proto, library)
        super().__init__(opened.graph_def, library)
        self.boundary = BodyBoundary(self)
        nodes = list(self.index.order)
        first_argument = len(proto.node_def)
        first_result = first_argument + len(proto.signature.input_arg)
        self.arguments = nodes[first_argument:first_result]
        self.results = nodes[first_result:-1]
        self.effects = nodes[-1]
        self.writer = translation.FunctionWriter(self, proto, opened.custom_outputs)
        self.analyses.function_name = proto.signature.name

    def operations(self) -> list[Node]:
        signature = {*self.arguments, *self.results, self.effects}
        return [node for node in self.index.order if node not in signature]

    def has_known_ports(self) -> bool:
        """Returns False where a custom op's outputs are known only by name, not by number."""
        return not self.writer.custom_outputs


def _as_list(parameter: str, items: NodeLike | Iterable[NodeLike]) -> list[NodeLike]:
    require(parameter, items, NodeLike | Iterable[NodeLike])
    return [items] if isinstance(items, NodeLike) else list(items)
