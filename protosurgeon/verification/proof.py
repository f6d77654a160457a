"""Runs trials on a pair until all its nodes are exercised, or a difference shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from protosurgeon.execute.feeds import roles
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.verification import cuts
from protosurgeon.verification.bench import Bench
from protosurgeon.verification.coverage import Coverage
from protosurgeon.verification.folding import equal_constants
from protosurgeon.verification.hidden import blame_hidden_differences
from protosurgeon.verification.pair import Pair
from protosurgeon.verification.report import report, report_outputs
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.structure.dataflow import Choice, is_layer
from protosurgeon.verification.trials import Plan, Recipe, Trial
from protosurgeon.verification.verdicts import Verification

_WORK_FOR_ROUTINE_TRIALS = 4 * 10**9
"""In the bytes that a Meter counts, which is about a second. No verdict depends on a clock."""
_WORK_FOR_LINEAR_CHANGES = 10**9
"""A linear node that agrees on random values agrees on all, so other ranges show little more."""
_WORK_FOR_MISSING_COVERAGE = 4 * 10**10
_WORK_IN_VAIN = 2 * 10**9
"""One kind of trial is given up after so much work that has exercised nothing more."""
_FEWEST_TRIALS = 2
"""It takes two trials to see that a tensor follows the inputs."""
_REPEATS_IF_DISCRETE = 12
"""A few labels or words agree by chance."""
_REPEATS_OF_A_SPOT_CHECK = 2
_MOST_CUTS = 4
_MOST_CHOICES = 32
_MOST_SEAMS_ADDED = 500

_RECTIFIERS = frozenset({"Relu", "Relu6", "LeakyRelu"})
_GATES = roles.CLIPS | roles.SUPPRESSIONS | _RECTIFIERS | (kinds.DISCONTINUOUS - {"Cast"})
"""Ops that do one thing on one side of some value, and another on the other."""


def prove(pair: Pair, settings: Settings) -> Verification:
    """Compares the outputs of a pair, and finds out which nodes that has exercised."""
    try:
        return _Proof(pair, settings).run()
    finally:
        pair.restart()


def spot_check(pair: Pair, settings: Settings) -> Verification:
    """Compares only the outputs of a pair, on the user's feeds or on a few usual inputs."""
    try:
        plan = Plan(pair.inputs, settings)
        bench = Bench(pair, settings)
        first = bench.begin(plan)
        for trial in plan.further_samples(first):
            bench.attempt(trial)
        for trial in plan.make_all(plan.repeats(first.recipe.sizes, _REPEATS_OF_A_SPOT_CHECK)):
            bench.attempt(trial)
        return report_outputs(bench)
    finally:
        pair.restart()


class _Proof:
    """Decides which trial to run next."""

    def __init__(self, pair: Pair, settings: Settings) -> None:
        self._pair = pair
        self._settings = settings
        self._plan = Plan(pair.inputs, settings)
        self._bench = Bench(pair, settings)
        self._work_on_samples = 0
        self._of_twins = {twin: tensor for tensor, twin in pair.twins.items()}

    def run(self) -> Verification:
        bench = self._bench
        bench.comparisons.equal_constants = self._pair.with_twins(equal_constants(self._pair))
        changed = [coverage.open_region() for coverage in bench.coverages]
        bench.tap(self._to_watch(changed))
        self._first = bench.begin(self._plan)
        regions = changed
        for coverage in bench.coverages:
            coverage.rule_out_dead_branches(self._pair.has_state)
        if not self._pair.has_state:
            regions = [coverage.open_region() for coverage in bench.coverages]
            bench.listen_to(self._to_watch(regions))
        self._thresholds = self._find_thresholds()

        self._try_routine(is_changed=any(regions))
        self._try_further_samples()
        if not bench.mismatches:
            self._seek_coverage()
        if not bench.mismatches:
            blame_hidden_differences(bench, self._settings)
        return report(bench)

    def _to_watch(self, regions: Sequence[dict[Tensor, None]]) -> set[Tensor]:
        """Returns the tensors to record, given the part of each graph that is in doubt."""
        watched: set[Tensor] = set()
        seams = []
        for coverage, region in zip(self._bench.coverages, regions, strict=True):
            watched.update(coverage.telling(region))
            seams += self._as_seams(region)
            seams += self._cut_points(coverage, region)
        seams += self._as_seams(watched)
        return watched | self._pair.with_twins(seams)

    def _as_seam(self, tensor: Tensor) -> Tensor | None:
        """Returns the seam that a tensor of either side is, if it is one."""
        ours = tensor if tensor in self._pair.flow.edges else self._of_twins.get(tensor)
        return ours if ours in self._pair.seams else None

    def _as_seams(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """Returns the seams among some tensors of either side."""
        seams = [self._as_seam(tensor) for tensor in tensors]
        return [seam for seam in seams if seam is not None]

    def _cut_points(
        self, coverage: Coverage, tensors: Iterable[Tensor], only_layers: bool = True
    ) -> list[Tensor]:
        """Returns the nearest seams above some tensors that numbers can be fed at."""

        def is_cut_point(tensor: Tensor) -> bool:
            seam = self._as_seam(tensor)
            if seam is None or seam in self._bench.comparisons.refuted:
                return False
            if only_layers and not is_layer(tensor) and not is_layer(seam):
                return False
            return seam.dtype != "string" and self._pair.flow.can_be_fed(seam)

        points = cuts.frontier(coverage.flow, list(tensors), is_cut_point)
        return self._as_seams(points)

    def _find_thresholds(self) -> list[float]:
        """Returns the constants that suspect nodes compare with, or else those that any does."""
        for_suspects = []
        for_all = []
        for coverage in self._bench.coverages:
            varying = coverage.flow.varying
            suspects = [tensor for tensor in coverage.suspects() if tensor in varying]
            for_suspects += roles.thresholds(tensor.node for tensor in suspects)
            for_all += roles.thresholds(tensor.node for tensor in varying)
        return list(dict.fromkeys(for_suspects or for_all))

    def _try_routine(self, is_changed: bool) -> None:
        """Runs the trials that need no reason. Where nothing is changed, the first few suffice."""
        plan = self._plan
        sizes = self._first.recipe.sizes
        for trial in plan.variations_of_given(self._first):
            self._bench.attempt(trial)
        if self._pair.has_state:
            self._bench.attempt(self._first)
        one_shape, another_shape, again = plan.core(sizes)
        self._follow([one_shape, another_shape])
        if len(self._bench.trials) < _FEWEST_TRIALS:
            self._follow([again])
        recipes = plan.settings(sizes, self._thresholds) + plan.where_the_result_is_narrower(sizes)
        self._follow(recipes, _WORK_FOR_ROUTINE_TRIALS)

        recipes = plan.further(sizes, self._thresholds) if is_changed else []
        recipes.append(again)
        if is_changed and self._is_discrete():
            recipes += plan.repeats(sizes, _REPEATS_IF_DISCRETE)
        is_linear = all(coverage.has_only_linear_suspects() for coverage in self._bench.coverages)
        self._follow(recipes, _WORK_FOR_LINEAR_CHANGES if is_linear else _WORK_FOR_ROUTINE_TRIALS)

    def _try_further_samples(self) -> None:
        """Runs all of the user's feeds, outside the budget. Only the first few are listened to."""
        work_before = self._pair.work
        for trial in self._plan.further_samples(self._first):
            if self._bench.mismatches:
                break
            listens = self._pair.work - work_before < _WORK_FOR_ROUTINE_TRIALS
            self._bench.attempt(trial, listens)
        self._work_on_samples = self._pair.work - work_before

    def _seek_coverage(self) -> None:
        """Spends further trials on what is still unexercised, and on both sides of each gate."""
        self._try_cuts()
        if self._is_covered():
            return
        self._try_choices()
        self._try_other_inputs()
        if not self._is_covered():
            self._try_any_seams()

    def _try_other_inputs(self) -> None:
        """Generates further inputs, also in place of the user's, while nodes are unexercised."""
        plan = self._plan
        sizes = self._first.recipe.sizes
        plan.leave_given()
        recipes = [Recipe(sizes), *plan.settings(sizes, self._thresholds), *plan.core(sizes)]
        # A branch that one setting alone takes needs a second draw, to show that its values vary.
        recipes += [one._replace(round=1) for one in plan.settings(sizes, self._thresholds)]
        for recipe in recipes:
            if not self._is_covered():
                self._follow([recipe], _WORK_FOR_MISSING_COVERAGE)
        if any(0 in shape for shape in self._bench.evidence.shapes.values()):
            self._attempt_while_it_helps(plan.make_all(plan.far_longer(sizes)))
        self._attempt_while_it_helps(plan.make_all(plan.further(sizes, self._thresholds)))
        self._attempt_while_it_helps(plan.with_one_input_redrawn(self._bench.fullest.trial))
        self._attempt_while_it_helps(plan.make_all(plan.repeats(sizes, _REPEATS_IF_DISCRETE)))

    def _attempt_while_it_helps(self, trials: Iterable[Trial]) -> None:
        """Runs trials until all is covered, or until much work has exercised nothing more."""
        fewest_gaps = self._gap_count()
        work_at_last_gain = self._pair.work
        for trial in trials:
            is_in_vain = self._pair.work - work_at_last_gain > _WORK_IN_VAIN
            if not fewest_gaps or is_in_vain or not self._has_budget(_WORK_FOR_MISSING_COVERAGE):
                return
            self._bench.attempt(trial)
            gaps = self._gap_count()
            if gaps < fewest_gaps:
                fewest_gaps = gaps
                work_at_last_gain = self._pair.work

    def _try_any_seams(self) -> None:
        """Compares and feeds the seams around what is unexercised. This never refutes."""
        bench = self._bench
        flow = self._pair.flow
        gaps = flow.in_order(bench.coverages[0].unexercised())[-_MOST_SEAMS_ADDED:]
        self._pair.look_closer([*gaps, *(source for gap in gaps for source in flow.sources(gap))])
        seams = [*(gap for gap in gaps if gap in self._pair.seams), *self._seams_above_gaps()]
        bench.tap({*bench.tapped, *self._pair.with_twins(seams)})
        for trial in bench.usual_trials:
            bench.attempt(trial)
        base = bench.fullest.trial
        if not any(trial is base for trial in bench.usual_trials):
            bench.attempt(base)
        tried: set[Tensor] = set()
        for _ in range(_MOST_CUTS):
            chosen = self._next_cut(self._seams_above_gaps(), tried)
            for trial in cuts.with_any_values(base, chosen, self._plan.random):
                if not chosen or not self._has_budget(_WORK_FOR_MISSING_COVERAGE):
                    return
                bench.attempt(trial)

    def _seams_above_gaps(self) -> list[Tensor]:
        return [
            seam
            for coverage in self._bench.coverages
            for seam in self._cut_points(coverage, coverage.unexercised(), only_layers=False)
        ]

    def _next_cut(
        self, points: Sequence[Tensor], tried: set[Tensor]
    ) -> dict[Tensor, tuple[int, ...]]:
        """Returns the points to feed next, with their shapes, and adds them to those tried."""
        bench = self._bench
        shapes = bench.fullest.shapes
        usable = [one for one in points if one in bench.comparisons.agreed and one in shapes]
        untried = [point for point in dict.fromkeys(usable) if point not in tried]
        chosen = cuts.topmost(self._pair.flow, untried)
        tried.update(chosen)
        return {point: shapes[point] for point in chosen}

    def _try_cuts(self) -> None:
        """Feeds the layers above the changed gates, and above what hides a node."""
        bench = self._bench
        tried: set[Tensor] = set()
        for _ in range(_MOST_CUTS):
            points = []
            for coverage in bench.coverages:
                gates = self._changed_gates(coverage)
                hiding = coverage.in_the_way(coverage.unexercised())
                points += self._cut_points(coverage, [*gates, *hiding])
            shapes = self._next_cut(points, tried)
            if not shapes:
                return
            base = bench.fullest.trial
            for trial in cuts.with_values(base, shapes, self._thresholds, self._plan.random):
                is_needed = not self._is_covered()
                budget = _WORK_FOR_MISSING_COVERAGE if is_needed else 2 * _WORK_FOR_ROUTINE_TRIALS
                if bench.mismatches or not self._has_budget(budget):
                    return
                bench.attempt(trial)

    def _changed_gates(self, coverage: Coverage) -> list[Tensor]:
        """Returns the gates that the other graph lacks. Against a file, all would be such."""
        if not self._pair.knows_structure:
            return []
        flow = coverage.flow
        return [
            tensor
            for tensor in coverage.suspects()
            if tensor in flow.varying and tensor.node.op in _GATES
        ]

    def _try_choices(self) -> None:
        """Feeds predicates, so that each branch with an unexercised node in it is taken."""
        bench = self._bench
        tried: set[Choice] = set()
        while len(tried) < _MOST_CHOICES and self._has_budget(_WORK_FOR_MISSING_COVERAGE):
            choice = next((one for one in self._choices_to_force() if one not in tried), None)
            if choice is None or bench.mismatches:
                return
            tried.add(choice)
            shape = bench.evidence.shapes[choice.predicate]
            for base in bench.usual_trials:
                bench.attempt(cuts.with_choice(base, choice, shape))

    def _choices_to_force(self) -> Iterator[Choice]:
        """Yields the ways that no trial has taken, and whose predicates both sides can be fed."""
        bench = self._bench
        for coverage in bench.coverages:
            for choice in coverage.choices_not_made(coverage.behind(coverage.unexercised())):
                seam = self._as_seam(coverage.flow.plain(choice.predicate))
                if seam in bench.comparisons.agreed and self._pair.flow.can_be_fed(seam):
                    yield choice._replace(predicate=seam)

    def _follow(self, recipes: Iterable[Recipe], budget: float = float("inf")) -> None:
        """Runs a trial for each recipe. One that the reference refuses is tried again in parts."""
        for recipe in recipes:
            if self._bench.is_decided or not self._has_budget(budget):
                return
            trial = self._plan.make(recipe)
            if trial is not None and not self._bench.attempt(trial):
                self._follow(self._plan.simpler(recipe, self._first.recipe.sizes), budget)

    def _has_budget(self, work: float) -> bool:
        return self._pair.work - self._work_on_samples < work

    def _is_covered(self) -> bool:
        return self._gap_count() == 0

    def _gap_count(self) -> int:
        """Returns how many tensors still need a trial. None does once a difference has shown."""
        bench = self._bench
        if bench.mismatches:
            return 0
        return sum(len(coverage.unexercised()) for coverage in bench.coverages)

    def _is_discrete(self) -> bool:
        ends = [*self._pair.outputs.values(), *(item.tensor for item in self._pair.inputs.values())]
        has_strings = any(tensor.dtype == "string" for tensor in ends)
        dtypes = [tensor.dtype for tensor in self._pair.outputs.values()]
        return has_strings or not all(dtype is not None and dtype.is_float for dtype in dtypes)
