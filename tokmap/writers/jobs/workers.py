"""Running a unit in another process, on this machine or on a cluster."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import NamedTuple

import cloudpickle

from tokmap.encoders.encoder import Encoder
from tokmap.encoders.loading import load_saved
from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerFile, TokenizerInfo
from tokmap.threads import THREADS
from tokmap.writers.jobs.journal import UnitResult
from tokmap.writers.jobs.unit import Task, run_unit

_PROCESS = os.urandom(8)
_loading = threading.Lock()
_loaded: dict["WorkerSetup", Encoder] = {}


class WorkerSetup(NamedTuple):
    """How a worker makes the encoder. It reads the tokenizer from the cache, so tasks stay small."""

    file: TokenizerFile
    info: TokenizerInfo
    parse_special: bool
    engine: str
    threads: int
    scheduler: tuple[bytes, int]


def this_process() -> tuple[bytes, int]:
    return _PROCESS, os.getpid()


def pack(setup: WorkerSetup, task: Task) -> bytes:
    """Pickled here, so that a lambda for `where` reaches the workers of any executor."""
    try:
        return bytes(cloudpickle.dumps((setup, task)))
    except Exception as error:  # whatever the user's function holds
        raise TokMapError(f"The where function cannot be sent to a worker ({error}). Pass workers=1.") from error


def run_packed(packed: bytes) -> UnitResult:
    setup, task = cloudpickle.loads(packed)
    with _loading:
        if setup not in _loaded:
            if setup.scheduler != this_process():
                os.environ.setdefault(THREADS, str(setup.threads))
            if task.store.read(setup.file.name) is None:
                raise TokMapError(f"{task.store.location}: a worker cannot see it. Build to storage that all share.")
            tokenizer = load_saved(setup.file.kind, task.store.attachment(setup.file), setup.parse_special)
            _loaded.clear()
            _loaded[setup] = Encoder(tokenizer, setup.info, setup.engine)
            _ = _loaded[setup].engine  # chosen once, not by each thread; it loads while the reference does
        encoder = _loaded[setup]
    return run_unit(task, encoder)


@contextmanager
def process_pool(workers: int) -> Iterator[Executor]:
    # Unlike the standard pool, loky's neither forks a process that has threads nor imports the user's script.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, initializer=_follow, initargs=(os.getpid(),))
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _follow(scheduler: int) -> None:
    """Make this worker end when the scheduler does, even if that is killed. Ctrl-C is the scheduler's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == scheduler:
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
