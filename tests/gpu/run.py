"""`make test-gpu`: build, test on the GPU, and measure the overhead, all with no network.

run.py             the real thing
run.py --fetch     beforehand, on any machine with a network: download the wheels it may need
run.py --rehearse  with no GPU: compile everything, and run every program on the CPU
"""

import argparse
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELS, PACKAGES = ROOT / "build/gpu-wheels", ROOT / "build/gpu-packages"
PIP = [sys.executable, "-m", "pip"]
# torch and numpy are the machine's own.
NEEDS = [
    *(
        requirement
        for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
            "dependencies"
        ]
        if not requirement.startswith("numpy")
    ),
    *("pytest", "hypothesis", "cmake"),
]
MODULES = "click jinja2 libcst msgspec pynvml platformdirs psutil pycxxfilt rich pytest hypothesis"


def fetch(python_version):
    platforms = [f"--platform=manylinux{tag}_x86_64" for tag in ("2014", "_2_17", "_2_28")]
    options = ["--only-binary=:all:", f"--python-version={python_version}", *platforms]
    return subprocess.call([*PIP, "download", "--quiet", "--dest", WHEELS, *options, *NEEDS])


def prepare(env):
    """Installs what the machine lacks, and builds the native libraries."""
    search = [ROOT / "src"]
    if not all(map(importlib.util.find_spec, MODULES.split())) or not shutil.which("cmake"):
        if not WHEELS.exists():
            sys.exit(
                "packages are missing: run `tests/gpu/run.py --fetch` where there is a network"
            )
        if not PACKAGES.exists():
            source = ["--no-index", "--find-links", WHEELS]
            subprocess.run(
                [*PIP, "install", "-q", *source, "--target", PACKAGES, *NEEDS], check=True
            )
        search.append(PACKAGES)
        env["PATH"] = f"{PACKAGES / 'cmake/data/bin'}:{env['PATH']}"
    env["PYTHONPATH"] = ":".join(filter(None, [*map(str, search), env.get("PYTHONPATH")]))
    if not (ROOT / "src/opscope/agent/libopscope_cuda.so").exists():
        subprocess.run(["make", "-j8", "native", f"PYTHON={sys.executable}"], env=env, check=True)


def rehearse(env, directory):
    standins = runpy.run_path(str(ROOT / "tests/cuda/standins/build.py"))
    if not standins["real_cupti"](13):
        sys.exit("a rehearsal needs `pip install nvidia-cuda-cupti==13.0.85`")
    standins["build"](directory)
    pretence = standins["environment"](directory)
    pretence["PYTHONPATH"] += ":" + env["PYTHONPATH"]
    env.update(pretence, OPSCOPE_REHEARSAL="1", OPSCOPE_SOAK_SECONDS="1", TRITON_INTERPRET="1")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--fetch", nargs="?", const="3.12", metavar="PYTHON_VERSION")
    parser.add_argument("--rehearse", action="store_true")
    arguments, for_pytest = parser.parse_known_args()
    if arguments.fetch:
        return fetch(arguments.fetch)
    if not arguments.rehearse and not shutil.which("nvidia-smi"):
        sys.exit("there is no GPU here; `python tests/gpu/run.py --rehearse` checks the harness")

    began = time.monotonic()
    os.chdir(ROOT)
    env = dict(os.environ)
    prepare(env)
    with tempfile.TemporaryDirectory() as directory:
        if arguments.rehearse:
            rehearse(env, Path(directory))
        pytest = ["-m", "pytest", "-v", "-rsP", "--durations=5", "tests/gpu/test_on_a_gpu.py"]
        steps = [["-m", "opscope", "doctor"], [*pytest, *for_pytest]]
        if not for_pytest:
            steps.append(["benchmarks/gpu_overhead.py"])
        codes = [subprocess.call([sys.executable, *step], env=env) for step in steps]
    print(f"took {time.monotonic() - began:.0f} s of the 480 allowed")
    return int(any(codes[1:]))


if __name__ == "__main__":
    sys.exit(main())
