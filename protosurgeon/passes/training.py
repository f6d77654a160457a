"""Takes training behaviour out of a graph: flags, keep-probabilities and dropout."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.evaluation import KERNELS, evaluate
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import is_random
from protosurgeon.passes.batch_norm import FUSED_NORMS
from protosurgeon.rewrite.patterns import capture, op, optional
from protosurgeon.rewrite.rules import Rule
from protosurgeon.support.wording import listing

_FLAG_NAME = re.compile(
    r"(?i:((?<![a-z])(is)?|(?-i:(?=Train)))(?<!not)(?<!not_)(?<!no_)train(?!ed)|learning_phase|(^|[/_])phase$)"
).search
"""`is_training`, `isTrain` and `phase_train`, but not `constrain`, `use_trained` or `not_training`."""
_PLAIN_FLAG_NAME = re.compile(
    r"(^|/)(is_?|phase_)?train(ing)?(_?(phase|mode|flag))?$|learning_phase$", re.IGNORECASE
).search
_KEEP_NAME = re.compile(r"keep_?prob", re.IGNORECASE).search
_UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
_TRIAL_VALUE = 0.25


def _is_noise(tensor: Tensor) -> bool:
    """Uniform between 0 and 1, however many steps scale it to that range."""
    steps = walks.reach(
        [tensor.node],
        lambda node: [
            t.node for t in node.inputs if node.op in ("Add", "AddV2", "Mul", "Identity")
        ],
    )
    source = (
        next((node for node in steps if node.op in _UNIFORM), None) if len(steps) < 10 else None
    )
    return source is not None and all(
        evaluate(tensor, {source: np.array(end, np.float32)}) == end for end in (0, 1)
    )


def _any(*ops: str) -> Any:
    """Whatever else reads these nodes still can, since only the last one is replaced."""
    return lambda *operands: op(*ops)(*operands, shared=True)


_NOISE = capture(where=_is_noise)
_KEPT = _any("GreaterEqual")(_NOISE, "rate") | _any("Less")(_NOISE, "keep")
_MASK = _any("Floor")(_any("Add", "AddV2")("keep", _NOISE)) | _any("Cast")(_KEPT)
_SCALED = _any("Div", "RealDiv")("x", "divisor") | _any("Mul")("x", "factor")
_DROPOUT = (
    op.Mul(_SCALED, _MASK)
    | op.Mul(_any("Mul")("x", _MASK), "factor")
    | op("Div", "RealDiv")(_any("Mul")("x", _MASK), "divisor")
    | op("SelectV2", "Select")(
        optional(_any("BroadcastTo")(_KEPT, capture())), _SCALED, 0 | _any("ZerosLike")(capture())
    )
)


def remove_dropout(graph: Graph, protected: Collection[str] = ()) -> dict[str, float]:
    """Bypasses both mask and scaling, unless a protected input sets the rate.

    Returns the value that turns dropout off for each placeholder that gave a rate or a keep-probability.
    """
    settings = {}

    def dropout(
        x: Tensor,
        keep: Tensor | None,
        rate: Tensor | None,
        divisor: Tensor | None,
        factor: Tensor | None,
    ) -> Any:
        threshold, scale = keep or rate, divisor or factor
        if threshold is None or scale is None:
            return None
        arithmetic = walks.reach(
            [threshold],
            lambda t: walks.origin(t).node.inputs if walks.origin(t).node.op in KERNELS else (),
        )
        fed = [
            node
            for node in (walks.origin(tensor).node for tensor in arithmetic)
            if node.op in kinds.PLACEHOLDERS
        ]
        if any(node.name in protected for node in fed):
            return None

        def kept_and_scale(value: float) -> tuple[Any, Any]:
            given = {node: np.array(value, node.attrs["dtype"].numpy) for node in fed}
            chance, number = evaluate(threshold, given), evaluate(scale, given)
            if chance is None or number is None or number.size != 1 or chance.size != 1:
                return np.nan, np.nan
            return chance.item() if keep else 1 - chance.item(), number.item()

        kept, number = kept_and_scale(_TRIAL_VALUE)
        if not np.isclose(number if divisor else kept * number, kept if divisor else 1, rtol=1e-3):
            return None  # a mask without the scaling that makes up for it is not dropout
        settings.update({node.name: 1.0 if kept_and_scale(1)[0] == 1 else 0.0 for node in fed})
        return x

    Rule(_DROPOUT, dropout).apply(graph)
    return settings


def training_inputs(graph: Graph, declared: Collection[str] = ()) -> dict[str, Any]:
    """The placeholders that switch training on or off, with their value at inference.

    What a signature declares is most likely a feature, such as `travels_by_train`, so its name must leave no doubt.
    """
    scalars = graph.find(op=kinds.PLACEHOLDERS, where=lambda node: not node.output.shape)
    found = {
        node.name: value_at_inference(
            node.output, _PLAIN_FLAG_NAME if node.name in declared else _FLAG_NAME
        )
        for node in scalars
    }
    return {name: value for name, value in found.items() if value is not None}


def value_at_inference(scalar: Tensor, is_flag_name: Callable[[str], object] = _FLAG_NAME) -> Any:
    """Told from its name, or from what it controls. None where it has nothing to do with training."""
    name, dtype = scalar.node.name, scalar.dtype
    if dtype == "bool" and is_flag_name(name):
        return False
    if dtype == "bool":
        if_false, if_true = (_training_behind(scalar, value) for value in (0, 1))
        return False if if_false < if_true else True if if_true < if_false else None
    if dtype and dtype.is_integer and "learning_phase" in name:
        return 0
    return 1.0 if dtype and dtype.is_float and _KEEP_NAME(name) else None


def _training_behind(flag: Tensor, value: int) -> set[str]:
    """The kinds of training behaviour among what runs only for one value of a flag."""
    branch: list[Node] = []
    for reader, index in uses(flag, kinds.IDENTITIES | kinds.ENTERS | {"Squeeze"}):
        if reader.op in kinds.SWITCHES and index == 1:
            first = Tensor(reader, value).consumers
            branch += walks.reach(
                first, lambda node: () if node.op in kinds.MERGES else node.consumers
            )
        elif reader.op in kinds.IFS and index == 0:
            branch += calls.callees(reader)[value].function.body
    found = {"statistics" for node in branch if _has_batch_statistics(node)}
    return found | {
        "dropout" for node in branch if is_random(node.op) and "dropout" in node.name.lower()
    }


def _has_batch_statistics(node: Node) -> bool:
    return node.op in FUSED_NORMS and bool(node.attrs["is_training"])


def what_remains(graph: Graph) -> Iterator[str]:
    """Notes on the training behaviour that is still in a graph."""
    graphs = graph.with_bodies()
    norms = [
        node for one in graphs for node in one.find(op=FUSED_NORMS, where=_has_batch_statistics)
    ]
    random_ops = set(
        filter(is_random, {node.proto.op for one in graphs for node in one.index.order})
    )
    if norms:
        yield f"{listing(norms, 3)} normalise{'s' * (len(norms) == 1)} by the statistics of the batch, as in training."
    if drawing := [node for one in graphs for node in one.find(op=random_ops)]:
        yield f"The result is random, through {listing(drawing, 3)}."
