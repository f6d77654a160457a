"""Rewrites what a target would refuse."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import Op, registered
from protosurgeon.passes import fold, layout, precision, standard
from protosurgeon.passes.annotate import annotate_shapes
from protosurgeon.passes.control_flow import selects, sequences, unroll
from protosurgeon.passes.devices import clear_devices
from protosurgeon.rewrite.pipeline import Pass, PassManager
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets import obstacles
from protosurgeon.targets.catalog import Target
from protosurgeon.targets.lowerings import elementwise, fused, images, numbers, products

RULES = [
    *(fused.stitch_by_gathering, fused.partition_by_gathering, fused.unroll_block_lstm),
    *(
        item
        for module in (products, images, elementwise)
        for item in vars(module).values()
        if isinstance(item, Rule)
    ),
]
_MAX_ROUNDS = 12


def _drop_assertions(graph: Graph) -> int:
    assertions = graph.find(op="Assert")
    for node in assertions:
        node.unchecked.become("NoOp", [])
    return len(assertions)


_FOR_LIMITS: dict[str, list[Pass]] = {
    "assertions": [Pass("drop_assertions", _drop_assertions)],
    "channels first": [layout.to_channels_last],
    "functions": [unroll.unroll_while, selects.select_for_if],
    "frames": [unroll.unroll_frames],
    "branches": [selects.select_for_merge],
    "doubles": [precision.narrow_doubles],
}
_ONLY_FOR_LIMITS = {
    "flags": numbers.flag_by_comparing,
    "idle casts": numbers.round_before_cast,
    "integer quotients": numbers.divide_as_floats,
    "slim dtypes": numbers.compute_in_slim_dtype,
}
"""Rules that would cost another target precision or time."""


def lower(model: Model, target: Target, ledger: PassManager) -> None:
    """Each round may show new shapes, which fix a loop's length or let a rule fire."""
    graph = model.graph
    rules = [*(rule for limit, rule in _ONLY_FOR_LIMITS.items() if limit in target.limits), *RULES]
    clear_devices(graph)
    _drop_newer_attrs(model)
    for _ in range(_MAX_ROUNDS):
        if not (objections := obstacles.objections(graph, target)):
            break
        changes = _learn_shapes(graph, ledger)
        for run in (
            run for limit, runs in _FOR_LIMITS.items() if limit in target.limits for run in runs
        ):
            changes += ledger.run(run)
        if target.limits & {"functions", "frames"}:
            changes += ledger.run(
                Pass("dissolve_sequences", sequences.dissolve_sequences, sequences.SEQUENCE_READS)
            )
        if not changes:
            changes = sum(
                ledger.run(Pass(rule.name, partial(_where_refused, rule, target), rule.ops))
                for rule in rules
            )
        if not changes:
            break
        ledger.run_to_fixed_point([standard.SINK_TRANSPOSES, *standard.PASSES])
    drop_unused_functions(graph)
    graph.unchecked.reorder(
        graph.topological()
    )  # the importers of 1.4 and 1.7 trip over a node before its inputs
    recorded_shapes.forget(
        node for node in graph if node.op not in kinds.PLACEHOLDERS and node.op not in kinds.WHILES
    )
    if target.format == "graphdef":  # of the other formats, the converter is the judge
        _spell_for(graph, target)
        if objections and (left := obstacles.find(graph, target)):
            raise obstacles.ObstacleError(target, left, obstacles.advice(model, left))


def _drop_newer_attrs(model: Model) -> None:
    """Those that only the TensorFlow which wrote the model knows, where they are at the default that it recorded."""
    for theirs in map(Op, model.collections.proto.meta_info_def.stripped_op_list.op):
        ours = registered(theirs.proto.name)
        for name in theirs.defaults.keys() - ours.attrs.keys() if ours else ():
            for node in (
                node for one in model.graph.with_bodies() for node in one.find(op=theirs.proto.name)
            ):
                if node.attrs.raw(name) == theirs.defaults[name]:
                    node.attrs.discard(name)


def _learn_shapes(graph: Graph, ledger: PassManager) -> int:
    """Fresh annotations from TensorFlow can be trusted. Returns the number of questions that they answer."""
    recorded_shapes.forget(
        node for node in graph if node.op not in kinds.PLACEHOLDERS and node.op not in kinds.WHILES
    )
    with suppress(SurgeryError):
        annotate_shapes(graph)
    return ledger.run(
        Pass(
            "fold_shapes",
            lambda one: fold.fold_shapes(one, trust_recorded=one is graph),
            fold.SHAPE_OPS,
        )
    )


def _where_refused(rule: Rule, target: Target, graph: Graph) -> int:
    return rule(graph, lambda node: obstacles.objection(node, target))


def _spell_for(graph: Graph, target: Target) -> None:
    """Strips attrs that the target does not know where they are at their default, and writes out those it needs."""
    for node in (node for one in graph.with_bodies() for node in one):
        ours, theirs = (
            node.facts,
            target.registry.get(node.op) if target.registry is not None else None,
        )
        node.proto.ClearField("experimental_type")
        for name, default in ours.defaults.items() if ours and theirs else ():
            if theirs and name not in theirs.attrs and node.attrs.raw(name) == default:
                node.attrs.discard(name)
            elif (
                theirs
                and name in theirs.attrs
                and name not in node.proto.attr
                and theirs.defaults.get(name) != default
            ):
                node.attrs[name] = default
        if node.op == "Const" and len(node.proto.attr["value"].tensor.ListFields()) <= 2:
            node.value = node.value  # early runtimes do not take the absence of values for zeros
