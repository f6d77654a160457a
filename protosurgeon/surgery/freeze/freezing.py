"""The steps of a freeze, in order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.graphdef import MAX_BYTES
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import contexts, liveness, values
from protosurgeon.model.initializers import Resource, all_initializers, resource_of
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.interface import left_out
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.model.values import Declaration, Stored, Value
from protosurgeon.passes.control_flow.control import (
    drop_dangling_colocation,
    drop_needless_controls,
)
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.passes.devices import clear_devices
from protosurgeon.passes.recurrent.cudnn import cudnn_names, spell_out_cudnn
from protosurgeon.support.wording import count, listing
from protosurgeon.surgery.endpoints import output_tensors
from protosurgeon.surgery.freeze import load_time
from protosurgeon.surgery.freeze.mending import mistaken_for_constants
from protosurgeon.surgery.freeze.selection import select
from protosurgeon.surgery.freeze.variables import dissolve
from protosurgeon.surgery.trimming import trim

_GIB = 2**30


@dataclass(frozen=True)
class Choices:
    """The options of a freeze. Each but the last is a flag of the command."""

    only: Sequence[str] = ()
    keep: Sequence[str] = ()
    moving_averages: bool = False
    expose_state: bool = False
    keep_devices: bool = False
    keep_pipelines: bool = False
    """True lets the outputs read an input pipeline, as TensorFlow's own freezer does."""


def freeze(model: Model, choices: Choices) -> None:
    """Freezes, in place, a model whose inputs and outputs are declared."""
    if len(model.interface.live) > 1:
        _drop_signatures_that_write(model, choices)
    _freeze(model, choices)


def _move_off_the_gpu(model: Model) -> None:
    if not cudnn_names(model.graph):
        return
    if layers := spell_out_cudnn(model.graph):
        model.notes.append(
            f"Rewrote {count(layers, 'CudnnRNN node')} as loops, so that the result runs on a CPU."
        )
    if kept := cudnn_names(model.graph):
        model.notes.append(
            f"The result runs only on a GPU, since {listing(kept)} cannot be rewritten as loops."
        )


def _freeze(model: Model, choices: Choices) -> None:
    graph = model.graph
    variable_names = [node.name for node in model.variables]
    chosen = set(select(variable_names, choices.only, choices.keep, "variable"))
    initial, for_unfrozen = _settle_loading(model, chosen, choices.keep_pipelines)
    if not choices.keep_devices:
        _move_off_the_gpu(model)
    devices = {node: node.device for node in graph} if choices.keep_devices else {}
    _unite_aliases(model)
    declared = {node: Declaration.of(node) for node in model.variables if node.name in chosen}

    to_dissolve = [*declared, *mistaken_for_constants(graph)]
    state = dissolve(graph, to_dissolve, output_tensors(model), choices.expose_state)
    for variable, value in initial.items():
        if variable in declared:
            variable.unchecked.reset().become("Identity", [value])
    _declare_state(model, state)
    _drop_dead_code(model, keep=for_unfrozen)

    frozen = [node for node in declared if node in graph]
    initialized = [node for node in frozen if node in initial]
    restored = {node: declared[node] for node in frozen if node not in initial}
    found = _find_values(model, restored, choices.moving_averages)
    for variable, stored in found.items():
        _make_constant(variable, stored)
    _fold(initialized)
    for variable in state:
        _make_input_with_default(variable)

    if choices.keep_devices:
        for node, device in devices.items():
            node.device = device
    else:
        clear_devices(graph)
    trim(model)
    model.store.checkpoint = None
    model.collections.proto.ClearField("saver_def")
    _report(model, frozen, initialized)


def _drop_signatures_that_write(model: Model, choices: Choices) -> None:
    """Drops the other signatures that exist to change what is frozen, such as a training step."""
    interface = model.interface
    writers = [interface.keys_of(one) for one in interface.live[1:] if _writes_state(model, one)]
    for keys in writers:
        trial = model.copy()
        others = [key for other in writers if other is not keys for key in other]
        trial.interface.drop(key for key in others if key in trial.signatures)
        try:  # Many a write changes nothing, and freezing knows which.
            _freeze(trial, replace(choices, expose_state=False, moving_averages=False))
        except SurgeryError:
            interface.drop(keys)
            model.notes.append(
                left_out(keys, "It updates variables or tables, which a frozen model cannot do.")
            )


def _writes_state(model: Model, signature: Signature) -> bool:
    needed = walks.upstream(model.graph[name] for name in signature.outputs.values())
    return any(load_time.writes_state(node) for node in needed)


def _needed_for_gradients(model: Model) -> list[Node]:
    """Returns the unread parts of conds and loops, by which tf.gradients finds those."""
    needed = walks.upstream(liveness.endpoints(model))
    return contexts.needed_for_gradients(model.collections, model.graph, needed)


def _stays_trainable(model: Model, chosen: Collection[str]) -> bool:
    """Tells whether the outputs need a variable that is not to be frozen."""
    unfrozen = {node for node in model.variables if node.name not in chosen}
    return bool(unfrozen) and not unfrozen.isdisjoint(walks.upstream(liveness.endpoints(model)))


def _settle_loading(
    model: Model, chosen: Collection[str], keep_pipelines: bool
) -> tuple[dict[Node, Tensor], list[Node]]:
    """Inlines calls, does what loading would do, and declares the initializers that remain.

    Returns the initial values of the variables to freeze, and the nodes that no output needs
    but that must stay, to initialize and to train the other variables.
    """
    stays_trainable = _stays_trainable(model, chosen)
    for_gradients = _needed_for_gradients(model) if stays_trainable else []
    initializers = all_initializers(model)
    trim(model, also=[*initializers, *for_gradients], with_initializers=False)
    fetchable = {node.name for node in [*liveness.endpoints(model), *initializers]}
    inline_calls(model.graph, keep=fetchable, keep_gradients=stays_trainable)

    initial, remaining = load_time.settle(model, initializers, chosen, keep_pipelines)
    model.initializers = [node.name for node in remaining]
    for_unfrozen = [*remaining, *for_gradients]
    initial_nodes = [value.node for value in initial.values()]
    trim(model, also=[*initial_nodes, *for_unfrozen], with_initializers=False)
    return initial, for_unfrozen


def _unite_aliases(model: Model) -> None:
    """Nodes with one shared name are one variable, so the later ones pass on the first."""
    originals: dict[Resource, Node] = {}
    for node in model.variables:
        original = originals.setdefault(resource_of(node), node)
        if original is not node:
            op = "Identity" if original.op == "VarHandleOp" else "RefIdentity"
            node.unchecked.reset().become(op, [original])


def _declare_state(model: Model, next_values: Mapping[Node, Node]) -> None:
    """Declares each variable that carries state as an input, and its next value as an output."""
    for variable, next_value in next_values.items():
        output = model.graph.add_under(variable, "Identity", next_value, name="next")
        model.inputs[variable.name] = variable.name
        model.outputs[output.name] = output.name
        model.state[variable.name] = output.name


def _drop_dead_code(model: Model, keep: Iterable[Node]) -> None:
    """Removes the former writes, and the control dependencies that only put accesses in order."""
    graph = model.graph
    for body in graph.library.bodies(graph):
        drop_needless_controls(body)
        prune(body)
    drop_needless_controls(graph)
    drop_dangling_colocation(graph)
    trim(model, also=keep, with_initializers=False)


def _find_values(
    model: Model, declared: Mapping[Node, Declaration], moving_averages: bool
) -> dict[Node, Value]:
    """Returns the values without reading them, once all are there and fit in a protobuf."""
    _settle_moving_averages(model, [node.name for node in declared], moving_averages)
    found = {
        node: values.fitting(declaration, model.store.variables.get(node.name))
        for node, declaration in declared.items()
    }
    sizes = {node: values.byte_size(value) for node, value in found.items()}
    total = sum(sizes.values())
    if total > MAX_BYTES:
        largest = max(sizes, key=lambda node: sizes[node])
        raise SurgeryError(
            f"The weights take {total / _GIB:.2f} GiB, and a protobuf holds at most 2 GiB. Freeze "
            "a smaller part with --outputs, leave the largest as variables (freeze --keep "
            f"'{largest.name}'), or write a SavedModel with convert."
        )
    return found


def _settle_moving_averages(model: Model, variables: Iterable[str], are_wanted: bool) -> None:
    shadows = _shadows(model, variables)
    if are_wanted:
        if not shadows:
            raise SurgeryError(
                "The checkpoint holds no moving average of a variable that the outputs need."
            )
        take_moving_averages(model)
        model.notes.append(f"Took the moving averages of {count(len(shadows), 'variable')}.")
    elif shadows:
        model.notes.append(
            f"The checkpoint has moving averages of {listing(shadows, most=3)}. "
            "Use `freeze --moving-averages` to freeze those instead."
        )


def take_moving_averages(model: Model) -> None:
    """Gives each variable its moving average, if any. The model's restore op no longer applies."""
    model.store.variables |= _shadows(model, model.store.variables)
    model.store.checkpoint = None


def _shadows(model: Model, variables: Iterable[str]) -> dict[str, Stored]:
    """Returns the moving averages that the checkpoint holds of some variables."""
    found = {}
    for name in variables:
        value = model.store.variables.get(name)
        shadow = value.shadow() if isinstance(value, Stored) else None
        if shadow:
            found[name] = shadow
    return found


def _make_constant(variable: Node, value: Value) -> None:
    """A large value is read only when it is needed, so it can go from checkpoint to file."""
    from protosurgeon.graph import tensor_protos

    if not tensor_protos.is_worth_deferring(value.dtype, value.shape):
        variable.unchecked.reset().become_constant(value.read(), value.dtype)
        return
    variable.unchecked.reset().become_constant([], value.dtype)
    with variable.unchecked.editing_header() as header:
        tensor_protos.stand_in_for(header.attr["value"].tensor, value.dtype, value.shape)
        variable.deferred = values.DeferredValue(value)


def _fold(nodes: Iterable[Node]) -> None:
    """Turns nodes into constants, where their values can be computed without TensorFlow."""
    for node in nodes:
        value = evaluate(node.output)
        if value is not None:
            node.unchecked.become_constant(value)


def _make_input_with_default(constant: Node) -> None:
    """Makes the stored value the input's default, so that the first call needs no feed."""
    default = constant.graph.unchecked.duplicate(constant, f"{constant.name}/initial")
    shape = default.output.shape
    constant.unchecked.reset().become("PlaceholderWithDefault", [default], shape=shape)


def _report(model: Model, frozen: Collection[Node], initialized: Collection[Node]) -> None:
    model.notes.append(f"Froze {count(len(frozen), 'variable')}.")
    if initialized:
        model.notes.append(
            f"Took the values of {listing(initialized)} from the model's initializer, "
            "as loading the model would."
        )
    if model.variables:
        model.notes.append(f"Left {listing(model.variables)} unfrozen.")
    for fed, fetched in model.state.items():
        model.notes.append(f"State: fetch '{fetched}', and feed it to '{fed}' on the next call.")
