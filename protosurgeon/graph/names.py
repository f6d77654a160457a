"""Node names, and references to them: `x`, `x:1` and `^x`."""

from __future__ import annotations

import re
from collections.abc import Container

from protosurgeon.runtime.schemas import NodeDef

CONTROL = -1
"""The port of a control edge."""

COLOCATION = b"loc:@"

is_legal = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*").fullmatch


def split(reference: str) -> tuple[str, int]:
    """The node's name and the port."""
    if reference[:1] == "^":
        return reference[1:], CONTROL
    if ":" in reference:
        name, _, port = reference.rpartition(":")
        if port.isascii() and port.isdigit() and len(port) < 10:
            return name, int(port)
    return reference, 0


def join(name: str, port: int) -> str:
    """The shortest reference to a port."""
    return name if port == 0 else f"^{name}" if port == CONTROL else f"{name}:{port}"


def node_of(reference: str) -> str:
    return split(reference)[0]


def canonical(reference: str) -> str:
    """One spelling for `x` and `x:0`."""
    return join(*split(reference))


def legalize(text: str) -> str:
    """A legal node name that is as close to the text as can be."""
    return re.sub(r"[^A-Za-z0-9_./-]+", "_", text).lstrip("_/-").rstrip("/") or "graph"


def unique(name: str, taken: Container[str]) -> str:
    """The name itself where it is free, else the first free one of `name_1`, `name_2`, ..."""
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def colocated_with(proto: NodeDef) -> list[str]:
    if "_class" not in proto.attr:
        return []
    entries = proto.attr["_class"].list.s
    return [
        entry[len(COLOCATION) :].decode(errors="replace")
        for entry in entries
        if entry.startswith(COLOCATION)
    ]


def colocate(proto: NodeDef, names: list[str]) -> None:
    """Replaces a node's colocation constraints."""
    entries = proto.attr["_class"].list.s
    others = [entry for entry in entries if not entry.startswith(COLOCATION)]
    entries[:] = others + [COLOCATION + name.encode() for name in dict.fromkeys(names)]
    if not entries:
        del proto.attr["_class"]


def data_first(edges: list[str]) -> list[str]:
    """The order that TensorFlow demands, with each control input once."""
    return [edge for edge in edges if edge[:1] != "^"] + list(
        dict.fromkeys(edge for edge in edges if edge[:1] == "^")
    )
