"""How an option is declared, and what follows from its declaration.

A group of options is a TypedDict, whose fields have the form `name: Annotated[type, Option(...)]`.
"""

import math
import numbers
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from protosurgeon.errors import SurgeryError
from protosurgeon.support import arguments
from protosurgeon.support.wording import not_found


class Option(NamedTuple):
    """What there is to know about an option, beside its name and its type."""

    help: str
    metavar: str | None = None
    default: Any = None
    short_flag: str | None = None
    minimum: int | None = None
    may_be_infinite: bool = False
    noun: str | None = None
    """What the refusal of a wrong choice calls the option, where its name would not do."""


class Keyword(NamedTuple):
    """One field of a group of options."""

    name: str
    type: Any
    option: Option

    @property
    def flag(self) -> str:
        """The keyword's spelling on the command line."""
        return "--" + self.name.replace("_", "-")

    @property
    def alternatives(self) -> tuple[Any, ...]:
        """The types that the value may have."""
        is_union = get_origin(self.type) in (Union, UnionType)
        return get_args(self.type) if is_union else (self.type,)

    @property
    def choices(self) -> tuple[str, ...]:
        """The values that are allowed, or none where the option is no choice."""
        for alternative in self.alternatives:
            if get_origin(alternative) is Literal:
                return get_args(alternative)
        return ()

    @property
    def description(self) -> str:
        """The help, followed by the choices and the default."""
        sentences = [self.option.help]
        if self.choices:
            sentences.append(f"One of {', '.join(self.choices)}.")
        if self.option.default is not None and self.type is not bool:
            sentences.append(f"The default is {self.option.default}.")
        return " ".join(sentences)

    def require_valid(self, value: Any) -> None:
        """Refuses a value that is wrong for every model."""
        is_scalar = any(scalar in self.alternatives for scalar in (bool, int, float))
        if not is_scalar and not arguments.fits(value, self.type):
            expected = arguments.describe(self.type)
            raise SurgeryError(f"{self.flag} takes {expected}, not {arguments.show(value)}.")
        if self.choices and value not in self.choices:
            raise not_found(self.option.noun or self.name, str(value), self.choices)
        if self.type is bool and value not in (True, False):
            raise SurgeryError(f"{self.flag} takes True or False, not {value!r}.")
        if int in self.alternatives and not isinstance(value, numbers.Integral):
            raise SurgeryError(f"{self.flag} takes a whole number, not {value!r}.")
        is_allowed_infinity = self.option.may_be_infinite and value == math.inf
        if float in self.alternatives and not (is_allowed_infinity or _is_finite_number(value)):
            raise SurgeryError(f"{self.flag} takes a finite number, not {value!r}.")
        minimum = self.option.minimum
        if minimum is not None and value < minimum:
            raise SurgeryError(f"{self.flag} must be at least {minimum}, not {value}.")


def declared_in(group: type) -> list[Keyword]:
    """Returns the keywords of a group, after those that it inherits."""
    return [Keyword(name, *get_args(field)) for name, field in group.__annotations__.items()]


def _is_finite_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)
