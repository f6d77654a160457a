"""Makes the best eight-bit file that meets a budget, out of a float .tflite file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime import litert_files
from protosurgeon.runtime.converters import RunFile, isolated
from protosurgeon.support.wording import listing
from protosurgeon.targets.backends.litert import endpoints
from protosurgeon.targets.quantization import search
from protosurgeon.targets.quantization.candidates import Candidates, runner
from protosurgeon.targets.quantization.measuring import (
    OutputError,
    Yardstick,
    are_within_budget,
    seconds_of_a_run,
)
from protosurgeon.targets.quantization.outputs import OutputRoles
from protosurgeon.targets.quantization.probes import Probes
from protosurgeon.targets.quantization.report import FileCost, Miss, QuantizationReport
from protosurgeon.targets.quantization.samples import Samples
from protosurgeon.targets.quantization.tflite.layers import Layer
from protosurgeon.targets.quantization.tflite.network import Network
from protosurgeon.targets.quantization.trained import TrainedFile

_CLEAR_GAIN = 0.01
"""Is how much error at the last layers makes layers in float worth their time, if they save it."""
_CLEAR_SHARE = 1 / 3
"""Is the share of that error which makes them so, however small it is."""
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


@dataclass(frozen=True)
class Job:
    """Says what to quantize, and how."""

    method: str
    float_file: bytes
    trained: TrainedFile | None
    samples: Samples
    roles: OutputRoles
    max_error: float | None
    io: str | None


def quantize(job: Job) -> tuple[bytes, QuantizationReport]:
    """Returns the content of the quantized file and its report, or refuses to miss the budget."""
    return isolated("LiteRT cannot run the quantized model", _quantize_here, job)


def _quantize_here(job: Job) -> tuple[bytes, QuantizationReport]:
    quantizer = _Quantizer(job)
    return quantizer.finished(quantizer.layers_to_keep())


class _Quantizer:
    """Tries candidates for one job, and measures each only once."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._float_network = Network.parse(job.float_file)
        self._inputs, self._outputs = endpoints.labels_of(self._float_network.source)
        self._run_float = self._runner(self._float_network)
        self._yardstick = Yardstick(self._run_float, job.samples, job.roles, job.max_error)
        self._candidates = _candidates_for(job)
        self._measured: dict[tuple[Layer, ...], list[OutputError]] = {}

    def layers_to_keep(self) -> list[Layer]:
        """Returns the first choice of layers to leave in float with which the budget is met."""
        kept: list[Layer] = []
        for kept in self._choices():
            if self._meets_budget(kept):
                return kept
        raise Miss(self._job.method, self._errors(kept), len(kept), self._other_method()).refusal()

    def finished(self, kept: list[Layer]) -> tuple[bytes, QuantizationReport]:
        """Returns the file, with the names and signatures of the float file, and its report."""
        job = self._job
        network = self._candidates.keeping(kept)
        file = network.packed()
        endpoints.set_labels(file, [*self._inputs, *self._outputs])
        signatures = self._float_network.source.signatureDefs
        endpoints.sign(file, [signature.signatureKey.decode() for signature in signatures])
        data = litert_files.serialized(file)

        sample = job.samples.values[0]
        report = QuantizationReport(
            method=job.method,
            samples=len(job.samples.values),
            has_real_samples=job.samples.are_real,
            errors=self._errors(kept),
            unmeasured=self._yardstick.unmeasured,
            file=FileCost(len(data), seconds_of_a_run(self._runner(network), sample)),
            float_file=FileCost(len(job.float_file), seconds_of_a_run(self._run_float, sample)),
            layers=self._candidates.layer_names(kept),
            float_ops=_float_ops(network) if job.method == "int8" else [],
        )
        return data, report

    def _choices(self) -> Iterator[list[Layer]]:
        """Yields sets of layers to leave in float, the most desirable first."""
        improves = self._job.max_error is None and self._job.samples.are_real
        yield self._worth_keeping() if improves else []
        yield from search.ever_more(self._ranking)

    def _worth_keeping(self) -> list[Layer]:
        """Returns the layers to leave in float even if the budget is met without that."""
        before = self._error_at_last_layers([])
        if before <= search.NEGLIGIBLE:
            return []
        kept = search.standing_out(self._ranking)
        gain = before - self._error_at_last_layers(kept)
        return kept if gain >= min(_CLEAR_GAIN, _CLEAR_SHARE * before) else []

    def _meets_budget(self, kept: list[Layer]) -> bool:
        if self._is_judged_at_last_layers:
            return self._error_at_last_layers(kept) <= self._yardstick.tolerated_share
        return are_within_budget(self._errors(kept))

    @property
    def _is_judged_at_last_layers(self) -> bool:
        """Returns whether the outputs tell too little, as on noise or behind random draws."""
        job = self._job
        are_all_random = len(self._yardstick.unmeasured) == len(self._outputs)
        return job.max_error is None and (are_all_random or not job.samples.are_real)

    def _error_at_last_layers(self, kept: list[Layer]) -> float:
        return self._probes.error(self._candidates.precisions(kept))

    def _errors(self, kept: list[Layer]) -> list[OutputError]:
        key = tuple(kept)
        if key not in self._measured:
            run = self._runner(self._candidates.keeping(kept))
            errors = self._yardstick.errors(run)
            if self._is_judged_at_last_layers:
                errors = [replace(error, budget=None) for error in errors]
            self._measured[key] = errors
        return self._measured[key]

    def _runner(self, network: Network) -> RunFile:
        return runner(network, self._outputs, self._job.samples.pixels)

    def _other_method(self) -> str | None:
        """Returns a milder way to quantize that meets the budget."""
        dynamic = Candidates.dynamic(self._float_network)
        attempts = {"dynamic": [], "float16": dynamic.placement.all_layers}
        for method, kept in attempts.items():
            if method != self._job.method:
                run = self._runner(dynamic.keeping(kept))
                if are_within_budget(self._yardstick.errors(run)):
                    return method
        return None

    @cached_property
    def _probes(self) -> Probes:
        candidates = self._candidates
        return Probes(candidates.network, candidates.recipe, self._job.samples.values)

    @cached_property
    def _ranking(self) -> list[search.Suspect]:
        return search.ranked(self._candidates.placement, self._probes)


def _candidates_for(job: Job) -> Candidates:
    if job.method == "dynamic":
        return Candidates.dynamic(Network.parse(job.float_file))
    if job.trained:
        network, trained = job.trained.unpacked()
    else:
        network = Network.parse(job.float_file)
        trained = {}
    is_thorough = job.max_error == math.inf
    candidates = Candidates.int8(network, trained, job.samples, job.io, is_thorough)
    layers = candidates.layer_names(kept=())
    in_float = [*layers.dynamic, *layers.unquantized]
    if is_thorough and in_float:
        raise SurgeryError(_why_not_all_int8(in_float, job))
    return candidates


def _why_not_all_int8(names: list[str], job: Job) -> str:
    if job.samples.are_real:
        cause = "are in a loop or a branch, give infinities, or have no int8 kernel"
        way_out = "Give a finite --max-error, so that only their weights become int8"
    else:
        cause = "lack a FakeQuant node on their input or output"
        way_out = "Give --feeds, or --pixel-range if that tensor is an image"
    return (
        f"--max-error inf leaves no layer in float, but {listing(names)} cannot compute in int8. "
        f"Such layers {cause}. {way_out}."
    )


def _float_ops(network: Network) -> list[str]:
    kinds = {
        operator.kind
        for subgraph in network.subgraphs
        for operator in subgraph.operators
        if any(tensor.is_float for tensor in operator.inputs)
    }
    return sorted(kinds.difference(_CONVERSIONS))
