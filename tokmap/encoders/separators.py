"""Putting a cache's BOS and EOS around each document."""

from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from tokmap.arrays import Documents, edges, ranges
from tokmap.encoders.tokenizer import Tokenizer

_LONG = 1000  # tokens in a document, from which on copying each is quicker than masking them all


class Separators:
    """A cache's BOS and EOS. With `parse_special`, a text that has one of them already does not get a second."""

    def __init__(self, tokenizer: Tokenizer, bos: int | None, eos: int | None) -> None:
        self._bos, self._eos = bos, eos
        # A separator that is ordinary text, such as a line break, is added whatever the text ends with.
        parsed = {index for token, index in tokenizer.added.items() if tokenizer.parse_special and token.strip()}
        self._parsed = [index if index in parsed else None for index in (bos, eos)]

    def around(self, bare: Documents) -> Documents:
        """Each document as `[bos] + ids + [eos]`. If there is a mask, the EOS is trained and the BOS is not."""
        bos, eos = self._bos, self._eos
        if self._parsed != [None, None]:
            bare = _without_separators(bare, *self._parsed)
        documents = _with_separators(bare, bos, eos)
        if bare.mask is None:
            return documents
        bits = Documents(bare.mask.view(np.uint8), bare.edges)
        mask = _with_separators(bits, None if bos is None else 0, None if eos is None else 1).ids
        return replace(documents, mask=mask.astype(bool))


def _without_separators(documents: Documents, bos: int | None, eos: int | None) -> Documents:
    """The documents, less one `bos` at the start and one `eos` at the end of those that have them."""
    ids, starts, stops = documents.ids, documents.starts.copy(), documents.edges[1:].copy()
    if eos is not None and len(ids):
        stops -= (starts < stops) & (ids[stops - 1] == eos)
    if bos is not None and len(ids):
        starts += (starts < stops) & (ids.take(starts, mode="clip") == bos)
    if (stops - starts).sum() == len(ids):
        return documents
    kept = ranges(starts, stops - starts)
    return Documents(ids[kept], edges(stops - starts), None if documents.mask is None else documents.mask[kept])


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
