"""Tells the user how to avoid the nodes that a target cannot take."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.passes.training import training_inputs
from protosurgeon.targets.cuts import Cut

_CONDS = kinds.MERGES | kinds.IFS
_RUNTIMES_WITH_LOOPS = ("ONNX", "LiteRT")
_REPLACE_THE_OPS = "Replace those ops, or pick another target."


def way_out(runtime: str, model: Model, blocked: Sequence[Node]) -> str:
    """Returns a sentence on how to avoid the blocked nodes and still export the whole model."""
    variables = [node for node in blocked if node.op in kinds.VARIABLES]
    if any(node.name not in model.store.variables for node in variables):
        return "The variables have no values to freeze. Name their checkpoint with --checkpoint."

    if any(_belongs_to_loop(node) for node in blocked):
        unrolling = "A loop is unrolled once --input-shape or --set fixes its length."
        if runtime in _RUNTIMES_WITH_LOOPS:
            return unrolling
        return f"{unrolling} If its length depends on the data, use --target onnx or litert."

    if any(node.op in _CONDS for node in blocked):
        flags = training_inputs(model.graph)
        settings = [f"--set {name}={str(value).lower()}" for name, value in flags.items()]
        if settings:
            return f"Set the training flag with {' '.join(settings)}"
    return _REPLACE_THE_OPS


def with_cut(advice: str, cut: Cut | None) -> str:
    """Adds a cut that was found to work to the advice of `way_out`."""
    if cut is None:
        return advice
    if advice == _REPLACE_THE_OPS:
        return f"Export only the part that the target can run, with {cut}"
    return (
        f"{advice.removesuffix('.')}. Or export only the part that the target can run, with {cut}"
    )


def _belongs_to_loop(node: Node) -> bool:
    return node.op in kinds.WHILES or node.op.startswith(("LoopCond", "TensorList"))
