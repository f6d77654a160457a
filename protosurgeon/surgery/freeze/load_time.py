"""What a model does when it is loaded, which a frozen graph has no step for."""

from __future__ import annotations

from collections.abc import Collection

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import place_of
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.initializers import resource_of
from protosurgeon.model.model import Model
from protosurgeon.ops import hazards, kinds
from protosurgeon.support.files import explained


def require_constant(model: Model, variable: Node, value: Tensor) -> None:
    effects = model.graph.analyses.effects
    above = walks.upstream([value.node])
    if variable in above or place_of(value).gates:
        raise SurgeryError(
            f"Loading sets variable '{variable.name}' in a branch, from its own value or after another write, and a "
            "frozen graph has no such step. Leave it with `freeze --keep`."
        )
    for node in above:
        is_stored = node.op in kinds.VARIABLES or node.op in _READS or node.name in model.assets
        if not is_stored and (node.op in kinds.PLACEHOLDERS or not effects.is_pure(node.proto)):
            raise SurgeryError(
                f"Variable '{variable.name}' starts from '{node.name}' ({node.op}), which is no constant, "
                "and its checkpoint does not decide it. Name it in --inputs, or leave it with `freeze --keep`."
            )


_READS = ("ReadVariableOp", "VarIsInitializedOp", "IsVariableInitialized", "RefSwitch")


def resolve_asset_variables(model: Model, initial: dict[Node, Tensor]) -> None:
    """TensorFlow 2 keeps an asset's path in a variable. Its readers get the path itself."""
    for read in model.graph.find(op="ReadVariableOp"):
        value = initial.get(walks.origin(read.inputs[0]).node)
        if value and walks.origin(value).node.name in model.assets:
            read.unchecked.reset().become("Identity", [walks.origin(value)])


def embed_files(model: Model, needed: Collection[Node]) -> None:
    for reader in [node for node in needed if node.op == "ReadFile"]:
        if asset := model.assets.get(walks.origin(reader.inputs[0]).node.name):
            with explained("read", asset.found()):
                reader.unchecked.become_constant(asset.found().read_bytes())


def require_no_pipeline(needed: Collection[Node]) -> None:
    for node in needed:
        if node.op.startswith(kinds.PIPELINE_ENDS):
            name = node.name.removesuffix("/uncut")
            read = (
                tensor.port
                for tensor in node.outputs
                if any(reader in needed for reader in tensor.consumers)
            )
            ports = ",".join(f"{name}:{port}" for port in read)
            raise SurgeryError(
                f"The outputs read the input pipeline at '{name}'. Cut it off: --inputs {ports}"
            )


def require_independence(model: Model, needed: Collection[Node], steps: Collection[Node]) -> None:
    """Refuses where the outputs would still need a file, or a step of loading."""
    graph = model.graph
    resources = {resource_of(node) for node in needed if _is_resource(node)} if steps else set()
    for step in walks.upstream(steps):
        sources = [walks.origin(tensor).node for tensor in step.inputs]
        set_up = next(
            (
                source
                for source in sources
                if _is_resource(source) and resource_of(source) in resources
            ),
            None,
        )
        if set_up and step not in needed and not _is_accounted_for(step, set_up):
            raise SurgeryError(
                f"'{set_up.name}' is set up by '{step.name}' ({step.op}) when the model is loaded, and a frozen "
                "graph has no such step. Cut it off with --inputs, or keep the model as a SavedModel."
            )
    for node in needed:
        if node.name in model.assets and node.name not in model.outputs.keys_by_node:
            readers = [
                reader
                for reader in walks.downstream([node])
                if reader in needed and _may_open_files(reader)
            ]
            if readers or node.op != "Const":
                raise SurgeryError(
                    f"The outputs need the file '{model.assets[node.name].name}', which '{(readers or [node])[0]}' "
                    "opens by its path. Cut that off with --inputs, or keep the model as a SavedModel."
                )
    for function in graph.library.reachable_from(node.proto for node in needed):
        for proto in function.node_protos():
            if proto.op in kinds.VARIABLES or proto.op in kinds.TEXT_FILE_INITIALIZERS:
                raise SurgeryError(
                    f"Node '{proto.name}' ({proto.op}) lies inside '{function.name}' and cannot be frozen."
                )


def _is_resource(node: Node) -> bool:
    if node.op in kinds.VARIABLES or node.op in kinds.TABLES:
        return True
    return not node.proto.input and bool(node.outputs) and node.outputs[0].dtype == "resource"


def _is_accounted_for(step: Node, resource: Node) -> bool:
    """Whether a step of loading leaves a resource as it is, or does what freezing has done already."""
    if step.op in kinds.IDENTITIES | kinds.SWITCHES | {"IdentityN"}:
        return True
    if resource.op in kinds.TABLES:
        return step.op in kinds.TABLE_INITIALIZERS or step.op.startswith(
            ("LookupTableFind", "LookupTableSize", "LookupTableInsert")
        )
    if resource.op in kinds.VARIABLES:
        inner = (
            proto.op
            for function in step.graph.library.reachable_from([step.proto])
            for proto in function.node_protos()
        )
        return step.op in kinds.ASSIGNMENTS or not any(
            map(kinds.writes_variable, (step.op, *inner))
        )
    return False


def _may_open_files(node: Node) -> bool:
    return node.graph.library.is_custom(node.op) or hazards.side_effect(node.proto) is not None
