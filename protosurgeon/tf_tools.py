"""TensorFlow's graph tools, with their own arguments and return values.

A script switches to them by changing its import. Paths may be addresses that gfile can open.
"""

from __future__ import annotations

import glob
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from protosurgeon.api.edits.optimize import optimize
from protosurgeon.api.edits.save import save
from protosurgeon.api.edits.transform import transform
from protosurgeon.api.options.parsing import assignments, name_list
from protosurgeon.api.queries.load import load
from protosurgeon.api.results import require_sound
from protosurgeon.api.sources import Sources
from protosurgeon.errors import SurgeryError
from protosurgeon.formats import protos, restores
from protosurgeon.formats.loading import How, Source
from protosurgeon.graph import tensor_protos, walks
from protosurgeon.model.model import Model
from protosurgeon.model.values import Held
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.passes import identities
from protosurgeon.passes import inputs as feeding
from protosurgeon.runtime.remote import fetched, uploading
from protosurgeon.runtime.schemas import GraphDef, MetaGraphDef, SaverDef
from protosurgeon.runtime.session import read_variables
from protosurgeon.surgery.endpoints import output_tensors
from protosurgeon.surgery.freeze.freezing import Choices, freeze
from protosurgeon.surgery.freeze.load_time import require_no_python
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
    """Freezes a model's files. Their formats and versions are detected, whatever is passed."""
    return freeze_graph_with_def_protos(
        input_graph_def=input_graph,
        input_saver_def=_read_saver(input_saver) if input_saver else None,
        input_checkpoint=input_checkpoint,
        output_node_names=output_node_names,
        restore_op_name=restore_op_name,
        filename_tensor_name=filename_tensor_name,
        output_graph=output_graph,
        clear_devices=clear_devices,
        initializer_nodes=initializer_nodes,
        variable_names_whitelist=variable_names_whitelist,
        variable_names_denylist=variable_names_denylist,
        input_meta_graph_def=input_meta_graph,
        input_saved_model_dir=input_saved_model_dir,
        saved_model_tags=name_list(saved_model_tags),
        variable_names_blacklist=variable_names_blacklist,
    )


def _read_saver(path: str) -> SaverDef:
    with fetched(path) as local:
        return protos.read_as(SaverDef(), Path(local))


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
    """Freezes a graph with the values of a checkpoint or a SavedModel."""
    with ExitStack() as copies:
        if input_saved_model_dir:
            folder = copies.enter_context(fetched(input_saved_model_dir))
            model = _load_saved_model(folder, saved_model_tags, input_graph_def)
        else:
            prefix = copies.enter_context(fetched(input_checkpoint))
            graph = copies.enter_context(fetched(input_meta_graph_def or input_graph_def))
            model = load(graph or prefix, checkpoint=prefix)
        if input_saver_def and model.store.checkpoint:
            model.collections.proto.saver_def.CopyFrom(input_saver_def)
            restores.bind(model, model.store.checkpoint)
        model.initializers += model.resolve(name_list(initializer_nodes)).values()

        chosen = _chosen(
            [node.name for node in model.variables],
            allowed=name_list(variable_names_whitelist) or None,
            denied=name_list(variable_names_denylist or variable_names_blacklist),
        )
        _freeze(model, name_list(output_node_names), chosen, keep_devices=not clear_devices)
    require_no_python(model)
    if output_graph:
        with uploading(output_graph) as local:
            save(model, local, format="pb", force=True)
    return model.graph.to_graph_def()


def _load_saved_model(
    folder: str, tags: Sequence[str] | None, graph_def: GraphDef | str | None
) -> Model:
    """Opens a SavedModel. A GraphDef, which may have been edited, takes the place of its graph."""
    stored = load(folder, tags=tags)
    checkpoint = stored.store.checkpoint
    if not (checkpoint and isinstance(graph_def, GraphDef)):
        return stored
    meta_graph = stored.collections.proto
    meta_graph.graph_def.CopyFrom(graph_def)
    model = load(meta_graph, checkpoint=checkpoint.prefix)
    model.assets = stored.assets
    return model


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: GraphDef,
    output_node_names: Sequence[str],
    variable_names_whitelist: Iterable[str] | None = None,
    variable_names_blacklist: Iterable[str] | None = None,
) -> GraphDef:
    """Freezes with the values in a live session. A PyFunc stays, and runs in this process."""
    model = load(input_graph_def)
    needed = walks.upstream(model.graph[name] for name in output_node_names)
    chosen = _chosen(
        [node.name for node in needed if node.op in kinds.VARIABLES],
        allowed=variable_names_whitelist,
        denied=variable_names_blacklist,
    )
    for name, value in read_variables(sess, chosen).items():
        dtype = model.graph[name].attrs["dtype"].base
        model.store.variables[name] = Held(tensor_protos.as_array(value, dtype), dtype)
    _freeze(model, output_node_names, chosen, keep_devices=True)
    return model.graph.to_graph_def()


def _chosen(
    variables: Sequence[str], allowed: Iterable[str] | None, denied: Iterable[str] | None
) -> list[str]:
    wanted = set(variables if allowed is None else allowed) - set(denied or ())
    return [name for name in variables if name in wanted]


def _freeze(
    model: Model, outputs: Sequence[str], chosen: Iterable[str], keep_devices: bool
) -> None:
    """Freezes the chosen variables. An input pipeline stays, for `strip_unused` to cut later."""
    source = model.copy()
    kept = {node.name for node in model.variables} - set(chosen)
    globs = [glob.escape(name) for name in sorted(kept)]
    _declare(model, [], outputs)
    freeze(model, Choices(keep=globs, keep_devices=keep_devices, keep_pipelines=True))
    model.store.variables = {}
    _require_sound(model, source)


def _declare(model: Model, input_names: Iterable[str], output_names: Iterable[str]) -> None:
    """Declares inputs and outputs by node names alone, since the originals know no signature."""
    model.interface.drop(model.signatures)
    model.inputs = {}
    model.outputs = {}
    model.inputs = model.resolve(name_list(input_names))
    model.outputs = model.resolve(name_list(output_names))
    if not model.outputs:
        raise SurgeryError("Name at least one output node.")


def _sources(source: Source) -> Sources:
    return Sources([source], [How()])


def _require_sound(result: Model, source: Source) -> None:
    require_sound(result, _sources(source))


def extract_sub_graph(graph_def: GraphDef, dest_nodes: Sequence[str]) -> GraphDef:
    """Returns the subgraph that `dest_nodes` depend on."""
    return strip_unused(graph_def, [], dest_nodes, placeholder_type_enum=[])


def strip_unused(
    input_graph_def: GraphDef | str,
    input_node_names: Sequence[str],
    output_node_names: Sequence[str],
    placeholder_type_enum: int | Sequence[int],
) -> GraphDef:
    """Cuts a graph at its inputs. The given dtypes are used only where the graph has none."""
    with fetched(input_graph_def) as local:
        return _strip(local, input_node_names, output_node_names, placeholder_type_enum)


def _strip(
    source: GraphDef | str,
    input_node_names: Sequence[str],
    output_node_names: Sequence[str],
    placeholder_type_enum: int | Sequence[int],
) -> GraphDef:
    (model,) = _sources(source).load()
    _declare(model, input_node_names, output_node_names)
    cuts = [model.graph.tensor(name) for name in model.inputs.values()]
    if isinstance(placeholder_type_enum, int):
        enums = dict.fromkeys(cuts, placeholder_type_enum)
    else:
        enums = dict(zip(cuts, placeholder_type_enum, strict=False))
    dtypes = {tensor: DType.of(enum) for tensor, enum in enums.items() if tensor.dtype is None}
    feeding.cut(cuts, output_tensors(model), dtypes)
    for tensor in cuts:
        feeding.drop_default(tensor)
    trim(model)
    _require_sound(model, source)
    return model.graph.to_graph_def()


def remove_training_nodes(
    input_graph: GraphDef, protected_nodes: Sequence[str] | None = None
) -> GraphDef:
    """Removes Identity, CheckNumerics and the like. One without consumers is kept as an output."""
    (model,) = _sources(input_graph).load()
    protected = set(protected_nodes or ())
    passing = model.graph.find(op=identities.PASSING)
    removable = [node for node in passing if node.has_consumers and node.name not in protected]
    identities.splice_out(model.graph, removable)
    _require_sound(model, input_graph)
    return model.graph.to_graph_def()


def optimize_for_inference(
    input_graph_def: GraphDef | str,
    input_node_names: Sequence[str],
    output_node_names: Sequence[str],
    placeholder_type_enum: int | Sequence[int],
    toco_compatible: bool = False,
    placeholder_to_const_names: Iterable[str] | None = None,
) -> GraphDef:
    """Strips and optimizes a graph. It emits no fused ops, so any result is `toco_compatible`."""
    stripped = strip_unused(
        input_graph_def, input_node_names, output_node_names, placeholder_type_enum
    )
    model = load(stripped)
    flags = {"keras_learning_phase": "false"}
    flags |= assignments(placeholder_to_const_names, "placeholder_to_const_names", "flag=False")
    unfed_flags = [
        node.name
        for node in model.graph.find(op=kinds.PLACEHOLDERS)
        if node.name not in input_node_names and node.attrs["dtype"] == "bool"
    ]
    values = {name: value for part, value in flags.items() for name in unfed_flags if part in name}
    optimized = optimize(model, inputs=input_node_names, outputs=output_node_names, set=values)
    return optimized.graph.to_graph_def()


def TransformGraph(
    input_graph_def: GraphDef | str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    transforms: Sequence[str],
) -> GraphDef:
    """Runs the transforms of the Graph Transform Tool."""
    with fetched(input_graph_def) as local:
        transformed = transform(local, transforms, inputs=inputs, outputs=outputs)
        return transformed.graph.to_graph_def()
