"""Writes the objects that functions capture: variables, tables, assets and constants."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.formats.packaging.objects import functions, structures
from protosurgeon.formats.packaging.objects.builder import Builder
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.collections import INIT_SIGNATURE
from protosurgeon.model.initializers import Resource, resource_of
from protosurgeon.model.model import Model
from protosurgeon.runtime.schemas import SavedObject

TABLE_ATTRIBUTE = "table"
TABLE_SUFFIXES = ("-keys", "-values")


class Captured:
    """Makes one object for each thing that is captured, however many nodes stand for it."""

    def __init__(self, builder: Builder, model: Model) -> None:
        self.tracked: list[int] = []
        """The resources and assets, which the root must lead to. Constants need no parent."""
        self._builder = builder
        self._model = model
        self._objects: dict[Resource | Node, int] = {}

    def add_variable(self, node: Node, is_trainable: bool) -> int:
        attr = node.proto.attr
        saved = SavedObject()
        saved.variable.name = node.name
        saved.variable.dtype = attr["dtype"].type
        saved.variable.shape.CopyFrom(attr["shape"].shape)
        saved.variable.trainable = is_trainable
        self._objects[resource_of(node)] = self._builder.add(saved)
        return self._objects[resource_of(node)]

    def add_saved_table(self, table: Node) -> int:
        """Adds a table whose rows the checkpoint holds, and functions to save and restore them."""
        index = self.object_of(table)
        saveable = self._builder.proto.nodes[index].saveable_objects[TABLE_ATTRIBUTE]
        saveable.save_function = self._add_table_export(table)
        saveable.restore_function = self._add_table_import(table)
        return index

    def add_initializer(self) -> None:
        """Adds a resource that does nothing but run the model's init op when it is loaded."""
        signature = self._model.collections.proto.signature_def.get(INIT_SIGNATURE)
        if signature is None:
            return
        graph = self._model.graph
        nothing = graph.constant(0, name=graph.unique_name("nothing"))
        done = graph.constant(0, name=graph.unique_name("initialized"))
        done.controls = [signature.outputs[INIT_SIGNATURE].name]
        name = self._define("initializer", [], [done.output], done.output)
        initialize = self._builder.add_function([name], structures.function_spec())
        resource = self._add_resource(nothing)
        self._builder.attach(resource, {"_initialize": initialize})
        graph.remove(nothing, done)

    def bind_captures(self) -> None:
        """Tells each function which objects it captures."""
        for name, nodes in list(self._builder.captures.items()):
            objects = [self.object_of(node) for node in nodes]
            self._builder.proto.concrete_functions[name].bound_inputs.extend(objects)

    def object_of(self, node: Node) -> int:
        identity = resource_of(node) if functions.is_resource(node) else node
        if identity not in self._objects:
            self._objects[identity] = self._add(node)
        return self._objects[identity]

    def _add(self, node: Node) -> int:
        if functions.is_resource(node):
            return self._add_resource(node)
        saved = SavedObject()
        if node.name not in self._model.assets:
            saved.constant.operation = node.name
            return self._builder.add(saved)
        saved.asset.asset_file_def_index = list(self._model.assets).index(node.name)
        self.tracked.append(self._builder.add(saved))
        return self.tracked[-1]

    def _add_resource(self, node: Node) -> int:
        creator = functions.carve([], [node.output], is_creator=True)
        name = self._builder.define(creator.proto, "creator")
        self._builder.describe(creator, ((), {}), node.output)
        create = self._builder.add_function([name], structures.function_spec())
        saved = SavedObject()
        saved.resource.SetInParent()
        resource = self._builder.add(saved)
        self._builder.attach(resource, {"_create_resource": create})
        self.tracked.append(resource)
        return resource

    def _add_table_export(self, table: Node) -> int:
        """The function returns the name, the slice and the value of each column."""
        graph = table.graph
        dtypes = {"Tkeys": table.attrs["key_dtype"], "Tvalues": table.attrs["value_dtype"]}
        key = graph.add_under(table, "Placeholder", dtype="string", shape=())
        export = graph.add_under(table, "LookupTableExportV2", table, **dtypes)
        whole = graph.constant("")
        columns = []
        for suffix, column in zip(TABLE_SUFFIXES, export.outputs, strict=True):
            name = graph.add_under(table, "Add", key, graph.constant(suffix))
            columns.append({"name": name.output, "slice_spec": whole.output, "tensor": column})
        results = [tensor for column in columns for tensor in column.values()]
        function = self._define("save", [key.output], results, columns)
        _remove_scaffolding(graph, results, table)
        return self._add_concrete(function, ["checkpoint_key"])

    def _add_table_import(self, table: Node) -> int:
        graph = table.graph
        keys = graph.add_under(table, "Placeholder", dtype=table.attrs["key_dtype"])
        values = graph.add_under(table, "Placeholder", dtype=table.attrs["value_dtype"])
        done = graph.constant(0)
        done.controls = [graph.add_under(table, "LookupTableImportV2", table, keys, values)]
        function = self._define("restore", [keys.output, values.output], [done.output], done.output)
        _remove_scaffolding(graph, [done.output], table)
        return self._add_concrete(function, ["keys", "values"])

    def _define(
        self, purpose: str, arguments: Sequence[Tensor], results: Sequence[Tensor], returned: object
    ) -> str:
        """Returns the name of a new function, whose results have the structure of `returned`."""
        function = functions.carve(arguments, results, self._model.assets)
        name = self._builder.define(function.proto, purpose)
        self._builder.describe(function, (tuple(arguments), {}), returned)
        return name

    def _add_concrete(self, function: str, parameters: Sequence[str]) -> int:
        spec = structures.function_spec(parameters)
        return self._builder.add_concrete(function, parameters, len(parameters), spec)


def _remove_scaffolding(graph: Graph, results: Sequence[Tensor], table: Node) -> None:
    """Removes the nodes that were added to the graph only to be copied into a function."""
    graph.remove(*(node for node in graph.upstream(*results) if node is not table))
