"""How far figures may differ, as shares of their size."""

from collections.abc import Sequence
from math import inf, isnan
from typing import NamedTuple

import numpy as np


class Tolerance(NamedTuple):
    loss: float
    output: float
    update: float  # Adam moves a weight by its gradient's sign, which rounding can flip


FINE = Tolerance(loss=1e-3, output=1e-3, update=0.1)
COARSE = Tolerance(loss=0.03, output=0.08, update=0.7)
OWN_NOISE = 4  # times what two runs of the unmodified program differ by


class Agreement(NamedTuple):
    what: str
    worst: float = 0.0
    early: float = 0.0  # before training has had time to magnify it
    fault: str | None = None
    step: int = 0  # of the fault


def distance(expected: Sequence[float], found: Sequence[float]) -> float:
    """Relative to the size of `expected`. Infinities and NaNs must be in the same places."""
    a, b = np.array(expected, float), np.array(found, float)
    if a.shape != b.shape:
        return inf
    differing = ~((a == b) | (np.isnan(a) & np.isnan(b)))
    if not differing.any():
        return 0.0
    with np.errstate(all="ignore"):
        share = np.linalg.norm(a[differing] - b[differing]) / np.linalg.norm(a[np.isfinite(a)])
    return inf if isnan(share) else float(share)
