"""Plans the inputs that a pair is run on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from protosurgeon.execute.feeds import ranges
from protosurgeon.execute.feeds.generated import Generator, nudge
from protosurgeon.execute.feeds.given import Sample, read_samples
from protosurgeon.execute.feeds.ranges import Range
from protosurgeon.execute.feeds.shapes import Sizes
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.support.wording import listing
from protosurgeon.verification.settings import Settings

_LENGTHS = (8, 32, 128, 299)
"""What to try, in turn, for open sizes other than the batch."""
_LENGTHS_OF_SOUND = (2000, 16_000)
_RANKS = (None, 2, 4, 3, 1, 0, 5)
_VERY_LONG = 257
_LARGE_BATCH = 35
_ENOUGH_ELEMENTS = 32
"""With fewer elements in a trial, a range may miss the values that it is meant to hit."""
_MOST_ROUNDS = 4
_ROOMY_BATCH = 16
_MOST_INPUTS_APART = 3
_DIVISIBLE_BATCHES = (24, 36, 60, 64, 100, 720)
_BATCHES_BESIDE_A_LARGE_ONE = 8
_FEW_ELEMENTS = 2**16
_RANGES_FOR_ONE_INPUT = (ranges.PIXELS, ranges.USUAL, ranges.WIDE, ranges.ZEROS, ranges.UNIT)


class Input(NamedTuple):
    """One input of a pair."""

    tensor: Tensor
    generator: Generator
    pinned: Array | None = None
    """The value that it has in every trial, if it has one."""
    hint: Shape = None
    """The shape that the other side declares, which may be all that either accepts."""


class Recipe(NamedTuple):
    """How to generate the inputs of one trial."""

    sizes: Sizes
    values: Range = ranges.USUAL
    settings: tuple[tuple[str, bool | int | float], ...] = ()
    """The settings that have another value than their usual one, each with that value."""
    only: str | None = None
    """The one input that takes the range, if the others keep their usual values."""
    round: int = 0
    """Tells apart draws that are alike in all else."""


class Summary(NamedTuple):
    """What a report needs to know of a trial."""

    shapes: tuple[tuple[int, ...], ...]
    recipe: Recipe
    is_given: bool
    has_cut: bool


@dataclass(frozen=True)
class Trial:
    """The inputs of one run of both sides."""

    feeds: Mapping[str, Array]
    recipe: Recipe
    is_given: bool = False
    """Whether it holds feeds of the user's, as they gave them."""
    cut: Mapping[Tensor, Array] = field(default_factory=dict)
    """The values that are fed at seams, in place of what is computed there."""
    is_plausible: bool = True
    """Whether some input may give the values at the cut. If not, a difference is no fault."""

    @property
    def is_usual(self) -> bool:
        recipe = self.recipe
        return recipe.values is ranges.USUAL and not (recipe.settings or recipe.only or self.cut)

    def without_values(self) -> Summary:
        shapes = tuple(value.shape for value in self.feeds.values())
        return Summary(shapes, self.recipe, self.is_given, bool(self.cut))

    def describe(self) -> str:
        """Returns a phrase that says what was fed, such as `'x[1,9]' from the range 0 to 1`."""
        fed = [f"{label}{shapes.show(value.shape)}" for label, value in self.feeds.items()]
        if self.cut:
            return f"values fed at {listing([tensor.reference for tensor in self.cut], 3)}"
        if settings := self.recipe.settings:
            return " and ".join(
                f"'{label}' set to {str(value).lower()}" for label, value in settings
            )
        if self.recipe.values is ranges.USUAL:
            return listing(fed, 3)
        return f"{listing(fed, 3)} from the range '{self.recipe.values.name}'"


class Plan:
    """Makes the trials for some inputs, the most telling first, and none twice."""

    def __init__(self, inputs: Mapping[str, Input], settings: Settings) -> None:
        self.random = np.random.default_rng(settings.seed)
        self._inputs = inputs
        self._batch_size = settings.batch_size
        free = {label: item.tensor for label, item in inputs.items() if item.pinned is None}
        self._samples = read_samples(
            settings.feeds,
            {label: item.tensor for label, item in inputs.items()},
            pixel_range=settings.pixels_to_verify_with(),
            ignored=settings.ignored_feeds,
        )
        self._given: Sample = {
            label: value for label, value in next(self._samples, {}).items() if label in free
        }
        self._generated = [label for label in free if label not in self._given]
        self._made: set[object] = set()

    @property
    def generated(self) -> list[str]:
        """The inputs that get generated values."""
        return self._generated

    @property
    def _generators(self) -> list[Generator]:
        return [self._inputs[label].generator for label in self._generated]

    def attempts(self) -> Iterator[Trial]:
        """Yields trials to begin with. The first that the reference accepts sets the sizes."""
        sizes = list(self._candidate_sizes())
        recipes = [Recipe(one) for one in sizes]
        # The reference may assert something of its inputs.
        all_ranges = (ranges.UNIT, ranges.PIXELS, *ranges.FURTHER, ranges.ONES, ranges.PERMUTATION)
        recipes += [Recipe(sizes[0], values) for values in all_ranges]
        recipes += self.settings(sizes[0], [])
        recipes += [Recipe(sizes[0], round=index) for index in range(1, _MOST_ROUNDS)]
        recipes += self._in_every_small_batch(sizes[0])
        if len(self._generated) > 1:
            for label, values in product(self._generated[:_MOST_INPUTS_APART], all_ranges):
                recipes.append(Recipe(sizes[0], values, only=label))
        recipes += self._in_unusual_batches(sizes[0])
        for trial in self.make_all(recipes):
            yield replace(trial, is_given=bool(self._given))
        self._made.clear()

    def further_samples(self, first: Trial) -> Iterator[Trial]:
        """Yields the rest of the user's feeds."""
        for sample in self._samples:
            free = {label: value for label, value in sample.items() if label in self._given}
            yield replace(first, feeds={**first.feeds, **free})

    def variations_of_given(self, first: Trial) -> Iterator[Trial]:
        """Yields the user's first sample slightly changed, and its first row alone."""
        nudged = {label: nudge(value, self.random) for label, value in self._given.items()}
        if any(not np.array_equal(value, self._given[label]) for label, value in nudged.items()):
            yield Trial({**first.feeds, **nudged}, first.recipe)
        rows = {
            label: value[:1]
            for label, value in first.feeds.items()
            if self._has_open_batch(label) and len(value) > 1
        }
        if rows and self._given:
            yield Trial({**first.feeds, **rows}, first.recipe)

    def leave_given(self) -> None:
        """Generates the inputs from now on, since the user's feeds have left nodes unexercised.

        A factor of sizes stays as it was given, because a guess may make the tensors huge.
        """
        self._given = {
            label: value
            for label, value in self._given.items()
            if self._inputs[label].generator.is_a_factor
        }
        free = [label for label, item in self._inputs.items() if item.pinned is None]
        self._generated = [label for label in free if label not in self._given]

    def core(self, base: Sizes) -> list[Recipe]:
        """Returns the trials that every model gets, however slow it is."""
        length = base.lengths[0]
        odd = base._replace(batch=1, lengths=(length + 1, length + 3, length + 5))
        large = base._replace(batch=max(3, base.batch + 1), lengths=(length + 32, length + 16))
        return [Recipe(odd, ranges.UNIT), Recipe(large, ranges.PIXELS), Recipe(base, round=1)]

    def where_the_result_is_narrower(self, base: Sizes) -> list[Recipe]:
        """Returns more sizes to try, if the result declares one that the reference leaves open."""
        for item in self._inputs.values():
            if item.hint is not None and not shapes.implies(item.tensor.shape, item.hint):
                longer = [Recipe(base._replace(lengths=(length,))) for length in _LENGTHS]
                return [*self._in_every_small_batch(base), *longer]
        return []

    def _in_every_small_batch(self, base: Sizes) -> list[Recipe]:
        return [Recipe(base._replace(batch=batch)) for batch in range(1, _ROOMY_BATCH + 1)]

    def _in_unusual_batches(self, base: Sizes) -> list[Recipe]:
        """Returns batches that differ between inputs, and ones that many numbers divide."""
        apart = self._generated[:_MOST_INPUTS_APART]
        small = [base._replace(batch=batch) for batch in range(1, _ROOMY_BATCH + 1)]
        divisible = [base._replace(batch=batch) for batch in _DIVISIBLE_BATCHES]
        candidates = [base.except_for(label, own) for label, own in product(apart, small)]
        candidates += divisible
        for own, others, label in product(divisible, small[:_BATCHES_BESIDE_A_LARGE_ONE], apart):
            candidates.append(others.except_for(label, own))
        return [Recipe(sizes) for sizes in candidates if self._elements(sizes) < _FEW_ELEMENTS]

    def _with_inputs_apart(self, base: Sizes) -> list[Recipe]:
        """Returns trials in which one input is longer than the others, or has more rows."""
        generators = self._generators
        longer = base._replace(lengths=tuple(length + 3 for length in base.lengths))
        taller = base._replace(batch=base.batch + 1)
        recipes = []
        for own in (longer, taller):
            growing = [one.label for one in generators if one.shape(own) != one.shape(base)]
            for label in growing[1:_MOST_INPUTS_APART]:
                recipes.append(Recipe(base.except_for(label, own)))
        return recipes

    def settings(self, base: Sizes, thresholds: Sequence[float]) -> list[Recipe]:
        """Returns a trial for each other value of each flag and count, and one for all at once."""
        others = {
            label: self._inputs[label].generator.other_settings(thresholds)
            for label in self._generated
        }
        alone = [((label, value),) for label, values in others.items() for value in values]
        together = tuple((label, values[0]) for label, values in others.items() if values)
        return [Recipe(base, settings=settings) for settings in (*alone, together) if settings]

    def further(self, base: Sizes, thresholds: Sequence[float]) -> list[Recipe]:
        """Returns the trials that a model gets as far as its speed allows."""
        roomy = base
        if self._elements(base) < _ENOUGH_ELEMENTS:
            roomy = base._replace(batch=_ROOMY_BATCH)
        elif self._elements(base._replace(batch=1)) > _FEW_ELEMENTS:
            roomy = base._replace(batch=1)  # One large row meets a range as well as two.
        all_ranges = [
            values
            for values in (*ranges.around(thresholds), *ranges.FURTHER)
            if any(generator.follows(values) for generator in self._generators)
        ]
        recipes = [Recipe(roomy, values) for values in all_ranges]
        recipes += [Recipe(roomy), *self._with_inputs_apart(base)]
        recipes += [Recipe(base._replace(lengths=short)) for short in ((1,), (2, 3), (5, 4))]
        very_long = base._replace(lengths=(_VERY_LONG, base.lengths[0]))
        if self._elements(very_long) == self._elements(base) < _ENOUGH_ELEMENTS:
            very_long = base._replace(batch=_VERY_LONG)
        recipes.append(Recipe(very_long))
        many_rows = base._replace(batch=_LARGE_BATCH)
        if self._elements(many_rows) < _FEW_ELEMENTS:
            recipes.append(Recipe(many_rows))
        rounds = min(_MOST_ROUNDS, math.ceil(_ENOUGH_ELEMENTS / max(1, self._elements(roomy))))
        for index in range(1, rounds):
            recipes += [Recipe(roomy, values, round=index) for values in all_ranges]
        return recipes

    def far_longer(self, base: Sizes) -> list[Recipe]:
        """Returns trials for a model that cuts its input into frames, and has had none."""
        longer = self._as_long_as_sound(base)
        return [Recipe(sizes, round=index) for sizes in longer for index in range(2)]

    def repeats(self, base: Sizes, count: int) -> list[Recipe]:
        """Returns more trials from the usual range."""
        return [Recipe(base, round=index) for index in range(2, count + 2)]

    def simpler(self, recipe: Recipe, base: Sizes) -> list[Recipe]:
        """Returns the parts of a recipe that the reference has refused, to be tried apart."""
        if recipe.sizes == base or recipe.values is ranges.USUAL:
            return []
        other_batch = base._replace(batch=recipe.sizes.batch)
        return [recipe._replace(sizes=base), Recipe(recipe.sizes), Recipe(other_batch)]

    def with_one_input_redrawn(self, trial: Trial) -> Iterator[Trial]:
        """Yields a trial again with new values in one input, since each may need its own range."""
        if len(self._generated) < 2:
            return
        for values, label in product(_RANGES_FOR_ONE_INPUT, self._generated):
            generator = self._inputs[label].generator
            is_drawn = not generator.is_setting and not trial.is_given
            if is_drawn and (values is ranges.USUAL or generator.follows(values)):
                recipe = trial.recipe._replace(values=values, only=label)
                feeds = {**trial.feeds, label: self._value(label, recipe)}
                if trial.recipe.values.is_exact:  # The other inputs still hold their ties.
                    recipe = recipe._replace(values=values._replace(is_exact=True))
                yield Trial(feeds, recipe)

    def make_all(self, recipes: Iterable[Recipe]) -> Iterator[Trial]:
        """Yields the trial of each recipe that is not like an earlier one."""
        for recipe in recipes:
            if trial := self.make(recipe):
                yield trial

    def make(self, recipe: Recipe) -> Trial | None:
        """Returns the trial, or None if it would be like an earlier one."""
        generators = self._generators
        if not any(generator.follows(recipe.values) for generator in generators):
            recipe = recipe._replace(values=ranges.USUAL)
        has_data = any(not generator.is_setting for generator in generators)
        key = (
            tuple(generator.shape(recipe.sizes) for generator in generators),
            recipe.sizes.batch if any(one.counts_the_batch for one in generators) else None,
            recipe.values.name,
            recipe.settings,
            recipe.only,
            recipe.round if has_data else 0,
        )
        if key in self._made:
            return None
        self._made.add(key)
        feeds = {label: self._value(label, recipe) for label in self._inputs}
        return Trial(feeds, recipe)

    def _value(self, label: str, recipe: Recipe) -> Array:
        item = self._inputs[label]
        if item.pinned is not None:
            return item.pinned
        if label in self._given:
            return self._given[label]
        settings = dict(recipe.settings)
        if label in settings:
            return np.array(settings[label], item.generator.dtype.numpy)
        values = recipe.values if recipe.only in (None, label) else ranges.USUAL
        return item.generator.draw(recipe.sizes, values, self.random)

    def _candidate_sizes(self) -> Iterator[Sizes]:
        known = [item.tensor.shape for item in self._inputs.values()]
        known += [value.shape for value in self._given.values()]
        hints = [item.hint for item in self._inputs.values() if item.hint]
        first_sizes = [shape[0] for shape in (*known, *hints) if shape and shape[0]]
        batches = dict.fromkeys([self._batch_size, *first_sizes, 1, *_LENGTHS[:2]])
        lengths = [(length,) for length in _LENGTHS]
        for batch in batches:
            for rank in _RANKS:
                yield Sizes(batch, lengths[0], rank)
        for hint in hints:
            if hinted := tuple(size for size in hint[1:] if size):
                yield from (Sizes(batch, hinted, len(hint)) for batch in batches)
        for longer, rank, batch in product(lengths[1:], _RANKS[:4], (self._batch_size, 1)):
            yield Sizes(batch, longer, rank)
        yield from self._as_long_as_sound(Sizes(self._batch_size, lengths[0]))

    def _as_long_as_sound(self, base: Sizes) -> list[Sizes]:
        """Returns sizes with far longer axes, as far as the inputs stay small."""
        longer = [base._replace(lengths=(length,)) for length in _LENGTHS_OF_SOUND]
        return [sizes for sizes in longer if self._elements(sizes) < _FEW_ELEMENTS]

    def _elements(self, sizes: Sizes) -> int:
        return max((math.prod(one.shape(sizes)) for one in self._generators), default=0)

    def _has_open_batch(self, label: str) -> bool:
        item = self._inputs[label]
        shape = item.tensor.shape or ()
        return item.pinned is None and len(shape) > 0 and shape[0] is None
