"""Every transform by name: the classic ones, our own passes, and those of plugins."""

from __future__ import annotations

import inspect
import json
import runpy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.model.model import Model
from protosurgeon.passes import batch_norm, layout, precision, quantize, standard, training
from protosurgeon.rewrite.pipeline import Pass, PassManager
from protosurgeon.rewrite.rules import Rule
from protosurgeon.support.paths import as_path
from protosurgeon.support.wording import listing, not_found
from protosurgeon.surgery import simplify
from protosurgeon.surgery.trimming import trim_throughout
from protosurgeon.transforms import classic, syntax

Transform: TypeAlias = Callable[..., int | None]
"""A function that edits the model in its first parameter, and may return how many changes."""

_RETIRED = {
    "quantize_nodes": "Use `export --target litert --quantize int8`",
    "freeze_requantization_ranges": (
        "Use `export --target litert --quantize int8 --feeds`, which calibrates"
    ),
    "sparsify_gather": "Use `optimize --quantize int8` to make a large table smaller",
    "backport_tensor_array_v3": "Use `export --target tf1.4`, which unrolls loops",
}
_PASSES = [
    *standard.PASSES,
    batch_norm.use_moving_statistics,
    layout.to_channels_last,
    precision.halve,
    precision.widen_halves,
    standard.SINK_TRANSPOSES,
    quantize.quantize_float16,
    quantize.quantize_int8,
]
_PLUGIN_MODULE = "protosurgeon_plugin"
_IGNORE_ERRORS = Parameter("ignore_errors", Parameter.KEYWORD_ONLY, default=False)
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def optimize(model: Model) -> int:
    """Runs all the passes of `protosurgeon optimize`, to a fixed point."""
    pruned = trim_throughout(model)
    manager = PassManager(model.graph, prune)
    manager.run_to_fixed_point(standard.PASSES)
    return pruned + sum(step.changes for step in manager.steps.values())


def prune_graph(model: Model) -> int:
    """Removes what neither the outputs nor the initializers of variables and tables need."""
    return trim_throughout(model)


def freeze(model: Model) -> int:
    """Turns variables and tables into constants, as `protosurgeon freeze` does."""
    from protosurgeon.surgery.freeze import freezing

    holders = len(model.store.holders())
    freezing.freeze(model, freezing.Choices())
    return holders


def inference(model: Model) -> int:
    """Turns training flags off and removes dropout, as `--inference` does. This changes results."""
    return simplify.turn_training_off(model)


def remove_dropout(model: Model) -> int:
    """Removes dropout, in the form that any TensorFlow version builds. This changes results."""
    before = len(model.graph)
    training.remove_dropout(model.graph)
    return max(before - len(model.graph), 0)


def catalog(plugins: Iterable[str | Path] = ()) -> dict[str, Transform]:
    """Returns the transforms that need no target. Those of a plugin hide any of the same name."""
    transforms: dict[str, Transform] = dict(classic.TRANSFORMS)
    transforms["optimize"] = optimize
    transforms["freeze"] = freeze
    transforms["inference"] = inference
    transforms["prune"] = prune_graph
    transforms["prune_graph"] = prune_graph
    transforms["remove_dropout"] = remove_dropout
    for one in _PASSES:
        transforms[one.name] = _from_pass(one)
    for plugin in plugins:
        transforms |= _from_plugin(as_path(plugin))
    return transforms


def with_lowerings(transforms: Mapping[str, Transform]) -> dict[str, Transform]:
    """Returns some transforms, and then the rewrites of `export`, which take a while to load."""
    from protosurgeon.transforms import lowerings

    others = {name: one for name, one in lowerings.transforms().items() if name not in transforms}
    return {**transforms, **others}


def _from_pass(one: Pass) -> Transform:
    def transform(model: Model) -> int:
        return one.run_everywhere(model.graph)

    transform.__doc__ = one.description
    return transform


def _from_rule(rule: Rule) -> Transform:
    def transform(model: Model) -> int:
        return rule.apply(model)

    transform.__doc__ = rule.__doc__
    return transform


def _from_plugin(path: Path) -> dict[str, Transform]:
    """Returns a file's rules, and its public functions whose first parameter is `model`."""
    if not path.is_file():
        raise SurgeryError(f"There is no plugin '{path}'. Name a Python file.")
    try:
        namespace = runpy.run_path(str(path), run_name=_PLUGIN_MODULE)
    except Exception as error:  # whatever the user's code raises
        raise SurgeryError(
            f"The plugin '{path}' failed to load: {type(error).__name__}: {error}"
        ) from error
    transforms = {}
    for name, item in namespace.items():
        if isinstance(item, Rule):
            transforms[name] = _from_rule(item)
        elif not name.startswith("_") and _is_plugin_function(item):
            transforms[name] = item
    return transforms


def _is_plugin_function(item: Any) -> bool:
    if not inspect.isfunction(item) or item.__module__ != _PLUGIN_MODULE:
        return False
    return list(inspect.signature(item).parameters)[:1] == ["model"]


def _parameters(transform: Transform) -> dict[str, Parameter]:
    """Returns the parameters that a recipe can set: all but the model."""
    _, *others = inspect.signature(transform).parameters.values()
    return {parameter.name: parameter for parameter in others}


def _is_repeatable(parameter: Parameter) -> bool:
    return isinstance(parameter.default, tuple | list) or "Sequence" in str(parameter.annotation)


def describe(transforms: Mapping[str, Transform]) -> dict[str, str]:
    """Maps each transform's signature to what it does. `...` marks a repeatable parameter."""
    descriptions = {}
    for name, transform in transforms.items():
        parameters = ", ".join(_show(parameter) for parameter in _parameters(transform).values())
        signature = f"{name}({parameters})" if parameters else name
        docstring = inspect.getdoc(transform) or ""
        descriptions[signature] = docstring.partition("\n")[0]
    return descriptions


def _show(parameter: Parameter) -> str:
    if _is_repeatable(parameter):
        return f"{parameter.name}..."
    if parameter.default in (parameter.empty, None):
        return parameter.name
    return f"{parameter.name}={json.dumps(parameter.default)}"


class Bound(NamedTuple):
    """A transform with the arguments that a recipe gives it."""

    name: str
    run: Callable[[Model], int | None]
    ignore_errors: bool


def bind(recipe: str, transforms: Mapping[str, Transform]) -> list[Bound]:
    """Returns the steps of a recipe. It finds every mistake before any of them runs."""
    invocations = syntax.parse(recipe)
    if any(invocation.name not in transforms for invocation in invocations):
        transforms = with_lowerings(transforms)
    steps = []
    for invocation in invocations:
        name = invocation.name
        if name not in transforms:
            raise syntax.error_at(recipe, invocation.position, _why_unknown(name, transforms))
        values = _arguments(recipe, invocation, transforms[name])
        ignore_errors = values.pop(_IGNORE_ERRORS.name, False)
        steps.append(Bound(name, partial(transforms[name], **values), ignore_errors))
    return steps


def _why_unknown(name: str, transforms: Mapping[str, Transform]) -> str:
    if name in _RETIRED:
        return f"{name} was made for a runtime that is retired. {_RETIRED[name]}."
    return str(not_found("transform", name, transforms))


def _arguments(recipe: str, invocation: syntax.Invocation, transform: Transform) -> dict[str, Any]:
    """Returns the arguments of one step, in the types that its parameters take."""
    parameters = _parameters(transform) | {_IGNORE_ERRORS.name: _IGNORE_ERRORS}
    values: dict[str, Any] = {}
    for key, text, position in invocation.arguments:
        if key not in parameters:
            problem = not_found("parameter", key, parameters, invocation.name)
            raise syntax.error_at(recipe, position, str(problem))
        if _is_repeatable(parameters[key]):
            values.setdefault(key, []).append(text)
            continue
        default = parameters[key].default
        value = _convert(text, default)
        if value is None or key in values:
            example = json.dumps(default, default=str)
            raise syntax.error_at(recipe, position, f"{key} takes one value, such as {example}.")
        values[key] = value
    required = [
        key for key, parameter in parameters.items() if parameter.default is Parameter.empty
    ]
    if missing := [key for key in required if key not in values]:
        lack = f"{invocation.name} needs {listing(missing)}."
        raise syntax.error_at(recipe, invocation.position, lack)
    return values


def _convert(text: str, default: object) -> object:
    """Returns text as a value of the default's type, or None where it is not one."""
    if isinstance(default, bool):
        return _BOOLEANS.get(text.lower())
    if not isinstance(default, int | float):
        return text
    try:
        return type(default)(text)
    except ValueError:
        return None
