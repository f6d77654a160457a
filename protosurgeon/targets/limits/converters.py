"""Lists what no converted file can hold."""

from __future__ import annotations

from collections.abc import Collection

from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets.limits import common, control_flow
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import activations, arrays, assertions, layers


def unconverted(ops: Collection[str], *lowerings: Rule) -> Limit:
    """Returns the limit that keeps some ops from reaching a converter, unless they are inputs."""
    return Limit("does not convert", ops, lambda node: not node.is_fed, lowerings)


def _is_quantized(node: Node) -> bool:
    return "Quantize" in node.op or "Requantiz" in node.op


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
