"""The `opscope` command. Each subcommand is a module here that defines `command`."""

import gc
import os
import sys
from importlib import import_module

import click

from opscope import __version__
from opscope.errors import OpscopeError
from opscope.units import printable

_COMMANDS = ("run", "tune", "report", "diff", "top", "bottleneck", "nvprof", "doctor")
_UNUSABLE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141  # what a shell reports for any filter whose reader has gone
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

_EXAMPLES = """\b
Examples:
  opscope run train.py --epochs 1          record a script, print its report
  opscope tune train.py --epochs 1         try the fixes, and get a patch
  opscope report train.opscope --by line   which of my lines cost the time?
  opscope report pasted.txt                explain another profiler's table
  opscope report trace.json -o out.html    one offline page, with pictures
  opscope diff before.opscope after.opscope --fail-above 5%

\b
Shell completion (zsh_source and fish_source are for those shells):
  eval "$(_OPSCOPE_COMPLETE=bash_source opscope)"
"""


class _Commands(click.Group):
    """Imports only the subcommand that runs, to keep start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"opscope.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name in _COMMANDS or ctx.resilient_parsing:
            return name, self.get_command(ctx, name), args[1:]
        raise click.UsageError(f"No such command {name!r}. {_suggestion(name)}".strip(), ctx)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would exit with 1, which here means a regression.
            _drop_output()
            ctx.exit(_BROKEN_PIPE)


@click.group(
    cls=_Commands,
    epilog=_EXAMPLES,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, "-V", "--version", message="opscope %(version)s")
@click.pass_context
def _opscope(context: click.Context) -> None:
    """Why is my model slow? Record a program, or read another profiler's report, and find out."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
        context.exit(_UNUSABLE)


def main() -> None:
    # Imports and readers make many objects and hardly any cycles, so searching often is a waste.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if sys.stderr is None:  # it is closed, and `print` would take standard output instead
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    try:
        code = _opscope.main(prog_name="opscope", standalone_mode=False)
        if sys.stdout is not None:
            sys.stdout.flush()
    except click.UsageError as error:
        way_out = f"\nSee `{error.ctx.command_path} --help`." if error.ctx else ""
        code = _fail(error.format_message() + way_out)
    except (OpscopeError, click.ClickException) as error:
        code = _fail(str(error))
    except (click.Abort, KeyboardInterrupt):
        code = _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        code = _BROKEN_PIPE
    gc.freeze()  # or the interpreter would search them all once more as it exits
    sys.exit(code if isinstance(code, int) else 0)


def _fail(message: str) -> int:
    click.echo("opscope: " + "\n".join(map(printable, message.split("\n"))), err=True)
    return _UNUSABLE


def _suggestion(name: str) -> str:
    from difflib import get_close_matches

    if name.endswith(".py"):
        return f"To profile it: opscope run {name}"
    if os.path.exists(name):
        return f"To read it: opscope report {name}"
    return "".join(f"Did you mean {close!r}?" for close in get_close_matches(name, _COMMANDS, 1))


def _drop_output() -> None:
    # Otherwise the interpreter fails again when it flushes at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
