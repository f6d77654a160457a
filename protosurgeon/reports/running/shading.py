"""Shades the boxes of a picture by what their nodes cost."""

from __future__ import annotations

from collections.abc import Mapping

from protosurgeon.graph.node import Node
from protosurgeon.reports.dot import Shade
from protosurgeon.reports.grouping import Box
from protosurgeon.reports.running.costs import Cost, Costs
from protosurgeon.support import terminal
from protosurgeon.support.choices import CostName
from protosurgeon.support.wording import count


def shades(costs: Costs, by: CostName, boxes: Mapping[Box, list[Node]]) -> dict[Box, Shade]:
    """Returns the shade of each box, by one of the four costs."""
    totals = {box: Cost() for box in boxes}
    for box, members in boxes.items():
        for node in members:
            totals[box].add(costs.by_node.get(node.name, Cost()))
    amounts = {box: _amount(cost, by) for box, cost in totals.items()}
    largest = max((amount for amount, _ in amounts.values()), default=0)
    found = {}
    for box, (amount, text) in amounts.items():
        if totals[box].uncounted and by in ("multiply-adds", "activations"):
            text += " + ?"
        found[box] = Shade(text, amount / largest if largest else 0)
    return found


def _amount(cost: Cost, by: CostName) -> tuple[float, str]:
    """Returns one of the costs as a number, and in words."""
    match by:
        case "multiply-adds":
            return cost.multiply_adds, count(cost.multiply_adds, "multiply-add")
        case "weights":
            return cost.weight_bytes, terminal.byte_size(cost.weight_bytes)
        case "activations":
            return cost.peak_bytes, terminal.byte_size(cost.peak_bytes)
        case "time":
            seconds = cost.seconds or 0
            return seconds, terminal.milliseconds(seconds)
