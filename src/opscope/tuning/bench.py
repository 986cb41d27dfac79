"""Runs variants of one program for like amounts of work, within a budget, and keeps their times."""

import contextlib
import time
from collections import defaultdict
from itertools import accumulate
from statistics import geometric_mean

from msgspec.structs import replace

from opscope.errors import OpscopeError
from opscope.model import Profile
from opscope.model.tuning import Fidelity
from opscope.tuning import timing
from opscope.tuning.fidelity import Baseline, Verdict, judge
from opscope.tuning.observed import Plan, Run, TrialFailed
from opscope.tuning.runner import Runner, Variant

ORIGINAL = Variant()

_FEWEST_STEPS = 6
_RECORDED_STEPS = 10  # lines and shapes are taken after the warm-up
_STEPS_PAST_AN_EVENT = 2
_WHOLE = 1 << 62  # steps
# Shares of the budget.
_WINDOW, _FURTHEST_EVENT, _OUTSIDE_RUN, _LONGEST_SURVEY = 1 / 120, 1 / 25, 1 / 12, 1 / 2
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.3, 5.0
_SHORTEST_TIMEOUT = 20.0
_SLOWEST = 3  # times the original's run


class Bench:
    def __init__(self, runner: Runner, budget: float) -> None:
        self._runner, self.budget = runner, budget
        self._deadline = time.monotonic() + budget
        self._window = min(_LONGEST_WINDOW, max(_SHORTEST_WINDOW, budget * _WINDOW))
        self.runs: dict[Variant, list[Run]] = defaultdict(list)
        self.order: list[Variant] = []  # of the timed runs
        self._long_runs: dict[Variant, Run] = {}
        self._calm_runs: dict[Variant, Run] = {}
        self._plan = self._long_plan = Plan(steps=_FEWEST_STEPS)
        self._reaches_event = False  # in the timed runs
        self.profile: Profile | None = None

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def reference(self) -> Run:
        return self._long_runs[ORIGINAL]

    @property
    def compiles(self) -> bool:
        """Whether the unmodified program does."""
        return bool(self.reference.survey and self.reference.survey.compiled)

    def survey(self, share: float, whole_inference: bool = False) -> None:
        """The unmodified program's longest run, for `share` of the budget. It sets the plans."""
        plan = Plan(
            steps=_FEWEST_STEPS + _STEPS_PAST_AN_EVENT,
            shortest=self._window,
            longest=self.budget * share,
            survey=True,
        )
        timeout = max(_SLOWEST * _SHORTEST_TIMEOUT, self.budget * _LONGEST_SURVEY)
        try:
            run = self._runner.run(ORIGINAL, plan, timeout)
        except TrialFailed as failure:
            if not failure.timed_out:
                raise
            run = Run()
        if run.survey is None:
            self._survey_from_outside(run)
            return
        self._long_runs[ORIGINAL] = run
        known = replace(
            self._plan, source=run.source, model_classes=tuple(run.survey.model_classes)
        )
        self._long_plan = replace(known, steps=_WHOLE)
        if not run.finished:
            self._long_plan = replace(known, items=run.items)
        self._plan = self._timed_plan(known, run, whole_inference)

    def _timed_plan(self, known: Plan, run: Run, whole_inference: bool) -> Plan:
        timed = (step.ns * (index >= timing.WARMUP_STEPS) for index, step in enumerate(run.steps))
        elapsed = [ns / 1e9 for ns in accumulate(timed)]
        count = max(_FEWEST_STEPS, sum(seconds < self._window for seconds in elapsed))
        for event in timing.events(run)[:1]:
            self._reaches_event = event < count or elapsed[event] < self.budget * _FURTHEST_EVENT
            count = max(count, (event + 1 + _STEPS_PAST_AN_EVENT) * self._reaches_event)
        nearly_whole = elapsed[-1] < 1.5 * elapsed[min(count, len(elapsed)) - 1]
        if run.finished and (nearly_whole or (whole_inference and not run.trains)):
            return self._long_plan
        items = sum(step.items for step in run.steps[:count])
        return replace(known, items=items, longest=self._window)

    def _survey_from_outside(self, run: Run) -> None:
        """For a program that calls no PyTorch model, or too few times."""
        if run.finished:
            self._long_runs[ORIGINAL] = run
        self._plan = self._long_plan = Plan(steps=_WHOLE, source="recording")
        try:
            recorded = self._runner.record(ORIGINAL, self._plan, self._outside_seconds(run))
        except TrialFailed as failure:
            if not failure.timed_out:
                raise
            raise OpscopeError(
                "the program neither ended nor showed steps in the time that a trial has; "
                "raise --budget, or mark its steps with opscope.step()"
            ) from None
        self.profile = recorded.profile
        if recorded.run.source == "recording":
            self._long_runs[ORIGINAL] = recorded.run
        else:
            self._long_runs.setdefault(ORIGINAL, recorded.run)
            self._plan = self._long_plan = replace(self._plan, source="run")

    def _outside_seconds(self, run: Run) -> float:
        if run.finished:
            return _SLOWEST * run.seconds + _SHORTEST_TIMEOUT
        return max(_SHORTEST_TIMEOUT, self.budget * _OUTSIDE_RUN)

    def record(self) -> None:
        """For the findings. The survey is enough to go on without them."""
        if self.reference.survey:
            plan = replace(self._plan, steps=max(self._plan.steps, _RECORDED_STEPS))
            with contextlib.suppress(TrialFailed):
                self.profile = self._runner.record(ORIGINAL, plan, self.longest_run).profile

    def seconds(self, variant: Variant) -> float:
        """That its next run will take."""
        runs = self.runs[variant] or self.runs[ORIGINAL] or [self.reference]
        return min(run.seconds for run in runs)

    @property
    def longest_run(self) -> float:
        """Seconds, after which a run has hung."""
        return _SLOWEST * self.reference.seconds + _SHORTEST_TIMEOUT

    def measure(self, variant: Variant, timeout: float | None = None) -> Run:
        usual = _SLOWEST * max(self.seconds(variant), self.seconds(ORIGINAL)) + _SHORTEST_TIMEOUT
        run = self._run(variant, self._plan, timeout or usual)
        self.runs[variant].append(run)
        self.order.append(variant)
        return run

    def _run(self, variant: Variant, plan: Plan, timeout: float) -> Run:
        if plan.source == "recording":
            timeout = self._outside_seconds(self.reference)
            return self._runner.record(variant, plan, timeout, "--overhead", "1%").run
        return replace(self._runner.run(variant, plan, timeout), survey=self.reference.survey)

    def run_long(self, variant: Variant, timeout: float | None = None) -> Run:
        """As far as the survey went."""
        if variant not in self._long_runs:
            far_enough = (
                r for r in self.runs[variant] if r.finished or self._plan is self._long_plan
            )
            timeout = timeout or self.longest_run + self.seconds(variant)
            run = next(far_enough, None) or self._run(variant, self._long_plan, timeout)
            self._long_runs[variant] = run
        return self._long_runs[variant]

    def judge(self, before: Variant, after: Variant, run: Run, claimed: Fidelity) -> Verdict:
        def calmly(steps: int) -> tuple[Run, Run]:
            return self._calm(before, steps), self._calm(after, steps)

        runs = self.runs[before]
        return judge(Baseline(self._long_runs.get(before, runs[0]), runs[-1]), run, claimed, calmly)

    def _calm(self, variant: Variant, steps: int) -> Run:
        known = self._calm_runs.get(variant)
        if not known or (len(known.steps) < steps and not known.finished):
            plan = replace(self._plan, steps=max(_FEWEST_STEPS, steps), items=0, longest=0)
            known = self._run(variant, replace(plan, without_chance=True), self.longest_run)
            self._calm_runs[variant] = known
        return known

    def costs(self, variant: Variant, last: int | None = None) -> list[float]:
        """Nanoseconds an item. Recurring work that the timed runs don't reach is taken from a long
        run, and counts as unchanged until the variant has had one."""
        runs = self.runs[variant][-last if last else 0 :]
        far = timing.cost(self._long_runs.get(variant, self.reference)).recurring
        reached = self._reaches_event or self._plan is self._long_plan
        return [cost.total if reached else cost.usual + far for cost in map(timing.cost, runs)]

    def step_ns(self, variant: Variant, last: int | None = None) -> int:
        """For the work of one of the unmodified program's steps."""
        reference = self.reference
        items = reference.items / len(reference.steps) if reference.survey else 1
        return round(geometric_mean(self.costs(variant, last)) * items)

    def gain(
        self, before: Variant, after: Variant, last: int | None, confidence: float = 0.95
    ) -> timing.Gain:
        """By the `last` runs of each, since a machine's speed drifts."""
        repeats = [self.costs(variant) for variant in list(self.runs)]
        return timing.gain(self.costs(before, last), self.costs(after, last), repeats, confidence)
