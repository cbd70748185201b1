"""Batches of text to documents of ids, on the fastest engine that is known to be exact."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from tokmap.arguments import flag
from tokmap.arrays import Documents, Tokens
from tokmap.encoders.cutting import LONG_TEXT, MEMORY_PER_BYTE, Cutter, memory_limit
from tokmap.encoders.dropped_text import DroppedText, DroppedTextCounter
from tokmap.encoders.engines.checked import CheckedEngine
from tokmap.encoders.engines.fast import FastEngine, spliced
from tokmap.encoders.identity import Separator, identify
from tokmap.encoders.loading import read_tokenizer
from tokmap.encoders.separators import Separators
from tokmap.encoders.tokenizer import LibraryError, Tokenizer, Unverified, well_formed
from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerInfo
from tokmap.threads import thread_count

ENGINES = ("auto", "reference")

Choice = tuple[FastEngine | Tokenizer, str | None]  # the engine, and why it is not the fast one


class Refusal(NamedTuple):
    """Why one text cannot be tokenized."""

    reason: str  # what a skipped row is counted as
    cause: str
    remedy: str


class Unencodable(TokMapError):
    """Some texts of a batch cannot be tokenized. The caller knows where they came from."""

    def __init__(self, refusals: dict[int, Refusal]) -> None:
        first = refusals[min(refusals)]
        super().__init__(f"A text {first.cause}. {first.remedy}.")
        self.refusals = refusals  # by index, in order

    def __reduce__(self) -> tuple[object, ...]:
        return Unencodable, (self.refusals,)


def start_engine(tokenizer: Tokenizer, wanted: str) -> Choice:
    """Choose the engine. The fast one goes on loading after this returns, which is most of a build's start."""
    if wanted == "reference":
        return tokenizer, 'engine="reference" was asked for'
    try:
        return FastEngine(tokenizer), None
    except Unverified as reason:
        return tokenizer, str(reason)


class Encoder:
    """Turns texts into a cache's documents: a tokenizer, the engine that runs it, and the separators."""

    def __init__(self, tokenizer: Tokenizer, info: TokenizerInfo, engine: str, started: Choice | None = None) -> None:
        """Unless it has been started, the engine is loaded when it is first needed."""
        self.tokenizer = tokenizer
        self.info = info
        self.wanted = engine
        self.separators = Separators(tokenizer, info.bos, info.eos)
        self._started = started
        self._cutter = Cutter(tokenizer)
        self._dropped = DroppedTextCounter(tokenizer, [info.bos, info.eos])

    @cached_property
    def _choice(self) -> tuple[CheckedEngine | Tokenizer, str | None]:
        engine, reason = self._started or start_engine(self.tokenizer, self.wanted)
        self.tokenizer.load()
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
        """How many threads should call `encode`. A reference has its own, and Python can feed about four engines."""
        return 1 if self.reason else min(thread_count(), 4)

    def encode(self, texts: list[str], uncut_limit: int | None = None) -> Documents:
        """Each text as `[bos] + ids + [eos]`, in the cache's dtype. May raise `Unencodable`.

        `uncut_limit` is the most bytes to tokenize in one piece. The machine's memory is a limit too.
        """
        return self.separators.around(self._bare(texts, uncut_limit))

    def encode_bare(self, texts: list[str], parse_special: bool, uncut_limit: int | None = None) -> Documents:
        """Each text's ids with no BOS or EOS, under this `parse_special` in place of the tokenizer's."""
        if parse_special == self.tokenizer.parse_special:
            return self._bare(texts, uncut_limit)
        return self._twin.encode(texts, uncut_limit)

    @cached_property
    def _twin(self) -> "Encoder":
        tokenizer = self.tokenizer.parsing(not self.tokenizer.parse_special)
        return Encoder(tokenizer, replace(self.info, bos=None, eos=None), self.wanted)

    def dropped_text(self, texts: list[str], documents: Documents) -> DroppedText:
        """What `encode` lost of these texts in making these documents."""
        return self._dropped.count(texts, documents)

    def notes(self, dropped: Iterable[tuple[str, DroppedText]] = ()) -> list[str]:
        """For a summary: what the user should know of the tokenizer, and of what it lost of these named sources."""
        by_source = defaultdict(list)
        for source, some in dropped:
            by_source[source].append(some)
        lost = [note for source, parts in by_source.items() for note in DroppedText.sum(parts).notes(source)]
        return [*self.tokenizer.notes, *lost]

    def _bare(self, texts: list[str], uncut_limit: int | None) -> Documents:
        if max(map(len, texts), default=0) <= LONG_TEXT:
            with suppress(LibraryError):
                return self._run(texts)
        # Long texts go one by one, and so do all if one of them fails.
        short = [text if len(text) <= LONG_TEXT else "" for text in texts]
        try:
            encoded, alone = self._run(short), [at for at, text in enumerate(texts) if len(text) > LONG_TEXT]
        except LibraryError:
            encoded, alone = self._run([""] * len(texts)), list(range(len(texts)))
        results = {at: self._alone(texts[at], uncut_limit) for at in alone}
        if refusals := {at: result for at, result in results.items() if isinstance(result, Refusal)}:
            raise Unencodable(refusals)
        return spliced(encoded, {at: result for at, result in results.items() if isinstance(result, list)})

    def _alone(self, text: str, uncut_limit: int | None) -> list[Tokens] | Refusal:
        try:
            if len(text) <= LONG_TEXT:
                return [self._run([text]).ids]
            with _library_errors():
                cuts = self._cutter.cuts(text)
            return self._too_long(text, cuts, uncut_limit) or list(self._cutter.encode(text, cuts, self._run))
        except LibraryError as error:
            cause = f"makes {self.info.name} fail ({error}). It has {len(text):,} characters and starts {text[:40]!r}"
            return Refusal("tokenizer failed", cause, "Split it or leave it out")

    def _too_long(self, text: str, cuts: list[int], uncut_limit: int | None) -> Refusal | None:
        size = max(len(text[start:stop].encode(errors="replace")) for start, stop in pairwise(cuts))
        fits = size * MEMORY_PER_BYTE <= memory_limit()
        if fits and size <= (uncut_limit or size):
            return None
        cause = (
            f"is too long to tokenize: it has {size:,} bytes in a row where {self.info.name} cannot be shown to allow "
            f"a cut, and those would need about {size * MEMORY_PER_BYTE / 1e9:.1f} GB of memory"
        )
        remedy = f"Split it, raise max_doc_bytes to {4 * size:,} to allow that" if fits else "Split it"
        return Refusal("too long", cause, remedy)

    def _run(self, texts: list[str]) -> Documents:
        engine, info = self._choice[0], self.info
        with _library_errors():
            try:
                encoded = engine.encode(texts)
            except (UnicodeEncodeError, TypeError):  # how the engines refuse a lone surrogate
                encoded = engine.encode([well_formed(text) for text in texts])
        if encoded.ids.max(initial=0) >= info.vocab_size:  # narrowing would wrap it silently
            raise TokMapError(
                f"{info.name} gave the id {encoded.ids.max():,}, beyond its vocabulary of {info.vocab_size:,}. "
                "Fix the tokenizer's get_vocab()."
            )
        return Documents(encoded.ids.astype(info.dtype, copy=False), encoded.edges)


@contextmanager
def _library_errors() -> Iterator[None]:
    """The Rust libraries fail with a bare Exception, or with a panic that `except Exception` misses."""
    try:
        yield
    except BaseException as error:
        if type(error) is not Exception and type(error).__name__ != "PanicException":
            raise
        raise LibraryError(error) from error


def load_encoder(
    given: object, bos: Separator, eos: Separator, parse_special: bool, engine: str, stored: TokenizerInfo | None = None
) -> Encoder:
    """The encoder for a user's arguments. The fast engine loads meanwhile, on a thread.

    `stored` is what a cache that may be up to date says of its tokenizer. Neither library is loaded for that.
    """
    tokenizer = read_tokenizer(given, flag("parse_special", parse_special))
    if stored is not None:
        return as_stored(Encoder(tokenizer, identify(tokenizer, bos, eos), engine), stored, bos, eos)
    started = start_engine(tokenizer, engine)
    tokenizer.load()
    return Encoder(tokenizer, identify(tokenizer, bos, eos), engine, started)


def as_stored(
    encoder: Encoder, stored: TokenizerInfo, bos: Separator, eos: Separator, vocab_size: int | None = None
) -> Encoder:
    """The encoder to go on with for a cache: this one, unless an earlier reading of the same files made the cache."""

    def agreement(info: TokenizerInfo) -> tuple[bool, bool]:
        return (
            info.encoder_fingerprint == stored.encoder_fingerprint,
            info.vocab_fingerprint == stored.vocab_fingerprint,
        )

    for read in () if all(agreement(encoder.info)) else encoder.tokenizer.earlier:
        with suppress(TokMapError):  # such as for lack of transformers; the cache then counts as another tokenizer's
            tokenizer = read()
            info = identify(tokenizer, bos, eos, vocab_size)
            if agreement(info) > agreement(encoder.info):
                note = (
                    f"the cache was made when tokmap read {encoder.info.name} differently, and keeps to that reading. "
                    "A new cache may get other ids"
                )
                tokenizer.notes = [*tokenizer.notes, note]
                return Encoder(tokenizer, info, encoder.wanted)
    return encoder
