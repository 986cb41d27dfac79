"""`opscope tune`, as a user runs it."""

import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest
from support import OPSCOPE, cli
from tuned import TRAINING, replaced, tune_json, write_patch

# Collecting a million objects takes far longer than the step, on any machine.
COLLECTING = replaced(
    TRAINING,
    *("import time\n", "import gc\n"),
    *("time.sleep(0.02)", "gc.collect()"),
    *("range(3)", "range(2)"),
)
# Not PyTorch, and with no steps.
PLAIN = "import time\ntime.sleep(0.4)\nprint('loss', 0.25)\n"


def test_from_a_slow_run_to_an_applied_patch(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(COLLECTING)
    (tmp_path / "train.patch").write_text("an earlier one")
    result = tune_json(tmp_path, "--budget", "20s", "--only", "no-cleanup,kv-cache", "train.py")

    kept, untried = result["trials"]
    assert (kept["outcome"], kept["fidelity"]) == ("kept", "identical")
    assert kept["places"] == ["train.py:17"]
    assert (untried["remedy"], untried["outcome"]) == ("kv-cache", "not-tried")
    assert 2 < result["interval"][0] < result["speedup"] < result["interval"][1]
    assert result["speedup"] == pytest.approx(result["before_ns"] / result["after_ns"], rel=0.01)
    assert script.read_text() == COLLECTING
    assert (tmp_path / "train.patch").read_text() == "an earlier one"
    assert (tmp_path / "train-2.patch").read_text() == result["patch"]
    subprocess.run("patch -p1 < train-2.patch", shell=True, cwd=tmp_path, check=True)
    assert script.read_text() == replaced(COLLECTING, "        gc.collect()\n", "")


def test_ctrl_c_gives_the_best_so_far_and_leaves_no_process(tmp_path):
    (tmp_path / "train.py").write_text(COLLECTING)
    command = [*OPSCOPE, "tune", "--apply", "--only", "no-cleanup", "train.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background jobs inherit an ignored SIGINT.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=heeding, **pipes) as tune:
        assert any("Confirming" in line for line in tune.stderr)
        while len(trial := psutil.Process(tune.pid).children(recursive=True)) < 2:
            pass
        tune.send_signal(signal.SIGINT)
        shown = tune.stdout.read()
    assert tune.returncode == 130
    assert "Apply with: patch -p1 < train.patch" in shown and "have not confirmed" in shown
    assert "can't prove convergence" in " ".join(shown.split())
    assert (tmp_path / "train.py").read_text() == COLLECTING
    assert not any(process.is_running() for process in trial)


def test_try_applies_a_faster_patch_to_a_module_of_another_framework(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(PLAIN)
    write_patch(script, "0.4", "0.0")
    result = tune_json(tmp_path, "--try", "mine.patch", "--apply", "-m", "job")
    assert (result["unit"], result["applied"]) == ("run", True)
    assert "Only PyTorch programs are edited" in result["warnings"][0]
    assert script.read_text() == replaced(PLAIN, "0.4", "0.0")


@pytest.mark.parametrize(
    ("edit", "outcome", "why"),
    [
        (("0.4", "0.0", "0.25", "0.5"), "wrong-results", "it prints loss 0.5, not 0.25"),
        (("0.4", "0.6"), "no-gain", "same results"),
        (("0.4", "1 / 0"), "failed", "ZeroDivisionError: division by zero"),
        (("time.sleep(0.4)", "__import__('os').abort()"), "failed", "killed by SIGABRT"),
    ],
)
def test_try_refuses(tmp_path, edit, outcome, why):
    script = tmp_path / "job.py"
    script.write_text(PLAIN)
    write_patch(script, *edit)
    result = tune_json(tmp_path, "--try", "mine.patch", "--apply", "job.py", code=1)
    assert [(each["outcome"], each["why"]) for each in result["trials"]] == [(outcome, why)]
    assert (result["patch"], result["speedup"], script.read_text()) == (None, 1.0, PLAIN)


def test_apply_refuses_a_file_that_changed_meanwhile(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(PLAIN)
    write_patch(script, "0.4", "0.0")
    command = [*OPSCOPE, "tune", "--try", "mine.patch", "--apply", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as tune:
        assert any("Checking the results" in line for line in tune.stderr)
        script.write_text(PLAIN + "# mine\n")
        assert "not applied: job.py changed during the trials" in tune.stderr.read()
    assert (tune.returncode, script.read_text()) == (2, PLAIN + "# mine\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--budget", "5"], "not a time, such as 90s"),
        (["--only", "magic"], "no remedy is called 'magic'"),
        (["--patch", "job.py"], "is not a patch, and would be lost"),
        (["-o", "job.py"], "would be lost"),
        (["--try", "job.py"], "not a unified diff"),
        (["--try", "absent.patch"], "No such file"),
        ([], "failed before any edit, so nothing was tried: KeyError: 'data'"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, arguments, cause):
    (tmp_path / "job.py").write_text("{}['data']\n")
    done = cli("tune", *arguments, "--", sys.executable, "job.py", cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["job.py"]
