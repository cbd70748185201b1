"""Running work on threads: one call in the background, or a stream of batches in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = "RAYON_NUM_THREADS"  # the tokenizers library's own limit, which tokmap keeps to as well


@cache
def cpu_count() -> int:
    """The CPUs that this process may use, within its affinity and its container's quota."""
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) <= 2:
        return len(os.sched_getaffinity(0))  # too few for a quota to matter, and loky is slow to import
    from loky import cpu_count

    return int(cpu_count())


def thread_count() -> int:
    limit = os.environ.get(THREADS, "")
    return int(limit) if limit.isdecimal() and int(limit) else cpu_count()


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Kept for the life of the process: the fast engine has a cache of words for each thread."""
    return ThreadPoolExecutor(threads, "tokmap")


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Like `map`, a few items ahead. If `items` fails, the results before the failure still come first."""
    if threads == 1:
        yield from map(work, items)
        return
    pool, source = _pool(threads, os.getpid()), iter(items)
    pending: deque[Future[R]] = deque()
    failure = None
    while True:
        try:
            item = next(source)
        except StopIteration:
            break
        except Exception as error:
            failure = error
            break
        pending.append(pool.submit(work, item))
        if len(pending) > 2 * threads:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
    if failure:
        raise failure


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
