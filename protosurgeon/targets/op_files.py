"""Reads the files that say which ops a runtime has."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import protos
from protosurgeon.ops.registry import Op, Registry
from protosurgeon.runtime.schemas import OpList
from protosurgeon.support import file_kinds
from protosurgeon.support.files import explained

BUNDLED = Path(__file__).parent
"""Holds the files that describe the built-in targets."""

# A text OpList has a brace outside comments, and a binary one has the tag of an OpDef's input_arg.
_SIGN_OF_OP_LIST = re.compile(rb"^[^#\n]*\{|\x12", re.MULTILINE)
_COMMENT = re.compile(r"#[^\r\n]*")
_OP_NAME = re.compile(r"[\w>]+")


def is_registry(path: Path) -> bool:
    """Returns whether a file holds an OpList, rather than only the names of ops."""
    with explained("read", path):
        return _SIGN_OF_OP_LIST.search(path.read_bytes()) is not None


def read_names(path: Path) -> frozenset[str]:
    """Returns the op names in a text file, in which `#` starts a comment."""
    with explained("read", path):
        content = path.read_bytes()
    if kind := file_kinds.identify(content):
        raise SurgeryError(f"'{path}' is {kind}.")
    text = content.decode("utf-8-sig", errors="replace")
    names = frozenset(_OP_NAME.findall(_COMMENT.sub("", text)))
    if not names:
        raise SurgeryError(f"'{path}' names no ops. List the ops that the runtime has.")
    return names


def read_registry(path: Path) -> Mapping[str, Op]:
    """Returns the definitions in an OpList, binary or text, by the op's name."""
    if path.parent == BUNDLED:
        return Registry(path)  # These have one op a line, so each is parsed only when needed.
    return {op.name: Op(op) for op in protos.read_as(OpList(), path).op}
