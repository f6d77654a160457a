"""Splits and joins binary protobufs, so that a large one is never in memory twice.

A serialized message is a sequence of fields. Parsing its parts one after another gives the same
message as parsing the whole, provided that each cut falls between two fields.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import BinaryIO, TypeAlias

Piece: TypeAlias = bytes | memoryview

PIECE_BYTES = 2**24

_LENGTH_DELIMITED = 2
_VARINT = 0
_WIRE_TYPE_BITS = 3
_WIRE_TYPE_MASK = 0b111
_VARINT_BITS = 7
_VARINT_MASK = 0x7F
_VARINT_CONTINUES = 0x80
_LONGEST_VARINT_BYTES = 10


def field(number: int, content: Sequence[Piece]) -> list[Piece]:
    """Returns the pieces of a field that holds a message or bytes."""
    return [field_header(number, length_of(content)), *content]


def length_of(pieces: Sequence[Piece]) -> int:
    """Returns the number of bytes in all the pieces."""
    return sum(map(len, pieces))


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


def read_in_pieces(file: BinaryIO) -> Iterator[memoryview]:
    """Yields a file's bytes, cut between fields. Each piece is overwritten by the next.

    Mapping the file would spare this copy, but kills the process if the file shrinks meanwhile.
    """
    size = file.seek(0, os.SEEK_END)
    buffer = memoryview(b"")
    start = 0
    while start < size:
        end = _end_of_piece(file, start, size)
        if len(buffer) < end - start:
            buffer = memoryview(bytearray(end - start))
        file.seek(start)
        length = file.readinto(buffer[: end - start])  # type: ignore[attr-defined]
        yield buffer[:length]
        start = end


def _end_of_piece(file: BinaryIO, start: int, size: int) -> int:
    """Returns the end of the first field that fills a piece, or else the end of the file."""
    if size - start <= PIECE_BYTES:
        return size
    position = file.seek(start)
    while position - start < PIECE_BYTES:
        wire_type = _read_varint(file) & _WIRE_TYPE_MASK
        value = _read_varint(file)
        if wire_type == _LENGTH_DELIMITED and 0 <= value <= size - position:
            position = file.seek(value, os.SEEK_CUR)
        elif wire_type == _VARINT and value >= 0:
            position = file.tell()
        else:
            return size  # Protobuf has to judge this.
    return min(position, size)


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
