"""Every transform by name: the classic ones, our own passes, and those of plugins."""

from __future__ import annotations

import inspect
import json
import runpy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.passes import batch_norm, layout, quantize, standard, training
from protosurgeon.rewrite.pipeline import PassManager, graph_pass
from protosurgeon.rewrite.rules import Rule
from protosurgeon.support.paths import as_path
from protosurgeon.support.wording import listing, not_found
from protosurgeon.surgery.trimming import trim_throughout
from protosurgeon.transforms import classic, syntax

Transform = Callable[..., int | None]

RETIRED = {
    "quantize_nodes": "Use `export --target litert --quantize int8`",
    "freeze_requantization_ranges": "Use `export --target litert --quantize int8 --feeds`, which calibrates",
    "sparsify_gather": "Use `optimize --quantize int8` to make a large table smaller",
    "backport_tensor_array_v3": "Use `export --target tf1.4`, which unrolls loops",
}


class Bound(NamedTuple):
    name: str
    run: Callable[[Model], int | None]
    ignore_errors: bool


def _in_every_graph(run: Callable[[Graph], int]) -> Transform:
    def transform(model: Model) -> int:
        return sum(map(run, model.graph.with_bodies()))

    transform.__doc__ = run.__doc__
    return transform


def optimize(model: Model) -> int:
    """All the passes of `protosurgeon optimize`, to a fixed point."""
    pruned, ledger = trim_throughout(model), PassManager(model.graph, prune)
    ledger.run_to_fixed_point(standard.PASSES)
    return pruned + sum(step.changes for step in ledger.steps.values())


def remove_dropout(model: Model) -> int:
    """Bypasses dropout, as each generation of TensorFlow spells it. This changes results."""
    before = len(model.graph)
    training.remove_dropout(model.graph)
    return max(before - len(model.graph), 0)


def catalog(plugins: Iterable[str | Path] = ()) -> dict[str, Transform]:
    own: list[Any] = [
        graph_pass()(batch_norm.use_moving_statistics),
        layout.to_channels_last,
        quantize.quantize_float16,
        quantize.quantize_int8,
    ]
    found = dict(_functions(vars(classic), classic.__name__))
    found |= {
        "optimize": optimize,
        "prune_graph": trim_throughout,
        "remove_dropout": remove_dropout,
    }
    found |= {one.name: _in_every_graph(one.run) for one in standard.PASSES}
    found |= {one.name: _in_every_graph(one.run) for one in own}
    for plugin in plugins:
        found |= _plugin(as_path(plugin))
    return found


def _functions(namespace: dict[str, Any], module: str) -> Iterator[tuple[str, Transform]]:
    for name, item in namespace.items():
        is_public = inspect.isfunction(item) and item.__module__ == module and name[:1] != "_"
        if is_public and list(inspect.signature(item).parameters)[:1] == ["model"]:
            yield name, item


def _plugin(path: Path) -> dict[str, Transform]:
    """Its rules, and its functions whose first parameter is `model`."""
    if not path.is_file():
        raise SurgeryError(f"There is no plugin '{path}'. Name a Python file.")
    try:
        namespace = runpy.run_path(str(path), run_name="protosurgeon_plugin")
    except Exception as error:  # whatever the user's code raises
        raise SurgeryError(
            f"The plugin '{path}' failed to load: {type(error).__name__}: {error}"
        ) from error
    rules = {
        name: _in_every_graph(item) for name, item in namespace.items() if isinstance(item, Rule)
    }
    return rules | dict(_functions(namespace, "protosurgeon_plugin"))


def _parameters(transform: Transform) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(transform).parameters.items())[1:])


def _is_list(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.default, tuple | list) or "Sequence" in str(parameter.annotation)


def describe(transforms: dict[str, Transform]) -> dict[str, str]:
    """From each transform's signature to what it does. `...` marks a parameter that may be repeated."""

    def show(parameter: inspect.Parameter) -> str:
        if _is_list(parameter):
            return f"{parameter.name}..."
        is_open = parameter.default in (parameter.empty, None)
        return parameter.name if is_open else f"{parameter.name}={json.dumps(parameter.default)}"

    shown = {
        name: ", ".join(map(show, _parameters(transform).values()))
        for name, transform in transforms.items()
    }
    return {
        f"{name}({shown[name]})" if shown[name] else name: (
            inspect.getdoc(transform) or ""
        ).partition("\n")[0]
        for name, transform in transforms.items()
    }


def bind(recipe: str, transforms: dict[str, Transform]) -> list[Bound]:
    """Finds every mistake in a recipe before any of it runs."""
    bound = []
    for name, arguments, position in syntax.parse(recipe):
        if name in RETIRED and name not in transforms:
            raise syntax.error_at(
                recipe, position, f"{name} served a runtime that is retired. {RETIRED[name]}."
            )
        if name not in transforms:
            raise syntax.error_at(recipe, position, str(not_found("transform", name, transforms)))
        parameters = {**_parameters(transforms[name]), "ignore_errors": _IGNORE_ERRORS}
        values: dict[str, Any] = {}
        for key, text, place in arguments:
            if key not in parameters:
                raise syntax.error_at(
                    recipe, place, str(not_found("parameter", key, parameters, name))
                )
            if _is_list(parameters[key]):
                values.setdefault(key, []).append(text)
            elif key in values or (value := _convert(text, parameters[key].default)) is None:
                raise syntax.error_at(
                    recipe,
                    place,
                    f"{key} takes one value, such as {json.dumps(parameters[key].default, default=str)}.",
                )
            else:
                values[key] = value
        if missing := [
            key
            for key, parameter in parameters.items()
            if parameter.default is parameter.empty and key not in values
        ]:
            raise syntax.error_at(recipe, position, f"{name} needs {listing(missing)}.")
        ignore_errors = values.pop("ignore_errors", False)
        bound.append(Bound(name, partial(transforms[name], **values), ignore_errors))
    return bound


_IGNORE_ERRORS = inspect.Parameter("ignore_errors", inspect.Parameter.KEYWORD_ONLY, default=False)


def _convert(text: str, default: object) -> object:
    """To the type of the default. None where it is not of that type."""
    if isinstance(default, bool):
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower())
    try:
        return type(default)(text) if isinstance(default, int | float) else text
    except ValueError:
        return None
