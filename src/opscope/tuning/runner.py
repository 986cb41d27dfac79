"""Runs the program, edited or not, in a sandbox, and brings back what it did."""

import contextlib
import errno
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from opscope.errors import OpscopeError
from opscope.launch.agent_access import agent
from opscope.launch.settings import agent_environment
from opscope.readers import load
from opscope.tuning import results, sandbox
from opscope.tuning.isolation import ISOLATIONS, OFFLINE, Isolation, without_trackers
from opscope.tuning.observed import Plan, Recorded, Run, TrialFailed
from opscope.tuning.project_copy import copy_project, within

_POLL_SECONDS = 0.05
_PACKING_SECONDS = 60
_PATIENCE_SECONDS = 20  # for PyTorch to be imported
_NOT_COPIED_UP = re.compile(rf"\[Errno {errno.EOVERFLOW}\] [^']*'([^']+)'")
_CHOSEN_ISOLATION = "OPSCOPE_ISOLATION"


class Variant(Struct, frozen=True):
    """The program with some files replaced, or removed where None, and some variables set."""

    files: tuple[tuple[Path, bytes | None], ...] = ()
    environment: tuple[tuple[str, str], ...] = ()


class Runner:
    def __init__(self, command: Sequence[str], scratch: Path, network: bool) -> None:
        self._command, self._network = list(command), network
        self._scratch, self._folder = scratch, Path.cwd()
        self._caches = scratch / "caches"
        self._caches.mkdir()
        self._own_cache = os.path.realpath(agent("bridge_cache").cache_folder())
        named = (word.rpartition("=")[2] for word in command)
        self._written_in = {os.path.realpath(name) for name in named if os.path.isdir(name)}
        self.isolation = self._best_isolation()

    def run(self, variant: Variant, plan: Plan, timeout: float) -> Run:
        return self._attempt(variant, plan, timeout, None).run

    def record(self, variant: Variant, plan: Plan, timeout: float, *options: str) -> Recorded:
        """Under `opscope run`. A program that no plan can stop is ended at the timeout."""
        return self._attempt(variant, plan, timeout, options)

    def _best_isolation(self) -> Isolation:
        chosen = os.environ.get(_CHOSEN_ISOLATION)
        if chosen and chosen not in ISOLATIONS:
            raise OpscopeError(f"{_CHOSEN_ISOLATION} must be one of {', '.join(ISOLATIONS)}")
        for isolation in [each for each in ISOLATIONS if each == (chosen or each)]:
            self.isolation = isolation
            # Writing a file shows that the project's folder became an overlay, not read-only.
            probe = Variant(files=((self._folder / ".opscope-probe", b""),))
            with TemporaryDirectory(dir=self._scratch) as name:
                keeper = self._start(Path(name), ["true"], probe, Plan(steps=0))
                keeper.communicate()
                if keeper.returncode == 0:
                    return isolation
                cause = (Path(name) / "out/stderr").read_text().strip()
        raise OpscopeError(f"can't keep trials from your files on this system: {cause}")

    def _attempt(
        self, variant: Variant, plan: Plan, timeout: float, recording: Sequence[str] | None
    ) -> Recorded:
        """Without privileges, an overlay must be told of folders that lie in other users' folders
        before it can take writes there. Only a failure shows which the program writes in."""
        while True:
            try:
                return self._once(variant, plan, timeout, recording)
            except TrialFailed as failure:
                refused = _NOT_COPIED_UP.findall(failure.output)
                paths = [Path(os.path.realpath(self._folder / name)) for name in refused]
                folders = {str(next(filter(Path.is_dir, path.parents))) for path in paths}
                if folders <= self._written_in:
                    raise
                self._written_in |= folders

    def _once(
        self, variant: Variant, plan: Plan, timeout: float, recording: Sequence[str] | None
    ) -> Recorded:
        with TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name:
            folder, command = Path(name), self._command
            capture = folder / "out/run.opscope"
            if recording is not None:
                recorder = [sys.executable, "-m", "opscope", "run", "-q", "-o", str(capture)]
                command = [*recorder, *recording, "--", *command]
            began = time.monotonic()
            keeper = self._start(folder, command, variant, plan)
            try:
                patience = max(_PATIENCE_SECONDS, plan.longest) if plan.survey else timeout
                ending = _wait(keeper, folder / "out", began + timeout, began + patience)
                seconds = time.monotonic() - began
                if recording is not None and ending != "ended":
                    _ask_to_end(keeper)
            finally:
                keeper.communicate()
            profile = None
            if recording is not None:
                with contextlib.suppress(OpscopeError):
                    profile = load(capture)
            run = results.sent(folder, self._folder)
            if ending == "ended" and keeper.returncode:
                raise results.failure(keeper.returncode, folder / "out")
            if run is None:
                run = results.from_outside(profile, seconds, finished=ending == "ended")
            if not run.steps:
                why = f"not done after {seconds:.0f} s"
                raise TrialFailed(why, output=results.tail(folder / "out/stderr"), timed_out=True)
            run.printed, run.seconds = results.printed(folder / "out/stdout"), seconds
            return Recorded(run, profile)

    def _start(
        self, folder: Path, command: list[str], variant: Variant, plan: Plan
    ) -> subprocess.Popen[bytes]:
        out = folder / "out"
        out.mkdir()
        files, start_in = dict(variant.files), self._folder
        environment = {**os.environ, **self._settings(out, plan), **dict(variant.environment)}
        writable: tuple[str, ...] = ()
        if self.isolation.endswith("copy"):
            root = folder / "root"
            scripts = {
                w: Path(w).resolve() for w in command if w.endswith(".py") and os.path.isfile(w)
            }
            copy_project(root, start_in, [*scripts.values(), *files])
            command = [str(within(root, scripts[w])) if w in scripts else w for w in command]
            files = {within(root, path): text for path, text in files.items()}
            start_in = within(root, start_in)
            writable = (str(self._scratch), self._own_cache, "/dev", "/proc")
            (folder / "tmp").mkdir()
            environment |= {"TMPDIR": str(folder / "tmp"), "PWD": str(start_in)}
        plan = replace(plan, results=str(out), writable=writable)
        environment["OPSCOPE_TRIAL"] = msgspec.json.encode(plan).decode()
        job = {
            "isolation": self.isolation,
            "network": self._network,
            "scratch": str(folder),
            "shared": [str(out), str(self._caches), self._own_cache],
            "writable": writable,
            "written_in": list(self._written_in),
            "folder": str(start_in),
            "files": {str(p): None if t is None else t.decode("latin-1") for p, t in files.items()},
            "command": command,
            "environment": environment,
        }
        (folder / "job.json").write_text(json.dumps(job))
        with open(out / "stdout", "wb") as stdout, open(out / "stderr", "wb") as stderr:
            return subprocess.Popen(
                [sys.executable, "-I", "-S", sandbox.__file__, folder / "job.json"],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,  # Ctrl-C is for us
            )

    def _settings(self, out: Path, plan: Plan) -> dict[str, str]:
        settings = {
            "PYTHONPATH": agent_environment(os.environ)["PYTHONPATH"],
            "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),
            "TORCHINDUCTOR_CACHE_DIR": str(self._caches / "inductor"),
            "TRITON_CACHE_DIR": str(self._caches / "triton"),
            **without_trackers(out),
            **({} if self._network else OFFLINE),
        }
        if plan.without_chance:
            settings["TORCHDYNAMO_DISABLE"] = "1"
        if plan.source in ("recording", "run"):
            settings["PYTHONUNBUFFERED"] = "1"  # it is ended from outside
        return settings


def _wait(keeper: subprocess.Popen[bytes], out: Path, deadline: float, torch_due: float) -> str:
    while keeper.poll() is None:
        if any(out.glob("*.stopped")):
            return "stopped"
        if time.monotonic() > (deadline if (out / "torch").exists() else min(deadline, torch_due)):
            return "timed out"
        time.sleep(_POLL_SECONDS)
    return "ended"


def _ask_to_end(keeper: subprocess.Popen[bytes]) -> None:
    assert keeper.stdin
    with contextlib.suppress(subprocess.TimeoutExpired, BrokenPipeError):
        os.write(keeper.stdin.fileno(), b".")
        keeper.wait(_PACKING_SECONDS)
