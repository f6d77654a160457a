"""Feeds the parts of a merged graph from each other, and from shared inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import Place, place_of
from protosurgeon.graph.edit.preconditions import require_fit
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declare_shape
from protosurgeon.model import guessing
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.passes.inputs import behind, feedable_dtype, outside_loops


def connect(graph: Graph, sources: Mapping[Tensor, Tensor], keep: Collection[Tensor] = ()) -> None:
    """Feeds each target from its source, and drops what served only to compute it before.

    The tensors in `keep` can still be fetched afterwards.
    """
    for target, source in sources.items():
        _require_connectable(target, source, keep)
    reshaped = [target for target, source in sources.items() if may_change_shapes(target, source)]
    places = {target: place_of(target) for target in sources}
    former_feeders = walks.upstream(target.node for target in sources)

    # The relays come first, so that a source which is itself a target gives its new value.
    relays = {target: _make_relay(target) for target in sources}
    for target, source in sources.items():
        value = relays[source].output if source in relays else source
        _feed(relays[target], value, places[target])
    _require_no_cycle(sources, relays)
    graph.analyses.recorded_shapes.forget_downstream(relays[target] for target in reshaped)
    if former_feeders.keys() - relays.values():
        kept = [tensor.node for tensor in keep]
        _prune_feeders(graph, former_feeders, [*kept, *relays.values()])


def _require_connectable(target: Tensor, source: Tensor, keep: Collection[Tensor]) -> None:
    require_fit(target, source, "connect")
    if outside_loops(source).gates:
        raise SurgeryError(
            f"'{source}' is computed only in one branch of a cond. "
            f"Connect '{target}' to the cond's result instead."
        )
    outside_loops(target)
    if target in keep and len(target.node.outputs) > 1:
        raise SurgeryError(
            f"'{target}' is connected to '{source}', so name '{source}' as the output instead."
        )


def may_change_shapes(target: Tensor, source: Tensor) -> bool:
    """Tells whether the shapes that are recorded after the target may not hold for the source."""
    shape = target.shape
    if not shapes.implies(source.shape, shape):
        return True
    if target.node.op in kinds.PLACEHOLDERS:
        return False
    # Sizes may have been worked out from the value of an integer tensor or of scale factors.
    is_float = target.dtype is not None and target.dtype.is_float
    return not is_float or shape is None or len(shape) <= 1


def _make_relay(target: Tensor) -> Node:
    """Returns an Identity, still without its input, that all consumers of the target read."""
    node = target.node
    graph = node.graph
    dtype = target.dtype
    if len(node.outputs) > 1:
        node = graph.add_under(node, "NoOp", name=f"connected_{target.port}")
        graph.unchecked.redirect({target: Tensor(node, 0)})
    with node.unchecked.reset().editing() as proto:
        proto.op = "Identity"
        if dtype:
            proto.attr["T"].type = dtype.base.enum
    return node


def _feed(relay: Node, source: Tensor, place: Place) -> None:
    if "T" not in relay.attrs:
        feedable_dtype(source)  # it refuses where neither end has a known dtype
    relay.unchecked.become("Identity", [behind(source, place)])


def _require_no_cycle(sources: Mapping[Tensor, Tensor], relays: Mapping[Tensor, Node]) -> None:
    try:
        walks.topological(relays.values())
    except walks.CycleError as error:
        culprits = [
            f"'{target}' to '{source}'"
            for target, source in sources.items()
            if relays[target] in error.cycle
        ]
        if not culprits:
            raise
        raise SurgeryError(
            f"Connecting {' and '.join(culprits)} makes a cycle: a tensor would depend on itself."
        ) from error


def _prune_feeders(graph: Graph, feeders: Collection[Node], keep: Iterable[Node]) -> None:
    """Removes the former feeders that nothing else needs, with their loops' and conds' dead code.

    A merge need not have declared outputs, so every other node of the graph counts as a root.
    """
    # An unread Exit leads up to parts of its loop that no feeder needs, and those have more.
    around_feeders = walks.upstream([*feeders, *_dead_code_after(feeders)])
    dead_code = _dead_code_after(around_feeders)
    doubtful = {*feeders, *dead_code}
    for node in dead_code:
        doubtful.update(node.producers)
    others = [node for node in graph if node not in doubtful]
    needed = walks.upstream([*keep, *others])
    untouched = [node for node in dead_code if all(one in needed for one in node.producers)]
    prune(graph, [*needed, *untouched], with_initializers=False)


def _dead_code_after(nodes: Iterable[Node]) -> list[Node]:
    consumers = [consumer for node in nodes for consumer in node.consumers]
    return [consumer for consumer in consumers if guessing.is_control_flow_leftover(consumer)]


def share(graph: Graph, name: str, members: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Adds one placeholder that suits all the members, and returns their connections to it."""
    shape = common_shape(members, "share")
    dtype = feedable_dtype(members[0])
    if default := _common_default(members):
        copy = graph.constant(default.value, dtype, name=graph.unique_name(f"{name}/default"))
        placeholder = graph.add("PlaceholderWithDefault", copy, name=name, shape=shape)
    else:
        placeholder = graph.add("Placeholder", name=name, dtype=dtype)
        declare_shape(placeholder, shape)
    return dict.fromkeys(members, placeholder.output)


def common_shape(tensors: Sequence[Tensor], verb: str) -> Shape:
    """Returns the shape that suits all the tensors. `verb` words the refusal if there is none."""
    for index, tensor in enumerate(tensors):
        for earlier in tensors[:index]:
            require_fit(earlier, tensor, verb)
    return reduce(shapes.narrowest, [tensor.shape for tensor in tensors])


def _common_default(members: Sequence[Tensor]) -> Node | None:
    """Returns the constant that every member defaults to, if there is one."""
    if any(member.node.op != "PlaceholderWithDefault" for member in members):
        return None
    first, *others = [member.node.inputs[0].node for member in members]
    are_equal = all(other.attrs.raw("value") == first.attrs.raw("value") for other in others)
    return first if first.op == "Const" and are_equal else None
