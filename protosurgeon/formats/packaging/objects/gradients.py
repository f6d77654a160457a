"""Carries the functions of `tf.custom_gradient` into the object graph of an edited model."""

from __future__ import annotations

from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.renaming import GRADIENT_OVERRIDE
from protosurgeon.runtime.schemas import SavedObjectGraph


def keep_self_contained(library: Library, source: SavedObjectGraph) -> list[str]:
    """Unregisters the gradients that cannot be loaded, and returns the others' function names.

    A gradient that captures a tensor of the forward pass is bound to the source's functions.
    """
    registered = library.rest.registered_gradients
    for entry in list(registered):
        trace = source.concrete_functions.get(entry.gradient_func)
        if trace is None or trace.bound_inputs:
            registered.remove(entry)
    return [entry.gradient_func for entry in registered]


def nodes_without_gradient(library: Library) -> list[str]:
    """Returns the names of the nodes in functions whose custom gradient is not registered."""
    registered = {entry.registered_op_type for entry in library.rest.registered_gradients}
    found = []
    for function in library.values():
        for proto in function.node_protos():
            if GRADIENT_OVERRIDE not in proto.attr:
                continue
            override = proto.attr[GRADIENT_OVERRIDE].s.decode()
            if override.startswith("CustomGradient") and override not in registered:
                found.append(proto.name)
    return list(dict.fromkeys(found))
