"""Does at once what loading a model would do, since a frozen graph has no init op."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import place_of
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import liveness
from protosurgeon.model.initializers import initial_values, resource_of
from protosurgeon.model.model import Model
from protosurgeon.ops import hazards, kinds
from protosurgeon.ops.catalog import record_of
from protosurgeon.support.files import explained
from protosurgeon.surgery.freeze.tables import TABLE_INSERTS, freeze_tables

_VARIABLE_READS = kinds.INITIALIZATION_TESTS | {"ReadVariableOp", "RefSwitch"}
_PASSING_ON = kinds.IDENTITIES | kinds.SWITCHES | {"IdentityN"}
_SETTLED_TABLE_OPS = kinds.TABLE_INITIALIZERS | TABLE_INSERTS | kinds.TABLE_READS
"""Freezing a table has done the work of these, or they leave the table as it is."""


class Settled(NamedTuple):
    """What becomes of the assignments that loading makes to variables."""

    initial_values: dict[Node, Tensor]
    """The variables to freeze that loading assigns to, each with what it assigns."""
    initializers: list[Node]
    """The assignments to the variables that are not frozen, which loading must still run."""


def settle(
    model: Model, initializers: Collection[Node], chosen: Collection[str], keep_pipelines: bool
) -> Settled:
    """Embeds assets and freezes tables, or refuses what only loading can set up."""
    assigned = initial_values(model, initializers)
    if model.assets:
        _resolve_asset_variables(model, assigned)
        _embed_files(model)
    if model.graph.find(op=kinds.TABLES):
        freeze_tables(model, walks.upstream(liveness.endpoints(model)), initializers)

    initial = {variable: value for variable, value in assigned.items() if variable.name in chosen}
    needed = _needed_nodes(model, initial)
    model.store.require_readable(needed)
    if not keep_pipelines:
        _require_no_pipeline(needed)
    _require_no_other_setup(needed, initializers)
    _require_no_asset_path(model, needed)
    _require_none_in_functions(model, needed)

    remaining = []
    if unfrozen := assigned.keys() - initial.keys():
        unfrozen.intersection_update(_needed_nodes(model, assigned))
        remaining = _assignments_to(unfrozen, initializers)
        _require_independent(model, remaining, frozen=initial)
    initial = {variable: value for variable, value in initial.items() if variable in needed}
    for variable, value in initial.items():
        _require_constant(model, variable, value)
    return Settled(initial, remaining)


def _assignments_to(variables: Collection[Node], initializers: Collection[Node]) -> list[Node]:
    assignments = [node for node in walks.topological(initializers) if node.op in kinds.ASSIGNMENTS]
    return [node for node in assignments if walks.origin(node.inputs[0]).node in variables]


def _require_independent(
    model: Model, assignments: Collection[Node], frozen: Collection[Node]
) -> None:
    """Refuses where the remaining assignments need something that loading no longer sets up."""
    for node in walks.upstream(assignments):
        if node in frozen or node.op in kinds.TABLES or node.name in model.assets:
            raise SurgeryError(
                f"A variable that stays unfrozen is initialized from '{node.name}' ({node.op}) "
                "when the model is loaded, and a frozen graph does not initialize that node. Name "
                "the variable in --inputs, or keep the model as a SavedModel."
            )


def _resolve_asset_variables(model: Model, initial: Mapping[Node, Tensor]) -> None:
    """TensorFlow 2 keeps an asset's path in a variable. Its consumers get the path itself."""
    for read in model.graph.find(op="ReadVariableOp"):
        variable = walks.origin(read.inputs[0]).node
        if variable in initial:
            path = walks.origin(initial[variable])
            if path.node.name in model.assets:
                read.unchecked.reset().become("Identity", [path])


def _embed_files(model: Model) -> None:
    """Replaces each ReadFile of an asset by the file's contents."""
    needed = walks.upstream(liveness.endpoints(model))
    for read in [node for node in needed if node.op == "ReadFile"]:
        path_node = walks.origin(read.inputs[0]).node
        if asset := model.assets.get(path_node.name):
            with explained("read", asset.found()):
                read.unchecked.become_constant(asset.found().read_bytes())


def _needed_nodes(model: Model, initial: Mapping[Node, Tensor]) -> Collection[Node]:
    """Returns what the inputs and outputs will need once variables have their initial values."""

    def sources(node: Node) -> list[Node]:
        return [*node.producers, initial[node].node] if node in initial else node.producers

    return walks.reach(liveness.endpoints(model), sources)


def _require_no_pipeline(needed: Collection[Node]) -> None:
    for node in needed:
        if not node.op.startswith(kinds.PIPELINE_ENDS):
            continue
        name = node.name.removesuffix("/uncut")  # its name since some of its ports were cut
        ports = [
            f"{name}:{tensor.port}"
            for tensor in node.outputs
            if any(consumer in needed for consumer in tensor.consumers)
        ]
        raise SurgeryError(
            f"The outputs read the input pipeline at '{name}'. "
            f"Replace it with placeholders: --inputs {','.join(ports)}"
        )


def require_no_python(model: Model) -> None:
    """Refuses a frozen graph that calls Python, since no other process has that function."""
    for node in model.graph:
        for proto in model.graph.library.with_callees([node.header]):
            if record_of(proto.op).effect != "calls Python":
                continue
            place = "" if proto is node.header else f" inside '{node.name}'"
            ports = ",".join(tensor.name for tensor in node.outputs)
            cut = f"replace it with placeholders: --inputs {ports}" if ports else "remove it"
            raise SurgeryError(
                f"'{proto.name}' ({proto.op}){place} calls a Python function that is not in the "
                f"graph, so the result would not run. Write it with TensorFlow's ops, or {cut}."
            )


def _require_no_other_setup(needed: Collection[Node], initializers: Collection[Node]) -> None:
    """Refuses where loading does more to a needed resource than freezing can do in its place."""
    if not initializers:
        return
    needed_resources = {resource_of(node) for node in needed if _is_resource(node)}
    for node in walks.upstream(initializers):
        if node in needed:
            continue
        sources = [walks.origin(tensor).node for tensor in node.inputs]
        resources = [source for source in sources if _is_resource(source)]
        touched = [one for one in resources if resource_of(one) in needed_resources]
        if touched and not _is_settled(node, touched[0]):
            raise SurgeryError(
                f"'{touched[0].name}' is initialized by '{node.name}' ({node.op}) when the model "
                "is loaded, and a frozen graph has no such step. Name the tensors that are read "
                "from it in --inputs, or keep the model as a SavedModel."
            )


def _is_resource(node: Node) -> bool:
    if node.op in kinds.VARIABLES or node.op in kinds.TABLES:
        return True
    if node.header.input or not node.outputs:
        return False
    return node.outputs[0].dtype == "resource"


def _is_settled(node: Node, resource: Node) -> bool:
    """Tells whether a node that loading runs leaves a resource alone, or does as freezing does."""
    if node.op in _PASSING_ON:
        return True
    if resource.op in kinds.TABLES:
        return node.op in _SETTLED_TABLE_OPS
    if resource.op in kinds.VARIABLES:
        return node.op in kinds.ASSIGNMENTS or not _writes_variable(node)
    return False


def writes_state(node: Node) -> bool:
    """Tells whether a node, or any function that it calls, writes a variable or a table."""
    return _writes_variable(node) or not TABLE_INSERTS.isdisjoint(_ops_run_by(node))


def _writes_variable(node: Node) -> bool:
    return any(kinds.writes_variable(op) for op in _ops_run_by(node))


def _ops_run_by(node: Node) -> list[str]:
    return [proto.op for proto in node.graph.library.with_callees([node.header])]


def _require_no_asset_path(model: Model, needed: Collection[Node]) -> None:
    """Refuses where the outputs would still open one of the model's files."""
    for node in needed:
        if node.name not in model.assets or model.interface.outputs_at(node.name):
            continue
        downstream = walks.downstream([node])
        openers = [one for one in downstream if one in needed and _may_open_files(one)]
        if openers or node.op != "Const":
            opener = openers[0] if openers else node
            raise SurgeryError(
                f"The outputs need the file '{model.assets[node.name].name}', "
                f"which '{opener}' opens by its path. Name that node's outputs in --inputs, "
                "or keep the model as a SavedModel."
            )


def _may_open_files(node: Node) -> bool:
    return node.graph.library.is_custom(node.op) or hazards.side_effect(node.header) is not None


def _require_none_in_functions(model: Model, needed: Collection[Node]) -> None:
    """Refuses a variable, or a table's file, inside a function that was not inlined."""
    for function in model.graph.library.reachable_from(node.header for node in needed):
        for proto in function.node_protos():
            if proto.op in kinds.VARIABLES or proto.op in kinds.TEXT_FILE_INITIALIZERS:
                raise SurgeryError(
                    f"Node '{proto.name}' ({proto.op}) lies inside '{function.name}' "
                    "and cannot be frozen."
                )


def _require_constant(model: Model, variable: Node, value: Tensor) -> None:
    """Refuses an initial value that may differ from one load of the model to the next."""
    ancestors = walks.upstream([value.node])
    if variable in ancestors or place_of(value).gates:
        raise SurgeryError(
            f"When the model is loaded, variable '{variable.name}' is assigned in a branch, "
            "from its own value or after another write, and a frozen graph has no such step. "
            "Keep it as a variable with `freeze --keep`."
        )
    effects = model.graph.analyses.effects
    for node in ancestors:
        if node.op in kinds.VARIABLES or node.op in _VARIABLE_READS or node.name in model.assets:
            continue  # the model's files decide it
        if node.op in kinds.PLACEHOLDERS or not effects.is_pure(node.header):
            raise SurgeryError(
                f"Variable '{variable.name}' is initialized from '{node.name}' ({node.op}), "
                "which is not constant, so the checkpoint does not determine its value. "
                "Name it in --inputs, or keep it as a variable with `freeze --keep`."
            )
