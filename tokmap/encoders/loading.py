"""From whatever a user gives as `tokenizer` to a `Tokenizer`."""

import codecs
import os
import re
from collections.abc import Callable
from pathlib import Path

from tokmap.arguments import is_url
from tokmap.encoders.custom import decode_by_vocabulary
from tokmap.encoders.huggingface import JsonTokenizer
from tokmap.encoders.live import FORMS, from_live
from tokmap.encoders.pretrained import Pretrained
from tokmap.encoders.ranks import RANKS_FILE, from_ranks_file, from_tekken
from tokmap.encoders.sentencepiece import SentencePieceTokenizer
from tokmap.encoders.spec import read_spec
from tokmap.encoders.tiktoken import TiktokenTokenizer
from tokmap.encoders.tokenizer import Tokenizer
from tokmap.errors import TokMapError, os_errors
from tokmap.storage.base import MANIFEST
from tokmap.storage.opening import Opened, open_cache

_JSON = re.compile(rb'\s*\{\s*["}]')


def load_tokenizer(given: object, parse_special: bool = False) -> Tokenizer:
    tokenizer = read_tokenizer(given, parse_special)
    tokenizer.load()
    return tokenizer


def read_tokenizer(given: object, parse_special: bool) -> Tokenizer:
    """The tokenizer that a user gave. Its library loads it later, since that can take a second."""
    if isinstance(given, str) and given.startswith("tiktoken:"):
        return TiktokenTokenizer.named(given.removeprefix("tiktoken:"), parse_special)
    if cache := _cache_in(given):
        return _from_cache(cache, parse_special)
    if not isinstance(given, str | os.PathLike):
        return from_live(given, parse_special)
    path = Path(given).expanduser()
    # A name goes into every shard, and shards hold no paths.
    if path.is_file():
        return _from_file(path, parse_special)
    if path.is_dir():
        return Pretrained(str(path), path.resolve().name, on_hub=False).tokenizer(parse_special)
    if isinstance(given, str) and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", given) and not _is_file_name(given):
        return Pretrained(given, given, on_hub=True).tokenizer(parse_special)
    raise TokMapError(f"{given}: no such file or folder. The tokenizer must be {FORMS}.")


def load_saved(kind: str, data: bytes, parse_special: bool = False) -> Tokenizer:
    """The tokenizer that a cache keeps."""
    if kind == JsonTokenizer.kind:
        return JsonTokenizer(read_spec(data), "tokenizer.json", parse_special)
    if kind == TiktokenTokenizer.kind:
        return TiktokenTokenizer.from_saved(data, parse_special)
    if kind == SentencePieceTokenizer.kind:
        return SentencePieceTokenizer.from_saved(data, parse_special)
    if kind == "vocabulary":
        raise TokMapError(
            "The cache was written by a tokenizer with code of its own, and keeps only enough of it to decode. "
            "Use that tokenizer itself."
        )
    raise TokMapError(f"The cache keeps a tokenizer of the kind {kind!r}, which cannot be run. Upgrade tokmap.")


def load_decoder(kind: str, data: bytes) -> Callable[[list[int]], str]:
    return decode_by_vocabulary(data) if kind == "vocabulary" else load_saved(kind, data).decode


def _cache_in(given: object) -> Opened | None:
    """The cache that was given in place of a tokenizer: a `TokMap`, a URL, or a cache's folder."""
    if isinstance(opened := getattr(getattr(given, "_view", None), "opened", None), Opened):
        return opened
    if not isinstance(given, str | os.PathLike):
        return None
    folder = Path(given).expanduser()
    is_cache = is_url(given) or (os.path.isfile(folder / MANIFEST) and not any(folder.glob("tokenizer*")))
    return open_cache(given) if is_cache else None


def _from_cache(cache: Opened, parse_special: bool) -> Tokenizer:
    """The tokenizer that a cache keeps, with its separators, and the chat template that it was built with, if any."""
    file, build = cache.manifest.tokenizer_file, cache.manifest.build
    if file is None:
        raise TokMapError(f"{cache.store.place}: keeps no tokenizer, only ids. Give {FORMS}.")
    tokenizer = load_saved(file.kind, cache.store.attachment(file), parse_special)
    tokenizer.kept = cache.manifest.tokenizer
    tokenizer.name = tokenizer.kept.name or tokenizer.name
    tokenizer.find_templates = lambda: dict(build.recipe.get("chat", {}).get("templates", {})) if build else {}
    if build and isinstance(build.named_tokens, dict):
        tokenizer.named_tokens = build.named_tokens
    else:
        tokenizer.knows_named_tokens = False
    return tokenizer


def _is_file_name(name: str) -> bool:
    return name.endswith((".json", ".model", ".tiktoken"))


def _from_file(path: Path, parse_special: bool) -> Tokenizer:
    """A file's tokenizer, by its content: `tokenizer.model` is SentencePiece's for Llama 2, and ranks for Llama 3."""
    with os_errors(path):
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if data.startswith(b"version https://git-lfs"):
        raise TokMapError(f"{path}: is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if RANKS_FILE.match(data):
        return from_ranks_file(data, path, parse_special)
    if data.startswith(b"\n") and not _JSON.match(data):
        return SentencePieceTokenizer(data, path.name, parse_special)
    try:
        return JsonTokenizer(read_spec(data), path.name, parse_special)
    except ValueError as error:
        if b'"token_bytes"' in data:
            return from_tekken(data, path, parse_special)
        raise TokMapError(f"{path}: not a tokenizer.json ({error}). Give {FORMS}.") from error
