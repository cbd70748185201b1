"""Finding where documents start in a stream whose files do not record it."""

import numpy as np

from tokmap.format.arrays import Int64s, Tokens
from tokmap.format.manifest import Boundaries
from tokmap.legacy.importing import NO_STARTS


class Divider:
    """Starts a document at each `bos` and after each `eos`; with neither, at the start of each file.

    It is fed one stream's chunks in order, since a document can run on from one chunk or file to the next.
    """

    def __init__(self, bos: int | None, eos: int | None) -> None:
        self._bos, self._eos = bos, eos
        self._due = True  # the next token starts a document, whatever it is
        self._found = False

    @property
    def boundaries(self) -> Boundaries:
        return "inferred" if self._found else "none"

    def next_file(self, after_exact: bool) -> None:
        self._due |= after_exact or (self._bos is None and self._eos is None)

    def starts(self, ids: Tokens) -> Int64s:
        if not len(ids):
            return NO_STARTS
        opening = NO_STARTS if self._bos is None else np.flatnonzero(ids == self._bos)
        following = NO_STARTS if self._eos is None else np.flatnonzero(ids == self._eos) + 1
        self._found |= bool(len(opening) or len(following))
        starts = np.sort(np.concatenate([np.zeros(int(self._due), np.int64), opening, following]), kind="stable")
        # An EOS at the very end starts a document only if another token comes.
        self._due = bool(len(starts) and starts[-1] == len(ids))
        return starts[np.diff(starts, append=len(ids)) > 0]
