"""Lists what no converted file can hold, and what the LiteRT converter gets wrong."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets.limits import common, control_flow
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import activations, arithmetic, arrays, assertions, layers

_LITERT_EPSILON = 1e-12
_EPSILON_GUARDS = kinds.ADDITIONS | {"Maximum"}


def unconverted(ops: Collection[str], *lowerings: Rule) -> Limit:
    """Returns the limit that keeps some ops from reaching a converter, unless they are inputs."""
    return Limit("does not convert", ops, lambda node: not node.is_fed, lowerings)


def _is_quantized(node: Node) -> bool:
    return "Quantize" in node.op or "Requantiz" in node.op


def _epsilons_behind(square: Node) -> Iterator[float]:
    """Yields the epsilon of each L2 normalization that begins with this Square."""
    sums = [node for node in square.consumers if node.op == "Sum"]
    guards = [node for total in sums for node in total.consumers if node.op in _EPSILON_GUARDS]
    for guard in guards:
        for tensor in guard.inputs:
            value = constants.value_of(tensor)
            if value is not None and value.size == 1:
                yield value.item()


def _has_own_epsilon(square: Node) -> bool:
    """Returns whether LiteRT would fuse a normalization into its op with a fixed epsilon."""
    if square.inputs[0].node.op == "Abs":
        return False  # The converter's pattern does not look through an Abs.
    epsilons = _epsilons_behind(square)
    return any(not math.isclose(epsilon, _LITERT_EPSILON, rel_tol=1e-3) for epsilon in epsilons)


EVERY_CONVERTER = (
    common.VARIABLES,
    Limit("is an assertion", ops=["Assert"], lowerings=[assertions.drop_assertions]),
    common.CHANNELS_FIRST,
    *control_flow.TENSORFLOW_1,
    Limit("computes in eight bits", test=_is_quantized),
    unconverted(["DynamicStitch", "ParallelDynamicStitch"], arrays.stitch_by_gathering),
    unconverted(["DynamicPartition"], arrays.partition_by_gathering),
    *control_flow.RECURRENT_OPS,
    unconverted(kinds.FUSED_BATCH_NORMS, layers.spell_out_batch_norm),
    unconverted(["Erfc"], activations.erfc),
    unconverted(["EnsureShape", "GuaranteeConst", "PlaceholderWithDefault"], arrays.plain_identity),
)

LITERT = (
    *EVERY_CONVERTER,
    control_flow.LISTS,
    common.FLOAT64,
    Limit(
        "begins a normalization with an epsilon of its own",
        ops=["Square"],
        test=_has_own_epsilon,
        lowerings=[arithmetic.square_of_magnitude],
    ),
    unconverted(["Erf"], activations.erf),
    unconverted(["Softplus"], activations.softplus),
)
