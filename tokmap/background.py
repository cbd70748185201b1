"""One call on a thread of its own."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_background(work: Callable[[T], R], argument: T) -> Future[R]:
    """Unlike an executor, it still works once the main thread has ended."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work(argument))
        except BaseException as error:  # a Rust panic is no `Exception`
            future.set_exception(error)

    try:
        Thread(target=run).start()
    except RuntimeError:  # at exit, no thread may start
        run()
    return future
