"""A model: a graph, and the parts that a GraphDef cannot hold."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.boundary import Boundary
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, NodeLike, TensorLike
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import guessing, liveness
from protosurgeon.model.assets import Assets
from protosurgeon.model.collections import Collections
from protosurgeon.model.initializers import InitOps
from protosurgeon.model.origin import Origin
from protosurgeon.model.package import Package
from protosurgeon.model.part import Part, overwrite
from protosurgeon.model.report import Report, Step
from protosurgeon.model.signatures.interface import Interface, left_out
from protosurgeon.model.signatures.mapping import Signatures
from protosurgeon.model.signatures.signature import Endpoints
from protosurgeon.model.weights.store import Store
from protosurgeon.ops import kinds
from protosurgeon.support.arguments import require
from protosurgeon.support.journal import Undo
from protosurgeon.support.wording import count, listing, not_found

if TYPE_CHECKING:
    from protosurgeon.model.weights.mapping import Weights
    from protosurgeon.targets.quantization.report import QuantizationReport  # noqa: F401
    from protosurgeon.verification.verdicts import Verification  # noqa: F401 (in a quoted type)

FieldType = TypeVar("FieldType")


class _InPart(Generic[FieldType]):
    """An attribute of a model that one of its parts holds, under the same name unless told."""

    def __init__(self, part: str, name: str = "") -> None:
        self._part = part
        self._name = name

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = self._name or name

    @overload
    def __get__(self, model: None, owner: type) -> _InPart[FieldType]: ...

    @overload
    def __get__(self, model: Model, owner: type) -> FieldType: ...

    def __get__(self, model: Model | None, owner: type) -> Any:
        return self if model is None else getattr(getattr(model, self._part), self._name)

    def __set__(self, model: Model, value: FieldType) -> None:
        setattr(getattr(model, self._part), self._name, value)


@dataclass(eq=False, repr=False)
class Model:
    """A graph, with its inputs and outputs, its variables' values, collections and assets."""

    graph: Graph
    """The nodes and functions, to read or to edit in place."""
    origin: Origin = field(default_factory=Origin)
    """The part that holds the `path` and `format` that the model was loaded from."""
    package: Package = field(default_factory=Package)
    """The part that refers to the other files and objects of a SavedModel."""
    interface: Interface = field(default_factory=Interface)
    """The part that holds `inputs`, `outputs`, `signatures` and `state`."""
    store: Store = field(default_factory=Store)
    """The part that says where the values of variables and tables are."""
    collections: Collections = field(default_factory=Collections)
    """The part that holds the MetaGraphDef's collections and saver."""
    assets: Assets = field(default_factory=Assets)
    """The part that holds the asset files, such as vocabularies, by the node that names each."""
    init_ops: InitOps = field(default_factory=InitOps)
    """The part that holds `initializers`."""
    report: Report = field(default_factory=Report)
    """The part that holds `notes`, `steps`, `costs`, `verification` and the like."""

    initializers = _InPart[list[str]]("init_ops", "names")
    """The names of the nodes to run once, after the values are restored."""
    state = _InPart[dict[str, str]]("interface")
    """For each input that carries state from call to call, the output to feed it next."""
    notes = _InPart[list[str]]("report")
    """The notes of the verb that made this model, such as what it guessed or left out."""
    steps = _InPart[list[Step]]("report")
    """What each pass did to make this model."""
    costs = _InPart[dict[str, float]]("report")
    """The largest error that quantizing caused in each output, where that was measured."""
    quantization = _InPart["QuantizationReport | None"]("report")
    """The errors, size and speed of the quantized file that `export` made of this model."""
    exported = _InPart[bytes | None]("report")
    """The ONNX or LiteRT file that `export` made of this model."""
    verification = _InPart["Verification | None"]("report")
    """The comparison of this model with its source, where one was made."""

    def __post_init__(self) -> None:
        self.graph.boundary = _ModelBoundary(self)

    @property
    def inputs(self) -> Endpoints:
        """The declared inputs, as a dict from each signature key to its name in the graph."""
        return self.interface.main.inputs

    @inputs.setter
    def inputs(self, tensors: Mapping[str, TensorLike]) -> None:
        self.interface.main.inputs = tensors

    @property
    def outputs(self) -> Endpoints:
        """The declared outputs, as a dict from each signature key to its name in the graph."""
        return self.interface.main.outputs

    @outputs.setter
    def outputs(self, tensors: Mapping[str, TensorLike]) -> None:
        self.interface.main.outputs = tensors

    @property
    def signatures(self) -> Signatures:
        """A mutable mapping from each key to its `ps.Signature`. It has `rename({old: new})` too.

        `inputs` and `outputs` are those of the signature that was chosen when loading.
        """
        return Signatures(self)

    @property
    def weights(self) -> Weights:
        """A mutable mapping from each weight's name to its array. It has `rename({old: new})` too.

        It holds the variables, a frozen graph's weights, or the keys of a checkpoint alone.
        """
        from protosurgeon.model.weights.mapping import Weights  # Few programs need its imports.

        return Weights(self)

    @property
    def has_graph(self) -> bool:
        """False for a checkpoint or an .npz that was loaded alone, and so has only weights."""
        is_of_values = self.store.checkpoint is not None or self.origin.format == "npz"
        return len(self.graph) > 0 or not is_of_values

    @property
    def variables(self) -> list[Node]:
        """The nodes of the graph's variables."""
        return self.graph.find(op=kinds.VARIABLES)

    @property
    def is_trained(self) -> bool:
        """True where the model holds values or initializers that a bare GraphDef would lose."""
        return bool(self.store.holders() or self.initializers)

    def copy(self) -> Model:
        """Returns a model that can be edited independently of this one."""
        copies: list[Any] = [part.copy() for part in _parts(self)]
        return Model(self.graph.copy(), *copies)

    def find(
        self,
        name: str | re.Pattern[str] | None = None,
        *,
        op: str | Iterable[str] | None = None,
        scope: str | None = None,
        where: Callable[[Node], object] | None = None,
    ) -> list[Node]:
        """Returns the nodes that `graph.find` does, and those inside calls, loops and branches.

        Editing a node of a function changes every call of it. The saver's functions are left out.
        """
        graph = self.graph
        require("op", op, str | Iterable[str] | None)
        require("where", where, Callable[..., object] | None)
        filenames = [node for node in graph if guessing.is_saver_input(node.name)]
        unused = {node.name for node in walks.downstream(filenames)} | {*self.package.duplicates}
        callers = [node for node in graph if node.name not in unused or node.is_exposed]
        ops = op if op is None or isinstance(op, str) else list(op)
        found = []
        for part in (graph, *graph.library.bodies(callers)):
            operations = set(part.operations())
            found += [node for node in part.find(name, op=ops, scope=scope) if node in operations]
        return found if where is None else [node for node in found if where(node)]

    def tensor(self, name: str, keys: dict[str, str] | None = None) -> Tensor:
        """Returns the tensor of a declared input or output, or of a name in the graph."""
        require("name", name, str)
        return self.graph.tensor(self.resolve([name], keys)[name])

    def tensors_of(self, name: str) -> tuple[Tensor, ...]:
        """Returns all the outputs of a node, or the one tensor of a name with a port."""
        require("name", name, NodeLike)
        return self.graph[name].outputs if name in self.graph else (self.graph.tensor(name),)

    def resolve(self, typed: Iterable[str], keys: dict[str, str] | None = None) -> dict[str, str]:
        """Maps each name as a user typed it to its name in the graph. `keys` are tried first."""
        require("typed", typed, Iterable[str])
        require("keys", keys, dict | None)
        declared = ChainMap(keys or {}, self.outputs, self.inputs)
        resolved = {}
        for name in typed:
            resolved[name] = declared.get(name) or declared.get(name.removesuffix(":0")) or name
            self._require_node(names.node_of(resolved[name]), declared)
        return resolved

    def likely_inputs(self) -> dict[str, str]:
        """Returns the declared inputs, or else the placeholders."""
        if self.inputs:
            return dict(self.inputs)
        placeholders = guessing.placeholders(self.graph)
        return {node.name: node.name for node in placeholders if node.name not in self.assets}

    def likely_outputs(self) -> dict[str, str]:
        """Returns the declared outputs, or else the nodes that look like outputs."""
        if self.outputs:
            return dict(self.outputs)
        ends = guessing.likely_outputs(self.graph)
        if self.store.variables or self.package.has_objects:
            inputs = [self.graph[name] for name in self.likely_inputs().values()]
            # Without a signature, the graph of TensorFlow 2 only saves, restores and initializes.
            is_bare = self.package.has_objects and not inputs
            ends = [] if is_bare else guessing.without_weights(ends, self.graph, inputs)
        return {node.name: node.name for node in ends}

    def needed_inputs(self, outputs: Iterable[str]) -> dict[str, str]:
        """Returns those of the likely inputs that some outputs are computed from."""
        require("outputs", outputs, Iterable[NodeLike])
        needed = walks.upstream(self.graph[name] for name in outputs)
        inputs = self.likely_inputs()
        return {key: name for key, name in inputs.items() if self.graph[name] in needed}

    def files(self) -> list[Path]:
        """Returns the files that the model was loaded from."""
        assets = [asset.path for asset in self.assets.values()]
        return [path for path in (self.origin.file, *self.store.files, *assets) if path]

    def restrict(self) -> None:
        """Drops the records of nodes that were removed. Pruning and saving call this."""
        carriers = list(self.state)
        keys = self.interface.other_keys()
        for part in _parts(self):
            part.restrict(self.graph)
        if lost := [name for name in carriers if name not in self.state and name in self.graph]:
            self.notes.append(f"The result no longer carries the state {listing(lost)}.")
        if lost := [key for key in keys if key not in self.interface.by_key]:
            self.notes.append(left_out(lost, "Some of the required nodes were removed."))

    def _require_node(self, name: str, keys: Iterable[str]) -> None:
        if name in self.graph:
            return
        if name in self.graph.library.node_names():
            raise SurgeryError(
                f"'{name}' is inside a function. Run `freeze` first, which inlines function calls, "
                "but not the bodies of loops and conds."
            )
        known = dict.fromkeys([*keys, *self.graph.index.named])
        raise not_found("node", name, known, self.origin.quoted_path)

    def _repr_svg_(self) -> str | None:
        """Returns a picture for notebooks. They fall back on text where Graphviz is missing."""
        draw = import_module("protosurgeon").draw  # by name, since drawing is a higher layer
        try:
            return str(draw(self).svg)
        except SurgeryError:
            return None

    def __repr__(self) -> str:
        source = f" from {self.origin.path}" if self.origin.path else ""
        return f"<Model of {count(len(self.graph), 'node')}{source}>"


def _parts(model: Model) -> list[Part]:
    return [getattr(model, one.name) for one in fields(model) if one.name != "graph"]


class _ModelBoundary(Boundary):
    """Answers a graph's questions from its model's parts, and tells the parts of its edits."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._interface = model.interface

    def input_nodes(self) -> Collection[str]:
        return self._interface.input_nodes()

    def input_named(self, name: str) -> str:
        return self.model.resolve([name], self.model.inputs)[name]

    def outputs(self) -> Collection[str]:
        return self._interface.output_names()

    def main_outputs(self) -> Collection[str]:
        return self.model.outputs.values()

    def outputs_at(self, node_name: str) -> Collection[str]:
        return self._interface.outputs_at(node_name)

    def is_fed(self, node_name: str) -> bool:
        return self._interface.is_input(node_name) or node_name in self.model.assets

    def is_exposed(self, node_name: str) -> bool:
        return self._interface.is_endpoint(node_name) or node_name in self.model.init_ops.names

    def roots(self) -> list[Node]:
        return liveness.endpoints(self.model) if self.outputs() else []

    def narrow_to(self, needed: Collection[Node]) -> list[Node]:
        return liveness.narrow_to(self.model, needed)

    def follow_renaming(self, renaming: Renaming) -> None:
        for part in _parts(self.model):
            part.rename(renaming)

    def follow_replacement(self, old: Tensor, new: Tensor) -> None:
        self._interface.follow_replacement(old, new)

    def follow_pruning(self) -> None:
        self.model.restrict()

    def snapshot(self) -> Undo:
        parts = _parts(self.model)
        copies = [part.copy() for part in parts]
        report = replace(self.model.report, notes=list(self.model.notes))

        def restore() -> None:
            for part, copy in zip(parts, copies, strict=True):
                overwrite(part, copy)
            overwrite(self.model.report, report)  # The copy of a report is empty.

        return restore

    def copy_with(self, graph: Graph) -> Graph:
        return self.model.copy().graph

    def absorb(self, other: Boundary, scope: str) -> None:
        if isinstance(other, _ModelBoundary):
            for ours, theirs in zip(_parts(self.model), _parts(other.model), strict=True):
                ours.absorb(theirs, scope)


def model_of(graph: Graph) -> Model | None:
    """Returns the model that a graph belongs to, or None for a bare graph or a function body."""
    return graph.boundary.model if isinstance(graph.boundary, _ModelBoundary) else None


def graph_of(target: Model | Graph) -> Graph:
    """Returns a model's graph, or the graph itself."""
    require("model", target, Model | Graph)
    return target.graph if isinstance(target, Model) else target


def secure_constants(model: Model) -> None:
    """Reads the constants that would be lost if the checkpoint behind them were deleted."""
    for node in model.graph:
        if node.deferred is not None:
            node.deferred.secure()


def require_graph(model: Model) -> None:
    """Refuses a checkpoint that was loaded without a graph."""
    if not model.has_graph:
        raise SurgeryError(
            f"The checkpoint '{model.origin.path}' has no graph beside it. "
            "Pass the graph as the model, and this checkpoint as --checkpoint."
        )
