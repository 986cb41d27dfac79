"""Runs one trial where it can't change the user's files, and ends every process that it starts.

This is a script, which needs only the standard library. Its argument is a JSON file that
`runner.py` writes. It ends the trial when its standard input closes, so also if opscope is killed.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

NOT_ISOLATED = 125
_NEW_MOUNTS, _NEW_NAME, _NEW_USER, _NEW_NETWORK = 0x20000, 0x4000000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC if sys.platform == "linux" else 0
_SET_SUBREAPER, _NO_NEW_PRIVILEGES, _SET_INTERFACE_FLAGS = 36, 38, 0x8914
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
_SYSTEM = ("/proc", "/sys", "/dev")
_LARGEST_COPY = 1 << 20

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    _checked(_libc.mount(*names, ctypes.c_ulong(flags), os.fsencode(options)))


def _enter_namespaces(network: bool) -> bool:
    """Returns whether that took a user namespace."""
    wanted = _NEW_MOUNTS if network else _NEW_MOUNTS | _NEW_NETWORK | _NEW_NAME
    user, group = os.geteuid(), os.getegid()
    if unprivileged := _libc.unshare(wanted) < 0:
        _checked(_libc.unshare(wanted | _NEW_USER))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    if not network:
        socket.sethostname("localhost")  # ranks look their own host up
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))
    return bool(unprivileged)


class _Overlays:
    """Builds a root that reads as the real one, and sends all writes to a scratch folder."""

    def __init__(self, scratch: str, unprivileged: bool, wanted: list[str]) -> None:
        self.root, self._scratch, self._wanted = f"{scratch}/root", scratch, wanted
        self._option = "userxattr" if unprivileged else "redirect_dir=on"
        self._unprivileged, self._count = unprivileged, 0
        lines = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
        self._mounts = sorted(
            {re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), line.split()[4]) for line in lines}
        )

    def mirror(self, path: str) -> None:
        target = self.root + path
        inner = [m for m in self._mounts if m.startswith(path.rstrip("/") + "/") and m != path]
        if path in _SYSTEM:
            _mount(path, target, flags=_BIND | _RECURSIVE)
        elif not os.path.isdir(path):
            self._mirror_file(path, target)
        # Without privileges, a folder that holds other mounts can't be a layer.
        elif path == "/" or (inner and self._unprivileged):
            os.chmod(target, os.stat(path).st_mode | 0o700)
            for entry in os.scandir(path):
                with contextlib.suppress(OSError):  # what can't be mirrored is missing, and so safe
                    self._mirror_entry(entry)
        else:
            try:
                self.overlay(path, self._scratch)
            except OSError:
                self._read_only(path, target)
            for mount in inner:
                if not any(mount.startswith(f"{other}/") for other in inner):
                    with contextlib.suppress(OSError):
                        self.mirror(mount)

    def overlay(self, path: str, scratch: str) -> None:
        self._count += 1
        upper, work = (f"{scratch}/{name}{self._count}" for name in ("upper", "work"))
        os.mkdir(work)
        os.mkdir(upper)
        # Without privileges, folders that others own can't be copied up on the way to the user's.
        for wanted in [path, *self._wanted]:
            if os.path.commonpath([path, wanted]) == path and os.path.isdir(wanted):
                os.makedirs(upper + wanted[len(path) :], exist_ok=True)
        os.chmod(upper, os.stat(path).st_mode | 0o700)
        lower, upper, work = (re.sub(r"[\\,:]", r"\\\g<0>", name) for name in (path, upper, work))
        layers = f"lowerdir={lower},upperdir={upper},workdir={work}"
        _mount("overlay", self.root + path, "overlay", options=f"{layers},{self._option}")

    def _mirror_entry(self, entry: os.DirEntry[str]) -> None:
        target = self.root + entry.path
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), target)
            return
        os.mkdir(target) if entry.is_dir() else Path(target).touch()
        self.mirror(entry.path)

    def _mirror_file(self, path: str, target: str) -> None:
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_COPY:
            shutil.copy2(path, target)
        else:
            self._read_only(path, target)

    def _read_only(self, path: str, target: str) -> None:
        _mount(path, target, flags=_BIND)
        kept = os.statvfs(path).f_flag & _KEPT_FLAGS
        try:
            _mount("none", target, flags=_BIND | _REMOUNT | _READ_ONLY | kept)
        except OSError:
            _libc.umount2(os.fsencode(target), 2)
            raise


def _enter_overlay(job: dict[str, Any]) -> None:
    unprivileged = _enter_namespaces(job["network"])
    scratch = job["scratch"]
    wanted = [job["folder"], os.path.realpath(os.path.expanduser("~")), *job["shared"]]
    wanted += job["written_in"]
    overlays = _Overlays(scratch, unprivileged, wanted)
    memory = f"{scratch}/memory"
    os.mkdir(memory)
    if job["isolation"] == "overlay-in-memory":  # an overlay can't keep its changes on another
        _mount("tmpfs", memory, "tmpfs")
        overlays = _Overlays(memory, unprivileged, wanted)
    os.mkdir(overlays.root)
    overlays.mirror("/")
    if os.path.isdir("/dev/shm"):
        shared_memory = f"{scratch}/shm"
        os.mkdir(shared_memory)
        _mount("tmpfs", shared_memory, "tmpfs")
        overlays.overlay("/dev/shm", shared_memory)
    for folder in job["shared"]:
        _mount(folder, overlays.root + folder, flags=_BIND)
    os.chroot(overlays.root)
    os.chdir(job["folder"])


def landlock_version() -> int:
    return max(0, int(_libc.syscall(_LANDLOCK_CREATE, None, ctypes.c_size_t(0), 1)))


def _forbid_writes(allowed: list[str]) -> None:
    # Bit 1 is writing, 4 to 12 are removing and making, 13 is moving, and 14 is truncating.
    rights = 0b1111111110010 | [0, 0, 1 << 13, 3 << 13][min(landlock_version(), 3)]
    attributes = struct.pack("Q", rights)
    rules = _checked(_libc.syscall(_LANDLOCK_CREATE, attributes, ctypes.c_size_t(8), 0))
    for folder in allowed:
        rule = struct.pack("=Qi", rights, os.open(folder, os.O_PATH))
        _checked(_libc.syscall(_LANDLOCK_ADD, rules, 1, rule, 0))
    _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_libc.syscall(_LANDLOCK_RESTRICT, rules, 0))


def _isolate(job: dict[str, Any]) -> None:
    if job["isolation"].startswith("overlay"):
        _enter_overlay(job)
    else:
        if job["isolation"] == "guarded-copy":
            _forbid_writes(job["writable"])
        os.chdir(job["folder"])
    for path, text in job["files"].items():
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)  # in a copy it may be a link to the real one
        if text is not None:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            Path(path).write_bytes(text.encode("latin-1"))


def _end_descendants() -> None:
    """Orphans become our children, however they detached themselves."""
    while True:
        for process in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
                if int(status[1]) == os.getpid():
                    os.kill(int(process), signal.SIGKILL)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        time.sleep(0.01)


def main() -> int:
    job = json.loads(Path(sys.argv[1]).read_text())
    try:
        _isolate(job)
        _libc.prctl(_SET_SUBREAPER, ctypes.c_ulong(1))
        with contextlib.suppress(OSError):  # if memory runs out, a trial should be the one to go
            Path("/proc/self/oom_score_adj").write_text("1000")
        child = subprocess.Popen(job["command"], env=job["environment"], stdin=subprocess.DEVNULL)
    except OSError as error:
        print(error, file=sys.stderr)
        return NOT_ISOLATED
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("0")
    while child.poll() is None:
        if select.select([0], [], [], 0.05)[0]:
            if not os.read(0, 1):
                break
            child.terminate()  # a recording is asked to end, so that it packs its capture
    code = child.poll() or 0
    _end_descendants()
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    sys.exit(main())
