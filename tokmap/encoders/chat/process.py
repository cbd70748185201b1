"""Rendering in a process of its own.

Jinja's sandbox keeps a template away from files and code, but not from looping forever or filling the memory, and only
the system can bound those. The process also takes the rendering off this interpreter's lock.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe

import msgspec

from tokmap.encoders.chat.records import Answer, Request
from tokmap.errors import TokMapError

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; from tokmap.encoders.chat.server import serve; serve(int(sys.argv[1]))"
)


class _Process:
    """One process that renders. It ends when its connection is closed, and so also when this one is killed."""

    def __init__(self) -> None:
        self._connection: Connection
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)]
            # In a session of its own, Ctrl-C reaches only the parent, which then stops it.
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )

    def is_running(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Request) -> Answer:
        try:
            self._connection.send_bytes(msgspec.msgpack.encode(request))
            return msgspec.msgpack.decode(self._connection.recv_bytes(), type=Answer)
        except (EOFError, OSError):
            raise TokMapError(
                f"The process that renders the chat template ended with status {self._process.wait()}. It is stopped "
                "when the template takes too much time or memory. Check the template's loops."
            ) from None

    def stop(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


@cache
def _idle(process: int) -> list[_Process]:
    """The processes that wait for work: one for each thread that has rendered at the same time. They are kept."""
    return []


@atexit.register
def _stop_idle() -> None:
    idle = _idle(os.getpid())
    while idle:
        idle.pop().stop()


def render(request: Request) -> Answer:
    """Have an idle process answer a request, or a new one."""
    idle, process = _idle(os.getpid()), None
    with suppress(IndexError):
        while not (waiting := idle.pop()).is_running():
            waiting.stop()
        process = waiting
    process = process or _Process()
    try:
        answer = process.ask(request)
    except BaseException:
        process.stop()
        raise
    idle.append(process)
    return answer
