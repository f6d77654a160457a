"""Takes training behavior out of a graph: flags, keep-probabilities and dropout."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import is_random
from protosurgeon.passes.control_flow.branches import pass_constants_down
from protosurgeon.rewrite.patterns import Call, capture, op, optional
from protosurgeon.rewrite.rules import Rule
from protosurgeon.support.wording import listing

_FLAG_NAME = re.compile(
    r"""
    ( (?<![a-z]) (is)? | (?-i:(?=Train)) )  # the start of a word: isTrain, but not constrain
    (?<!not) (?<!not_) (?<!no_) train (?!ed)
    | learning_phase
    | (^|[/_]) phase $
    """,
    re.IGNORECASE | re.VERBOSE,
)
_UNMISTAKABLE_FLAG_NAME = re.compile(
    r"(^|/)(is_?|phase_)?train(ing)?(_?(phase|mode|flag))?$|learning_phase$", re.IGNORECASE
)
_KEEP_NAME = re.compile(r"keep_?prob", re.IGNORECASE)

_RESCALING = kinds.ADDITIONS | {"Mul", "Identity"}
_MAX_RESCALING_NODES = 9
_TRIAL_VALUE = 0.25
"""A rate or a keep-probability at which the two differ, and neither is 0 or 1."""
_SCALE_TOLERANCE = 1e-3
_NODES_NAMED = 3


def _is_noise(tensor: Tensor) -> bool:
    """Tells whether a tensor is uniform between 0 and 1, in whatever steps it is scaled to that."""

    def rescaled(node: Node) -> list[Node]:
        return [source.node for source in node.inputs] if node.op in _RESCALING else []

    steps = walks.reach([tensor.node], rescaled)
    generators = [node for node in steps if node.op in kinds.UNIFORM_RANDOM]
    if not generators or len(steps) > _MAX_RESCALING_NODES:
        return False
    ends = (0, 1)
    return all(evaluate(tensor, {generators[0]: np.array(end, np.float32)}) == end for end in ends)


def _shared(*ops: str) -> Callable[..., Call]:
    """Returns `op(*ops)` for nodes that others, such as gradients, may go on reading."""
    return lambda *operands: op(*ops)(*operands, shared=True)


_NOISE = capture(where=_is_noise)
_KEPT = _shared("GreaterEqual")(_NOISE, "rate") | _shared("Less")(_NOISE, "keep")
_MASK = _shared("Floor")(_shared(*kinds.ADDITIONS)("keep", _NOISE)) | _shared("Cast")(_KEPT)
_SCALED = _shared("Div", "RealDiv")("x", "divisor") | _shared("Mul")("x", "factor")
_MASKED = _shared("Mul")("x", _MASK)
_CONDITION = optional(_shared("BroadcastTo")(_KEPT, capture()))
_ZEROS = 0 | _shared("ZerosLike")(capture())
_DROPOUT = (
    op.Mul(_SCALED, _MASK)
    | op.Mul(_MASKED, "factor")
    | op("Div", "RealDiv")(_MASKED, "divisor")
    | op("SelectV2", "Select")(_CONDITION, _SCALED, _ZEROS)
)


class _Dropout(NamedTuple):
    """The numbers that decide how much a mask drops, and how the rest is scaled."""

    threshold: Tensor
    threshold_is_rate: bool
    scale: Tensor
    scale_divides: bool

    def placeholders(self) -> list[Node]:
        """Returns the inputs that the threshold is computed from."""

        def operands(node: Node) -> list[Node]:
            if node.op not in kinds.WITH_KERNEL:
                return []
            return [walks.origin(tensor).node for tensor in node.inputs]

        arithmetic = walks.reach([walks.origin(self.threshold).node], operands)
        return [node for node in arithmetic if node.op in kinds.PLACEHOLDERS]

    def share_kept(self, fed: float) -> float:
        """Returns the keep-probability where every placeholder is fed this number."""
        threshold = self._number(self.threshold, fed)
        return 1 - threshold if self.threshold_is_rate else threshold

    def keeps_the_mean(self) -> bool:
        """Tells whether the scale makes up for the mask, without which it is no dropout."""
        kept = self.share_kept(_TRIAL_VALUE)
        scale = self._number(self.scale, _TRIAL_VALUE)
        if self.scale_divides:
            return math.isclose(scale, kept, rel_tol=_SCALE_TOLERANCE)
        return math.isclose(scale * kept, 1, rel_tol=_SCALE_TOLERANCE)

    def _number(self, tensor: Tensor, fed: float) -> float:
        """Returns the one number in a tensor, or NaN where it cannot be told."""
        given = {node: np.array(fed, node.attrs["dtype"].numpy) for node in self.placeholders()}
        value = evaluate(tensor, given)
        return math.nan if value is None or value.size != 1 else float(value.item())


def remove_dropout(graph: Graph, protected: Collection[str] = ()) -> dict[str, float]:
    """Bypasses both the mask and the scaling, unless a protected input sets the rate.

    Returns, for each placeholder that gave a rate or a keep-probability, what turns dropout off.
    """
    settings = {}

    def bypass(
        x: Tensor,
        keep: Tensor | None,
        rate: Tensor | None,
        divisor: Tensor | None,
        factor: Tensor | None,
    ) -> Any:
        threshold = keep or rate
        scale = divisor or factor
        if threshold is None or scale is None:
            return None
        dropout = _Dropout(threshold, keep is None, scale, divisor is not None)
        placeholders = dropout.placeholders()
        if any(node.name in protected for node in placeholders) or not dropout.keeps_the_mean():
            return None
        for node in placeholders:
            settings[node.name] = 1.0 if dropout.share_kept(1) == 1 else 0.0
        return x

    rule = Rule(_DROPOUT, bypass)
    bodies = graph.library.bodies(graph)
    if any(is_random(node.op) for body in bodies for node in body):
        pass_constants_down.run_everywhere(graph)  # A loop may be handed its rate from outside.
    for one in [graph, *bodies]:
        rule(one, keeps_function=False)
    return settings


def training_inputs(graph: Graph, declared: Collection[str] = ()) -> dict[str, Any]:
    """Returns the placeholders that switch training on or off, with their values at inference.

    What a signature declares is most likely a feature, such as `travels_by_train`, so its name
    must leave no doubt.
    """
    values = {}
    for node in graph.find(op=kinds.PLACEHOLDERS, where=lambda node: not node.output.shape):
        flag_name = _UNMISTAKABLE_FLAG_NAME if node.name in declared else _FLAG_NAME
        value = value_at_inference(node.output, flag_name)
        if value is not None:
            values[node.name] = value
    return values


def value_at_inference(scalar: Tensor, flag_name: re.Pattern[str] = _FLAG_NAME) -> Any:
    """Returns an input's value at inference, by its name or by what it controls, or else None."""
    name = scalar.node.name
    dtype = scalar.dtype
    if dtype == "bool":
        return False if flag_name.search(name) else _value_that_trains_less(scalar)
    if dtype and dtype.is_integer and "learning_phase" in name:
        return 0
    if dtype and dtype.is_float and _KEEP_NAME.search(name):
        return 1.0
    return None


def _value_that_trains_less(flag: Tensor) -> bool | None:
    if_false = _training_in(_branch_of(flag, 0))
    if_true = _training_in(_branch_of(flag, 1))
    if if_false < if_true:
        return False
    return True if if_true < if_false else None


def _branch_of(flag: Tensor, value: int) -> list[Node]:
    """Returns the nodes that run only for one value of a flag."""

    def consumers_in_branch(node: Node) -> list[Node]:
        return [] if node.op in kinds.MERGES else node.consumers

    branch: list[Node] = []
    for consumer, index in uses(flag, kinds.IDENTITIES | kinds.ENTERS | {"Squeeze"}):
        if consumer.op in kinds.SWITCHES and index == 1:
            branch += walks.reach(Tensor(consumer, value).consumers, consumers_in_branch)
        elif consumer.op in kinds.IFS and index == 0:
            branch += calls.callees(consumer)[value].function.body
    return branch


def _training_in(nodes: Sequence[Node]) -> set[str]:
    """Returns the kinds of training behavior among some nodes."""
    found = set()
    for node in nodes:
        if _has_batch_statistics(node):
            found.add("statistics")
        if is_random(node.op) and "dropout" in node.name.lower():
            found.add("dropout")
    return found


def _has_batch_statistics(node: Node) -> bool:
    return node.op in kinds.FUSED_BATCH_NORMS and bool(node.attrs["is_training"])


def what_remains(graph: Graph) -> Iterator[str]:
    """Yields notes on the training behavior that is still in a graph."""
    norms = []
    random_nodes = []
    for one in graph.with_bodies():
        norms += one.find(op=kinds.FUSED_BATCH_NORMS, where=_has_batch_statistics)
        ops = {node.header.op for node in one.index.order}
        random_nodes += one.find(op=[name for name in ops if is_random(name)])
    if norms:
        verb = "normalizes" if len(norms) == 1 else "normalize"
        named = listing(norms, _NODES_NAMED)
        yield f"{named} {verb} by the statistics of the batch, as in training."
    if random_nodes:
        yield f"The result is random, since it depends on {listing(random_nodes, _NODES_NAMED)}."
