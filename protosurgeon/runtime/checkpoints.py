"""Reads and writes the tensors of checkpoints, through TensorFlow."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.engine import aligned, gist, quiet, tensorflow, unoptimized
from protosurgeon.runtime.schemas import DataType, GraphDef, TrackableObjectGraph
from protosurgeon.runtime.standin import without_starting_tensorflow
from protosurgeon.support import file_kinds
from protosurgeon.support.files import explained
from protosurgeon.support.paths import stays_in

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
SHARD = r"-\d{5}-of-\d{5}"

_HUGE_BYTES = 2**27


class Entry(NamedTuple):
    dtype: int
    shape: tuple[int, ...]


class Checkpoint:
    """The files that share a prefix. Nothing is opened before it is needed."""

    def __init__(self, prefix: Path, home: Path | None = None) -> None:
        """`home` is a folder that none of the files may lead out of."""
        self.prefix, self._home = prefix.absolute(), home
        self._last_read: tuple[str, Any] = ("", None)
        self._orphans: dict[str, list[str]] = {}

    @cached_property
    def files(self) -> list[Path]:
        own = re.compile(rf"{re.escape(self.prefix.name)}(\.index|(\.data)?{SHARD})?").fullmatch
        return sorted(
            path for path in self.prefix.parent.glob("*") if own(path.name) and path.is_file()
        )

    @property
    def is_v1(self) -> bool:
        return Path(f"{self.prefix}.index") not in self.files

    @cached_property
    def pattern(self) -> str:
        """What to hand TensorFlow, which takes a path for a glob. Links give it one without special characters."""
        prefix = self.prefix
        if re.search(r"[][*?\\]", prefix.as_posix()):
            self._links = tempfile.TemporaryDirectory(prefix="protosurgeon-")
            prefix = Path(self._links.name, "model")
            for path in self.files:
                Path(f"{prefix}{path.name.removeprefix(self.prefix.name)}").symlink_to(path)
        is_sharded_v1 = self.is_v1 and self.prefix not in self.files
        return f"{prefix}-?????-of-{self.files[0].name[-5:]}" if is_sharded_v1 else str(prefix)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        with self._reading():
            shapes, dtypes = (
                self._reader.get_variable_to_shape_map(),
                self._reader.get_variable_to_dtype_map(),
            )
        return {
            key: Entry(dtypes[key].as_datatype_enum, tuple(shapes[key])) for key in sorted(shapes)
        }

    @cached_property
    def keys_by_name(self) -> dict[str, str]:
        """From the object graph of a TensorFlow 2 checkpoint: the key of each variable name that is unique."""
        stored = self.read(OBJECT_GRAPH) if OBJECT_GRAPH in self.entries else b""
        keys: dict[str, set[str]] = {}
        for node in TrackableObjectGraph.FromString(stored).nodes:
            for attribute in node.attributes:
                keys.setdefault(attribute.full_name, set()).add(attribute.checkpoint_key)
        return {name: own.pop() for name, own in keys.items() if len(own) == 1}

    def orphans(self, suffix: str) -> list[str]:
        """The keys with a suffix, whose stem is no key."""
        if suffix not in self._orphans:
            stems = {key.removesuffix(suffix) for key in self.entries if key.endswith(suffix)}
            self._orphans[suffix] = [stem + suffix for stem in sorted(stems - self.entries.keys())]
        return self._orphans[suffix]

    def read(self, key: str, remember: bool = False) -> Any:
        """`remember` serves the next slice of the same tensor without reading it again."""
        if self._last_read[0] == key:
            return self._last_read[1]
        with self._reading(key):
            try:
                value = self._reader.get_tensor(key)
            except Exception:
                if not self.is_v1:
                    raise
                value = self._restore(key)
        self._last_read = (key, value) if remember else ("", None)
        return value

    @cached_property
    def _reader(self) -> Any:
        for path in self.files:
            if self._home and not stays_in(path, self._home):
                raise SurgeryError(
                    f"'{path}' leads out of the model's folder by a link. "
                    f"To allow that, add --checkpoint '{self.prefix}'."
                )
            if shard := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})", path.name):
                names = (f"{shard[1]}-{index:05}-of-{shard[2]}" for index in range(int(shard[2])))
                if missing := next(
                    (name for name in names if not path.with_name(name).exists()), None
                ):
                    raise SurgeryError(
                        f"The checkpoint '{self.prefix}' lacks its shard '{missing}'. Copy that too."
                    )
        if [path.suffix for path in self.files] == [".index"]:
            raise SurgeryError(
                f"The checkpoint '{self.prefix}' lacks its .data files. Copy those too."
            )
        if self.is_v1 and (not self.files or any(".data-" in path.name for path in self.files)):
            raise SurgeryError(
                f"The checkpoint '{self.prefix}' lacks its .index file. Copy all its files."
            )
        with without_starting_tensorflow():
            module = import_module("tensorflow.python.training.py_checkpoint_reader")
        return module.NewCheckpointReader(self.pattern)

    def _restore(self, key: str) -> Any:
        """The reader cannot put a partitioned V1 tensor together, but the restore op can."""
        with (
            tensorflow(f"read '{key}' from '{self.prefix}'") as tf,
            tf.Graph().as_default(),
            tf.Session() as session,
        ):
            return session.run(
                tf.io_ops.restore_v2(self.pattern, [key], [""], [self.entries[key].dtype])[0]
            )

    @contextmanager
    def _reading(self, key: str = "") -> Iterator[None]:
        try:
            with quiet():
                yield
        except SurgeryError:
            raise
        except Exception as error:  # TensorFlow's own classes cannot be named without starting it
            for path in self.files:
                with explained("read", path), path.open("rb") as file:
                    if impostor := file_kinds.identify(file.read(1024)):
                        raise SurgeryError(f"'{path}' is {impostor}.") from error
            what = f"'{key}' from the" if key else "the"
            raise SurgeryError(
                f"Cannot read {what} checkpoint '{self.prefix}': {gist(error)}. It may be cut short or corrupt, so "
                "copy it again."
            ) from error


class Piece(NamedTuple):
    """A tensor to write, or a slice of one."""

    key: str
    slice_spec: str
    dtype: int
    value: Any


def write(prefix: Path, shards: Iterable[Sequence[Piece]]) -> None:
    """Holds two shards in memory: the next is read while one is written."""
    from concurrent.futures import ThreadPoolExecutor

    with tensorflow("write the checkpoint") as tf, ThreadPoolExecutor(1) as writer:
        parts: list[str] = []
        writing = writer.submit(lambda: None)
        for shard in shards:
            writing.result()
            parts.append(f"{prefix}.part-{len(parts)}")
            writing = writer.submit(_write_shard, tf, parts[-1], shard)
        writing.result()
        with tf.Graph().as_default(), _session(tf) as session:
            session.run(tf.io_ops.merge_v2_checkpoints(parts, str(prefix), delete_old_dirs=False))


def _write_shard(tf: Any, prefix: str, shard: Sequence[Piece]) -> None:
    with tf.Graph().as_default(), _session(tf) as session:
        slots = GraphDef()  # importing them is thrice as fast as making each
        for index, piece in enumerate(shard):
            slots.node.add(name=f"{index}", op="Placeholder").attr[
                "dtype"
            ].type = DataType.ValueType(piece.dtype)
        tensors = tf.import_graph_def(
            slots, return_elements=[f"{node.name}:0" for node in slots.node]
        )
        feeds = {
            tensor: _feedable(piece.value) for tensor, piece in zip(tensors, shard, strict=True)
        }
        keys, specs = [piece.key for piece in shard], [piece.slice_spec for piece in shard]
        session.run(tf.io_ops.save_v2(prefix, keys, specs, list(feeds)), feeds)


def _feedable(array: Any) -> Any:
    return aligned(array) if array.nbytes > _HUGE_BYTES and array.dtype != object else array


def _session(tf: Any) -> Any:
    return tf.Session(config=unoptimized(tf, device_count={"GPU": 0}))
