"""Lists what the kernels of TensorFlow 1 lack, although its registry does not say so."""

from __future__ import annotations

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.matching import other_outputs_in_use
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import (
    activations,
    arithmetic,
    casts,
    layers,
    mobile_dtypes,
    resizing,
)

_MAX_RANK = 5


def _input_rank(node: Node) -> int:
    """Returns the rank of a node's first input, or 0 where it is unknown."""
    return len(node.inputs[0].shape or ())


def _counts_across_the_batch(pool: Node) -> bool:
    shape = pool.inputs[0].shape
    has_one_image = bool(shape and shape[0] == 1)
    return bool(other_outputs_in_use(pool)) and not has_one_image


HIGH_RANK = Limit(
    f"has a rank above {_MAX_RANK}",
    ops=["ArgMax", "ArgMin", "BiasAdd"],
    test=lambda node: _input_rank(node) > _MAX_RANK,
    lowerings=[arithmetic.bias_add_as_add],
)

BATCHED_ARGMAX_POOLING = Limit(
    "would include the batch in its argmax indices",
    ops=["MaxPoolWithArgmax"],
    test=_counts_across_the_batch,
)

ARGMAX_POOLING = Limit("has no kernel", ops=["MaxPoolWithArgmax"])

SOFTMAX_RANK = Limit(
    "may have a rank other than 2",
    ops=["Softmax", "LogSoftmax"],
    test=lambda node: _input_rank(node) != 2,
    lowerings=[activations.softmax_of_rows],
)

DILATION = Limit(
    "is dilated", ops=["Conv2D"], test=layers.is_dilated, lowerings=[layers.dilate_kernel]
)

INT64_INDICES = Limit(
    "has int64 indices",
    ops=casts.INDEXED_OPS,
    test=casts.has_int64_indices,
    lowerings=[casts.narrow_indices],
)

MOBILE_DTYPES = Limit(
    "has a kernel only for float32, int32 and bool",
    ops=mobile_dtypes.RESTRICTED_OPS,
    test=mobile_dtypes.lacks_kernel,
    lowerings=[mobile_dtypes.compute_in_mobile_dtype, resizing.resize_by_gathering],
    last_lowerings=[arithmetic.bias_add_as_add],
)
