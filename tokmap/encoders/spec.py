"""Reading a `tokenizer.json` into one fixed form: the one in which tokenizers 0.23 would save it.

The fingerprint is taken of that form, so it does not depend on the release that is installed, and the fast engine
can start to load without waiting for the library.
"""

import codecs
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from tokmap.encoders.tokenizer import Spec
from tokmap.encoders.tokenizer_json_v2 import to_format_1

Step = dict[str, Any]

_PARTS = ("normalizers", "pretokenizers", "decoders", "processors")
# The settings of each step that decides ids, with their defaults. The library ignores any others.
_NORMALIZERS: dict[str, Step] = {
    "BertNormalizer": dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]),
    "Precompiled": {"precompiled_charsmap": None},
    "Prepend": {"prepend": None},
    "Replace": {"pattern": None, "content": None},
    "Strip": {"strip_left": None, "strip_right": None},
}
_PRE_TOKENIZERS: dict[str, Step] = {
    "ByteLevel": {"add_prefix_space": None, "trim_offsets": None, "use_regex": True},
    "CharDelimiterSplit": {"delimiter": None},
    "Digits": {"individual_digits": None},
    "FixedLength": {"length": 5},
    "Metaspace": {"replacement": None, "prepend_scheme": "always", "split": True},
    "Punctuation": {"behavior": "Isolated"},
    "Split": {"pattern": None, "behavior": "Isolated", "invert": False},
}
_MODELS = {
    "BPE": "dropout unk_token continuing_subword_prefix end_of_word_suffix fuse_unk byte_fallback ignore_merges "
    "vocab merges",
    "Unigram": "unk_id vocab byte_fallback",
    "WordLevel": "vocab unk_token",
    "WordPiece": "unk_token continuing_subword_prefix max_input_chars_per_word vocab",
}


class _Model(Struct):
    """The `model` of a `tokenizer.json`, with the fields of every type of model."""

    vocab: dict[str, int] | list[tuple[str, Raw]]  # a Unigram's scores stay as they were written
    type: str | None = None
    merges: list[str | tuple[str, str]] | None = None
    dropout: float | None = None
    unk_token: str | None = None
    unk_id: int | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    max_input_chars_per_word: int | None = None
    fuse_unk: bool | None = False
    byte_fallback: bool | None = False
    ignore_merges: bool | None = False
    byte_level: bool = False


class _AddedToken(Struct):
    """One of the `added_tokens` of a `tokenizer.json`."""

    id: int
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False


class _File(Struct):
    """A whole `tokenizer.json`."""

    model: _Model
    version: str = "1.0"
    added_tokens: list[_AddedToken] = []
    normalizer: Step | None = None
    piece_normalizer: Step | None = None
    pre_tokenizer: Step | None = None
    post_processor: Step | None = None
    decoder: Step | None = None


def read_spec(data: bytes) -> Spec:
    """Raises `ValueError` for what is no `tokenizer.json`. Added tokens still have the ids that the file claims."""
    file = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=_File)
    spec: Spec = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [msgspec.structs.asdict(token) for token in file.added_tokens],
        "normalizer": file.normalizer,
        "pre_tokenizer": file.pre_tokenizer,
        "post_processor": file.post_processor,
        "decoder": file.decoder,
        "model": _model(file.model),
    }
    try:
        if file.version == "2.0":
            spec |= to_format_1(spec, file.piece_normalizer, file.model.byte_level)
        elif file.version != "1.0":
            raise ValueError(f"its version is {file.version}")
        spec["normalizer"] = _settled(spec["normalizer"], _NORMALIZERS)
        spec["pre_tokenizer"] = _settled(spec["pre_tokenizer"], _PRE_TOKENIZERS)
        separators(spec["post_processor"]), list(steps(spec["decoder"]))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"one of its steps is incomplete: {error}") from error
    return spec


def _model(model: _Model) -> Step:
    if model.type:
        kind = model.type
    elif isinstance(model.vocab, list):
        kind = "Unigram"
    else:
        kind = "BPE" if model.merges is not None else "WordPiece" if model.max_input_chars_per_word else "WordLevel"
    if kind not in _MODELS or (kind == "Unigram") != isinstance(model.vocab, list):
        raise ValueError(f"its model is not a known one: {kind}")
    if kind == "BPE" and model.merges is None:
        raise ValueError("its BPE model has no merges")
    for switch in ("fuse_unk", "byte_fallback", "ignore_merges"):
        setattr(model, switch, bool(getattr(model, switch)))
    return {"type": kind} | {key: getattr(model, key) for key in _MODELS[kind].split()}


def _settled(step: Step | None, settings: dict[str, Step]) -> Step | None:
    """With its defaults filled in, and without what the library ignores."""
    if step is None:
        return None
    kind = step["type"]
    if kind == "Sequence":
        key = "normalizers" if settings is _NORMALIZERS else "pretokenizers"
        return {"type": kind, key: [_settled(part, settings) for part in step[key]]}
    if kind == "Metaspace" and step.get("add_prefix_space") is False:
        step = step | {"prepend_scheme": "never"}
    return {"type": kind} | {key: step.get(key, default) for key, default in settings.get(kind, {}).items()}


def token_ids(model: Step) -> dict[str, int]:
    vocab = model["vocab"]
    return vocab if isinstance(vocab, dict) else {row[0]: at for at, row in enumerate(vocab)}


def numbered(tokens: Iterable[Step], model: Step) -> list[Step]:
    """Added tokens with the ids that the library gives them: those of the vocabulary, else the next in turn."""
    known, following = token_ids(model), len(model["vocab"])
    result = []
    for content, token in {token["content"]: token for token in tokens if token["content"]}.items():
        result.append(token | {"id": known.get(content, following)})
        following += content not in known
    return sorted(result, key=lambda token: token["id"])


def merge_pairs(merges: list[Any]) -> list[tuple[str, ...]]:
    """A file may spell a merge as "left right", and may repeat one. The library keeps the last copy."""
    if merges and isinstance(merges[0], str):
        merges = [tuple(merge.split(" ")) for merge in merges if not merge.startswith("#version")]
    return merges if len(set(merges)) == len(merges) else list(dict.fromkeys(reversed(merges)))[::-1]


def merges_json(merges: list[Any]) -> bytes:
    """`merge_pairs` as JSON. Plain "left right" merges are rewritten as one text, in a third of the time."""
    if merges and isinstance(merges[0], str) and len(set(merges)) == len(merges):
        text = msgspec.json.encode("  ".join(merges))
        # "a b", "c d" is now `"a b  c d"`. That can be undone only if each merge had one space, in its middle.
        gaps = len(merges) - 1
        is_plain = text.count(b"  ") == gaps and text.count(b" ") == 3 * gaps + 1 and b"#version" not in text
        if is_plain and b"   " not in text:
            return b"[[%s]]" % text.replace(b"  ", b'"],["').replace(b" ", b'","')
    return msgspec.json.encode(merge_pairs(merges))


def score_of(written: Raw) -> float:
    """As the library reads it, which rounds twice. That differs from `float` on a quarter of T5's scores."""
    number, _, exponent = bytes(written).lower().partition(b"e")
    whole, _, fraction = number.lstrip(b"-").partition(b".")
    digits, power = int(whole + fraction), int(exponent or 0) - len(fraction)
    while digits >= 2**64:
        digits, power = digits // 10, power + 1
    size = float(digits) * float(f"1e{power}") if power >= 0 else float(digits) / float(f"1e{-power}")
    return -size if number.startswith(b"-") else size


def separators(processor: Step | None) -> tuple[list[int], int | None]:
    """What a post-processor puts before a text, and the token that it puts after it, if that is just one."""
    before: list[int] = []
    after: list[int] = []
    for step in steps(processor):
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            before, after = [step["cls"][1], *before], [*after, step["sep"][1]]
        elif step["type"] == "TemplateProcessing":
            ids = [step["special_tokens"][part["SpecialToken"]["id"]]["ids"] if "SpecialToken" in part else None
                   for part in step["single"]]  # fmt: skip
            texts = [at for at, part in enumerate(ids) if part is None]
            before = [index for part in ids[: texts[0]] for index in part or ()] + before
            after += [index for part in ids[texts[-1] + 1 :] for index in part or ()]
    return before, after[0] if len(after) == 1 else None


def steps(component: Step | None) -> Iterator[Step]:
    """The steps of a normalizer, pre-tokenizer, post-processor or decoder, with sequences flattened."""
    if component and component["type"] == "Sequence":
        for key in _PARTS:
            for part in component.get(key, ()):
                yield from steps(part)
    elif component:
        yield component


def is_byte_level(spec: Spec) -> bool:
    parts = ("normalizer", "pre_tokenizer", "decoder")
    return any(step["type"] == "ByteLevel" for part in parts for step in steps(spec[part]))


def space_mark(spec: Spec) -> str:
    """The character that stands for a space in the vocabulary: U+2581 for most, or the space itself."""
    for step in (*steps(spec["pre_tokenizer"]), *steps(spec["normalizer"])):
        if step["type"] == "Metaspace":
            return str(step["replacement"])
        mark = step["content"] if step["type"] == "Replace" else ""
        if mark == "▁" or (len(mark) == 1 and step["pattern"] == {"String": " "}):
            return str(mark)
    return " "


def drops_spaces(spec: Spec) -> bool:
    """Whether the pre-tokenizer cuts a text into words, and leaves out the spaces between them."""
    return any(
        step["type"] in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer") or step.get("delimiter") == " "
        for step in steps(spec["pre_tokenizer"])
    )
