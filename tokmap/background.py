"""One call on a thread of its own."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

R = TypeVar("R")


def in_background(work: Callable[[], R], daemon: bool = False) -> Future[R]:
    """Unlike an executor, it still works once the main thread has ended."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # a Rust panic is no `Exception`
            future.set_exception(error)

    try:
        Thread(target=run, name="tokmap-background", daemon=daemon).start()
    except RuntimeError:  # at exit, no thread may start
        run()
    return future
