"""Batches of text to documents of ids, on the fastest engine that is known to be exact."""

from collections.abc import Callable, Generator, Iterable
from functools import cached_property
from typing import TypeVar

import numpy as np

from tokmap.encoders.fast import FastEngine
from tokmap.encoders.threads import in_order, thread_count
from tokmap.encoders.tokenizer import Encoded, Tokenizer, Unverified, well_formed
from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerInfo

T = TypeVar("T")

ENGINES = ("auto", "reference")


class Encoder:
    def __init__(self, tokenizer: Tokenizer, info: TokenizerInfo, engine: str) -> None:
        self.tokenizer = tokenizer
        self.info = info
        self.wanted = engine

    @cached_property
    def _choice(self) -> tuple[FastEngine | Tokenizer, str | None]:
        if self.wanted == "reference":
            return self.tokenizer, 'engine="reference" was asked for'
        try:
            return FastEngine(self.tokenizer, self.info.vocab_size), None
        except Unverified as reason:
            return self.tokenizer, str(reason)

    @property
    def engine(self) -> str:
        return "reference" if self.reason else "fast"

    @property
    def reason(self) -> str | None:
        """Why the fast engine is not used."""
        return self._choice[1]

    @property
    def useful_threads(self) -> int:
        """As many as one process can keep busy, since reading and parsing take turns at the interpreter."""
        return 1 if self.reason else 4

    def encode_each(
        self, batches: Iterable[T], texts: Callable[[T], list[str]]
    ) -> Generator[tuple[T, Encoded], None, None]:
        """Each batch with its documents. The references have threads of their own; the fast engine gets ours."""
        threads = min(self.useful_threads, thread_count())
        return in_order(lambda batch: (batch, self.encode(texts(batch))), batches, threads)

    def encode(self, texts: list[str]) -> Encoded:
        """Each text as `[bos] + ids + [eos]`, in the cache's dtype."""
        ids, bounds = self._run(texts)
        info = self.info
        if ids.max(initial=0) >= info.vocab_size:  # narrowing would wrap it silently
            raise TokMapError(
                f"{info.name} gave the id {ids.max():,}, beyond its vocabulary of {info.vocab_size:,}. "
                "Mend the tokenizer's get_vocab()."
            )
        added = info.bos_added + info.eos_added
        if not added:
            return Encoded(ids.astype(info.dtype), bounds)
        bounds = bounds + added * np.arange(len(bounds))
        tokens = np.empty(bounds[-1], info.dtype)
        is_text = np.ones(len(tokens), bool)
        for separator, places in ((info.bos, bounds[:-1]), (info.eos, bounds[1:] - 1)):
            if separator is not None:
                tokens[places] = separator
                is_text[places] = False
        tokens[is_text] = ids.astype(info.dtype)
        return Encoded(tokens, bounds)

    def _run(self, texts: list[str]) -> Encoded:
        engine = self._choice[0]
        try:
            try:
                return engine.encode(texts)
            except (UnicodeEncodeError, TypeError):  # how the engines refuse a lone surrogate
                return engine.encode([well_formed(text) for text in texts])
        except BaseException as error:
            # The Rust libraries fail with a bare Exception, or with a panic that `except Exception` misses.
            if type(error) is not Exception and type(error).__name__ != "PanicException":
                raise
            longest = max(texts, key=len)
            raise TokMapError(
                f"{self.info.name} failed on a batch of text ({error}). Its longest document has "
                f"{len(longest):,} characters and starts {longest[:40]!r}. Split that one or leave it out."
            ) from error
