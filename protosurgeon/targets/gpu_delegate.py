"""Says what would keep the ops of a .tflite file off LiteRT's GPU delegate.

The limits are those of LiteRT's guide to the delegate, and of its `gpu_compatibility.cc`, which
takes more ops than the guide lists. The analyzer in TensorFlow's wheel finds no fault in any file.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from protosurgeon.support.terminal import shortened
from protosurgeon.support.wording import listing
from protosurgeon.targets.quantization.tflite.network import ABSENT, Network, Operator, Subgraph

_WITH_CONSTANT_SETTINGS = {
    *("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM", "CUMSUM"),
    *("MIRROR_PAD", "PAD", "PADV2", "RESHAPE", "TILE", "TRANSPOSE"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
}
"""Names the ops of which only the first input may be computed."""
_SLICES = {"SLICE", "STRIDED_SLICE"}
_OPS = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
    *("ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "PRELU", "SOFTMAX", "TANH"),
    *("RELU", "RELU6", "RELU_N1_TO_1"),
    *("ABS", "COS", "EXP", "FLOOR", "LOG", "NEG", "RSQRT", "SIGN", "SIN", "SQRT", "SQUARE"),
    *("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "SQUARED_DIFFERENCE"),
    *("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    *("MAXIMUM", "MINIMUM", "LOGICAL_AND", "SELECT", "SELECT_V2"),
    *("CAST", "CONCATENATION", "GATHER", "ONE_HOT", "PACK", "SPLIT", "SPLIT_V"),
    *_SLICES,
    *_WITH_CONSTANT_SETTINGS,
}
_DTYPES = ("float32", "float16", "int32", "bool")
_MAX_RANK = 4
_SLICED_RANKS = (3, 4)


def notes(data: bytes) -> list[str]:
    """Returns a sentence on open sizes, and one for each reason why ops would stay on the CPU."""
    main = Network.parse(data).main
    by_reason = defaultdict(list)
    for operator in main.operators:
        if reason := _objection(operator):
            by_reason[reason].append(operator)
    sentences = _notes_on_sizes(main)
    for reason, operators in by_reason.items():
        counts = Counter(_name_of(operator) for operator in operators)
        ops = ", ".join(f"{times} {op}" for op, times in counts.items())
        first = shortened(operators[0].output.name)
        sentences.append(f"The GPU delegate {reason}: {ops}. The first is '{first}'.")
    return sentences


def _notes_on_sizes(main: Subgraph) -> list[str]:
    if open_inputs := [tensor.name for tensor in main.inputs if None in tensor.shape]:
        names = listing(open_inputs)
        return [f"The GPU delegate needs fixed sizes. Give {names} an --input-shape."]
    if open_tensors := [tensor.name for tensor in main.tensors() if None in tensor.shape]:
        return [
            f"The GPU delegate needs fixed sizes, and the shape of '{shortened(open_tensors[0])}' "
            "depends on the data. Choose --outputs that come before that tensor."
        ]
    return []


def _name_of(operator: Operator) -> str:
    return operator.custom_code.decode() if operator.custom_code else operator.kind


def _objection(operator: Operator) -> str | None:
    """Returns the reason why the delegate does not take an op, if it has one."""
    if operator.kind not in _OPS:
        return "lacks some ops"
    computed = [one for one in operator.inputs if one.value is None and one is not ABSENT]
    for tensor in (*computed, *operator.outputs):
        if tensor.dtype not in _DTYPES:
            return f"does not compute in {tensor.dtype}"
        if len(tensor.shape) > _MAX_RANK:
            return f"takes no rank above {_MAX_RANK}"
    if operator.kind in _WITH_CONSTANT_SETTINGS and len(computed) > 1:
        return "needs constant sizes and axes"
    if operator.kind == "GATHER" and len(operator.inputs[1].shape) != 1:
        return "needs a vector of indices"
    if operator.kind in _SLICES and not _is_plain_slice(operator):
        return "slices only from rank 3 or 4 to the same rank"
    return None


def _is_plain_slice(operator: Operator) -> bool:
    rank = len(operator.inputs[0].shape)
    return rank in _SLICED_RANKS and len(operator.output.shape) == rank
