"""Checks that both programs do the same work, which neither rounding nor chance can change."""

from math import isclose

from opscope.tuning.observed import Run, TrialStep
from opscope.units import count, number

_DROPPED_TOLERANCE = 0.02


def fault(reference: Run, run: Run) -> str | None:
    if run.source != reference.source:
        return "it no longer takes the same kind of step"
    if reference.source in ("recording", "run"):
        return None
    sizes = reference.dataset_size, run.dataset_size
    if reference.trains and None not in sizes and sizes[0] != sizes[1]:
        return f"an epoch has {count(sizes[1])} items, not {count(sizes[0])}"
    if run.finished and run.items < reference.items:
        at_least = "" if reference.finished else "at least "
        return f"it ends after {count(run.items)} items, not {at_least}{count(reference.items)}"
    if not reference.trains:
        return None
    if run.weight_count != reference.weight_count:
        return f"it trains {count(run.weight_count)} weights, not {count(reference.weight_count)}"
    if run.weight_bytes < min(4, reference.weight_bytes):
        return "it keeps trained weights in 16 bits, where small updates are lost"
    for index, (expected, found) in enumerate(zip(reference.steps, run.steps, strict=False)):
        if difference := _step_fault(expected, found):
            return f"step {index + 1} {difference}"
    return None


def _step_fault(expected: TrialStep, found: TrialStep) -> str | None:
    if found.items != expected.items:
        return f"trains on {count(found.items)} items, not {count(expected.items)}"
    if found.evaluated != expected.evaluated:
        sizes = count(found.evaluated), count(expected.evaluated)
        return "runs {} items in evaluation mode, not {}".format(*sizes)
    rates = sorted(set(found.rates)), sorted(set(expected.rates))
    for new, old in zip(*rates, strict=False):
        if not isclose(new, old, rel_tol=1e-5):
            return f"has a learning rate of {new:.3g}, not {old:.3g}"
    if expected.look and found.look and expected.look.dropout and found.look.dropout == 0:
        return "has dropout off"
    return None


def dropout_fault(calm: Run, edited: Run) -> str | None:
    """For runs without chance, which count what dropout would have zeroed."""
    for index, (expected, found) in enumerate(zip(calm.steps, edited.steps, strict=False)):
        if not (expected.look and found.look):
            continue
        old, new = expected.dropped or 0, found.dropped or 0
        if expected.look.input_size == found.look.input_size:
            alike = isclose(old, new, rel_tol=_DROPPED_TOLERANCE)
        else:
            rates = expected.look.dropout or 0, found.look.dropout or 0
            alike = bool(old) == bool(new) and isclose(*rates)
        if not alike:
            return (
                f"step {index + 1} drops out {number(round(new))} values, not {number(round(old))}"
            )
    return None
