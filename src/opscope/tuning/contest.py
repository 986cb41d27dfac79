"""Alternates two variants until it is clear whether one is faster."""

from opscope.tuning.bench import Bench
from opscope.tuning.runner import Variant
from opscope.tuning.timing import LEAST_GAIN, Gain

_MOST_PAIRS = 5
_RECENT_RUNS = 2
_ENOUGH_PAIRS, _NARROW = 5, 1.2  # to confirm, if the interval's ends are this near
_CONFIDENCE = 0.9  # fresh runs have the last word
_CLEAR_AT_ONCE = 1.5  # the least of the interval; a busy neighbour can slow one run nearly so much
_WORTH_MORE_RUNS = 1.04


def settle(bench: Bench, champion: Variant, rival: Variant, reserve: float) -> Gain:
    """The rival has had one run. A gain that stays in doubt is not `is_real`."""
    # One lucky run of the champion must not be held against rival after rival.
    if champion not in bench.order[-_RECENT_RUNS:]:
        bench.measure(champion)
    gain = bench.gain(champion, rival, 2, _CONFIDENCE)
    if gain.low > _CLEAR_AT_ONCE:
        return gain
    for pairs in range(2, _MOST_PAIRS + 1):
        hopeless = gain.speedup < (_WORTH_MORE_RUNS if pairs > 2 else LEAST_GAIN)
        if hopeless or bench.left - reserve < bench.seconds(champion) + bench.seconds(rival):
            break
        bench.measure(champion)
        bench.measure(rival)
        gain = bench.gain(champion, rival, pairs, _CONFIDENCE)
        if gain.is_real:
            break
    return gain


def fresh_pairs(
    bench: Bench, before: Variant, after: Variant, pairs: range, reserve: float, confidence: float
) -> tuple[Gain, int]:
    """Runs that have had no say in choosing `after`, whose luck would flatter it. Each side goes
    first in turn. The fewest of `pairs` are run whatever the budget."""
    for count in range(1, pairs.stop):
        for variant in (before, after)[:: 1 if count % 2 else -1]:
            bench.measure(variant)
        gain = bench.gain(before, after, count, confidence)
        # Settling the patch comes before whatever the reserve is for.
        short = bench.left - reserve * gain.is_real < bench.seconds(before) + bench.seconds(after)
        settled = gain.high < LEAST_GAIN or (
            count >= _ENOUGH_PAIRS and gain.high < _NARROW * gain.low
        )
        if count >= pairs.start and (short or settled):
            break
    return gain, count
