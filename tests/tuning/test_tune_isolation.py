"""Trials leave the user's files alone, and leave no process behind."""

import os
import sys
import uuid
from contextlib import chdir

import psutil
import pytest
from support import cli
from tuned import write_patch

from opscope.errors import OpscopeError
from opscope.tuning import session
from opscope.tuning.bench import ORIGINAL
from opscope.tuning.isolation import ISOLATIONS
from opscope.tuning.observed import Plan, TrialFailed

SAVING = """\
import os, pathlib, shutil, sys
import torch
from safetensors.torch import save_file

model = torch.nn.Linear(4, 1)
for step in range(8):
    model(torch.ones(2, 4)).sum().backward()
    for folder in map(pathlib.Path, sys.argv[1:]):
        torch.save(model.state_dict(), folder / "checkpoints/last.pt")
        save_file(model.state_dict(), folder / "checkpoints/model.safetensors")
        with open(folder / "train.log", "a") as log:
            log.write("step\\n")
        if step == 0:
            os.remove(folder / "checkpoints/old.pt")
            shutil.rmtree(folder / "checkpoints/step-1")
    assert open("train.log").read() == "before\\n" + "step\\n" * (step + 1)
"""
FILES = ["last.pt", "old.pt", "model.safetensors", "step-1/weights.pt", "../train.log"]
WHOLE = Plan(steps=10**9)


def folder_of_results(path):
    (path / "checkpoints/step-1").mkdir(parents=True)
    for name in FILES:
        (path / "checkpoints" / name).write_text("before\n")
    return path


def state(folder):
    paths = [folder, *folder.rglob("*")]
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}


def isolated(monkeypatch, isolation):
    monkeypatch.setenv("OPSCOPE_ISOLATION", isolation)
    try:
        with session.sandboxed(["true"], network=False):
            pass
    except OpscopeError:
        pytest.skip(f"this system allows no {isolation}")


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_saving_appending_and_deleting_leave_every_file_as_it_was(tmp_path, monkeypatch, isolation):
    isolated(monkeypatch, isolation)
    project, elsewhere = (folder_of_results(tmp_path / name) for name in ("project", "elsewhere"))
    (project / "train.py").write_text(SAVING)
    before = state(tmp_path)
    command = [sys.executable, "train.py", "."]
    with chdir(project), session.sandboxed([*command, str(elsewhere)], network=False) as runner:
        if isolation.startswith("overlay"):
            assert len(runner.run(ORIGINAL, WHOLE, 120).steps) == 8
        else:
            with pytest.raises(TrialFailed, match="PermissionError"):
                runner.run(ORIGINAL, WHOLE, 120)
            with session.sandboxed(command, network=False) as inside:
                assert len(inside.run(ORIGINAL, WHOLE, 120).steps) == 8
    assert state(tmp_path) == before


def test_the_whole_command_leaves_every_file_as_it_was(tmp_path):
    (folder_of_results(tmp_path) / "train.py").write_text(SAVING)
    before = state(tmp_path)
    done = cli("tune", "--only", "kv-cache", "train.py", ".", cwd=tmp_path)
    assert done.returncode == 0 and "nothing in this program calls for it" in done.stdout
    assert state(tmp_path) == before


def test_limits_are_said_before_the_first_trial(tmp_path):
    (tmp_path / "job.py").write_text("print('loss', 1)\n")
    write_patch(tmp_path / "job.py", "1", "2")
    done = cli(
        "tune", "--try", "mine.patch", "job.py", cwd=tmp_path, env={"OPSCOPE_ISOLATION": "copy"}
    )
    assert "other programs can still change files" in done.stderr.splitlines()[0]


def test_a_hung_trial_is_ended_with_the_daemons_that_it_started(tmp_path):
    mark = uuid.uuid4().hex
    daemon = f"setsid {sys.executable} -c 'import time; time.sleep(600)' {mark}"
    command = ["bash", "-c", f"({daemon} &); echo started >&2; sleep 600"]
    with (
        chdir(tmp_path),
        session.sandboxed(command, network=False) as runner,
        pytest.raises(TrialFailed, match="not done after") as failure,
    ):
        runner.run(ORIGINAL, WHOLE, 2)
    assert failure.value.output == "started"
    assert not any(
        mark in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])
    )


def test_trackers_are_off_and_the_network_is_another(tmp_path, monkeypatch):
    isolated(monkeypatch, "overlay-in-memory")
    monkeypatch.setenv("WANDB_MODE", "online")
    command = ["bash", "-c", "echo $WANDB_MODE; readlink /proc/self/ns/net"]
    with chdir(tmp_path), session.sandboxed(command, network=False) as runner:
        mode, network = runner.run(ORIGINAL, WHOLE, 60).printed.split()
    assert mode == "disabled" and network != os.readlink("/proc/self/ns/net")
