"""What a target would refuse in a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import attrs, walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.check import Fault
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import Op
from protosurgeon.passes.training import training_inputs
from protosurgeon.support.terminal import shortened
from protosurgeon.support.wording import count, listing
from protosurgeon.targets.catalog import Target
from protosurgeon.targets.limits import LIMITS, Limit


class Obstacle(NamedTuple):
    node: str
    op: str
    reason: str


class ObstacleError(SurgeryError):
    """A target cannot run the graph, even after every lowering."""

    def __init__(self, target: Target, obstacles: Sequence[Obstacle], advice: str) -> None:
        listed = [
            f"'{shortened(own[0].node)}' ({op}) {reason}"
            for (op, reason), own in grouped(obstacles).items()
        ]
        more = (
            f"; and {len(listed) - 4} more, which `check --target` lists" if len(listed) > 4 else ""
        )
        super().__init__(
            f"The model cannot run on {target.runtime}: {'; '.join(listed[:4])}{more}. {advice}"
        )
        self.obstacles, self.advice = obstacles, advice


def objection(node: Node, target: Target) -> str | None:
    """Why the target would refuse a node. An attr that it does not know is none, at its default."""
    op = node.op
    if op in kinds.VARIABLES:
        return "is a variable"
    if op in target.avoids and not node.is_fed:
        return "does not convert"
    if target.format == "graphdef" and op not in node.graph.library and op != "NoOp":
        theirs = target.registry.get(op) if target.registry is not None else None
        if target.registry is not None and theirs is None:
            return "is an op that the target lacks"
        if target.op_list is not None and op not in target.op_list and op != "Placeholder":
            return "has no kernel"
        if theirs and (reason := min(_misfits(node, theirs), default=None)):
            return reason
    return next((limit.reason for limit in _limits_on(op, target.limits) if limit.test(node)), None)


@cache
def _limits_on(op: str, names: frozenset[str]) -> list[Limit]:
    return [
        limit
        for name, limit in LIMITS.items()
        if name in names and (op in limit.ops or not limit.ops)
    ]


def _misfits(node: Node, theirs: Op) -> Iterator[str]:
    if (
        theirs.refused_from is not None
        and node.graph.library.main.versions.producer >= theirs.refused_from
    ):
        yield "is retired"
    for name in node.proto.attr:
        if name not in theirs.attrs and name[:1] != "_":
            ours, value = node.facts, node.proto.attr[name]
            if ours is None or ours.defaults.get(name) != value:
                yield f"has {name}={attrs.show(value)}, an attr that the target lacks"
        elif allowed := _allowed_values(theirs).get(name):
            given = node.attrs[name]
            if not allowed.issuperset(given if isinstance(given, list) else [given]):
                yield f"has {name}={attrs.show(node.proto.attr[name])}, which it does not take"


@lru_cache(maxsize=1024)
def _allowed_values(op: Op) -> dict[str, set[object]]:
    return {name: set(attrs.decode(attr.allowed_values)) for name, attr in op.attrs.items()}


def unknown_attrs(node: Node, target: Target) -> list[str]:
    theirs = target.registry.get(node.op) if target.registry is not None else None
    return (
        sorted(name for name in node.proto.attr if name not in theirs.attrs and name[:1] != "_")
        if theirs
        else []
    )


def objections(graph: Graph, target: Target) -> list[Obstacle]:
    found = []
    for one in graph.with_bodies():
        found += [
            Obstacle(node.name, node.op, why)
            for node in one.operations()
            if (why := objection(node, target))
        ]
    return found


def find(graph: Graph, target: Target) -> list[Obstacle]:
    found = objections(graph, target)
    blocked = {obstacle.node for obstacle in found}
    for node in (
        node for one in graph.with_bodies() for node in one.operations() if node.name not in blocked
    ):
        if unknown := unknown_attrs(node, target):
            found.append(
                Obstacle(
                    node.name,
                    node.op,
                    f"has {listing(unknown)} among its attrs, which the target lacks",
                )
            )
    return found


def grouped(obstacles: Iterable[Obstacle]) -> dict[tuple[str, str], list[Obstacle]]:
    groups: dict[tuple[str, str], list[Obstacle]] = {}
    for obstacle in obstacles:
        groups.setdefault((obstacle.op, obstacle.reason), []).append(obstacle)
    return groups


def as_faults(
    groups: Mapping[tuple[str, str], list[Obstacle]], kind: str, remark: str
) -> list[Fault]:
    return [
        Fault(kind, own[0].node, op, f"{reason} ({count(len(own), 'node')}). {remark}")
        for (op, reason), own in sorted(groups.items())
    ]


def advice(model: Model, obstacles: Iterable[Obstacle]) -> str:
    """The cut that avoids all the obstacles and keeps most of the graph."""
    graph = model.graph
    blocked = [node for obstacle in obstacles if (node := graph.get(obstacle.node))]
    if any(
        node.op in kinds.VARIABLES and node.name not in model.weights.variables for node in blocked
    ):
        return "The variables have no values to freeze. Name their checkpoint with --checkpoint."
    if any(
        node.op in kinds.WHILES or node.op.startswith(("LoopCond", "TensorList"))
        for node in blocked
    ):
        return (
            "A loop is unrolled once --input-shape or --set fixes its length. If data decides that, only --target onnx "
            "may take it."
        )
    if any(node.op in kinds.MERGES | kinds.IFS for node in blocked) and (
        flags := training_inputs(graph)
    ):
        return f"Pin the training flag with {' '.join(f'--set {name}={str(off).lower()}' for name, off in flags.items())}"
    fed = walks.downstream(map(graph.__getitem__, model.inputs.values()))
    before, after = walks.upstream(blocked), walks.downstream(blocked)

    def crossing(readers: Iterable[Node], sources: Callable[[Node], bool]) -> list[Tensor]:
        return list(
            dict.fromkeys(
                t for node in readers for t in node.inputs if t.node in fed and sources(t.node)
            )
        )

    inputs = crossing(
        (node for node in graph if node not in before),
        lambda node: node in before and node in after,
    )
    outputs = crossing(after, lambda node: node not in after and node.op not in kinds.PLACEHOLDERS)
    cuts = [
        (len(graph) - len(before), "--inputs", inputs),
        (len(graph) - len(after), "--outputs", outputs),
    ]
    usable = [
        cut for cut in cuts if 0 < len(cut[2]) <= 6 and not any(frames_of(t.node) for t in cut[2])
    ]
    if not blocked or not usable:
        return "No single cut avoids that. Replace those ops, or pick another target."
    _, flag, tensors = max(usable, key=lambda cut: cut[0])
    return f"Cut that off with {flag} {','.join(tensor.reference for tensor in tensors)}"
