"""Keeps a trial from opening tracker runs, and from writing where no overlay protects the files."""

from __future__ import annotations

import os
import sys
from functools import wraps
from typing import Any

from ..imports import ImportWatcher
from ..real import getenv, posix

_WRITING = posix.O_WRONLY | posix.O_RDWR | posix.O_TRUNC | posix.O_CREAT
# Which arguments of each audit event are changed, and whether that follows a link.
_CHANGES = {
    **dict.fromkeys(("open", "os.truncate", "os.chmod", "os.chown", "os.utime"), ((0,), True)),
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree"), ((0,), False)),
    **dict.fromkeys(("os.symlink", "os.link"), ((1,), False)),
    "os.rename": ((0, 1), False),
}


def silence_trackers(imports: ImportWatcher) -> None:
    """Variables turn trackers off, but these arguments would outrank them."""

    def wandb() -> None:
        module: Any = sys.modules["wandb"]
        if init := getattr(module, "init", None):
            module.init = wraps(init)(lambda *a, **k: init(*a, **{**k, "mode": "disabled"}))

    def mlflow() -> None:
        module: Any = sys.modules["mlflow"]
        if set_uri := getattr(module, "set_tracking_uri", None):
            module.set_tracking_uri = lambda uri: set_uri(getenv("MLFLOW_TRACKING_URI"))

    imports.after("wandb", wandb)
    imports.after("mlflow", mlflow)


def announce_write(file: object) -> None:
    """For native code, which raises no audit event of its own."""
    if isinstance(file, (str, os.PathLike)):
        sys.audit("open", file, "w", posix.O_WRONLY | posix.O_TRUNC)


def refuse_writes_outside(folders: list[str]) -> None:
    """The first of them holds the copy of the project."""
    allowed = tuple(os.path.join(folder, "") for folder in folders)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _CHANGES or (event == "open" and not arguments[2] & _WRITING):
            return
        positions, follows = _CHANGES[event]
        for name in (arguments[position] for position in positions):
            if isinstance(name, int):
                continue
            folder, last = os.path.split(os.path.abspath(os.fsdecode(name)))
            path = os.path.join(os.path.realpath(folder), last)
            replaced = event == "open" and arguments[2] & posix.O_TRUNC
            if replaced and path.startswith(allowed[0]) and os.path.islink(path):
                posix.unlink(path)  # a large file of the project, which was linked and not copied
            path = os.path.realpath(path) if follows else path
            if not path.startswith(allowed) and not (event == "os.mkdir" and os.path.isdir(path)):
                raise PermissionError(13, "a trial may not write outside its copy", path)

    sys.addaudithook(audit)
