"""Chat rows to documents with a loss mask: rendered in one step, and tokenized in another."""

import re
from functools import cached_property, lru_cache

import numpy as np
from msgspec.structs import replace

from tokmap.arrays import Bools, Documents, Tokens, edges
from tokmap.conversation import NO_STOP
from tokmap.encoders.chat import process
from tokmap.encoders.chat.masks import Masker
from tokmap.encoders.chat.patterns import any_of
from tokmap.encoders.chat.records import Rendered, Request
from tokmap.encoders.encoder import Encoder, Refusal, Unencodable
from tokmap.errors import TokMapError

_SECONDS = 5  # of CPU time for the template, on each row
_GUARD = "\U000f0000"  # a character that no vocabulary joins to what follows it
_LOST = Refusal("broken", "is so changed by the tokenizer that its replies cannot be found", "Leave it out")


def render(setup: bytes, train_on: str, rows: list[str]) -> list[list[Rendered] | str]:
    """Each row's documents, or why it is broken. A fault of the template itself is raised."""
    answer = process.render(Request(setup, train_on, rows, _SECONDS))
    if answer.failure:
        raise TokMapError(answer.failure)
    return answer.rows


class ChatEncoder:
    """Tokenizes rendered chat rows, and turns their trained spans into a mask."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._tokenizer = encoder, encoder.tokenizer
        self._masker = Masker(encoder.tokenizer, encoder.info.vocab_size)

    def encode(self, rendered: list[Rendered], uncut_limit: int | None = None) -> Documents:
        """The ids and the mask of these documents. May raise `Unencodable`."""
        # Each kind is encoded apart: renderings, prompts with completions, and renderings with typed special tokens.
        kinds = np.array([1 if one.is_plain else 2 if one.typed else 0 for one in rendered], int)
        parts: list[tuple[Tokens, Bools]] = [(np.empty(0, self._encoder.info.dtype), np.empty(0, bool))] * len(rendered)
        refusals: dict[int, Refusal] = {}
        for kind, encode in enumerate((self._whole, self._plain, self._with_typed)):
            if not (numbers := np.flatnonzero(kinds == kind).tolist()):
                continue
            try:
                documents = encode([rendered[at] for at in numbers], uncut_limit)
            except Unencodable as failure:
                refusals |= {numbers[at]: refusal for at, refusal in failure.refusals.items()}
                continue
            if len(numbers) == len(rendered):
                return documents
            assert documents.mask is not None
            for at, start, stop in zip(numbers, documents.edges, documents.edges[1:], strict=False):
                parts[at] = documents.ids[start:stop], documents.mask[start:stop]
        if refusals:
            raise Unencodable(dict(sorted(refusals.items())))
        return self._joined(parts)

    def notes_on(self, one: Rendered) -> tuple[str, ...]:
        """A document's notes. A plain completion gets one more if it ends in neither an EOS nor an added token."""
        if one.is_plain and self._encoder.info.eos is None and not one.text.rstrip().endswith(self._parsed_tokens):
            return (*one.notes, NO_STOP)
        return one.notes

    @cached_property
    def _parsed_tokens(self) -> tuple[str, ...]:
        tokenizer = self._tokenizer
        return tuple(token for token in tokenizer.added if tokenizer.parse_special or token not in tokenizer.specials)

    def _whole(self, rendered: list[Rendered], limit: int | None, parse_special: bool = True) -> Documents:
        texts = [one.text for one in rendered]
        documents = self._encoder.encode_bare(texts, parse_special, limit)
        mask, lost = self._masker.masks(texts, [one.spans for one in rendered], documents, parse_special)
        if lost:
            raise Unencodable(dict.fromkeys(lost, _LOST))
        return replace(documents, mask=mask)

    def _plain(self, rendered: list[Rendered], limit: int | None) -> Documents:
        return self._encoder.separators.around(self._whole(rendered, limit, self._tokenizer.parse_special))

    def _with_typed(self, rendered: list[Rendered], limit: int | None) -> Documents:
        parts, refusals = [], {}
        for at, one in enumerate(rendered):
            try:
                ids = self._typed_ids(one, limit)
            except Unencodable as failure:
                refusals[at] = next(iter(failure.refusals.values()))
                continue
            if (mask := self._masker.mask(one.text, one.spans, ids, None)) is None:
                refusals[at] = _LOST
            else:
                parts.append((ids, mask))
        if refusals:
            raise Unencodable(refusals)
        return self._joined(parts)

    def _typed_ids(self, one: Rendered, limit: int | None) -> Tokens:
        """The ids of a document with typed special tokens: the text between the real ones is tokenized in pieces."""
        specials, bare = self._tokenizer.specials, self._encoder.encode_bare
        real = [match for match in self._special.finditer(one.text) if match.start() not in one.typed]
        pieces = []
        for before, after in zip([None, *real], [*real, None], strict=True):
            piece = one.text[before.end() if before else 0 : after.start() if after else None]
            # A token may swallow the whitespace beside it.
            if before and len(bare([f"{before[0]}\n"], True).ids) == len(bare([before[0]], True).ids):
                piece = piece.lstrip()
            if after and len(bare([f"\n{after[0]}"], True).ids) == len(bare([after[0]], True).ids):
                piece = piece.rstrip()
            pieces.append(piece)
        guard = _GUARD if real and self._spaces_only_the_start(real[0][0]) else ""
        encoded = bare([pieces[0], *(guard + piece for piece in pieces[1:]), guard], False, limit)
        skipped = len(encoded.document(len(pieces)))
        ids = [encoded.document(0)]
        for at, match in enumerate(real, 1):
            ids += [np.array([specials[match[0]]], encoded.ids.dtype), encoded.document(at)[skipped:]]
        return np.concatenate(ids)

    def _spaces_only_the_start(self, special: str) -> bool:
        """Whether a text gets a space before it which the same text after a special token does not."""
        both = self._encoder.encode_bare([f"{special}a", "a"], True)
        return not np.array_equal(both.document(0)[1:], both.document(1))

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile(any_of(self._tokenizer.specials))

    def _joined(self, parts: list[tuple[Tokens, Bools]]) -> Documents:
        ids = np.concatenate([np.empty(0, self._encoder.info.dtype), *(ids for ids, _ in parts)])
        mask = np.concatenate([np.empty(0, bool), *(mask for _, mask in parts)])
        return Documents(ids, edges([len(ids) for ids, _ in parts]), mask)


@lru_cache(1)
def chat_encoder(encoder: Encoder) -> ChatEncoder:
    """The one `ChatEncoder` of an encoder, which all units share, since its tables take a while to make."""
    return ChatEncoder(encoder)
