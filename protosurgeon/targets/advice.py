"""Tells the user how to avoid the nodes that a target cannot take."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.passes.training import training_inputs

_MAX_CUT_TENSORS = 6
_CONDS = kinds.MERGES | kinds.IFS


class _Cut(NamedTuple):
    flag: str
    tensors: list[Tensor]
    nodes_lost: int


def way_out(model: Model, blocked: Sequence[Node]) -> str:
    """Returns a sentence on how to avoid the blocked nodes."""
    variables = [node for node in blocked if node.op in kinds.VARIABLES]
    if any(node.name not in model.weights.variables for node in variables):
        return "The variables have no values to freeze. Name their checkpoint with --checkpoint."

    if any(_belongs_to_loop(node) for node in blocked):
        return (
            "A loop is unrolled once --input-shape or --set fixes its length. "
            "If data decides that, only --target onnx may take it."
        )

    if any(node.op in _CONDS for node in blocked):
        flags = training_inputs(model.graph)
        settings = [f"--set {name}={str(value).lower()}" for name, value in flags.items()]
        if settings:
            return f"Pin the training flag with {' '.join(settings)}"

    cuts = [cut for cut in _cuts_around(model, blocked) if _is_usable(cut)]
    if not cuts:
        return "No single cut avoids that. Replace those ops, or pick another target."
    best = min(cuts, key=lambda cut: cut.nodes_lost)
    return f"Cut that off with {best.flag} {','.join(tensor.reference for tensor in best.tensors)}"


def _belongs_to_loop(node: Node) -> bool:
    return node.op in kinds.WHILES or node.op.startswith(("LoopCond", "TensorList"))


def _cuts_around(model: Model, blocked: Sequence[Node]) -> list[_Cut]:
    """Returns the cut just behind all the blocked nodes, and the cut just before them."""
    graph = model.graph
    fed = walks.downstream(graph[name] for name in model.inputs.values())
    before = walks.upstream(blocked)
    after = walks.downstream(blocked)

    kept_by_new_inputs = [node for node in graph if node not in before]
    among_blocked = {node for node in fed if node in before and node in after}
    new_inputs = _tensors_between(among_blocked, kept_by_new_inputs)

    kept_by_new_outputs = {
        node for node in fed if node not in after and node.op not in kinds.PLACEHOLDERS
    }
    new_outputs = _tensors_between(kept_by_new_outputs, after)

    return [_Cut("--inputs", new_inputs, len(before)), _Cut("--outputs", new_outputs, len(after))]


def _tensors_between(producers: Collection[Node], consumers: Iterable[Node]) -> list[Tensor]:
    tensors = [tensor for node in consumers for tensor in node.inputs if tensor.node in producers]
    return list(dict.fromkeys(tensors))


def _is_usable(cut: _Cut) -> bool:
    if not 0 < len(cut.tensors) <= _MAX_CUT_TENSORS:
        return False
    return not any(frames_of(tensor.node) for tensor in cut.tensors)
