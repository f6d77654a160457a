"""Builds the typer app, with no more flags than a command line needs."""

from collections.abc import Sequence
from typing import Annotated

import typer

from .commands import COMMANDS
from .dropins import DROP_INS
from .flags import with_flags


def make_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """Returns an app that can parse these arguments. Without any, it can parse all.

    Preparing the flags of every command would take a tenth of a small merge.
    """
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(protosurgeon)
    named = [command for command in COMMANDS if command.__name__ in arguments[:1]]
    for command in named or COMMANDS:
        if list(arguments) == ["--help"]:
            app.command(command.__name__, help=command.__doc__)(_without_flags)
        else:
            app.command(command.__name__)(with_flags(command, COMMANDS[command]))
    if not named:
        _add_drop_ins(app)
    return app


def _without_flags() -> None:
    """Stands for a command that is only listed."""


def _add_drop_ins(app: typer.Typer) -> None:
    for drop_in in DROP_INS:
        register = app.command(
            drop_in.__name__,
            context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
            add_help_option=False,
            rich_help_panel="TensorFlow's tools, with their own flags",
        )
        register(drop_in)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"protosurgeon {version('protosurgeon')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, help="Show the version.")


def protosurgeon(version: Annotated[bool, _VERSION] = False) -> None:
    """A scalpel for TensorFlow graphs."""
