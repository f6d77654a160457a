"""Represents complex tensors as pairs of real ones.

A lowering reads a complex input through Real and Imag, and gives a complex result as a Complex.
Where those meet they cancel, and no complex tensor is left.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import cast, dtype_of, where

PART_DTYPES = {"complex64": "float32", "complex128": "float64"}

_LINEAR_OPS = (
    *("Add", "AddV2", "AddN", "Sub", "Neg", "Sum", "Mean", "Cumsum", "ZerosLike"),
    *("Identity", "Snapshot", "StopGradient", "EnsureShape", "Select", "SelectV2", "Fill"),
    *("Reshape", "ExpandDims", "Squeeze", "Transpose", "BroadcastTo", "Tile", "ReverseV2", "Roll"),
    *("ConcatV2", "Pack", "Unpack", "Split", "SplitV", "Pad", "PadV2", "MirrorPad"),
    *("Slice", "StridedSlice", "Gather", "GatherV2", "GatherNd"),
)
"""Lists the ops that treat the real and the imaginary parts alike and apart."""
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2")


@dataclass(frozen=True)
class Pair:
    """Holds the expressions of the two parts of a complex tensor."""

    real: Any
    imag: Any

    @staticmethod
    def of(tensor: Tensor) -> Pair:
        """Returns the parts of a complex tensor."""
        dtype = PART_DTYPES[dtype_of(tensor)]
        return Pair(op.Real(tensor, Tout=dtype), op.Imag(tensor, Tout=dtype))

    def joined(self, dtype: str) -> Any:
        """Returns the complex tensor."""
        return op.Complex(self.real, self.imag, Tout=dtype)

    def each(self, function: Callable[[Any], Any]) -> Pair:
        """Applies a function to both parts."""
        return Pair(function(self.real), function(self.imag))

    def times(self, other: Pair, multiply: Callable[[Any, Any], Any] = op.Mul) -> Pair:
        """Returns the complex product, for any product of real tensors."""
        return Pair(
            multiply(self.real, other.real) - multiply(self.imag, other.imag),
            multiply(self.real, other.imag) + multiply(self.imag, other.real),
        )

    def conjugate(self) -> Pair:
        """Returns the complex conjugate."""
        return Pair(self.real, -self.imag)

    def scaled_down(self) -> tuple[Pair, Any]:
        """Returns the pair divided by its larger part, which is safe to square, and that part."""
        larger = op.Maximum(op.Abs(self.real), op.Abs(self.imag))
        divisor = where(op.Equal(larger, 0), 1, larger)
        return self.each(lambda part: part / divisor), divisor

    def squared_magnitude(self) -> Any:
        """Returns the sum of the squares of the parts."""
        return self.real * self.real + self.imag * self.imag


def is_complex(tensor: Tensor) -> bool:
    """Returns whether a tensor has a complex dtype."""
    return tensor.dtype in PART_DTYPES


def is_on_complex(node: Node) -> bool:
    """Returns whether a node takes or gives a complex tensor."""
    return any(is_complex(tensor) for tensor in (*node.inputs, *node.outputs))


@rule(op("Real", "Imag")("x"))
def part_of_pair(root: Node, x: Tensor) -> Any:
    """Replaces Real or Imag by the matching input of the Complex before it, or by a constant."""
    index = 0 if root.op == "Real" else 1
    producer = x.node
    if producer.op == "IdentityN":
        producer = producer.input(x.port).node
    if producer.op == "Complex":
        own = producer.input(index)
        other = producer.input(1 - index)
        if own.node.graph.analyses.proven_shapes.have_same_shape(own, other):
            return own
        return op.AddV2(own, op.ZerosLike(other))  # Complex broadcasts.
    value = constants.value_of(x)
    if value is None:
        return None
    return (value.real if root.op == "Real" else value.imag).copy()


@rule(op(*_LINEAR_OPS)(..., where=is_on_complex))
def apply_to_each_part(root: Node) -> Any:
    """Applies an op that adds or moves complex numbers to the real and imaginary parts."""
    if root.op == "Identity" and root.is_exposed:
        return None
    attrs = {
        name: value
        for name, value in root.attrs.items()
        if not name.startswith("_") and name not in ("T", "Tparams")
    }
    real_inputs = [Pair.of(x).real if is_complex(x) else x for x in root.inputs]
    imag_inputs = [Pair.of(x).imag if is_complex(x) else x for x in root.inputs]
    real = op(root.op)(*real_inputs, **attrs)
    imag = op(root.op)(*imag_inputs, **attrs)
    results = [Pair(real[y.port], imag[y.port]).joined(dtype_of(y)) for y in root.outputs]
    return results[0] if len(results) == 1 else tuple(results)


@rule(op("Shape", "Size", "Rank")("x", where=is_on_complex))
def measure_real_part(root: Node, x: Tensor) -> Any:
    """Reads the shape of a complex tensor from its real part."""
    attrs = {} if root.op == "Rank" else {"out_type": root.attrs["out_type"]}
    return op(root.op)(Pair.of(x).real, **attrs)


@rule(op.Cast("x", where=is_on_complex))
def cast_parts(root: Node, x: Tensor) -> Any:
    """Rewrites a cast to or from a complex dtype by parts. A cast to real keeps the real part."""
    dtype = root.attrs["DstT"]
    if dtype == "bool":
        return None
    if dtype not in PART_DTYPES:
        return cast(Pair.of(x).real, dtype)
    pair = Pair.of(x) if is_complex(x) else Pair(x, op.ZerosLike(x))
    return pair.each(lambda part: cast(part, PART_DTYPES[dtype])).joined(dtype)


@rule(op("Mul", "RealDiv", "Div")("x", "y", where=is_on_complex))
def multiply_pairs(root: Node, x: Tensor, y: Tensor) -> Any:
    """Rewrites a complex product or quotient as ops on the real and imaginary parts."""
    if root.op == "Mul":
        return Pair.of(x).times(Pair.of(y)).joined(dtype_of(x))
    unit, scale = Pair.of(y).scaled_down()
    divisor = unit.squared_magnitude() * scale
    product = Pair.of(x).times(unit.conjugate())
    return product.each(lambda part: part / divisor).joined(dtype_of(x))


@rule(op(*_PRODUCTS)("x", "y", where=is_on_complex))
def multiply_matrices_of_pairs(root: Node, x: Tensor, y: Tensor) -> Any:
    """Rewrites a product of complex matrices as four real ones."""
    flags = ("transpose_a", "transpose_b") if root.op == "MatMul" else ("adj_x", "adj_y")
    attrs = {name: root.attrs[name] for name in flags}
    left = Pair.of(x).conjugate() if attrs.get("adj_x") else Pair.of(x)
    right = Pair.of(y).conjugate() if attrs.get("adj_y") else Pair.of(y)
    return left.times(right, lambda a, b: op(root.op)(a, b, **attrs)).joined(dtype_of(x))


@rule(op("ComplexAbs", "Angle", "Conj", "Square", "Exp")("x", where=is_on_complex))
def function_of_pair(root: Node, x: Tensor) -> Any:
    """Rewrites ComplexAbs, Angle, Conj, Square and Exp as ops on the real and imaginary parts."""
    pair = Pair.of(x)
    if root.op == "ComplexAbs":
        unit, scale = pair.scaled_down()
        return op.Sqrt(unit.squared_magnitude()) * scale
    if root.op == "Angle":
        return op.Atan2(pair.imag, pair.real)
    magnitude = op.Exp(pair.real)
    results = {
        "Conj": pair.conjugate(),
        "Square": pair.times(pair),
        "Exp": Pair(magnitude * op.Cos(pair.imag), magnitude * op.Sin(pair.imag)),
    }
    return results[root.op].joined(dtype_of(x))
