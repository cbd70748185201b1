"""The `tokenizers` library behind one interface, whether it is 0.22, 0.23 or 1.x."""

import os
from typing import Any, Self

import msgspec
import tokenizers

from tokmap.arrays import Documents
from tokmap.encoders.tokenizer import LibraryError, Spec
from tokmap.threads import THREADS, thread_count

VERSION: str = tokenizers.__version__
IS_V1 = not VERSION.startswith("0.")


class Backend:
    """A loaded tokenizer of the `tokenizers` library, with the same methods under each of its releases."""

    def __init__(self, loaded: Any, parse_special: bool) -> None:
        """Takes over a `tokenizers.Tokenizer` that has no truncation or padding."""
        self._parse_special = parse_special
        if IS_V1:
            if THREADS in os.environ:
                tokenizers.set_max_threads(thread_count())
            self._tokenizer = loaded.compile()
        else:
            loaded.encode_special_tokens = not parse_special
            self._tokenizer = loaded

    @classmethod
    def of(cls, spec: Spec | bytes, parse_special: bool = False) -> Self:
        data = spec if isinstance(spec, bytes) else msgspec.json.encode(spec)
        try:
            return cls(tokenizers.Tokenizer.from_str(data.decode()), parse_special)
        except Exception as error:  # 0.x raises nothing narrower
            raise LibraryError(error) from error

    def encode(self, texts: list[str]) -> Documents:
        if not IS_V1:
            encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        else:
            try:
                encodings = self._tokenizer.encode_batch(
                    texts, add_special_tokens=False, encode_special_tokens=not self._parse_special
                )
            except UnicodeEncodeError:
                raise
            except ValueError as error:
                raise LibraryError(error) from error
        return Documents.of([one.ids for one in encodings])

    def offsets(self, text: str) -> list[tuple[int, int]] | None:
        """1.x keeps none."""
        return None if IS_V1 else list(self._tokenizer.encode(text, add_special_tokens=False).offsets)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def token_id(self, token: str) -> int | None:
        index: int | None = self._tokenizer.token_to_id(token)
        return index
