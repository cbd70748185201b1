"""Fetching many ranges of remote files at once: bounded in number, timed out, retried and checked."""

import asyncio
import atexit
import os
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from threading import Thread
from typing import Any, TypeVar

from tokmap.remote.address import Address
from tokmap.remote.range_clients import Answer, RangeClient, range_client
from tokmap.remote.retry import explained, is_transient, retried

T = TypeVar("T")
R = TypeVar("R")

IN_FLIGHT = 128  # requests of one process
PATIENCE = 10.0  # seconds for a request, and one more for each 100 kB of it


class _Requests:
    """An event loop on a daemon thread, with a client for each cache."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._clients: dict[Address, RangeClient] = {}
        self._sessions: list[Any] = []
        Thread(target=self.loop.run_forever, name="tokmap-ranges", daemon=True).start()
        atexit.register(self._close, os.getpid())

    async def attempt(self, folder: Address, name: str, start: int, stop: int) -> Answer:
        """One request for a range, once a slot is free."""
        if folder not in self._clients:
            self._clients[folder] = range_client(folder, self._sessions)
        async with self._slots, asyncio.timeout(PATIENCE + (stop - start) / 1e5):
            answer = await self._clients[folder].get(str(folder.child(name)), start, stop)
        # A file that is too short, or a server that sends no ranges, is the caller's to explain.
        could_be_sent = answer.start is not None and (answer.size is None or answer.size >= stop)
        if could_be_sent and (answer.start, len(answer.data)) != (start, stop - start):
            raise ConnectionError("the server sent other bytes than were asked for")
        return answer

    def _close(self, process: int) -> None:
        async def close() -> None:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await asyncio.gather(*(session.close() for session in self._sessions))

        if process == os.getpid():
            with suppress(Exception):
                asyncio.run_coroutine_threadsafe(close(), self.loop).result(1)


@cache
def _requests(process: int) -> _Requests:
    """The loop of a process. A forked one keeps its parent's in this cache, so as not to close those connections."""
    return _Requests()


async def fetch_range(folder: Address, name: str, start: int, stop: int) -> Answer:
    """Fetch a range of a file in a folder, with retries. Await it only in work that `run_all` has started."""
    attempt = _requests(os.getpid()).attempt
    try:
        try:  # the policy's own bookkeeping would cost a third of a request
            return await attempt(folder, name, start, stop)
        except Exception as error:
            if not is_transient(error):
                raise
            return await retried(attempt, after=error)(folder, name, start, stop)
    except Exception as error:  # each client has exceptions of its own
        raise explained(str(folder.child(name)), error) from None


def run_all(work: Callable[[T], Awaitable[R]], items: Sequence[T]) -> Future[list[R]]:
    """Start `work` on many items at once, on the loop of this process. The first error ends all of it."""

    async def run() -> list[R]:
        results: list[Any] = [None] * len(items)
        waiting = iter(enumerate(items))

        async def take_turns() -> None:
            for at, item in waiting:
                results[at] = await work(item)

        workers = [asyncio.create_task(take_turns()) for _ in range(min(IN_FLIGHT, len(items)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return results

    return asyncio.run_coroutine_threadsafe(run(), _requests(os.getpid()).loop)
