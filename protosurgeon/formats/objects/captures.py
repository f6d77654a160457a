"""Finds the node of the main graph for each object that a traced function captures."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from protosurgeon.formats import restores
from protosurgeon.graph import names
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.runtime.schemas import NodeDef, SavedObject


def unite_copied_variables(model: Model) -> None:
    """Makes the saver restore the variables that the functions capture, and not copies of them.

    `tf.saved_model.save` gives each variable of Keras 3 two nodes. Functions capture the first.
    The saver has only the second, whose initializer reads the first.
    """
    originals = _originals_of_copies(model)
    if not originals:
        return
    restored = {target for target, _ in restores.restored_by(restores.restore_ops(model))}
    moves = {
        copy.output: original.output
        for copy, original in originals.items()
        if copy in restored and original not in restored
    }
    copies = [tensor.node for tensor in moves]
    helpers = [node for copy in copies for node in _helpers_of(copy)]
    model.graph.unchecked.discard(helpers)
    model.graph.unchecked.redirect(moves)
    model.graph.unchecked.discard(copies)
    model.collections.restrict(model.graph)


def _originals_of_copies(model: Model) -> dict[Node, Node]:
    originals = {}
    for assignment in model.graph.find(op="AssignVariableOp"):
        copy, value = assignment.inputs
        if value.node.op == "ReadVariableOp" and _is_helper(value.node, copy.node):
            originals[copy.node] = value.node.input(0).node
    return originals


def _helpers_of(variable: Node) -> list[Node]:
    """Returns the nodes that tf.Variable adds to initialize and to read a variable."""
    consumers = [node for node in variable.consumers if _is_helper(node, variable)]
    producers = [producer for node in consumers for producer in node.producers]
    return [*consumers, *(node for node in producers if _is_helper(node, variable))]


def _is_helper(node: Node, variable: Node) -> bool:
    return node.name.startswith(f"{variable.name}/") and node.op != "VarHandleOp"


class Captures:
    """Looks objects up in the main graph of a model that has just been read."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._meta = model.collections.proto
        self._objects = self._meta.object_graph_def.nodes
        self.paths = restores.object_paths(self._objects)

    def tensor_of(self, index: int) -> Tensor | None:
        """Returns the tensor to pass for an object, where the main graph has one."""
        if index not in range(len(self._objects)):
            return None
        saved = self._objects[index]
        kind = saved.WhichOneof("kind")
        node = None
        if kind == "variable" and index in self.paths:
            key = restores.checkpoint_key(self.paths[index], restores.VARIABLE_ATTRIBUTE)
            node = self._variables_by_key.get(key)
        elif kind == "constant":
            node = self._model.graph.get(saved.constant.operation)
        elif kind == "asset":
            node = self._asset(saved.asset.asset_file_def_index)
        elif kind == "resource":
            node = self._resource(saved)
        return node.output if node else None

    @cached_property
    def _variables_by_key(self) -> dict[str, Node]:
        restored = restores.restored_by(restores.restore_ops(self._model))
        return {source.key: target for target, sources in restored for source in sources}

    def _asset(self, index: int) -> Node | None:
        declared = self._meta.asset_file_def
        if index not in range(len(declared)):
            return None
        return self._model.graph.get(names.node_of(declared[index].tensor_info.name))

    def _resource(self, saved: SavedObject) -> Node | None:
        """Returns the node that makes the same table as the object's `_create_resource` does."""
        library = self._model.graph.library
        for child in saved.children:
            if child.local_name != "_create_resource" or child.node_id not in self.paths:
                continue
            traces = self._objects[child.node_id].function.concrete_functions
            calls = [NodeDef(op=trace) for trace in traces]
            return self._resources_by_names.get(_shared_names(calls, library))
        return None

    @cached_property
    def _resources_by_names(self) -> dict[frozenset[tuple[str, bytes]], Node]:
        graph = self._model.graph
        found = {}
        for node in graph:
            makes_resource = bool(node.outputs) and node.outputs[0].dtype == "resource"
            if node.header.input or not makes_resource:
                continue
            if shared_names := _shared_names([node.proto], graph.library):
                found[shared_names] = node
        return found


def _shared_names(protos: Iterable[NodeDef], library: Library) -> frozenset[tuple[str, bytes]]:
    """Returns the op and the name of each resource that nodes make, in their functions too."""
    sharing = [proto for proto in library.with_callees(protos) if "shared_name" in proto.attr]
    pairs = [(proto.op, proto.attr["shared_name"].s) for proto in sharing]
    return frozenset((op, name) for op, name in pairs if name)
