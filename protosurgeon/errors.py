"""The errors that protosurgeon raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from protosurgeon.analysis.verify.verdicts import Verification


class SurgeryError(Exception):
    """A refusal. The message names the file or node in the way, and the way out."""


class NotFoundError(SurgeryError, KeyError):
    """A name that does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


class RunError(SurgeryError):
    """TensorFlow could not load or run a graph."""


class VerificationError(SurgeryError):
    """A result failed its verification, so it was not written."""

    def __init__(self, verification: Verification) -> None:
        super().__init__(verification)  # pickle makes an exception anew from these arguments
        self.verification = verification

    def __str__(self) -> str:
        return f"The result failed its verification, and was not written.\n{self.verification}"
