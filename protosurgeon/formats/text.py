"""GraphDefs as text.

Protobuf handles text in Python, at a megabyte or two a second. But most nodes differ only in their name, inputs and
weights. So those are lifted out, and protobuf sees each form that remains only once.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from google.protobuf import text_format
from google.protobuf.text_encoding import CEscape

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.graph import Graph
from protosurgeon.runtime.schemas import GraphDef, NodeDef

_END = "\n}\n"
_HEAD = re.compile(
    r'\s*node \{\n  name: "([^"\\\n]*)"\n  op: "(\w*)"((?:\n  input: "[^"\\\n]*")*)(?=\n|\Z)'
)
_CONTENT = '\n        tensor_content: "'
_LIFTED = "(lifted)"


def parse(text: str) -> GraphDef:
    """Quick on the layout that TensorFlow writes. Any other, and any error, is protobuf's alone to deal with."""
    with suppress(text_format.ParseError, ValueError):
        graph_def = GraphDef()
        *blocks, tail = text.replace("\r\n", "\n").split(_END)
        for block in blocks:
            if head := _HEAD.match(block):
                node = graph_def.node.add(name=head[1], op=head[2], input=head[3].split('"')[1::2])
                _parse_rest(block[head.end() :], node)
            else:
                text_format.Parse(block + _END, graph_def)
        return text_format.Parse(tail, graph_def)
    return text_format.Parse(text, GraphDef())


def _parse_rest(text: str, node: NodeDef) -> None:
    before, has_content, content = text.partition(_CONTENT)
    content, end, after = content.partition('"\n')
    node.MergeFrom(_parsed(f"{before}{_CONTENT}{_LIFTED}{end}{after}" if has_content else text))
    if has_content:
        tensor, escapes = node.attr["value"].tensor, content.replace("\\\\", "")
        is_one_string = escapes.count('"') == escapes.count('\\"') and "\n" not in content
        if (
            tensor.tensor_content != _LIFTED.encode()
            or not is_one_string
            or re.search(r"\\[uUN]", escapes)
        ):
            raise ValueError(node.name)
        tensor.tensor_content = content.encode().decode("unicode_escape").encode("latin-1")


@lru_cache(maxsize=1024)
def _parsed(text: str) -> NodeDef:
    form = text_format.Parse(text, NodeDef())
    if form.name or form.op:
        raise ValueError(text)
    return form


def pieces(graph: Graph) -> Iterator[str]:
    """What protobuf would print, a node at a time."""
    for node in graph:
        form = NodeDef()
        form.CopyFrom(node.proto)
        head: list[tuple[str, Any]] = [("name", form.name)] * bool(form.name) + [
            ("op", form.op)
        ] * bool(form.op)
        head += [("input", edge) for edge in form.input[:]]
        for field in ("name", "op", "input"):
            form.ClearField(field)
        if content := "value" in form.attr and form.attr["value"].tensor.tensor_content:
            form.attr["value"].tensor.tensor_content = _LIFTED.encode()
        rest = _printed(form.SerializeToString(deterministic=True))
        if content:
            before, key, after = rest.partition('\n    key: "value"\n')
            rest = (
                before
                + key
                + after.replace(_CONTENT + _LIFTED, _CONTENT + CEscape(content, as_utf8=False), 1)
            )
        lines = [f'  {field}: "{CEscape(value, as_utf8=True)}"\n' for field, value in head]
        yield f"node {{\n{''.join(lines)}{rest}}}\n"
    yield _whole(graph.to_graph_def(nodes=[]), indent=0)


@lru_cache(maxsize=1024)
def _printed(form: bytes) -> str:
    return _whole(NodeDef.FromString(form), indent=2)


def _whole(message: GraphDef | NodeDef, indent: int) -> str:
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        raise SurgeryError(
            "The graph has fields that this TensorFlow does not know, and text cannot hold those. "
            "Write it as .pb, or install a newer TensorFlow."
        )
    return text_format.MessageToString(message, as_utf8=True, indent=indent)
