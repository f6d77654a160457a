"""The steps that set a model up once its values are restored, and the state that they set up."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from protosurgeon.graph import boundary, names, walks
from protosurgeon.graph.model import Model
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds


def all_steps(model: Model) -> list[Node]:
    declared = map(model.graph.__getitem__, model.initializers)
    return [*local_initializers(model), *declared, *fillers(model)]


def steps_for(model: Model, needed: Collection[Node]) -> list[Node]:
    """The steps that touch what some nodes need. A group is taken apart, since it may hold others."""
    members = walks.reach(all_steps(model), lambda node: node.controls if node.op == "NoOp" else ())
    touched = {
        node: resources(walks.upstream([node]))
        for node in members
        if node.op != "NoOp" and node not in needed
    }
    wanted = resources(needed) if touched else set()
    wanted = wanted.union(*(own for own in touched.values() if own & wanted))
    return [node for node, own in touched.items() if own & wanted]


def local_initializers(model: Model) -> list[Node]:
    """What gives their first value to the local variables that no checkpoint holds."""
    local = model.records.variables("local_variables")
    found = (
        model.graph.get(names.node_of(local[name].initializer_name))
        for name in local
        if name not in model.values
    )
    return [node for node in found if node]


def initial_values(model: Model, steps: Iterable[Node]) -> dict[Node, Tensor]:
    """The variables that loading assigns to after the restore, and what it assigns."""
    values = {}
    for node in (node for node in walks.topological(steps) if node.op in kinds.ASSIGNMENTS):
        variable, value = walks.origin(node.inputs[0]).node, node.inputs[1]
        values[variable] = value
    return {
        variable: value
        for variable, value in values.items()
        if not _is_own_restore(model, walks.origin(value))
    }


def _is_own_restore(model: Model, value: Tensor) -> bool:
    """Any other warm-starts from another checkpoint."""
    if value.node.op not in kinds.RESTORES:
        return False
    file = walks.origin(value.node.inputs[0])
    return file.name == model.records.proto.saver_def.filename_tensor_name or bool(
        boundary.is_saver_input(file.node.name)
    )


def fillers(model: Model) -> list[Node]:
    """The nodes that fill a table, other than from a checkpoint. A restored table keeps its rows unless one is run."""
    run = walks.upstream(map(model.graph.__getitem__, model.initializers))
    return [
        node
        for node in model.graph.find(op=kinds.TABLE_INITIALIZERS)
        if walks.origin(node.inputs[1]).node.op not in kinds.RESTORES
        and (node in run or walks.origin(node.inputs[0]).node.name not in model.rows)
    ]


def resource_of(node: Node) -> tuple[str, ...]:
    """What two nodes have in common where they stand for one variable or table. Each kind has its own names."""
    kind = (
        "table" if node.op in kinds.TABLES else "ref" if node.op in kinds.REF_VARIABLES else node.op
    )
    return kind, node.attrs.get("container", ""), node.attrs.get("shared_name") or node.name


def resources(nodes: Collection[Node]) -> set[tuple[str, ...]]:
    """The variables, tables and the like that some nodes make, themselves or in functions."""
    inner = [
        inner for node in nodes for body in node.graph.library.bodies([node]) for inner in body
    ]
    return {resource_of(node) for node in (*nodes, *inner) if "shared_name" in node.attrs}
