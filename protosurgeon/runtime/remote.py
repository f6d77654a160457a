"""Reads and writes addresses such as `gs://bucket/x.pb` through TensorFlow's gfile."""

from __future__ import annotations

import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.checkpoints import SHARD
from protosurgeon.runtime.engine import gist
from protosurgeon.support.paths import is_address
from protosurgeon.support.silence import silenced

Other = TypeVar("Other")


@contextmanager
def fetched(source: str | Other) -> Iterator[str | Other]:
    """Yields a local copy of a remote file, folder or checkpoint. Other sources pass through."""
    if not is_address(source):
        yield source
        return
    parent, name = posixpath.split(source.rstrip("/"))
    with tempfile.TemporaryDirectory(prefix="protosurgeon-") as folder:
        with _gfile("read", source) as gfile:
            files = _files_meant(gfile, parent, name)
            if not files:
                raise SurgeryError(f"There is no model at '{source}'.")
            for file in files:
                copy = Path(folder, file)
                copy.parent.mkdir(parents=True, exist_ok=True)
                gfile.copy(f"{parent}/{file}", str(copy))
        yield str(Path(folder, name))


@contextmanager
def uploading(destination: str) -> Iterator[str]:
    """Yields a local path to write. If the destination is remote, the file is then copied there."""
    if not is_address(destination):
        yield destination
        return
    with tempfile.TemporaryDirectory(prefix="protosurgeon-") as folder:
        draft = str(Path(folder, "draft"))
        yield draft
        with _gfile("write", destination) as gfile:
            gfile.copy(draft, destination, overwrite=True)


def _files_meant(gfile: Any, parent: str, name: str) -> list[str]:
    """Returns the paths, relative to the parent, of a file, a folder's files or a prefix's."""
    address = f"{parent}/{name}"
    if gfile.exists(address) and not gfile.exists(f"{address}.index"):
        return _files_below(gfile, parent, name) if gfile.isdir(address) else [name]
    of_checkpoint = re.compile(rf"{re.escape(name)}(\.index|\.meta|(\.data)?{SHARD})")
    return [entry for entry in gfile.listdir(parent) if of_checkpoint.fullmatch(entry)]


def _files_below(gfile: Any, parent: str, name: str) -> list[str]:
    files = []
    for folder, _, entries in gfile.walk(f"{parent}/{name}"):
        relative = folder.removeprefix(f"{parent}/")
        files += [posixpath.join(relative, entry) for entry in entries]
    # A key in an object store can be any text, and its copy must stay in the temporary folder.
    return [file for file in files if not file.startswith("/") and ".." not in Path(file).parts]


@contextmanager
def _gfile(verb: str, address: str) -> Iterator[Any]:
    with silenced():
        tf = import_module("tensorflow")
        try:
            yield tf.io.gfile
        except (tf.errors.OpError, OSError) as error:
            raise SurgeryError(f"Cannot {verb} '{address}': {gist(error)}.") from error
