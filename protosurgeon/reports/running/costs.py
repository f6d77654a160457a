"""Counts and measures what each node of a model costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.order import execution_order
from protosurgeon.graph.node import Node
from protosurgeon.graph.versions import declare_shape, declared_shape
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.catalog import record_of
from protosurgeon.ops.facts import MAX_VALUES, CostRule, Fact, NotKnownError
from protosurgeon.ops.rules import uncounted
from protosurgeon.ops.shapes import Shape
from protosurgeon.reports.running import timing
from protosurgeon.reports.running.execution import Execution, Feeds, inner_nodes, open_calls
from protosurgeon.reports.running.memory import Memory
from protosurgeon.reports.running.sizes import RunShapes
from protosurgeon.reports.running.timing import Times
from protosurgeon.support.wording import listing
from protosurgeon.verification.settings import Settings


@dataclass(frozen=True)
class Uncounted:
    """A node that the totals lack. The reason completes a sentence about it."""

    node: str
    op: str
    reason: str


@dataclass
class Cost:
    """What some nodes cost together."""

    multiply_adds: int = 0
    weight_bytes: int = 0
    peak_bytes: int = 0
    """The most memory that all activations take while one of the nodes runs."""
    seconds: float | None = None
    uncounted: list[Uncounted] = field(default_factory=list)

    def add(self, other: Cost) -> None:
        """Takes in the cost of further nodes."""
        self.multiply_adds += other.multiply_adds
        self.weight_bytes += other.weight_bytes
        self.peak_bytes = max(self.peak_bytes, other.peak_bytes)
        if other.seconds is not None:
            self.seconds = (self.seconds or 0) + other.seconds
        self.uncounted += other.uncounted


class Costs(NamedTuple):
    """The costs of one run of a model."""

    by_node: dict[str, Cost]
    """Each node that depends on an input, in execution order. It pays for its weights."""
    input_shapes: dict[str, Shape]
    seconds: float | None
    notes: list[str]


def costs_of(model: Model, settings: Settings, measure: bool) -> Costs:
    """Returns the costs of a model whose inputs and outputs are declared, and uses it up."""
    open_calls(model)
    graph = model.graph
    notes = list(model.notes)
    inputs = model.needed_inputs(model.outputs.values())
    open_inputs = [key for key, name in inputs.items() if _has_open_size(graph.tensor(name).shape)]
    if open_inputs and not settings.feeds:
        notes.append(
            f"The costs depend on the dynamic sizes of {listing(open_inputs)}. "
            "Set them with --input-shape."
        )
    run_shapes = RunShapes()
    times = None
    if measure:
        try:
            times, run_shapes = _run(model, settings)
        except SurgeryError as error:
            if settings.feeds:
                raise
            notes.append(f"The model was not run. {error}")
    if times is None:
        for name in inputs.values():
            _fix_batch(graph[name], settings.batch_size)

    nodes = _in_execution_order(model)
    costs = _count(nodes, run_shapes)
    if times:
        for node, cost in costs.items():
            cost.seconds = times.by_node.get(node.name, 0.0)
    by_node = _charged_to_layers(costs, [graph[name] for name in inputs.values()])
    input_shapes = {key: graph.tensor(name).shape for key, name in inputs.items()}
    return Costs(by_node, input_shapes, times.whole if times else None, notes)


def _in_execution_order(model: Model) -> list[Node]:
    return execution_order(model.graph[name] for name in model.outputs.values())


def _has_open_size(shape: Shape) -> bool:
    """Tells whether more is open than the batch size."""
    return shape is None or None in shape[1:]


def _fix_batch(placeholder: Node, batch_size: int) -> None:
    shape = placeholder.output.shape
    if placeholder.op == "Placeholder" and shape and shape[0] is None:
        declare_shape(placeholder, (batch_size, *shape[1:]))


def _run(model: Model, settings: Settings) -> tuple[Times, RunShapes]:
    """Runs the model on its first sample, and gives the inputs the shapes of that."""
    graph = model.graph
    timing.keep_control_flow_whole(graph)
    execution = Execution(model, list(model.outputs.values()), settings)
    runner = execution.runner
    # A node is run without fetching its outputs, which may have no value outside TensorFlow.
    targets = [graph[name].name for name in model.outputs.values()]

    def accepted(feeds: Feeds) -> Feeds:
        runner.run(targets, feeds)
        return feeds

    try:
        feeds = next(execution.each_sample(accepted))
        times = timing.measure(lambda: runner.run(targets, feeds), runner.meter)
        for name, value in feeds.items():
            if graph[name].op == "Placeholder":
                declare_shape(graph[name], value.shape)
        nodes = _in_execution_order(model)
        run_shapes = RunShapes()
        tapped = run_shapes.expect(one for node in nodes for one in (node, *inner_nodes(node)))
        if tapped:
            runner.tap(tapped)
            runner.run(targets, feeds, tapped, run_shapes.listen)
        return times, run_shapes
    finally:
        runner.close()


def _count(nodes: Sequence[Node], run_shapes: RunShapes) -> dict[Node, Cost]:
    """Returns each node's own cost. A loop or a branch pays for the nodes of its functions."""
    memory = Memory(run_shapes)
    in_use = memory.while_running(nodes)
    costs = {}
    counted = set()
    for node in nodes:
        cost = Cost(peak_bytes=in_use[node])
        for member in (node, *inner_nodes(node)):
            if member not in counted:  # The counts of a function are those of all its calls.
                counted.add(member)
                cost.add(_cost_of(member, run_shapes, member in memory.unknown))
        costs[node] = cost
    return costs


def _cost_of(node: Node, run_shapes: RunShapes, has_unknown_size: bool) -> Cost:
    cost = Cost(weight_bytes=_weight_bytes(node))
    reason = "has a size that is not known" if has_unknown_size else ""
    record = record_of(node.op)
    if node.graph.library.is_custom(node.op):
        reason = "is a custom op"
    elif record.cost is uncounted or record.effect == "calls Python":
        reason = "has no formula for its multiply-adds"
    elif record.cost and run_shapes.times_run(node) is None:
        reason = "runs an unknown number of times"
    elif record.cost:
        try:
            cost.multiply_adds = _multiply_adds(node, record.cost, run_shapes)
        except NotKnownError:
            reason = "has a size that is not known"
    if reason:
        cost.uncounted.append(Uncounted(node.name, node.op, reason))
    return cost


def _multiply_adds(node: Node, rule: CostRule, run_shapes: RunShapes) -> int:
    tensors = [node.output, *node.inputs]
    total = 0
    for run in range(run_shapes.times_run(node) or 0):
        facts = [Fact(run_shapes.shape(tensor, run)) for tensor in tensors]
        total += rule(node.attrs, *facts)
    return total


def _weight_bytes(node: Node) -> int:
    """Returns the size of a variable or a constant, unless that only holds sizes or axes."""
    if node.op in kinds.VARIABLES:
        elements = shapes.size(declared_shape(node)) or 0
        return int(elements * node.attrs["dtype"].base.itemsize)
    if node.op != "Const":
        return 0
    size = constants.measure(node.proto)
    holds_sizes = node.attrs["dtype"] in ("int32", "int64") and size.elements <= MAX_VALUES
    return 0 if holds_sizes else size.bytes


def _charged_to_layers(costs: Mapping[Node, Cost], inputs: Sequence[Node]) -> dict[str, Cost]:
    """Adds the costs of weights, and of what is computed from them alone, to their first user."""
    fed = walks.downstream(inputs)
    positions = {node: position for position, node in enumerate(costs)}
    payers: dict[Node, Node] = {}
    for node in reversed(positions):
        later = [] if node in fed else [one for one in node.consumers if one in payers]
        payers[node] = payers[min(later, key=lambda one: positions[one])] if later else node
    by_node = {node.name: Cost() for node in costs if payers[node] is node}
    for node, cost in costs.items():
        by_node[payers[node].name].add(cost)
    return by_node
