"""Lowers activation functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

# These are from formula 7.1.26 of Abramowitz and Stegun, with the highest power first.
_ERF_SCALE = 0.3275911
_ERF_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@rule(op.LeakyRelu("x"))
def leaky_relu(root: Node, x: Tensor) -> Any:
    """Rewrites LeakyRelu as the larger of x and alpha * x, or the smaller where alpha exceeds 1."""
    alpha = root.attrs["alpha"]
    choose = op.Maximum if alpha <= 1 else op.Minimum
    return choose(x, op.Mul(x, alpha))


@rule(op.Erfc("x"))
def erfc(x: Tensor) -> Any:
    """Rewrites Erfc as 1 - Erf, which loses precision for large x."""
    return 1 - op.Erf(x)


@rule(op.Erf("x"))
def erf(x: Tensor) -> Any:
    """Approximates Erf with a polynomial and an Exp, to within 1.5e-7."""
    t = 1 / (op.Abs(x) * _ERF_SCALE + 1)
    polynomial = t * _ERF_COEFFICIENTS[0]
    for coefficient in _ERF_COEFFICIENTS[1:]:
        polynomial = (polynomial + coefficient) * t
    sign = op.Cast(op.Greater(x, 0), DstT=x.dtype) * 2 - 1
    return sign * (1 - polynomial * op.Exp(-op.Mul(x, x)))


@rule(op.Softplus("x"))
def softplus(x: Tensor) -> Any:
    """Rewrites Softplus as relu(x) + log(1 + exp(-|x|)), which cannot overflow."""
    term = op.Exp(-op.Abs(x))
    # Adding 1 rounds a tiny term away, so the first two sums of its series bound the logarithm.
    lower_bound = term - term * term * 0.5
    logarithm = op.Minimum(op.Maximum(op.Log(term + 1), lower_bound), term)
    return op.Relu(x) + logarithm


@rule(op.Softsign("x"))
def softsign(x: Tensor) -> Any:
    """Rewrites Softsign as x / (|x| + 1)."""
    return op.RealDiv(x, op.Abs(x) + 1)


@rule(op("Softmax", "LogSoftmax")("x"))
def softmax_of_rows(root: Node, x: Tensor) -> Any:
    """Reshapes the input of a softmax to a matrix, and reshapes the result back."""
    if len(x.shape or ()) == 2:
        return None
    shape = op.Shape(x)
    width = x.shape[-1] if x.shape else None
    if width:
        rows = op.Reshape(x, np.array([-1, width], np.int32))
    else:
        rows = op.Reshape(x, op.Pack(-1, op.Gather(shape, op.Size(shape) - 1)))
    return op.Reshape(op(root.op)(rows), shape)
