"""Describes a quantized file, beside the float file that it was made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.support.wording import count, listing
from protosurgeon.targets.quantization.measuring import OutputError
from protosurgeon.verification.verdicts import Verification

_LAYERS_NAMED = 12
_TWO_DIGITS_UP = Context(prec=2, rounding=ROUND_CEILING)


@dataclass(frozen=True)
class FileCost:
    """Holds what a file takes."""

    bytes: int
    seconds: float
    """Is the time of one run on the machine that made the file."""


@dataclass(frozen=True)
class Layers:
    """Names the layers of an eight-bit file, by what became of them."""

    int8: list[str] = field(default_factory=list)
    """Lists those that compute in integers."""
    dynamic: list[str] = field(default_factory=list)
    """Lists those that have int8 weights, and take and give floats."""
    kept_in_float: list[str] = field(default_factory=list)
    """Lists those that would have cost the most accuracy."""
    unquantized: list[str] = field(default_factory=list)
    """Lists those that have no range to compute in, and too few weights to be worth rounding."""


@dataclass(frozen=True)
class QuantizationReport:
    """Says what quantizing cost and saved."""

    method: str
    samples: int
    has_real_samples: bool
    errors: list[OutputError]
    unmeasured: list[str]
    """Names the outputs whose error cannot be measured, since it depends on random ops."""
    file: FileCost
    float_file: FileCost
    layers: Layers | None = None
    """Is None for float16, which treats all layers alike."""
    float_ops: list[str] = field(default_factory=list)
    """Names the kinds of operators that compute on floats in an int8 file."""
    float_verification: Verification | None = None
    """Holds the comparison of the float file with the source."""

    @property
    def largest_errors(self) -> dict[str, float]:
        """Returns the largest error of any value, for each output that holds values."""
        return {error.output: error.largest for error in self.errors if error.largest is not None}

    def lines(self) -> list[str]:
        """Returns the report in sentences."""
        lines = [_describe_proof(self.float_verification)]
        if self.layers:
            lines += self._layer_lines(self.layers)
        if self.float_ops:
            lines.append(f"These ops compute on floats: {', '.join(self.float_ops)}.")
        samples = count(self.samples, "sample" if self.has_real_samples else "generated sample")
        lines += [f"On {samples}, {_describe(error)}." for error in self.errors]
        if self.unmeasured:
            lines.append(
                f"The error of {listing(self.unmeasured)} cannot be measured, "
                "since it depends on random ops."
            )
        if not self.has_real_samples:
            lines.append("Pass real inputs with --feeds for a more reliable measurement.")
        lines.append(
            f"The {self.method} file {_describe_cost(self.file)} here. "
            f"The float file {_describe_cost(self.float_file)}."
        )
        return lines

    def _layer_lines(self, layers: Layers) -> list[str]:
        total = sum(len(names) for names in vars(layers).values())
        of_all = f"of {count(total, 'layer')}"
        if self.method == "dynamic":
            lines = [f"Gave int8 weights to {len(layers.dynamic):,} {of_all}."]
        else:
            lines = [f"Quantized {len(layers.int8):,} {of_all} to int8."]
            if layers.dynamic:
                lines.append(f"Only the weights are int8 in {_names(layers.dynamic)}.")
            if layers.unquantized:
                lines.append(
                    f"Left {_names(layers.unquantized)} in float, "
                    "since no value range is known for them."
                )
        if layers.kept_in_float:
            lines.append(f"Left {_names(layers.kept_in_float)} in float, for accuracy.")
        return lines


class Miss(NamedTuple):
    """Describes the best attempt at a file, which is over its budget."""

    method: str
    errors: Sequence[OutputError]
    layers_in_float: int = 0
    other_method: str | None = None
    """Names a way to quantize that meets the budget."""

    def refusal(self) -> SurgeryError:
        """Returns the error that says by how much the file misses, and what would do."""
        over_budget = [error for error in self.errors if not error.is_within_budget]
        if over_budget:
            cause = _describe(over_budget[0])
        else:
            cause = "the outputs of the last layers are dominated by quantization error"
        effort = ""
        if self.layers_in_float:
            effort = f", even with {count(self.layers_in_float, 'layer')} left in float"
        other = f"--quantize {self.other_method}" if self.other_method else "The float file"
        return SurgeryError(
            f"--quantize {self.method} costs too much accuracy{effort}: {cause}. "
            f"{other} meets the budget, and --max-error {self._sufficient_budget()} accepts this."
        )

    def _sufficient_budget(self) -> str:
        largest = max((error.mean for error in self.errors), default=0)
        return f"{float(_TWO_DIGITS_UP.create_decimal(largest)):g}"


def _describe_proof(verification: Verification | None) -> str:
    if verification is None:
        return "The float file was not compared with the source."
    if verification.ok:
        return "Before quantizing, the float file agreed with the source."
    return "Before quantizing, the float file agreed with the source where that was exercised."


def _names(layers: Sequence[str]) -> str:
    return listing(layers, _LAYERS_NAMED)


def _describe(error: OutputError) -> str:
    if error.kind == "values":
        text = (
            f"'{error.output}' has a mean error of {error.mean:.2g}{_budget(error, '.2g')}, "
            f"{error.worst_sample:.2g} in the worst sample and {error.largest:.2g} at most"
        )
        if error.labels_changed is None:
            return text
        return f"{text}, and {error.labels_changed:.2%} of its labels change"
    return (
        f"{error.mean:.2%} of the {error.kind} in '{error.output}' change{_budget(error, '.2%')}, "
        f"and {error.worst_sample:.2%} in the worst sample"
    )


def _budget(error: OutputError, style: str) -> str:
    return "" if error.budget is None else f" (the budget is {error.budget:{style}})"


def _describe_cost(cost: FileCost) -> str:
    return f"has {cost.bytes:,} bytes and runs in {cost.seconds * 1000:,.2f} ms"
