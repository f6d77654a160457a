"""Makes typer's flags from the library's declarations of its options."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any, get_origin

import typer

from protosurgeon.api.options.declaration import Keyword
from protosurgeon.api.options.shared import keywords_of


def with_flags(command: Callable[..., None], group: type) -> Callable[..., None]:
    """Returns a command that shows typer a group's flags in the place of its `**options`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(**arguments)

    declared = signature(command)
    own = [one for one in declared.parameters.values() if one.kind != one.VAR_KEYWORD]
    parameters = [*own, *(_parameter(keyword) for keyword in keywords_of(group))]
    vars(run)["__signature__"] = declared.replace(parameters=parameters)
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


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
