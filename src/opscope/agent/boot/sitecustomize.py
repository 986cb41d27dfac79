"""Starts the agent in every Python process of a run. The launcher puts this folder on PYTHONPATH.

Any interpreter may get here, so this file keeps to syntax that all of them know.
"""

import os
import sys

# A name of its own: this interpreter may have no opscope, or another version of it.
_AGENT = "_opscope_agent"


def _start_agent(agent_folder, records, plan):  # type: (str, bool, str) -> None
    if sys.version_info[:2] < (3, 10) or "t" in getattr(sys, "abiflags", ""):
        raise RuntimeError("recording needs CPython 3.10 or later, with the GIL")
    import importlib.util

    spec = importlib.util.spec_from_file_location(_AGENT, os.path.join(agent_folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[_AGENT] = package = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(package)
        if records:
            importlib.import_module(_AGENT + ".process").start_from_environment()
        if plan:
            import json

            importlib.import_module(_AGENT + ".trial").start(json.loads(plan))
    except BaseException:
        del sys.modules[_AGENT]
        raise


def _forget_imports(before):  # type: (set[str]) -> None
    """The agent keeps its copies. The program gets its own, or its own files of the same names."""
    for name in set(sys.modules) - before:
        package = name.partition(".")[0]
        if not (package in before or package == _AGENT or package in sys.builtin_module_names):
            del sys.modules[name]


def _say(parts, text):  # type: (str, str) -> None
    """As agent/messages.py does."""
    try:
        with open(os.path.join(parts, ".messages", "not-recording"), "w") as message:
            message.write(text + "\n")
    except Exception:
        return


def _boot():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    parts = os.environ.get("OPSCOPE_PARTS", "")
    plan = os.environ.get("OPSCOPE_TRIAL", "")
    if plan or os.path.isdir(parts):
        before = set(sys.modules)
        try:
            _start_agent(os.path.dirname(here), os.path.isdir(parts), plan)
        except Exception as error:
            _say(parts, "not recording " + sys.executable + ": " + str(error))
        _forget_imports(before)

    # The environment's own sitecustomize, which this one hides, must still run.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


if __name__ == "sitecustomize":
    _boot()
