"""The byte-level alphabet of GPT-2 and its heirs, in which each byte is spelled as one visible character."""

import codecs

_VISIBLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]

ALPHABET = "".join(chr(byte if byte in _VISIBLE else 256 + _HIDDEN.index(byte)) for byte in range(256))
_TO_BYTES = codecs.charmap_build(ALPHABET)


def spell(data: bytes) -> str:
    return codecs.charmap_decode(data, "strict", ALPHABET)[0]  # type: ignore[arg-type, unused-ignore]


def unspell(token: str) -> bytes:
    try:
        return codecs.charmap_encode(token, "strict", _TO_BYTES)[0]
    except UnicodeEncodeError:  # special tokens sit in the vocabulary as plain text
        return token.encode()
