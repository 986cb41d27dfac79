"""Decode the windows that the framework adapters leave, outside the profiled program."""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from opscope.agent.frameworks.window import ACCOUNT
from opscope.capture import container
from opscope.capture.window_summary import RECORD_PREFIX

if TYPE_CHECKING:
    from opscope.recording.decoding.fold import Fold


class WindowDecoder:
    """Keeps one bounded summary per process and framework in `parts`."""

    def __init__(self, parts: Path) -> None:
        self._parts = parts
        self._windows = parts / "windows"
        self._folds: dict[tuple[str, str], Fold] = {}
        self._lock = threading.Lock()

    def poll(self) -> None:
        """Folds in the windows that have been finished, and deletes them."""
        with self._lock:
            with suppress(OSError):
                if not os.listdir(self._windows):  # as nearly always, and cheaper than a glob
                    return
            changed = set()
            for path in sorted(self._windows.glob(f"*/{ACCOUNT}")):
                if key := self._fold(path):
                    changed.add(key)
            for process in {process for process, _ in changed}:
                records = [
                    container.Record(process, RECORD_PREFIX + framework, fold.encode())
                    for (owner, framework), fold in self._folds.items()
                    if owner == process
                ]
                container.write(self._parts / f"{process}-windows.ops", records)

    def _fold(self, path: Path) -> tuple[str, str] | None:
        # Only now, so that a run with no windows never loads numpy.
        from opscope.recording.decoding.account import read_account
        from opscope.recording.decoding.fold import Fold
        from opscope.recording.decoding.window import decode

        account = read_account(path)
        # Launchers on several hosts may share the directory, and each keeps its own summaries.
        if account is None or not account.is_local():
            return None
        key = account.process, account.framework
        if key not in self._folds:
            self._folds[key] = Fold(account.framework, account.version)
        try:
            self._folds[key].add(account, *decode(account, path.parent))
        except Exception as error:  # a framework's file can hold anything; the rest still count
            self._folds[key].lose(f"{type(error).__name__}: {error}")
        shutil.rmtree(path.parent, ignore_errors=True)
        return key
