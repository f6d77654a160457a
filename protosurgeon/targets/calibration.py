"""Picks the real inputs that a quantization is calibrated on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.support.wording import listing

_MAX_SAMPLES = 500


def calibration_samples(model: Model, feeds: Iterable[Mapping[str, Array]]) -> list[list[Array]]:
    """Returns the first batches of the feeds, each in the order of the model's inputs."""
    samples = list(islice(feeds, _MAX_SAMPLES)) or [{}]
    if missing := [key for key in model.inputs if key not in samples[0]]:
        raise SurgeryError(f"--feeds has nothing to calibrate the input {listing(missing)} with.")
    return [[sample[key] for key in model.inputs] for sample in samples]
