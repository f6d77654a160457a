"""The nodes that initialize a model once its values are restored, and their resources."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from protosurgeon.graph import names, walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import guessing
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.model.model import Model


@dataclass(eq=False, repr=False)
class InitOps:
    """The initializers that a model declares, as a SavedModel's init op is one."""

    names: list[str] = field(default_factory=list)

    def copy(self) -> InitOps:
        return InitOps(list(self.names))

    def rename(self, renaming: Renaming) -> None:
        self.names = [renaming.node(name) for name in self.names]

    def restrict(self, graph: Graph) -> None:
        self.names = [name for name in self.names if name in graph]

    def absorb(self, other: InitOps, scope: str) -> None:
        self.names += other.names


class Resource(NamedTuple):
    """What two nodes have in common where they stand for one variable or table."""

    kind: str
    """Each kind of resource has names of its own."""
    container: str
    name: str


def resource_of(node: Node) -> Resource:
    if node.op in kinds.TABLES:
        kind = "table"
    elif node.op in kinds.REF_VARIABLES:
        kind = "ref"
    else:
        kind = node.op
    attrs = node.attrs
    return Resource(kind, attrs.get("container", ""), attrs.get("shared_name") or node.name)


def resources(nodes: Collection[Node]) -> set[Resource]:
    """Returns the variables, tables and the like that some nodes make, in their functions too."""
    if not nodes:
        return set()
    library = next(iter(nodes)).graph.library
    in_functions = [node for body in library.bodies(nodes) for node in body]
    return {resource_of(node) for node in (*nodes, *in_functions) if "shared_name" in node.attrs}


def all_initializers(model: Model) -> list[Node]:
    """Returns the declared initializers, and those of local variables and of tables."""
    return [*local_initializers(model), *_declared(model), *table_initializers(model)]


def initializers_for(model: Model, needed: Collection[Node]) -> list[Node]:
    """Returns the initializers of what some nodes need. A group is taken apart into its members."""

    def members(node: Node) -> Iterable[Node]:
        return node.controls if node.op == "NoOp" else ()

    touched = {
        node: resources(walks.upstream([node]))
        for node in walks.reach(all_initializers(model), members)
        if node.op != "NoOp" and node not in needed
    }
    if not touched:
        return []
    wanted = resources(needed)
    # An initializer may read one resource to set up another.
    wanted = wanted.union(*(own for own in touched.values() if own & wanted))
    return [node for node, own in touched.items() if own & wanted]


def local_initializers(model: Model) -> list[Node]:
    """Returns the nodes that give their first value to local variables that no checkpoint holds."""
    found = []
    for name, entry in model.collections.variables("local_variables").items():
        initializer = model.graph.get(names.node_of(entry.initializer_name))
        if initializer and name not in model.store.variables:
            found.append(initializer)
    return found


def table_initializers(model: Model) -> list[Node]:
    """Returns the nodes that fill a table, other than from a checkpoint."""
    run_on_loading = walks.upstream(_declared(model))
    found = []
    for node in model.graph.find(op=kinds.TABLE_INITIALIZERS):
        table = walks.origin(node.inputs[0]).node
        is_restore = walks.origin(node.inputs[1]).node.op in kinds.RESTORES
        keeps_restored_rows = table.name in model.store.tables and node not in run_on_loading
        if not is_restore and not keeps_restored_rows:
            found.append(node)
    return found


def initial_values(model: Model, initializers: Iterable[Node]) -> dict[Node, Tensor]:
    """Returns the variables that loading assigns to after the restore, and what it assigns."""
    assigned = {}
    for node in walks.topological(initializers):
        if node.op in kinds.ASSIGNMENTS:
            variable = walks.origin(node.inputs[0]).node
            assigned[variable] = node.inputs[1]
    return {
        variable: value
        for variable, value in assigned.items()
        if not _is_own_restore(model, walks.origin(value).node)
    }


def _declared(model: Model) -> list[Node]:
    return [model.graph[name] for name in model.initializers]


def _is_own_restore(model: Model, node: Node) -> bool:
    """Tells whether a node reads the model's own checkpoint, unlike a warm start."""
    if node.op not in kinds.RESTORES:
        return False
    file = walks.origin(node.inputs[0])
    is_declared = file.name == model.collections.proto.saver_def.filename_tensor_name
    return is_declared or guessing.is_saver_input(file.node.name)
