"""Defines what a backend does, and the file that it makes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.saving import Destination
from protosurgeon.model.model import Model
from protosurgeon.rewrite.pipeline import Pass
from protosurgeon.runtime.converters import RunFile
from protosurgeon.runtime.file_graphs import FileGraph
from protosurgeon.targets.limits.limit import Limit

if TYPE_CHECKING:
    from protosurgeon.targets.target import Target


class ExportedFile(NamedTuple):
    """Holds a finished file that is not yet written."""

    write: Callable[[Destination], object]
    data: bytes | None = None
    """Holds the converted file, or None where the lowered graph is itself the file."""
    run: RunFile | None = None
    """Runs the converted file in its own runtime. It is None where `data` is."""
    graph: FileGraph | None = None
    """Shows the inside of the converted file. It is None where `data` is."""
    notes: Sequence[str] = ()
    """Says what a user of the file has to know."""


def by_label(model: Model, endpoints: Mapping[str, str]) -> dict[str, str]:
    """Returns the full tensor name of each input or output, by the label that it has in a file."""
    graph = model.graph
    return {key.removesuffix(":0"): graph.tensor(name).name for key, name in endpoints.items()}


class Backend(ABC):
    """Owns all that differs between file formats. By default, it takes none of the options."""

    suffixes: tuple[str, ...]
    """Lists the suffixes that the file may have, with the default first."""
    runner: str
    """Names what runs the file during verification."""
    holds_signatures = False
    """Is true where one file can hold several signatures, which `joined` then puts together."""
    has_half_precision = True
    """Is false where the runtime cannot compute in float16 or bfloat16."""
    custom_ops: Collection[str] = ()
    """Names the ops that the runtime has and TensorFlow lacks. They pass through."""
    last_passes: Sequence[Pass] = ()
    """Lists the passes that make a lowered graph run better in this format alone."""

    @property
    def limits(self) -> Sequence[Limit]:
        """Returns the limits that follow from the backend's settings, such as its opset."""
        return ()

    @property
    def lists_ops(self) -> bool:
        """Returns whether the file is checked against the ops of a runtime that is not run."""
        return False

    def with_opset(self, target_name: str, opset: int) -> Backend:
        """Returns the backend that --opset asks for."""
        raise SurgeryError(
            f"The target {target_name} takes no --opset, since it does not write ONNX. "
            f"Drop --opset {opset}."
        )

    def with_target_ops(self, target_name: str, path: Path) -> Backend:
        """Returns the backend for a runtime that has the ops in the file of --target-ops."""
        raise SurgeryError(
            f"The target {target_name} cannot use this --target-ops file. "
            "For an ONNX target, list the names of ONNX ops in it. Otherwise, drop --target."
        )

    def with_channels_first(self, target_name: str) -> Backend:
        """Returns the backend that --channels-first asks for."""
        raise SurgeryError(
            f"The target {target_name} takes no --channels-first. "
            "Only the targets that write ONNX do."
        )

    def require_quantizable(self, method: str) -> None:
        """Refuses a --quantize that the file format does not have."""
        raise SurgeryError(
            "Only the litert, unity and barracuda targets take --quantize. "
            "For a GraphDef, run `optimize --quantize` first."
        )

    def require_tools(self) -> None:  # noqa: B027
        """Refuses to go on unless the packages that make and run the file are installed."""

    def before_lowering(self, model: Model) -> None:  # noqa: B027
        """Adapts a model in place to what the file format can express."""

    def after_lowering(self, target: Target, model: Model) -> None:  # noqa: B027
        """Gives a lowered model its last spelling in place, or refuses it."""

    def joined(self, files: Sequence[ExportedFile]) -> ExportedFile:
        """Returns one file with the signatures of some files, where it `holds_signatures`."""
        raise NotImplementedError

    @abstractmethod
    def convert(
        self, target: Target, model: Model, outputs: Mapping[str, str], in_float16: bool
    ) -> ExportedFile:
        """Makes and checks the file of a lowered model. `Target.convert` explains the arguments."""
