"""Whether the ids of several caches mean the same thing."""

import warnings
from collections.abc import Mapping

from tokmap.errors import TokMapError
from tokmap.format.manifest import TokenizerInfo


def check_same_vocabulary(tokenizers: Mapping[str, TokenizerInfo]) -> None:
    """Refuse to put ids side by side unless they agree. The keys name each party in messages."""
    known = [name for name, info in tokenizers.items() if info.vocab_fingerprint]
    first = known[0] if known else next(iter(tokenizers))
    expected = tokenizers[first]
    for name, info in tokenizers.items():
        if info.vocab_size != expected.vocab_size or (
            name in known and info.vocab_fingerprint != expected.vocab_fingerprint
        ):
            raise TokMapError(
                f"{first} ({_describe(expected)}) and {name} ({_describe(info)}) have different "
                "vocabularies, so the same id would mean two things. Use one tokenizer for both."
            )
    if len(tokenizers) > 1 and len(known) < len(tokenizers):
        unknown = ", ".join(name for name in tokenizers if name not in known)
        warnings.warn(f"No tokenizer is known for {unknown}, so only vocab_size was compared.", stacklevel=3)


def _describe(info: TokenizerInfo) -> str:
    made_by = f"{info.name}, {info.vocab_fingerprint[:8]}" if info.vocab_fingerprint else "no tokenizer"
    return f"{made_by}, {info.vocab_size:,} ids"
