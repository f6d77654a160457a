"""Compares the nodes of two graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from protosurgeon.graph import attrs, names
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import shapes
from protosurgeon.reports.comparing.pairing import explicit_attrs, pair_nodes
from protosurgeon.reports.diff import Change

if TYPE_CHECKING:
    from protosurgeon.graph.tensor_protos import Array

NewNames: TypeAlias = Mapping[str, str]
"""Maps the old name of each renamed node to its new name."""
Pairs: TypeAlias = Mapping[Node, Node]
"""Maps each old node that remains to the new node that it is."""

_NAMING_ATTRS = ("shared_name", "debug_name")
_TERMINAL_OPS = ("_Arg", "_Retval")


def pairs_of(old: Graph, new: Graph) -> Pairs:
    """Returns the new node that each old one is, unless it was removed."""
    return dict(zip(old, new, strict=True)) if _line_up(old, new) else pair_nodes(old, new)


def new_names_of(pairs: Pairs) -> NewNames:
    """Returns the new name of each node whose name changed."""
    return {old.name: new.name for old, new in pairs.items() if old.name != new.name}


def graph_changes(old: Graph, new: Graph, pairs: Pairs) -> Iterator[Change]:
    """Yields the removed nodes, and then the added and changed ones in the new graph's order."""
    for node in old:
        if node not in pairs:
            yield Change("removed", node.name, node.op)
    new_names = new_names_of(pairs)
    originals = {node: original for original, node in pairs.items()}
    for node in new:
        original = originals.get(node)
        if original is None:
            yield Change("added", node.name, node.op)
        elif original.proto != node.proto or isinstance(new, Body):  # Arguments may swap names.
            yield from _node_changes(original, node, new_names)


def _line_up(old: Graph, new: Graph) -> bool:
    """Tells whether two graphs have the same names in order, as two trainings of a model do."""
    if len(old) != len(new):
        return False
    return all(a.header.name == b.header.name for a, b in zip(old, new, strict=True))


def _node_changes(old: Node, new: Node, new_names: NewNames) -> Iterator[Change]:
    are_calls = old.op in old.graph.library and new.op in new.graph.library
    if old.op != new.op and not are_calls:
        former_name = "" if old.name == new.name else f", was {old.name}"
        yield Change("op", new.name, f"{old.op} -> {new.op}{former_name}")
    elif old.name != new.name and new.op not in _TERMINAL_OPS:
        yield Change("renamed", new.name, f"was {old.name}")
    if _edges(old, new_names) != _edges(new, {}):
        old_inputs = ", ".join(old.header.input)
        new_inputs = ", ".join(new.header.input)
        yield Change("rewired", new.name, f"({old_inputs}) -> ({new_inputs})")
    if old.device != new.device:
        yield Change("attr", new.name, f"device: {old.device!r} -> {new.device!r}")
    if old.op == new.op:
        yield from _attr_changes(old, new, new_names)


def _edges(node: Node, new_names: NewNames) -> tuple[list[tuple[str, int]], set[str]]:
    """Returns a node's inputs in order, and its control dependencies, whose order is free."""
    inputs = []
    controls = set()
    for reference in node.header.input:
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
        if key == "_user_specified_name" and new.op in _TERMINAL_OPS:
            continue
        if key in _NAMING_ATTRS and _follows_name(old, key) and _follows_name(new, key):
            continue
        if key == "_class" and _is_colocated_alike(old, new, new_names):
            continue
        if new.op == "Const" and key == "value" and key in before and key in after:
            yield from weight_changes(new.name, old.value, new.value)
        else:
            detail = f"{key}: {_show_attr(old, key)} -> {_show_attr(new, key)}"
            yield Change("attr", new.name, detail)


def _follows_name(node: Node, key: str) -> bool:
    """Tells whether an attr only repeats the node's name, so that a renaming explains it."""
    return node.attrs.get(key) in (node.name, f"{node.name}/")


def _is_colocated_alike(old: Node, new: Node, new_names: NewNames) -> bool:
    expected = {new_names.get(name, name) for name in names.colocated_with(old.header)}
    return expected == set(names.colocated_with(new.header))


def _show_attr(node: Node, key: str) -> str:
    value = node.attrs.raw(key)
    return attrs.show(value) if value else "none"


def weight_changes(name: str, old: Array, new: Array) -> Iterator[Change]:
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
