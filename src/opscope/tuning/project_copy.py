"""A cheap copy of the project, for systems that allow no overlay.

It stands at the same path under another root, where all else is a link, so relative paths hold.
"""

import os
import shutil
from collections import deque
from collections.abc import Iterable
from pathlib import Path

_LARGEST_FILE = 4 << 20
_MOST_BYTES = 256 << 20
_MOST_ENTRIES = 5_000
_CROWDED = 500  # entries in one folder: a dataset


def copy_project(root: Path, project: Path, needed: Iterable[Path]) -> None:
    """`needed` are files that must be real in the copy, in folders that are real too."""
    root.mkdir()
    _link_entries(root, Path("/"))
    for file in needed:
        _open_folder(root, file.parent)
        if file.is_file():
            _copy(root, file)
    _open_folder(root, project)
    pending, entries, size = deque([project]), 0, 0
    while pending and entries < _MOST_ENTRIES:
        for entry in _entries(pending.popleft()):
            entries += 1
            if entry.is_symlink() or not os.access(entry, os.R_OK):
                continue
            if entry.is_dir() and _is_worth_copying(entry):
                _open_folder(root, entry)
                pending.append(entry)
            elif entry.is_file() and entry.stat().st_size <= min(_LARGEST_FILE, _MOST_BYTES - size):
                size += entry.stat().st_size
                _copy(root, entry)


def within(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _is_worth_copying(folder: Path) -> bool:
    names = {entry.name for entry in _entries(folder)}
    return len(names) < _CROWDED and folder.name != ".git" and "pyvenv.cfg" not in names


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []


def _open_folder(root: Path, folder: Path) -> None:
    for part in [*reversed(folder.parents), folder]:
        copy = within(root, part)
        if copy.is_symlink() or not copy.exists():
            copy.unlink(missing_ok=True)
            copy.mkdir()
            _link_entries(root, part)


def _link_entries(root: Path, folder: Path) -> None:
    for entry in _entries(folder):
        within(root, entry).symlink_to(entry)


def _copy(root: Path, file: Path) -> None:
    copy = within(root, file)
    copy.unlink(missing_ok=True)
    shutil.copy2(file, copy)
