"""Makes typer's flags from the library's declarations of its options."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from inspect import Parameter, signature
from typing import Annotated, Any, TypeVar, get_origin

import typer

from protosurgeon.api.options.declaration import Keyword
from protosurgeon.api.options.shared import keywords_of

Command = TypeVar("Command", bound=Callable[..., None])


def taking(group: type) -> Callable[[Command], Command]:
    """Shows typer the flags of a group of options, in the place of a command's `**options`."""

    def decorate(command: Command) -> Command:
        declared = signature(command)
        own = [one for one in declared.parameters.values() if one.kind != one.VAR_KEYWORD]
        parameters = [*own, *(_parameter(keyword) for keyword in keywords_of(group))]
        vars(command)["__signature__"] = declared.replace(parameters=parameters)
        command.__annotations__ = {one.name: one.annotation for one in parameters}
        return command

    return decorate


@cache
def _parameter(keyword: Keyword) -> Parameter:
    option = keyword.option
    parsed = _type_to_parse(keyword)
    help = f"{keyword.description} Repeatable." if parsed == list[str] else keyword.description
    flag = typer.Option(*_spellings(keyword), help=help, metavar=option.metavar, show_default=False)
    annotation = Annotated[parsed, flag]  # type: ignore[valid-type]
    return Parameter(
        keyword.name, Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation
    )


def _spellings(keyword: Keyword) -> list[str]:
    if keyword.option.default is True:
        return [f"{keyword.flag}/--no-{keyword.flag.removeprefix('--')}"]
    if keyword.option.short_flag:
        return [keyword.option.short_flag, keyword.flag]
    return [keyword.flag]


def _type_to_parse(keyword: Keyword) -> Any:
    """Returns the type for typer. A choice stays text, since the library suggests near matches."""
    for scalar in (bool, int, float):
        if scalar in keyword.alternatives:
            return scalar
    is_repeatable = any(get_origin(one) in (Iterable, Sequence) for one in keyword.alternatives)
    return list[str] if is_repeatable else str
