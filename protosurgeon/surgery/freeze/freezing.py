"""The steps of a freeze, in order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.protos import MAX_BYTES
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.edit.pruning import drop_unused_functions, prune
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import values
from protosurgeon.model.initializers import all_initializers, initial_values, resource_of
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored, Value
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.control import (
    drop_dangling_colocation,
    drop_needless_controls,
)
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.passes.devices import clear_devices
from protosurgeon.support.wording import count, listing, not_found
from protosurgeon.surgery.freeze import load_time, tables
from protosurgeon.surgery.freeze.variables import dissolve, mistaken_for_constants
from protosurgeon.surgery.trimming import trim

_LARGE = 2**16


@dataclass(frozen=True)
class Choices:
    only: Sequence[str] = ()
    keep: Sequence[str] = ()
    moving_averages: bool = False
    expose_state: bool = False
    keep_devices: bool = False
    keep_pipelines: bool = False


def freeze(model: Model, choices: Choices) -> None:
    """Freezes, in place, a model whose inputs and outputs are declared."""
    graph = model.graph
    chosen = set(
        select([node.name for node in model.variables], choices.only, choices.keep, "variable")
    )
    initial = _settle_startup(model, chosen, choices.keep_pipelines)
    _prune(model, *(value.node for value in initial.values()))
    devices = {node: node.device for node in graph} if choices.keep_devices else {}
    _unite_aliases(model)
    variables = [node for node in model.variables if node.name in chosen]
    declared = {node: values.Declaration.of(node) for node in variables}

    outputs = [tensor for name in model.outputs.values() for tensor in model.tensors_of(name)]
    state = dissolve(
        graph, variables + mistaken_for_constants(graph), outputs, choices.expose_state
    )
    for variable in variables:
        if variable in initial:
            variable.unchecked.reset().become("Identity", [initial[variable]])
    for variable, next_value in state.items():
        name = graph.add_under(variable, "Identity", next_value, name="next").name
        model.inputs[variable.name], model.outputs[name], model.state[variable.name] = (
            variable.name,
            name,
            name,
        )
    for body in graph.library.bodies(graph):
        drop_needless_controls(body)
        prune(body)
    drop_needless_controls(graph)
    drop_dangling_colocation(graph)
    _prune(model)

    variables = [node for node in variables if node in graph]
    found = _find_values(
        model,
        {node: declared[node] for node in variables if node not in initial},
        choices.moving_averages,
    )
    large = (
        {}
        if initial or state
        else {node: value for node, value in found.items() if values.byte_size(value) > _LARGE}
    )
    for node, stored in found.items():
        node.unchecked.reset().become_constant([] if node in large else stored.read(), stored.dtype)
    for variable in variables:
        if variable in initial and (value := evaluate(variable.output)) is not None:
            variable.unchecked.become_constant(value)
    for variable in state:
        _expose(variable)
    for node, device in devices.items():
        node.device = device
    if not choices.keep_devices:
        clear_devices(graph)
    model.initializers = []
    trim(model)
    _report(model, variables, initial)
    model.weights.unread = large


def select(
    candidates: Sequence[str], only: Sequence[str], keep: Sequence[str], kind: str
) -> list[str]:
    """Applies --only and --keep. A glob that matches nothing is a mistake."""

    def matching(globs: Sequence[str]) -> set[str]:
        found = set()
        for glob in globs:
            if not (
                own := {name for name in candidates if fnmatchcase(name, glob.removesuffix(":0"))}
            ):
                raise not_found(f"{kind} like", glob, candidates)
            found |= own
        return found

    wanted, kept = matching(only), matching(keep)
    return [name for name in candidates if (name in wanted or not only) and name not in kept]


def _ends(model: Model) -> list[Node]:
    return [model.graph[name] for name in (*model.inputs.values(), *model.outputs.values())]


def _prune(model: Model, *others: Node) -> None:
    prune(model.graph, [*_ends(model), *others], with_initializers=False)
    drop_unused_functions(model.graph)


def _settle_startup(model: Model, chosen: set[str], keep_pipelines: bool) -> dict[Node, Tensor]:
    """Inlines calls, and does at once what loading would do. Returns the variables that loading assigns to."""
    graph = model.graph
    steps = all_initializers(model)
    _prune(model, *steps)
    inline_calls(graph, keep={node.name for node in (*_ends(model), *steps)})
    initial = initial_values(model, steps)
    load_time.resolve_asset_variables(model, initial)
    if model.assets:
        load_time.embed_files(model, walks.upstream(_ends(model)))
    if graph.find(op=kinds.TABLES):
        tables.freeze_tables(model, walks.upstream(_ends(model)), steps)

    def needs(node: Node) -> list[Node]:
        return (
            [*node.producers, initial[node].node]
            if node in initial and node.name in chosen
            else node.producers
        )

    needed = walks.reach(_ends(model), needs)
    model.weights.require_readable(needed)
    if not keep_pipelines:
        load_time.require_no_pipeline(needed)
    load_time.require_independence(model, needed, steps)
    initial = {
        variable: value
        for variable, value in initial.items()
        if variable in needed and variable.name in chosen
    }
    for variable, value in initial.items():
        load_time.require_constant(model, variable, value)
    return initial


def _unite_aliases(model: Model) -> None:
    """Nodes that share a name are one variable."""
    first: dict[tuple[str, ...], Node] = {}
    for node in model.variables:
        original = first.setdefault(resource_of(node), node)
        if original is not node:
            node.unchecked.reset().become(
                "Identity" if original.op == "VarHandleOp" else "RefIdentity", [original]
            )


def _find_values(
    model: Model, declared: Mapping[Node, values.Declaration], moving_averages: bool
) -> dict[Node, Value]:
    """Makes sure, before any is read, that all are there and that they fit in a protobuf."""
    shadows = _shadows(model, (node.name for node in declared))
    if moving_averages and not shadows:
        raise SurgeryError(
            "The checkpoint holds no moving average of a variable that the outputs need."
        )
    if moving_averages:
        take_moving_averages(model)
        model.notes.append(f"Took the moving averages of {count(len(shadows), 'variable')}.")
    elif shadows:
        model.notes.append(
            f"The checkpoint has moving averages of {listing(shadows, 3)}. `freeze --moving-averages` takes them."
        )
    found: dict[Node, Value] = {
        node: values.fitting(declared[node], model.weights.variables.get(node.name))
        for node in declared
    }
    size = sum(map(values.byte_size, found.values()))
    if size > MAX_BYTES:
        largest = max(found, key=lambda node: values.byte_size(found[node]))
        raise SurgeryError(
            f"The weights take {size / 2**30:.2f} GiB, and a protobuf holds 2. Freeze less with --outputs, leave "
            f"the largest as variables (freeze --keep '{largest.name}'), or write a SavedModel with convert."
        )
    return found


def _expose(variable: Node) -> None:
    """The stored value is the default, so the first call needs no feed."""
    first = variable.graph.unchecked.duplicate(variable, f"{variable.name}/initial")
    variable.unchecked.reset().become("PlaceholderWithDefault", [first], shape=first.output.shape)


def _report(model: Model, frozen: Sequence[Node], initial: Mapping[Node, Tensor]) -> None:
    model.weights.checkpoint = None
    model.collections.proto.ClearField("saver_def")
    model.notes.append(f"Froze {count(len(frozen), 'variable')}.")
    if started := [node for node in frozen if node in initial]:
        model.notes.append(
            f"Took {listing(started)} from the initialiser, as loading the model would."
        )
    if model.variables:
        model.notes.append(f"Left {listing(model.variables)} unfrozen.")
    for fed, fetched in model.state.items():
        model.notes.append(f"State: fetch '{fetched}', and feed it to '{fed}' on the next call.")


def take_moving_averages(model: Model) -> None:
    """Binds each variable that has a shadow to it. The model's own restore op no longer applies."""
    model.weights.variables |= _shadows(model, model.weights.variables)
    model.weights.checkpoint = None


def _shadows(model: Model, variables: Iterable[str]) -> dict[str, Stored]:
    stored = {
        name: value
        for name in variables
        if isinstance(value := model.weights.variables.get(name), Stored)
    }
    return {name: shadow for name, value in stored.items() if (shadow := value.shadow())}
