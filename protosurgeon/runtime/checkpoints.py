"""Reads and writes the tensors of checkpoints, through TensorFlow."""

from __future__ import annotations

import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime import private_api
from protosurgeon.runtime.engine import aligned, gist, tensorflow, unoptimized_config
from protosurgeon.runtime.private_api import SessionApi
from protosurgeon.runtime.schemas import DataType, GraphDef, TrackableObjectGraph
from protosurgeon.support import file_kinds
from protosurgeon.support.files import explained
from protosurgeon.support.fingerprints import FileStatus, Fingerprint, changed_since_loading
from protosurgeon.support.paths import stays_in
from protosurgeon.support.silence import silenced

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
SHARD = r"-\d{5}-of-\d{5}"

_GLOB_CHARACTER = re.compile(r"[][*?\\]")
_HEAD_BYTES = 1024
_HUGE_BYTES = 2**27

_reader_lock = threading.RLock()
"""Copies of a model share one reader, which TensorFlow does not make safe for threads."""


class Entry(NamedTuple):
    """Describes one tensor of a checkpoint."""

    dtype: int
    shape: tuple[int, ...]


class Checkpoint:
    """The files that share a prefix, as they were when this object was made.

    Tensors are read when they are first needed. If the files have changed by then, reading is
    refused.
    """

    def __init__(self, prefix: Path, home: Path | None = None) -> None:
        """`home` is a folder that no link among the files may lead out of."""
        self.prefix = prefix.absolute()
        self.files = _files_of(self.prefix)
        self._home = home
        self._index = Path(f"{self.prefix}.index")
        self._remembered: dict[str, Any] = {}
        self._orphans: dict[str, list[str]] = {}

        # An index has a checksum of each tensor, which TensorFlow checks. So it stands for them.
        if self.is_v1:
            self._fingerprints = [Fingerprint(path) for path in self.files]
        else:
            self._fingerprints = [Fingerprint(self._index, whole=True)]
        self._statuses = {path: FileStatus.of(path) for path in self.files}

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what belongs to this process. It is made again when it is needed."""
        local = ("_reader", "_plain_prefix", "_copies")
        return {name: value for name, value in vars(self).items() if name not in local}

    @property
    def is_v1(self) -> bool:
        """Tells whether the checkpoint has the old format, which has no index."""
        return self._index not in self.files

    def require_unchanged(self) -> None:
        """Refuses to go on if the files no longer hold the values that they held at first."""
        for fingerprint in self._fingerprints:
            fingerprint.require_match()

    @property
    def pattern(self) -> str:
        """Returns the path to give a restore op. Call `require_unchanged` once that op has run."""
        self.require_unchanged()
        if self.is_v1 and self.files and self.prefix not in self.files:
            shard_count = self.files[0].name.rpartition("-")[2]
            return f"{self._plain_prefix}-?????-of-{shard_count}"
        return str(self._plain_prefix)

    @cached_property
    def _plain_prefix(self) -> Path:
        """Returns a prefix without special characters, since TensorFlow takes it for a glob."""
        if not _GLOB_CHARACTER.search(self.prefix.as_posix()):
            return self.prefix
        import tempfile  # It is slow to import, and few paths need it.

        self._copies = tempfile.TemporaryDirectory(prefix="protosurgeon-")
        plain_prefix = Path(self._copies.name, "model")
        for path in self.files:
            suffix = path.name.removeprefix(self.prefix.name)
            with explained("read", path):
                shutil.copyfile(path, Path(f"{plain_prefix}{suffix}"))
        return plain_prefix

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """Returns the dtype and shape of each tensor, by its key."""
        with self._reading(f"the checkpoint '{self.prefix}'"):
            shapes = self._reader.get_variable_to_shape_map()
            dtypes = self._reader.get_variable_to_dtype_map()
        return {
            key: Entry(dtypes[key].as_datatype_enum, tuple(shapes[key])) for key in sorted(shapes)
        }

    @cached_property
    def keys_by_name(self) -> dict[str, str]:
        """Returns the key that TensorFlow 2's object graph gives each unique variable name."""
        if OBJECT_GRAPH not in self.entries:
            return {}
        keys: dict[str, set[str]] = {}
        for node in TrackableObjectGraph.FromString(self.read(OBJECT_GRAPH)).nodes:
            for attribute in node.attributes:
                keys.setdefault(attribute.full_name, set()).add(attribute.checkpoint_key)
        return {name: found.pop() for name, found in keys.items() if len(found) == 1}

    def orphans(self, suffix: str) -> list[str]:
        """Returns the keys that end in the suffix, and are not a key without it."""
        if suffix not in self._orphans:
            stems = {key.removesuffix(suffix) for key in self.entries if key.endswith(suffix)}
            self._orphans[suffix] = [stem + suffix for stem in sorted(stems - self.entries.keys())]
        return self._orphans[suffix]

    def read(self, key: str, remember: bool = False) -> Any:
        """Returns a tensor. `remember` keeps it for the next call, which may want another slice."""
        value = self._remembered.get(key)
        if value is not None:
            return value
        dtype = self.entries[key].dtype if self.is_v1 else None
        with self._reading(f"'{key}' from the checkpoint '{self.prefix}'"):
            try:
                value = self._reader.get_tensor(key)
            except Exception:
                if dtype is None:
                    raise
                value = self._restore(key, dtype)
        self._remembered = {key: value} if remember else {}
        return value

    def _restore(self, key: str, dtype: int) -> Any:
        """Reads with the restore op, which unlike the reader can join a partitioned V1 tensor."""
        with tensorflow(f"read '{key}' from '{self.prefix}'") as tf, _cpu_session(tf) as session:
            (tensor,) = tf.raw_ops.RestoreV2(
                prefix=self.pattern, tensor_names=[key], shape_and_slices=[""], dtypes=[dtype]
            )
            return session.run(tensor)

    @cached_property
    def _reader(self) -> Any:
        self._require_files_at_home()
        self._require_all_files()
        return private_api.checkpoint_reader()(self.pattern)

    def _require_files_at_home(self) -> None:
        for path in self.files:
            if self._home and not stays_in(path, self._home):
                raise SurgeryError(
                    f"'{path}' is reached through a symbolic link that leads out of the model's "
                    f"folder. To allow that, add --checkpoint '{self.prefix}'."
                )

    def _require_all_files(self) -> None:
        lacks = f"The checkpoint '{self.prefix}' lacks"
        missing_shards = _missing_shards(self.files)
        if missing_shards:
            raise SurgeryError(f"{lacks} its shard '{missing_shards[0]}'. Copy that too.")
        if self.files == [self._index]:
            raise SurgeryError(f"{lacks} its .data files. Copy those too.")
        has_v2_data = any(".data-" in path.name for path in self.files)
        if self.is_v1 and (has_v2_data or not self.files):
            raise SurgeryError(f"{lacks} its .index file. Copy all its files.")

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        """Explains a failure of the block, and refuses what it has read from changed files."""
        try:
            with _reader_lock, silenced():
                yield
        except SurgeryError:
            self.require_unchanged()
            raise
        except Exception as error:  # TensorFlow's own classes cannot be named without starting it.
            raise self._diagnosis(what, error) from error
        self.require_unchanged()

    def _diagnosis(self, what: str, error: Exception) -> SurgeryError:
        """Returns the error that says why TensorFlow could not read the files."""
        for path, status in self._statuses.items():
            if not path.is_file() or FileStatus.of(path).modified != status.modified:
                return changed_since_loading(path)
        self.require_unchanged()
        for path in self.files:
            with explained("read", path), path.open("rb") as file:
                kind = file_kinds.identify(file.read(_HEAD_BYTES))
            if kind:
                return SurgeryError(f"'{path}' is {kind}.")
        return SurgeryError(
            f"Cannot read {what}: {gist(error)}. It may be truncated or corrupt, so copy it again."
        )


def _files_of(prefix: Path) -> list[Path]:
    own_name = re.compile(rf"{re.escape(prefix.name)}(\.index|(\.data)?{SHARD})?")
    beside = prefix.parent.glob("*")
    return sorted(path for path in beside if own_name.fullmatch(path.name) and path.is_file())


def _missing_shards(files: Sequence[Path]) -> list[str]:
    """Returns the names of the shards that the names of these files imply, and that they lack."""
    names = {path.name for path in files}
    matches = [re.fullmatch(r"(.*)-\d{5}-of-(\d{5})", name) for name in names]
    implied = set()
    for stem, total in {match.groups() for match in matches if match}:
        implied |= {f"{stem}-{index:05}-of-{total}" for index in range(int(total))}
    return sorted(implied - names)


class Piece(NamedTuple):
    """Holds a tensor to write, or a slice of one."""

    key: str
    slice_spec: str
    dtype: int
    value: Any


def write(prefix: Path, shards: Iterable[Sequence[Piece]]) -> None:
    """Writes a checkpoint. Two shards are in memory: the next is read while one is written."""
    from concurrent.futures import Future, ThreadPoolExecutor

    with tensorflow("write the checkpoint") as tf, ThreadPoolExecutor(1) as writer:
        shard_prefixes: list[str] = []
        writing: Future[None] | None = None
        for index, shard in enumerate(shards):
            if writing:
                writing.result()
            shard_prefixes.append(f"{prefix}.part-{index}")
            writing = writer.submit(_write_shard, tf, shard_prefixes[-1], shard)
        if writing:
            writing.result()
        with _cpu_session(tf) as session:
            merge = tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=shard_prefixes,
                destination_prefix=str(prefix),
                delete_old_dirs=False,
            )
            session.run(merge)


def _write_shard(tf: SessionApi, prefix: str, shard: Sequence[Piece]) -> None:
    with silenced(), _cpu_session(tf) as session:
        placeholders = _placeholders(tf, [piece.dtype for piece in shard])
        save = tf.raw_ops.SaveV2(
            prefix=prefix,
            tensor_names=[piece.key for piece in shard],
            shape_and_slices=[piece.slice_spec for piece in shard],
            tensors=placeholders,
        )
        values = [_feedable(piece.value) for piece in shard]
        session.run(save, dict(zip(placeholders, values, strict=True)))


def _placeholders(tf: SessionApi, dtypes: Sequence[int]) -> list[Any]:
    """Adds placeholders by importing them, which is three times as fast as making each."""
    graph_def = GraphDef()
    for index, dtype in enumerate(dtypes):
        node = graph_def.node.add(name=str(index), op="Placeholder")
        node.attr["dtype"].type = DataType.ValueType(dtype)
    names = [f"{node.name}:0" for node in graph_def.node]
    return list(tf.import_graph_def(graph_def, return_elements=names))


def _feedable(array: Any) -> Any:
    if array.nbytes > _HUGE_BYTES and array.dtype != object:
        return aligned(array)
    return array


@contextmanager
def _cpu_session(tf: SessionApi) -> Iterator[Any]:
    """Yields a session whose new graph is the default one."""
    config = unoptimized_config(tf, device_count={"GPU": 0})
    with tf.Session(graph=tf.Graph(), config=config) as session:
        yield session
