"""Feeding the units of every source to this process, a pool or a cluster, until each source is done."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor, wait

from tokmap.encoders.encoder import Encoder
from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerFile
from tokmap.storage.base import Store
from tokmap.threads import thread_count
from tokmap.writers.jobs.journal import UnitResult, load_result
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.jobs.unit import Task, run_unit
from tokmap.writers.jobs.workers import WorkerSetup, pack, process_pool, run_packed, this_process

_CLUSTER_WINDOW = 8192  # units handed to an executor at once
_WORTH_A_POOL = {"fast": 200_000_000, "reference": 2_000_000}  # tokens; starting workers takes a second
_SECOND_TO_LOAD = 50_000  # ids: a larger vocabulary takes each worker that much longer
_WORTH_THREADS = 20_000_000
_QUIET = 2  # seconds without a result, after which the journal is asked how the units are doing

Submit = Callable[[SourceJob, int, Task], "Future[UnitResult]"]


def _worth_a_pool(encoder: Encoder) -> int:
    return _WORTH_A_POOL[encoder.engine] * max(encoder.info.vocab_size // _SECOND_TO_LOAD, 1)


class Scheduler:
    """Starts the units of a build's jobs, and hands each result back to its job."""

    def __init__(self, jobs: list[SourceJob], store: Store, encoder: Encoder, report: Callable[[], None]) -> None:
        self._jobs, self._store, self._encoder, self._report = jobs, store, encoder, report
        self._present = store.sizes()
        self._running: dict[Future[UnitResult], tuple[SourceJob, int]] = {}
        self._finished: queue.SimpleQueue[Future[UnitResult]] = queue.SimpleQueue()

    def run(self, tokenizer: TokenizerFile, workers: int | None, executor: Executor | None) -> None:
        encoder, jobs = self._encoder, [job for job in self._jobs if not job.is_local]
        units = sum(len(job.source.units) for job in jobs)
        tokens = sum(job.expected_tokens or _worth_a_pool(encoder) for job in jobs)
        if workers is None:
            workers = thread_count() // encoder.threads if tokens >= _worth_a_pool(encoder) else 1
        workers, is_heavy = min(workers, units), any(job.source.is_heavy for job in jobs)

        if executor is not None and jobs:
            try:
                self._run_on(self._sender(executor, tokenizer, threads=1), _CLUSTER_WINDOW, jobs)
            finally:
                self._drain()
        elif workers > 1:
            with process_pool(workers) as pool:
                self._run_on(self._sender(pool, tokenizer, max(thread_count() // workers, 1)), 2 * workers, jobs)
        elif units >= 2 * encoder.threads > 2 and tokens >= _WORTH_THREADS and not is_heavy:
            self._run_on_threads(jobs)
        self.run_here()

    def run_here(self) -> None:
        """Run whatever is left in this process, a unit at a time."""
        for job in self._jobs:
            self._run_here(job)

    def _sender(self, executor: Executor, tokenizer: TokenizerFile, threads: int) -> Submit:
        encoder = self._encoder
        setup = WorkerSetup(
            tokenizer, encoder.info, encoder.tokenizer.parse_special, encoder.wanted, threads, this_process()
        )
        return lambda job, index, task: executor.submit(run_packed, pack(setup, task))

    def _run_on_threads(self, jobs: list[SourceJob]) -> None:
        """Give each thread a unit, which is a fifth faster than sharing out the batches of one unit at a time.

        Few threads tokenize, since each has a cache of words to fill. Others wait for the disk meanwhile.
        """
        threads, stopping = self._encoder.threads, threading.Event()

        def start(job: SourceJob, index: int, task: Task) -> "Future[UnitResult]":
            def heard(work: UnitResult) -> None:
                if stopping.is_set():
                    raise CancelledError
                job.running[index] = work

            return waiting.submit(run_unit, task, self._encoder, heard, tokenizing)

        with ThreadPoolExecutor(threads) as tokenizing, ThreadPoolExecutor(2 * threads) as waiting:
            try:
                self._run_on(start, 2 * threads, jobs)
            finally:
                stopping.set()

    def _run_here(self, job: SourceJob) -> None:
        def heard(work: UnitResult) -> None:
            job.running[index] = work
            self._report()

        while started := job.start_next(self._store, self._present):
            index, task = started
            job.finish(index, run_unit(task, self._encoder, heard))
        self._report()

    def _run_on(self, submit: Submit, window: int, jobs: list[SourceJob]) -> None:
        while True:
            for job in jobs:
                while len(self._running) < window and (started := job.start_next(self._store, self._present)):
                    future = submit(job, *started)
                    self._running[future] = job, started[0]
                    future.add_done_callback(self._finished.put)
            self._report()
            if all(job.is_done for job in jobs):
                return
            try:
                future = self._finished.get(timeout=_QUIET)
            except queue.Empty:
                for job, index in list(self._running.values())[:64]:
                    saved = load_result(self._store, job.journal_name(index))
                    job.running[index] = max(saved, job.running[index], key=lambda work: work.tokens)
            else:
                job, index = self._running.pop(future)
                job.finish(index, self._outcome(future))

    def _outcome(self, future: Future[UnitResult]) -> UnitResult | Exception:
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
        """Wait for the tasks that are running. An executor cannot kill them, and none may outlive the lock."""
        wait([future for future in self._running if not future.cancel()])
