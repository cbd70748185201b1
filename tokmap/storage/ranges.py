"""Fetching many ranges of remote files at once: bounded in number, timed out, retried and checked."""

import asyncio
import atexit
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from threading import Thread
from typing import Any

from tokmap.format.header import RESTORE
from tokmap.remote.address import Address
from tokmap.remote.range_clients import Answer, RangeClient, range_client
from tokmap.remote.retry import NotFound, RemoteError, explained, is_transient, retried
from tokmap.storage.base import Range

IN_FLIGHT = 128  # requests of one process
PATIENCE = 10.0  # seconds for a request, and one more for each 100 kB of it


class _Requests:
    """An event loop on a daemon thread, with a client for each cache."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._clients: dict[str, RangeClient] = {}
        self._sessions: list[Any] = []
        Thread(target=self.loop.run_forever, name="tokmap-ranges", daemon=True).start()
        atexit.register(self._close, os.getpid())

    async def fetch(self, ranges: Sequence[Range]) -> list[bytes]:
        results, waiting = [b""] * len(ranges), iter(enumerate(ranges))

        async def work() -> None:
            for at, one in waiting:
                results[at] = await self._fetch(one)

        workers = [asyncio.create_task(work()) for _ in range(min(IN_FLIGHT, len(ranges)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return results

    async def _fetch(self, one: Range) -> bytes:
        store, entry = one.store, one.entry
        try:
            try:  # the policy's own bookkeeping would cost a third of a request
                answer = await self._attempt(one)
            except Exception as error:
                if not is_transient(error):
                    raise
                answer = await retried(self._attempt)(one)
        except RemoteError:
            raise
        except Exception as error:  # each client has exceptions of its own
            fault = explained(str(Address.parse(store.location).child(entry.name)), error)
            raise store.missing(entry) if isinstance(fault, NotFound) else fault from None
        # A shard is named by its content, so its first answer says what all later ones must.
        if store.versions.setdefault(entry.name, answer.version) != answer.version:
            raise RemoteError(
                f"{store.place}/{entry.name}: its ETag has changed since it was first read. If the cache was "
                "uploaded again, open it again."
            )
        return answer.data

    async def _attempt(self, one: Range) -> Answer:
        store, entry, start, stop = one
        if store.location not in self._clients:
            self._clients[store.location] = range_client(store.location, self._sessions)
        async with self._slots, asyncio.timeout(PATIENCE + (stop - start) / 1e5):
            answer = await self._clients[store.location].get(
                str(Address.parse(store.location).child(entry.name)), start, stop
            )
        place = f"{store.place}/{entry.name}"
        if answer.start is None:
            raise RemoteError(f'{place}: the server sends no ranges. Pass read="map", which keeps a local copy.')
        if answer.size not in (None, entry.size):
            raise RemoteError(f"{place}: has {answer.size:,} bytes, not {entry.size:,}. {RESTORE}")
        if (answer.start, len(answer.data)) != (start, stop - start):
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
    """A forked process makes its own, and keeps its parent's alive so as not to close that one's connections."""
    return _Requests()


def fetch_remote(ranges: Sequence[Range]) -> list[bytes]:
    requests = _requests(os.getpid())
    future = asyncio.run_coroutine_threadsafe(requests.fetch(ranges), requests.loop)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C
