"""Deals with Lambda layers whose bytecode is that of another version of Python.

A file does not say which Python wrote it. Foreign bytecode may fail to load, crash the process or
compute something else, so it is checked before Keras sees it.
"""

from __future__ import annotations

import base64
import copy
import dis
import keyword
import marshal
import re
import sys
from collections.abc import Container
from types import CodeType
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.keras_loading.user_code import dicts_in


def without_foreign_bytecode(config: Any, custom_objects: Container[str]) -> Any:
    """Returns a configuration that names the user's functions in place of such bytecode."""
    config = copy.deepcopy(config)
    for part in dicts_in(config):
        if part.get("class_name") == "Lambda":
            _mend(part["config"], custom_objects)
    return config


def _mend(layer: dict[str, Any], custom_objects: Container[str]) -> None:
    if _is_foreign(layer, "output_shape"):
        _replace(layer, "output_shape", None, "raw")  # Keras infers the shape.
    for field, suffix in (("function", ""), ("mask", "_mask")):
        if not _is_foreign(layer, field):
            continue
        name = _as_identifier(layer["name"] + suffix)
        if name not in custom_objects:
            python = f"{sys.version_info.major}.{sys.version_info.minor}"
            raise SurgeryError(
                f"its Lambda layer '{layer['name']}' holds bytecode for a Python version other "
                f"than {python}. Define an equivalent function '{name}' in a Python file, and pass "
                "that file with --custom-objects"
            )
        _replace(layer, field, name, "function")


def _replace(layer: dict[str, Any], field: str, value: str | None, kind: str) -> None:
    layer[field] = value
    if f"{field}_type" in layer:  # Only Keras 2 has this.
        layer[f"{field}_type"] = kind


def _as_identifier(name: str) -> str:
    identifier = re.sub(r"\W", "_", name)
    return f"{identifier}_" if keyword.iskeyword(identifier) else identifier


def _is_foreign(layer: dict[str, Any], field: str) -> bool:
    stored = layer.get(field)
    if isinstance(stored, dict) and stored.get("class_name") == "__lambda__":
        return not is_native(stored["config"]["code"])
    if layer.get(f"{field}_type") != "lambda":
        return False
    # Keras 2 stores the code, the defaults and the closure as a tuple.
    items = stored["items"] if isinstance(stored, dict) else stored
    return not is_native(items[0] if isinstance(items, list) else str(items))


def is_native(encoded: str) -> bool:
    """Tells whether a function's code, as Keras encodes it, is well formed for this Python."""
    try:
        marshaled = base64.b64decode(encoded.replace("\n", ""), validate=True)
        pending = [marshal.loads(marshaled)]
        for code in pending:
            if not _is_well_formed(code, marshaled):
                return False
            pending += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    except Exception:  # Foreign bytes fail in any way.
        return False
    return True


def _is_well_formed(code: CodeType, marshaled: bytes) -> bool:
    """Versions differ in their opcodes, in the caches that follow those, and in line tables."""
    operations = [instruction.opname for instruction in dis.get_instructions(code)]
    if any(name == "CACHE" or name.startswith(("<", "INSTRUMENTED")) for name in operations):
        return False
    if "RESUME" in dis.opmap and "RESUME" not in operations:
        return False
    has_all_lines = max(end for _, end, _ in code.co_lines()) == len(code.co_code)
    # Python clears what it takes for caches, which changes foreign code.
    return has_all_lines and code.co_code in marshaled
