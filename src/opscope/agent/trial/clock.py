"""Times steps on the host, or on the GPU where the program uses one."""

from __future__ import annotations

from typing import Any

from ..real import time

now = time.perf_counter_ns


class Clock:
    """A GPU's events are stamped when its queue reaches them. So they give the slower of host and
    device, without the wait that would stop the host from running ahead."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda

    def mark(self) -> tuple[int, Any]:
        cuda, event = self._cuda, None
        if cuda._initialized and not cuda.is_current_stream_capturing():
            event = cuda.Event(enable_timing=True)
            event.record()
        return now(), event

    def between(self, start: tuple[int, Any], end: tuple[int, Any], own_ns: int) -> int:
        """`own_ns` is what watching took on the host, which a busy GPU hides."""
        host_ns = end[0] - start[0]
        if start[1] is None or end[1] is None:
            return max(1, host_ns - own_ns)
        end[1].synchronize()
        device_ns = round(start[1].elapsed_time(end[1]) * 1e6)
        return max(1, device_ns if device_ns > host_ns + own_ns else device_ns - own_ns)
