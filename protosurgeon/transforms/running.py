"""Runs the transforms of a recipe on a model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.model.model import Model
from protosurgeon.passes.control_flow import control
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.transforms.catalog import Bound


class Transformed(NamedTuple):
    model: Model
    manager: PassManager
    former_names: dict[str, str]
    """For each input or output that a transform renamed, the name that it had."""


def run_recipe(model: Model, transforms: Iterable[Bound]) -> Transformed:
    """Runs the transforms in order, and uses the model up."""
    for graph in model.graph.with_bodies():
        control.dissolve_clusters(graph)  # Whatever the recipe, a cluster survives no edit.
    manager = PassManager(model.graph)
    old_keys = [*model.inputs, *model.outputs]
    for transform in transforms:
        model = _run(transform, model, manager)
    new_keys = [*model.inputs, *model.outputs]
    former_names = {}
    if len(new_keys) == len(old_keys):
        former_names = {new: old for old, new in zip(old_keys, new_keys, strict=True) if old != new}
    model.restrict()
    return Transformed(model, manager, former_names)


def _run(transform: Bound, model: Model, manager: PassManager) -> Model:
    """Returns the model, or its state from before where the transform failed and may."""
    backup = model.copy() if transform.ignore_errors else None
    try:
        manager.record(transform.name, transform.run(model) or 0)
    except SurgeryError as error:
        if backup is None:
            raise SurgeryError(f"{transform.name} failed. {error}") from error
        backup.notes = [*model.notes, f"Skipped {transform.name}. {error}"]
        manager.graph = backup.graph
        return backup
    return model
