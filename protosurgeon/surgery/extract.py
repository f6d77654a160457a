"""Narrows a model to what lies between its inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.edit.pruning import drop_unused_functions, prune
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import guessing, liveness
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes import inputs as feeding
from protosurgeon.passes.control_flow.control import drop_needless_controls
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.support.wording import listing


def declare(
    model: Model, inputs: Iterable[str] = (), outputs: Iterable[str] = (), cut: bool = True
) -> None:
    """Settles the model's inputs and outputs, cuts it at the inputs, and notes what was guessed."""
    inputs = [name for typed in inputs for name in _ports_of_pipeline(model, typed) or [typed]]
    named_inputs, named_outputs = (
        model.resolve(inputs, model.inputs),
        model.resolve(outputs, model.outputs),
    )
    if not named_outputs and not model.outputs:
        if signatures := model.collections.signatures:
            raise SurgeryError(
                f"The model has the signatures {listing(signatures, 12)}. Pick one with --signature."
            )
        model.outputs = model.likely_outputs()
        if not model.outputs:
            raise SurgeryError(
                "No node of the graph looks like an output. Name them with --outputs."
            )
        model.notes.append(f"Took {listing(model.outputs)} as the outputs. --outputs names others.")
    model.outputs = named_outputs or model.outputs
    for name in (name for name in named_outputs.values() if frames_of(model.graph[name])):
        raise SurgeryError(
            f"'{name}' lies inside a while loop, where it cannot be fetched. Name the loop's Exit."
        )
    others = {key: name for key, name in model.inputs.items() if name not in named_inputs.values()}
    model.inputs = named_inputs or model.inputs

    fed = [model.graph.tensor(name) for name in model.inputs.values()]
    if cut:
        feeding.cut(
            fed, [tensor for name in model.outputs.values() for tensor in model.tensors_of(name)]
        )
    needed = walks.upstream((model.graph[name] for name in model.outputs.values()), stop=fed)
    keys = {names.canonical(name): key for key, name in others.items()}
    taken = {tensor.node.name for tensor in fed} | model.assets.keys()
    unnamed = [
        node.name
        for node in guessing.placeholders(model.graph)
        if node in needed and node.name not in taken
    ]
    if model.inputs:
        unnamed = [
            name
            for name in unnamed
            if model.graph[name].op != "PlaceholderWithDefault" or name in keys
        ]
    if unnamed:
        model.notes.append(
            f"Took {listing(unnamed)} as {'further' if model.inputs else 'the'} inputs."
        )
    model.inputs |= {keys.get(name, name): name for name in unnamed}


def bring_out_of_functions(model: Model, typed: Sequence[str]) -> None:
    """Inlines calls where a name may lie inside one, perhaps under the scope of its call."""
    graph = model.graph
    unknown = {names.node_of(name) for name in typed} - {*model.inputs, *model.outputs}
    unknown = {name for name in unknown if name not in graph}
    if not (
        unknown
        and any(
            f"/{name}".endswith(f"/{inner}")
            for inner in model.graph.library.node_names()
            for name in unknown
        )
    ):
        return
    inline_calls(graph, keep={node.name for node in graph})
    drop_needless_controls(graph)
    drop_unused_functions(graph)
    needed = walks.upstream(map(graph.__getitem__, model.likely_outputs().values()))
    for name in sorted(unknown):
        if others := [node for node in graph.find(f"*/{name}") if node in needed]:
            model.notes.append(
                f"'{name}' belongs to the first call of its function. Later calls have {listing(others)}."
            )


def _ports_of_pipeline(model: Model, name: str) -> list[str]:
    """Naming the end of an input pipeline cuts all of it."""
    node = model.graph.get(name)
    is_pipeline = (
        node is not None and node.op.startswith(kinds.PIPELINE_ENDS) and len(node.outputs) > 1
    )
    return (
        [tensor.name for tensor in node.outputs if tensor.consumers] if node and is_pipeline else []
    )


def adjust_inputs(
    model: Model, input_shape: Mapping[str, ShapeLike], values: Mapping[str, Any]
) -> None:
    """Applies --input-shape and --set."""
    for name, shape in input_shape.items():
        feeding.set_shape(model.tensor(name, model.inputs), shapes.parse(shape))
    for name, value in values.items():
        tensor = model.tensor(name, model.inputs)
        feeding.pin(tensor, value)
        model.inputs = {
            key: name for key, name in model.inputs.items() if model.graph.tensor(name) != tensor
        }


def trim(model: Model, also: Iterable[Node] = ()) -> None:
    """Removes all that the declared inputs and outputs can do without. What sets up the rest stays."""
    prune(model.graph, [*liveness.endpoints(model), *also])
    drop_unused_functions(model.graph)


def trim_throughout(model: Model) -> int:
    """Removes what neither the outputs nor the set-up of variables and tables need."""
    before = len(model.graph)
    trim(model)
    return before - len(model.graph) + sum(map(prune, model.graph.library.bodies(model.graph)))


def publish(model: Model) -> None:
    """Names a node after each key of the signature, so that a bare GraphDef is fed and fetched by the keys."""
    graph = model.graph
    ports = [(key, graph.tensor(name), True) for key, name in model.inputs.items()]
    ports += [
        (key, graph.tensor(name), False)
        for key, name in model.outputs.items()
        if model.tensors_of(name)
    ]
    if all(names.canonical(key) == tensor.reference for key, tensor, _ in ports):
        return
    published = {
        tensor.node.name for key, tensor, _ in ports if names.canonical(key) == tensor.reference
    }
    aliases: dict[Tensor, Node] = {}
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}
    for key, tensor, is_input in ports:
        name = key
        if names.canonical(key) != tensor.reference:
            name = names.unique(names.legalize(key.removesuffix(":0")), published)
            published.add(name)
            if name in graph:
                graph[name].name = graph.unique_name(name)
            if (
                is_input and tensor in aliases
            ):  # whichever of its keys is fed, the value gets through
                alias = graph.add("Identity", aliases[tensor], name=name)
                graph.unchecked.redirect({aliases[tensor].output: alias.output}, spare=[alias])
                aliases[tensor] = alias
            elif is_input:
                aliases[tensor] = feeding.placeholder_behind(tensor)
                aliases[tensor].name = name
            else:
                graph.add("Identity", tensor, name=name)
            if name != key.removesuffix(":0"):
                model.notes.append(
                    f"The key '{key}' cannot be the name of its node, which is '{name}'."
                )
        (inputs if is_input else outputs)[key] = name
    model.inputs, model.outputs = inputs, {**model.outputs, **outputs}
