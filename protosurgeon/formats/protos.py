"""Reads a protobuf file, binary or text, and tells from its content what it holds."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar

from google.protobuf import text_format, unknown_fields
from google.protobuf.message import DecodeError

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import graphdef, text, wire
from protosurgeon.runtime.schemas import GraphDef, MetaGraphDef, OpList, SavedModel, SaverDef
from protosurgeon.support import file_kinds
from protosurgeon.support.deferred import Deferred, InFile, OpenFile
from protosurgeon.support.files import explained

ModelProto: TypeAlias = GraphDef | MetaGraphDef | SavedModel
Message = TypeVar("Message", bound=ModelProto | OpList | SaverDef)

_MAY_STAY_OPEN = hasattr(os, "pread")
"""False on Windows, where a file that is open can be neither replaced nor deleted."""
_SCHEMAS = (GraphDef, MetaGraphDef, SavedModel)
_HEAD_BYTES = 65536
_QUOTED_ERROR_LENGTH = 200
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_PARSE_ERRORS = (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError)


class Content(NamedTuple):
    """Holds the message in a file, and says how it was stored."""

    message: ModelProto
    is_text: bool
    deferred: Mapping[int, Deferred] = MappingProxyType({})
    """Holds the bytes of the large constants of a GraphDef, by their node's index."""


def read(path: Path) -> Content:
    """Returns the GraphDef, MetaGraphDef or SavedModel in a file."""
    with _opened(path, "a TensorFlow model") as file:
        if _is_text(file):
            return Content(_parse_text_model(_text_of(file)), is_text=True)
        return _parse_binary_model(file, path)


def read_as(message: Message, path: Path) -> Message:
    """Fills an empty message from a file, and returns it."""
    with _opened(path, f"a valid {message.DESCRIPTOR.name}") as file:
        if _is_text(file):
            return text_format.Parse(_text_of(file), message)
        return _parse_binary(file, message)


@contextmanager
def _opened(path: Path, expected: str) -> Iterator[BinaryIO]:
    """Yields the open file. If the block cannot parse it, the refusal says what the file is."""
    with explained("read", path), path.open("rb") as file:
        before = os.fstat(file.fileno())
        if before.st_size > graphdef.MAX_BYTES:
            raise SurgeryError(
                f"'{path}' is larger than the 2 GiB that a protobuf can be, "
                "so it cannot be a graph."
            )
        try:
            yield file
        except _PARSE_ERRORS as error:
            _require_unwritten(path, file, before)
            raise SurgeryError(f"'{path}' is {_diagnosis(file, error, expected)}.") from error
        _require_unwritten(path, file, before)


def _require_unwritten(path: Path, file: BinaryIO, before: os.stat_result) -> None:
    """Refuses a file that was written while it was read, since a part or a mix may well parse."""
    after = os.fstat(file.fileno())
    if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
        raise SurgeryError(f"'{path}' changed while it was read. Load it once it is written.")


def _head_of(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read(_HEAD_BYTES)


def _is_text(file: BinaryIO) -> bool:
    # A binary node always holds a control character, since the tag of its op is 0x12.
    return not _CONTROL_CHARACTER.search(_head_of(file))


def _text_of(file: BinaryIO) -> str:
    file.seek(0)
    return file.read().decode("utf-8-sig")


def _parse_binary(file: BinaryIO, message: Message) -> Message:
    for span in wire.spans(file):
        message.MergeFromString(wire.read(file, span))
    return message


def _parse_binary_as(schema: type[ModelProto], file: BinaryIO, path: Path) -> Content:
    if schema is not GraphDef or not _MAY_STAY_OPEN:
        return Content(_parse_binary(file, schema()), is_text=False)
    graph_def, spans = graphdef.parse_leaving_constants(file)
    if not spans:
        return Content(graph_def, is_text=False)
    kept_open = OpenFile(path, file)
    deferred = {index: InFile(kept_open, span) for index, span in spans.items()}
    return Content(graph_def, is_text=False, deferred=deferred)


def _parse_binary_model(file: BinaryIO, path: Path) -> Content:
    """Tries each schema. Protobuf parses much that it should not, so a guess must be plausible."""
    for schema in _SCHEMAS:
        try:
            content = _parse_binary_as(schema, file, path)
        except DecodeError as error:
            if _is_too_deep(error):
                raise
            continue
        if _is_plausible(content.message):
            return content
    raise DecodeError


def _parse_text_model(content: str) -> ModelProto:
    schema = _schema_of_text(content)
    message = text.parse(content) if schema is GraphDef else text_format.Parse(content, schema())
    if not message.ListFields():
        raise text_format.ParseError("it holds no nodes")
    try:
        # Only the binary parser limits the depth of nesting.
        return schema.FromString(message.SerializeToString())
    except DecodeError as error:
        raise RecursionError from error


def _schema_of_text(content: str) -> type[ModelProto]:
    """Returns the schema that has the text's first field, or GraphDef if none has."""
    first_field = re.search(r"^[ \t]*(\w+)", content, re.MULTILINE)
    for schema in _SCHEMAS:
        if first_field and first_field[1] in schema.DESCRIPTOR.fields_by_name:
            return schema
    return GraphDef


def _is_too_deep(error: Exception) -> bool:
    if isinstance(error, DecodeError):
        return "MaxDepth" in str(error)
    return isinstance(error, RecursionError)


def _is_plausible(message: ModelProto) -> bool:
    if isinstance(message, SavedModel):
        return bool(message.meta_graphs) and all(map(_is_plausible, message.meta_graphs))
    if isinstance(message, MetaGraphDef):
        return _is_plausible(message.graph_def)
    if message.node:
        return any(node.op and node.name and node.name.isprintable() for node in message.node)
    # An empty graph has at least its versions, and nothing that looks like another message.
    if message.library.function or unknown_fields.UnknownFieldSet(message):
        return False
    return bool(message.ListFields())


def _diagnosis(file: BinaryIO, error: Exception, expected: str) -> str:
    """Returns what a file that does not parse is, and the way out."""
    if kind := file_kinds.identify(_head_of(file)):
        return kind
    if isinstance(error, text_format.ParseError):
        where = f"line {error.GetLine()}: " if error.GetLine() else ""
        reason = re.sub(r"^[0-9:]+ : ", "", str(error))[:_QUOTED_ERROR_LENGTH].rstrip(".")
        return f"not a valid text graph: {where}{reason}"
    if isinstance(error, UnicodeDecodeError):
        line = len(error.object[: error.start + 1].splitlines())
        return f"not UTF-8 text, from line {line} on. Save it as UTF-8"
    if _is_too_deep(error):
        return (
            "nested deeper than the 100 levels that a protobuf can be, "
            "so TensorFlow did not write it"
        )
    return f"not {expected}, or is truncated or corrupt. Save or download it again"
