"""Lists what changed between two models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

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

NewNames: TypeAlias = Mapping[str, str]
"""Maps the old name of each renamed node to its new name."""

_SCREEN_LINES = 40
_MAX_SCOPE_DEPTH = 5


@dataclass(frozen=True)
class Change:
    """One difference between two models."""

    kind: str
    """The kind is added, removed, renamed, op, rewired, attr, weights, function or versions."""
    node: str
    """The node has this name in the second model, or in the first if it was removed."""
    detail: str = ""
    largest_difference: float | None = None
    function: str | None = None

    @property
    def path(self) -> str:
        """The node's name, after that of the function that it is in."""
        return f"{self.function}()/{self.node}" if self.function else self.node


@dataclass(frozen=True)
class Diff:
    """The changes from one model to another. It is true if there are any."""

    changes: list[Change]
    """Each difference, with its `kind`, its `node` and a `detail`."""

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __str__(self) -> str:
        if not self.changes:
            return "No differences."
        if len(self.changes) > _SCREEN_LINES:
            return terminal.lines(_overview(self.changes))
        rows = [[change.kind, change.path, change.detail] for change in self.changes]
        return terminal.lines(terminal.table(rows, indent=""))


def _overview(changes: Sequence[Change]) -> list[str]:
    """Sums changes up by scope, at the greatest depth that fits a screen."""
    groups = _by_scope(changes, depth=1)
    for depth in range(2, _MAX_SCOPE_DEPTH + 1):
        finer = _by_scope(changes, depth)
        if len(finer) <= _SCREEN_LINES:
            groups = finer
    rows = [[scope, _tally(groups[scope])] for scope in list(groups)[:_SCREEN_LINES]]
    total = count(len(changes), "change")
    if len(groups) > len(rows):
        total += f", and {len(groups) - len(rows):,} more scopes"
    return [*terminal.table(rows, indent=""), f"{total}: {_tally(changes)}. --json lists each."]


def _by_scope(changes: Iterable[Change], depth: int) -> dict[str, list[Change]]:
    groups: dict[str, list[Change]] = {}
    for change in changes:
        scopes = change.path.split("/")[:-1]
        groups.setdefault("/".join(scopes[:depth]) or "(top level)", []).append(change)
    return groups


def _tally(changes: Sequence[Change]) -> str:
    """Returns a phrase such as `3 added, 1 weights (largest difference 0.25)`."""
    counts = Counter(change.kind for change in changes)
    tally = ", ".join(f"{number:,} {kind}" for kind, number in counts.items())
    differences = [
        change.largest_difference for change in changes if change.largest_difference is not None
    ]
    return f"{tally} (largest difference {max(differences):.3g})" if differences else tally


def compare(a: Model, b: Model) -> Diff:
    """Returns the changes from the first model to the second."""
    changes = [*_graph_changes(a.graph, b.graph), *_function_changes(a.graph, b.graph)]
    old_version = a.graph.versions.producer
    new_version = b.graph.versions.producer
    if old_version != new_version:
        changes.append(Change("versions", "producer", f"{old_version} -> {new_version}"))
    return Diff(changes)


def _function_changes(old: Graph, new: Graph) -> Iterator[Change]:
    for name in old.library:
        if name not in new.library:
            yield Change("function", name, "removed")
    for name, function in new.library.items():
        if name not in old.library:
            yield Change("function", name, "added")
        elif old.library[name].proto != function.proto:
            for change in _graph_changes(old.library[name].view(), function.view()):
                yield replace(change, function=name)


def _graph_changes(old: Graph, new: Graph) -> Iterator[Change]:
    new_names = {}
    originals: Iterable[Node | None]
    if _line_up(old, new):
        originals = old
    else:
        pairs = pair_nodes(old, new)
        for node in old:
            if node not in pairs:
                yield Change("removed", node.name, node.op)
            elif pairs[node].name != node.name:
                new_names[node.name] = pairs[node].name
        original_of = {node: original for original, node in pairs.items()}
        originals = [original_of.get(node) for node in new]

    for original, node in zip(originals, new, strict=True):
        if original is None:
            yield Change("added", node.name, node.op)
        elif original.proto != node.proto:
            yield from _node_changes(original, node, new_names)

    old_model = model_of(old)
    new_model = model_of(new)
    if old_model and new_model:
        yield from _variable_changes(old_model, new_model, new_names)


def _line_up(old: Graph, new: Graph) -> bool:
    """Tells whether two graphs have the same names in order, as two trainings of a model do."""
    if len(old) != len(new):
        return False
    return all(a.proto.name == b.proto.name for a, b in zip(old, new, strict=True))


def _node_changes(old: Node, new: Node, new_names: NewNames) -> Iterator[Change]:
    if old.name != new.name:
        yield Change("renamed", new.name, f"was {old.name}")
    if old.op != new.op:
        yield Change("op", new.name, f"{old.op} -> {new.op}")
    if _edges(old, new_names) != _edges(new, {}):
        old_inputs = ", ".join(old.proto.input)
        new_inputs = ", ".join(new.proto.input)
        yield Change("rewired", new.name, f"({old_inputs}) -> ({new_inputs})")
    if old.device != new.device:
        yield Change("attr", new.name, f"device: {old.device!r} -> {new.device!r}")
    if old.op == new.op:
        yield from _attr_changes(old, new, new_names)


def _edges(node: Node, new_names: NewNames) -> tuple[list[tuple[str, int]], set[str]]:
    """Returns a node's inputs in order, and its control dependencies, whose order is free."""
    inputs = []
    controls = set()
    for reference in node.proto.input:
        name, port = names.split(reference)
        name = new_names.get(name, name)
        if port == names.CONTROL:
            controls.add(name)
        else:
            inputs.append((name, port))
    return inputs, controls


def _attr_changes(old: Node, new: Node, new_names: NewNames) -> Iterator[Change]:
    before = explicit_attrs(old)
    after = explicit_attrs(new)
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) == after.get(key):
            continue
        if key == "_class" and _is_colocated_alike(old, new, new_names):
            continue
        if new.op == "Const" and key == "value" and key in before and key in after:
            yield from _weight_changes(new.name, old.value, new.value)
        else:
            detail = f"{key}: {_show_attr(old, key)} -> {_show_attr(new, key)}"
            yield Change("attr", new.name, detail)


def _is_colocated_alike(old: Node, new: Node, new_names: NewNames) -> bool:
    expected = {new_names.get(name, name) for name in names.colocated_with(old.proto)}
    return expected == set(names.colocated_with(new.proto))


def _show_attr(node: Node, key: str) -> str:
    value = node.attrs.raw(key)
    return attrs.show(value) if value else "none"


def _variable_changes(old: Model, new: Model, new_names: NewNames) -> Iterator[Change]:
    for old_name, old_value in old.weights.variables.items():
        name = new_names.get(old_name, old_name)
        if name not in new.weights.variables:
            continue
        before = old_value.found()
        after = new.weights.variables[name].found()
        if before and after:
            yield from _weight_changes(name, before.read(), after.read())


def _weight_changes(name: str, old: Array, new: Array) -> Iterator[Change]:
    """Yields one change if two arrays differ."""
    if old.shape != new.shape or old.dtype != new.dtype:
        detail = f"{old.dtype}{shapes.show(old.shape)} -> {new.dtype}{shapes.show(new.shape)}"
        yield Change("weights", name, detail)
    elif old.dtype == object:
        if old.tolist() != new.tolist():
            yield Change("weights", name, "other strings")
    elif old.tobytes() != new.tobytes():
        yield _numeric_change(name, old, new)


def _numeric_change(name: str, old: Array, new: Array) -> Change:
    import numpy as np

    wide_dtype = np.complex128 if old.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        before = old.astype(wide_dtype)
        after = new.astype(wide_dtype)
        differences = np.abs(before - after)
    largest = float(np.max(differences, where=np.isfinite(differences), initial=0))
    one_sided = np.count_nonzero(np.isfinite(before) != np.isfinite(after))

    findings = []
    if one_sided:
        findings.append(f"{one_sided:,} of {old.size:,} values are finite on one side only")
    if largest or not one_sided:
        findings.append(f"largest difference {largest:.3g}")
    return Change("weights", name, ", ".join(findings), largest)
