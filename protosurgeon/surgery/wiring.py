"""Joins the parts of a merged graph: connections, shared inputs and combined outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.control_flow import Place, place_of
from protosurgeon.graph.edit.preconditions import require_fit
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declare_shape
from protosurgeon.model import guessing
from protosurgeon.ops import shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.passes.inputs import behind, feedable_dtype, outside_loops
from protosurgeon.support.wording import listing, not_found

COMBINED = "combined"
COMBINATIONS = ("sum", "mean", "max", "concat")


def connect(graph: Graph, sources: Mapping[Tensor, Tensor], keep: Collection[Tensor] = ()) -> None:
    """Feeds each tensor from another, and drops what served only to compute it before."""
    stale = []
    for target, source in sources.items():
        require_fit(target, source, "connect")
        if outside_loops(source).gates:
            raise SurgeryError(
                f"'{source}' is computed only in one branch of a cond. Connect '{target}' to its result."
            )
        outside_loops(target)
        if target in keep and len(target.node.outputs) > 1:
            raise SurgeryError(
                f"'{target}' is connected to '{source}', so name that one as the output."
            )
        if not shapes.implies(source.shape, target.shape):
            stale.append(target.node)
    branches = {target: place_of(target) for target in sources}
    feeders = walks.upstream(target.node for target in sources)

    # Relays first, so that a source which is itself a target is followed to its new value.
    relays = {target: _relay(target) for target in sources}
    for target, source in sources.items():
        _feed(
            relays[target], relays[source].output if source in relays else source, branches[target]
        )
    _refuse_cycles(sources, relays)
    for target, relay in relays.items():
        if target.node in stale:
            recorded_shapes.forget(walks.downstream([relay]))
    if feeders.keys() - relays.values():
        _drop_unneeded(graph, feeders, [*(tensor.node for tensor in keep), *relays.values()])


def _relay(target: Tensor) -> Node:
    """An Identity, still without its input, that all readers of the target read."""
    node, graph, dtype = target.node, target.node.graph, target.dtype
    if len(node.outputs) > 1:
        node = graph.add("NoOp", name=graph.unique_name(f"{node.name}/connected_{target.port}"))
        graph.unchecked.redirect({target: Tensor(node, 0)})
    with node.unchecked.reset().editing() as proto:
        proto.op = "Identity"
        if dtype:
            proto.attr["T"].type = dtype.base.enum
    return node


def _feed(relay: Node, source: Tensor, place: Place) -> None:
    if "T" not in relay.attrs:
        feedable_dtype(source)
    relay.unchecked.become("Identity", [behind(source, place)])


def _refuse_cycles(sources: Mapping[Tensor, Tensor], relays: Mapping[Tensor, Node]) -> None:
    try:
        walks.topological(relays.values())
    except walks.CycleError as error:
        ends = [
            f"'{target}' to '{source}'"
            for target, source in sources.items()
            if relays[target] in error.cycle
        ]
        if not ends:
            raise
        raise SurgeryError(
            f"Connecting {' and '.join(ends)} makes a cycle: a tensor would need itself."
        ) from error


def _drop_unneeded(graph: Graph, feeders: Collection[Node], keep: Iterable[Node]) -> None:
    """Removes the former feeders that nothing else needs, and the debris that hangs on them."""
    debris = [
        reader
        for node in feeders
        for reader in node.consumers
        if guessing.is_control_flow_leftover(reader)
    ]
    doubtful = walks.upstream([*feeders, *debris])
    debris += [
        reader
        for node in doubtful
        for reader in node.consumers
        if guessing.is_control_flow_leftover(reader)
    ]
    doubtful = dict.fromkeys(
        [*feeders, *debris, *(source for node in debris for source in node.producers)]
    )
    needed = walks.upstream([*keep, *(node for node in graph if node not in doubtful)])
    graph.unchecked.keep(
        [*needed, *(node for node in debris if all(source in needed for source in node.producers))]
    )


def share(graph: Graph, name: str, members: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Adds one placeholder that suits all the members. Returns the connections that feed them from it."""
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
    for index, tensor in enumerate(tensors):
        for earlier in tensors[:index]:
            require_fit(earlier, tensor, verb)
    return reduce(shapes.narrowest, (tensor.shape for tensor in tensors))


def _common_default(members: Sequence[Tensor]) -> Node | None:
    if any(member.node.op != "PlaceholderWithDefault" for member in members):
        return None
    first, *others = (member.node.inputs[0].node for member in members)
    same = all(other.attrs.raw("value") == first.attrs.raw("value") for other in others)
    return first if first.op == "Const" and same else None


def combine(graph: Graph, how: str, tensors: Sequence[Tensor]) -> Node:
    """Joins tensors into `combined`. Concatenation is along the last axis."""
    if how not in COMBINATIONS:
        raise not_found("way to combine", how, COMBINATIONS)
    if len(tensors) < 2:
        raise SurgeryError(f"--combine needs two or more outputs, and has only {listing(tensors)}.")
    for tensor in tensors:
        outside_loops(tensor)
    dtype = feedable_dtype(tensors[0])
    if how == "concat":
        _require_concatenable(tensors)
        axis = graph.constant(-1, name=graph.unique_name(f"{COMBINED}/axis"))
        return graph.add("ConcatV2", *tensors, axis, name=COMBINED)
    common_shape(tensors, "combine")
    if not (dtype.is_float or (dtype.is_integer and how != "mean")):
        raise SurgeryError(
            f"{listing(tensors)} are {dtype}, which has no {how}. Pick other tensors with --outputs."
        )
    if how == "sum":
        return graph.add("AddN", *tensors, name=COMBINED)
    # Stacking, unlike a chain of Maximum, fails on unequal shapes instead of broadcasting them.
    stacked = graph.add_under(COMBINED, "Pack", *tensors, name="stack")
    axis = graph.constant(0, name=graph.unique_name(f"{COMBINED}/axis"))
    return graph.add("Mean" if how == "mean" else "Max", stacked, axis, name=COMBINED)


def _require_concatenable(tensors: Sequence[Tensor]) -> None:
    for index, b in enumerate(tensors):
        if b.shape == ():
            raise SurgeryError(f"'{b}' is a scalar, which has no axis to concatenate along.")
        for a in tensors[:index]:
            leading = [shape and shape[:-1] for shape in (a.shape, b.shape)]
            if feedable_dtype(a) != feedable_dtype(b) or not shapes.compatible(*leading):
                require_fit(a, b, "concatenate")
