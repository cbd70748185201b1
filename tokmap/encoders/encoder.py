"""Batches of text to documents of ids, on the fastest engine that is known to be exact."""

from collections.abc import Callable, Generator, Iterable
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from tokmap.arguments import flag
from tokmap.arrays import Documents
from tokmap.encoders.engines.checked import CheckedEngine
from tokmap.encoders.engines.fast import EngineLoader, FastEngine
from tokmap.encoders.identity import Separator, identify
from tokmap.encoders.loading import load_tokenizer
from tokmap.encoders.tokenizer import Tokenizer, Unverified, well_formed
from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerInfo
from tokmap.threads import in_order, thread_count

T = TypeVar("T")

ENGINES = ("auto", "reference")
_LONG = 1000  # tokens in a document, from which on copying each is quicker than masking them all

Choice = tuple[FastEngine | Tokenizer, str | None]  # the engine, and why it is not the fast one


def start_engine(tokenizer: Tokenizer, wanted: str, loader: EngineLoader) -> Choice:
    """The fast engine goes on loading after this returns. That takes longer than all else in a build's start."""
    if wanted == "reference":
        return tokenizer, 'engine="reference" was asked for'
    try:
        return FastEngine(tokenizer, loader), None
    except Unverified as reason:
        return tokenizer, str(reason)


class Encoder:
    def __init__(self, tokenizer: Tokenizer, info: TokenizerInfo, engine: str, started: Choice | None = None) -> None:
        """Unless it has been started, the engine is loaded when it is first needed."""
        self.tokenizer = tokenizer
        self.info = info
        self.wanted = engine
        self._started = started

    @cached_property
    def _choice(self) -> tuple[CheckedEngine | Tokenizer, str | None]:
        engine, reason = self._started or start_engine(self.tokenizer, self.wanted, EngineLoader())
        if isinstance(engine, Tokenizer):
            return engine, reason
        try:
            return CheckedEngine(engine, self.tokenizer), None
        except Unverified as failure:
            return self.tokenizer, str(failure)

    @property
    def engine(self) -> str:
        return "reference" if self.reason else "fast"

    @property
    def reason(self) -> str | None:
        """Why the fast engine is not used."""
        return self._choice[1]

    @property
    def threads(self) -> int:
        """The references have threads of their own. For the fast engine, one interpreter can feed about four."""
        return 1 if self.reason else min(thread_count(), 4)

    def encode_each(
        self, batches: Iterable[T], texts: Callable[[T], list[str]], threads: int | None = None
    ) -> Generator[tuple[T, Documents], None, None]:
        """Each batch with its documents, in order."""
        return in_order(lambda batch: (batch, self.encode(texts(batch))), batches, threads or self.threads)

    def encode(self, texts: list[str]) -> Documents:
        """Each text as `[bos] + ids + [eos]`, in the cache's dtype."""
        encoded = self._run(texts)
        ids, info = encoded.ids, self.info
        if ids.max(initial=0) >= info.vocab_size:  # narrowing would wrap it silently
            raise TokMapError(
                f"{info.name} gave the id {ids.max():,}, beyond its vocabulary of {info.vocab_size:,}. "
                "Mend the tokenizer's get_vocab()."
            )
        return _with_separators(Documents(ids.astype(info.dtype), encoded.edges), info.bos, info.eos)

    def _run(self, texts: list[str]) -> Documents:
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


def _with_separators(documents: Documents, bos: int | None, eos: int | None) -> Documents:
    if bos is None and eos is None:
        return documents
    ids, bare = documents.ids, documents.edges
    before, after = (np.array([] if token is None else [token], ids.dtype).data for token in (bos, eos))
    bounds = bare + (len(before) + len(after)) * np.arange(len(bare))
    if len(ids) > _LONG * len(bare):
        text = ids.data
        parts = [part for start, stop in pairwise(bare.tolist()) for part in (before, text[start:stop], after)]
        return Documents(np.frombuffer(b"".join(parts), ids.dtype), bounds)
    tokens = np.empty(bounds[-1], ids.dtype)
    is_text = np.ones(len(tokens), bool)
    for separator, places in ((bos, bounds[:-1]), (eos, bounds[1:] - 1)):
        if separator is not None:
            tokens[places] = separator
            is_text[places] = False
    tokens[is_text] = ids
    return Documents(tokens, bounds)


def load_encoder(
    given: object, bos: Separator, eos: Separator, parse_special: bool, engine: str, is_needed: bool
) -> Encoder:
    """If the fast engine will be needed, it loads while the reference does, and while all else is prepared."""
    is_eager, loader = is_needed and engine == "auto", EngineLoader()
    tokenizer = load_tokenizer(given, flag("parse_special", parse_special), loader.head_start if is_eager else None)
    started = start_engine(tokenizer, engine, loader) if is_eager else None
    return Encoder(tokenizer, identify(tokenizer, bos, eos), engine, started)
