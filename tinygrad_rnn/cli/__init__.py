"""The `tinygrad-rnn` command. Each subcommand is the function `command` in the file of its name."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from tinygrad_rnn import __version__
from tinygrad_rnn.cli.streams import never_fail_to_encode

COMMANDS = (
    "learn",
    "grade",
    "draw",
    "check",
    "decay",
    "memory",
    "delay",
    "forecast",
    "text",
    "sample",
    "inspect",
)


def main(args: Sequence[str] | None = None) -> None:
    """Run one subcommand. Whatever goes wrong ends in one line and a non-zero exit."""
    never_fail_to_encode()
    args = list(sys.argv[1:] if args is None else args)
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(_program)
    # Importing a command takes time, so all are imported only to list them.
    needed = args[:1] if args and args[0] in COMMANDS else COMMANDS
    for name in needed:
        app.command(name)(import_module(f"{__name__}.{name}").command)
    try:
        status = app(args or ["--help"], prog_name="tinygrad-rnn", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except Exception as error:
        print("error:", _one_line(error), file=sys.stderr)
        status = 2
    sys.exit(status or 0)


def _print_version(asked: bool) -> None:
    if asked:
        print("tinygrad-rnn", __version__)
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """See how gradients flow through recurrent networks."""


def _one_line(error: Exception) -> str:
    """The error's message and its notes. Typer's own errors format their messages themselves."""
    message = error.format_message() if hasattr(error, "format_message") else str(error)
    message = " ".join([message, *getattr(error, "__notes__", ())])
    return " ".join(message.split()) or type(error).__name__
