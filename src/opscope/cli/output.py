"""What the commands share: choosing a format, writing the result and showing progress."""

import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from opscope.errors import OpscopeError
from opscope.report.formats import format_of
from opscope.report.terminal.screen import Screen, encodable

_PROGRESS_AFTER_SECONDS = 0.7

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def format_options(formats: Collection[str]) -> Decorator:
    format = click.option(
        "--format",
        "named_format",
        type=click.Choice(list(formats), case_sensitive=False),
        metavar="FORMAT",
        help=f"{', '.join(formats)}. Default: by the suffix of -o, else table.",
    )
    output = click.option(
        "-o",
        "--output",
        type=click.Path(readable=False),
        metavar="FILE",
        help="Write to this file.",
    )
    return lambda command: format(output(command))


def report_options(formats: Collection[str]) -> Decorator:
    """Those that `report` and `diff` have in common."""
    skip_steps = click.option(
        "--skip-steps",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Leave out the first N steps of every run.",
    )
    return lambda command: format_options(formats)(skip_steps(command))


def check_output(output: str | None, inputs: Sequence[str]) -> None:
    """Refuses before any work is done, and never lets a report replace what it was made from."""
    if output is None or output == "-":
        return
    if os.path.isdir(output):
        raise OpscopeError(f"-o {output} is a directory; name a file")
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise OpscopeError(f"can't write {output}: its directory does not exist")
    if not os.path.isfile(output):
        return
    if any(_is_read(output, name) for name in inputs if os.path.exists(name)):
        raise OpscopeError(f"-o {output} is also an input, and would be lost; name another file")
    if is_capture(output):
        raise OpscopeError(f"-o {output} is a capture, and would be lost; name another file")


def _is_read(path: str, source: str) -> bool:
    if not os.path.isdir(source):
        return os.path.samefile(path, source)
    inside = os.path.realpath(path).startswith(os.path.join(os.path.realpath(source), ""))
    # A page kept beside the traces is no input, and may be made again.
    return inside and format_of(path, ["html"]) != "html"


def is_capture(path: str) -> bool:
    from opscope.readers.capture.container import MAGIC

    try:
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def screen_for(output: str | None) -> Screen:
    return Screen.of(sys.stdout) if output in (None, "-") else Screen()


def emit(text: str, output: str | None) -> None:
    """To standard output, or to a file in UTF-8: gzipped if its name ends in .gz."""
    text = text if text.endswith("\n") else text + "\n"
    try:
        if output is None or output == "-":
            sys.stdout.write(encodable(text, sys.stdout))
            sys.stdout.flush()
            return
        data = text.encode(errors="backslashreplace")
        if output.endswith(".gz"):
            import gzip

            data = gzip.compress(data, compresslevel=6)
        with open(output, "wb") as file:
            file.write(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OpscopeError(f"can't write {output or 'the output'}: {error.strerror}") from None
    if sys.stderr.isatty():
        print(encodable(f"Wrote {output}", sys.stderr), file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """A callback for `load`. The bar appears only on a terminal, and only if the load is long."""
    if not sys.stderr.isatty():
        yield None
        return
    due = time.monotonic() + _PROGRESS_AFTER_SECONDS
    update: Callable[[int, int], None] | None = None
    with ExitStack() as stack:

        def advance(done: int, total: int) -> None:
            nonlocal update
            if update is None and time.monotonic() >= due:
                update = _start_bar(stack)
            if update:
                update(done, total)

        yield advance


def _start_bar(stack: ExitStack) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import Progress

    bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
    task = bar.add_task("Reading", total=None)
    return lambda done, total: bar.update(task, completed=done, total=total or None)
