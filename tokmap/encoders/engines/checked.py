"""Holding an engine to the reference's ids: probes before it is used, and a sample of its output while it runs."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from tokmap.arrays import Documents
from tokmap.encoders.probes import PROBES
from tokmap.encoders.tokenizer import Tokenizer, Unverified
from tokmap.errors import TokMapError

_FIRST_CHECK = 1 << 15  # characters checked at the start
_CHECK_RATE = 0.0002  # and the share of all later ones
_CHECK_LIMIT = 1 << 11  # of a longer text, a slice is checked


class Engine(Protocol):
    """What `CheckedEngine` needs of something that runs a tokenizer faster than its own library."""

    name: str
    added: list[str]  # the tokenizer's added tokens

    def wait(self) -> None:
        """Until it has loaded. Raises `Unverified` if it cannot."""

    def encode(self, texts: list[str]) -> Documents: ...


class CheckedEngine:
    """An engine whose ids are compared with the reference's, on probes at first and on samples later."""

    def __init__(self, engine: Engine, reference: Tokenizer) -> None:
        """Waits for the engine and runs the probes. Raises `Unverified` if the reference must run instead."""
        self.engine, self._reference = engine, reference
        self._credit = float(_FIRST_CHECK)
        engine.wait()
        added = [*reference.specials, *engine.added]
        probes = [*PROBES, "".join(added[:1000]), " a".join(added[:1000]), *added[:4]]
        wrong = self._first_difference(probes, engine.encode(probes), range(len(probes)))
        if wrong is not None:
            raise Unverified(f"{engine.name} differs from the reference on the probe {wrong[:40]!r}")

    def encode(self, texts: list[str]) -> Documents:
        encoded = self.engine.encode(texts)
        self._recheck(texts, encoded)
        return encoded

    def _recheck(self, texts: list[str], encoded: Documents) -> None:
        self._credit += _CHECK_RATE * sum(map(len, texts))
        whole, slices = [], []
        for at in range(0, len(texts), 1 + len(texts) // 256):
            if self._credit <= 0:
                break
            if len(texts[at]) <= _CHECK_LIMIT:
                whole.append(at)
            else:
                slices.append(texts[at][len(texts[at]) // 2 :][:_CHECK_LIMIT])
            self._credit -= min(len(texts[at]), _CHECK_LIMIT) + 1
        wrong = self._first_difference(texts, encoded, whole) if whole else None
        if wrong is None and slices:
            wrong = self._first_difference(slices, self.engine.encode(slices), range(len(slices)))
        if wrong is not None:
            raise TokMapError(
                f"The fast engine and the reference disagree on the text that starts {wrong[:60]!r}, so "
                'nothing was committed. Run it again with engine="reference" (--engine reference).'
            )

    def _first_difference(self, texts: list[str], encoded: Documents, chosen: Iterable[int]) -> str | None:
        chosen = [at for at in chosen if not self._reference.version_dependent(texts[at])]
        expected = self._reference.encode([texts[at] for at in chosen])
        for number, at in enumerate(chosen):
            if not np.array_equal(encoded.document(at), expected.document(number)):
                return texts[at]
        return None
