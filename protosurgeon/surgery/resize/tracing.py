"""Follows the changing sizes through a graph and its functions, and plans the edits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from protosurgeon.graph import importability, walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.analyses.shapes import nodes
from protosurgeon.graph.analyses.shapes.symbols import Facts, at_port, named
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.ops.facts import Fact, either
from protosurgeon.ops.rules import SCALAR
from protosurgeon.ops.sizes import OpenSize, Size
from protosurgeon.surgery.resize import (
    arithmetic,
    arrays,
    folded_shapes,
    layers,
    sequences,
    symbols,
)
from protosurgeon.surgery.resize.findings import AxisUse, Findings
from protosurgeon.surgery.resize.plan import Carrier, Edge, Plan, ResizeError
from protosurgeon.surgery.resize.rolling import UnrolledError, roll
from protosurgeon.surgery.resize.step import Container, Loop, Step, Walk
from protosurgeon.surgery.resize.symbols import Changing, InputAxis

_RULES = layers.RULES | arrays.RULES | sequences.RULES
_PASSING = walks.PASSING | kinds.EXITS | kinds.NEXT_ITERATIONS | {"_Retval"}
_ONE_ELEMENT_AN_AXIS = frozenset(
    {
        *("dims", "shape", "s0", "s1", "input_sizes", "multiples", "paddings", "perm"),
        *("begin", "end", "strides", "size", "reduction_indices", "axis"),
    }
)
"""TensorFlow's ops give these names to the arguments that list sizes or axes."""


class Traced(NamedTuple):
    """The edits that a graph needs, and the inputs whose first axis has proved to be a batch."""

    plan: Plan
    batched_inputs: set[Node]


def trace(sizes: Mapping[InputAxis, int | None], ends: Sequence[Node]) -> Traced:
    """Plans new sizes for the nodes that some ends need.

    Its only edits copy shared functions and roll up unrolled layers, which changes no result.
    """
    while True:
        try:
            return _trace_as_is(sizes, ends)
        except UnrolledError as error:
            if not roll(error.tensor):
                raise


def _trace_as_is(sizes: Mapping[InputAxis, int | None], ends: Sequence[Node]) -> Traced:
    graph = ends[0].graph
    importability.call_depth(list(graph), lambda node: bool(calls.callees(node)))
    tracer = _Tracer(graph, sizes)
    findings = tracer.findings
    while True:
        findings.is_stale = False
        doubted = len(findings.doubts)
        try:
            plan = tracer.walk_to(ends)
        except ResizeError:
            if not findings.is_stale:  # Otherwise it may be due to what has just been found.
                findings.require_no_doubts()
                raise
        if not findings.is_stale:
            findings.require_no_doubts()
            batched = {axis.placeholder for axis in sizes if tracer.is_batch(axis)}
            return Traced(plan, batched | findings.batched_inputs)
        if len(findings.doubts) > doubted:
            # The sizes that were bound are spelled in symbols that took a length for a batch.
            findings.bound.clear()
            findings.repeats.clear()


class _Tracer:
    """Walks a graph from its inputs on, and applies each node's rule."""

    def __init__(self, graph: Graph, sizes: Mapping[InputAxis, int | None]) -> None:
        self.findings = Findings()
        self._sizes = sizes
        self._axes: dict[Node, list[InputAxis]] = defaultdict(list)
        for axis in sizes:
            self._axes[axis.placeholder].append(axis)
        self._call_counts = graph.library.call_counts()
        self._walk = Walk(self.findings, Plan())

    def is_batch(self, axis: InputAxis) -> bool:
        return axis.axis == 0 and self.findings.may_be_batch(axis)

    def walk_to(self, ends: Sequence[Node]) -> Plan:
        # A carrier from an earlier walk cannot be one of the constants that are to follow it.
        plan = Plan(repeats=self.findings.repeats, carriers=self._walk.plan.carriers)
        self._walk = Walk(self.findings, plan)
        self._visit_all(ends)
        sequences.open_declarations(self._walk)
        if not self.findings.is_stale:
            for slot, size in self._walk.defaults.items():
                self.findings.bind(slot, size)
        if self._walk.unclear:
            raise self._walk.unclear[0]
        folded_shapes.require_none_in_use(plan)
        arithmetic.require_no_old_sizes(self._walk)
        for end in ends:
            self._require_whole_rows(end)
        return plan

    def _require_whole_rows(self, end: Node) -> None:
        for tensor in end.outputs:
            for size in self._walk.plan.facts[tensor].shape or ():
                outermost, *inner = symbols.unmerged(size)
                if not symbols.symbol_of(outermost, Changing):
                    inner.append(outermost)
                for part in inner:
                    self.findings.mix(part, f"'{end}' ({end.op}) interleaves that axis")

    def _visit_all(self, ends: Iterable[Node]) -> None:
        needed = walks.upstream(ends)
        back_edges = defaultdict(list)
        for node in needed:
            if node.op in kinds.NEXT_ITERATIONS:
                back_edges[frames_of(node)].append(node)

        def before(node: Node) -> list[Node]:
            """An Exit comes after its whole loop, which settles the sizes that leave it."""
            if node.op in kinds.EXITS:
                return [*node.producers, *back_edges[frames_of(node.input(0).node)]]
            return walks.forward_producers(node)

        for node in walks.ordered(needed, before):
            if node.op != "_Arg":
                self._record(node, self._visit(node))

    def _record(self, node: Node, facts: Facts) -> None:
        plan = self._walk.plan
        for tensor in node.outputs:
            fact = named(at_port(facts, tensor.port), node, tensor.port)
            plan.facts[tensor] = fact
            batches = [size for size in fact.shape or () if symbols.is_batch(size)]
            if len(batches) > 1:
                self.findings.mix(batches[0], f"'{node}' ({node.op}) pairs each row with each")
            for axis, size in enumerate(fact.shape or ()):
                if isinstance(size, OpenSize):
                    plan.carriers.setdefault((node.graph, size), Carrier(tensor, axis))
            container = symbols.symbol_of(fact.as_size, Container)
            if container and node.op == "_Arg" and tensor.dtype == "variant":
                plan.carriers.setdefault((node.graph, container.length), Carrier(tensor, None))

    def _visit(self, node: Node) -> Facts:
        if node in self._axes:
            return (self._input(node),)
        if node.op in kinds.MERGES:
            return (self._merge(node), Fact(SCALAR))
        inputs = [self._walk.fact_at(Edge(node, position)) for position in range(len(node.inputs))]
        if node.op in _PASSING:
            self._close_frame(node)
            return nodes.infer(node, inputs)
        step = Step(self._walk, node, inputs)
        bodies = self._bodies_of(node)
        if bodies and node.op in kinds.WHILES:
            return self._while(step, *bodies)
        if bodies:
            return self._call(step, bodies)
        facts = _apply_rule(step)
        if node.is_fed and not any(symbols.changes_of(fact) for fact in facts):
            return nodes.as_fed(facts)
        return facts

    def _input(self, placeholder: Node) -> Fact:
        shape: list[Size] = list(placeholder.output.shape or ())
        for axis in self._axes[placeholder]:
            symbol = Changing(axis, axis.old, self._sizes[axis], self.is_batch(axis))
            shape[axis.axis] = symbols.size_of(symbol)
            self._walk.input_sizes.append(symbol)
        return Fact(tuple(shape))

    # TensorFlow 1 conds and loops

    def _merge(self, merge: Node) -> Fact:
        edges = [Edge(merge, position) for position in range(len(merge.inputs))]
        back_edge = _back_edge_of(merge)
        if back_edge is None:
            return self._either(merge, edges)
        (entering,) = [edge for edge in edges if merge.input(edge.position).node is not back_edge]
        loop = self._walk.loops.setdefault(frames_of(merge)[-1].name, Loop())
        first = self._walk.fact_at(entering)
        return sequences.loop_variable(self._walk, loop, first, merge, back_edge.input(0))

    def _close_frame(self, node: Node) -> None:
        """Matches what goes around a loop with what entered it, and settles a loop at its Exit."""
        if node.op in kinds.NEXT_ITERATIONS:
            for merge in node.consumers:
                (enter,) = [tensor.node for tensor in merge.inputs if tensor.node is not node]
                sequences.close_loop_variable(self._walk, merge, Edge(enter, 0), Edge(node, 0))
        elif node.op in kinds.EXITS:
            frame = frames_of(node.input(0).node)[-1]
            sequences.close_loop(self._walk, self._walk.loops[frame.name])

    def _either(self, node: Node, edges: Sequence[Edge]) -> Fact:
        """Returns the fact about a tensor that one of several branches gives."""
        facts = [self._walk.fact_at(edge) for edge in edges]
        if len(facts) == 1 or not any(symbols.changing_axes(fact) for fact in facts):
            return reduce(either, facts)
        if any(fact.shape is None or fact.rank != facts[0].rank for fact in facts):
            raise ResizeError(f"'{node}' ({node.op}) gives a tensor whose rank is not known")
        shape = list(reduce(either, facts).sizes)
        for axis in range(len(shape)):
            pairs = zip(edges, facts, strict=True)
            uses = [AxisUse(edge, axis, fact.sizes[axis]) for edge, fact in pairs]
            shape[axis] = self.findings.join(node, uses) or shape[axis]
        return Fact(tuple(shape))

    # Functions

    def _bodies_of(self, node: Node) -> list[Body]:
        """Returns the bodies that a node runs, once no other node shares them."""
        functions = [callee.function for callee in calls.callees(node)]
        if any(one.is_template or not one.body.has_known_ports() for one in functions):
            return []
        library = node.graph.library
        for position, function in enumerate(functions):
            if self._call_counts[function.name] > 1:
                self._call_counts[function.name] -= 1
                copy = library.duplicate(function.name, "resized")
                for proto in copy.node_protos():
                    self._call_counts.update(library.called_by(proto))
                with node.unchecked.editing_header() as proto:
                    if node.op in calls.CALLERS:
                        calls.mentions(node)[position].name = copy.name
                    else:
                        proto.op = copy.name
        return [callee.function.body for callee in calls.callees(node)]

    def _visit_body(self, body: Body, arguments: Sequence[Fact]) -> None:
        for argument, fact in zip(body.arguments, arguments, strict=True):
            facts = nodes.with_recorded(argument, (fact,)) if fact.shape is None else (fact,)
            self._record(argument, facts)
        self._visit_all(body)

    def _call(self, step: Step, bodies: Sequence[Body]) -> Facts:
        """Follows a call, an If or a Case."""
        first_input = calls.callees(step.node)[0].first_input
        loop = self._walk.loop_around(step.node)
        for body in bodies:
            if loop:
                self._walk.loops[body] = loop
            self._visit_body(body, step.inputs[first_input:])
        branches = zip(*(body.results for body in bodies), strict=True)
        return tuple(self._either(step.node, [Edge(one, 0) for one in same]) for same in branches)

    def _while(self, step: Step, condition: Body, body: Body) -> Facts:
        node = step.node
        loop = Loop()
        self._walk.loops[body] = loop
        carried = list(step.inputs)
        for index, entering in enumerate(step.inputs):
            current = body.arguments[index]
            following = body.results[index].input(0)
            fact = sequences.loop_variable(self._walk, loop, entering, current, following)
            carried[index] = named(fact, node, index)
        self._visit_body(condition, carried)
        self._visit_body(body, carried)
        for index in range(len(carried)):
            edges = (Edge(node, index), Edge(body.results[index], 0))
            sequences.close_loop_variable(self._walk, body.arguments[index], *edges)
        sequences.close_loop(self._walk, loop)
        return tuple(carried)


def _apply_rule(step: Step) -> Facts:
    """Follows a node by the rule of its op, or as any op where that rule knows too little."""
    _require_same_ranks(step)
    given = list(step.inputs)
    if rule := _RULES.get(step.node.op):
        try:
            return rule(step)
        except ValueError:  # This is how the helpers of the shape rules say so.
            if any(symbols.changes_of(fact) for fact in given):
                raise step.unknown_use() from None
            step.inputs = given
    sequences.require_followed(step)
    return layers.any_op(step)


def _require_same_ranks(step: Step) -> None:
    """Refuses another length for a list of sizes or axes, since that would change a rank."""
    op = step.node.facts
    arguments = op.proto.input_arg if op else []
    if len(arguments) != len(step.inputs):
        return
    for argument, fact in zip(arguments, step.inputs, strict=True):
        if argument.name in _ONE_ELEMENT_AN_AXIS and symbols.changing_axes(fact):
            raise step.refusal(f"takes that many sizes or axes as its '{argument.name}'")


def _back_edge_of(merge: Node) -> Node | None:
    producers = [tensor.node for tensor in merge.inputs]
    return next((node for node in producers if node.op in kinds.NEXT_ITERATIONS), None)
