"""The rules of loops, and of the TensorLists and TensorArrays that they read and write."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.shapes.symbols import Facts
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.facts import Fact
from protosurgeon.ops.rules import SCALAR
from protosurgeon.ops.sizes import Size, Sizes
from protosurgeon.surgery.resize import symbols
from protosurgeon.surgery.resize.arrays import read_at
from protosurgeon.surgery.resize.findings import AxisUse, fixed_by, source_of
from protosurgeon.surgery.resize.layers import any_op, broadcast
from protosurgeon.surgery.resize.plan import Edge, Formula, ResizeError
from protosurgeon.surgery.resize.step import Container, Loop, Rule, Step, Walk
from protosurgeon.surgery.resize.symbols import Slot

_OPEN = -1
_ELEMENT_SHAPE_INPUT = {
    "EmptyTensorList": 0,
    "TensorListReserve": 0,
    "TensorListFromTensor": 1,
    "TensorListStack": 1,
    "TensorListGetItem": 2,
}


class _Capped(NamedTuple):
    """The symbol for the smaller of a constant and of a number that only a run decides."""

    cap: Slot


# Loops


def loop_variable(walk: Walk, loop: Loop, entering: Fact, current: Node, following: Tensor) -> Fact:
    """Returns the fact about a variable in any iteration. `following` is its next value."""
    if _container_of(entering) or walks.origin(following).node is current:
        return entering
    if entering.values == (0,) and _is_increment(following, current):
        return Fact(SCALAR, (symbols.size_of(loop),))
    loop.has_state = True
    loose = walk.findings.loose_axes.get(current, set())
    if loose is None or entering.shape is None:
        return Fact()
    return Fact(tuple(None if axis in loose else size for axis, size in enumerate(entering.shape)))


def _is_increment(following: Tensor, current: Node) -> bool:
    addition = walks.origin(following).node
    if addition.op not in kinds.ADDITIONS:
        return False
    terms = addition.inputs
    steps = [constants.known(term) for term in terms if walks.origin(term).node is not current]
    return len(steps) == 1 and steps[0] is not None and steps[0].is_filled_with(1)


def close_loop_variable(walk: Walk, current: Node, entering: Edge, following: Edge) -> None:
    """Makes the first value of a loop variable match the value for the next iteration."""
    findings = walk.findings
    edges = (entering, following)
    first, later = (walk.fact_at(edge) for edge in edges)
    loose = findings.loose_axes.get(current, set())
    if _container_of(first) or loose is None:
        return
    if first.shape is None or later.shape is None or first.rank != later.rank:
        if symbols.changing_axes(first) or symbols.changing_axes(later):
            raise ResizeError(f"'{entering.node}' starts a loop variable whose rank is not known")
        if first.shape is not None:
            findings.loose_axes[current] = None
            findings.is_stale = True
        return
    for axis, pair in enumerate(zip(first.shape, later.shape, strict=True)):
        uses = [AxisUse(edge, axis, size) for edge, size in zip(edges, pair, strict=True)]
        if findings.join(following.node, uses) is not None or axis in loose:
            continue
        if symbols.old_value(pair[0]) != symbols.old_value(pair[1]):
            loose = {*loose, axis}
            findings.loose_axes[current] = loose
            findings.is_stale = True


def close_loop(walk: Walk, loop: Loop) -> None:
    """Gives a loop that runs along a changing axis as many iterations as that has slices."""
    limits = [cast("Size", limit) for _, limit in loop.limits]
    candidates = [loop.length, *limits, *(container.length for container in loop.written)]
    length = next((size for size in candidates if symbols.changes(size)), None)
    if length is None and loop.reader is None:
        return
    if loop.reader and not loop.limits:
        raise ResizeError(
            f"'{loop.reader}' ({loop.reader.op}) reads that axis in a loop, "
            "and the graph does not show what ends the loop"
        )
    for limit in limits:
        capped = symbols.symbol_of(limit, _Capped)
        slot = capped.cap if capped else symbols.symbol_of(limit, Slot)
        if slot:
            _bind_trip_count(walk, slot, length)
    if length is None:
        return
    loop.length = length
    if loop.has_state and loop.limits:
        clause = f"the loop of '{loop.limits[0][0]}' carries a state along that axis"
        walk.findings.take_as_length(length, clause)
    for reader, axis in loop.fixed_reads:
        _require_long_enough(walk, reader, axis, length)
    for container in loop.written:
        if container.grows:
            container.length = length
        elif slot := symbols.symbol_of(container.length, Slot):
            _bind_trip_count(walk, slot, length)


def _require_long_enough(walk: Walk, reader: Node, axis: AxisUse, length: Size) -> None:
    """Makes a fixed axis last for the new number of reads along it."""
    available = symbols.old_value(axis.size)
    needed = symbols.new_value(length)
    if not isinstance(available, int):
        return
    if available == symbols.old_value(length):
        walk.findings.join(reader, [axis, axis._replace(size=length)])
    elif isinstance(needed, int) and needed > available:
        raise fixed_by(reader, axis)


def _bind_trip_count(walk: Walk, slot: Slot, length: Size) -> None:
    if slot.old != symbols.old_value(length):
        step = Step(walk, slot.node, [])
        raise step.ambiguity(slot.index, f"{slot.old} iterations are still the right number")
    walk.findings.bind(slot, length)


def _less(step: Step) -> Facts:
    counter, limit = step.inputs
    loop = symbols.symbol_of(counter.as_size, Loop)
    if loop is None or not _ends_a_loop(step.node):
        return broadcast(step)
    loop.limits.append((step.node, step.slot(1, 0, "count") if limit.values else None))
    return (Fact(SCALAR),)


def _ends_a_loop(comparison: Node) -> bool:
    def following(node: Node) -> list[Node]:
        is_passing = node is comparison or node.op in kinds.IDENTITIES or node.op == "LogicalAnd"
        return node.consumers if is_passing else []

    is_in_a_condition = len(comparison.graph.find(op="_Retval")) == 1
    ends = ("LoopCond", "_Retval") if is_in_a_condition else ("LoopCond",)
    return any(node.op in ends for node in walks.reach([comparison], following))


def _minimum(step: Step) -> Facts:
    """Keeps track of a constant that caps a number of iterations."""
    for index, other in ((0, 1), (1, 0)):
        is_scalar = step.inputs[index].shape == step.inputs[other].shape == SCALAR
        is_cap = isinstance(step.inputs[index].as_size, int) and not step.inputs[other].values
        if is_scalar and is_cap:
            cap = symbols.symbol_of(step.slot(index, 0, "count"), Slot)
            return (Fact(SCALAR, (symbols.size_of(_Capped(cap)),) if cap else None),)
    return broadcast(step)


# Containers


def _container_of(fact: Fact) -> Container | None:
    return symbols.symbol_of(fact.as_size, Container)


def _handle(container: Container) -> Fact:
    return Fact(SCALAR, (symbols.size_of(container),))


def _new_container(step: Step, length: Size, grows: bool = False) -> Container:
    container = Container(length, grows, users=[step.node])
    step.walk.containers.append(container)
    return container


def _length_in(step: Step, index: int) -> Size:
    return cast("Size", step.slot(index, 0, "count")) if step.inputs[index].values else None


def _reserve_list(step: Step) -> Facts:
    return (_handle(_new_container(step, _length_in(step, 1))),)


def _empty_list(step: Step) -> Facts:
    return (_handle(_new_container(step, None, grows=True)),)


def _list_from_tensor(step: Step) -> Facts:
    shape = step.inputs[0].shape
    container = _new_container(step, shape[0] if shape else None)
    if shape:
        container.element = shape[1:]
        container.source = step.use(0, 0)
    return (_handle(container),)


def _new_array(step: Step) -> Facts:
    grows = step.node.attrs["dynamic_size"]
    container = _new_container(step, None if grows else _length_in(step, 0), grows)
    return (_handle(container), _handle(container))


def _element(step: Step, container: Container) -> Sizes | None:
    """Returns the shape of the elements that a node reads."""
    container.users.append(step.node)
    if container.element is not None:
        return container.element
    declared = [_declared_shape(step.walk, user) for user in container.users]
    return next((shape for shape in declared if shape is not None), None)


def _declared_shape(walk: Walk, user: Node) -> Sizes | None:
    if user.op not in _ELEMENT_SHAPE_INPUT:
        return cast("Sizes | None", user.attrs.get("element_shape"))
    fact = walk.fact_at(Edge(user, _ELEMENT_SHAPE_INPUT[user.op]))
    if fact.shape == SCALAR or (fact.values is None and not fact.is_known):
        return None
    return tuple(None if size == _OPEN else size for size in fact.as_sizes)


def _length_axis(step: Step, container: Container) -> AxisUse:
    """Returns the axis that the elements of a container lie along, as far as one is known."""
    if container.source and not symbols.changes(container.length):
        return container.source
    return AxisUse(Edge(step.node, 0), 0, container.length)


def _read(step: Step, container: Container) -> Facts:
    read_at(step, _length_axis(step, container), 1, step.inputs[1].as_size)
    return (Fact(_element(step, container)),)


def _write(step: Step, container: Container) -> Facts:
    position = step.inputs[1]
    loop = symbols.symbol_of(position.as_size, Loop) or step.walk.loop_around(step.node)
    if loop and not position.is_known:
        loop.written.append(container)
    else:
        read_at(step, _length_axis(step, container), 1, position.as_size)
    _match_first_write(step, container)
    _store(container, step.inputs[2].shape)
    return (_handle(container),)


def _match_first_write(step: Step, container: Container) -> None:
    container.first_write = container.first_write or Edge(step.node, 2)
    first = step.walk.fact_at(container.first_write).shape or ()
    for axis, (size, own) in enumerate(zip(first, step.inputs[2].shape or (), strict=False)):
        if symbols.old_value(size) == symbols.old_value(own):
            uses = [AxisUse(container.first_write, axis, size), step.use(2, axis)]
            step.walk.findings.join(step.node, uses)


def _push(step: Step, container: Container) -> Facts:
    if loop := step.walk.loop_around(step.node):
        loop.written.append(container)
    _store(container, step.inputs[1].shape)
    return (_handle(container),)


def _store(container: Container, element: Sizes | None) -> None:
    if element is not None and not symbols.changing_axes(Fact(container.element)):
        container.element = element


def _stack(step: Step, container: Container) -> Facts:
    if symbols.changes(container.length) and step.node.attrs.get("num_elements", _OPEN) != _OPEN:
        new = symbols.new_value(container.length)
        step.walk.plan.attrs[step.node, "num_elements"] = new if isinstance(new, int) else _OPEN
    return _stacked(step, container, container.length)


def _stacked(step: Step, container: Container, count: Size) -> Facts:
    element = _element(step, container)
    if element is None and symbols.changes(count):
        raise step.refusal("gives a tensor whose rank is not known")
    return (Fact(None if element is None else (count, *element)),)


def _scatter(step: Step, container: Container) -> Facts:
    shape = step.inputs[2].shape
    if shape and symbols.changes(shape[0]):
        _index_all(step, shape[0])
        slot = symbols.symbol_of(container.length, Slot)
        if slot:
            _bind_trip_count(step.walk, slot, shape[0])
        container.length = shape[0]
    elif shape:
        container.source = step.use(2, 0)
    _store(container, shape[1:] if shape else None)
    return (_handle(container),)


def _gather(step: Step, container: Container) -> Facts:
    if not symbols.changes(container.length):
        count = step.inputs[1].size_at(0)
        if symbols.changes(count):
            _require_long_enough(step.walk, step.node, _length_axis(step, container), count)
        return _stacked(step, container, count)
    _index_all(step, container.length)
    return _stacked(step, container, container.length)


def _index_all(step: Step, length: Size) -> None:
    """Makes the indices in the second input count through a container of a changing length."""
    ids = step.inputs[1]
    if ids.size_at(0) == length:
        return
    old = symbols.old_value(length)
    is_range = source_of(step.node.input(1)).op == "Range" and ids.values is None
    counts = is_range or (isinstance(old, int) and ids.values == tuple(range(old)))
    if not counts or symbols.old_value(ids.size_at(0)) != old:
        raise step.ambiguity(1, "its indices stand for all of the elements")
    if slot := symbols.symbol_of(ids.size_at(0), Slot):
        step.walk.findings.bind(slot, length)
    else:
        step.walk.plan.ranges[Edge(step.node, 1)] = length


def _length(_: Step, container: Container) -> Facts:
    return (Fact(SCALAR, (symbols.without_slots(container.length),)),)


def open_declarations(walk: Walk) -> None:
    """Opens the changing axes in each declared shape of the elements of a container."""
    for container in walk.containers:
        axes = symbols.changing_axes(Fact(container.element))
        for user in container.users:
            if user.op == "EmptyTensorList" and symbols.changes(container.length):
                walk.plan.elements[Edge(user, 1)] = {0: Formula(_OPEN)}
            declared = _declared_shape(walk, user) or ()
            stale = [axis for axis in axes if declared and isinstance(declared[axis], int)]
            if stale and user.op in _ELEMENT_SHAPE_INPUT:
                edge = Edge(user, _ELEMENT_SHAPE_INPUT[user.op])
                walk.plan.elements[edge] = dict.fromkeys(stale, Formula(_OPEN))
            elif stale:
                opened = [None if axis in stale else size for axis, size in enumerate(declared)]
                walk.plan.attrs[user, "element_shape"] = tuple(opened)


def _on_container(rule: Callable[[Step, Container], Facts]) -> Rule:
    """Returns the rule of an op whose first input is a container, which may be an unknown one."""

    def checked(step: Step) -> Facts:
        container = _container_of(step.inputs[0])
        return rule(step, container) if container else any_op(step)

    return checked


def require_followed(step: Step) -> None:
    """Refuses a node without a rule that uses a container in which a size changes."""
    for fact in step.inputs:
        container = _container_of(fact)
        sizes = [container.length, *(container.element or ())] if container else []
        if any(symbols.changes(size) for size in sizes):
            raise step.unknown_use()


RULES: dict[str, Rule] = {
    "Less": _less,
    "Minimum": _minimum,
    "EmptyTensorList": _empty_list,
    "TensorListReserve": _reserve_list,
    "TensorListFromTensor": _list_from_tensor,
    "TensorListGetItem": _on_container(_read),
    "TensorListSetItem": _on_container(_write),
    "TensorListPushBack": _on_container(_push),
    "TensorListStack": _on_container(_stack),
    "TensorListLength": _on_container(_length),
    "TensorArrayV3": _new_array,
    "TensorArrayReadV3": _on_container(_read),
    "TensorArrayWriteV3": _on_container(_write),
    "TensorArrayScatterV3": _on_container(_scatter),
    "TensorArrayGatherV3": _on_container(_gather),
    "TensorArraySizeV3": _on_container(_length),
    "TensorArrayCloseV3": Step.infer,
}
