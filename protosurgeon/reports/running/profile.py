"""Says what a model costs, by layer or by scope."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from protosurgeon.ops import shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.reports.running.costs import Cost, Costs, Uncounted
from protosurgeon.support import terminal
from protosurgeon.support.wording import count

_MAX_ROWS = 30
_HEADINGS = ("multiply-adds", "weights", "activations", "time")
_COLUMN_WIDTHS = (15, 8, 11, 9)


@dataclass(frozen=True)
class Profile:
    """What one run of a model costs. `str()` gives a table, and the fields hold everything."""

    inputs: dict[str, Shape]
    """The shape of each input, for which the costs hold."""
    multiply_adds: int
    """The multiply-adds of convolutions, matrix products and recurrent cells."""
    weight_bytes: int
    """The bytes of the variables and constants that the outputs need."""
    peak_bytes: int
    """The most memory that activations take at once, where nodes run one at a time."""
    seconds: float | None
    """The time of a run in TensorFlow, or None where the model was not run."""
    scopes: dict[str, Cost]
    """The same four numbers and `uncounted` for each layer or scope, in execution order."""
    uncounted: list[Uncounted]
    """The nodes that the numbers leave out, each with its `node`, `op` and `reason`."""
    notes: list[str]
    """Notes on what was guessed or left out."""

    def __str__(self) -> str:
        return terminal.lines(_lines(self))


def summarize(costs: Costs, depth: int | None) -> Profile:
    """Adds the costs up by the first parts of the nodes' names, or else by layer."""
    layers = {_scope_of(name) for name, cost in costs.by_node.items() if cost.multiply_adds}
    total = Cost()
    scopes: dict[str, Cost] = {}
    for name, cost in costs.by_node.items():
        scope = "/".join(name.split("/")[:depth]) if depth else _layer_of(name, layers)
        scopes.setdefault(scope, Cost()).add(cost)
        total.add(cost)
    return Profile(
        inputs=costs.input_shapes,
        multiply_adds=total.multiply_adds,
        weight_bytes=total.weight_bytes,
        peak_bytes=total.peak_bytes,
        seconds=costs.seconds,
        scopes=scopes,
        uncounted=total.uncounted,
        notes=costs.notes,
    )


def _scope_of(name: str) -> str:
    return name.rpartition("/")[0] or name


def _layer_of(name: str, layers: Collection[str]) -> str:
    """Returns the innermost of the layers that holds a node, or else the node's own scope."""
    scope = _scope_of(name)
    while scope and scope not in layers:
        scope, _, _ = scope.rpartition("/")
    return scope or _scope_of(name)


def _lines(profile: Profile) -> Iterator[str]:
    yield from profile.notes
    fed = ", ".join(f"{key}{shapes.show(shape)}" for key, shape in profile.inputs.items())
    total = Cost(
        profile.multiply_adds,
        profile.weight_bytes,
        profile.peak_bytes,
        profile.seconds,
        profile.uncounted,
    )
    costs = [*_shown(profile.scopes), ("total", total)]
    headings = _HEADINGS[:-1] if profile.seconds is None else _HEADINGS
    rows = [[terminal.shortened(fed), *_aligned(headings), ""]]
    for name, cost in costs:
        mark = "?" if cost.uncounted else ""
        rows.append([terminal.shortened(name), *_aligned(_cells(cost)), mark])
    yield from terminal.table(rows, indent="")
    yield from _uncounted_lines(profile.uncounted)


def _shown(scopes: dict[str, Cost]) -> list[tuple[str, Cost]]:
    """Returns the costliest scopes in their order, and then one row for all others."""
    if len(scopes) <= _MAX_ROWS:
        return list(scopes.items())
    total_seconds = sum(cost.seconds or 0 for cost in scopes.values())
    total_products = sum(cost.multiply_adds for cost in scopes.values())

    def share(name: str) -> float:
        cost = scopes[name]
        of_time = (cost.seconds or 0) / (total_seconds or 1)
        return max(of_time, cost.multiply_adds / (total_products or 1))

    costliest = set(sorted(scopes, key=share, reverse=True)[: _MAX_ROWS - 1])
    others = Cost()
    for name, cost in scopes.items():
        if name not in costliest:
            others.add(cost)
    rows = [(name, cost) for name, cost in scopes.items() if name in costliest]
    return [*rows, (f"{len(scopes) - len(rows):,} others (--json has all)", others)]


def _cells(cost: Cost) -> list[str]:
    cells = [
        f"{cost.multiply_adds:,}",
        terminal.byte_size(cost.weight_bytes),
        terminal.byte_size(cost.peak_bytes),
    ]
    if cost.seconds is not None:
        cells.append(terminal.milliseconds(cost.seconds))
    return cells


def _aligned(cells: Sequence[str]) -> list[str]:
    return [cell.rjust(width) for cell, width in zip(cells, _COLUMN_WIDTHS, strict=False)]


def _uncounted_lines(uncounted: list[Uncounted]) -> Iterator[str]:
    by_reason: dict[str, list[Uncounted]] = {}
    for one in uncounted:
        by_reason.setdefault(one.reason, []).append(one)
    for reason, group in by_reason.items():
        first = group[0]
        yield f"? Not counted: '{first.node}' ({first.op}) {reason} ({count(len(group), 'node')})."
