"""The `tokmap` command: argument parsing and printing only. Each command imports what it needs when it runs."""

import gc
import os
import sys
import warnings
from typing import Annotated

import typer

import tokmap
from tokmap.cli import build, inspect, legacy, plan
from tokmap.cli.printing import complain, warn
from tokmap.errors import TokMapError, UsageError

app = typer.Typer(
    help="Tokenize a corpus once into a memory-mapped cache, and read it at any sequence length.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    build.build, inspect.info, inspect.show, inspect.verify, legacy.convert, legacy.export, legacy.merge, plan.plan,
):  # fmt: skip
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tokmap {tokmap.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Exits with 0 on success, 1 on a data error and 2 on wrong usage."""
    # Starting OpenBLAS's threads would slow every command, and none of them multiplies matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Start-up makes a million objects that all stay, and collecting among them is wasted work.
    gc.set_threshold(200_000)
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    try:
        app(prog_name="tokmap")
    except TokMapError as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # likewise at exit
