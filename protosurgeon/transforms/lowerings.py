"""The rewrites that `export` makes for its targets, as transforms."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial

from protosurgeon.graph.edit.pruning import prune
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.passes import fold
from protosurgeon.passes.control_flow import unroll
from protosurgeon.passes.control_flow.arguments import annotate_arguments
from protosurgeon.passes.control_flow.inline import INLINE_CALLS
from protosurgeon.passes.control_flow.raise_loops import raise_loops
from protosurgeon.rewrite.pipeline import Pass, PassManager
from protosurgeon.rewrite.rules import Rule
from protosurgeon.support.wording import listing
from protosurgeon.surgery.trimming import trim_throughout
from protosurgeon.targets.catalog import TARGETS
from protosurgeon.targets.limits.limit import Limit


def unroll_loops(model: Model) -> int:
    """Unrolls each loop whose number of iterations is known, and refuses one that is too long."""
    trim_throughout(model)
    manager = PassManager(model.graph, prune)
    manager.run(INLINE_CALLS)
    manager.run(raise_loops)
    unrolled = 0
    while True:  # An unrolled loop may settle the length of the next.
        annotate_arguments(model.graph)
        manager.run_to_fixed_point([fold.fold_shapes, fold.fold_values])
        changes = manager.run(unroll.unroll_loops)
        if not changes:
            break
        unrolled += changes
    trim_throughout(model)
    if loops := model.find(op=kinds.WHILES | {"LoopCond"}):
        model.notes.append(
            f"Did not unroll {listing(loops)}, whose number of iterations is not known. "
            "--input-shape or --set may make it constant."
        )
    return unrolled


@cache
def transforms() -> dict[str, Callable[[Model], int]]:
    """Returns a transform for each pass and each rule that a limit of any target lists."""
    passes: dict[str, Pass] = {}
    limits_by_rule: dict[Rule, list[Limit]] = {}
    for target in TARGETS.values():
        for limit in target.all_limits:
            for rewrite in limit.rewrites:
                if isinstance(rewrite, Rule):
                    limits_by_rule.setdefault(rewrite, []).append(limit)
                elif rewrite.name not in passes or _is_restricted(passes[rewrite.name]):
                    passes[rewrite.name] = rewrite
    for rule, limits in limits_by_rule.items():
        passes[rule.name] = _where_refused(rule, limits)
    found = {name: _as_transform(passes[name]) for name in sorted(passes)}
    return found | {"unroll_loops": unroll_loops}


def _is_restricted(one: Pass) -> bool:
    """Tells whether a limit has set an option of a pass, such as the longest loop to unroll."""
    return isinstance(one.run, partial) and bool(one.run.keywords)


def _where_refused(rule: Rule, limits: Sequence[Limit]) -> Pass:
    """Returns a pass that applies a rule where some target needs it, as the rule may assume."""

    def is_refused(node: Node) -> bool:
        return any(limit.refuses(node) for limit in limits)

    description = inspect.getdoc(rule) or ""
    return Pass(rule.name, partial(rule, where=is_refused), rule.ops, description=description)


def _as_transform(one: Pass) -> Callable[[Model], int]:
    def transform(model: Model) -> int:
        annotate_arguments(model.graph)
        return PassManager(model.graph, prune).run(one)

    transform.__doc__ = one.description
    return transform
