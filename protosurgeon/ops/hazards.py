"""Tells which nodes reach outside the process."""

from __future__ import annotations

from protosurgeon.ops.catalog import record_of
from protosurgeon.ops.records import Effect
from protosurgeon.runtime.schemas import NodeDef

_INLINE_DATA = b"bytes://"
_CONSOLES = (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")

_PATH_ATTRS: dict[str, tuple[Effect, tuple[bytes, ...]]] = {
    "output_stream": ("writes files", _CONSOLES),
    "vocab_file": ("reads files", (b"",)),
    "descriptor_source": ("reads files", (b"local://",)),
}
"""The attrs that can name a file, each with its effect and with its values that name none."""


def side_effect(node: NodeDef) -> Effect | None:
    """Returns what a node does beyond computing, such as "writes files"."""
    for name, (effect, harmless) in _PATH_ATTRS.items():
        if name in node.attr:
            value = node.attr[name].s
            if value not in harmless and not value.startswith(_INLINE_DATA):
                return effect
    return record_of(node.op).effect
