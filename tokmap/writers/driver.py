"""Feeding the units of every source to this process, a pool or a cluster, until each source is done."""

import queue
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack
from functools import partial

from tokmap.encoders.encoder import Encoder
from tokmap.encoders.threads import thread_count
from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerFile
from tokmap.format.store import Store
from tokmap.sources.units import expected_tokens
from tokmap.writers.journal import Work, load_work
from tokmap.writers.lane import Lane
from tokmap.writers.unit import run_unit
from tokmap.writers.workers import Setup, pack, process_pool, run_packed, this_process

_CLUSTER_WINDOW = 8192  # units handed to an executor at once
_WORTH_A_POOL = {"fast": 200_000_000, "reference": 2_000_000}  # tokens; starting workers takes a second


class Driver:
    def __init__(self, lanes: list[Lane], store: Store, encoder: Encoder, report: Callable[[], None]) -> None:
        self._lanes, self._store, self._encoder, self._report = lanes, store, encoder, report
        self._present = store.sizes()
        self._running: dict[Future[Work], tuple[Lane, int]] = {}
        self._finished: queue.SimpleQueue[Future[Work]] = queue.SimpleQueue()

    def run(self, tokenizer: TokenizerFile, workers: int | None, executor: Executor | None) -> None:
        portable = [lane for lane in self._lanes if not lane.is_local]
        if executor is None:
            units = sum(len(lane.inputs.units) for lane in portable)
            workers = min(workers or self._default_workers(portable), units)
        if portable and (executor is not None or workers != 1):
            encoder = self._encoder
            threads = 1 if executor else max(thread_count() // (workers or 1), 1)
            parse_special = encoder.tokenizer.parse_special
            setup = Setup(tokenizer, encoder.info, parse_special, encoder.wanted, threads, this_process())
            with ExitStack() as stack:
                if executor is None:
                    executor = stack.enter_context(process_pool(workers or 1))
                else:  # its tasks cannot be killed, and must not write once the lock is gone
                    stack.callback(self._drain)
                self._run_on(executor, 2 * workers if workers else _CLUSTER_WINDOW, setup, portable)
        for lane in self._lanes:
            self._run_here(lane)

    def _default_workers(self, lanes: list[Lane]) -> int:
        engine = self._encoder.engine
        tokens = 0
        for lane in lanes:
            guess = sum(map(expected_tokens, lane.inputs.units)) or _WORTH_A_POOL[engine]
            tokens += min(guess, lane.entry.budget or guess)
        if tokens < _WORTH_A_POOL[engine]:
            return 1
        return max(thread_count() // self._encoder.useful_threads, 1)

    def _run_here(self, lane: Lane) -> None:
        while started := lane.start_next(self._store, self._present):
            index, task = started
            lane.finish(index, run_unit(task, self._encoder, partial(self._heard, lane, index)))
        self._report()

    def _heard(self, lane: Lane, index: int, work: Work) -> None:
        lane.running[index] = work
        self._report()

    def _run_on(self, executor: Executor, window: int, setup: Setup, lanes: list[Lane]) -> None:
        while True:
            for lane in lanes:
                while len(self._running) < window and (started := lane.start_next(self._store, self._present)):
                    future = executor.submit(run_packed, pack(setup, started[1]))
                    self._running[future] = lane, started[0]
                    future.add_done_callback(self._finished.put)
            self._report()
            if all(lane.is_done for lane in lanes):
                return
            try:
                future = self._finished.get(timeout=2)
            except queue.Empty:  # long units, such as large compressed files, show their progress in the journal
                for lane, index in list(self._running.values())[:64]:
                    lane.running[index] = load_work(self._store, lane.journal_name(index))
                continue
            lane, index = self._running.pop(future)
            lane.finish(index, self._outcome(future))

    def _outcome(self, future: Future[Work]) -> Work | Exception:
        try:
            return future.result()
        except Exception as error:
            if isinstance(error, BrokenExecutor) or type(error).__name__ in ("KilledWorker", "CancelledError"):
                raise TokMapError(
                    f"{self._store.place}: a worker was lost ({type(error).__name__}), perhaps for lack of "
                    "memory. Run the build again, with fewer workers if need be; it keeps what is finished."
                ) from error
            return error

    def _drain(self) -> None:
        wait([future for future in self._running if not future.cancel()])
