"""Has TensorFlow itself restore and initialise a model, so that a proof does not lean on our freezer."""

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


class Startup:
    """The steps that the needed nodes depend on. Making it adds what nodes it needs to the graph."""

    def __init__(self, model: Model, needed: Collection[Node]) -> None:
        self._model, self._graph = model, model.graph
        self._paths: set[Node] = set()
        self._steps: list[list[Node]] = []
        if not resources(needed) and not any(node.name in model.assets for node in needed):
            return
        initializers = initializers_for(model, needed)
        needed = walks.upstream([*needed, *initializers])
        for node in needed:
            if node.name in model.assets and (model.assets[node.name].path or node.op != "Const"):
                self._point(node, os.fsencode(model.assets[node.name].found()))
        assigned = initial_values(model, initializers)
        stored = [
            node
            for node in needed
            if node.name in model.weights.tables or node.op in kinds.VARIABLES
        ]
        own, covered = self._own_restore()
        added = [
            self._restore(node) for node in stored if node not in covered and node not in assigned
        ]
        first = [node for node in initializers if node.op in kinds.ASSIGNMENTS]
        self._steps = [[*own, *added], first, [node for node in initializers if node not in first]]

    @property
    def nodes(self) -> list[Node]:
        return [node for step in self._steps for node in step]

    def perform(self, run: Run) -> None:
        try:
            for step in filter(None, self._steps):
                run([node.name for node in step], {})
        except (
            RunError
        ):  # a checkpoint that is damaged, or another model's, is bad input and no difference
            for node in self._model.variables:
                if value := self._model.weights.variables.get(node.name):
                    values.fitting(values.Declaration.of(node), value).read()
            raise

    def reads_own_file(self, node: Node) -> bool:
        """Whether all that a node does outside the process is to read the model's weights or assets."""
        if node.op not in kinds.RESTORES | kinds.TEXT_FILE_INITIALIZERS | {"ReadFile"}:
            return False
        sources = [walks.origin(node.inputs[node.op in kinds.TEXT_FILE_INITIALIZERS])]
        for source in sources:
            if source.node not in self._paths:
                if not (further := self._passed_to(source.node)) or len(sources) > 1000:
                    return False
                sources += map(walks.origin, further)
        return True

    def _passed_to(self, node: Node) -> list[Tensor]:
        """What an argument is called with, or what a variable that holds a path was assigned."""
        if node.op == "ReadVariableOp":
            return list(node.inputs)
        if node.op == "VarHandleOp":
            return [
                reader.inputs[1] for reader in node.consumers if reader.op == "AssignVariableOp"
            ]
        if node.op != "_Arg":
            return []
        graphs = (self._graph, *self._graph.library.bodies(self._graph))
        sites = (
            (call, callee) for graph in graphs for call in graph for callee in calls.callees(call)
        )
        return [
            call.inputs[c.first_input + node.attrs["index"]]
            for call, c in sites
            if c.function.body is node.graph
        ]

    def _point(self, node: Node, path: bytes) -> None:
        node.unchecked.reset().become_constant(path)
        self._paths.add(node)

    def _own_restore(self) -> tuple[list[Node], set[Node]]:
        """The model's restore op and what it restores, unless it would ask for other tensors than are there."""
        model, saver = self._model, self._model.collections.proto.saver_def
        filename = self._graph.get(names.node_of(saver.filename_tensor_name))
        if model.weights.checkpoint is None or filename is None:
            return [], set()
        ops = restores.restore_ops(model)
        restored = [item for item in restores.restored_by(ops) if item.sources]
        is_whole = all(
            key in model.weights.checkpoint.entries for _, sources in restored for key, _ in sources
        )
        is_intact = all(target.op in kinds.VARIABLES | kinds.TABLES for target, _ in restored)
        if not (is_whole and is_intact) or any(
            self._graph.library.is_custom(node.op) for node in walks.upstream(ops)
        ):
            return [], set()
        self._point(filename, os.fsencode(model.weights.checkpoint.pattern))
        return ops, {target for target, _ in restored}

    def _restore(self, node: Node) -> Node:
        graph, is_resource = self._graph, node.output.dtype == "resource"
        if node.op in kinds.TABLES:
            rows = map(self._source, self._model.weights.tables[node.name])
            return graph.add(
                "LookupTableImportV2" if is_resource else "LookupTableImport", node, *rows
            )
        value = values.fitting(
            values.Declaration.of(node), self._model.weights.variables.get(node.name)
        )
        return graph.add("AssignVariableOp" if is_resource else "Assign", node, self._source(value))

    def _source(self, value: Value) -> Node:
        graph = self._graph
        if not isinstance(value, Stored):
            return graph.constant(value.read(), value.dtype)
        prefix = graph.constant(os.fsencode(value.checkpoint.pattern))
        self._paths.add(prefix)
        key, spec = graph.constant([value.key]), graph.constant([value.slice_spec])
        return graph.add("RestoreV2", prefix, key, spec, dtypes=[value.dtype])
