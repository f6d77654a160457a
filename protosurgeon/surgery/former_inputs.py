"""Frees a model of the inputs that a cut has replaced, where only control edges still need them.

TensorFlow 2 makes a function's outputs wait for each of its lookups and assertions. Behind a cut,
those alone would keep the inputs that the cut was meant to replace.
"""

from __future__ import annotations

from collections.abc import Collection

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.node import Node


def release(former_inputs: Collection[Node], outputs: Collection[Node]) -> list[Node]:
    """Stops the outputs waiting for what only observes a former input, and returns those inputs."""
    needed = walks.upstream(outputs)
    shaping = walks.reach(outputs, _shaping_producers)
    released = []
    for former_input in former_inputs:
        if former_input not in needed or former_input in shaping:
            continue
        stranded = _stranded_by(former_input, needed, shaping)
        effects = former_input.graph.analyses.effects
        if all(effects.only_observes(node.header) for node in stranded):
            _detach(stranded)
            released.append(former_input)
    return released


def _shaping_producers(node: Node) -> list[Node]:
    """Returns the nodes that give a node its values, or hold it in a loop or a branch."""
    pivots = [control for control in node.controls if place_of(control) != OUTSIDE]
    return [*(tensor.node for tensor in node.inputs), *pivots]


def _stranded_by(
    former_input: Node, needed: Collection[Node], shaping: Collection[Node]
) -> Collection[Node]:
    """Returns the nodes that cannot run without an input, up to those that merely wait for them."""

    def merely_waits(node: Node) -> bool:
        return node in shaping or (node.op == "NoOp" and place_of(node) == OUTSIDE)

    def dependents(node: Node) -> list[Node]:
        return [one for one in node.consumers if one in needed and not merely_waits(one)]

    return walks.reach([former_input], dependents)


def _detach(stranded: Collection[Node]) -> None:
    waiting = {one: None for node in stranded for one in node.consumers if one not in stranded}
    for node in waiting:
        node.controls = [control for control in node.controls if control not in stranded]
