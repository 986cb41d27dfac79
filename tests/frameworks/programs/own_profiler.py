"""Run a script under its framework's public profiler, and print how often each op ran.

Usage: own_profiler.py FRAMEWORK SCRIPT [ARGUMENT ...]
"""

import json
import os
import re
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path


def dump_compiled_programs(directory):
    os.environ["XLA_FLAGS"] = f"--xla_dump_to={directory / 'xla'} --xla_dump_hlo_as_text"


def instruction_sources(directory):
    """The op that XLA's own listing names for each instruction, by module and instruction."""
    sources = {}
    for path in (directory / "xla").glob("*after_optimizations.txt"):
        text = path.read_text()
        module = re.match(r"HloModule ([^\s,]+)", text)[1]
        for name, rest in re.findall(r"^ +(?:ROOT )?%?(\S+) = (.*)", text, re.MULTILINE):
            scope = re.search(r'op_name="[^"]*/([^"/]+)"', rest)
            sources[module, name] = scope[1] if scope else name.partition(".")[0]
    return sources


def paddle_ops(run, directory):
    import paddle

    with paddle.profiler.Profiler(on_trace_ready=lambda _: None) as profiler:
        run()
    pending = list(profiler.profiler_result.get_data().values())
    for node in pending:
        pending += node.children_node
        if node.type == paddle.profiler.TracerEventType.Operator:
            yield node.name


def tensorflow_ops(run, directory):
    dump_compiled_programs(directory)
    import tensorflow as tf
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    with tf.profiler.experimental.Profile(str(directory)):
        run()
    (path,) = directory.rglob("*.xplane.pb")
    sources = instruction_sources(directory)
    for plane in xplane_pb2.XSpace.FromString(path.read_bytes()).planes:
        for event in (event for line in plane.lines for event in line.events):
            kind = plane.event_metadata[event.metadata_id]
            names = plane.stat_metadata
            stats = {
                names[stat.metadata_id].name: stat.str_value or names[stat.ref_value].name
                for stat in event.stats
            }
            if "__inference_" in kind.name and "/" not in kind.name and "hlo_op" not in stats:
                continue  # the call of a whole function
            if "hlo_op" in stats:
                yield "xla " + sources[stats["hlo_module"], stats["hlo_op"]]
            elif kind.name.startswith("EagerLocalExecute: "):
                yield "eager " + kind.name.partition(": ")[2]
            elif kind.display_name and kind.name.endswith(":" + kind.display_name):
                yield kind.display_name


def jax_ops(run, directory):
    dump_compiled_programs(directory)
    import jax

    with jax.profiler.trace(directory):
        run()
    (path,) = directory.rglob("*.xplane.pb")
    sources = instruction_sources(directory)
    for plane in jax.profiler.ProfileData.from_file(str(path)).planes:
        for event in (event for line in plane.lines for event in line.events):
            stats = dict(event.stats)
            if "hlo_op" in stats:
                yield sources[stats["hlo_module"], stats["hlo_op"]]


def mxnet_ops(run, directory):
    import mxnet as mx

    path = directory / "trace.json"
    # Without the statistics, MXNet merges runs of ops into one event.
    mx.profiler.set_config(
        filename=str(path), profile_api=False, profile_memory=False, aggregate_stats=True
    )
    mx.profiler.set_state("run")
    run()
    mx.nd.waitall()
    mx.profiler.set_state("stop")
    mx.profiler.dump()
    events = json.loads(path.read_text())["traceEvents"]
    return [event["name"] for event in events if event["ph"] == "B"]


def onnxruntime_ops(run, directory):
    import onnxruntime

    sessions = []
    original = onnxruntime.InferenceSession

    def profiled(model, **named):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(directory / "trace")
        sessions.append(original(model, options, **named))
        return sessions[-1]

    onnxruntime.InferenceSession = profiled
    run()
    events = json.loads(Path(sessions[0].end_profiling()).read_text())
    return [event["args"]["op_name"] for event in events if event["cat"] == "Node"]


def main():
    framework, *sys.argv = sys.argv[1:]
    ops = globals()[f"{framework}_ops"]
    with tempfile.TemporaryDirectory() as directory:
        names = ops(lambda: runpy.run_path(sys.argv[0], run_name="__main__"), Path(directory))
        counts = Counter(names)
    print("counts", json.dumps(counts))


main()
