"""Generates values that suit an input."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.execute.feeds import roles, strings
from protosurgeon.execute.feeds.ranges import HUGE_INTEGERS, PERMUTATION, USUAL, Draw, Range
from protosurgeon.execute.feeds.shapes import Sizes, expected_shape, fill, was_saved_as_scalar
from protosurgeon.graph.analyses.usage import table_sizes
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops import shapes
from protosurgeon.passes.inputs import feedable_dtype
from protosurgeon.passes.training import value_at_inference

MAX_ELEMENTS = 2**28

_SAMPLES_A_SECOND = 16_000
_SAMPLES_FOR_EACH_LENGTH = 2000
"""Turns the usual length of 8 into a second of sound, which is longer than any frame."""
_USUAL_IDS = 256
_USUAL_LARGEST_INTEGER = 3
_LARGEST_COUNT = 300
_HARMLESS_FACTORS = (0.5, 0.75)
_SMALLEST = Sizes(batch=2, lengths=(2,))


class Generator:
    """Draws values for one input.

    A setting is a scalar that steers the model, such as a flag, a keep probability or a count.
    It has a usual value and some others, and takes no notice of ranges.
    """

    def __init__(self, label: str, tensor: Tensor, model: Model) -> None:
        self.label = label
        self.dtype = feedable_dtype(tensor)
        self._tensor = tensor
        self._model = model
        self._name = roles.name_of(label, tensor)
        self._shape = expected_shape(tensor)

    def draw(self, sizes: Sizes, values: Range, random: np.random.Generator) -> Array:
        """Returns a value of these sizes, from this range as far as the input can take it."""
        setting = self._usual_setting(sizes.batch)
        if setting is not None:
            return np.array(setting, self.dtype.numpy)
        shape = self.shape(sizes)
        if (shapes.size(shape) or 0) > MAX_ELEMENTS:
            raise SurgeryError(
                f"Input '{self.label}' {shapes.show(shape)} is too large to generate. "
                "Give --input-shape."
            )
        if self.dtype == "string":
            choices = strings.Strings(self._vocabularies, values, random).suitable(self._tensor)
            drawn = random.choice(np.array(choices, object), shape)
        elif self.dtype == "bool":
            share_true = 0.5 if values.share_true is None else values.share_true
            drawn = random.random(shape) < share_true
        elif self.dtype.numpy.kind in "iu":
            drawn = self._integers(shape, values, random)
        else:
            drawn = self._floats(shape, values, random)
        with np.errstate(over="ignore"):
            return np.asarray(drawn).astype(self.dtype.numpy)

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        """Returns the shape of the values that `draw` gives for these sizes."""
        if self.is_setting:
            return ()
        sizes = sizes.of(self.label)
        if self._shape is None and sizes.rank is None and was_saved_as_scalar(self._tensor):
            return ()
        shape = list(fill(self._shape, sizes))
        if self._time_axis is not None:
            shape[self._time_axis] = min(sizes.lengths[0], 32) * _SAMPLES_FOR_EACH_LENGTH
        return tuple(shape)

    def follows(self, values: Range) -> bool:
        """Tells whether the range gives this input other values than its usual ones."""
        if self.dtype == "string":
            return values is not USUAL and self._holds_numbers
        if self.is_setting:
            return False
        if self.dtype == "bool":
            return values.share_true is not None
        return self._draw_from(values) is not None

    @cached_property
    def is_setting(self) -> bool:
        return self._usual_setting(batch=1) is not None

    @property
    def is_for_training(self) -> bool:
        """Whether it is a training flag, or says how much dropout there is."""
        if not self.is_setting:
            return False
        return self.dtype.is_float or value_at_inference(self._tensor) is not None

    @property
    def counts_the_batch(self) -> bool:
        return self.is_setting and self.dtype.is_integer and roles.is_batch_size(self._name)

    def usual_setting(self) -> Array:
        return np.array(self._usual_setting(batch=1), self.dtype.numpy)

    def other_settings(self, thresholds: Sequence[float]) -> list[bool | int | float]:
        """Returns the values of a setting besides its usual one."""
        usual = self._usual_setting(batch=1)
        others: list[bool | int | float] = []
        if usual is None or self.counts_the_batch or usual == _SAMPLES_A_SECOND:
            pass
        elif self.dtype == "bool":
            others = [not usual]
        elif self.dtype.is_float:
            others = [0.75]
        else:
            near = [round(value) + offset for value in thresholds[:3] for offset in (0, 1)]
            counts = [2, 3, 0, -1, 7, *range(roles.branch_count(self._tensor)), *near]
            smallest = max(np.iinfo(self.dtype.numpy).min, -_LARGEST_COUNT)
            largest = min(np.iinfo(self.dtype.numpy).max, _LARGEST_COUNT)
            others = [count for count in counts if smallest <= count <= largest and count != usual]
        return list(dict.fromkeys(others))

    def _usual_setting(self, batch: int) -> Any:
        """Returns None for an input that holds data."""
        # A rate is broadcast over a layer's input, so what that layer demands says nothing of it.
        if self.dtype.is_float and not self._tensor.shape:
            return self._rate_at_inference
        if self._shape:
            return None
        if self.dtype == "bool":
            return self._flag_at_inference
        if not self.dtype.is_integer:
            return None
        if roles.is_batch_size(self._name):
            return batch
        if roles.is_sample_rate(self._name, self._tensor):
            return _SAMPLES_A_SECOND
        is_count = self._shape == () or was_saved_as_scalar(self._tensor) or "len" in self._name
        return 1 if is_count and self._table_size is None else None

    @cached_property
    def _rate_at_inference(self) -> int | None:
        if roles.is_keep_probability(self._name, self._tensor):
            return 1
        return 0 if roles.is_drop_rate(self._name) else None

    @cached_property
    def _flag_at_inference(self) -> bool:
        return bool(value_at_inference(self._tensor))

    @cached_property
    def _vocabularies(self) -> list[Sequence[bytes]]:
        return list(strings.vocabularies(self._model))

    @cached_property
    def _holds_numbers(self) -> bool:
        return strings.holds_numbers(self._tensor)

    @cached_property
    def _table_size(self) -> int | None:
        return min(table_sizes(self._tensor), default=None)

    @cached_property
    def _sets_a_size(self) -> bool:
        return roles.sets_a_size(self._tensor)

    @cached_property
    def _time_axis(self) -> int | None:
        """The open axis along which sound is sampled, if the input holds sound."""
        shape = (None,) if self._shape is None else self._shape
        open_axes = [axis for axis, size in enumerate(shape) if size is None]
        is_a_batch_of_clips = any(size is not None and size > 2 for size in shape)
        if not open_axes or len(shape) > 3 or is_a_batch_of_clips or not self.dtype.is_float:
            return None
        if self._shape is None and was_saved_as_scalar(self._tensor):
            return None
        return open_axes[-1] if roles.is_audio(self._tensor) else None

    def _draw_from(self, values: Range) -> Draw | None:
        if self._is_a_permutation:
            return PERMUTATION.integers
        if values is HUGE_INTEGERS and not self._may_be_huge:
            return None
        if self.dtype.numpy.kind in "iu":
            return None if values.is_large and self._sets_a_size else values.integers
        is_too_large = values.is_large and self._is_a_lone_size
        return None if is_too_large or self.is_a_factor else values.floats

    @cached_property
    def _may_be_huge(self) -> bool:
        is_wide = self.dtype.itemsize >= np.dtype(np.int32).itemsize
        return is_wide and roles.is_only_computed_with(self._tensor)

    @cached_property
    def _is_a_permutation(self) -> bool:
        return self.dtype.is_integer and roles.is_a_permutation(self._tensor)

    @cached_property
    def _is_a_lone_size(self) -> bool:
        return self.shape(_SMALLEST) in ((), (1,)) and self._sets_a_size

    @cached_property
    def is_a_factor(self) -> bool:
        """Whether it is a float that sizes are scaled by, so that a large or tiny one explodes."""
        return self.dtype.is_float and self._is_a_lone_size and not roles.is_compared(self._tensor)

    def _floats(self, shape: tuple[int, ...], values: Range, random: np.random.Generator) -> Any:
        if self.is_a_factor:
            return random.uniform(*_HARMLESS_FACTORS, shape)
        draw = self._draw_from(values) or np.random.Generator.standard_normal
        if self.dtype.startswith("complex"):
            return draw(random, shape) + 1j * draw(random, shape)
        return draw(random, shape)

    def _integers(self, shape: tuple[int, ...], values: Range, random: np.random.Generator) -> Any:
        limits = np.iinfo(self.dtype.numpy)
        if draw := self._draw_from(values):
            return np.clip(draw(random, shape), limits.min, min(limits.max, 2**62))
        if self._table_size is None:
            largest = limits.max if self.dtype.itemsize == 1 else _USUAL_LARGEST_INTEGER
            return random.integers(1, largest, shape, endpoint=True)
        last = min(self._table_size - 1, limits.max)
        if values is USUAL:
            first = 1 if last > 1 else 0  # 0 is padding to many models, which then compute little.
            return random.integers(first, min(last, _USUAL_IDS), shape, endpoint=True)
        ids = np.array(random.integers(0, last, shape, endpoint=True))
        if ids.size > 1:
            ids.flat[0] = last
            ids.flat[-1] = 0
        return ids


def nudge(value: Array, random: np.random.Generator) -> Array:
    """Returns a real input that is changed so little that it stays valid."""
    if value.ndim == 0:
        return value
    if value.dtype.kind == "f":
        return np.asarray(value * random.uniform(0.9, 1.0, value.shape), value.dtype)
    is_an_image = value.dtype == np.uint8 and value.ndim >= 3
    return np.flip(value, -2) if is_an_image else np.roll(value, 1)
