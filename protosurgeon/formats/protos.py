"""Reads a protobuf file, binary or text, and tells from its content what it holds."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar, cast

from google.protobuf import text_format, unknown_fields
from google.protobuf.message import DecodeError

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import text
from protosurgeon.runtime.schemas import GraphDef, MetaGraphDef, OpList, SavedModel, SaverDef
from protosurgeon.support import file_kinds
from protosurgeon.support.files import explained

Message: TypeAlias = GraphDef | MetaGraphDef | SavedModel
Known = TypeVar("Known", OpList, SaverDef)

MAX_BYTES = 2**31 - 1
"""The most that protobuf parses."""

_HEAD = 65536
_SCHEMAS = (GraphDef, MetaGraphDef, SavedModel)


class Content(NamedTuple):
    message: Message
    is_text: bool


def read(path: Path) -> Content:
    """The model in a file."""
    with _content_of(path, "a TensorFlow model") as (data, is_text):
        return Content(_parse_text(data) if is_text else _parse_binary(data), is_text)


def read_as(message: Known, path: Path) -> Known:
    """Fills a message from a file."""
    with _content_of(path, f"a valid {message.DESCRIPTOR.name}") as (data, is_text):
        if is_text:
            return text_format.Parse(str(data, "utf-8-sig"), message)
        message.ParseFromString(cast("bytes", data))
        return message


@contextmanager
def _content_of(path: Path, kind: str) -> Iterator[tuple[memoryview, bool]]:
    """Yields the bytes and whether they are text. What fails to parse inside is refused for what it is."""
    with explained("read", path), path.open("rb") as file:
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise SurgeryError(
                f"'{path}' is larger than the 2 GiB that a protobuf can be, so it is no graph."
            )
        # Mapping spares a copy, which takes as long as parsing does.
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b"")
    # A binary node always holds a control character: the tag of its op is 0x12.
    is_text = not re.search(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]", data[:_HEAD])
    try:
        yield data, is_text
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise SurgeryError(f"'{path}' is {_diagnosis(data, error, kind)}.") from error


def _parse_binary(data: memoryview) -> Message:
    """Protobuf parses much that it was not meant to, so each guess must also make sense."""
    for schema in _SCHEMAS:
        try:
            message = schema.FromString(cast("bytes", data))
        except DecodeError as error:
            if _is_too_deep(error):
                raise
            continue
        if _makes_sense(message):
            return message
    raise DecodeError


def _parse_text(data: memoryview) -> Message:
    content = str(data, "utf-8-sig")
    first_field = re.search(r"^[ \t]*(\w+)", content, re.MULTILINE)
    schemas = [
        schema
        for schema in _SCHEMAS
        if first_field and first_field[1] in schema.DESCRIPTOR.fields_by_name
    ]
    message = (
        text_format.Parse(content, schemas[0]())
        if schemas and GraphDef not in schemas
        else text.parse(content)
    )
    if not message.ListFields():
        raise text_format.ParseError("it holds no nodes")
    try:
        return type(message).FromString(
            message.SerializeToString()
        )  # only the binary parser limits the depth
    except DecodeError as error:
        raise RecursionError from error


def _is_too_deep(error: Exception) -> bool:
    return isinstance(error, RecursionError) or (
        isinstance(error, DecodeError) and "MaxDepth" in str(error)
    )


def _makes_sense(message: Message) -> bool:
    if isinstance(message, SavedModel):
        return bool(message.meta_graphs) and all(map(_makes_sense, message.meta_graphs))
    if isinstance(message, MetaGraphDef):
        return _makes_sense(message.graph_def)
    if message.node:
        return any(node.op and node.name.isprintable() and node.name for node in message.node)
    return (
        bool(message.ListFields())
        and not message.library.function
        and not unknown_fields.UnknownFieldSet(message)
    )


def _diagnosis(data: memoryview, error: Exception, kind: str) -> str:
    if impostor := file_kinds.identify(data[:_HEAD]):
        return impostor
    if isinstance(error, text_format.ParseError):
        where = f"line {error.GetLine()}: " if error.GetLine() else ""
        return f"not a valid text graph: {where}{re.sub(r'^[0-9:]+ : ', '', str(error))[:200].rstrip('.')}"
    if isinstance(error, UnicodeDecodeError):
        return f"not UTF-8 text, from line {len(bytes(data[: error.start + 1]).splitlines())} on. Save it as UTF-8"
    if _is_too_deep(error):
        return "nested deeper than the 100 levels that a protobuf can be, so TensorFlow did not write it"
    return f"not {kind}, or is cut short or corrupt. Save or download it again"
