"""Applies the lowerings of a target's limits, until they find nothing more to do."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import Op, registered
from protosurgeon.passes import standard
from protosurgeon.passes.control_flow.arguments import annotate_arguments
from protosurgeon.passes.control_flow.outline import declare_all_shapes
from protosurgeon.passes.devices import clear_devices
from protosurgeon.rewrite.pipeline import Pass, PassManager
from protosurgeon.rewrite.rules import Rule
from protosurgeon.support.wording import listing
from protosurgeon.targets import obstacles
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.target import Target

_MAX_ROUNDS = 50
_DECLARE_SHAPES = kinds.PLACEHOLDERS | kinds.WHILES | {"_Arg"}


def lower(model: Model, target: Target, manager: PassManager) -> None:
    """Rewrites a frozen model in place, so that it is within the target's limits where possible."""
    graph = model.graph
    target.backend.before_lowering(model)
    clear_devices(graph)
    _drop_newer_attrs(model)
    _lower_to_fixed_point(graph, target, manager)
    for limit in target.all_limits:
        for rule in limit.last_lowerings:
            manager.run(_where_refused(rule, limit))
    manager.run_to_fixed_point(target.backend.last_passes)
    drop_unused_functions(graph)
    _forget_recorded_shapes(graph)
    declare_all_shapes(graph)
    annotate_arguments(graph)
    # The importers of TensorFlow 1.4 and 1.7 fail on a node that comes before its inputs.
    graph.unchecked.reorder(graph.topological())
    target.backend.after_lowering(target, model)


def _lower_to_fixed_point(graph: Graph, target: Target, manager: PassManager) -> None:
    """Lowers in rounds, since each may show shapes that fix a loop's length or let a rule fire."""
    limits = [limit for limit in target.all_limits if limit.lowerings]
    passes, rules = _passes_and_rules(limits)
    last_resorts = [one for limit in limits for one in limit.last_resorts]
    for finished_rounds in itertools.count():
        _forget_recorded_shapes(graph)
        annotate_arguments(graph)
        remaining = obstacles.find(graph, limits)
        if not remaining:
            return
        # Rules wait for the passes, after which more shapes are known and fewer nodes need them.
        fired = _run_each(passes, manager) or _run_each(rules, manager)
        fired = fired or _run_first(last_resorts, manager)
        if not fired:
            return
        if finished_rounds == _MAX_ROUNDS:
            advice = (
                f"Rewriting those nodes with {listing(fired)} does not reach a fixed point. "
                "Replace those ops, or pick another target."
            )
            raise obstacles.ObstacleError(target.runtime, remaining, advice)
        manager.run_to_fixed_point([*_cleanups(limits, manager), *standard.PASSES])


def _passes_and_rules(limits: Sequence[Limit]) -> tuple[list[Pass], list[Pass]]:
    """Returns the limits' passes, and their rules as passes over the nodes that they refuse."""
    passes = []
    rules = []
    for limit in limits:
        for lowering in limit.lowerings:
            if isinstance(lowering, Rule):
                rules.append(_where_refused(lowering, limit))
            else:
                passes.append(lowering)
    return passes, rules


def _cleanups(limits: Sequence[Limit], manager: PassManager) -> list[Pass]:
    """Returns the cleanups of the limits whose lowerings have changed the graph so far."""
    cleanups: list[Pass] = []
    for limit in limits:
        if any(lowering.name in manager.steps for lowering in limit.lowerings):
            cleanups += limit.cleanups
    return cleanups


def _where_refused(rule: Rule, limit: Limit) -> Pass:
    return Pass(rule.name, partial(rule, where=limit.refuses), rule.ops)


def _run_each(passes: Sequence[Pass], manager: PassManager) -> list[str]:
    """Runs each pass once, and returns the names of those that changed the graph."""
    fired = []
    for one in passes:
        if manager.run(one):
            fired.append(one.name)
    return fired


def _run_first(passes: Sequence[Pass], manager: PassManager) -> list[str]:
    """Runs the passes until one changes the graph, and returns the name of that one, if any."""
    for one in passes:
        if manager.run(one):
            return [one.name]
    return []


def _drop_newer_attrs(model: Model) -> None:
    """Drops the attrs that only the model's own TensorFlow knows, where they are at its default."""
    for definition in model.collections.proto.meta_info_def.stripped_op_list.op:
        ours = registered(definition.name)
        if ours is None:
            continue
        for name, default in Op(definition).defaults.items():
            if name in ours.attrs:
                continue
            for graph in model.graph.with_bodies():
                for node in graph.find(op=definition.name):
                    if node.attrs.raw(name) == default:
                        node.attrs.discard(name)


def _forget_recorded_shapes(graph: Graph) -> None:
    """Drops the shapes that came with the file or with an inlined body, since they may be stale."""
    for body in graph.with_bodies():
        recorded_shapes.forget(node for node in body if node.op not in _DECLARE_SHAPES)
    for function in graph.library.values():
        function.attr.pop("_input_shapes", None)
