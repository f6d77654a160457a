"""TensorFlow's graph tools, with their own arguments and return values. A script switches by changing its import."""

from __future__ import annotations

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from protosurgeon.api.files import load, save
from protosurgeon.api.job import Job
from protosurgeon.api.optimizing import optimize, transform
from protosurgeon.api.options import Rewriting, assignments, name_list
from protosurgeon.errors import SurgeryError
from protosurgeon.formats import protos, restores
from protosurgeon.graph import tensor_protos, walks
from protosurgeon.model.model import Model
from protosurgeon.model.values import Held
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.passes import identities, inputs
from protosurgeon.runtime.schemas import GraphDef, MetaGraphDef, SaverDef
from protosurgeon.runtime.session import read_variables
from protosurgeon.surgery.freeze.freezing import Choices, freeze
from protosurgeon.surgery.trimming import trim


def freeze_graph(
    input_graph: str,
    input_saver: str,
    input_binary: bool,
    input_checkpoint: str,
    output_node_names: str,
    restore_op_name: str,
    filename_tensor_name: str,
    output_graph: str,
    clear_devices: bool,
    initializer_nodes: str,
    variable_names_whitelist: str = "",
    variable_names_denylist: str = "",
    input_meta_graph: str | None = None,
    input_saved_model_dir: str | None = None,
    saved_model_tags: str = "serve",
    checkpoint_version: int = SaverDef.V2,
    *,
    variable_names_blacklist: str = "",
) -> GraphDef:
    """Formats and versions are told from the files, so `input_binary` and `checkpoint_version` matter to neither."""
    saver = protos.read_as(SaverDef(), Path(input_saver)) if input_saver else None
    return freeze_graph_with_def_protos(
        input_graph, saver, input_checkpoint, output_node_names, restore_op_name, filename_tensor_name, output_graph,
        clear_devices, initializer_nodes, variable_names_whitelist, variable_names_denylist or variable_names_blacklist,
        input_meta_graph, input_saved_model_dir, name_list(saved_model_tags),
    )  # fmt: skip


def freeze_graph_with_def_protos(
    input_graph_def: GraphDef | str | None,
    input_saver_def: SaverDef | None,
    input_checkpoint: str,
    output_node_names: str,
    restore_op_name: str,
    filename_tensor_name: str,
    output_graph: str,
    clear_devices: bool,
    initializer_nodes: str,
    variable_names_whitelist: str = "",
    variable_names_denylist: str = "",
    input_meta_graph_def: MetaGraphDef | str | None = None,
    input_saved_model_dir: str | None = None,
    saved_model_tags: Sequence[str] | None = None,
    checkpoint_version: int = SaverDef.V2,
    *,
    variable_names_blacklist: str = "",
) -> GraphDef:
    source = input_saved_model_dir or input_meta_graph_def or input_graph_def or input_checkpoint
    tags = None if saved_model_tags is None else ",".join(saved_model_tags)
    model = load(source, checkpoint=None if input_saved_model_dir else input_checkpoint, tags=tags)
    if input_saved_model_dir and isinstance(input_graph_def, GraphDef) and model.weights.checkpoint:
        meta = (
            model.collections.proto
        )  # the graph may have been edited, so the folder gives only the rest
        meta.graph_def.CopyFrom(input_graph_def)
        stored, model = model, load(meta, checkpoint=model.weights.checkpoint.prefix)
        model.assets = stored.assets
    if input_saver_def and model.weights.checkpoint:
        model.collections.proto.saver_def.CopyFrom(input_saver_def)
        restores.bind(model, model.weights.checkpoint)
    model.initializers += model.resolve(name_list(initializer_nodes)).values()
    denied = name_list(variable_names_denylist or variable_names_blacklist)
    _freeze(
        model,
        name_list(output_node_names),
        name_list(variable_names_whitelist) or None,
        denied,
        not clear_devices,
    )
    if output_graph:
        save(model, output_graph, format="pb", force=True)
    return model.graph.to_graph_def()


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: GraphDef,
    output_node_names: Sequence[str],
    variable_names_whitelist: Iterable[str] | None = None,
    variable_names_blacklist: Iterable[str] | None = None,
) -> GraphDef:
    """Takes the values from a live session."""
    model = load(input_graph_def)
    needed = walks.upstream(model.graph[name] for name in output_node_names)
    wanted = _chosen(
        [node.name for node in needed if node.op in kinds.VARIABLES],
        variable_names_whitelist,
        variable_names_blacklist,
    )
    for name, value in read_variables(sess, wanted).items():
        dtype = model.graph[name].attrs["dtype"].base
        model.weights.variables[name] = Held(tensor_protos.as_array(value, dtype), dtype)
    _freeze(model, output_node_names, wanted, None, keep_devices=True)
    return model.graph.to_graph_def()


def _chosen(
    variables: Iterable[str], allowed: Iterable[str] | None, denied: Iterable[str] | None
) -> list[str]:
    wanted, unwanted = None if allowed is None else set(allowed), set(denied or ())
    return [
        name for name in variables if (wanted is None or name in wanted) and name not in unwanted
    ]


def _freeze(
    model: Model,
    outputs: Sequence[str],
    allowed: Iterable[str] | None,
    denied: Iterable[str] | None,
    keep_devices: bool,
) -> None:
    """By node names alone, as the originals go. An input pipeline stays, for a later strip_unused to cut."""
    variables = [node.name for node in model.variables]
    kept = set(variables) - set(_chosen(variables, allowed, denied))
    job = Job([model.copy()], {}, Rewriting)
    _declare(model, [], outputs)
    freeze(
        model,
        Choices(
            keep=list(map(glob.escape, sorted(kept))),
            keep_devices=keep_devices,
            keep_pipelines=True,
        ),
    )
    model.weights.read_constants()
    model.weights.variables = {}
    job.finish(model)


def _declare(model: Model, input_names: Iterable[str], output_names: Iterable[str]) -> None:
    model.inputs, model.outputs = {}, {}
    model.inputs, model.outputs = (
        model.resolve(name_list(input_names)),
        model.resolve(name_list(output_names)),
    )
    if not model.outputs:
        raise SurgeryError("Name at least one output node.")


def extract_sub_graph(graph_def: GraphDef, dest_nodes: Sequence[str]) -> GraphDef:
    return strip_unused(graph_def, [], dest_nodes, 1)


def strip_unused(
    input_graph_def: GraphDef | str,
    input_node_names: Sequence[str],
    output_node_names: Sequence[str],
    placeholder_type_enum: int | Sequence[int],
) -> GraphDef:
    """A cut keeps the dtype of its tensor. `placeholder_type_enum` counts only where the graph does not say."""
    job = Job([input_graph_def], {}, Rewriting)
    (model,) = job.load()
    _declare(model, input_node_names, output_node_names)
    enums = (
        [placeholder_type_enum] * len(model.inputs)
        if isinstance(placeholder_type_enum, int)
        else placeholder_type_enum
    )
    cuts = list(map(model.graph.tensor, model.inputs.values()))
    dtypes = {
        tensor: DType.of(enum)
        for tensor, enum in zip(cuts, enums, strict=False)
        if tensor.dtype is None
    }
    inputs.cut(
        cuts,
        [tensor for name in model.outputs.values() for tensor in model.tensors_of(name)],
        dtypes,
    )
    for tensor in cuts:
        inputs.drop_default(tensor)
    trim(model)
    return job.finish(model).graph.to_graph_def()


def remove_training_nodes(
    input_graph: GraphDef, protected_nodes: Sequence[str] | None = None
) -> GraphDef:
    """A node that nothing reads is somebody's output, and stays."""
    job, protected = Job([input_graph], {}, Rewriting), set(protected_nodes or ())
    (model,) = job.load()
    passing = model.graph.find(
        op=identities.PASSING, where=lambda node: node.consumers and node.name not in protected
    )
    identities.splice_out(model.graph, passing)
    return job.finish(model).graph.to_graph_def()


def optimize_for_inference(
    input_graph_def: GraphDef | str,
    input_node_names: Sequence[str],
    output_node_names: Sequence[str],
    placeholder_type_enum: int | Sequence[int],
    toco_compatible: bool = False,
    placeholder_to_const_names: Iterable[str] | None = None,
) -> GraphDef:
    """It emits no fused ops, so every result is `toco_compatible`."""
    model = load(
        strip_unused(input_graph_def, input_node_names, output_node_names, placeholder_type_enum)
    )
    flags = {
        "keras_learning_phase": "false",
        **assignments(placeholder_to_const_names, "placeholder_to_const_names", "flag=False"),
    }
    unfed = model.graph.find(
        op=kinds.PLACEHOLDERS, where=lambda node: node.name not in input_node_names
    )
    values = {
        node.name: value
        for part, value in flags.items()
        for node in unfed
        if part in node.name and node.attrs["dtype"] == "bool"
    }
    return optimize(
        model, inputs=input_node_names, outputs=output_node_names, set=values
    ).graph.to_graph_def()


def TransformGraph(
    input_graph_def: GraphDef | str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    transforms: Sequence[str],
) -> GraphDef:
    return transform(
        input_graph_def, transforms, inputs=inputs, outputs=outputs
    ).graph.to_graph_def()
