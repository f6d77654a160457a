"""Has TensorFlow itself restore and initialize a model, so that no proof leans on our freezer."""

from __future__ import annotations

import os
from collections.abc import Collection

from protosurgeon.errors import RunError
from protosurgeon.formats import restores
from protosurgeon.graph import names, walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import values
from protosurgeon.model.initializers import initial_values, initializers_for, resources
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored, Value
from protosurgeon.ops import kinds
from protosurgeon.runtime.session import Run

_FILE_READERS = kinds.RESTORES | kinds.TEXT_FILE_INITIALIZERS | {"ReadFile"}
_MOST_SOURCES_OF_A_PATH = 1000


class Startup:
    """The steps to run before some nodes can. Making it adds the nodes it needs to the graph."""

    def __init__(self, model: Model, needed: Collection[Node]) -> None:
        self._model = model
        self._graph = model.graph
        self._paths: set[Node] = set()
        self._steps: list[list[Node]] = []
        if resources(needed) or any(node.name in model.assets for node in needed):
            self._plan(needed)

    @property
    def nodes(self) -> list[Node]:
        return [node for step in self._steps for node in step]

    def perform(self, run: Run) -> None:
        """Runs the steps. A checkpoint that is damaged, or another model's, is refused as such."""
        try:
            for step in self._steps:
                if step:
                    run([node.name for node in step], {})
        except RunError:
            for node in self._model.variables:
                if value := self._model.store.variables.get(node.name):
                    values.fitting(values.Declaration.of(node), value).read()
            raise

    def reads_own_file(self, node: Node) -> bool:
        """Tells whether a node does nothing outside but read the model's weights or assets."""
        if node.op not in _FILE_READERS:
            return False
        path = node.inputs[1] if node.op in kinds.TEXT_FILE_INITIALIZERS else node.inputs[0]
        sources = [walks.origin(path)]
        for source in sources:
            if source.node in self._paths:
                continue
            further = self._passed_to(source.node)
            if not further or len(sources) > _MOST_SOURCES_OF_A_PATH:
                return False
            sources += [walks.origin(tensor) for tensor in further]
        return True

    def _plan(self, needed: Collection[Node]) -> None:
        model = self._model
        initializers = initializers_for(model, needed)
        needed = walks.upstream([*needed, *initializers])
        for node in needed:
            if node.name in model.assets and (model.assets[node.name].path or node.op != "Const"):
                self._set_path(node, os.fsencode(model.assets[node.name].found()))

        # A variable that is set from its own stored value must be restored all the same.
        assigned = initial_values(model, initializers)
        initialized = {one for one in assigned if one not in walks.upstream([assigned[one].node])}
        restore_ops, restored = self._own_restore()
        for node in needed:
            is_stored = node.name in model.store.tables or node.op in kinds.VARIABLES
            if is_stored and node not in restored and node not in initialized:
                restore_ops.append(self._add_restore(node))
        assignments = [node for node in initializers if node.op in kinds.ASSIGNMENTS]
        others = [node for node in initializers if node.op not in kinds.ASSIGNMENTS]
        self._steps = [restore_ops, assignments, others]

    def _passed_to(self, node: Node) -> list[Tensor]:
        """Returns what an argument is called with, or what a variable of a path is assigned."""
        if node.op == "ReadVariableOp":
            return list(node.inputs)
        if node.op == "VarHandleOp":
            writes = [consumer for consumer in node.consumers if consumer.op == "AssignVariableOp"]
            return [write.inputs[1] for write in writes]
        if node.op != "_Arg":
            return []
        return [
            call.inputs[callee.first_input + node.attrs["index"]]
            for graph in (self._graph, *self._graph.library.bodies(self._graph))
            for call in graph
            for callee in calls.callees(call)
            if callee.function.body is node.graph
        ]

    def _set_path(self, node: Node, path: bytes) -> None:
        node.unchecked.reset().become_constant(path)
        self._paths.add(node)

    def _own_restore(self) -> tuple[list[Node], set[Node]]:
        """Returns the model's restore ops and what they restore, unless they would fail."""
        checkpoint = self._model.store.checkpoint
        saver = self._model.collections.proto.saver_def
        filename = self._graph.get(names.node_of(saver.filename_tensor_name))
        if checkpoint is None or filename is None:
            return [], set()
        ops = restores.restore_ops(self._model)
        restored = [item for item in restores.restored_by(ops) if item.sources]
        is_whole = all(key in checkpoint.entries for _, sources in restored for key, _ in sources)
        is_intact = all(target.op in kinds.VARIABLES | kinds.TABLES for target, _ in restored)
        is_custom = any(self._graph.library.is_custom(node.op) for node in walks.upstream(ops))
        if is_custom or not is_whole or not is_intact:
            return [], set()
        self._set_path(filename, os.fsencode(checkpoint.pattern))
        return list(ops), {target for target, _ in restored}

    def _add_restore(self, node: Node) -> Node:
        """Adds and returns a node that gives a variable or a table its stored contents."""
        store = self._model.store
        is_resource = node.output.dtype == "resource"
        if node.op in kinds.TABLES:
            columns = [self._add_source(column) for column in store.tables[node.name]]
            op = "LookupTableImportV2" if is_resource else "LookupTableImport"
            return self._graph.add(op, node, *columns)
        value = values.fitting(values.Declaration.of(node), store.variables.get(node.name))
        op = "AssignVariableOp" if is_resource else "Assign"
        return self._graph.add(op, node, self._add_source(value))

    def _add_source(self, value: Value) -> Node:
        graph = self._graph
        if not isinstance(value, Stored):
            return graph.constant(value.read(), value.dtype)
        prefix = graph.constant(os.fsencode(value.checkpoint.pattern))
        self._paths.add(prefix)
        key = graph.constant([value.key])
        slice_spec = graph.constant([value.slice_spec])
        return graph.add("RestoreV2", prefix, key, slice_spec, dtypes=[value.dtype])
