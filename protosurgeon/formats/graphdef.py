"""Writes GraphDefs, binary and text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import text
from protosurgeon.formats.protos import MAX_BYTES
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.model.values import Value
from protosurgeon.ops import shapes
from protosurgeon.runtime.schemas import NodeDef, TensorProto

TOO_LARGE = "The graph is larger than the 2 GiB that a protobuf can be."


def write_binary(model: Model, file: BinaryIO) -> None:
    size = 0
    for piece in pieces(model):
        size += len(piece)
        if size > MAX_BYTES:
            raise SurgeryError(
                f"{TOO_LARGE} Keep the models apart, or cut them down with --outputs."
            )
        file.write(piece)


def pieces(model: Model) -> Iterator[bytes | memoryview]:
    """Serialised GraphDefs concatenate, so the whole is never in memory twice."""
    graph, unread = model.outline, model.weights.unread
    for node in graph:
        if node in unread:
            yield from _constant(node, unread[node])
            continue
        serialised = node.proto.SerializeToString(deterministic=True)
        yield field_header(1, len(serialised))
        yield serialised
    yield graph.to_graph_def(nodes=[]).SerializeToString(deterministic=True)


def _constant(node: Node, value: Value) -> Iterator[bytes | memoryview]:
    """A Const whose content goes from the array to the file, without the three copies that protobuf would make."""
    content = value.read().reshape(-1).view("uint8").data
    tensor = TensorProto(dtype=value.dtype.enum, tensor_shape=shapes.to_proto(value.shape))
    head = tensor.SerializeToString() + field_header(4, len(content))
    head = field_header(8, len(head) + len(content)) + head  # AttrValue.tensor
    head = (
        field_header(1, 5) + b"value" + field_header(2, len(head) + len(content)) + head
    )  # an entry of NodeDef.attr
    rest = NodeDef(
        name=node.name, op=node.op, device=node.device, attr={"dtype": node.proto.attr["dtype"]}
    )
    head = rest.SerializeToString() + field_header(5, len(head) + len(content)) + head
    yield field_header(1, len(head) + len(content)) + head
    yield content


@lru_cache(maxsize=1024)
def field_header(number: int, length: int) -> bytes:
    """The tag of a field that holds a message, and the length as a varint."""
    header = [number << 3 | 2]
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def write_text(model: Model, file: BinaryIO) -> None:
    file.writelines(map(str.encode, text.pieces(model.graph)))
