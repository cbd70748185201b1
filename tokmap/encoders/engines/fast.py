"""The fast engine, fastokens, and the texts that it is known to get wrong."""

import os
from collections.abc import Mapping

import fastokens
import numpy as np

from tokmap.arrays import Documents, Tokens, edges
from tokmap.encoders.engines.config import engine_config
from tokmap.encoders.engines.digits import encode_in_pieces
from tokmap.encoders.tokenizer import Tokenizer, Unverified
from tokmap.threads import in_background

# tokmap runs whole batches on threads of its own, which overlaps the engine with reading and writing.
# The engine's pool would only compete with them.
os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")


class FastEngine:
    """Runs a tokenizer on fastokens, and hands the texts that it would get wrong to the reference."""

    name = "fastokens"

    def __init__(self, reference: Tokenizer) -> None:
        """Starts to load on a thread, mostly without the interpreter's lock. Raises `Unverified` for other shapes."""
        self._reference = reference
        spec = reference.spec()
        self._shape, json, marks, self._characters = engine_config(spec, reference.parse_special)
        self._loading = in_background(lambda: fastokens.Tokenizer.from_json_str(json))
        self._marks = np.array(marks, np.uint32)
        self._keeps_ending_whole = spec.get("keeps_ending_whole", False)
        self.added = [token["content"] for token in spec["added_tokens"]]

    def wait(self) -> None:
        try:
            self._engine = self._loading.result()
        except ValueError as error:
            raise Unverified(f"fastokens refuses this tokenizer ({error})") from error

    def encode(self, texts: list[str]) -> Documents:
        try:
            encoded = encode_in_pieces(self._run, texts) if self._shape == "digits" else self._run(texts)
        except UnicodeEncodeError:
            raise
        except ValueError:  # such as a regex limit reached
            return self._reference.encode(texts)
        exceptions = self._exceptions(texts, encoded)
        if not exceptions:
            return encoded
        redone = self._reference.encode([texts[at] for at in exceptions])
        return spliced(encoded, {at: [redone.document(number)] for number, at in enumerate(exceptions)})

    def _run(self, texts: list[str]) -> Documents:
        ids, offsets = self._engine.encode_batch_flat(
            texts, add_special_tokens=False, split_special_tokens=not self._reference.parse_special
        )
        return Documents(np.frombuffer(ids, "<u4"), np.frombuffer(offsets, "<i8"))

    def _exceptions(self, texts: list[str], encoded: Documents) -> list[int]:
        """The texts that only the reference gets right."""
        found = {at for character in self._characters for at, text in enumerate(texts) if character in text}
        if self._keeps_ending_whole:
            found.update(at for at, text in enumerate(texts) if self._has_ragged_end(text))
        if len(self._marks):
            near = np.flatnonzero(encoded.ids - self._marks.min() <= np.ptp(self._marks))  # lower ids wrap around
            marked = near[np.isin(encoded.ids[near], self._marks)]
            found.update((encoded.edges.searchsorted(marked, "right") - 1).tolist())
        return sorted(found)

    def _has_ragged_end(self, text: str) -> bool:
        """Whether a line break and more whitespace end the text, or a part of it before a special token."""
        if self._reference.parse_special and any(token in text for token in self._reference.specials):
            return True
        if not text[-1:].isspace() or text[-1] in "\r\n":
            return False
        end = text[len(text.rstrip()) :]
        return "\n" in end or "\r" in end


def spliced(documents: Documents, others: Mapping[int, list[Tokens]]) -> Documents:
    """With some documents, given in order and each in parts, put in place of those that were there."""
    lengths = np.diff(documents.edges)
    parts, done = [], 0
    for at, other in others.items():
        parts += [documents.ids[done : documents.edges[at]], *other]
        lengths[at], done = sum(map(len, other)), documents.edges[at + 1]
    return Documents(np.concatenate([*parts, documents.ids[done:]]), edges(lengths))
