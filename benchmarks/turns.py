"""Runs commands in turns, so that a machine whose speed wanders treats them alike.

Only one runs at any moment, with all its processes and on all cores; the others are stopped. Each
is charged the time of its own turns.
"""

import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

TURN_SECONDS = 0.5
_LOOKS_PER_TURN = 10


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peaks of all its processes, added up
    first_megabytes: float  # of the first process alone


class _Job:
    def __init__(self, command: list[str], output: IO[bytes]) -> None:
        self._command, self._output = command, output
        started = time.perf_counter()
        self._process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
        self.signal(signal.SIGSTOP)
        self._seconds = time.perf_counter() - started
        self._ended = os.pidfd_open(self._process.pid)
        self._peaks = {self._process.pid: 0}

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    @property
    def cost(self) -> Cost:
        megabytes = [peak / 1024 for peak in self._peaks.values()]
        return Cost(self._seconds, sum(megabytes), megabytes[0])

    def signal(self, number: int) -> None:
        if self.running:
            os.killpg(self._process.pid, number)

    def take_turn(self) -> None:
        started = time.perf_counter()
        self.signal(signal.SIGCONT)
        for _ in range(_LOOKS_PER_TURN):
            if select.select([self._ended], [], [], TURN_SECONDS / _LOOKS_PER_TURN)[0]:
                break
            self._read_peaks()
        self.signal(signal.SIGSTOP)
        self._seconds += time.perf_counter() - started
        self._look()

    def _look(self) -> None:
        if self._process.poll() is None:
            for child in psutil.Process(self._process.pid).children(recursive=True):
                self._peaks.setdefault(child.pid, 0)
            self._read_peaks()
            return
        os.close(self._ended)
        if self._process.returncode:
            self._output.seek(0)
            sys.exit(f"{' '.join(self._command)} failed:\n{self._output.read().decode()[-2000:]}")

    def _read_peaks(self) -> None:
        for pid in self._peaks:
            with suppress(OSError):
                if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                    self._peaks[pid] = int(peak[1])


def in_turns(*commands: list[str]) -> list[Cost]:
    with ExitStack() as cleanup:
        jobs = []
        for command in commands:
            jobs.append(_Job(command, cleanup.enter_context(tempfile.TemporaryFile())))
            cleanup.callback(jobs[-1].signal, signal.SIGKILL)
        while running := [job for job in jobs if job.running]:
            for job in running:
                job.take_turn()
        return [job.cost for job in jobs]
