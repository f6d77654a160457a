"""Lists the ONNX operators that mappings may use, with the opsets and dtypes that have them."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import NamedTuple

OLDEST_OPSET = 9
ML_DOMAIN = "ai.onnx.ml"
ML_OPSET = 2
REDUCTIONS = ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean")


class UnmappableError(Exception):
    """A node cannot be written. The message completes a sentence about it, as in "is dilated"."""


class Operator(NamedTuple):
    """Describes an ONNX operator."""

    dtypes: Mapping[str, int]
    """Holds the first opset in which both ONNX and onnxruntime have it for each dtype."""
    typed_inputs: tuple[int, ...] | None = (0,)
    """Lists the inputs that have this dtype. None stands for all."""
    results: tuple[str | None, ...] = (None,)
    """Holds the dtype of each output, with None for the dtype of those inputs."""
    is_elementwise: bool = False
    domain: str = ""


def _since(opset: int, dtypes: str) -> dict[str, int]:
    return dict.fromkeys(dtypes.split(), opset)


# onnxruntime computes float16 in float32 by itself, where it has no kernel.
_SINGLES = "float16 float32"
_FLOATS = f"{_SINGLES} float64"
_INTEGERS = "int32 int64"
_NUMBERS = f"{_FLOATS} {_INTEGERS}"
_ALL_INTEGERS = f"{_INTEGERS} int8 int16 uint8 uint16 uint32 uint64"
_ALL = f"{_FLOATS} {_ALL_INTEGERS} bool string"
_ANY_DTYPE = _since(9, _ALL) | _since(13, "bfloat16")


def _elementwise(dtypes: Mapping[str, int], result: str | None = None) -> Operator:
    return Operator(dtypes, typed_inputs=None, results=(result,), is_elementwise=True)


_GROUPS = {
    "Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Erf": _elementwise(_since(9, _SINGLES)),
    "Elu LeakyRelu Selu Softsign": _elementwise(_since(9, _SINGLES)),
    # In float16, onnxruntime's Softplus overflows and its Sign loses a NaN.
    "Softplus": _elementwise(_since(9, "float32")),
    "Sign": _elementwise(_since(9, f"float32 float64 {_INTEGERS}")),
    "Ceil Floor Exp Log Sqrt Reciprocal Sin Cos": _elementwise(_since(9, _FLOATS)),
    "Relu Sigmoid Tanh": _elementwise(_since(9, _FLOATS)),
    "Round": _elementwise(_since(11, _FLOATS)),
    "Clip": _elementwise(_since(9, _SINGLES) | _since(12, "float64")),
    "Abs Neg": _elementwise(_since(9, _NUMBERS)),
    "Add Sub Mul Div": _elementwise(_since(9, f"{_NUMBERS} uint64")),
    "Mod": _elementwise(_since(10, f"{_NUMBERS} uint64")),
    "Pow": _elementwise(_since(9, _FLOATS) | _since(12, "int32")),
    "Max Min": _elementwise(_since(9, _FLOATS) | _since(12, _INTEGERS)),
    "Not And Or Xor": _elementwise(_since(9, "bool")),
    "BitwiseAnd BitwiseOr BitwiseXor": _elementwise(_since(18, _ALL_INTEGERS)),
    "IsNaN": _elementwise(_since(9, _FLOATS), "bool"),
    "Equal": _elementwise(_since(9, f"bool {_INTEGERS}") | _since(11, f"{_FLOATS} uint64"), "bool"),
    "Greater Less": _elementwise(_since(9, f"{_NUMBERS} uint64"), "bool"),
    "GreaterOrEqual LessOrEqual": _elementwise(_since(12, f"{_NUMBERS} uint64"), "bool"),
    "Where": Operator(_since(9, f"{_NUMBERS} uint8 string"), (1, 2), is_elementwise=True),
    "Cast Identity": _elementwise(_ANY_DTYPE),
    # Shapes and rearrangements
    "Shape Size": Operator(_ANY_DTYPE, results=("int64",)),
    "Reshape Squeeze Unsqueeze Transpose Split Slice Gather": Operator(_ANY_DTYPE),
    "Concat": Operator(_ANY_DTYPE, typed_inputs=None),
    "Expand": Operator(_since(9, _ALL)),
    "Tile": Operator(_since(9, f"{_NUMBERS} uint8 bool string")),
    "Pad": Operator(_since(9, _FLOATS) | _since(11, f"{_INTEGERS} uint8")),
    "DepthToSpace SpaceToDepth": Operator(_since(9, _FLOATS)),
    "ReverseSequence": Operator(_since(10, _ALL)),
    "GatherND GatherElements": Operator(_since(11, _ALL)),
    "ScatterND": Operator(_since(11, f"{_NUMBERS} bool string"), typed_inputs=(0, 2)),
    # On float16, onnxruntime's reductions fail only once they run.
    "ScatterElements": Operator(
        _since(11, f"float32 float64 {_INTEGERS} bool string"), typed_inputs=(0, 2)
    ),
    "ConstantOfShape": Operator(_since(9, "int64")),
    "Range": Operator(_since(11, _INTEGERS), typed_inputs=None),
    "NonZero": Operator(_since(9, f"bool float32 {_INTEGERS}"), results=("int64",)),
    # Reductions
    "ReduceSum ReduceProd ReduceMax ReduceMin": Operator(_since(9, _NUMBERS)),
    "ReduceMean Softmax LogSoftmax": Operator(_since(9, _FLOATS)),
    "ArgMax ArgMin": Operator(_since(9, _NUMBERS), results=("int64",)),
    "CumSum": Operator(_since(11, f"float32 float64 {_INTEGERS}")),
    "TopK": Operator(_since(9, _FLOATS) | _since(11, _INTEGERS), results=(None, "int64")),
    "Unique": Operator(
        _since(11, f"{_FLOATS} int64 string"), results=(None, "int64", "int64", "int64")
    ),
    # Layers
    "MatMul": Operator(_since(9, _NUMBERS), typed_inputs=None),
    "Gemm": Operator(_since(9, _FLOATS), typed_inputs=None),
    "Einsum": Operator(_since(12, _NUMBERS), typed_inputs=None),
    "LSTM GRU": Operator(_since(9, "float32")),
    "Det": Operator(_since(11, _SINGLES)),
    "Conv ConvTranspose": Operator(_since(9, _SINGLES), typed_inputs=None),
    "AveragePool GlobalAveragePool LRN": Operator(_since(9, _SINGLES)),
    "MaxPool": Operator(_since(9, _FLOATS), results=(None, "int64")),
    "Upsample": Operator(_since(9, f"{_SINGLES} int32 uint8")),
    "Resize": Operator(_since(10, f"{_SINGLES} int32 uint8")),
    "Flatten": Operator(_since(9, "float32")),
    "NonMaxSuppression": Operator(_since(10, "float32"), (0, 1, 3, 4), results=("int64",)),
    "LabelEncoder": Operator(_since(9, "string"), results=("int64",), domain=ML_DOMAIN),
    # Random numbers and control flow
    "RandomNormal RandomUniform": Operator(_since(9, "float32 float64"), typed_inputs=()),
    "RandomNormalLike RandomUniformLike": Operator(_ANY_DTYPE),
    "Multinomial": Operator(_since(9, "float32"), results=("int32",)),
    "If Loop": Operator(_ANY_DTYPE, typed_inputs=()),
}
OPERATORS = {op: operator for ops, operator in _GROUPS.items() for op in ops.split()}

_STAND_INS = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), ("int32", "int64", "float32")),
    **dict.fromkeys(("int32", "uint32"), ("int64", "float64")),
    **dict.fromkeys(("float16", "bfloat16", "float64"), ("float32",)),
}
"""Lists the dtypes to compute in, for want of a kernel. Only float64 loses anything by that."""


class MovedAttrs(NamedTuple):
    """Names the attributes that an opset turned into inputs, in the order of those inputs."""

    opset: int
    names: tuple[str, ...]


MOVED_ATTRS = {
    **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), MovedAttrs(13, ("axes",))),
    **dict.fromkeys(
        ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd"), MovedAttrs(18, ("axes",))
    ),
    "Clip": MovedAttrs(11, ("min", "max")),
    "Pad": MovedAttrs(11, ("pads", "value")),
    "Slice": MovedAttrs(10, ("starts", "ends", "axes", "steps")),
    "Split": MovedAttrs(13, ("split",)),
    "TopK": MovedAttrs(10, ("k",)),
}


class Dialect(NamedTuple):
    """Says which operators a file may have."""

    opset: int
    newest_opset: int
    """Bounds what --opset could choose instead."""
    only_ops: Set[str] | None = None
    """Names the operators of an importer that does not have them all."""

    def has(self, op: str, dtype: str | None = None) -> bool:
        """Returns whether the operator is available, for this dtype or else for any."""
        if self.only_ops is not None and op not in self.only_ops:
            return False
        dtypes = OPERATORS[op].dtypes
        if dtype is None:
            return min(dtypes.values()) <= self.opset
        return dtype in dtypes and dtypes[dtype] <= self.opset

    def has_computed_attrs(self, op: str) -> bool:
        """Returns whether the operator's attributes have become inputs, which may be computed."""
        return self.opset >= MOVED_ATTRS[op].opset

    def require_opset(self, opset: int) -> None:
        """Refuses to go on in an earlier opset."""
        if self.newest_opset < opset:
            raise UnmappableError("needs a later ONNX than the target reads")
        if self.opset < opset:
            raise UnmappableError(f"needs opset {opset}")

    def require(self, op: str) -> None:
        """Refuses to go on unless the operator is available."""
        if self.only_ops is not None and op not in self.only_ops:
            raise UnmappableError(f"needs ONNX's {op}, which the target lacks")
        self.require_opset(min(OPERATORS[op].dtypes.values()))

    def kernel_dtype(self, op: str, dtype: str) -> str:
        """Returns the dtype in which the operator computes on values of the given one."""
        for candidate in (dtype, *_STAND_INS.get(dtype, ())):
            if self.has(op, candidate):
                return candidate
        self.require_opset(OPERATORS[op].dtypes.get(dtype, OLDEST_OPSET))
        raise UnmappableError(f"needs ONNX's {op} on {dtype}, which does not exist")
