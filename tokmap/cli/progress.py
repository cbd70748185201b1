"""A build's progress on stderr: a bar for people, or lines of JSON for job logs."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from tokmap.arguments import choice

_LOG_INTERVAL = 5  # seconds


@contextmanager
def listening(style: str) -> Iterator[Callable[[dict[str, Any]], object] | None]:
    if choice("--progress", style, ("bar", "json", "none")) == "json":
        yield _Log()
    elif style == "bar" and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn

        columns = (BarColumn(), TaskProgressColumn(), "{task.description}")
        with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5) as bar:
            task = bar.add_task("starting", total=None)
            yield lambda state: bar.update(
                task, total=None if state["done"] is None else 1, completed=state["done"], description=_caption(state)
            )
    else:
        yield None


class _Log:
    """Prints the progress as a line of JSON, every few seconds and at the end."""

    def __init__(self) -> None:
        self._due = 0.0

    def __call__(self, state: dict[str, Any]) -> None:
        if state["seconds"] >= self._due or state["done"] == 1:
            self._due = state["seconds"] + _LOG_INTERVAL
            print(json.dumps(state), file=sys.stderr, flush=True)


def _caption(state: dict[str, Any]) -> str:
    caption = f"{state['tokens'] / 1e6:,.1f}M tokens, {state['tokens_per_second'] / 1e6:,.1f}M/s"
    left = state["seconds_left"]
    return caption if left is None else f"{caption}, {timedelta(seconds=round(left))} left"
