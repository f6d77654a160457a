"""Makes a model of a MetaGraphDef: its signature, initialisers and assets."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import collections
from protosurgeon.model.assets import Asset
from protosurgeon.model.collections import Collections
from protosurgeon.model.model import Model
from protosurgeon.model.origin import Origin
from protosurgeon.model.signature import tensors_of
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import Op, registered
from protosurgeon.runtime.schemas import MetaGraphDef, OpDef
from protosurgeon.support.paths import stays_in
from protosurgeon.support.wording import not_found

DEFAULT_SIGNATURE = "serving_default"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def model_of(meta: MetaGraphDef, format: str, path: Path | None) -> Model:
    """Takes the proto over."""
    graph_def = meta.graph_def
    meta.ClearField("graph_def")
    model = Model(Graph(graph_def), Origin(format, path))
    library = model.graph.library
    library.declared = {
        op.name: Op(op) for op in meta.meta_info_def.stripped_op_list.op if _is_news(op)
    }
    model.collections = Collections(meta)
    if meta.HasField("object_graph_def"):
        _name_tables(model.graph)
    model.initializers = [
        name for name in map(names.node_of, _init_ops(model.collections)) if name in model.graph
    ]
    return model


def _is_news(op: OpDef) -> bool:
    """Tells whether an op is a custom one, or has attrs from a newer TensorFlow than ours."""
    ours = registered(op.name)
    return ours is None or any(attr.name not in ours.attrs for attr in op.attr)


def _name_tables(graph: Graph) -> None:
    """TensorFlow 2 makes an anonymous table once, on loading. Run as a graph, it would be a new one every time."""
    for node in graph.find(op=[f"Anonymous{op.removesuffix('V2')}" for op in kinds.TABLES]):
        with node.unchecked.editing() as proto:
            proto.op = f"{node.op.removeprefix('Anonymous')}V2"
        node.attrs["shared_name"] = node.name


def _init_ops(stored: Collections) -> list[str]:
    """TensorFlow's loaders run only the first kind that is there."""
    if signature := stored.proto.signature_def.get(collections.INIT_SIGNATURE):
        return list(tensors_of(signature.outputs).values())
    return next(filter(None, map(stored.names, (*INIT_COLLECTIONS, "table_initializer"))), [])


def choose_signature(model: Model, key: str | None) -> None:
    """Declares the inputs and outputs of a signature: by default the only one, or that for serving."""
    signatures = model.collections.signatures
    if key is not None and key not in signatures:
        raise not_found(
            "signature", key, signatures, f"'{model.origin.path}'" if model.origin.path else ""
        )
    key = key or (next(iter(signatures)) if len(signatures) == 1 else DEFAULT_SIGNATURE)
    if key in signatures:
        model.inputs = tensors_of(signatures[key].inputs)
        model.outputs = tensors_of(signatures[key].outputs)


def find_assets(model: Model, home: Path | None, named: Path | None) -> None:
    """Finds the declared assets, and the files of vocabularies, in the named folder or the model's own."""
    stored = {
        names.node_of(asset.tensor_info.name): asset.filename
        for asset in model.collections.asset_files()
    }
    stored |= {node: asset.name for node, asset in model.assets.items()}
    for reader in model.graph.find(op=kinds.TEXT_FILE_INITIALIZERS | {"ReadFile"}):
        with suppress(SurgeryError):  # a broken graph must still open
            for node in (
                source for tensor in reader.inputs[-1:] for source in _sources_of_path(tensor)
            ):
                if node.op == "Const" and node.output.dtype == "string" and node.value.size == 1:
                    stored.setdefault(node.name, node.value.item().decode(errors="surrogateescape"))
    for name, file in stored.items():
        if name in model.graph and (
            (path := _locate(file, home, named)) or name not in model.assets
        ):
            model.assets[name] = Asset(file, path)
    # From here on the model keeps these, and writes them anew.
    model.collections.proto.ClearField("asset_file_def")
    model.collections.set_names(collections.ASSETS, [])


def _sources_of_path(tensor: Tensor) -> list[Node]:
    """TensorFlow 2 passes it through a variable."""
    node = walks.origin(tensor).node
    if node.op != "ReadVariableOp":
        return [node]
    writes = (
        reader
        for reader in walks.origin(node.inputs[0]).consumers
        if reader.op == "AssignVariableOp"
    )
    return [walks.origin(write.inputs[-1]).node for write in writes]


def _locate(stored: str, home: Path | None, named: Path | None) -> Path | None:
    """By the longest end of the stored path that leads to a file. Only in the named folder may a link lead out."""
    parts = [
        part
        for part in PureWindowsPath(stored).parts
        if part != ".." and not PureWindowsPath(part).anchor
    ]
    for folder in filter(None, (named, home and home / "assets", home)):
        for path in (folder.joinpath(*parts[start:]) for start in range(len(parts))):
            # Unlike Path.is_file, this takes a name that is too long for one that is absent.
            is_file = os.path.isfile(path)  # noqa: PTH113
            if is_file and (folder is named or (home and stays_in(path, home))):
                return path.absolute()
    return None
