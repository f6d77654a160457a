"""Splits and joins binary protobufs, so that a large one is never in memory twice.

A serialized message is a sequence of fields. Parsing its parts one after another gives the same
message as parsing the whole, provided that each cut falls between two fields.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import BinaryIO, NamedTuple, TypeAlias

from protosurgeon.support import deferred
from protosurgeon.support.deferred import Deferred, Piece

Part: TypeAlias = Piece | Deferred

PIECE_BYTES = 2**24

_LENGTH_DELIMITED = 2
_VARINT = 0
_WIRE_TYPE_BITS = 3
_WIRE_TYPE_MASK = 0b111
_VARINT_BITS = 7
_VARINT_MASK = 0x7F
_VARINT_CONTINUES = 0x80
_LONGEST_VARINT_BYTES = 10


def field(number: int, content: Sequence[Part]) -> list[Part]:
    """Returns the parts of a field that holds a message or bytes."""
    return [field_header(number, length_of(content)), *content]


def length_of(parts: Sequence[Part]) -> int:
    """Returns the number of bytes in all the parts."""
    return sum(map(len, parts))


def write(parts: Iterable[Part], file: BinaryIO) -> None:
    """Writes parts one after another. Deferred ones pass through without being kept."""
    for part in parts:
        if isinstance(part, bytes | memoryview):
            file.write(part)
        else:
            file.writelines(part.chunks())


@lru_cache(maxsize=1024)
def field_header(number: int, length: int) -> bytes:
    """Returns the bytes that go before a field's content: its tag, and the content's length."""
    return _varint(number << _WIRE_TYPE_BITS | _LENGTH_DELIMITED) + _varint(length)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > _VARINT_MASK:
        encoded.append(value & _VARINT_MASK | _VARINT_CONTINUES)
        value >>= _VARINT_BITS
    encoded.append(value)
    return bytes(encoded)


class Field(NamedTuple):
    """Says where a field begins, and where its content lies."""

    number: int
    start: int
    content: range


def fields(file: BinaryIO, message: range) -> Iterator[Field]:
    """Yields the fields of a message, up to the first one that only protobuf can judge."""
    start = message.start
    while start < message.stop:
        file.seek(start)
        tag = _read_varint(file)
        value = _read_varint(file)
        position = file.tell()
        wire_type = tag & _WIRE_TYPE_MASK
        if value < 0 or wire_type not in (_VARINT, _LENGTH_DELIMITED):
            return
        end = position + value if wire_type == _LENGTH_DELIMITED else position
        if end > message.stop:
            return
        yield Field(tag >> _WIRE_TYPE_BITS, start, range(position, end))
        start = end


def _read_varint(file: BinaryIO) -> int:
    """Returns the next varint, or -1 if there is none."""
    value = 0
    for index in range(_LONGEST_VARINT_BYTES):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & _VARINT_MASK) << index * _VARINT_BITS
        if not byte[0] & _VARINT_CONTINUES:
            return value
    return -1


def read(file: BinaryIO, span: range) -> bytes:
    """Returns a part of a file. Mapping it would kill the process if the file shrank meanwhile."""
    file.seek(span.start)
    return file.read(len(span))


def spans(file: BinaryIO) -> Iterator[range]:
    """Cuts a large file into spans of whole fields. Each large field is a span of its own."""
    size = file.seek(0, os.SEEK_END)
    start = 0
    if size > PIECE_BYTES:
        for one in fields(file, range(size)):
            is_large = len(one.content) >= deferred.MIN_BYTES
            if is_large and start < one.start:
                yield range(start, one.start)
                start = one.start
            if is_large or one.content.stop - start >= PIECE_BYTES:
                yield range(start, one.content.stop)
                start = one.content.stop
    yield range(start, size)


class Frame(NamedTuple):
    """Holds all of a message but the content of one field, which may lie deep inside it."""

    levels: list[tuple[bytes, int, bytes]]
    """Holds the bytes before each field on the way in, its number, and the bytes after it."""
    content: range

    def around(self, content: Part) -> list[Part]:
        """Returns the message with another content in that field."""
        parts = [content]
        for before, number, after in reversed(self.levels):
            parts = [before, *field(number, parts), after]
        return parts


def frame(file: BinaryIO, message: range, path: Sequence[int], position: int) -> Frame | None:
    """Returns the frame of the field that holds a position, if these field numbers lead to it."""
    nested = [message]
    found = []
    for number in path:
        holder = next((one for one in fields(file, nested[-1]) if position in one.content), None)
        if holder is None or holder.number != number:
            return None
        found.append(holder)
        nested.append(holder.content)
    levels = []
    for outer, one in zip(nested, found, strict=False):
        before = read(file, range(outer.start, one.start))
        after = read(file, range(one.content.stop, outer.stop))
        levels.append((before, one.number, after))
    return Frame(levels, nested[-1])
