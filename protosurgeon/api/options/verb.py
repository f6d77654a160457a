"""The decorator that gives a verb its options."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from protosurgeon.api.options.declaration import Keyword
from protosurgeon.api.options.shared import keywords_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def verb(group: type) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Decorates a function that takes `**options: Unpack[group]`.

    The function gets every option of the group, checked, and with its default where it was left
    out or None. Its docstring ends in an `Args:` section, to which the options are added.
    """
    keywords = keywords_of(group)

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(function)
        def with_options(*args: Parameters.args, **given: Parameters.kwargs) -> Result:
            options = _with_defaults(keywords, given)
            others = {name: value for name, value in given.items() if name not in options}
            _require_known(function, others)
            return function(*args, **others, **options)  # type: ignore[arg-type]

        with_options.__doc__ = _docstring(function, keywords)
        vars(with_options)["__signature__"] = _signature(function, keywords)
        return with_options

    return decorate


def _with_defaults(keywords: Sequence[Keyword], given: Mapping[str, Any]) -> dict[str, Any]:
    options = {}
    for keyword in keywords:
        value = given.get(keyword.name)
        if value is None:
            value = keyword.option.default
        else:
            keyword.require_valid(value)
        options[keyword.name] = value
    return options


def _require_known(function: Callable[..., object], names: Mapping[str, object]) -> None:
    known = [parameter.name for parameter in _own_parameters(function)]
    for name in names:
        if name not in known:
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument '{name}'")


def _own_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]


def _docstring(function: Callable[..., object], keywords: Sequence[Keyword]) -> str:
    entries = [f"    {keyword.name}: {keyword.description}" for keyword in keywords]
    return "\n".join([inspect.cleandoc(function.__doc__ or ""), *entries])


def _signature(function: Callable[..., object], keywords: Sequence[Keyword]) -> inspect.Signature:
    """Returns the signature that `help` and notebooks show, with the options spelled out."""
    parameters = _own_parameters(function)
    for keyword in keywords:
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(keyword.name, kind, default=keyword.option.default))
    return inspect.signature(function).replace(parameters=parameters)
