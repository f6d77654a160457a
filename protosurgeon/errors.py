"""The errors that protosurgeon raises."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from protosurgeon.verification.verdicts import Verification


class SurgeryError(Exception):
    """A refusal. The message names the file or node in the way, and the way out."""

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, pickle and copy pass the message to __init__, which may take other arguments.
        return _restore, (type(self), self.args), vars(self)


def _restore(error_class: type[SurgeryError], args: tuple[Any, ...]) -> SurgeryError:
    return error_class.__new__(error_class, *args)


class NotFoundError(SurgeryError, KeyError):
    """A name does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it.


class RunError(SurgeryError):
    """TensorFlow could not load or run a graph."""


class VerificationError(SurgeryError):
    """A result failed its verification, so it was not written."""

    def __init__(self, verification: Verification) -> None:
        super().__init__(
            f"The result failed its verification, and was not written.\n{verification}"
        )
        self.verification = verification
        """The comparison that failed."""
