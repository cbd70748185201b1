"""How far a build has come, worked out from its sources."""

import time

from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.options import Listener

_INTERVAL = 0.1  # seconds


class Reporter:
    """Tells a listener how far a build has come, now and then."""

    def __init__(self, jobs: list[SourceJob], listener: Listener | None) -> None:
        self._jobs, self._listener = jobs, listener
        self._started, self._last = time.monotonic(), 0.0
        self._weights = [job.expected_tokens for job in jobs]

    def __call__(self) -> None:
        now = time.monotonic()
        if not (self._listener and self._jobs):
            return
        if now - self._last < _INTERVAL and not all(job.is_done for job in self._jobs):
            return
        self._last = now
        totals = [job.totals() for job in self._jobs]
        tokens, documents, size = map(sum, zip(*totals, strict=True))
        fresh = max(tokens - sum(job.resumed for job in self._jobs), 0)
        seconds = now - self._started
        done = left = None
        if all(weight or job.is_done for weight, job in zip(self._weights, self._jobs, strict=True)):
            parts = zip(self._jobs, totals, self._weights, strict=True)
            done = sum(_share_done(job, total) * (w or 1) for job, total, w in parts)
            done /= sum(weight or 1 for weight in self._weights)
            left = seconds * (1 - done) * tokens / (done * fresh) if done and fresh else None
        self._listener(
            {
                "tokens": tokens,
                "documents": documents,
                "bytes": size,
                "done": None if done is None else round(done, 4),
                "tokens_per_second": round(fresh / max(seconds, 1e-3)),
                "seconds": round(seconds, 1),
                "seconds_left": None if left is None else round(left, 1),
            }
        )


def _share_done(job: SourceJob, totals: tuple[int, int, int]) -> float:
    tokens, _, size = totals
    shares = (job.is_done, tokens / (job.source.budget or float("inf")), size / (job.size or float("inf")))
    return min(max(shares), 1.0)
