"""How far a build has come, worked out from its sources."""

import time
from collections.abc import Callable
from typing import Any

from tokmap.writers.lane import Lane

Listener = Callable[[dict[str, Any]], object]

_INTERVAL = 0.1  # seconds


class Reporter:
    def __init__(self, lanes: list[Lane], listener: Listener | None) -> None:
        self._lanes, self._listener = lanes, listener
        self._started, self._last = time.monotonic(), 0.0
        self._weights = [lane.expected_tokens for lane in lanes]

    def __call__(self) -> None:
        now = time.monotonic()
        if not self._listener or (now - self._last < _INTERVAL and not all(lane.is_done for lane in self._lanes)):
            return
        self._last = now
        totals = [lane.totals() for lane in self._lanes]
        tokens, documents, size = map(sum, zip(*totals, strict=True))
        fresh = max(tokens - sum(lane.resumed for lane in self._lanes), 0)
        seconds = now - self._started
        done = left = None
        if all(weight or lane.is_done for weight, lane in zip(self._weights, self._lanes, strict=True)):
            parts = zip(self._lanes, totals, self._weights, strict=True)
            done = sum(_share_done(lane, total) * (w or 1) for lane, total, w in parts)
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


def _share_done(lane: Lane, totals: tuple[int, int, int]) -> float:
    tokens, _, size = totals
    shares = (lane.is_done, tokens / (lane.entry.budget or float("inf")), size / (lane.size or float("inf")))
    return min(max(shares), 1.0)
