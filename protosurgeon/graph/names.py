"""Node names, and references to them: `x`, `x:1` and `^x`."""

from __future__ import annotations

import re
from collections.abc import Container

from protosurgeon.runtime.schemas import NodeDef

CONTROL = -1
"""The port of a control edge."""

_COLOCATION = b"loc:@"
_MAX_PORT_DIGITS = 9

is_legal = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*").fullmatch


def split(reference: str) -> tuple[str, int]:
    """Returns the node's name and the port."""
    if reference[:1] == "^":
        return reference[1:], CONTROL
    if ":" in reference:
        name, _, port = reference.rpartition(":")
        if port.isascii() and port.isdigit() and len(port) <= _MAX_PORT_DIGITS:
            return name, int(port)
    return reference, 0


def join(name: str, port: int) -> str:
    """Returns the shortest reference to a port."""
    if port == 0:
        return name
    return f"^{name}" if port == CONTROL else f"{name}:{port}"


def node_of(reference: str) -> str:
    """Returns the name of the node that a reference means."""
    return split(reference)[0]


def canonical(reference: str) -> str:
    """Returns one spelling for both `x` and `x:0`."""
    return join(*split(reference))


def is_control(reference: str) -> bool:
    return reference[:1] == "^"


def is_annotation(attr: str) -> bool:
    """Tells whether an attr is a note on a node, such as `_class`, and no parameter of its op."""
    return attr[:1] == "_"


def as_prefix(scope: str) -> str:
    """Returns what the names in a scope begin with. The empty scope is the top level."""
    scope = scope.strip("/")
    return f"{scope}/" if scope else ""


def legalize(text: str) -> str:
    """Returns a legal node name that is as close to the text as can be."""
    legal = re.sub(r"[^A-Za-z0-9_./-]+", "_", text)
    return legal.lstrip("_/-").rstrip("/") or "graph"


def unique(name: str, taken: Container[str]) -> str:
    """Returns the name where it is free, and else the first free one of `name_1`, `name_2`, ..."""
    candidate = name
    number = 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def colocated_with(proto: NodeDef) -> list[str]:
    """Returns the names of the nodes that a node must share its device with."""
    if "_class" not in proto.attr:
        return []
    return [
        entry.removeprefix(_COLOCATION).decode(errors="replace")
        for entry in proto.attr["_class"].list.s
        if entry.startswith(_COLOCATION)
    ]


def colocate(proto: NodeDef, names: list[str]) -> None:
    """Replaces a node's colocation constraints."""
    entries = proto.attr["_class"].list.s
    others = [entry for entry in entries if not entry.startswith(_COLOCATION)]
    entries[:] = others + [_COLOCATION + name.encode() for name in dict.fromkeys(names)]
    if not entries:
        del proto.attr["_class"]


def data_edges(proto: NodeDef) -> list[str]:
    return [edge for edge in proto.input[:] if edge[:1] != "^"]


def control_edges(proto: NodeDef) -> list[str]:
    return [edge for edge in proto.input[:] if edge[:1] == "^"]


def data_first(edges: list[str]) -> list[str]:
    """Returns the edges in the order that TensorFlow demands, with each control edge once."""
    data = [edge for edge in edges if edge[:1] != "^"]
    if len(data) == len(edges):
        return data
    controls = dict.fromkeys(edge for edge in edges if edge[:1] == "^")
    return [*data, *controls]
