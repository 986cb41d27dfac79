"""What a run's work costs, and whether one set of runs is faster than another beyond chance."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import exp, log, sqrt
from statistics import NormalDist, fmean, median, variance
from typing import NamedTuple

from opscope.tuning.observed import Run, TrialStep

WARMUP_STEPS = 2
_CHUNKS = 7
# Before runs have been repeated, they are taken to scatter by this much, as if seen in two pairs.
_ASSUMED_SCATTER, _ASSUMED_DEGREES = 0.03, 2
LEAST_GAIN = 1.02  # not worth an edit


class Cost(NamedTuple):
    """Nanoseconds an item."""

    usual: float
    recurring: float  # what evaluations, checkpoints and epochs' starts add

    @property
    def total(self) -> float:
        return self.usual + self.recurring


class Gain(NamedTuple):
    speedup: float
    low: float
    high: float

    @property
    def is_real(self) -> bool:
        return self.low > 1 and self.speedup >= LEAST_GAIN


def is_recurring(step: TrialStep) -> bool:
    return step.evaluation or step.restarted or step.saved


def events(run: Run) -> list[int]:
    """The steps with recurring work. What comes with the first ones says nothing of its period."""
    return [i for i, step in enumerate(run.steps) if i >= WARMUP_STEPS and is_recurring(step)]


def cost(run: Run) -> Cost:
    steps = run.steps
    warmup = min(len(steps) // 3, max(WARMUP_STEPS, len(steps) // 10))
    kinds: dict[int, list[TrialStep]] = defaultdict(list)
    for step in steps[warmup:]:
        if not is_recurring(step):
            kinds[step.optimizer].append(step)
    kinds = kinds or {0: steps[warmup:]}
    items = {kind: sum(step.items for step in each) for kind, each in kinds.items()}
    usual = sum(_pace(kinds[kind]) * items[kind] for kind in kinds) / sum(items.values())

    if not (due := events(run)):
        return Cost(usual, 0.0)
    extras: dict[tuple[bool, ...], list[float]] = defaultdict(list)
    for step in (steps[index] for index in due):
        extras[step.evaluation, step.restarted, step.saved].append(step.ns - usual * step.items)
    extra = sum(len(each) * median(each) for each in extras.values())
    # Whole periods: the steps after the last event have not had theirs yet, unless it is overdue.
    overdue = len(steps) - due[-1] > due[-1] / len(due) + 1
    covered = sum(step.items for step in steps[1 : None if overdue else due[-1] + 1])
    return Cost(usual, max(0.0, extra) / covered)


def _pace(steps: Sequence[TrialStep]) -> float:
    """The median of chunks' means: a stall is left out, and work in every few steps is not."""
    size = max(1, len(steps) // _CHUNKS)
    size += size % 2 * (len(steps) > 5)  # two threads' steps end in pairs
    chunks = [steps[start : start + size] for start in range(0, len(steps) - size + 1, size)]
    return median(sum(s.ns for s in chunk) / sum(s.items for s in chunk) for chunk in chunks)


def startup_ns(run: Run) -> float:
    """What the first steps take beyond their share."""
    first, usual = run.steps[:3], cost(run).usual
    return max(0.0, sum(step.ns - usual * step.items for step in first))


def gain(
    before: Sequence[float],
    after: Sequence[float],
    repeats: Iterable[Sequence[float]],
    confidence: float = 0.95,
) -> Gain:
    """`repeats` are all the sets of runs so far, these two included. Chance is much the same for
    every edit, so together they say how far a run strays, and few runs of each are needed."""
    squares, degrees = _ASSUMED_SCATTER**2 * _ASSUMED_DEGREES, _ASSUMED_DEGREES
    for runs in repeats:
        if len(runs) > 1:
            squares += variance(map(log, runs)) * (len(runs) - 1)
            degrees += len(runs) - 1
    error = sqrt(squares / degrees * (1 / len(before) + 1 / len(after)))
    centre = fmean(map(log, before)) - fmean(map(log, after))
    margin = _student(confidence, degrees) * error
    return Gain(exp(centre), exp(centre - margin), exp(centre + margin))


def _student(confidence: float, degrees: int) -> float:
    """The two-sided quantile of Student's t, by its series in 1 / degrees."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))
