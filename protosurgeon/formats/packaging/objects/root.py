"""Writes the object graph of an edited model, in which every function computes the new model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy

from protosurgeon.formats.packaging.objects import attributes, functions, gradients
from protosurgeon.formats.packaging.objects.builder import ROOT, Builder
from protosurgeon.formats.packaging.objects.entry_points import add_entry_points
from protosurgeon.formats.packaging.objects.resources import (
    TABLE_ATTRIBUTE,
    TABLE_SUFFIXES,
    Captured,
)
from protosurgeon.formats.restores import VARIABLE_ATTRIBUTE, Address, checkpoint_key, object_paths
from protosurgeon.formats.saver import Saved
from protosurgeon.graph import tensor_protos, walks
from protosurgeon.graph.node import Node
from protosurgeon.model.initializers import all_initializers
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.infos import tensors_of
from protosurgeon.model.values import Held, Value
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.checkpoints import OBJECT_GRAPH
from protosurgeon.runtime.schemas import SavedObjectGraph, TrackableObjectGraph
from protosurgeon.support.wording import listing

_NOT_IN_FUNCTIONS = kinds.SWITCHES | kinds.MERGES | kinds.ENTERS | kinds.REF_VARIABLES


def replace_object_graph(
    model: Model, saved: list[Saved]
) -> tuple[list[Saved], dict[Address, Value]]:
    """Returns the tensors under their objects' keys, and what else the checkpoint needs."""
    meta = model.collections.proto
    source = deepcopy(meta.object_graph_def)
    meta.ClearField("object_graph_def")
    meta.meta_info_def.ClearField("function_aliases")
    gradient_functions = gradients.keep_self_contained(model.graph.library, source)
    if obstacle := _obstacle(model, saved):
        model.notes.append(
            f"Left out the object graph, since {obstacle}. "
            "The loaded model has `signatures` and `variables`, and no other attributes."
        )
        return saved, {}

    builder = Builder(model.graph.library)
    for name in gradient_functions:
        builder.proto.concrete_functions[name].CopyFrom(source.concrete_functions[name])
    captured = Captured(builder, model)
    owners = _add_owners(captured, model, saved)
    former = _former_objects(model, source, owners)
    attributes.copy_attributes(builder, source, former)
    lost = add_entry_points(builder, model, source)
    captured.add_initializer()
    captured.bind_captures()
    _list_variables(builder, source, owners, former)
    reachable = object_paths(builder.proto.nodes)
    others = dict.fromkeys([*owners.values(), *captured.tracked])
    if unreachable := [index for index in others if index not in reachable]:
        builder.attach(ROOT, {attributes.CAPTURES: builder.add_list(unreachable)})

    meta.object_graph_def.CopyFrom(builder.proto)
    _note_losses(model, lost, has_variables=bool(owners))
    return _key_by_objects(builder.proto, saved, owners)


def _obstacle(model: Model, saved: Sequence[Saved]) -> str | None:
    """Returns why functions cannot express the model, as where it has parts of TensorFlow 1."""
    graph = model.graph
    nodes = [*walks.upstream(all_initializers(model)), *(tensor.owner for tensor in saved)]
    for key in model.signatures:
        described = model.collections.proto.signature_def[key]
        inputs = tensors_of(described.inputs)
        outputs = tensors_of(described.outputs).values()
        if inputs.keys() != described.inputs.keys():
            return f"the signature '{key}' has a sparse or ragged input"
        if not outputs or not all(model.tensors_of(name) for name in outputs):
            return f"the signature '{key}' has an output that is not a tensor"
        fed = {graph.tensor(name) for name in inputs.values()}
        nodes += functions.needed_nodes([graph.tensor(name) for name in outputs], fed)
    for node in nodes:
        if not _fits_in_function(node):
            return f"a tf.function cannot contain '{node.name}' ({node.op})"
    for tensor in saved:
        if tensor.address.slice_spec:
            return f"'{tensor.owner.name}' is part of a partitioned variable"
    return None


def _fits_in_function(node: Node) -> bool:
    if node.facts is None or node.ports is None or node.op in _NOT_IN_FUNCTIONS:
        return False
    has_references = any(tensor.dtype and tensor.dtype.is_ref for tensor in node.outputs)
    return node.facts.refused_from is None and not has_references


def _add_owners(captured: Captured, model: Model, saved: Sequence[Saved]) -> dict[Node, int]:
    """Adds the variables and tables that the checkpoint holds, and returns their objects."""
    trainable = model.collections.variables("trainable_variables")
    owners = {}
    for node in dict.fromkeys(tensor.owner for tensor in saved):
        if node.op in kinds.VARIABLES:
            owners[node] = captured.add_variable(node, node.name in trainable)
        else:
            owners[node] = captured.add_saved_table(node)
    return owners


def _former_objects(
    model: Model, source: SavedObjectGraph, owners: Mapping[Node, int]
) -> dict[int, int]:
    """Maps each of the source's variables that remains to its new object."""
    by_key = {model.package.keys.get(node.name): index for node, index in owners.items()}
    keys = {
        index: checkpoint_key(path, VARIABLE_ATTRIBUTE)
        for index, path in object_paths(source.nodes).items()
    }
    return {index: by_key[key] for index, key in keys.items() if key in by_key}


def _list_variables(
    builder: Builder,
    source: SavedObjectGraph,
    owners: Mapping[Node, int],
    former: Mapping[int, int],
) -> None:
    """Gives the root its lists of variables. Where the source had one, its order stays."""
    objects = builder.proto.nodes
    variables = [index for index in owners.values() if objects[index].HasField("variable")]
    listed = attributes.listed_variables(source)
    if listed is not None:
        # What the source's list left out, such as an optimizer's slots, stays out unless used.
        traces = builder.proto.concrete_functions.values()
        used = {index for trace in traces for index in trace.bound_inputs}
        kept = [former[index] for index in listed if index in former]
        variables = list(dict.fromkeys([*kept, *(one for one in variables if one in used)]))
    trainable = [index for index in variables if objects[index].variable.trainable]
    untrainable = [index for index in variables if not objects[index].variable.trainable]
    lists = [builder.add_list(items) for items in (variables, trainable, untrainable)]
    builder.attach(ROOT, dict(zip(attributes.VARIABLE_LISTS, lists, strict=True)))


def _note_losses(model: Model, lost: Sequence[str], has_variables: bool) -> None:
    if lost:
        model.notes.append(
            f"Left out the concrete functions of {listing(lost, most=12)} that belong to no "
            "signature, since they would still compute the unedited model."
        )
    custom = gradients.nodes_without_gradient(model.graph.library)
    if custom and has_variables:
        model.notes.append(
            f"Left out the custom gradient of {listing(custom, most=3)}, "
            "so gradients cannot flow through those nodes."
        )


def _key_by_objects(
    objects: SavedObjectGraph, saved: Sequence[Saved], owners: Mapping[Node, int]
) -> tuple[list[Saved], dict[Address, Value]]:
    """Files each tensor under its object's path, and lists the objects in the checkpoint."""
    paths = object_paths(objects.nodes)
    trackables = TrackableObjectGraph()
    for one in objects.nodes:
        trackables.nodes.add(children=one.children)
    keys: dict[Node, list[str]] = {}
    for node, index in owners.items():
        is_variable = node.op in kinds.VARIABLES
        attribute = VARIABLE_ATTRIBUTE if is_variable else TABLE_ATTRIBUTE
        key = checkpoint_key(paths[index], attribute)
        trackables.nodes[index].attributes.add(
            name=attribute, full_name=node.name, checkpoint_key=key
        )
        keys[node] = [key] if is_variable else [key + suffix for suffix in TABLE_SUFFIXES]
    keyed = [tensor._replace(address=Address(keys[tensor.owner].pop(0))) for tensor in saved]

    string = DType.of("string")
    serialized = tensor_protos.as_array(trackables.SerializeToString(deterministic=True), string)
    return keyed, {Address(OBJECT_GRAPH): Held(serialized, string)}
