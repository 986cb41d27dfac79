"""The arguments that name a program to run, shared by `run`, `tune` and `bottleneck`."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import click

from opscope.errors import OpscopeError
from opscope.readers.capture.container import Record
from opscope.units import printable


class Program(NamedTuple):
    command: list[str]
    shown: list[str]
    stem: str  # for the capture's default name
    for_python: list[str] | None = None  # its words, where the choice of Python was ours
    module: str | None = None
    options: tuple[str, ...] = ()  # ours, as they were typed


class ProgramCommand(click.Command):
    """Options end at the program: a script, `-m MODULE`, or `--` and any command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with_value = {
            name
            for option in self.params
            if isinstance(option, click.Option) and not option.is_flag
            for name in option.opts
        }
        position = 0
        while position < len(args) and args[position].startswith("-"):
            if args[position] == "--" or args[position].startswith("-m"):
                break
            position += 2 if args[position] in with_value else 1
        remaining = super().parse_args(ctx, args[:position])
        if not ctx.resilient_parsing:
            ctx.params["program"] = _program(ctx, args[position:])._replace(
                options=tuple(args[:position])
            )
        return remaining

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "SCRIPT [ARGS]... | -m MODULE [ARGS]... | -- COMMAND..."]


def explain_missing_module(program: Program, records: list[Record], subcommand: str) -> None:
    """Installed as a tool, opscope has a Python of its own, without the project's packages."""
    from opscope.launch.interpreters import active_python, missed_a_module

    python = active_python()
    if not (python and program.for_python and missed_a_module(records, program.module)):
        return
    words = [subcommand, *program.options, "--", python, *program.for_python]
    if any(word.startswith(("-o", "--output")) for word in program.options):
        words[1:1] = [] if {"-f", "--force"} & set(program.options) else ["-f"]
    click.echo(
        f"opscope: this ran with opscope's own Python, {sys.executable}. To use the active one:\n"
        f"  opscope {printable(shlex.join(words))}",
        err=True,
    )


def _program(ctx: click.Context, words: list[str]) -> Program:
    if words in ([], ["--"], ["-m"]):
        raise click.UsageError("Name the program: a script, -m MODULE, or -- COMMAND.", ctx)
    if words[0].startswith("-m"):
        module = words[0][2:] or words[1]
        return Program(
            [sys.executable, *words], ["python", *words], module.rpartition(".")[2], words, module
        )
    explicit = words[0] == "--"
    words = words[explicit:]
    first = words[0]
    stem = Path(next((word for word in words if word.endswith(".py")), first)).stem or "run"
    if _is_python_script(first) and not (explicit and shutil.which(first)):
        return Program([sys.executable, *words], words, stem, words)
    if shutil.which(first):
        return Program(words, words, stem)
    if os.path.isfile(first) and not explicit:
        if first.endswith(".sh"):
            return Program(["bash", *words], words, stem)
        return Program([sys.executable, *words], words, stem, words)
    cause = "it is not executable" if os.path.exists(first) else "no such file or command"
    raise OpscopeError(f"can't run {first}: {cause}")


def _is_python_script(name: str) -> bool:
    if os.path.isdir(name):
        return os.path.isfile(os.path.join(name, "__main__.py"))
    return name.endswith((".py", ".pyc", ".pyz")) and os.path.isfile(name)
