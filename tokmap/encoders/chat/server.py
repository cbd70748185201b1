"""The other end of `process`: it renders what it is sent, within limits on time and memory."""

import gc
import resource
import signal
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import msgspec

from tokmap.conversation import BrokenRow
from tokmap.encoders.chat.records import Answer, Request, Setup
from tokmap.encoders.chat.renderer import Renderer
from tokmap.errors import TokMapError

_MEMORY, _MEMORY_PER_BYTE = 512 << 20, 64  # bytes for any request, and more for each of its own


class _OutOfTime(BaseException):
    """Not an `Exception`, which jinja would catch here and there."""


def serve(descriptor: int) -> None:
    signal.signal(signal.SIGVTALRM, _interrupt)
    gc.freeze()
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        while True:
            data = connection.recv_bytes()
            allowed = _MEMORY + _MEMORY_PER_BYTE * len(data)
            _limit_memory(allowed)
            answer = _answer(msgspec.msgpack.decode(data, type=Request), allowed)
            _limit_memory(None)
            connection.send_bytes(msgspec.msgpack.encode(answer))


def _answer(request: Request, allowed: int) -> Answer:
    answer = Answer([])
    try:
        _limit_time(request.seconds)
        renderer = _renderer(request.setup)
        for row in request.rows:
            _limit_time(request.seconds * (1 + len(row) / 1e5))
            try:
                answer.rows.append(renderer.render(row, request.train_on))
            except BrokenRow as error:
                answer.rows.append(str(error))
            except RecursionError:
                answer.rows.append("is nested too deeply")
    except TokMapError as error:
        answer.failure = str(error)
    except _OutOfTime:
        answer.failure = f"The chat template was stopped after {request.seconds:g} seconds. Check its loops."
    except MemoryError:
        answer.failure = f"The chat template was stopped at {allowed >> 20:,} MiB of memory. Check what it builds."
    finally:
        _limit_time(0)
    return answer


@lru_cache(4)
def _renderer(setup: bytes) -> Renderer:
    return Renderer(msgspec.json.decode(setup, type=Setup))


def _limit_time(seconds: float) -> None:
    """Of CPU time, so that a busy machine changes nothing. The second timer kills what runs on in C past the first."""
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_PROF, 2 * seconds + bool(seconds))


def _interrupt(number: int, frame: object) -> NoReturn:
    raise _OutOfTime


def _limit_memory(more: int | None) -> None:
    """To so many bytes more than now. Only Linux says how much that is, and holds a process to it."""
    most = resource.getrlimit(resource.RLIMIT_AS)[1]
    with suppress(OSError, ValueError):  # the latter if a lower limit is in force
        now = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (most if more is None else now + more, most))
