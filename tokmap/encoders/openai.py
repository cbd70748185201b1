"""tiktoken's encodings."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import msgspec
import tiktoken

from tokmap.arrays import Documents
from tokmap.encoders.bytelevel import CL100K, GPT2, LLAMA3, O200K, QWEN2, R50K, spell, unspell
from tokmap.encoders.tokenizer import Tokenizer, Unverified
from tokmap.threads import thread_count

# The regex that splits as each pattern does and that the fast engine has a scanner for. None: ByteLevel's own.
# cl100k differs from Llama 3 on whitespace that ends a text; `FastEngine` sends those to the reference.
_EQUIVALENTS = {GPT2: None, R50K: None, CL100K: LLAMA3, LLAMA3: LLAMA3, QWEN2: QWEN2, O200K: O200K}


class TiktokenTokenizer(Tokenizer):
    kind = "tiktoken"

    def __init__(self, encoding: tiktoken.Encoding, parse_special: bool) -> None:
        self.name = f"tiktoken:{encoding.name}"
        self.parse_special = parse_special
        # tiktoken's own guide to extending an encoding reads these three.
        self._pattern, self._ranks = encoding._pat_str, encoding._mergeable_ranks  # noqa: SLF001
        self.specials = dict(encoding._special_tokens)  # noqa: SLF001
        self.has_code = type(encoding) is not tiktoken.Encoding
        self._encoding = encoding

    @classmethod
    def from_saved(cls, data: bytes, parse_special: bool) -> "TiktokenTokenizer":
        saved = msgspec.json.decode(data)
        ranks = {unspell(token): rank for token, rank in saved["ranks"].items()}
        encoding = tiktoken.Encoding(
            saved["name"], pat_str=saved["pattern"], mergeable_ranks=ranks, special_tokens=saved["specials"]
        )
        return cls(encoding, parse_special)

    def encode(self, texts: list[str]) -> Documents:
        threads = thread_count()
        if threads == 1 or len(texts) < 16:
            return Documents.of(self._encode_each(texts))
        # tiktoken's own batch call makes a future per text, which costs more than a short text does.
        step = -(-len(texts) // (4 * threads))
        with ThreadPoolExecutor(threads) as pool:
            parts = pool.map(self._encode_each, (texts[at : at + step] for at in range(0, len(texts), step)))
            return Documents.of(list(chain.from_iterable(parts)))

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        if self.parse_special:
            return [self._encoding.encode(text, allowed_special="all") for text in texts]
        return [self._encoding.encode_ordinary(text) for text in texts]

    def decode(self, ids: list[int]) -> str:
        try:
            return self._encoding.decode(ids)
        except KeyError:  # an id in a gap of the vocabulary
            known = self.vocabulary()
            return b"".join(known.get(index, b"") for index in ids).decode(errors="replace")

    def token_id(self, token: str) -> int | None:
        return self.specials.get(token, self._ranks.get(token.encode()))

    def vocabulary(self) -> dict[int, bytes]:
        ordinary = {rank: token for token, rank in self._ranks.items()}
        return ordinary | {index: token.encode() for token, index in self.specials.items()}

    def rules(self) -> Any:
        return [self._pattern, sorted(self.specials.items()), type(self._encoding).__qualname__]

    def saved(self) -> bytes:
        ranks = dict(zip(map(spell, self._ranks), self._ranks.values(), strict=True))
        return msgspec.json.encode(
            {"name": self._encoding.name, "pattern": self._pattern, "specials": self.specials, "ranks": ranks}
        )

    def spec(self) -> dict[str, Any]:
        if self.has_code:
            raise Unverified("the tokenizer has custom code")
        if self._pattern not in _EQUIVALENTS:
            raise Unverified("the tokenizer's pattern is not a verified one")
        specials = self.specials if self.parse_special else {}
        if any(one != other and other.startswith(one) for one in specials for other in specials):
            raise Unverified("one special token starts with another")
        regex = _EQUIVALENTS[self._pattern]
        split = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": not regex}
        if regex:
            isolate = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
            split = {"type": "Sequence", "pretokenizers": [isolate, split]}
        vocab = {spell(token): rank for token, rank in sorted(self._ranks.items(), key=lambda pair: pair[1])}
        flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
        return {
            "added_tokens": [{"id": index, "content": token} | flags for token, index in specials.items()],
            "normalizer": None,
            "pre_tokenizer": split,
            "decoder": None,
            "model": {"type": "BPE", "vocab": vocab, "merges": _merges(vocab), "ignore_merges": True},
        }


def _merges(vocab: dict[str, int]) -> list[str]:
    """tiktoken joins any two neighbours that spell a token, lowest rank first. This lists every such pair."""
    tokens = set(vocab)  # quicker to search than the dict
    return [
        f"{left} {right}"
        for token in vocab
        for cut in range(1, len(token))
        if (left := token[:cut]) in tokens and (right := token[cut:]) in tokens
    ]
