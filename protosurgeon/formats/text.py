"""Reads and writes GraphDefs as text.

Protobuf handles text in Python, at a megabyte or two a second. But most nodes differ only in their
name, op, inputs and weights. Those are handled here. What remains of a node is its template, and
protobuf sees each template only once.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from google.protobuf import text_format
from google.protobuf.text_encoding import CEscape

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.graph import Graph
from protosurgeon.runtime.schemas import GraphDef, NodeDef

_BLOCK_END = "\n}\n"
_NODE_HEAD = re.compile(
    r"\s*node \{"
    r'\n  name: "(?P<name>[^"\\\n]*)"'
    r'\n  op: "(?P<op>\w*)"'
    r'(?P<inputs>(?:\n  input: "[^"\\\n]*")*)'
    r"(?=\n|\Z)"
)
_QUOTED = re.compile(r'"([^"]*)"')
_VALUE_ATTR = '\n    key: "value"\n'
_CONTENT_START = '\n        tensor_content: "'
_CONTENT_END = '"\n'
_CONTENT_MARKER = "(lifted)"
"""This stands in a template where the node has its weights."""


def parse(text: str) -> GraphDef:
    """Parses text, quickly if it is laid out as TensorFlow writes it."""
    try:
        return _parse_by_templates(text)
    except (text_format.ParseError, ValueError):
        # Protobuf alone deals with any other layout, and words any error.
        return text_format.Parse(text, GraphDef())


def _parse_by_templates(text: str) -> GraphDef:
    graph_def = GraphDef()
    *blocks, tail = text.replace("\r\n", "\n").split(_BLOCK_END)
    for block in blocks:
        if head := _NODE_HEAD.match(block):
            inputs = _QUOTED.findall(head["inputs"])
            node = graph_def.node.add(name=head["name"], op=head["op"], input=inputs)
            _parse_body(block[head.end() :], node)
        else:
            text_format.Parse(block + _BLOCK_END, graph_def)
    return text_format.Parse(tail, graph_def)


def _parse_body(body: str, node: NodeDef) -> None:
    """Fills in the fields that follow a node's inputs."""
    before, start, rest = body.partition(_CONTENT_START)
    if not start:
        node.MergeFrom(_parse_template(body))
        return
    content, end, after = rest.partition(_CONTENT_END)
    node.MergeFrom(_parse_template(before + start + _CONTENT_MARKER + end + after))
    tensor = node.attr["value"].tensor
    if tensor.tensor_content != _CONTENT_MARKER.encode():
        raise ValueError("The weights are not those of the attr 'value'.")
    tensor.tensor_content = _unescape(content)


def _unescape(literal: str) -> bytes:
    """Decodes the inside of one string literal, if Python reads its escapes as protobuf does."""
    escapes = literal.replace("\\\\", "")
    has_bare_quote = escapes.count('"') != escapes.count('\\"')
    if has_bare_quote or "\n" in literal or re.search(r"\\[uUN]", escapes):
        raise ValueError("The weights are not one plain string.")
    return literal.encode().decode("unicode_escape").encode("latin-1")


@lru_cache(maxsize=1024)
def _parse_template(text: str) -> NodeDef:
    template = text_format.Parse(text, NodeDef())
    if template.name or template.op:
        raise ValueError("The node has two names or two ops.")
    return template


def pieces(graph: Graph) -> Iterator[str]:
    """Yields the text that protobuf would print, a node at a time."""
    for node in graph:
        yield f"node {{\n{_print_head(node.proto)}{_print_body(node.proto)}}}\n"
    yield _print(graph.to_graph_def(nodes=[]), indent=0)


def _print_head(node: NodeDef) -> str:
    fields: list[tuple[str, Any]] = []
    if node.name:
        fields.append(("name", node.name))
    if node.op:
        fields.append(("op", node.op))
    fields += [("input", name) for name in node.input]
    return "".join(f'  {field}: "{CEscape(value, as_utf8=True)}"\n' for field, value in fields)


def _print_body(node: NodeDef) -> str:
    """Prints the fields that follow a node's inputs."""
    template = NodeDef()
    template.CopyFrom(node)
    template.ClearField("name")
    template.ClearField("op")
    template.ClearField("input")
    content = template.attr["value"].tensor.tensor_content if "value" in template.attr else b""
    if not content:
        return _print_template(template.SerializeToString(deterministic=True))

    template.attr["value"].tensor.tensor_content = _CONTENT_MARKER.encode()
    printed = _print_template(template.SerializeToString(deterministic=True))
    before, key, after = printed.partition(_VALUE_ATTR)
    escaped = CEscape(content, as_utf8=False)
    after = after.replace(_CONTENT_START + _CONTENT_MARKER, _CONTENT_START + escaped, 1)
    return before + key + after


@lru_cache(maxsize=1024)
def _print_template(serialized: bytes) -> str:
    return _print(NodeDef.FromString(serialized), indent=2)


def _print(message: GraphDef | NodeDef, indent: int) -> str:
    """Prints a message, unless that would lose some of its fields."""
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        raise SurgeryError(
            "The graph has fields that this TensorFlow does not know, "
            "and the text format cannot hold them. Write it as .pb, or install a newer TensorFlow."
        )
    return text_format.MessageToString(message, as_utf8=True, indent=indent)
