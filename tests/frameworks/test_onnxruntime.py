import pytest
from frameworks.harness import EXAMPLES, OWN_PROFILER, Environment, own_counts

EXAMPLE = EXAMPLES / "onnxruntime_cnn.py"
SERVING = f"""
    import os, runpy, numpy as np, onnxruntime
    model = runpy.run_path({str(EXAMPLE)!r})["network"](np.random.default_rng(0))
    feed = {{"images": np.ones((1, 3, 32, 32), "f4")}}
"""


@pytest.fixture(scope="module")
def onnxruntime(tmp_path_factory):
    return Environment.of("onnxruntime", tmp_path_factory)


def test_example(onnxruntime):
    recording, bare = onnxruntime.record(EXAMPLE), onnxruntime.bare(EXAMPLE)
    assert (recording.stdout, recording.stderr) == (bare.stdout, bare.stderr)
    profile = recording.profile
    assert (profile.run.framework, profile.steps.count) == ("onnxruntime", 30)
    _, own = own_counts(onnxruntime.bare(OWN_PROFILER, "onnxruntime", EXAMPLE).stdout)
    assert recording.calls() == own
    assert recording.calls_per_step("Softmax") == {1}
    assert recording.modules("Softmax") == {"head"}
    assert not list(onnxruntime.directory.glob("*.json"))


def test_gives_way_to_the_programs_profiler(onnxruntime):
    recording = onnxruntime.record(OWN_PROFILER, "onnxruntime", EXAMPLE)
    assert own_counts(recording.stdout)[1]["Softmax"] == recording.profile.steps.count == 30
    assert recording.warns("profiler itself")


def test_a_long_run_says_which_part_was_recorded(onnxruntime):
    recording = onnxruntime.record(EXAMPLE, "--steps", 2_000, "--batch", 1)
    recorded = recording.row("Softmax").calls
    assert recording.profile.steps.count == 2_000
    assert recording.profile.coverage == recorded / 2_000 < 0.5
    assert recording.warns(f"in {recorded} of 2,000 steps")
    assert recording.warns("only the first runs")


def test_shared_options_two_sessions_and_a_fork(onnxruntime):
    script = onnxruntime.script(f"""{SERVING}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    first, second = (onnxruntime.InferenceSession(model, options) for _ in range(2))
    assert not options.enable_profiling
    if not os.fork():
        first.run(None, feed)
        os._exit(0)
    assert os.wait()[1] == 0
    for _ in range(10):
        first.run(None, feed), second.run(None, feed)
    del second
    assert first.end_profiling() == ""
    """)
    recording = onnxruntime.record(script)
    assert recording.profile.steps.count == 10
    assert recording.row("Softmax").calls == 20


@pytest.mark.parametrize(
    "pool",
    [
        "options.intra_op_num_threads = 2",
        "onnxruntime.set_global_thread_pool_sizes(2, 1); options.use_per_session_threads = False",
    ],
    ids=["own", "global"],
)
def test_the_thread_pools_notes_do_not_pile_up(onnxruntime, pool):
    # They all turn up in the first op that the thread next profiles.
    script = onnxruntime.script(f"""{SERVING}
    import json, time
    options = onnxruntime.SessionOptions()
    {pool}
    session = onnxruntime.InferenceSession(model, options)
    for _ in range(5_000):
        session.run(None, feed)
    time.sleep(3.1)
    session.run(None, feed)
    options.enable_profiling = True
    session = onnxruntime.InferenceSession(model, options)
    session.run(None, feed)
    with open(session.end_profiling()) as file:
        ops = [event["args"] for event in json.load(file) if event["cat"] == "Node"]
    os.unlink(file.name)
    print(sum(len(op["thread_scheduling_stats"]["main_thread"]["block_size"]) for op in ops))
    """)
    recording = onnxruntime.record(script)
    assert int(recording.stdout) == int(onnxruntime.bare(script).stdout) > 0
    assert recording.stderr == ""
    assert recording.profile.steps.count in (5_001, 5_002)
    assert "Neg" not in recording.calls()
