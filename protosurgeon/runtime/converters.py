"""What the ONNX and the LiteRT converter have in common."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import Any

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.runtime.engine import gist, quiet
from protosurgeon.runtime.schemas import GraphDef

Labels = Mapping[str, str]
"""From each name in the converted file to a tensor's full name, in order."""

RunFile = Callable[[Mapping[str, Any]], dict[str, Any]]


class UnconvertedError(RunError):
    def __init__(self, message: str, ops: Iterable[str]) -> None:
        super().__init__(message)
        self.ops = sorted(set(ops))


def require(extra: str, *modules: str) -> None:
    from importlib.util import find_spec

    if missing := next((module for module in modules if find_spec(module) is None), None):
        raise SurgeryError(f"This target needs {missing}: pip install 'protosurgeon[{extra}]'")


@contextmanager
def third_party(failure: str) -> Iterator[None]:
    with quiet(), redirect_stdout(io.StringIO()):
        try:
            yield
        except SurgeryError:
            raise
        except Exception as error:  # they raise every kind
            ops = re.findall(r"'tf\.(\w+)' op|No Op registered for (\w+)", str(error))
            raise UnconvertedError(
                f"{failure}: {gist(error)}.", ("".join(op) for op in ops)
            ) from error


@contextmanager
def imported(graph_def: GraphDef) -> Iterator[Any]:
    tf = import_module("tensorflow").compat.v1
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        yield graph
