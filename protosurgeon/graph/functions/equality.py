"""Tells whether two functions are one, traced twice under different names."""

from __future__ import annotations

from copy import deepcopy

from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.renaming import GRADIENT_OVERRIDE, function_attrs
from protosurgeon.runtime.schemas import FunctionDef

_TRACED_CALL = b"PartitionedCall"
"""The gradient of each call has a name that begins so, and ends in a serial number."""


def are_alike(library: Library, first: str, second: str) -> bool:
    """Compares two functions and all that they call, apart from the numbers in their names."""
    pairs = [(first, second)]
    seen = set(pairs)
    for a, b in pairs:
        if a == b:
            continue
        if a not in library or b not in library:
            return False
        if len(library[a].proto.node_def) != len(library[b].proto.node_def):
            return False  # This spares most pairs the copies.
        plain_a, callees_of_a = _without_names(library[a].proto)
        plain_b, callees_of_b = _without_names(library[b].proto)
        if plain_a != plain_b:
            return False
        for pair in zip(callees_of_a, callees_of_b, strict=True):
            if pair not in seen:
                seen.add(pair)
                pairs.append(pair)
    return True


def _without_names(original: FunctionDef) -> tuple[bytes, list[str]]:
    """Serializes a function without its name, its arguments' and its callees', and lists those."""
    proto = deepcopy(original)
    proto.signature.name = ""
    positions = {}
    for index, argument in enumerate(proto.signature.input_arg):
        positions[argument.name] = f"#{index}"
        argument.name = ""
    for key, edge in list(proto.ret.items()):
        proto.ret[key] = positions.get(edge, edge)

    callees = []
    for node in proto.node_def:
        node.input[:] = [positions.get(edge, edge) for edge in node.input]
        gradient = node.attr.get(GRADIENT_OVERRIDE)
        if gradient and gradient.s.startswith(_TRACED_CALL):
            gradient.s = _TRACED_CALL
        for mention in function_attrs(node.attr[key] for key in sorted(node.attr)):
            callees.append(mention.name)
            mention.name = ""
    return proto.SerializeToString(deterministic=True), callees
