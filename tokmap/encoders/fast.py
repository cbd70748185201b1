"""The fast engine, fastokens, held to the reference's ids.

It is used only for a verified shape, only after it has passed the probes, and never for the texts it is known
to get wrong. A sample of its output is checked against the reference for as long as it runs.
"""

from collections.abc import Iterable

import numpy as np

from tokmap.encoders.blueprint import EngineLoader, blueprint
from tokmap.encoders.digits import encode_in_pieces
from tokmap.encoders.probes import PROBES
from tokmap.encoders.tokenizer import Encoded, Tokenizer, Unverified
from tokmap.errors import TokMapError
from tokmap.format.arrays import edges

_FIRST_CHECK = 1 << 15  # characters checked at the start
_CHECK_RATE = 0.0002  # and the share of all later ones
_CHECK_LIMIT = 1 << 11  # of a longer text, a slice is checked


class FastEngine:
    def __init__(self, reference: Tokenizer, loader: EngineLoader) -> None:
        """Starts to load it; `prove` it before use. Both raise `Unverified` if the reference must run instead."""
        self._reference = reference
        self._credit = float(_FIRST_CHECK)
        spec = reference.spec()
        plan = blueprint(spec, reference.parse_special)
        self._shape, self._first_mark, self._loading = plan.shape, plan.first_mark, loader.load(plan)
        self._added = [token["content"] for token in spec["added_tokens"]]

    def prove(self) -> None:
        """Wait until it is loaded, and run the probes."""
        try:
            self._engine = self._loading.result()
        except ValueError as error:
            raise Unverified(f"fastokens refuses this tokenizer ({error})") from error
        added = [*self._reference.specials, *self._added]
        probes = [*PROBES, "".join(added[:1000]), " a".join(added[:1000]), *added[:4]]
        wrong = self._first_difference(probes, self._encode(probes), range(len(probes)))
        if wrong is not None:
            raise Unverified(f"fastokens differs from the reference on the probe {wrong[:40]!r}")

    def encode(self, texts: list[str]) -> Encoded:
        encoded = self._encode(texts)
        self._recheck(texts, encoded)
        return encoded

    def _encode(self, texts: list[str]) -> Encoded:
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
        lengths = np.diff(encoded.edges)
        lengths[exceptions] = np.diff(redone.edges)
        parts, done = [], 0
        for number, at in enumerate(exceptions):
            parts += [encoded.ids[done : encoded.edges[at]], redone.document(number)]
            done = encoded.edges[at + 1]
        return Encoded(np.concatenate([*parts, encoded.ids[done:]]), edges(lengths))

    def _run(self, texts: list[str]) -> Encoded:
        ids, offsets = self._engine.encode_batch_flat(
            texts, add_special_tokens=False, split_special_tokens=not self._reference.parse_special
        )
        return Encoded(np.frombuffer(ids, "<u4"), np.frombuffer(offsets, "<i8"))

    def _exceptions(self, texts: list[str], encoded: Encoded) -> list[int]:
        """The texts that only the reference gets right."""
        # It takes U+180E for whitespace, and with the o200k regex it errs after a contraction with a long s.
        found = {at for at, text in enumerate(texts) if "\u180e" in text}
        if self._shape == "regex":
            found.update(at for at, text in enumerate(texts) if "\u017f" in text)
        if self._shape == "regex" and self._reference.kind == "tiktoken":
            found.update(at for at, text in enumerate(texts) if self._has_ragged_end(text))
        if self._first_mark is not None and encoded.ids.max(initial=0) >= self._first_mark:
            marked = np.flatnonzero(encoded.ids >= self._first_mark)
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

    def _recheck(self, texts: list[str], encoded: Encoded) -> None:
        self._credit += _CHECK_RATE * sum(map(len, texts))
        whole, slices = [], []
        for at in range(0, len(texts), 1 + len(texts) // 256):
            if self._credit <= 0:
                break
            if len(texts[at]) <= _CHECK_LIMIT:
                whole.append(at)
            else:
                slices.append(texts[at][len(texts[at]) // 2 :][:_CHECK_LIMIT])
            self._credit -= min(len(texts[at]), _CHECK_LIMIT) + 1
        wrong = self._first_difference(texts, encoded, whole) if whole else None
        if wrong is None and slices:
            wrong = self._first_difference(slices, self._encode(slices), range(len(slices)))
        if wrong is not None:
            raise TokMapError(
                f"The fast engine and the reference disagree on the text that starts {wrong[:60]!r}, so "
                'nothing was committed. Run it again with engine="reference" (--engine reference).'
            )

    def _first_difference(self, texts: list[str], encoded: Encoded, chosen: Iterable[int]) -> str | None:
        chosen = list(chosen)
        expected = self._reference.encode([texts[at] for at in chosen])
        for number, at in enumerate(chosen):
            if not np.array_equal(encoded.document(at), expected.document(number)):
                return texts[at]
        return None
