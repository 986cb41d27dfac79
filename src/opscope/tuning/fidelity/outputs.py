"""Compares what a model gives for each item, however the items are batched, padded and ordered."""

from collections.abc import Sequence
from math import inf

import numpy as np

from opscope.tuning.fidelity.tolerance import OWN_NOISE, Agreement, Tolerance, distance
from opscope.tuning.observed import Rows, Run
from opscope.units import percent

# The shape of an item's output, and values from its two ends.
Item = tuple[list[int], list[list[float]]]


def compare(reference: Run, twin: Run, run: Run, tolerance: Tolerance) -> Agreement:
    expected, again, found = (
        [rows for step in each.steps for rows in step.outputs] for each in (reference, twin, run)
    )
    if not (expected and found):
        return Agreement("outputs", inf, inf, "the model returns no tensors to compare")
    allowed = max(tolerance.output, OWN_NOISE * gap_in_order(expected, again))
    gap = gap_in_order(expected, found)
    if gap > allowed and any(a.shape != b.shape for a, b in zip(expected, found, strict=False)):
        # The side that stopped first has seen only some of the other's items.
        fewer, more = sorted((_items(expected), _items(found)), key=len)
        gap = min(gap, _gap_in_any_order(fewer, more))
    fault = f"the model's outputs differ by {percent(min(gap, 99))}" if gap > allowed else None
    return Agreement("outputs", gap, gap, fault)


def gap_in_order(expected: Sequence[Rows], found: Sequence[Rows]) -> float:
    """Relative to the usual item, since a single value may be near zero."""
    pairs = list(zip(_items(expected), _items(found), strict=False))
    if not pairs:
        return 0.0
    usual = _usual_size([old for old, _ in pairs])
    worst = 0.0
    for (old_shape, old), (new_shape, new) in pairs:
        gaps = [distance([*a, usual], [*b, usual]) for a, b in zip(old, new, strict=True)]
        worst = max(worst, max(gaps) if old_shape == new_shape else min(gaps))
    return worst


def _gap_in_any_order(fewer: list[Item], more: list[Item]) -> float:
    usual, worst = _usual_size(more), 0.0
    by_length = {
        length: np.nan_to_num([ends for _, ends in more if len(ends[0]) == length])
        for length in {len(ends[0]) for _, ends in more}
    }
    for _, ends in fewer:
        if len(ends[0]) not in by_length:
            return inf
        others = by_length[len(ends[0])]
        gaps = np.linalg.norm(others - np.nan_to_num(ends), axis=2)
        worst = max(worst, float(gaps.min()) / (usual or 1))
    return worst


def _usual_size(items: list[Item]) -> float:
    values = (np.nan_to_num(ends[0], posinf=0, neginf=0) for _, ends in items)
    return float(np.median([np.linalg.norm(each) for each in values]))


def _items(outputs: Sequence[Rows]) -> list[Item]:
    return [(rows.shape[1:], ends) for rows in outputs for ends in rows.values]
