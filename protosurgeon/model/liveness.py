"""What a model needs of its graph, beside the nodes that compute its outputs."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from protosurgeon.graph import names, walks
from protosurgeon.graph.node import Node
from protosurgeon.model import contexts
from protosurgeon.model.initializers import initializers_for, local_initializers

if TYPE_CHECKING:
    from protosurgeon.model.model import Model


def endpoints(model: Model) -> list[Node]:
    """Returns the nodes of the inputs and outputs of every signature."""
    interface = model.interface
    return [model.graph[name] for name in (*interface.input_names(), *interface.output_names())]


def narrow_to(model: Model, needed: Collection[Node]) -> list[Node]:
    """Returns the nodes that initialize and train the needed ones, and drops other init ops."""
    initializers = initializers_for(model, needed)
    local = set(local_initializers(model))
    model.initializers = [node.name for node in initializers if node not in local]
    if not model.store.variables:
        return initializers
    for_gradients = contexts.needed_for_gradients(model.collections, model.graph, needed)
    for_variables = _parts_of_variables(model, [*needed, *walks.upstream(initializers)])
    return [*initializers, *for_variables, *for_gradients]


def _parts_of_variables(model: Model, nodes: Collection[Node]) -> list[Node]:
    """Returns the nodes from which TensorFlow makes a tf.Variable of each variable among some."""
    collections = model.collections
    entries = collections.variables("variables") | collections.variables("local_variables")
    references = []
    for node in nodes:
        if entry := entries.get(node.name):
            references += [entry.initializer_name, entry.snapshot_name]
    return [model.graph[name] for name in map(names.node_of, references) if name in model.graph]
