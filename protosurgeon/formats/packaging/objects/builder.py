"""Adds objects to a SavedObjectGraph, and their functions to the model's library."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from protosurgeon.formats.packaging.objects import structures
from protosurgeon.formats.packaging.objects.functions import Carved
from protosurgeon.graph import names
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.node import Node
from protosurgeon.runtime.schemas import FunctionDef, FunctionSpec, SavedObject, SavedObjectGraph

ROOT = 0
GENERIC = "_generic_user_object"


class Builder:
    """Objects go by their index in the graph, and the root comes first."""

    def __init__(self, library: Library) -> None:
        self.proto = SavedObjectGraph()
        self.captures: dict[str, list[Node]] = {}
        """The nodes that each function captures. They are bound to objects at the end."""
        self._library = library
        self.add_container(GENERIC)

    def add(self, saved: SavedObject) -> int:
        self.proto.nodes.append(saved)
        return len(self.proto.nodes) - 1

    def attach(self, parent: int, children: Mapping[str, int]) -> None:
        for name, child in children.items():
            self.proto.nodes[parent].children.add(local_name=name, node_id=child)

    def add_container(self, identifier: str) -> int:
        saved = SavedObject()
        saved.user_object.identifier = identifier
        saved.user_object.version.producer = 1
        saved.user_object.version.min_consumer = 1
        return self.add(saved)

    def add_list(self, items: Sequence[int]) -> int:
        container = self.add_container("trackable_list_wrapper")
        self.attach(container, {str(index): item for index, item in enumerate(items)})
        return container

    def define(self, function: FunctionDef, purpose: str) -> str:
        """Names a function in TensorFlow's manner, adds it to the library, and returns the name."""
        plain_purpose = re.sub(r"\W", "_", purpose, flags=re.ASCII)
        wanted = f"__inference_{plain_purpose}_{len(self._library)}"
        function.signature.name = names.unique(wanted, self._library)
        return self._library.add(function).name

    def describe(self, function: Carved, inputs: object, outputs: object) -> None:
        """Makes a function callable from Python. `inputs` is a pair of args and kwargs."""
        name = function.proto.signature.name
        concrete = self.proto.concrete_functions[name]
        concrete.canonicalized_input_signature.CopyFrom(structures.encode(inputs))
        concrete.output_signature.CopyFrom(structures.encode(outputs))
        self.captures[name] = function.captures

    def add_concrete(
        self, name: str, keywords: Iterable[str], positional: int, spec: FunctionSpec
    ) -> int:
        """Adds a ConcreteFunction, whose first few arguments may be given by position."""
        saved = SavedObject()
        concrete = saved.bare_concrete_function
        concrete.concrete_function_name = name
        concrete.argument_keywords.extend(keywords)
        concrete.allowed_positional_arguments = positional
        if spec.ListFields():  # An old SavedModel has none.
            concrete.function_spec.CopyFrom(spec)
        return self.add(saved)

    def add_function(self, traces: Sequence[str], spec: FunctionSpec) -> int:
        """Adds a tf.function that has these traces."""
        saved = SavedObject()
        saved.function.concrete_functions.extend(traces)
        saved.function.function_spec.CopyFrom(spec)
        return self.add(saved)
