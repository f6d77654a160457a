"""Reads and writes GraphDefs. The bytes of large constants pass through without being parsed."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import BinaryIO, cast

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import text, wire
from protosurgeon.graph.attrs import has_stand_in
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.runtime.schemas import AttrValue, GraphDef, NodeDef, TensorProto
from protosurgeon.support import deferred
from protosurgeon.support.deferred import STAND_IN

MAX_BYTES = 2**31 - 1
"""Protobuf parses no message that is larger than this."""
TOO_LARGE = "The graph is larger than the 2 GiB that a protobuf can be."

_PATH_TO_CONTENT = (
    NodeDef.ATTR_FIELD_NUMBER,
    NodeDef.AttrEntry.VALUE_FIELD_NUMBER,
    AttrValue.TENSOR_FIELD_NUMBER,
    TensorProto.TENSOR_CONTENT_FIELD_NUMBER,
)


def parse_leaving_constants(file: BinaryIO) -> tuple[GraphDef, dict[int, range]]:
    """Parses a binary graph, and says where it left large constants, by their node's index."""
    graph_def = GraphDef()
    left = {}
    for span in wire.spans(file):
        if constant := _large_constant(file, span):
            header, content = constant
            left[len(graph_def.node)] = content
            graph_def.node.append(header)
        else:
            graph_def.MergeFromString(wire.read(file, span))
    return graph_def, left


def _large_constant(file: BinaryIO, span: range) -> tuple[NodeDef, range] | None:
    """Returns a Const with a stand-in for its bytes, and their span, if a span holds just that."""
    node = next(wire.fields(file, span), None)
    if node is None or node.number != GraphDef.NODE_FIELD_NUMBER or node.content.stop < span.stop:
        return None
    middle = node.content.start + len(node.content) // 2
    frame = wire.frame(file, node.content, _PATH_TO_CONTENT, middle)
    if frame is None or len(frame.content) < deferred.MIN_BYTES:
        return None
    serialized = b"".join(cast("list[bytes]", frame.around(STAND_IN)))
    header = NodeDef.FromString(serialized)
    if header.op != "Const" or not has_stand_in(header) or serialized.count(STAND_IN) > 1:
        return None
    return header, frame.content


def write_text(graph: Graph, file: BinaryIO) -> None:
    """Writes a graph as text."""
    for piece in text.pieces(graph):
        file.write(piece.encode())


def write_binary(graph: Graph, file: BinaryIO) -> None:
    """Writes a graph in the binary format."""
    wire.write(_within_limit(parts(graph)), file)


def _within_limit(all_parts: Iterator[wire.Part]) -> Iterator[wire.Part]:
    size = 0
    for part in all_parts:
        size += len(part)
        if size > MAX_BYTES:
            raise SurgeryError(
                f"{TOO_LARGE} Keep the models apart, or keep a smaller part of them with --outputs."
            )
        yield part


def parts(graph: Graph) -> Iterator[wire.Part]:
    """Yields the serialized graph a node at a time, so that it is never in memory twice."""
    for node in graph:
        if node.deferred is None:
            serialized = node.header.SerializeToString(deterministic=True)
            yield wire.field_header(GraphDef.NODE_FIELD_NUMBER, len(serialized)) + serialized
        else:
            yield from wire.field(GraphDef.NODE_FIELD_NUMBER, _around_deferred(node))
    yield graph.to_graph_def(nodes=[]).SerializeToString(deterministic=True)


def _around_deferred(constant: Node) -> list[wire.Part]:
    """Returns a serialized Const, with its deferred bytes in the place of their stand-in."""
    header = constant.header.SerializeToString(deterministic=True)
    if header.count(STAND_IN) > 1:
        return [constant.proto.SerializeToString(deterministic=True)]
    position = header.index(STAND_IN)
    frame = wire.frame(io.BytesIO(header), range(len(header)), _PATH_TO_CONTENT, position)
    assert frame is not None and constant.deferred is not None
    return frame.around(constant.deferred)
