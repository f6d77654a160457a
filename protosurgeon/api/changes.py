"""Applies the options that settle a model's inputs and outputs, and records what they changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from protosurgeon.api.options.parsing import assignments, input_shapes, name_list
from protosurgeon.api.options.shared import Feeding, Narrowing
from protosurgeon.formats.saving import BARE_FORMATS, Destination
from protosurgeon.graph import names
from protosurgeon.model.model import Model
from protosurgeon.ops.shapes import Shape
from protosurgeon.support.wording import listing
from protosurgeon.surgery.endpoints import (
    adjust_inputs,
    bring_out_of_functions,
    declare,
    give_keys,
    keep_main_signature,
    split_keys,
)
from protosurgeon.surgery.resize.resizing import changed_axes


class Changes(NamedTuple):
    """How a result differs from its source on purpose. Verification allows for these."""

    input_shape: Mapping[str, Shape]
    values: Mapping[str, Any]
    """The value that each pinned input was given."""
    named_inputs: Sequence[str] = ()
    """The inputs that the user named."""
    former_names: Mapping[str, str] = MappingProxyType({})
    """For each input or output that was renamed, its name in the source."""
    preparations: Sequence[Callable[[Model], object]] = ()
    """The edits that the source needs before it computes what the result should."""
    before_resizing: Model | None = None
    """A copy of the model from before a fixed size changed, if that is to be proved."""

    def with_preparation(self, prepare: Callable[[Model], object]) -> Changes:
        return self._replace(preparations=(*self.preparations, prepare))

    def with_values(self, values: Mapping[str, Any]) -> Changes:
        return self._replace(values={**self.values, **values})


def changes_of(options: Feeding) -> Changes:
    """Reads --input-shape and --set."""
    return Changes(
        input_shape=input_shapes(options["input_shape"]),
        values=assignments(options["set"], "--set", "is_training=false"),
    )


def adjust(model: Model, options: Feeding, prunes: bool = False) -> Changes:
    """Applies --input-shape and --set. `prunes` says that only what the outputs need will stay."""
    changes = changes_of(options)
    if options.get("verify") and _changes_a_fixed_size(model, changes):
        changes = changes._replace(before_resizing=model.copy())
    outputs = [*model.interface.output_names(), *model.state.values()] if prunes else []
    adjust_inputs(model, changes.input_shape, changes.values, outputs)
    if changes.values and model.state:
        model.restrict()  # An input that is set carries no state.
    return changes


def _changes_a_fixed_size(model: Model, changes: Changes) -> bool:
    return any(
        changed_axes(model.tensor(name, model.inputs).shape, shape)
        for name, shape in changes.input_shape.items()
    )


def choose_signatures(
    model: Model, options: Mapping[str, Any], destination: Destination | None
) -> None:
    """Leaves the signatures that the result is to have: all, unless it can have only one."""
    if options["outputs"]:
        return  # Declaring them drops the other signatures.
    is_bare = destination is not None and destination.format in BARE_FORMATS
    if not model.outputs:
        if destination and model.signatures and not is_bare:
            model.interface.choose(min(model.signatures))  # All stay, so any may be the main one.
    elif options["signature"]:
        keep_main_signature(model, "The result keeps only the signature named in --signature.")
    elif is_bare:
        keep_main_signature(
            model, "A GraphDef keeps only one signature. Use --format saved-model to keep them all."
        )


def narrow(
    model: Model,
    options: Narrowing,
    *,
    cut: bool = True,
    infer_shapes: bool = False,
    default_outputs: Callable[[Model], list[str]] | None = None,
) -> Changes:
    """Declares a model's inputs and outputs, and applies --input-shape and --set.

    `cut` makes the inputs placeholders, and `infer_shapes` lets TensorFlow find their shapes.
    `default_outputs` is asked where neither the user nor the model names any.
    """
    fed = split_keys(name_list(options["inputs"]), model.inputs, "--inputs")
    fetched = split_keys(name_list(options["outputs"]), model.outputs, "--outputs")

    def make_nameable(target: Model) -> None:
        bring_out_of_functions(target, [*fed.values(), *fetched.values()])
        give_keys(target, fed, fetched)

    make_nameable(model)
    inputs = list(fed)
    outputs = list(fetched)
    if infer_shapes:
        from protosurgeon.passes.annotate import annotate_for_cuts  # Few verbs need the passes.

        annotate_for_cuts(model.graph, [model.tensor(name, model.inputs) for name in inputs])
    if default_outputs and not outputs and not model.outputs:
        outputs = default_outputs(model)
        if outputs:
            taken = listing(outputs, most=12)
            model.notes.append(f"Took {taken} as the outputs. --outputs names others.")
    declare(model, inputs, outputs, cut)
    ports = [key for key in model.inputs if names.node_of(key) in inputs]
    changes = adjust(model, options, prunes=cut)
    return changes._replace(named_inputs=[*inputs, *ports]).with_preparation(make_nameable)
