"""What changed between two models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from protosurgeon.graph import attrs, names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model, model_of
from protosurgeon.ops import shapes
from protosurgeon.reports.pairing import explicit_attrs, pair_nodes
from protosurgeon.support import terminal
from protosurgeon.support.wording import count

if TYPE_CHECKING:
    from protosurgeon.graph.tensor_protos import Array

_LINES = 40


@dataclass(frozen=True)
class Change:
    kind: str
    """added, removed, renamed, op, rewired, attr, weights, function or versions."""
    node: str
    """Its name in the second model, unless it was removed."""
    detail: str = ""
    largest_difference: float | None = None
    function: str | None = None

    @property
    def path(self) -> str:
        return f"{self.function}()/{self.node}" if self.function else self.node


@dataclass(frozen=True)
class Diff:
    """True where anything changed."""

    changes: list[Change]

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __str__(self) -> str:
        if not self.changes:
            return "No differences."
        if len(self.changes) <= _LINES:
            return terminal.lines(
                terminal.table([[c.kind, c.path, c.detail] for c in self.changes], indent="")
            )
        groups = self._by_scope()
        rows = [[scope, _tally(changes)] for scope, changes in list(groups.items())[:_LINES]]
        more = f", and {len(groups) - _LINES:,} more scopes" if len(groups) > _LINES else ""
        total = f"{count(len(self.changes), 'change')}{more}: {_tally(self.changes)}. --json lists each."
        return terminal.lines([*terminal.table(rows, indent=""), total])

    def _by_scope(self) -> dict[str, list[Change]]:
        """At the greatest depth that fits a screen."""
        best: dict[str, list[Change]] = {}
        for depth in range(1, 6):
            groups: dict[str, list[Change]] = {}
            for change in self.changes:
                groups.setdefault(
                    "/".join(change.path.split("/")[:-1][:depth]) or "(top level)", []
                ).append(change)
            best = groups if depth == 1 or len(groups) <= _LINES else best
        return best


def _tally(changes: list[Change]) -> str:
    tally = ", ".join(
        f"{number:,} {kind}" for kind, number in Counter(change.kind for change in changes).items()
    )
    differences = [
        change.largest_difference for change in changes if change.largest_difference is not None
    ]
    return f"{tally} (largest difference {max(differences):.3g})" if differences else tally


def compare(a: Model, b: Model) -> Diff:
    changes = list(_graph_changes(a.graph, b.graph))
    old, new = a.graph.library, b.graph.library
    changes += [Change("function", name, "removed") for name in old if name not in new]
    for name in new:
        if name not in old:
            changes.append(Change("function", name, "added"))
        elif old[name].proto != new[name].proto:
            changes += [
                replace(change, function=name)
                for change in _graph_changes(old[name].view(), new[name].view())
            ]
    if a.graph.versions.producer != b.graph.versions.producer:
        changes.append(
            Change(
                "versions",
                "producer",
                f"{a.graph.versions.producer} -> {b.graph.versions.producer}",
            )
        )
    return Diff(changes)


def _graph_changes(a: Graph, b: Graph) -> Iterator[Change]:
    new_names: dict[str, str] = {}
    originals: Iterable[Node | None] = a  # two trainings of one model line up, and need no tables
    if len(a) != len(b) or any(
        old.proto.name != new.proto.name for old, new in zip(a, b, strict=True)
    ):
        pairs = pair_nodes(a, b)
        new_names = {
            old.name: new.name for old, new in pairs.items() if old.proto.name != new.proto.name
        }
        originals = map({new: old for old, new in pairs.items()}.get, b)
        yield from (Change("removed", node.name, node.op) for node in a if node not in pairs)
    for original, node in zip(originals, b, strict=True):
        if original is None:
            yield Change("added", node.name, node.op)
        elif original.proto != node.proto:
            yield from _node_changes(original, node, new_names)
    old_model = model_of(a)
    new_model = model_of(b)
    if old_model and new_model:
        for name, value in old_model.weights.variables.items():
            twin = new_names.get(name, name)
            if (
                twin in new_model.weights.variables
                and (before := value.found())
                and (after := new_model.weights.variables[twin].found())
            ):
                yield from _weight_change(twin, before.read(), after.read())


def _node_changes(old: Node, new: Node, new_names: Mapping[str, str]) -> Iterator[Change]:
    name = new.name
    if old.name != name:
        yield Change("renamed", name, f"was {old.name}")
    if old.op != new.op:
        yield Change("op", name, f"{old.op} -> {new.op}")
    if _edges(old, new_names) != _edges(new, {}):
        yield Change(
            "rewired", name, f"({', '.join(old.proto.input)}) -> ({', '.join(new.proto.input)})"
        )
    if old.device != new.device:
        yield Change("attr", name, f"device: {old.device!r} -> {new.device!r}")
    if old.op == new.op:
        yield from _attr_changes(old, new, new_names)


def _attr_changes(old: Node, new: Node, new_names: Mapping[str, str]) -> Iterator[Change]:
    name = new.name
    before, after = explicit_attrs(old), explicit_attrs(new)
    for key in sorted({*before, *after}):
        if key == "_class" and {
            new_names.get(n, n) for n in names.colocated_with(old.proto)
        } == set(names.colocated_with(new.proto)):
            continue
        if before.get(key) == after.get(key):
            continue
        if new.op == "Const" and key == "value" and key in before and key in after:
            yield from _weight_change(name, old.value, new.value)
        else:
            was, now = (
                attrs.show(raw) if (raw := node.attrs.raw(key)) else "none" for node in (old, new)
            )
            yield Change("attr", name, f"{key}: {was} -> {now}")


def _edges(node: Node, new_names: Mapping[str, str]) -> tuple[list[Any], set[str]]:
    edges = [(new_names.get(name, name), port) for name, port in map(names.split, node.proto.input)]
    return [edge for edge in edges if edge[1] >= 0], {name for name, port in edges if port < 0}


def _weight_change(name: str, old: Array, new: Array) -> Iterable[Change]:
    import numpy as np

    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return [
            Change(
                "weights",
                name,
                f"{old.dtype}{shapes.show(old.shape)} -> {new.dtype}{shapes.show(new.shape)}",
            )
        ]
    if old.dtype == object:
        return [] if old.tolist() == new.tolist() else [Change("weights", name, "other strings")]
    if old.tobytes() == new.tobytes():
        return []
    wide = np.complex128 if old.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        gaps = np.abs(old.astype(wide) - new.astype(wide))
    largest = float(np.max(gaps, where=np.isfinite(gaps), initial=0))
    lost = int((np.isfinite(old.astype(wide)) != np.isfinite(new.astype(wide))).sum())
    findings = [f"{lost:,} of {old.size:,} values are finite on one side only"] if lost else []
    findings += [f"largest difference {largest:.3g}"] if largest or not lost else []
    return [Change("weights", name, ", ".join(findings), largest)]
