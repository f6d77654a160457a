"""Cuts parts out of a model, each with a typed placeholder for what it reads from the rest."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.analyses.order import execution_order
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import guessing
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.ops import kinds
from protosurgeon.passes.inputs import cut
from protosurgeon.surgery.trimming import trim

_READING_WEIGHTS = kinds.IDENTITIES | {"ReadVariableOp"}


class Parts:
    """The parts of one model.

    A part is chosen by its steps: the nodes that depend on an input, and whose results could be
    outputs. Weights, shape computations, lists and the insides of TensorFlow 1 loops and branches
    are never cut off, but come along with the steps that need them.
    """

    def __init__(self, model: Model, with_constants: bool = False) -> None:
        """`with_constants` also makes steps of the nodes that compute on weights alone."""
        self.model = model
        graph = model.graph
        declared = [tensor for name in model.outputs.values() for tensor in model.tensors_of(name)]
        # A Merge also tells which input it took, and a cond that gives that out cannot be opened.
        self._outputs = {one for one in declared if one.node.op != "Merge" or one.port == 0}
        nodes = execution_order(graph[name] for name in model.outputs.values())
        sources = [node for node in nodes if _is_source(node)]
        varying = walks.downstream(sources)
        if with_constants:
            nodes = [node for node in nodes if node in varying or node.op not in _READING_WEIGHTS]
        else:
            nodes = [node for node in nodes if node in varying]
        self.steps = [node for node in nodes if _could_be_last(node)]
        """The steps in execution order."""
        self._cuttable = {node for node in self.steps if node in varying}

    def made_of(self, steps: Sequence[Node]) -> Model:
        """Returns a new model that has only these steps, and what they cannot do without."""
        members = walks.reach(steps, self._producers_to_keep)
        inputs = [tensor for node in members for tensor in node.inputs]
        cuts = [tensor for tensor in inputs if tensor.node not in members]
        outputs = [tensor for node in steps for tensor in self._results(node, members)]

        part = self.model.copy()
        graph = part.graph
        part.interface.drop(part.signatures)
        part.interface.set_main(Signature({}, {}))
        part.state.clear()
        for node in members:
            if any(control not in members for control in node.controls):
                graph[node.name].controls = [one.name for one in node.controls if one in members]
        part.outputs = {tensor.reference: tensor.name for tensor in outputs}
        fetched = [graph.tensor(tensor.name) for tensor in outputs]
        cut([graph.tensor(tensor.name) for tensor in cuts], fetched)
        trim(part)
        needed = walks.upstream(tensor.node for tensor in fetched)
        placeholders = [node for node in guessing.placeholders(needed) if not node.is_fed]
        part.inputs = {node.name: node.name for node in placeholders}
        return part

    def _producers_to_keep(self, node: Node) -> list[Node]:
        """Returns the producers that a part has to have, since no placeholder can stand in."""
        kept = [
            tensor.node
            for tensor in node.inputs
            if tensor.node not in self._cuttable or not _can_feed(tensor)
        ]
        return kept + [control for control in node.controls if control not in self._cuttable]

    def _results(self, step: Node, members: Collection[Node]) -> list[Tensor]:
        """Returns the outputs of a step that the rest of the model reads, or gives out."""
        fetchable = [tensor for tensor in step.outputs if _can_fetch(tensor)]
        results = [
            tensor
            for tensor in fetchable
            if tensor in self._outputs or _has_any_outside(tensor.consumers, members)
        ]
        is_used_inside = any(consumer in members for consumer in step.consumers)
        return results if results or is_used_inside else fetchable[:1]


def _could_be_last(node: Node) -> bool:
    if node.op in kinds.PLACEHOLDERS or node.op == "Const":
        return False
    return any(_can_fetch(tensor) for tensor in node.outputs)


def _has_any_outside(nodes: Iterable[Node], members: Collection[Node]) -> bool:
    return any(node not in members for node in nodes)


def _is_source(node: Node) -> bool:
    return node.op in kinds.PLACEHOLDERS or node.op.startswith(kinds.PIPELINE_ENDS)


def _can_fetch(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    if dtype is not None and (dtype.is_opaque or dtype.is_ref):
        return False
    return place_of(tensor) == OUTSIDE and not _is_flow(tensor)


def _can_feed(tensor: Tensor) -> bool:
    """Tells whether a placeholder would do. For sizes, it would leave later shapes unknown."""
    if tensor.dtype is None or not _can_fetch(tensor):
        return False
    if tensor.dtype == "bool" and tensor.node.op in kinds.IDENTITIES:
        return False  # The Switches of one cond read its predicate through different identities.
    holds_sizes = tensor.node.graph.analyses.shapes.sizes_in(tensor) is not None
    return not holds_sizes and tensor.node.op not in kinds.SHAPE_READERS


def _is_flow(tensor: Tensor) -> bool:
    """Tells whether a tensor is the dummy float that orders the ops of a TensorArray."""
    if tensor.node.op == "TensorArrayV3":
        return True
    for consumer, index in tensor.uses:
        if consumer.op.startswith("TensorArray") and index == len(consumer.inputs) - 1:
            return True
    ports = tensor.node.ports
    return ports is not None and ports.output_names[tensor.port].startswith("flow")
