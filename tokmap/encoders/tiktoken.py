"""Tokenizers that are a table of ranks and a pattern, run by tiktoken."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any, Self

import msgspec
import tiktoken

from tokmap.arrays import Documents
from tokmap.encoders.bytelevel import CL100K, GPT2, LLAMA3, R50K, SCANNED, spell, unspell
from tokmap.encoders.tokenizer import ANY_BYTE, Spec, Tokenizer, Unverified
from tokmap.encoders.unicode import composed
from tokmap.errors import TokMapError
from tokmap.remote.retry import retried
from tokmap.threads import thread_count

# The regex that splits as each pattern does and that the fast engine has a scanner for. None: ByteLevel's own.
# cl100k differs from Llama 3 on whitespace that ends a text; `FastEngine` sends those to the reference.
_EQUIVALENTS = {GPT2: None, R50K: None, CL100K: LLAMA3} | {regex: regex for regex in SCANNED}


class TiktokenTokenizer(Tokenizer):
    """A tokenizer that splits a text by a regex, and merges the bytes of each piece by their ranks."""

    kind = "tiktoken"
    composes = False  # whether a text is put into NFC first, as Qwen's tokenizer does

    def __init__(
        self, name: str, pattern: str, ranks: dict[bytes, int], specials: dict[str, int], parse_special: bool
    ) -> None:
        self.name, self.specials, self.parse_special = name, specials, parse_special
        self._pattern, self._ranks = pattern, ranks
        self._class = "Encoding"

    @classmethod
    def of(cls, live: tiktoken.Encoding, parse_special: bool) -> Self:
        # tiktoken's own guide to extending an encoding reads these three.
        parts = live._pat_str, live._mergeable_ranks, dict(live._special_tokens)  # noqa: SLF001
        self = cls(f"tiktoken:{live.name}", *parts, parse_special)
        self._encoding, self._class = live, type(live).__qualname__
        self.has_code = type(live) is not tiktoken.Encoding
        return self

    @classmethod
    def named(cls, name: str, parse_special: bool) -> Self:
        try:
            return cls.of(retried(tiktoken.get_encoding, first_contact=True)(name), parse_special)
        except ValueError as error:
            known = ", ".join(tiktoken.list_encoding_names())
            raise TokMapError(f"tiktoken cannot load an encoding {name!r}. Choose one of: {known}.") from error
        except OSError as error:
            raise TokMapError(
                f"tiktoken could not download {name!r} ({type(error).__name__}). Connect to the internet, or "
                "point TIKTOKEN_CACHE_DIR at a folder that holds it."
            ) from error

    @classmethod
    def from_saved(cls, data: bytes, parse_special: bool) -> Self:
        saved = msgspec.json.decode(data)
        ranks = {unspell(token): rank for token, rank in saved["ranks"].items()}
        self = cls(saved["name"], saved["pattern"], ranks, saved["specials"], parse_special)
        self.composes = saved.get("normalizer") == "NFC"
        return self

    @cached_property
    def _encoding(self) -> tiktoken.Encoding:
        return self._with_ranks(self._ranks, self.specials)

    def _with_ranks(self, ranks: dict[bytes, int], specials: dict[str, int]) -> tiktoken.Encoding:
        try:
            return tiktoken.Encoding(self.name, pat_str=self._pattern, mergeable_ranks=ranks, special_tokens=specials)
        except ValueError as error:
            raise TokMapError(f"{self.name}: tiktoken cannot load it ({error}). Download it again.") from error

    def load(self) -> None:
        _ = self._encoding

    def encode(self, texts: list[str]) -> Documents:
        threads = thread_count()
        if threads == 1 or len(texts) == 1 or sum(map(len, texts)) < 100_000:
            return Documents.of(self._encode_each(texts))
        # tiktoken's own batch call makes a future per text, which costs more than a short text does.
        step = -(-len(texts) // (4 * threads))
        with ThreadPoolExecutor(threads) as pool:
            parts = pool.map(self._encode_each, (texts[at : at + step] for at in range(0, len(texts), step)))
            return Documents.of(list(chain.from_iterable(parts)))

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        if self.composes:
            texts = [composed(text, self.specials if self.parse_special else ()) for text in texts]
        if self.parse_special:
            return [self._encoding.encode(text, allowed_special="all") for text in texts]
        return [self._encoding.encode_ordinary(text) for text in texts]

    def decode(self, ids: list[int]) -> str:
        try:
            return self._encoding.decode(ids)
        except KeyError:  # an id in a gap of the vocabulary
            return self._encoding.decode([index for index in ids if index in self._known_ids])

    @cached_property
    def _known_ids(self) -> frozenset[int]:
        return frozenset(self.vocabulary())

    def token_id(self, token: str) -> int | None:
        return self.specials.get(token, self._ranks.get(token.encode()))

    def vocabulary(self) -> dict[int, bytes]:
        ordinary = {rank: token for token, rank in self._ranks.items()}
        return ordinary | {index: token.encode() for token, index in self.specials.items()}

    def droppable(self) -> bytes:
        """tiktoken passes over whatever the pattern does not match."""
        return b"" if self._pattern in _EQUIVALENTS or self.has_code else ANY_BYTE

    def dropped(self, texts: list[str]) -> list[int]:
        speller, allowed = self._speller, set(self.specials) if self.parse_special else set()
        kept = (speller.decode(speller.encode(text, allowed_special=allowed, disallowed_special=())) for text in texts)
        return [len(text) - len(rest) for text, rest in zip(texts, kept, strict=True)]

    @cached_property
    def _speller(self) -> tiktoken.Encoding:
        specials = {token: index for index, token in enumerate(self.specials, 256)}
        return self._with_ranks({bytes([byte]): byte for byte in range(256)}, specials)

    def rules(self) -> Any:
        rules = [self._pattern, sorted(self.specials.items()), self._class]
        return [*rules, "NFC"] if self.composes else rules

    @cached_property
    def _spelled(self) -> dict[str, int]:
        return dict(zip(map(spell, self._ranks), self._ranks.values(), strict=True))

    def saved(self) -> bytes:
        name = self.name.removeprefix("tiktoken:")
        saved = {"name": name, "pattern": self._pattern, "specials": self.specials, "ranks": self._spelled}
        return msgspec.json.encode(saved | {"normalizer": "NFC"} if self.composes else saved)

    def outline(self) -> Spec:
        if self.has_code:
            raise Unverified("the tokenizer has custom code")
        if self._pattern not in _EQUIVALENTS:
            raise Unverified("the tokenizer's pattern is not a verified one")
        regex = _EQUIVALENTS[self._pattern]
        split = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": not regex}
        if regex:
            isolate = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
            split = {"type": "Sequence", "pretokenizers": [isolate, split]}
        flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
        specials = self.specials if self.parse_special else {}
        return {
            "added_tokens": [{"id": index, "content": token} | flags for token, index in specials.items()],
            "normalizer": {"type": "NFC"} if self.composes else None,
            "pre_tokenizer": split,
            "model": {"type": "BPE", "ignore_merges": True},
            "keeps_ending_whole": self._pattern == CL100K,
        }

    def spec(self) -> Spec:
        outline = self.outline()
        if self.parse_special and any(other.startswith(one) for one, other in pairwise(sorted(self.specials))):
            raise Unverified("one special token starts with another")
        vocab = dict(sorted(self._spelled.items(), key=itemgetter(1)))
        return outline | {"model": outline["model"] | {"vocab": vocab, "merges": _merges(vocab)}}


def _merges(vocab: dict[str, int]) -> list[str]:
    """tiktoken joins any two neighbours that spell a token, lowest rank first. This lists every such pair."""
    tokens = set(vocab)  # quicker to search than the dict
    return [
        f"{left} {right}"
        for token in vocab
        for cut in range(1, len(token))
        if (left := token[:cut]) in tokens and (right := token[cut:]) in tokens
    ]
