"""A model: a graph, and what a GraphDef cannot hold."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import boundary, names, walks
from protosurgeon.graph.ends import Ends
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.graph.records import Records
from protosurgeon.graph.renaming import Renaming
from protosurgeon.ops import kinds
from protosurgeon.support.wording import count, not_found

if TYPE_CHECKING:
    from protosurgeon.analysis.verify.verdicts import Verification
    from protosurgeon.graph.values import Stored, Value
    from protosurgeon.rewrite.pipeline import Step
    from protosurgeon.runtime.checkpoints import Checkpoint

_BY_NODE = ("values", "untrainable", "rows", "opaque", "assets")


class Asset(NamedTuple):
    name: str
    """The path as the model stores it."""
    path: Path | None
    """Where it is, if it was found in the model's folder or among --assets."""

    def found(self) -> Path:
        if self.path is None:
            raise SurgeryError(
                f"The model needs the file '{self.name}', and its folder has none of that name, or only a link that "
                "leads out. Name the folder that has it with --assets."
            )
        return self.path


class Model:
    """A graph, with its inputs and outputs, its variables' values, its records and its assets."""

    def __init__(self, graph: Graph, format: str = "pb", path: Path | None = None) -> None:
        self.outline = graph
        """The graph, in which the constants in `unread` are still empty."""
        self.unread: dict[Node, Value] = {}
        graph.owner = self
        self.format = format
        self.path = path
        self.file: Path | None = None
        """The one that its graph was read from."""
        self.temporary_files: list[object] = []
        """What keeps the files alive that a Keras model was exported to."""
        self._inputs, self._outputs = Ends(), Ends()
        self.records = Records()
        self.checkpoint: Checkpoint | None = None
        """The one that it was loaded with."""
        self.values: dict[str, Value] = {}
        """Where the value of each variable is, by node name."""
        self.untrainable: dict[str, None] = {}
        """The variables that TensorFlow 2 marks so. TensorFlow 1 has a collection instead."""
        self.rows: dict[str, tuple[Stored, Stored]] = {}
        """Where the keys and values of each mutable table are."""
        self.opaque: dict[str, str] = {}
        """The op of each node whose state only the model's own restore op can read from its checkpoint."""
        self.assets: dict[str, Asset] = {}
        """The file that each node names."""
        self.initializers: list[str] = []
        """The nodes to run once, after the values are restored."""
        self.state: dict[str, str] = {}
        """For each input that carries state from call to call, the output to feed it next."""
        self.notes: list[str] = []
        """What the verb that made this model has to say about it."""
        self.steps: list[Step] = []
        """What each pass did to make it."""
        self.costs: dict[str, float] = {}
        """The largest error that quantizing caused in each output, where that was measured."""
        self.exported: bytes | None = None
        """The ONNX or LiteRT file that `export` made of it."""
        self.verification: Verification | None = None

    @property
    def graph(self) -> Graph:
        """Its nodes and functions, to read or to edit in place."""
        if self.unread:
            self.read_values()
        return self.outline

    @property
    def inputs(self) -> Ends:
        """Each declared input: a dict from the name that users know it by, to its tensor's name."""
        return self._inputs

    @inputs.setter
    def inputs(self, tensors: Mapping[str, str]) -> None:
        self._inputs = Ends(tensors)

    @property
    def outputs(self) -> Ends:
        """Each declared output, likewise."""
        return self._outputs

    @outputs.setter
    def outputs(self, tensors: Mapping[str, str]) -> None:
        self._outputs = Ends(tensors)

    def read_values(self) -> None:
        """A freeze leaves large values unread, so that writing them needs only one in memory at a time."""
        for node in list(self.unread):
            node.value = self.unread[node].read()
            del self.unread[node]

    def copy(self) -> Model:
        """A model that can be edited apart from this one."""
        copy = Model(self.graph.copy(), self.format, self.path)
        for field in ("inputs", "outputs", "records", "initializers", "state", *_BY_NODE):
            setattr(copy, field, getattr(self, field).copy())
        copy.checkpoint, copy.file, copy.temporary_files = (
            self.checkpoint,
            self.file,
            self.temporary_files,
        )
        return copy

    def tensor(self, name: str, keys: dict[str, str] | None = None) -> Tensor:
        """The tensor that a user means: by a declared input or output, or by its name in the graph."""
        return self.graph.tensor(self.resolve([name], keys)[name])

    def resolve(self, typed: Iterable[str], keys: dict[str, str] | None = None) -> dict[str, str]:
        """From each name as a user typed it to its name in the graph. `keys` are tried first."""
        declared = ChainMap(keys or {}, self.outputs, self.inputs)
        resolved = {
            name: declared.get(name) or declared.get(name.removesuffix(":0")) or name
            for name in typed
        }
        for name in map(names.node_of, resolved.values()):
            if name not in self.graph and name in self.inner_names():
                raise SurgeryError(
                    f"'{name}' lies inside a function. `freeze` inlines calls, though no loop or branch."
                )
            if name not in self.graph:
                known = dict.fromkeys([*declared, *(node.name for node in self.graph)])
                raise not_found("node", name, known, f"'{self.path}'" if self.path else "")
        return resolved

    def inner_names(self) -> set[str]:
        """Those of the nodes in its functions."""
        return {
            proto.name
            for function in self.graph.library.values()
            for proto in function.node_protos()
        }

    def tensors_of(self, name: str) -> tuple[Tensor, ...]:
        """The tensor of a name with a port, or all those of a node."""
        return self.graph[name].outputs if name in self.graph else (self.graph.tensor(name),)

    def likely_inputs(self) -> dict[str, str]:
        """The declared inputs, else the placeholders."""
        found = (
            node.name for node in boundary.placeholders(self.graph) if node.name not in self.assets
        )
        return dict(self.inputs) or _by_own_name(found)

    @property
    def variables(self) -> list[Node]:
        return self.graph.find(op=kinds.VARIABLES)

    def likely_outputs(self) -> dict[str, str]:
        """The declared outputs, else the ends of the computation."""
        return dict(self.outputs) or _by_own_name(
            node.name for node in boundary.likely_outputs(self.graph)
        )

    @property
    def is_trained(self) -> bool:
        """Whether it holds anything that a bare GraphDef would lose."""
        return bool(self.values or self.rows or self.opaque or self.initializers)

    def require_graph(self) -> None:
        if self.checkpoint and not len(self.outline):
            raise SurgeryError(
                f"The checkpoint '{self.path}' has no graph beside it. Give the graph, and this with --checkpoint."
            )

    def files(self) -> list[Path | None]:
        """Those that it was loaded from."""
        stored = self.checkpoint.files if self.checkpoint else []
        return [self.file, *stored, *(asset.path for asset in self.assets.values())]

    def require_readable(self, needed: Iterable[Node]) -> None:
        """Refuses where nodes would lose state that we cannot carry over."""
        for node in (node for node in needed if node.name in self.opaque) if self.opaque else ():
            raise SurgeryError(
                f"Only the model's own saver can restore '{node.name}' ({node.op}), so the result would lose its "
                "state. Cut it off with --inputs, or write a .meta and keep the checkpoint."
            )

    def exposed(self) -> list[str]:
        """The names that are used from outside the graph."""
        return [*self.inputs.values(), *self.outputs.values(), *self.initializers]

    def variable_records(self) -> list[Node]:
        """The nodes that TensorFlow needs to make a tf.Variable of each variable."""
        records = (
            self.records.variables("variables") | self.records.variables("local_variables")
            if self.values
            else {}
        )
        named = (
            name
            for record in records.values()
            for name in (record.initializer_name, record.snapshot_name)
        )
        return list(filter(None, (self.graph.get(names.node_of(name)) for name in named)))

    def exposes(self, node_name: str) -> bool:
        is_end = node_name in self._inputs.keys_by_node or node_name in self._outputs.keys_by_node
        return is_end or node_name in self.initializers

    def is_fed(self, node_name: str) -> bool:
        """Whether a declared input or an asset gives the node another value than the one it computes."""
        return node_name in self.assets or node_name in self._inputs.keys_by_node

    def needed_inputs(self, outputs: Iterable[str]) -> dict[str, str]:
        needed = walks.upstream(map(self.graph.__getitem__, outputs))
        return {
            key: name for key, name in self.likely_inputs().items() if self.graph[name] in needed
        }

    def follow_output(self, old: Tensor, new: Tensor) -> None:
        """An output that was one tensor is now another."""
        for key in self.outputs.keys_by_node.get(old.node.name, ()):
            if names.canonical(self.outputs[key]) == old.reference:
                self.outputs[key] = new.reference

    def absorb(self, other: Model, scope: str) -> None:
        """Takes over what another model holds about the nodes that have moved here."""
        for field in _BY_NODE:
            getattr(self, field).update(getattr(other, field))
        self.initializers += other.initializers
        self.temporary_files = self.temporary_files + other.temporary_files
        self.notes += [f"{scope}: {note}" for note in other.notes]
        self.records.absorb(other.records, scope)
        if other.values:
            self.checkpoint = None  # no one checkpoint holds all the values now

    def forget_missing(self) -> None:
        """Drops what it holds about nodes that are gone, or that have become something else."""
        graph = self.graph

        def still(held: dict[str, Any], ops: frozenset[str] | None = None) -> dict[str, Any]:
            return {
                name: item
                for name, item in held.items()
                if (node := graph.get(name)) and node.op in (ops or [node.op])
            }

        self.values, self.assets = still(self.values, kinds.VARIABLES), still(self.assets)
        self.opaque = {
            name: op
            for name, op in self.opaque.items()
            if getattr(graph.get(name), "op", None) == op
        }
        self.rows = still(self.rows, kinds.TABLES - kinds.IMMUTABLE_TABLES)
        self.initializers = [name for name in self.initializers if name in graph]
        self.inputs, self.outputs = (
            {key: name for key, name in ports.items() if names.node_of(name) in graph}
            for ports in (self.inputs, self.outputs)
        )
        self.records.forget_missing(graph)

    def _repr_svg_(self) -> str | None:
        """A picture, for notebooks. They fall back on the text where Graphviz is missing."""
        try:
            return str(
                import_module("protosurgeon").draw(self).svg
            )  # by name: drawing is a higher layer
        except SurgeryError:
            return None

    def follow(self, renaming: Renaming) -> None:
        self._inputs, self._outputs = (
            _renamed(self._inputs, renaming),
            _renamed(self._outputs, renaming),
        )
        self.initializers = list(map(renaming.node, self.initializers))
        self.state = {
            renaming.node(fed): renaming.node(fetched) for fed, fetched in self.state.items()
        }
        for field in _BY_NODE:
            _rekey(getattr(self, field), renaming)
        self.records.follow(renaming)

    def __repr__(self) -> str:
        return f"<Model of {count(len(self.outline), 'node')}{f' from {self.path}' if self.path else ''}>"


def _by_own_name(tensors: Iterable[str]) -> dict[str, str]:
    return {name: name for name in tensors}


def _renamed(ends: Ends, renaming: Renaming) -> Ends:
    """A signature's key stays; a tensor that is known by its own name takes the new one."""
    if renaming.nodes and not any(name in ends.keys_by_node for name in renaming.nodes):
        return ends
    moved = ((key, name, renaming.reference(name)) for key, name in ends.items())
    return Ends((new if key == old else key, new) for key, old, new in moved)


def _rekey(by_node: dict[str, Any], renaming: Renaming) -> None:
    moved = [name for name in renaming.nodes or by_node if name in by_node]
    by_node.update({renaming.node(name): by_node.pop(name) for name in moved})


def graphs_of(target: Model | Graph) -> list[Graph]:
    """The graph, and the bodies of the functions that it calls."""
    graph = target.graph if isinstance(target, Model) else target
    return [graph, *graph.library.bodies(graph)]
