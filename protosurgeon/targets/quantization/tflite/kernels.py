"""Lists the LiteRT ops that compute in int8, and what each asks of its tensors."""

from __future__ import annotations

from typing import Literal, NamedTuple

from protosurgeon.targets.quantization.tflite.grids import Grid
from protosurgeon.targets.quantization.tflite.network import Operator


class Kernel(NamedTuple):
    """Describes the int8 kernel of an op."""

    version: int
    """Is the first version of the op that has the kernel."""
    grids: Literal["free", "of_input", "of_output"] = "free"
    """Says whose grid all float tensors must share, if the kernel does not rescale."""
    output_grid: Grid | None = None
    """Is the grid that the kernel prescribes for its output."""
    is_coarse: bool = False
    """Is true where the values span magnitudes, so that 256 levels serve them badly."""


_MOVES = (
    "AVERAGE_POOL_2D",
    "BATCH_TO_SPACE_ND",
    "DEPTH_TO_SPACE",
    "GATHER",
    "MAX_POOL_2D",
    "MIRROR_PAD",
    "PAD",
    "REDUCE_MAX",
    "REDUCE_MIN",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SLICE",
    "SPACE_TO_BATCH_ND",
    "SPACE_TO_DEPTH",
    "SPLIT",
    "SPLIT_V",
    "STRIDED_SLICE",
    "TRANSPOSE",
    "UNPACK",
)
RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_JOINS = ("CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "PADV2")
_ARITHMETIC = ("ABS", "ADD", "BATCH_MATMUL", "GELU", "MEAN", "RELU", "RELU6", "SUB", "SUM")
_PROBABILITIES = Grid(1 / 256, -128)
_UNIT_INTERVAL = Grid(1 / 128, 0)

KERNELS = {
    **dict.fromkeys(_MOVES, Kernel(2, "of_input")),
    **dict.fromkeys(RESHAPES, Kernel(1, "of_input")),
    **dict.fromkeys(_JOINS, Kernel(2, "of_output")),
    **dict.fromkeys(_ARITHMETIC, Kernel(2)),
    **dict.fromkeys(
        ("ELU", "HARD_SWISH", "LEAKY_RELU", "PRELU", "RELU_N1_TO_1", "SHAPE"), Kernel(1)
    ),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), Kernel(2)),
    **dict.fromkeys(("EXP", "RSQRT", "SQUARED_DIFFERENCE"), Kernel(2, is_coarse=True)),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), Kernel(3)),
    "FULLY_CONNECTED": Kernel(4),
    "MUL": Kernel(2),
    "L2_NORMALIZATION": Kernel(2, output_grid=_UNIT_INTERVAL),
    "LOG_SOFTMAX": Kernel(2, output_grid=Grid(16 / 256, 127)),
    "LOGISTIC": Kernel(2, output_grid=_PROBABILITIES),
    "SOFTMAX": Kernel(2, output_grid=_PROBABILITIES),
    "TANH": Kernel(2, output_grid=_UNIT_INTERVAL),
}


def kernel_of(operator: Operator) -> Kernel | None:
    """Returns the int8 kernel that could take the place of an operator on floats."""
    if any(tensor.is_float for tensor in operator.inputs):
        return KERNELS.get(operator.kind)
    return None
