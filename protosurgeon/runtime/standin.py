"""Imports single modules of TensorFlow without running `tensorflow/__init__.py`.

The protobuf classes load in 30 ms that way, and a session in half the time of the whole package.
The modules stay loaded, so a later `import tensorflow` gives the very same classes. Removing them
instead can abort the process.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from importlib.abc import Loader

_PACKAGE = "tensorflow"


def import_part(name: str) -> Any:
    """Returns the module `tensorflow.<name>`."""
    with standing_in():
        if name.startswith("python.") and "tensorflow.python.tf2" not in sys.modules:
            _enable_version_2()
        return import_module(f"tensorflow.{name}")


def _enable_version_2() -> None:
    """Begins as `tensorflow/__init__.py` does, since modules choose their behavior on import."""
    import_module("tensorflow.python.pywrap_tensorflow")
    import_module("tensorflow.python.tf2").enable()


@contextmanager
def standing_in() -> Iterator[None]:
    """Makes `tensorflow` an empty package inside the block, unless the real one is loaded."""
    with _import_lock():
        spec = None if _PACKAGE in sys.modules else find_spec(_PACKAGE)
        if spec is None:
            yield
            return
        stand_in = module_from_spec(spec)
        stand_in.__class__ = _StandIn
        if _HANDOVER not in sys.meta_path:
            sys.meta_path = [_HANDOVER, *sys.meta_path]
        _HANDOVER.exempt_thread = threading.get_ident()
        sys.modules[_PACKAGE] = stand_in
        try:
            yield
        finally:
            del sys.modules[_PACKAGE]
            _HANDOVER.exempt_thread = None


def _import_lock() -> Any:
    """Returns the reentrant lock that Python holds while it imports `tensorflow`."""
    return import_module("importlib._bootstrap")._ModuleLockManager(_PACKAGE)


class _StandIn(ModuleType):
    """The empty package. A thread that imports it by chance waits, and then sees the real one."""

    def __getattribute__(self, name: str) -> Any:
        with _import_lock():
            if sys.modules.get(_PACKAGE) is self:
                return super().__getattribute__(name)
            return getattr(import_module(_PACKAGE), name)


class _Handover:
    """An import hook that hands the loaded modules over to the real package, and then is removed.

    Python takes a loaded subpackage to mean that `tensorflow` has run, and has that subpackage as
    an attribute. This hook makes both true as soon as the program imports more of TensorFlow.
    """

    exempt_thread: int | None = None
    """Names the thread that is importing through the stand-in."""

    def find_spec(self, name: str, path: Any, target: object = None, /) -> ModuleSpec | None:
        if not name.startswith(f"{_PACKAGE}.") or threading.get_ident() == self.exempt_thread:
            return None
        package = sys.modules.get(_PACKAGE)
        if package is None or type(package) is _StandIn:
            spec = PathFinder.find_spec(name, path)
            if spec:
                spec.loader = cast("Loader", self)
            return spec
        _bind_subpackages(package)
        # This makes a new list, because Python is iterating over the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python to make the module, which `exec_module` then replaces."""

    def exec_module(self, module: ModuleType) -> None:
        """Imports the package before the module. The other order ends in a circular import."""
        del sys.modules[module.__name__]
        import_module(_PACKAGE)
        import_module(module.__name__)


def _bind_subpackages(package: ModuleType) -> None:
    for module_name, module in sys.modules.copy().items():
        parent, _, name = module_name.rpartition(".")
        if parent == _PACKAGE:
            setattr(package, name, module)


_HANDOVER = _Handover()
