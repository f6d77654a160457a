"""The stages of `optimize`: it freezes, prunes, turns training off and runs the standard passes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from protosurgeon.graph import names, walks
from protosurgeon.graph.edit.pruning import drop_unused_functions, prune
from protosurgeon.model.model import Model, secure_constants
from protosurgeon.passes import layout, quantize, standard, training
from protosurgeon.passes.control_flow import control
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.passes.recurrent.cudnn import spell_out_cudnn
from protosurgeon.rewrite.pipeline import Pass, PassManager
from protosurgeon.support.choices import Quantization
from protosurgeon.support.wording import listing
from protosurgeon.surgery.endpoints import adjust_inputs
from protosurgeon.surgery.publishing import publish
from protosurgeon.surgery.trimming import trim

_QUANTIZERS = {"float16": quantize.quantize_float16, "int8": quantize.quantize_int8}


class Inference(NamedTuple):
    """The inputs that need care when training is turned off."""

    named_inputs: Sequence[str]
    """The user named these, so they stay inputs."""
    signature_inputs: Sequence[str]
    """The source's signature lists these, so they are most likely features and no flags."""
    expose_state: bool = False
    """True makes the variables that carry state inputs and outputs."""


class Simplified(NamedTuple):
    manager: PassManager
    pinned: dict[str, Any]
    """The value that each input was given to turn training off."""


def simplify(model: Model, freezes: bool, inference: Inference | None = None) -> Simplified:
    """Simplifies, in place, a model whose inputs and outputs are declared."""
    manager = PassManager(model.graph, prune)
    publish(model)
    pinned: dict[str, Any] = {}
    if inference:
        pinned |= _pin_training_flags(model, inference)
    if freezes and model.is_trained:
        _freeze(model, expose_state=inference is not None and inference.expose_state)
        manager.record("freeze", 1)
    if removed := _remove_dead_code(model):
        manager.record("prune", removed)
    if inference:
        pinned |= _remove_dropout(model, inference)
        manager.record("inference", 1)
    manager.run_to_fixed_point(standard.PASSES)
    drop_unused_functions(model.graph)
    model.restrict()
    return Simplified(manager, pinned)


def turn_training_off(model: Model) -> int:
    """Pins the training flags and removes dropout, and returns the number of nodes removed."""
    before = len(model.graph)
    inference = Inference((), signature_inputs=list(model.inputs) if model.signatures else ())
    _pin_training_flags(model, inference)
    _remove_dropout(model, inference)
    return max(before - len(model.graph), 0)


def _freeze(model: Model, expose_state: bool) -> None:
    from protosurgeon.surgery.freeze.freezing import Choices, freeze

    freeze(model, Choices(expose_state=expose_state))
    secure_constants(model)


def _remove_dead_code(model: Model) -> int:
    before = len(model.graph)
    control.drop_dangling_colocation(model.graph)
    trim(model)
    return before - len(model.graph)


def _pin_training_flags(model: Model, inference: Inference) -> dict[str, Any]:
    declared = _input_nodes(model, inference.signature_inputs)
    for signature in model.interface.live[1:]:
        declared.update(signature.inputs.keys_by_node)
    flags = training.training_inputs(model.graph, declared)
    return _pin(model, flags, spared=_input_nodes(model, inference.named_inputs))


def _remove_dropout(model: Model, inference: Inference) -> dict[str, Any]:
    """Removes dropout, and pins the inputs that gave its rates, unless they serve other ends."""
    named = _input_nodes(model, inference.named_inputs)
    inline_calls(model.graph)
    pinned = {}
    if rates := training.remove_dropout(model.graph, named):
        outputs = [model.graph[name] for name in model.interface.output_names()]
        needed = {node.name for node in walks.upstream(outputs)}
        pinned = _pin(model, rates, spared=named | needed)
    trim(model)
    return pinned


def _pin(model: Model, values: Mapping[str, Any], spared: Collection[str]) -> dict[str, Any]:
    pinned = {name: value for name, value in values.items() if name not in spared}
    if pinned:
        adjust_inputs(model, {}, pinned)
        settings = [f"{name}={str(value).lower()}" for name, value in pinned.items()]
        model.notes.append(f"Set {listing(settings)}.")
    return pinned


def _input_nodes(model: Model, keys: Collection[str]) -> set[str]:
    inputs = model.likely_inputs()
    return {names.node_of(inputs[key]) for key in keys if key in inputs}


def to_channels_last(manager: PassManager) -> None:
    """Rewrites the manager's graph for NHWC, and simplifies it again."""
    manager.run(Pass("to_channels_last", layout.to_channels_last))
    manager.run_to_fixed_point([standard.SINK_TRANSPOSES, *standard.PASSES])


def quantize_weights(model: Model, manager: PassManager, how: Quantization) -> None:
    if not manager.run(Pass(f"quantize_{how}", _QUANTIZERS[how])):
        model.notes.append(
            "Quantized nothing: no layer has a float32 constant of "
            f"{quantize.MINIMUM_SIZE:,} or more elements."
        )


# The source of a simplified model needs these edits before the two can be compared.


def remove_dropout_from_source(source: Model, named_inputs: Sequence[str]) -> None:
    """Removes dropout without inlining, so that the source changes as little as it can."""
    resolved = source.resolve(named_inputs, source.inputs)
    training.remove_dropout(source.graph, {names.node_of(name) for name in resolved.values()})


def make_runnable(source: Model) -> None:
    """Puts bare transposes around NCHW ops, and spells out CudnnRNN, so that a CPU runs them."""
    spell_out_cudnn(source.graph)
    for graph in source.graph.with_bodies():
        layout.to_channels_last(graph)
