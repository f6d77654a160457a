"""Lists how a graph is brought down to the ops that the ONNX backend maps."""

from __future__ import annotations

from protosurgeon.rewrite.pipeline import Pass
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets.limits.spelled_out import SPELLED_OUT
from protosurgeon.targets.lowerings import activations, arithmetic, arrays, casts, einsums, resizing

TO_CORE: tuple[Rule | Pass, ...] = (
    activations.erf,
    activations.softplus,
    activations.softsign,
    arithmetic.round_to_even,
    arrays.band_as_mask,
    arrays.one_hot_by_comparing,
    arrays.reverse_by_gathering,
    casts.wide_band_indices,
    einsums.einsum,
    arithmetic.cumsum_by_masking,
    resizing.resize_by_gathering,
    *SPELLED_OUT,
)
"""A rule here fires only on the nodes that the backend cannot map for its opset and importer."""
