"""From the characters of a text that are trained to the tokens that are: any that overlaps them."""

import unicodedata
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from tokmap.arrays import Bools, Documents, Int64s, Tokens, edges
from tokmap.encoders.chat.records import Span
from tokmap.encoders.tokenizer import Tokenizer


class Masker:
    """Finds the tokens of a text's trained spans, by adding up the bytes that its ids spell."""

    def __init__(self, tokenizer: Tokenizer, vocab_size: int) -> None:
        self._tokenizer, self._vocab_size = tokenizer, vocab_size

    @cached_property
    def spelled(self) -> dict[int, bytes]:
        added = {index: token.encode() for token, index in self._tokenizer.added.items()}
        return self._tokenizer.token_bytes() | added

    @cached_property
    def _tables(self) -> tuple[Int64s, Tokens]:
        """The number of bytes of each id, and the first of them."""
        lengths, firsts = np.zeros(self._vocab_size, np.int64), np.zeros(self._vocab_size, np.uint8)
        lengths[list(self.spelled)] = [*map(len, self.spelled.values())]
        firsts[list(self.spelled)] = [data[0] if data else 0 for data in self.spelled.values()]
        return lengths, firsts

    def masks(
        self, texts: list[str], spans: list[list[Span]], documents: Documents, parse_special: bool
    ) -> tuple[Bools, list[int]]:
        """A bool for each id, and the documents whose tokens could not be placed in their text."""
        bounds, data = documents.edges, [text.encode() for text in texts]
        starts, adds_up = self._token_starts(data, documents)
        places: list[int] = []  # the start and the end of each span, in bytes
        for at, origin in zip(np.flatnonzero(adds_up).tolist(), starts[bounds[:-1]][adds_up].tolist(), strict=True):
            ends = [place for span in spans[at] if span[0] < span[1] for place in span]
            is_ascii = len(data[at]) == len(texts[at])
            places += [origin + (place if is_ascii else len(texts[at][:place].encode())) for place in ends]
        mask = np.zeros(len(documents.ids), bool)
        first = starts.searchsorted(places[::2], "right") - 1
        for start, stop in zip(first.tolist(), starts.searchsorted(places[1::2]).tolist(), strict=True):
            mask[start:stop] = True

        lost = []
        for at in np.flatnonzero(~adds_up).tolist():
            found = self.mask(texts[at], spans[at], documents.document(at), parse_special)
            if found is None:
                lost.append(at)
            else:
                mask[bounds[at] : bounds[at + 1]] = found
        return mask, lost

    def _token_starts(self, data: list[bytes], documents: Documents) -> tuple[Int64s, Bools]:
        """Where each token starts among the bytes that all of them spell, and the documents that spell their text."""
        lengths, firsts = self._tables
        ids, bounds = documents.ids.astype(np.intp), documents.edges  # `take` is quickest with these
        starts = edges(lengths.take(ids))
        sizes = np.diff(starts[bounds])
        adds_up = sizes == [*map(len, data)]
        # A space that is added and one that is dropped would cancel, so each token's first byte must match as well.
        fitted = [one if fits else bytes(size) for one, fits, size in zip(data, adds_up, sizes, strict=True)]
        joined = np.frombuffer(b"".join([*fitted, b"\0"]), np.uint8)
        misplaced = np.flatnonzero(joined.take(starts[:-1]) != firsts.take(ids))
        adds_up[bounds.searchsorted(misplaced, "right") - 1] = False
        return starts, adds_up

    def mask(self, text: str, spans: list[Span], ids: Tokens, parse_special: bool | None) -> Bools | None:
        """The mask of one text that the tokenizer changed, or None if its tokens cannot be placed in it.

        `parse_special` is None if these are not simply the text's ids.
        """
        offsets = None if parse_special is None else self._tokenizer.offsets(text, parse_special)
        if offsets is not None and len(offsets) == len(ids):
            # Offsets may be trimmed of spaces, which then belong to the token that follows.
            ends = [0, *(end for _, end in offsets)]
            return _overlapping([(min(start, ends[at]), end) for at, (start, end) in enumerate(offsets)], spans)
        cuts = sorted({0, len(text), *(place for span in spans for place in span)})
        for form in (None, "NFC", "NFKC"):
            parts = [text[start:stop] for start, stop in pairwise(cuts)]
            data = [(unicodedata.normalize(form, part) if form else part).encode() for part in parts]
            if (offsets := self._aligned(b"".join(data), ids)) is not None:
                moved = dict(zip(cuts, accumulate(map(len, data), initial=0), strict=True))
                return _overlapping(offsets, [(moved[start], moved[stop]) for start, stop in spans])
        return None

    def _aligned(self, data: bytes, ids: Tokens) -> list[Span] | None:
        """The bytes of each token, where the tokenizer did no more than add and drop whitespace."""
        offsets, at = [], 0
        for index in ids.tolist():
            token = self.spelled.get(index, b"")
            if not data.startswith(token, at) and token[:1] == b" " and data.startswith(token[1:], at):
                token = token[1:]
            while not data.startswith(token, at):
                if data[at : at + 1].isspace():
                    at += 1
                elif token[:1] == b" ":
                    token = token[1:]
                elif data.startswith("▁".encode(), at):
                    data = data[:at] + b"   " + data[at + 3 :]
                else:
                    return None
            offsets.append((at, max(at + len(token), at + 1)))  # an added space goes with what follows it
            at += len(token)
        return None if data[at:].strip() else offsets


def _overlapping(offsets: list[Span], spans: list[Span]) -> Bools:
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    mask = np.zeros(len(offsets), bool)
    for start, stop in spans:
        mask |= (starts < stop) & (ends > start) & (start < stop)
    return mask
