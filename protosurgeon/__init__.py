"""A scalpel for TensorFlow graphs.

The public names are listed in __init__.pyi. Each is imported when it is first used, so that a
command pays only for what it runs.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any


def _read_stub() -> dict[str, str]:
    """Returns the module that defines each public name."""
    stub = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
    return {alias.name: statement.module for statement in stub.body for alias in statement.names}


_MODULES = _read_stub()
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'protosurgeon' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
