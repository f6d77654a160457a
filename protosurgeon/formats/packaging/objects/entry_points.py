"""Writes the signatures, and the functions of the root object that stand for the same."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

from protosurgeon.formats.objects.wrappers import traces_of
from protosurgeon.formats.packaging.objects import functions, structures
from protosurgeon.formats.packaging.objects.builder import ROOT, Builder
from protosurgeon.formats.packaging.objects.functions import Carved
from protosurgeon.graph import names
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.infos import tensors_of
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.runtime.schemas import (
    SavedObject,
    SavedObjectGraph,
    SignatureDef,
    StructuredValue,
)


class _Retraced(NamedTuple):
    """The function that takes the place of one of the source's traces."""

    function: Carved
    arguments: list[Tensor]
    results: list[Tensor]


def add_entry_points(builder: Builder, model: Model, source: SavedObjectGraph) -> list[str]:
    """Adds `signatures` and the endpoints to the root, and returns the functions that are lost."""
    signature_map = builder.add_container("signature_map")
    retraced: dict[str, _Retraced] = {}
    for key, signature in model.interface.distinct().items():
        described = model.collections.proto.signature_def[key]
        wrapper = _add_signature(builder, model, key, signature, described, retraced)
        builder.attach(signature_map, dict.fromkeys(model.interface.keys_of(signature), wrapper))
    builder.attach(ROOT, {"signatures": signature_map})

    lost = []
    children = source.nodes[ROOT].children if source.nodes else []
    for child in children:
        saved = source.nodes[child.node_id]
        traces = traces_of(saved)
        kept = [name for name in traces if name in retraced and name in source.concrete_functions]
        if kept:
            endpoint = _add_endpoint(builder, source, saved, {one: retraced[one] for one in kept})
            builder.attach(ROOT, {child.local_name: endpoint})
        if len(kept) < len(traces):
            lost.append(child.local_name)
    return lost


def _add_signature(
    builder: Builder,
    model: Model,
    key: str,
    signature: Signature,
    described: SignatureDef,
    retraced: dict[str, _Retraced],
) -> int:
    """Adds a function and its wrapper, as TensorFlow would, and files the function's old name."""
    inputs = tensors_of(described.inputs)
    outputs = tensors_of(described.outputs)
    trace = signature.trace
    traced_inputs = _in_order(inputs, trace.inputs) if trace else None
    traced_outputs = _in_order(outputs, trace.outputs) if trace else None
    input_keys = traced_inputs or list(inputs)
    output_keys = traced_outputs or list(outputs)

    arguments = [model.graph.tensor(inputs[label]) for label in input_keys]
    results = [model.graph.tensor(outputs[label]) for label in output_keys]
    function = functions.carve(arguments, results, model.assets)
    builder.define(function.proto, key)
    if trace and traced_inputs is not None and traced_outputs is not None:
        for name in trace.copies or [trace.function]:
            retraced.setdefault(name, _Retraced(function, arguments, results))

    parameters = _parameters(inputs)
    positions = {label: input_keys.index(label) for label in parameters.values()}
    ports = [output_keys.index(label) for label in outputs]
    wrapper = Carved(functions.wrap(function.proto, positions, ports), function.captures)
    builder.define(wrapper.proto, f"signature_wrapper_{key}")
    return _add_wrapper(builder, wrapper, parameters, described)


def _in_order(present: Collection[str], traced: Sequence[str]) -> list[str] | None:
    """Returns the keys in the order of a trace, or None where they no longer fit it."""
    if sorted(present) == sorted(traced):
        return list(traced)
    return list(present) if len(present) == len(traced) == 1 else None


def _parameters(keys: Collection[str]) -> dict[str, str]:
    """Returns each key by its name as a Python parameter, in the order of those names."""
    parameters: dict[str, str] = {}
    for key in keys:
        name = re.sub(r"\W", "_", key)
        if not name[:1].isalpha() or keyword.iskeyword(name):
            name = f"arg_{name}"
        parameters[names.unique(name, parameters)] = key
    return dict(sorted(parameters.items()))


def _add_wrapper(
    builder: Builder, wrapper: Carved, parameters: Mapping[str, str], described: SignatureDef
) -> int:
    inputs = {
        name: structures.spec_of_info(key, described.inputs[key])
        for name, key in parameters.items()
    }
    outputs = {key: structures.spec_of_info(key, info) for key, info in described.outputs.items()}
    builder.describe(wrapper, ((), inputs), outputs)
    positional = 1 if len(parameters) == 1 else 0
    spec = structures.function_spec(keyword_only=list(parameters))
    return builder.add_concrete(wrapper.proto.signature.name, parameters.values(), positional, spec)


def _add_endpoint(
    builder: Builder, source: SavedObjectGraph, saved: SavedObject, traces: Mapping[str, _Retraced]
) -> int:
    """Adds a function that is called as the source's was, and computes the new model."""
    is_concrete = saved.HasField("bare_concrete_function")
    concrete = saved.bare_concrete_function
    spec = deepcopy(concrete.function_spec if is_concrete else saved.function.function_spec)
    for name, (function, arguments, results) in traces.items():
        former = deepcopy(source.concrete_functions[name])
        _follow(former.canonicalized_input_signature, arguments)
        _follow(former.output_signature, results)
        _follow(spec.input_signature, arguments)
        builder.describe(function, former.canonicalized_input_signature, former.output_signature)
    new_names = [one.function.proto.signature.name for one in traces.values()]
    if not is_concrete:
        return builder.add_function(new_names, spec)
    positional = concrete.allowed_positional_arguments
    return builder.add_concrete(new_names[0], concrete.argument_keywords, positional, spec)


def _follow(structure: StructuredValue, tensors: Sequence[Tensor]) -> None:
    """Gives the dense tensors of a structure the dtypes and shapes that they have now."""
    remaining = list(reversed(tensors))
    for spec in structures.specs_in(structure):
        if spec.HasField("type_spec_value"):
            components = spec.type_spec_value.num_flat_components
            del remaining[len(remaining) - components :]
        elif remaining:
            structures.follow(spec, remaining.pop())
