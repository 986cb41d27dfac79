"""The process's memory, as the system counts it."""

import mmap


def resident_bytes() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as statm:
        return int(statm.read(200).split()[1]) * mmap.PAGESIZE
