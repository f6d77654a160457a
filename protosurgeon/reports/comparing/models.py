"""Compares two models: their graphs, variables, signatures and functions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from protosurgeon.graph import names
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.renaming import Renaming
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.reports import inside
from protosurgeon.reports.comparing.nodes import (
    NewNames,
    Pairs,
    graph_changes,
    new_names_of,
    pairs_of,
    weight_changes,
)
from protosurgeon.reports.comparing.pairing import functions_by_attr
from protosurgeon.reports.diff import Change, Diff, path_within

_SERIAL_NUMBERS = re.compile(r"_\d+")


def compare(a: Model, b: Model) -> Diff:
    """Returns the changes from the first model to the second, inside their calls too."""
    changes = changes_between(inside.opened(a), inside.opened(b))
    if not changes:
        # Keras traces each layer many times over, so these would only repeat other changes.
        changes += _library_changes(a.graph.library, b.graph.library)
    old_version = a.graph.versions.producer
    new_version = b.graph.versions.producer
    if old_version != new_version:
        changes.append(Change("versions", "producer", f"{old_version} -> {new_version}"))
    return Diff(changes)


def changes_between(old: Model, new: Model) -> list[Change]:
    """Returns the changes of two models' nodes, variables, signatures, loops and branches."""
    pairs = pairs_of(old.graph, new.graph)
    new_names = new_names_of(pairs)
    changes = [
        *graph_changes(old.graph, new.graph, pairs),
        *_variable_changes(old, new, new_names),
        *_signature_changes(old, new, new_names),
        *_function_changes(old.graph.library, new.graph.library, _callees(pairs, outer="")),
    ]
    # One edit changes the recorded shapes of all that follows it, which would bury the edit.
    edits = [change for change in changes if not change.detail.startswith("_output_shapes:")]
    return edits or changes


class _FunctionPair(NamedTuple):
    """Names a function in each model, and the node that runs it in the second."""

    old: str
    new: str
    caller: str | None = None


def _callees(pairs: Pairs, outer: str) -> list[_FunctionPair]:
    """Pairs the functions that paired nodes run, whatever their names are."""
    found = []
    for old, new in pairs.items():
        if not new.graph.library.called_by(new.header):
            continue
        caller = path_within(outer, new.name) if outer else new.name
        if old.op in old.graph.library and new.op in new.graph.library:
            found.append(_FunctionPair(old.op, new.op, f"{caller}()"))
        before = functions_by_attr(old)
        for key, after in functions_by_attr(new).items():
            for index, both in enumerate(zip(before.get(key, []), after, strict=False)):
                role = key if len(after) == 1 else f"{key} {index}"
                found.append(_FunctionPair(*both, f"{caller}({role})"))
    return found


def _function_changes(old: Library, new: Library, pending: list[_FunctionPair]) -> Iterator[Change]:
    """Compares pairs of functions, and those that they run in turn."""
    seen = set()
    for old_name, new_name, caller in pending:
        if (old_name, new_name) in seen or old_name not in old or new_name not in new:
            continue
        seen.add((old_name, new_name))
        is_leaf = not new.callees(new[new_name])
        if is_leaf and old[old_name].proto == new[new_name].proto:
            continue
        before = old[old_name].view()
        after = new[new_name].view()
        pairs = pairs_of(before, after)
        for change in graph_changes(before, after, pairs):
            yield replace(change, function=new_name, caller=caller)
        pending += _callees(pairs, outer=caller or f"{new_name}()")


def _library_changes(old: Library, new: Library) -> Iterator[Change]:
    """Compares all functions, even those that no node runs. They are paired by stem and order."""
    if _have_equal_functions(old, new):
        return
    before = _by_stem(old)
    after = _by_stem(new)
    pending = []
    for stem in before | after:
        for old_name, new_name in zip_longest(before.get(stem, []), after.get(stem, [])):
            if old_name is None:
                yield Change("function", new_name, "added")
            elif new_name is None:
                yield Change("function", old_name, "removed")
            else:
                pending.append(_FunctionPair(old_name, new_name))
    yield from _function_changes(old, new, pending)


def _have_equal_functions(old: Library, new: Library) -> bool:
    return old.keys() == new.keys() and all(old[name].proto == new[name].proto for name in old)


def _by_stem(library: Library) -> dict[str, list[str]]:
    """Groups functions by their names without serial numbers, in the order of those numbers."""
    groups: dict[str, list[str]] = {}
    for name in sorted(library, key=lambda name: (len(name), name)):
        groups.setdefault(_SERIAL_NUMBERS.sub("", name), []).append(name)
    return groups


def _signature_changes(old: Model, new: Model, new_names: NewNames) -> Iterator[Change]:
    if not old.signatures or not new.signatures:
        return  # One is in a format that holds none.
    for key in dict.fromkeys([*old.signatures, *new.signatures]):
        if key not in new.signatures:
            yield Change("signature", key, "removed")
        elif key not in old.signatures:
            yield Change("signature", key, "added")
        else:
            before = _endpoints(old.signatures[key], new_names)
            after = _endpoints(new.signatures[key], {})
            for label in before | after:
                if before.get(label) != after.get(label):
                    detail = f"{label}: {before.get(label, 'none')} -> {after.get(label, 'none')}"
                    yield Change("signature", key, detail)


def _endpoints(signature: Signature, new_names: NewNames) -> dict[str, str]:
    """Returns the tensor of each input and output, by a label such as `input image`."""
    renaming = Renaming(new_names)
    found = {}
    for side, endpoints in (("input", signature.inputs), ("output", signature.outputs)):
        for key, name in endpoints.items():
            found[f"{side} {key}"] = names.canonical(renaming.reference(name))
    return found


def _variable_changes(old: Model, new: Model, new_names: NewNames) -> Iterator[Change]:
    for old_name, old_value in old.store.variables.items():
        name = new_names.get(old_name, old_name)
        if name not in new.store.variables:
            continue
        before = old_value.found()
        after = new.store.variables[name].found()
        if before and after:
            yield from weight_changes(name, before.read(), after.read())
