"""SentencePiece models, run by sentencepiece."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self

import msgspec
from xxhash import xxh3_128_hexdigest

from tokmap.arrays import Documents
from tokmap.encoders.tokenizer import LibraryError, Spec, Tokenizer, Unverified, piece_bytes, well_formed
from tokmap.errors import TokMapError, UsageError, require
from tokmap.threads import thread_count

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_MODEL_TYPES = {1: "Unigram", 2: "BPE", 3: "Word", 4: "Character"}


class _Piece(NamedTuple):
    """One token of a SentencePiece model."""

    text: str
    score: float
    type: int


class _Settings(NamedTuple):
    """The settings of a SentencePiece model that decide its ids."""

    model_type: int
    byte_fallback: int
    whitespace_as_suffix: int
    character_map: str | None  # its hash
    add_dummy_prefix: int
    remove_extra_whitespaces: int
    escape_whitespaces: int


class SentencePieceTokenizer(Tokenizer):
    """A tokenizer that is a SentencePiece model."""

    kind = "sentencepiece"

    def __init__(self, model: bytes, name: str, parse_special: bool) -> None:
        self.name, self.parse_special, self._model = name, parse_special, model
        library = require("sentencepiece", "sentencepiece")
        try:
            self._pieces, self._settings = _read_model(model)
            self._processor = processor = library.SentencePieceProcessor(model_proto=model)
        except (RuntimeError, LookupError, ValueError, TypeError, AttributeError, struct.error) as error:
            raise TokMapError(f"{name}: is not a whole SentencePiece model ({error}). Download it again.") from error
        self._ids = {piece.text: index for index, piece in enumerate(self._pieces)}
        self.specials = self._of_type(_UNKNOWN, _CONTROL)
        roles = {
            role: index for role in ("bos", "eos", "unk", "pad") if (index := getattr(processor, f"{role}_id")()) >= 0
        }
        self.named_tokens = {f"{role}_token": self._pieces[index].text for role, index in roles.items()}
        self.first = [roles["bos"]] if "bos" in roles else []
        self.declared_eos, self.unknown = roles.get("eos"), roles.get("unk")
        self.spaces_after_specials = bool(self._settings.add_dummy_prefix and not self._settings.whitespace_as_suffix)

    @classmethod
    def of(cls, live: Any, parse_special: bool) -> Self:
        """Takes the model alone: neither the processor's BOS and EOS nor its sampling."""
        if not (model := live.serialized_model_proto()):
            raise UsageError("The SentencePieceProcessor has no model. Make it with model_file=.")
        self = cls(model, "SentencePieceProcessor", parse_special)
        if getattr(live, "_enable_sampling", False):
            self.notes = ["the processor's sampling is switched off, like any dropout: a cache fixes the ids"]
        return self

    @classmethod
    def from_saved(cls, data: bytes, parse_special: bool) -> Self:
        return cls(msgspec.json.decode(data, type=dict[str, bytes])["model"], "tokenizer.model", parse_special)

    def _of_type(self, *types: int) -> dict[str, int]:
        return {piece.text: index for index, piece in enumerate(self._pieces) if piece.type in types}

    @cached_property
    def added(self) -> dict[str, int]:
        return self.specials | self._of_type(_USER_DEFINED)

    def encode(self, texts: list[str]) -> Documents:
        if not self.parse_special:
            return Documents.of(self._encode(texts))
        # sentencepiece never reads a control token. The texts between them are encoded one by one, as makers do.
        splits = [self._special.split(text) for text in texts]
        between = iter(self._encode([text for parts in splits for text in parts[::2]]))
        documents = []
        for parts in splits:
            documents.append(next(between))
            for special in parts[1::2]:
                documents[-1] += [self.specials[special], *next(between)]
        return Documents.of(documents)

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile(f"({'|'.join(map(re.escape, sorted(self.specials, key=len, reverse=True)))})")

    def _encode(self, texts: list[str]) -> list[list[int]]:
        try:
            return list(self._processor.encode([*map(well_formed, texts)], num_threads=thread_count())) if texts else []
        except RuntimeError as error:
            raise LibraryError(error) from error

    def decode(self, ids: list[int]) -> str:
        pieces = self._pieces
        runs = groupby((at for at in ids if 0 <= at < len(pieces)), lambda at: pieces[at].type in (_UNKNOWN, _CONTROL))
        return "".join(
            "".join(pieces[at].text for at in run) if is_special else self._processor.decode(list(run))
            for is_special, run in runs
        )

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def vocabulary(self) -> dict[int, bytes]:
        return {index: piece.text.encode() for index, piece in enumerate(self._pieces)}

    def token_bytes(self) -> dict[int, bytes]:
        space = "▁" if self._settings.escape_whitespaces else " "
        spelled = {at: piece_bytes(piece.text, space, piece.type == _BYTE) for at, piece in enumerate(self._pieces)}
        return spelled | {index: text.encode() for text, index in self.specials.items()}

    def rules(self) -> Any:
        return [self.kind, self._settings, [piece[1:] for piece in self._pieces]]

    def saved(self) -> bytes:
        return msgspec.json.encode({"model": self._model})

    def outline(self) -> Spec:
        settings = self._settings
        if settings.whitespace_as_suffix or not settings.escape_whitespaces:
            raise Unverified("this SentencePiece model's way with spaces is not verified")
        normalizers = [
            (settings.character_map, {"type": "Precompiled"}),
            (settings.remove_extra_whitespaces, {"type": "Strip"}),
            (settings.remove_extra_whitespaces, {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}),
            (settings.add_dummy_prefix, {"type": "Prepend", "prepend": "▁"}),
            (True, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}),
        ]
        flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
        added = [{"id": at, "content": text} | flags for text, at in self.specials.items() if self.parse_special]
        # User-defined pieces are matched after the prefix is added, which no added token can be.
        flags |= {"special": False} | {"reference_only" if settings.add_dummy_prefix else "normalized": True}
        added += [{"id": at, "content": text} | flags for text, at in self._of_type(_USER_DEFINED).items()]
        return {
            "added_tokens": added,
            "normalizer": {"type": "Sequence", "normalizers": [step for is_on, step in normalizers if is_on]},
            "pre_tokenizer": None,
            "model": {"type": _MODEL_TYPES[settings.model_type], "byte_fallback": bool(settings.byte_fallback)},
        }

    def spec(self) -> Spec:
        outline = self.outline()
        if outline["model"]["type"] != "BPE":
            return outline
        if self._of_type(_UNUSED) or any(len(text) == 1 for text in self.specials):
            raise Unverified("a SentencePiece model with unused pieces or one-letter control tokens is not verified")
        scores = {piece.text: piece.score for piece in self._pieces if piece.type == _NORMAL}
        return outline | {"model": outline["model"] | {"vocab": self._ids, "merges": _merges(scores)}}


def _merges(scores: dict[str, float]) -> list[tuple[str, str]]:
    """sentencepiece joins any two neighbours that spell a piece: the best score first, and of equals the leftmost.

    A list of merges has no equals. Makers give them only to the runs of spaces, and there the longer runs go first.
    """
    if not set("".join(scores)) <= scores.keys():
        raise Unverified("a piece holds a character that is no piece itself")
    by_score = defaultdict(list)
    for text, score in scores.items():
        if len(text) > 1:
            by_score[score].append(text)
    merges = []
    for score in sorted(by_score, reverse=True):
        texts = sorted(by_score[score], key=len, reverse=True)
        if len(texts) > 1 and not _are_runs_of_spaces(texts, scores):
            raise Unverified(f"the pieces {texts[0]!r} and {texts[1]!r} have the same score")
        pairs = ((text[:cut], text[cut:]) for text in texts for cut in range(1, len(text)))
        merges += [pair for pair in pairs if pair[0] in scores and pair[1] in scores]
    return merges


def _are_runs_of_spaces(texts: list[str], pieces: Iterable[str]) -> bool:
    """Whether these are such runs, and joining the longest first gives what joining the leftmost first does."""
    if set(texts) != {piece for piece in pieces if "▁▁" in piece} or set("".join(texts)) != {"▁"}:
        return False
    lengths = {*map(len, texts)}
    runs = [1] * (3 * max(lengths) + 1)  # long enough for the pattern to repeat
    while pairs := [(left + right, at) for at, (left, right) in enumerate(pairwise(runs)) if left + right in lengths]:
        length, at = pairs[0]
        if any(other > length or other == length > 2 for other, _ in pairs[1:]):
            return False
        runs[at : at + 2] = [length]
    return True


def _read_model(model: bytes) -> tuple[list[_Piece], _Settings]:
    """The numbers are those of `sentencepiece_model.proto`. The library itself shows no settings."""
    pieces, parts = [], {}
    for number, message in _fields(model):
        if number == 1:
            piece = dict(_fields(message))
            (score,) = struct.unpack("<f", piece.get(2, bytes(4)))
            pieces.append(_Piece(piece[1].decode(), score, piece.get(3, _NORMAL)))
        else:
            parts[number] = message
    if 3 not in parts:  # which comes last, so that a file cut between two pieces is noticed
        raise ValueError("it ends before its settings")
    trainer, normalizer = dict(_fields(parts.get(2, b""))), dict(_fields(parts[3]))
    character_map = xxh3_128_hexdigest(normalizer[2]) if normalizer.get(2) else None
    switches = (normalizer.get(number, 1) for number in (3, 4, 5))
    return pieces, _Settings(trainer.get(3, 1), trainer.get(35, 0), trainer.get(24, 0), character_map, *switches)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field of a protocol buffer: its number, and its value as an int or as bytes."""
    at = 0

    def varint() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte, at = message[at], at + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while at < len(message):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            yield number, varint()
        else:
            length = varint() if wire_type == 2 else {1: 8, 5: 4}[wire_type]
            at += length
            yield number, message[at - length : at]
