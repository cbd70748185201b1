"""The `tokmap` command: argument parsing and printing only. Each command imports what it needs when it runs."""

import gc
import os
import sys
import warnings
from typing import Any

import click

from tokmap._version import __version__
from tokmap.cli import build, documents, inspect, interop, plan
from tokmap.cli.printing import complain, warn
from tokmap.errors import TokMapError, UsageError


class _Commands(click.Group):
    """The group of all commands, which turns an error into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TokMapError as error:
            complain(str(error))
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            sys.exit(130)  # click would exit with 1, which stands for a data error


@click.group(
    cls=_Commands,
    commands=[
        build.build, inspect.info, documents.show, documents.find, inspect.verify,
        interop.add_columns, interop.convert, interop.export, interop.merge, plan.plan,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)  # fmt: skip
@click.version_option(__version__, message="tokmap %(version)s", help="Show the version.")
def _app() -> None:
    """Tokenize a corpus once into a memory-mapped cache, and read it at any sequence length."""


def main() -> None:
    """Exits with 0 on success, 1 on a data error and 2 on wrong usage."""
    # Starting OpenBLAS's threads would slow every command, and none of them multiplies matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Start-up makes a million objects that all stay, and collecting among them is wasted work.
    gc.set_threshold(200_000)
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    try:
        _app(prog_name="tokmap")
    finally:
        gc.freeze()  # likewise at exit
