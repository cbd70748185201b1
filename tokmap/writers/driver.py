"""Feeding the units of every source to this process, a pool or a cluster, until each source is done."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor, wait

from tokmap.encoders.encoder import Encoder
from tokmap.encoders.threads import thread_count
from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerFile
from tokmap.format.store import Store
from tokmap.writers.journal import Work, load_work
from tokmap.writers.lane import Lane
from tokmap.writers.unit import Task, run_unit
from tokmap.writers.workers import Setup, pack, process_pool, run_packed, this_process

_CLUSTER_WINDOW = 8192  # units handed to an executor at once
_WORTH_A_POOL = {"fast": 200_000_000, "reference": 2_000_000}  # tokens; starting workers takes a second
_WORTH_THREADS = 20_000_000
_QUIET = 2  # seconds without a result, after which the journal is asked how the units are doing

Submit = Callable[[Lane, int, Task], "Future[Work]"]


class Driver:
    def __init__(self, lanes: list[Lane], store: Store, encoder: Encoder, report: Callable[[], None]) -> None:
        self._lanes, self._store, self._encoder, self._report = lanes, store, encoder, report
        self._present = store.sizes()
        self._running: dict[Future[Work], tuple[Lane, int]] = {}
        self._finished: queue.SimpleQueue[Future[Work]] = queue.SimpleQueue()

    def run(self, tokenizer: TokenizerFile, workers: int | None, executor: Executor | None) -> None:
        encoder, lanes = self._encoder, [lane for lane in self._lanes if not lane.is_local]
        units = sum(len(lane.inputs.units) for lane in lanes)
        tokens = sum(lane.expected_tokens or _WORTH_A_POOL[encoder.engine] for lane in lanes)
        if workers is None:
            workers = thread_count() // encoder.threads if tokens >= _WORTH_A_POOL[encoder.engine] else 1
        workers, is_heavy = min(workers, units), any(lane.inputs.is_heavy for lane in lanes)

        if executor is not None and lanes:
            try:
                self._run_on(self._sender(executor, tokenizer, threads=1), _CLUSTER_WINDOW, lanes)
            finally:
                self._drain()
        elif workers > 1:
            with process_pool(workers) as pool:
                self._run_on(self._sender(pool, tokenizer, max(thread_count() // workers, 1)), 2 * workers, lanes)
        elif units >= 2 * encoder.threads > 2 and tokens >= _WORTH_THREADS and not is_heavy:
            self._run_on_threads(lanes)
        for lane in self._lanes:
            self._run_here(lane)

    def _sender(self, executor: Executor, tokenizer: TokenizerFile, threads: int) -> Submit:
        encoder = self._encoder
        setup = Setup(tokenizer, encoder.info, encoder.tokenizer.parse_special, encoder.wanted, threads, this_process())
        return lambda lane, index, task: executor.submit(run_packed, pack(setup, task))

    def _run_on_threads(self, lanes: list[Lane]) -> None:
        """A unit to each thread is a fifth faster than sharing out the batches of one unit at a time.

        Few threads tokenize, since each has a cache of words to fill. Others wait for the disk meanwhile.
        """
        threads, stopping = self._encoder.threads, threading.Event()

        def start(lane: Lane, index: int, task: Task) -> "Future[Work]":
            def heard(work: Work) -> None:
                if stopping.is_set():
                    raise CancelledError
                lane.running[index] = work

            return waiting.submit(run_unit, task, self._encoder, heard, tokenizing)

        with ThreadPoolExecutor(threads) as tokenizing, ThreadPoolExecutor(2 * threads) as waiting:
            try:
                self._run_on(start, 2 * threads, lanes)
            finally:
                stopping.set()

    def _run_here(self, lane: Lane) -> None:
        def heard(work: Work) -> None:
            lane.running[index] = work
            self._report()

        while started := lane.start_next(self._store, self._present):
            index, task = started
            lane.finish(index, run_unit(task, self._encoder, heard))
        self._report()

    def _run_on(self, submit: Submit, window: int, lanes: list[Lane]) -> None:
        while True:
            for lane in lanes:
                while len(self._running) < window and (started := lane.start_next(self._store, self._present)):
                    future = submit(lane, *started)
                    self._running[future] = lane, started[0]
                    future.add_done_callback(self._finished.put)
            self._report()
            if all(lane.is_done for lane in lanes):
                return
            try:
                future = self._finished.get(timeout=_QUIET)
            except queue.Empty:
                for lane, index in list(self._running.values())[:64]:
                    saved = load_work(self._store, lane.journal_name(index))
                    lane.running[index] = max(saved, lane.running[index], key=lambda work: work.tokens)
            else:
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
        """A user's executor cannot kill its tasks, and they must not write once the lock is gone."""
        wait([future for future in self._running if not future.cancel()])
