"""Writes GraphDefs, binary and text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import text, wire
from protosurgeon.formats.protos import MAX_BYTES
from protosurgeon.formats.wire import Piece
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.model.values import Value
from protosurgeon.ops import shapes
from protosurgeon.runtime.schemas import AttrValue, GraphDef, NodeDef, TensorProto

TOO_LARGE = "The graph is larger than the 2 GiB that a protobuf can be."


def write_text(model: Model, file: BinaryIO) -> None:
    """Writes a model's graph as text."""
    for piece in text.pieces(model.graph):
        file.write(piece.encode())


def write_binary(model: Model, file: BinaryIO) -> None:
    """Writes a model's graph in the binary format."""
    size = 0
    for piece in pieces(model):
        size += len(piece)
        if size > MAX_BYTES:
            raise SurgeryError(
                f"{TOO_LARGE} Keep the models apart, or cut them down with --outputs."
            )
        file.write(piece)


def pieces(model: Model) -> Iterator[Piece]:
    """Yields the serialized graph a node at a time, so that it is never in memory twice."""
    unread = model.weights.unread
    for node in model.outline:
        if node in unread:
            yield from wire.field(GraphDef.NODE_FIELD_NUMBER, _constant(node, unread[node]))
        else:
            serialized = node.proto.SerializeToString(deterministic=True)
            yield wire.field_header(GraphDef.NODE_FIELD_NUMBER, len(serialized))
            yield serialized
    yield model.outline.to_graph_def(nodes=[]).SerializeToString(deterministic=True)


def _constant(node: Node, value: Value) -> list[Piece]:
    """Serializes a Const around an array's own memory, which protobuf would copy three times."""
    content = value.read().reshape(-1).view("uint8").data
    empty_tensor = TensorProto(dtype=value.dtype.enum, tensor_shape=shapes.to_proto(value.shape))
    tensor = [
        empty_tensor.SerializeToString(),
        *wire.field(TensorProto.TENSOR_CONTENT_FIELD_NUMBER, [content]),
    ]
    attr_value = wire.field(AttrValue.TENSOR_FIELD_NUMBER, tensor)
    attr = [
        *wire.field(NodeDef.AttrEntry.KEY_FIELD_NUMBER, [b"value"]),
        *wire.field(NodeDef.AttrEntry.VALUE_FIELD_NUMBER, attr_value),
    ]
    empty_node = NodeDef(name=node.name, op=node.op, device=node.device)
    empty_node.attr["dtype"].CopyFrom(node.proto.attr["dtype"])
    return [empty_node.SerializeToString(), *wire.field(NodeDef.ATTR_FIELD_NUMBER, attr)]
