"""Loads the weights that --checkpoint names into a Keras model."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.checkpoints import Checkpoint
from protosurgeon.runtime.engine import gist
from protosurgeon.runtime.keras_loading import files
from protosurgeon.support.wording import listing


def load_weights(model: Any, path: Path, part: str | None, folder: Path) -> None:
    """Loads a Keras file, or the checkpoint with that prefix. `part` names an object in that."""
    if not path.is_file():
        _restore(model, Checkpoint(path), part)
        return
    copy = files.copy_weights(path, folder)
    try:
        model.load_weights(str(copy))
    except ValueError as error:
        raise SurgeryError(
            f"the weights in '{path}' do not fit it ({gist(error)}). "
            "Name the model's own weights with --checkpoint"
        ) from error


def _restore(model: Any, checkpoint: Checkpoint, part: str | None) -> None:
    """Restores the model from the checkpoint's root, or from the only object there that fits."""
    if part is not None:
        candidates = [part]
    elif _try_restoring(model, checkpoint, ""):
        return
    else:
        children = {key.partition("/")[0] for key in checkpoint.entries if "/" in key}
        candidates = sorted(children - {"save_counter"})  # That is the Checkpoint's own.
    fitting = [path for path in candidates if _try_restoring(model, checkpoint, path)]
    if not fitting:
        raise SurgeryError(
            f"the checkpoint '{checkpoint.prefix}' does not hold its weights. "
            "Name the model's own checkpoint with --checkpoint"
        )
    if len(fitting) > 1:
        raise SurgeryError(
            f"it matches several objects in the checkpoint: {listing(fitting)}. "
            f"Name one, as in --checkpoint '{checkpoint.prefix}#{fitting[0]}'"
        )
    _try_restoring(model, checkpoint, fitting[0])  # A later try may have replaced some values.


def _try_restoring(model: Any, checkpoint: Checkpoint, path: str) -> bool:
    """Restores from the object at a path, and tells whether that gave every weight a value."""
    tf = import_module("tensorflow")
    root = model
    for name in reversed(path.split("/") if path else []):
        root = tf.train.Checkpoint(**{name: root})
    reader = root if path else tf.train.Checkpoint(root=model)
    with suppress(AssertionError, ValueError):
        reader.read(checkpoint.pattern).expect_partial().assert_existing_objects_matched()
        return True
    return False
