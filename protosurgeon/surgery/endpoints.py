"""Settles a model's inputs and outputs from what the user named."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import guessing
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.interface import left_out
from protosurgeon.model.signatures.signature import Endpoints
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes import inputs as feeding
from protosurgeon.support.wording import listing
from protosurgeon.surgery import former_inputs
from protosurgeon.surgery.resize.resizing import Resized, resize


def declare(
    model: Model, inputs: Iterable[str] = (), outputs: Iterable[str] = (), cut: bool = True
) -> None:
    """Settles the model's inputs and outputs, cuts it at the inputs, and notes what was guessed."""
    named_inputs = model.resolve(_with_pipeline_ports(model.graph, inputs), model.inputs)
    named_outputs = model.resolve(outputs, model.outputs)
    if named_outputs:
        _require_fetchable(model.graph, named_outputs.values())
        model.outputs = named_outputs
        keep_main_signature(model, "The result keeps only the outputs named in --outputs.")
    elif not model.outputs:
        _guess_outputs(model)

    former_keys = {
        names.canonical(name): key
        for key, name in model.inputs.items()
        if name not in named_inputs.values()
    }
    if named_inputs:
        model.inputs = named_inputs
    shared = [] if named_inputs else _inputs_that_others_compute(model)
    for key in shared:
        model.inputs[key] = _with_default(model.graph.tensor(model.inputs[key]))
    fed = [model.graph.tensor(name) for name in model.inputs.values()]
    if cut:
        cuts = [model.graph.tensor(name) for key, name in model.inputs.items() if key not in shared]
        _cut_at(model, cuts)
    _declare_other_placeholders(model, fed, former_keys)
    if cut and named_inputs:
        _cut_other_signatures(model)


def _cut_at(model: Model, cuts: Sequence[Tensor]) -> None:
    """Makes inputs of some tensors, in place of the placeholders that they were computed from."""
    declared = {model.graph[name] for name in model.inputs.values()}
    sources = guessing.placeholders(walks.upstream(tensor.node for tensor in cuts))
    replaced = [node for node in sources if node.op == "Placeholder" and node not in declared]
    feeding.cut(cuts, output_tensors(model))
    if not replaced:
        return
    outputs = [tensor.node for tensor in output_tensors(model)]
    if released := former_inputs.release(replaced, outputs):
        model.notes.append(f"Left out the lookups and checks that needed {listing(released)}.")


def split_keys(typed: Iterable[str], declared: Endpoints, flag: str) -> dict[str, str]:
    """Maps each key to the name that it stands for: `key=name` gives one, and `name` is its own.

    The key of a sparse or ragged tensor among the `declared` gives one for each component.
    """
    found: dict[str, str] = {}
    for text in typed:
        key, equals, whole = (part.strip() for part in text.partition("="))
        if not equals:
            whole = key
        elif not whole or not key or names.legalize(key) != key:
            raise SurgeryError(
                f"{flag} cannot use '{text}'. Write a legal node name and then the tensor, "
                f"as in {flag} vector=net/embed/Relu."
            )
        for name in declared.expand([whole]):
            own_key = key + name.removeprefix(whole)
            if found.setdefault(own_key, name) != name:
                raise SurgeryError(f"{flag} gives the name '{own_key}' to two tensors.")
    return found


def give_keys(model: Model, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """Declares tensors under the new keys that `split_keys` found. An input loses its old key."""
    new_inputs = _resolve_new_keys(model, inputs, model.inputs)
    new_outputs = _resolve_new_keys(model, outputs, model.outputs)
    if not new_inputs and not new_outputs:
        return
    rekeyed = {names.canonical(name) for name in new_inputs.values()}
    kept = {
        key: name
        for key, name in model.inputs.items()
        if key in inputs or names.canonical(name) not in rekeyed
    }
    fed = {*kept, *inputs} if model.inputs else {*model.likely_inputs(), *inputs}
    fetched = outputs or model.outputs
    for key in (*new_inputs, *new_outputs):
        if key in fed and key in fetched:
            raise SurgeryError(f"'{key}' would name an input and an output. Pick another name.")
    model.inputs = kept | new_inputs
    model.outputs |= new_outputs


def _resolve_new_keys(
    model: Model, names_by_key: Mapping[str, str], declared: Endpoints
) -> dict[str, str]:
    new = {key: name for key, name in names_by_key.items() if key != name}
    return {key: model.tensor(name, declared).reference for key, name in new.items()}


def keep_main_signature(model: Model, why: str) -> None:
    """Drops all signatures but that of the model's inputs and outputs, and notes which."""
    if lost := model.interface.keep_main():
        model.notes.append(left_out(lost, why))


def _inputs_that_others_compute(model: Model) -> list[str]:
    """Returns the keys of the inputs that another signature computes, as by parsing an Example."""
    graph = model.graph
    computed: set[Node] = set()
    for signature in model.interface.live[1:]:
        fed = [graph.tensor(name) for name in signature.inputs.values()]
        outputs = [graph[name] for name in signature.outputs.values()]
        computed.update(walks.upstream(outputs, stop=fed))
    nodes = {key: graph[name] for key, name in model.inputs.items()}
    return [key for key, node in nodes.items() if node in computed and not feeding.is_input(node)]


def _with_default(tensor: Tensor) -> Tensor:
    """Returns a placeholder in a tensor's place, which has the tensor's value unless it is fed."""
    if tensor.node.op == "PlaceholderWithDefault":
        return tensor
    graph = tensor.node.graph
    return graph.insert_after(tensor, "PlaceholderWithDefault", shape=tensor.shape).output


def _cut_other_signatures(model: Model) -> None:
    """A signature that passed through a cut is fed there now, in place of what came before it."""
    graph = model.graph
    for signature in model.interface.live[1:]:
        needed = walks.upstream(graph[name] for name in signature.outputs.values())
        cuts = {
            key: name
            for key, name in model.inputs.items()
            if graph[name] in needed and graph[name].name not in signature.inputs.keys_by_node
        }
        if cuts:
            kept = {key: name for key, name in signature.inputs.items() if graph[name] in needed}
            signature.inputs = kept | {names.unique(key, kept): cuts[key] for key in cuts}


def output_tensors(model: Model) -> list[Tensor]:
    """Returns the tensors of every signature's outputs. A node stands for all its ports."""
    return [tensor for name in model.interface.output_names() for tensor in model.tensors_of(name)]


def _with_pipeline_ports(graph: Graph, typed: Iterable[str]) -> list[str]:
    """Replaces the name of an input pipeline's last node by those of its ports that are read."""
    expanded = []
    for name in typed:
        node = graph.get(name)
        ports = []
        if node and node.op.startswith(kinds.PIPELINE_ENDS) and len(node.outputs) > 1:
            ports = [tensor.name for tensor in node.outputs if tensor.consumers]
        expanded += ports or [name]
    return expanded


def _require_fetchable(graph: Graph, outputs: Iterable[str]) -> None:
    for name in outputs:
        if frames_of(graph[name]):
            raise SurgeryError(
                f"'{name}' lies inside a while loop, where it cannot be fetched. "
                "Name the loop's Exit."
            )


def _guess_outputs(model: Model) -> None:
    if signatures := model.signatures:
        keys = listing(signatures, most=12)
        raise SurgeryError(f"The model has the signatures {keys}. Pick one with --signature.")
    model.outputs = model.likely_outputs()
    if not model.outputs and model.collections.proto.HasField("object_graph_def"):
        advice = "Name a traced function with --signature, or save the model with a signature."
        raise SurgeryError(" ".join(["The model has no signature.", *model.notes, advice]))
    if not model.outputs:
        raise SurgeryError("No node of the graph looks like an output. Name them with --outputs.")
    model.notes.append(f"Took {listing(model.outputs)} as the outputs. --outputs names others.")


def _declare_other_placeholders(
    model: Model, fed: Sequence[Tensor], former_keys: Mapping[str, str]
) -> None:
    """Adds the placeholders that the outputs need and nobody named, under the keys they had."""
    graph = model.graph
    needed = walks.upstream([graph[name] for name in model.outputs.values()], stop=fed)
    taken = {tensor.node.name for tensor in fed} | model.assets.keys()
    unnamed = []
    for node in guessing.placeholders(graph):
        is_optional = node.op == "PlaceholderWithDefault" and node.name not in former_keys
        if is_optional and model.inputs:
            continue
        if node in needed and node.name not in taken:
            unnamed.append(node.name)
    if unnamed:
        which = "additional" if model.inputs else "the"
        model.notes.append(f"Took {listing(unnamed)} as {which} inputs.")
    model.inputs |= {former_keys.get(name, name): name for name in unnamed}


def bring_out_of_functions(model: Model, typed: Sequence[str]) -> None:
    """Inlines calls where a name may lie inside one, perhaps under the scope of its call."""
    graph = model.graph
    node_names = {names.node_of(name) for name in typed} - {*model.inputs, *model.outputs}
    unknown = sorted(name for name in node_names if name not in graph)
    if not unknown or not _may_lie_in_function(graph, unknown):
        return
    # A merge of two small graphs would spend a twentieth of its time on importing these.
    from protosurgeon.passes.control_flow.control import drop_needless_controls
    from protosurgeon.passes.control_flow.inline import inline_calls

    model.package.drop_duplicates(graph)
    inline_calls(graph, keep={node.name for node in graph})
    drop_needless_controls(graph)
    drop_unused_functions(graph)

    needed = walks.upstream(graph[name] for name in model.likely_outputs().values())
    for name in unknown:
        if namesakes := [node for node in graph.find(f"*/{name}") if node in needed]:
            model.notes.append(
                f"'{name}' belongs to the first call of its function. "
                f"In later calls, the node is named {listing(namesakes)}."
            )


def _may_lie_in_function(graph: Graph, unknown: Collection[str]) -> bool:
    suffixes = tuple(f"/{inner}" for inner in graph.library.node_names())
    return any(f"/{name}".endswith(suffixes) for name in unknown)


def adjust_inputs(
    model: Model,
    input_shape: Mapping[str, ShapeLike],
    values: Mapping[str, Any],
    outputs: Iterable[str] = (),
) -> Resized:
    """Applies --input-shape and --set. An input that is set is no longer an input.

    With `outputs`, only the nodes that they need must follow a size that changes.
    """
    new_shapes = {
        model.tensor(name, model.inputs): shapes.parse(shape) for name, shape in input_shape.items()
    }
    resized = resize(new_shapes, [model.graph[name] for name in outputs])
    if resized.edited:
        model.notes.append(f"Rewrote the sizes in {listing(resized.edited, most=2)}.")
    for name, value in values.items():
        pinned = model.tensor(name, model.inputs)
        feeding.pin(pinned, value)
        for signature in model.interface.live:
            signature.inputs = {
                key: other
                for key, other in signature.inputs.items()
                if model.graph.tensor(other) != pinned
            }
    return resized
