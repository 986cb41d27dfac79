"""`opscope tune`"""

import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from opscope.cli.notes import note, warn
from opscope.cli.output import check_output, emit, format_options, screen_for
from opscope.cli.program import Program, ProgramCommand
from opscope.errors import OpscopeError
from opscope.report.formats import FORMATS, TUNING_FORMATS, Options, format_of, writer
from opscope.units import printable

_REFUSED, _INTERRUPTED = 1, 130
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_EXAMPLES = """\b
Examples:
  opscope tune train.py --epochs 1              writes train.patch
  opscope tune --budget 15m --exact -m pkg.train
  opscope tune --try mine.patch train.py        is my edit faster, with the same results?
  opscope tune -- torchrun --nproc-per-node 2 train.py
"""


def _budget(context: click.Context, option: click.Parameter, text: str) -> float:
    parts = re.findall(r"(\d{1,6}(?:\.\d+)?)([smh])", text)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not seconds or "".join(map("".join, parts)) != text:
        raise click.BadParameter(f"{text!r} is not a time, such as 90s, 5m or 1h30m")
    return seconds


def _ids(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [id for text in texts for id in text.replace(",", " ").split()]


@click.command(
    "tune",
    cls=ProgramCommand,
    epilog=_EXAMPLES,
    short_help="Try fixes, and write a patch of those that work.",
)
@click.option(
    "--budget", default="5m", callback=_budget, metavar="5m", help="Time for all the trials."
)
@click.option("--exact", is_flag=True, help="Allow no change of precision.")
@click.option(
    "--only", multiple=True, callback=_ids, metavar="IDS", help="Try just these remedies."
)
@click.option(
    "--skip", multiple=True, callback=_ids, metavar="IDS", help="Leave these remedies out."
)
@click.option(
    "--try",
    "own",
    metavar="FILE.patch",
    help="Try your own patch. Exit with 1 unless it is faster with the same results.",
)
@click.option(
    "--patch",
    metavar="FILE",
    help="Where to write the patch.  [default: the program's name, numbered if taken]",
)
@click.option("--apply", is_flag=True, help="Also apply the patch.")
@click.option("--network", is_flag=True, help="Let trials reach the network.")
@format_options(TUNING_FORMATS)
def command(
    program: Program,
    budget: float,
    exact: bool,
    only: list[str],
    skip: list[str],
    own: str | None,
    patch: str | None,
    apply: bool,
    network: bool,
    named_format: str | None,
    output: str | None,
) -> int:
    """Try fixes on a program, measure them, and write a patch of those that make it faster with
    the same results.

    Trials stop after a few seconds of steps, and whatever they write is thrown away.
    """
    from opscope.tuning import isolation, session
    from opscope.tuning.bench import Bench
    from opscope.tuning.candidates import Choice
    from opscope.tuning.editing import patches

    if own and (only or skip or patch):
        raise click.UsageError("--try takes your patch alone, without --only, --skip or --patch.")
    choice = Choice(only, skip, exact)
    choice.check()
    check_output(output, [*program.command, *filter(None, [own])])
    if not own:
        _check_patch_file(patch, output)
    changes = patches.read(Path(own)) if own else {}
    name = shlex.join(program.shown)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with session.sandboxed(program.command, network) as runner:
        limits = isolation.limits(runner.isolation, network)
        for limit in limits:
            note(limit)
        with _progress(budget) as tell:
            bench = Bench(runner, budget)
            if own:
                result = session.try_patch(bench, name, own, changes, exact, tell)
            else:
                result, changes = session.tune(bench, name, choice, tell)

    format = named_format or format_of(output, TUNING_FORMATS)
    warn(result.warnings, format, output)
    result.warnings += limits
    try:
        if result.patch:
            result.patch_file = own or _write(patches.unified(changes), patch, program.stem)
            if apply and not result.interrupted:
                patches.apply(changes)
                result.applied = True
    finally:
        emit(writer(FORMATS[format].tuning)(result, Options(screen=screen_for(output))), output)
    if result.interrupted:
        return _INTERRUPTED
    return _REFUSED if own and not result.patch else 0


def _check_patch_file(name: str | None, output: str | None) -> None:
    if name is None:
        if not os.access(".", os.W_OK):
            raise OpscopeError("can't write the patch in this directory; name a file with --patch")
        return
    path = Path(name)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise OpscopeError(f"can't write --patch {name}: name a file in a writable directory")
    if output and path.resolve() == Path(output).resolve():
        raise OpscopeError(f"--patch and -o both name {name}")
    if path.is_file() and path.suffix not in (".patch", ".diff") and path.stat().st_size:
        raise OpscopeError(f"--patch {name} is not a patch, and would be lost; name another file")


def _write(text: bytes, name: str | None, stem: str) -> str:
    from opscope.launch.naming import unused_names

    name = name or str(next(unused_names(Path(stem), ".patch")))
    try:
        Path(name).write_bytes(text)
    except OSError as error:
        raise OpscopeError(f"can't write {name}: {error.strerror}") from None
    return name


@contextmanager
def _progress(budget: float) -> Iterator[Callable[[str], None]]:
    """One changing line on a terminal, and a line for each stage in a log."""
    if not sys.stderr.isatty():
        began = time.monotonic()
        yield lambda text: note(f"{time.monotonic() - began:3.0f} s  {text}")
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn, TimeElapsedColumn

    limit = f"of {budget // 3600:.0f}:{budget // 60 % 60:02.0f}:{budget % 60:02.0f}"
    columns = TimeElapsedColumn(), limit, TextColumn("{task.description}", markup=False)
    # Redrawing takes a core from the trial, so it is rare.
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=1
    ) as line:
        task = line.add_task("", total=None)
        yield lambda text: line.update(
            task, description=f"{printable(text)} (Ctrl-C gives the best so far)", refresh=True
        )
