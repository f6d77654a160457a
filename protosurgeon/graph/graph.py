"""The graph: an index over real NodeDefs, with one mutation point that keeps it true."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import edits, joining, names, queries, ranks
from protosurgeon.graph.definition import define
from protosurgeon.graph.flow import Places
from protosurgeon.graph.frames import Frames
from protosurgeon.graph.index import Index
from protosurgeon.graph.library import Library
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.graph.renaming import Renaming
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import GraphDef, NodeDef, VersionDef
from protosurgeon.support.wording import count, listing, not_found

if TYPE_CHECKING:
    from protosurgeon.graph.inference import Shapes
    from protosurgeon.graph.model import Model

NodeLike: TypeAlias = Node | Tensor | str
TensorLike: TypeAlias = Node | Tensor | str
Operand: TypeAlias = Any
"""A tensor, a node or a name; or a number or an array, which becomes a constant."""


class Graph:
    """The nodes of a GraphDef or of a function body. It may be edited while it is iterated."""

    def __init__(self, graph_def: GraphDef | None = None, library: Library | None = None) -> None:
        """Takes the GraphDef over, without a copy. `ps.load` is the way to keep yours."""
        self.rest = GraphDef() if graph_def is None else graph_def
        """What the GraphDef holds besides nodes and functions: versions, debug info, unknown fields."""
        self.library = Library(self.rest, self) if library is None else library
        self.owner: Model | None = None
        protos = self.rest.node[:]
        self.rest.ClearField("node")
        self.index = Index([Node(self, proto) for proto in protos])
        self.frames = Frames(self)
        self._places: Places | None = None
        self.known_shapes: Shapes | None = None
        self.recipes: dict[Hashable, tuple[bytes, Sequence[DType | None]]] = {}
        """The op and attrs, and the input dtypes, that `define` has worked out."""
        self._last_suffix: dict[str, int] = {}

    @property
    def versions(self) -> VersionDef:
        return self.rest.versions

    def to_graph_def(self, nodes: Iterable[Node] | None = None) -> GraphDef:
        """A copy, of the class that `tf.compat.v1.GraphDef` is."""
        graph_def = GraphDef(node=[node.proto for node in (self if nodes is None else nodes)])
        graph_def.MergeFrom(self.rest)
        self.library.write(graph_def)
        return graph_def

    def copy(self) -> Graph:
        """A graph that can be edited apart from this one."""
        copy = Graph(self.to_graph_def())
        copy.library.declared = dict(self.library.declared)
        return copy

    def __repr__(self) -> str:
        return f"<Graph of {count(len(self), 'node')} and {count(len(self.library), 'function')}>"

    # Looking up

    def __len__(self) -> int:
        return len(self.index.order)

    def __iter__(self) -> Iterator[Node]:
        """The nodes that are there now, less those that are removed before their turn."""
        return iter(self.index)

    def operations(self) -> list[Node]:
        """The nodes that the file holds. A function's body has others, which stand for its signature."""
        return list(self.index.order)

    def __contains__(self, item: object) -> bool:
        return item in (self.index.order if isinstance(item, Node) else self.index.named)

    def get(self, name: str) -> Node | None:
        """The node of a name, or None where `graph[name]` would raise."""
        return self.index.named.get(name)

    def __getitem__(self, item: NodeLike) -> Node:
        """The node of a name, which may carry a port."""
        if isinstance(item, str):
            node = self.get(item) or self.get(names.node_of(item.strip()))
            if node is None:
                raise not_found("node", names.node_of(item.strip()), self.index.named)
            return node
        node = item.node if isinstance(item, Tensor) else item
        if not isinstance(node, Node):
            raise TypeError(f"Expected a node, a tensor or a name, not {type(item).__name__}.")
        if node not in self.index.order:
            raise SurgeryError(f"Node '{node.name}' was removed, or belongs to another graph.")
        return node

    def tensor(self, item: TensorLike) -> Tensor:
        """The tensor of a name. A node stands for its first output."""
        node = self[item]
        port = (
            item.port
            if isinstance(item, Tensor)
            else names.split(item.strip())[1]
            if isinstance(item, str)
            else 0
        )
        ports = node.ports
        if port < 0 or (ports and port >= len(ports.outputs)):
            has = f" has {count(len(ports.outputs), 'output')}" if ports else " is a custom op"
            raise SurgeryError(
                f"There is no tensor '{names.join(node.name, port)}': the {node.op}{has}."
            )
        return Tensor(node, port)

    def readers(self, name: str) -> list[Node]:
        """The nodes with a data or control input from this name."""
        return [node for node, reads in self.index.mentions.get(name, {}).items() if reads]

    def is_read(self, node: Node) -> bool:
        """Whether any node reads or waits for it, in constant time."""
        return any(self.index.mentions.get(node.name, {}).values())

    def is_fed(self, node: Node) -> bool:
        """Whether its model gives the node another value than the one it computes."""
        return self.owner is not None and self.owner.is_fed(node.name)

    def exposes(self, node: Node) -> bool:
        """Whether the model declares it as an input, an output or an initialiser."""
        return self.owner is not None and self.owner.exposes(node.name)

    def unique_name(self, name: str) -> str:
        """The name itself where it is free, else one with a number."""
        candidate = name
        while candidate in self.index.named:
            self._last_suffix[name] = self._last_suffix.get(name, 0) + 1
            candidate = f"{name}_{self._last_suffix[name]}"
        return candidate

    find = queries.find
    upstream = queries.upstream
    downstream = queries.downstream
    between = queries.between
    topological = queries.topological

    # Editing

    @contextmanager
    def editing(self, node: Node) -> Iterator[NodeDef]:
        """The mutation point: the node leaves the index, changes, and enters it again."""
        if node not in self.index.order:
            yield node.proto
            return
        self.index.leave(node)
        try:
            yield node.proto
        finally:
            self.index.enter(node)
            self._places = None
            self._notice(node)

    @contextmanager
    def keeping_places(self) -> Iterator[Places]:
        """For edits that leave every node in its branch, so that the next need not work the branches out anew."""
        places = self._places or Places()
        yield places
        self._places = places

    @contextmanager
    def keeping_shapes(self) -> Iterator[None]:
        """For edits that change no tensor's shape, so that `Tensor.shape` works each out only once."""
        from protosurgeon.graph.inference import Shapes

        outer, self.known_shapes = self.known_shapes, self.known_shapes or Shapes()
        try:
            yield
        finally:
            self.known_shapes = outer

    def _notice(self, changed: Node) -> None:
        self.frames.notice(changed)
        if self.index.ranks is not None:
            ranks.notice(changed, self.index.ranks)

    def add(self, op: str, /, *inputs: Operand, name: str | None = None, **attrs: Any) -> Node:
        """A new node. `T`, `N` and the like are inferred, and inputs from outside a while loop are brought in."""
        draft = Node(
            self,
            NodeDef(name=self.free_name(name) if name else self.unique_name(names.legalize(op))),
        )
        define(draft, op, inputs, attrs)
        return self.adopt(draft.proto)

    def add_under(
        self, scope: object, op: str, /, *inputs: Operand, name: str | None = None, **attrs: Any
    ) -> Node:
        """A new node under a scope or another node's name, called after its op, and numbered where need be."""
        return self.add(op, *inputs, name=self.unique_name(f"{scope}/{name or op}"), **attrs)

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> Node:
        """A new Const. Python numbers become float32 or int32, unless `dtype` says otherwise."""
        from protosurgeon.graph import arrays

        proto = NodeDef(
            name=self.free_name(name) if name else self.unique_name("Const"), op="Const"
        )
        proto.attr["dtype"].type = arrays.encode(
            value, dtype, into=proto.attr["value"].tensor
        ).dtype
        return self.adopt(proto)

    def adopt(self, proto: NodeDef) -> Node:
        """Adds a raw NodeDef, without a copy. Its inputs need not exist yet."""
        node = Node(self, proto)
        self.index.append(node)
        self._notice(node)
        return node

    def duplicate(self, node: Node, name: str) -> Node:
        """A copy of a node, with the same inputs, under this name or a numbered one."""
        proto = NodeDef()
        proto.CopyFrom(node.proto)
        proto.name = self.unique_name(name)
        return self.adopt(proto)

    def redirect(self, moves: Mapping[Tensor, Tensor], spare: Iterable[Node] = ()) -> None:
        """Makes the readers of each tensor read another, unchecked. Port -1 stands for control edges."""
        references = {(old.node.name, old.port): new.reference for old, new in moves.items()}
        readers = {
            reader: None
            for name in dict.fromkeys(name for name, _ in references)
            for reader in self.readers(name)
        }
        for node in spare:
            readers.pop(node, None)
        for reader in readers:
            with self.editing(reader) as proto:
                proto.input[:] = names.data_first(
                    [references.get(names.split(edge), edge) for edge in proto.input[:]]
                )

    def remove(self, *items: NodeLike) -> None:
        """Removes nodes, and colocation with them. Refused while other nodes read them."""
        nodes = dict.fromkeys(self[item] for item in items)
        for node in nodes:
            if readers := [reader for reader in node.consumers if reader not in nodes]:
                raise SurgeryError(
                    f"Node '{node.name}' is still read by {listing(readers)}. Rewire or remove those."
                )
            if self.exposes(node):
                raise SurgeryError(
                    f"Node '{node.name}' is still in the model's inputs, outputs or initializers."
                )
        self.discard(nodes)

    def discard(self, nodes: Collection[Node]) -> None:
        """Removes nodes, unchecked."""
        for node in nodes:
            self.index.leave(node)
            del self.index.order[node]
        gone = dict.fromkeys(node.name for node in nodes)
        for follower in {
            follower: None for name in gone for follower in self.index.mentions.get(name, ())
        }:
            with self.editing(follower) as proto:
                names.colocate(
                    proto, [name for name in names.colocated_with(proto) if name not in gone]
                )

    def keep(self, nodes: Iterable[Node]) -> None:
        """Removes all other nodes, unchecked."""
        kept = set(nodes)
        gone = [node for node in self.index.order if node not in kept]
        if len(gone) > len(kept):
            self.index.reset([node for node in self.index.order if node in kept])
        else:
            for node in gone:
                self.index.leave(node)
                del self.index.order[node]
        gone_names = {node.name for node in gone}
        for node in self if gone else ():
            if "_class" in node.proto.attr and gone_names.intersection(
                colocated := names.colocated_with(node.proto)
            ):
                with self.editing(node) as proto:
                    names.colocate(proto, [name for name in colocated if name not in gone_names])

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Renames nodes, all at once, and every mention of them."""
        changes = {self[old].name: new for old, new in new_names.items() if self[old].name != new}
        if len(set(changes.values())) < len(changes):
            raise SurgeryError(f"Two of {listing(changes)} would get the same name.")
        for new in changes.values():
            if new not in changes:
                self.free_name(new)
        mentioning = (node for old in changes for node in self.index.mentions.get(old, ()))
        affected = dict.fromkeys([*map(self.__getitem__, changes), *mentioning])
        renaming = Renaming(changes)
        for node in affected:
            self.index.leave(node)
        for node in affected:
            renaming.apply(node.proto)
            self.index.enter(node)
        if self.owner and changes:
            self.owner.follow(renaming)

    def apply(self, renaming: Renaming) -> None:
        """Renames throughout the graph and its functions."""
        for node in self.index.order:
            renaming.apply(node.proto)
        self.reorder(self.index.order)
        self.library.apply(renaming)
        self.rest.ClearField("debug_info")  # Python stack traces, filed under the old names
        if self.owner:
            self.owner.follow(renaming)

    def reorder(self, nodes: Iterable[Node]) -> None:
        """Makes these the graph's nodes, in this order."""
        self.index.reset(nodes)
        self.frames, self._places = Frames(self), None

    def free_name(self, name: str) -> str:
        """The name itself, or a refusal where it is taken or illegal."""
        if not names.is_legal(name):
            raise SurgeryError(
                f"'{name}' is not a legal node name. '{names.legalize(name)}' would be."
            )
        if name in self.index.named:
            raise SurgeryError(f"The name '{name}' is taken. '{names.unique(name, self)}' is free.")
        return name

    replace = edits.replace
    insert_after = edits.insert_after
    bypass = edits.bypass
    move_scope = edits.move_scope
    collapse = edits.collapse
    prune = edits.prune
    splice = joining.splice
