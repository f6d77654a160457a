"""Writes a checkpoint with its .meta, or the .meta alone."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import BinaryIO

from protosurgeon.formats import assets, metagraph, saver, wire
from protosurgeon.formats.checkpoint import STATE_FILE
from protosurgeon.formats.packaging import loose, meta_graph, signature_defs, variables
from protosurgeon.model.model import Model


def write_meta(model: Model, file: BinaryIO) -> None:
    """Writes the structure alone, and uses the model up.

    Its saver still fits the checkpoint that the model came with.
    """
    saved = saver.tensors_to_save(model, keep_keys=model.store.checkpoint is not None)
    if saved and not model.collections.proto.HasField("saver_def"):
        saver.add_saver(model, saved)
    _write_meta_graph(model, file)


def write_checkpoint(model: Model, draft: Path, target: Path, name: str) -> None:
    """Writes into a draft folder, which is to become the target, and uses the model up."""
    saved = variables.gather(model)
    if saved:
        saver.add_saver(model, saved)
    for node, file_name in assets.copy_into(model, draft).items():
        final_path = target.absolute() / assets.FOLDER / file_name
        model.graph[node].unchecked.become_constant(os.fsencode(final_path))
    with (draft / f"{name}.meta").open("wb") as file:
        _write_meta_graph(model, file)
    if saved:
        variables.write(draft / name, variables.by_address(saved))
        _write_state(draft, name)


def write_without_graph(model: Model, draft: Path, name: str) -> list[str]:
    """Writes a checkpoint that was loaded alone, and returns notes on what has been lost."""
    notes = loose.write(model.store, draft / name)
    _write_state(draft, name)
    return notes


def _write_state(folder: Path, name: str) -> None:
    quoted = json.dumps(name, ensure_ascii=False)
    state = f"model_checkpoint_path: {quoted}\nall_model_checkpoint_paths: {quoted}\n"
    (folder / STATE_FILE).write_text(state, "utf-8")


def _write_meta_graph(model: Model, file: BinaryIO) -> None:
    model.collections.proto.ClearField("object_graph_def")
    model.collections.set_names(metagraph.TABLE_INITIALIZERS, model.initializers)
    if model.outputs:
        signature_defs.name_main_signature(model)
    signature_defs.store(model)
    wire.write(meta_graph.serialize(model), file)
