"""The tokenizer that a cache keeps. Nothing of it is loaded until text is asked for."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from tokmap.arrays import Documents, Tokens
from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerInfo
from tokmap.storage.base import Store
from tokmap.storage.opening import Opened

if TYPE_CHECKING:
    from tokmap.encoders.tokenizer import Tokenizer


class KeptTokenizer:
    """The tokenizer that a cache keeps a copy of. It is loaded when first used."""

    def __init__(self, kind: str, data: bytes, info: TokenizerInfo) -> None:
        self._kind, self._data, self._info = kind, data, info
        self.can_encode = kind != "vocabulary"  # which is all that is kept of a tokenizer with code of its own

    @cached_property
    def reference(self) -> "Tokenizer":
        """The tokenizer itself, set to take the text of a special token for ordinary text."""
        from tokmap.encoders.loading import load_saved

        return load_saved(self._kind, self._data)

    @cached_property
    def decode(self) -> Callable[[list[int]], str]:
        from tokmap.encoders.loading import load_decoder

        return self.reference.decode if self.can_encode else load_decoder(self._kind, self._data)

    def text(self, document: Tokens) -> tuple[str, slice]:
        """A document as text, and which of its ids that is: all but the BOS and EOS around it."""
        stop = len(document) - bool(len(document) and document[-1] == self._info.eos)
        inner = slice(int(bool(stop and document[0] == self._info.bos)), stop)
        return self.decode(document[inner].tolist()), inner

    def encode(self, texts: list[str]) -> Documents:
        """As the cache's own texts were encoded, but without separators."""
        from tokmap.encoders.encoder import Encoder

        is_typed = any(special in text for special in self.reference.specials for text in texts)
        tokenizer = self._as_written if is_typed else self.reference
        return Encoder(tokenizer, self._info, "reference").encode_bare(texts, tokenizer.parse_special)

    @cached_property
    def _as_written(self) -> "Tokenizer":
        """Only the fingerprint records whether the writer had `parse_special`."""
        from tokmap.encoders.identity import identify

        parsing, info = self.reference.parsing(True), self._info
        is_same = identify(parsing, info.bos, info.eos).encoder_fingerprint == info.encoder_fingerprint
        return parsing if is_same else self.reference


_kept: WeakKeyDictionary[Store, KeptTokenizer] = WeakKeyDictionary()  # so that all views of an open cache share one


def kept_tokenizer(opened: Opened) -> KeptTokenizer:
    store, file = opened.store, opened.manifest.tokenizer_file
    if file is None:
        raise TokMapError(
            f"{store.place}: keeps no tokenizer, so it has ids but no text. Work with the ids yourself, "
            "or write or convert it with tokenizer=."
        )
    if store not in _kept:
        _kept[store] = KeptTokenizer(file.kind, store.attachment(file), opened.manifest.tokenizer)
    return _kept[store]
