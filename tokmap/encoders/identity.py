"""What a cache records about its tokenizer: the separators and the two fingerprints."""

import struct
from numbers import Integral
from typing import TYPE_CHECKING

import msgspec
from xxhash import xxh3_128_hexdigest

from tokmap.arguments import whole
from tokmap.encoders.tokenizer import Tokenizer
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import TokenizerFile, TokenizerInfo, escaped

if TYPE_CHECKING:
    from tokmap.storage.base import Store

Separator = str | int | None

_EOS_SPELLINGS = (
    "<|endoftext|>", "<|end_of_text|>", "<|eos|>", "</s>", "<eos>", "<EOS>", "[EOS]", "<｜end▁of▁sentence｜>",
)  # fmt: skip


def identify(
    tokenizer: Tokenizer | None, bos: Separator, eos: Separator, vocab_size: int | None = None
) -> TokenizerInfo:
    """Resolve the user's `bos`, `eos` and `vocab_size`, and take the fingerprints."""
    if vocab_size is not None and whole("vocab_size", vocab_size) > 2**32:
        raise UsageError(f"vocab_size can be 2**32 at the most, not {vocab_size:,}.")
    if tokenizer is None:
        if vocab_size is None:
            raise UsageError("Give a tokenizer, or give vocab_size and add documents as ids.")
        bos_id, eos_id = (
            None if given == "auto" else _separator(name, given, None, vocab_size)
            for name, given in (("bos", bos), ("eos", eos))
        )
        return TokenizerInfo(vocab_size=int(vocab_size), bos=bos_id, eos=eos_id)

    if kept := tokenizer.kept:
        bos, eos = (own if given == "auto" else given for given, own in ((bos, kept.bos), (eos, kept.eos)))
        vocab_size = vocab_size or kept.vocab_size
    vocabulary = tokenizer.vocabulary()
    if len(vocabulary) <= len(tokenizer.specials) and vocabulary.keys() <= set(tokenizer.specials.values()):
        raise TokMapError(
            f"{tokenizer.name}: has an empty vocabulary, apart from special tokens. Train the tokenizer first, or "
            "load it from a folder that holds its files."
        )
    size = max(vocabulary) + 1  # a tokenizer's own count can leave out added tokens and gaps
    if vocab_size is not None and vocab_size < size:
        raise UsageError(f"vocab_size is {vocab_size:,}, but {tokenizer.name} has {size:,} ids. Leave it out.")
    size = int(vocab_size or size)
    bos_id = _auto_bos(tokenizer) if bos == "auto" else _separator("bos", bos, tokenizer, size)
    eos_id = _auto_eos(tokenizer) if eos == "auto" else _separator("eos", eos, tokenizer, size)
    pack = struct.Struct("<II").pack
    words = xxh3_128_hexdigest(b"".join([pack(at, len(data)) + data for at, data in sorted(vocabulary.items())]))
    rules = [words, tokenizer.rules(), bos_id, eos_id, tokenizer.parse_special]
    return TokenizerInfo(
        name=escaped(tokenizer.name),
        vocab_size=size,
        vocab_fingerprint=words,
        encoder_fingerprint=xxh3_128_hexdigest(msgspec.json.encode(rules)),
        bos=bos_id,
        eos=eos_id,
        bos_added=bos_id is not None,
        eos_added=eos_id is not None,
    )


def keep_tokenizer(store: "Store", tokenizer: Tokenizer) -> TokenizerFile:
    entry = store.attach(tokenizer.saved(), ".tokenizer.json")
    return TokenizerFile(entry.name, entry.size, entry.hash, tokenizer.kind)


def _separator(name: str, given: object, tokenizer: Tokenizer | None, vocab_size: int) -> int | None:
    if given is None:
        return None
    if isinstance(given, str):
        if tokenizer is None:
            raise UsageError(f"{name}={given!r} cannot be looked up without a tokenizer. Give its id.")
        index = tokenizer.token_id(given)
        if index is None:
            raise TokMapError(f"{name}={given!r} is not a token of {tokenizer.name}. {_specials(tokenizer)}")
        return index
    if isinstance(given, bool) or not isinstance(given, Integral) or not 0 <= int(given) < vocab_size:
        raise UsageError(f"{name} must be a token, an id below {vocab_size:,}, None or 'auto', not {given!r}.")
    return int(given)


def _auto_bos(tokenizer: Tokenizer) -> int | None:
    if len(tokenizer.first) > 1:
        raise TokMapError(
            f"{tokenizer.name} puts {len(tokenizer.first)} tokens before a text, and a document has one BOS. "
            f"Choose with bos= (--bos), or give none. {_specials(tokenizer)}"
        )
    return tokenizer.first[0] if tokenizer.first else None


def find_eos(tokenizer: Tokenizer) -> int | None:
    """The EOS it declares, else its only special token that is spelled like one."""
    if tokenizer.declared_eos is not None:
        return tokenizer.declared_eos
    candidates = [index for token, index in tokenizer.specials.items() if token in _EOS_SPELLINGS]
    return candidates[0] if len(candidates) == 1 else None


def _auto_eos(tokenizer: Tokenizer) -> int:
    index = find_eos(tokenizer)
    if index is None:
        raise TokMapError(
            f"{tokenizer.name} does not say which token ends a document. Choose with eos= (--eos), or give "
            f"eos=None (--eos none). {_specials(tokenizer)}"
        )
    return index


def _specials(tokenizer: Tokenizer) -> str:
    tokens = list(tokenizer.specials)
    if not tokens:
        return "It has no special tokens."
    return f"Its special tokens: {', '.join(tokens[:20])}{', ...' if len(tokens) > 20 else ''}"
