"""Keep windows from leaving the program's heap larger than they found it.

A profiler's small records land in the holes that freed tensors leave, so the next step's tensors
no longer fit there and the heap grows, by megabytes a step. `malloc` keeps those pages after the
records are gone, unless it is told to return them.
"""

import ctypes

from ..resident import resident_bytes

SLACK_BYTES = 16 << 20
_NS_PER_BYTE = 0.5  # to fault in again what was returned
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


class Footprint:
    def __init__(self) -> None:
        self._ceiling = 0
        # Until a whole step has run, the program may be short of pages that it needs itself.
        self._refilling = True

    def window_opened(self) -> None:
        if self._refilling:
            self._ceiling = resident_bytes() + SLACK_BYTES

    def outgrown_after_step(self) -> bool:
        resident = resident_bytes()
        if self._refilling:
            self._ceiling, self._refilling = resident + SLACK_BYTES, False
        return resident > self._ceiling

    def window_closed(self) -> int:
        """Returns the nanoseconds that this will cost the program later."""
        before = resident_bytes()
        if before <= self._ceiling:
            return 0
        self._refilling = True
        if _trim:
            _trim(0)
        return int(max(0, before - resident_bytes()) * _NS_PER_BYTE)
