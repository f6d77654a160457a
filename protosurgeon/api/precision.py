"""The steps of --precision: it looks at the values, changes the dtypes and measures the error."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from protosurgeon.api import verifying
from protosurgeon.api.changes import Changes
from protosurgeon.api.options.shared import Verifying
from protosurgeon.api.sources import Sources
from protosurgeon.errors import SurgeryError
from protosurgeon.execute.feeds.generated import Generator
from protosurgeon.execute.feeds.given import Sample, read_samples
from protosurgeon.execute.feeds.ranges import USUAL
from protosurgeon.execute.feeds.shapes import Sizes
from protosurgeon.execute.peaks import Address, address_of, measure_peaks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.passes import precision, standard
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.support.wording import count
from protosurgeon.surgery.simplify import make_runnable

_LARGEST_PEAK = 2.0**12
"""This leaves other inputs a factor of 16 before float16 overflows."""
_SMALLEST_PEAK = 2.0**-10
"""Below this, most values of a tensor would be subnormal in float16, and lose digits."""
_MOST_SAMPLES = 32
_OPEN_LENGTH = 64


def to_float32(model: Model, manager: PassManager) -> None:
    """Undoes mixed precision, and simplifies what the casts stood in the way of."""
    if changed := precision.widen_halves(model.graph):
        manager.forget_sizes()
        manager.record("widen_halves", changed)
        manager.run_to_fixed_point(standard.PASSES)
    else:
        model.notes.append("Converted nothing to float32: no node computes in float16 or bfloat16.")


def to_float16(model: Model, manager: PassManager, changes: Changes, options: Verifying) -> None:
    """Computes in float16 where the op allows that, and the values that it takes on the feeds."""
    try:
        peaks = _peaks(model, changes, options)
    except SurgeryError as error:
        raise SurgeryError(
            f"--precision float16 runs the model, on --feeds or else on generated inputs. {error}"
        ) from error

    def is_in_range(tensor: Tensor) -> bool:
        peak = peaks.get(address_of(tensor))
        return peak is not None and (peak == 0 or _SMALLEST_PEAK <= peak <= _LARGEST_PEAK)

    changed = precision.halve(model.graph, is_in_range=is_in_range)
    if changed:
        manager.forget_sizes()
        manager.record("halve", changed)
    seen = (
        "generated inputs. Pass real ones with --feeds"
        if options["feeds"] is None
        else "your feeds"
    )
    model.notes.append(
        f"Converted {count(changed, 'node')} to float16, based on their value ranges on {seen}."
    )


def _peaks(model: Model, changes: Changes, options: Verifying) -> dict[Address, float]:
    def computed_operands(graph: Graph) -> list[Tensor]:
        nodes = precision.candidates_for_half(graph)
        tensors = [tensor for node in nodes for tensor in precision.float_ends(node)]
        return [tensor for tensor in tensors if not constants.known(tensor)]

    copy = model.copy()
    make_runnable(copy)
    samples = islice(_samples(model, changes, options), _MOST_SAMPLES)
    return measure_peaks(copy, computed_operands, samples, options["allow_side_effects"])


def _samples(model: Model, changes: Changes, options: Verifying) -> Iterator[Sample]:
    """Yields the user's feeds, with generated values for the inputs that those leave out."""
    settings = verifying.settings_of(options)
    inputs = {key: model.graph.tensor(name) for key, name in model.inputs.items()}
    generators = {key: Generator(key, tensor, model) for key, tensor in inputs.items()}
    random = np.random.default_rng(settings.seed)
    pixels = settings.pixels_to_verify_with()
    given: Iterable[Sample] = [{}]
    if options["feeds"] is not None:
        given = read_samples(settings.feeds, inputs, pixel_range=pixels, ignored=changes.values)
    for sample in given:
        rows = next((len(value) for value in sample.values() if value.ndim), settings.batch_size)
        sizes = Sizes(rows, (_OPEN_LENGTH,))
        missing = [key for key in inputs if key not in sample]
        yield sample | {key: generators[key].draw(sizes, USUAL, random) for key in missing}


def report_error(result: Model, sources: Sources, changes: Changes, options: Verifying) -> None:
    """Notes how far a result in another precision is from its source."""
    comparison = verifying.compare_with_source(
        result, sources, changes, options, only_measures=True
    )
    verifying.report_cost(result, comparison, cause="The new precision")
