"""Cuts real inputs into the samples that a quantization is calibrated on."""

from __future__ import annotations

from collections.abc import Mapping

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.support.wording import listing

_MAX_SAMPLES = 500


def calibration_samples(model: Model, feeds: Mapping[str, Array]) -> list[list[Array]]:
    """Returns the feeds a batch at a time, each in the order of the model's inputs.

    A feed may hold many batches along its first axis. A scalar goes into every sample.
    """
    if missing := [key for key in model.inputs if key not in feeds]:
        raise SurgeryError(f"--feeds has nothing to calibrate the input {listing(missing)} with.")
    shapes = {key: model.graph.tensor(name).shape for key, name in model.inputs.items()}
    batch_sizes = {key: shape[0] or 1 for key, shape in shapes.items() if shape}
    batches = min((len(feeds[key]) // size for key, size in batch_sizes.items()), default=1)

    def batch(key: str, index: int) -> Array:
        if key not in batch_sizes:
            return feeds[key]
        start = index * batch_sizes[key]
        return feeds[key][start : start + batch_sizes[key]]

    indices = range(min(batches, _MAX_SAMPLES))
    return [[batch(key, index) for key in model.inputs] for index in indices]
