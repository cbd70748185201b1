"""The files in which makers publish ranks for tiktoken: Mistral's `tekken.json`, and bare ranks files.

A ranks file holds neither the pattern nor the special tokens. Those are in its maker's code, and are repeated here
for the published files, which are known by a hash of their ranks.
"""

import binascii
import re
from collections.abc import Callable, Iterable
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from tokmap.encoders.bytelevel import CL100K, LLAMA3, O200K, QWEN2, R50K
from tokmap.encoders.tiktoken import TiktokenTokenizer
from tokmap.errors import TokMapError

RANKS_FILE = re.compile(rb"\s*[A-Za-z0-9+/]+=* \d+\s")


class Published(NamedTuple):
    """What a ranks file does not say, and its maker's code does: the pattern and the special tokens."""

    pattern: str
    specials: dict[str, int]
    bos: str | None
    eos: str
    composes: bool = False  # its maker puts a text into NFC first


def _series(stem: str, start: int, stop: int) -> list[str]:
    return [f"{stem}_{number}" for number in range(start, stop)]


def _from(first: int, *runs: str | Iterable[str]) -> dict[str, int]:
    names = [name for run in runs for name in (run.split() if isinstance(run, str) else run)]
    return {f"<|{name}|>": index for index, name in enumerate(names, first)}


def _llama3() -> Published:
    specials = _from(
        128_000,
        "begin_of_text end_of_text",
        _series("reserved_special_token", 0, 2),
        "finetune_right_pad_id step_id start_header_id end_header_id eom_id eot_id python_tag image",
        _series("reserved_special_token", 2, 246),
    )
    return Published(LLAMA3, specials, "<|begin_of_text|>", "<|end_of_text|>")


def _llama4() -> Published:
    text, vision = "text_post_train_reserved_special_token", "vision_reserved_special_token"
    specials = _from(
        200_000,
        "begin_of_text end_of_text fim_prefix fim_middle fim_suffix header_start header_end eom eot step",
        *(_series(text, 0, 6), "python_start python_end finetune_right_pad", _series(text, 8, 69)),
        *("image_start image_end", _series(vision, 0, 2), "tile_x_separator tile_y_separator", _series(vision, 2, 6)),
        *("image", _series(vision, 6, 7), "patch", _series(vision, 7, 1048)),
        *(_series("reasoning_reserved_special_token", 0, 8), "reasoning_thinking_start reasoning_thinking_end"),
        _series("reserved_special_token", 0, 904),
    )
    return Published(O200K, specials, "<|begin_of_text|>", "<|end_of_text|>")


def _qwen() -> Published:
    specials = _from(151_643, "endoftext im_start im_end", _series("extra", 0, 205))
    return Published(QWEN2, specials, None, "<|endoftext|>", composes=True)


def _without_bos(pattern: str, specials: dict[str, int]) -> Published:
    return Published(pattern, specials, None, "<|endoftext|>")


PUBLISHED: dict[str, Callable[[], Published]] = {
    "27e1104fb352c01f": _llama3,
    "e8107facd025735e": _llama4,
    "e10b51bdc0b6804f": _qwen,
    "b63713c8b178a128": lambda: _without_bos(R50K, _from(50_256, "endoftext")),
    "8572347245dca9cb": lambda: _without_bos(R50K, _from(50_256, "endoftext")),
    "9d84c70bf7fd1d45": lambda: _without_bos(
        CL100K, _from(100_257, "endoftext fim_prefix fim_middle fim_suffix") | _from(100_276, "endofprompt")
    ),
    "39b11fe402a6eefc": lambda: _without_bos(O200K, _from(199_999, "endoftext") | _from(200_018, "endofprompt")),
}


def ranks_hash(ranks: dict[bytes, int]) -> str:
    return xxh3_64_hexdigest(msgspec.msgpack.encode(sorted(ranks.items(), key=itemgetter(1))))


def from_ranks_file(data: bytes, path: Path, parse_special: bool) -> TiktokenTokenizer:
    words = data.split()
    try:
        ranks = dict(zip(map(binascii.a2b_base64, words[::2]), map(int, words[1::2]), strict=True))
    except ValueError as error:
        raise TokMapError(f"{path}: is a damaged ranks file ({error}). Download it again.") from error
    if (known := PUBLISHED.get(ranks_hash(ranks))) is None:
        raise TokMapError(
            f"{path}: is a ranks file, which holds no pattern and no special tokens, and its {len(ranks):,} ranks are "
            "not those of Llama 3, Llama 4, Qwen or OpenAI. If it is whole, pass its maker's settings from Python:\n"
            '  tokenizer=tiktoken.Encoding("name", pat_str=PATTERN, special_tokens={"<|endoftext|>": ID},\n'
            f"      mergeable_ranks=tiktoken.load.load_tiktoken_bpe({str(path)!r}))"
        )
    return _tokenizer(path, ranks, known(), parse_special)


class _TekkenConfig(Struct):
    """The settings in a `tekken.json`."""

    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _TekkenToken(Struct, gc=False):
    """An ordinary token in a `tekken.json`."""

    rank: int
    token_bytes: bytes


class _TekkenSpecial(Struct):
    """A special token in a `tekken.json`."""

    rank: int
    token_str: str


class _Tekken(Struct):
    """The parts of a `tekken.json` that decide the ids."""

    config: _TekkenConfig
    vocab: list[_TekkenToken]
    special_tokens: list[_TekkenSpecial] | None = None


# Of a file that is too old to list its own.
_TEKKEN_SPECIALS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)


def from_tekken(data: bytes, path: Path, parse_special: bool) -> TiktokenTokenizer:
    """The special tokens come first, and move the ranks up. The file lists more ranks than the model uses."""
    try:
        file = msgspec.json.decode(data, type=_Tekken)
    except ValueError as error:
        raise TokMapError(f"{path}: is a damaged tekken.json ({error}). Download it again.") from error
    shift, size = file.config.default_num_special_tokens, file.config.default_vocab_size
    ranks = {token.token_bytes: token.rank + shift for token in file.vocab[: size - shift]}
    names = dict(enumerate(_TEKKEN_SPECIALS.split()))
    if file.special_tokens is not None:
        names = {token.rank: token.token_str for token in file.special_tokens}
    specials = {names.get(index, f"<SPECIAL_{index}>"): index for index in range(shift)}
    if len(specials) != shift or len(ranks) != size - shift or list(ranks.values()) != list(range(shift, size)):
        raise TokMapError(f"{path}: its tokens do not make up the {size:,} ids that it declares. Download it again.")
    return _tokenizer(path, ranks, Published(file.config.pattern, specials, "<s>", "</s>"), parse_special)


def _tokenizer(path: Path, ranks: dict[bytes, int], published: Published, parse_special: bool) -> TiktokenTokenizer:
    pattern, specials, bos, eos, composes = published
    tokenizer = TiktokenTokenizer(path.name, pattern, ranks, specials, parse_special)
    tokenizer.first, tokenizer.declared_eos = [specials[bos]] if bos in specials else [], specials.get(eos)
    tokenizer.named_tokens = {key: name for key, name in (("bos_token", bos), ("eos_token", eos)) if name in specials}
    if composes:  # earlier releases left that step out
        tokenizer.composes = True
        tokenizer.earlier = [lambda: _tokenizer(path, ranks, published._replace(composes=False), parse_special)]
    return tokenizer
