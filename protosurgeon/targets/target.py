"""Defines a target, which is a backend and a list of limits."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from protosurgeon.model.model import Model
from protosurgeon.targets.backends.backend import Backend, ExportedFile, by_label
from protosurgeon.targets.limits.limit import Limit


def _no_outputs(model: Model) -> list[str]:
    return []


def _no_notes(data: bytes) -> list[str]:
    return []


def _pin_nothing(model: Model, kept: Collection[str]) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Target:
    """Describes a runtime that models are exported to."""

    name: str
    runtime: str
    """Names the runtime in reports and errors."""
    backend: Backend
    """Makes the file."""
    limits: Sequence[Limit] = ()
    """Lists what the runtime cannot take. The lowerings of an earlier limit are tried first."""
    default_outputs: Callable[[Model], list[str]] = _no_outputs
    """Finds the outputs that the runtime looks up by name, for a model that declares none."""
    hardware_notes: Callable[[bytes], list[str]] = _no_notes
    """Says what would keep a converted file off the runtime's faster hardware."""
    pin_inputs: Callable[[Model, Collection[str]], dict[str, Any]] = _pin_nothing
    """Sets the inputs that the runtime always feeds alike, but for some, and returns the values."""

    @cached_property
    def all_limits(self) -> Sequence[Limit]:
        """Returns the listed limits, and then those that follow from the backend's settings."""
        return [*self.limits, *self.backend.limits]

    @property
    def suffix(self) -> str:
        """Returns the suffix that the file gets by default."""
        return self.backend.suffixes[0]

    def convert(
        self, model: Model, outputs: Mapping[str, str] | None = None, in_float16: bool = False
    ) -> ExportedFile:
        """Returns the file of a lowered model, and leaves the model as it is.

        `outputs` maps the label of each of the file's outputs to the full name of any tensor, and
        defaults to the model's outputs. The file's inputs are those of the model.
        """
        if outputs is None:
            outputs = by_label(model, model.outputs)
        return self.backend.convert(self, model, outputs, in_float16)

    def describe_proof(self, was_verified: bool) -> str:
        """Returns the sentences that tell the user what was and was not run."""
        if was_verified:
            run = f"Run in {self.backend.runner} and compared with the source."
        else:
            run = "Not run or compared."
        return " ".join([run, *self.notes_on_ops()])

    def notes_on_ops(self) -> list[str]:
        """Returns the sentence that a file was only checked against a list of ops, if it was."""
        if not self.backend.lists_ops:
            return []
        return [f"Checked against the ops of {self.runtime}, which itself was not run."]
