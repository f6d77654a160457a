"""Finds and reports the nodes that are over a target's limits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.check import Fault
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.support.terminal import shortened
from protosurgeon.support.wording import count
from protosurgeon.targets.advice import way_out
from protosurgeon.targets.limits.limit import Limit

_KINDS_IN_A_MESSAGE = 4


class Obstacle(NamedTuple):
    """Names a node that a target cannot take, and says why."""

    node: str
    op: str
    reason: str


class ObstacleError(SurgeryError):
    """A target cannot run the graph, even after every lowering."""

    def __init__(self, runtime: str, obstacles: Sequence[Obstacle], advice: str) -> None:
        examples = [group[0] for group in _grouped(obstacles)]
        phrases = [f"'{shortened(node)}' ({op}) {reason}" for node, op, reason in examples]
        left_out = len(phrases) - _KINDS_IN_A_MESSAGE
        if left_out > 0:
            phrases[_KINDS_IN_A_MESSAGE:] = [f"and {left_out} more, which `check --target` lists"]
        super().__init__(f"The model cannot run on {runtime}: {'; '.join(phrases)}. {advice}")
        self.obstacles = obstacles
        self.advice = advice


def refusal(runtime: str, model: Model, obstacles: Sequence[Obstacle]) -> ObstacleError:
    """Returns the error for some obstacles in a model, with advice on how to avoid them."""
    graph = model.graph
    blocked = [graph[obstacle.node] for obstacle in obstacles if obstacle.node in graph]
    return ObstacleError(runtime, obstacles, way_out(runtime, model, blocked))


def find(graph: Graph, limits: Sequence[Limit]) -> list[Obstacle]:
    """Returns an obstacle for each node that is over a limit, in function bodies too."""
    found = []
    for body in graph.with_bodies():
        nodes = body.operations()
        ops = {node.op for node in nodes}
        limits_by_op = {op: [limit for limit in limits if limit.concerns(op)] for op in ops}
        for node in nodes:
            for limit in limits_by_op[node.op]:
                if limit.test(node):
                    found.append(Obstacle(node.name, node.op, limit.explain(node)))
                    break
    return found


def as_faults(in_source: Sequence[Obstacle], refused: ObstacleError | None) -> list[Fault]:
    """Returns a fault for each kind of obstacle: those that stay, then those that export removes.

    `refused` is the error that exporting raised, if any.
    """
    if refused is None:
        return _faults(in_source, "removable", "export removes this.")
    remaining_ops = {obstacle.op for obstacle in refused.obstacles}
    removed = [obstacle for obstacle in in_source if obstacle.op not in remaining_ops]
    return [*_faults(refused.obstacles, "obstacle", refused.advice), *as_faults(removed, None)]


def _faults(obstacles: Iterable[Obstacle], kind: str, remark: str) -> list[Fault]:
    faults = []
    for group in _grouped(sorted(obstacles, key=_op_and_reason)):
        node, op, reason = group[0]
        faults.append(Fault(kind, node, op, f"{reason} ({count(len(group), 'node')}). {remark}"))
    return faults


def _grouped(obstacles: Iterable[Obstacle]) -> list[list[Obstacle]]:
    """Groups the obstacles that share an op and a reason, in the order of first appearance."""
    groups: dict[tuple[str, str], list[Obstacle]] = {}
    for obstacle in obstacles:
        groups.setdefault(_op_and_reason(obstacle), []).append(obstacle)
    return list(groups.values())


def _op_and_reason(obstacle: Obstacle) -> tuple[str, str]:
    return obstacle.op, obstacle.reason
