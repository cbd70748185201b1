"""Small tokenizers in the shapes of the common ones, and text that is hard on them.

They are plain `tokenizer.json` values, trained here, since tokenizers 1.x has no trainers and other classes than 0.x.
"""

import io
import json
import random
import tempfile
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
import sentencepiece
import tiktoken

from tokmap.encoders import bytelevel
from tokmap.encoders.backend import IS_V1, Backend
from tokmap.encoders.bytelevel import ALPHABET, BYTE_TOKENS, unspell
from tokmap.encoders.encoder import Encoder
from tokmap.encoders.identity import identify
from tokmap.encoders.loading import load_tokenizer

needs_0x = pytest.mark.skipif(IS_V1, reason="transformers and steps written in Python need tokenizers 0.x")

ATOMS = [
    *"aAsStTdDlL'''   \t\n\n\r/.-0179xé中ſKİΣ\u0301\u0323\xa0\u2003\u3000\u180e\x85\x1c\x04½٣▁?のカ$，",
    *["'re", "'LL", "'ſ", "  ", "\r\n", "2023", "<eos>", "<e", "<tool>", "\u1112\u1161", "🦦", "<|endoftext|>"],
]
CODE_POINTS = [code for code in range(0x110000) if not 0xD800 <= code < 0xE000]

_folder = tempfile.TemporaryDirectory()


def tangles(count, seed):
    draw = random.Random(seed)
    return ["".join(draw.choices(ATOMS, k=draw.randint(0, 12))) for _ in range(count)]


def encoder_of(given, engine="auto", parse_special=False):
    reference = load_tokenizer(given, parse_special)
    return Encoder(reference, identify(reference, None, None), engine)


def as_file(content):
    """A `tokenizer.json` for a dict, and a `tokenizer.model` for bytes."""
    is_model = isinstance(content, bytes)
    path = Path(tempfile.mkdtemp(dir=_folder.name), "tokenizer.model" if is_model else "tokenizer.json")
    path.write_bytes(content if is_model else json.dumps(content).encode())
    return path


def step(kind, **settings):
    return {"type": kind} | settings


def split(regex, behavior="Isolated", invert=False):
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def spelling(use_regex=False, add_prefix_space=False):
    return step("ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex)


def metaspace(prepend_scheme="always", split=True):
    return step("Metaspace", replacement="▁", prepend_scheme=prepend_scheme, split=split)


def added(content, **flags):
    unset = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"content": content} | unset | flags


DIGITS = step("Digits", individual_digits=True)
PREPEND, REPLACE = step("Prepend", prepend="▁"), step("Replace", pattern={"String": " "}, content="▁")


def spec(model, normalizers=(), splitters=(), tokens=(), decoder=None):
    """With the special token `<eos>`, and then `tokens`."""
    known = [row[0] for row in model["vocab"]] if model["type"] == "Unigram" else list(model["vocab"])
    tokens = [added("<eos>", special=True), *tokens]
    known += [token["content"] for token in tokens if token["content"] not in known]
    return {
        "version": "1.0",
        "added_tokens": [{"id": known.index(token["content"])} | token for token in tokens],
        "normalizer": step("Sequence", normalizers=list(normalizers)) if normalizers else None,
        "pre_tokenizer": step("Sequence", pretokenizers=list(splitters)) if splitters else None,
        "post_processor": None,
        "decoder": decoder,
        "model": model,
    }


def bpe(tokens, merges, **options):
    return step("BPE", vocab={token: at for at, token in enumerate(tokens)}, merges=merges, **options)


def _train(alphabet, size, normalizers=(), splitters=()):
    """BPE's training, with the commonest pairs merged some dozens at a time."""
    tokens, merges, texts = list(alphabet), [], tangles(3000, seed=1)
    while len(tokens) < size:
        encoded = Backend.of(spec(bpe(tokens, merges), normalizers, splitters)).encode(texts)
        pairs = Counter(pair for at in range(len(texts)) for pair in pairwise(encoded.document(at).tolist()))
        known = set(tokens)
        for left, right in (pair for pair, _ in pairs.most_common(40 + len(merges) // 2)):
            if (token := tokens[left] + tokens[right]) not in known and token != "<eos>":
                known.add(token)
                merges.append((tokens[left], tokens[right]))
                tokens.append(token)
    return tokens, merges


@cache
def _trained_bytes():
    """A BPE whose merges cross every kind of boundary, so that any difference in splitting shows in the ids."""
    tokens, merges = _train(ALPHABET, 1400, splitters=[spelling()])
    # And every byte joins the letter, digit and mark that the sweep of code points puts before it.
    pairs = [(lead, byte) for lead in ("x", "7", "-", "Ġ") for byte in ALPHABET if lead + byte not in tokens]
    return [*tokens, *map("".join, pairs)], merges + pairs


def byte_level(*splitters, normalizers=(), tokens=(), **options):
    """These steps, and then ByteLevel: with its own regex unless they have one."""
    vocab, merges = _trained_bytes()
    if DIGITS in splitters:
        merges = [pair for pair in merges if not set("".join(pair)) & set("0123456789")]
        vocab = [*ALPHABET, *map("".join, merges)]
    last = spelling(use_regex=not any(one["type"] == "Split" for one in splitters))
    return spec(bpe(vocab, merges, **options), normalizers, [*splitters, last], tokens, decoder=spelling())


@cache
def _trained_pieces():
    letters = sorted(set("".join(ATOMS).replace(" ", "▁")) - set("🦦Σ"))
    return _train(letters, 650, normalizers=[PREPEND, REPLACE])


def pieces(normalizers, splitters=(), tokens=()):
    """A BPE in SentencePiece's style, with byte fallback."""
    vocab, merges = _trained_pieces()
    model = bpe(["<unk>", "<eos>", *BYTE_TOKENS, *vocab], merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    return spec(model, normalizers, splitters, tokens)


def unigram(*splitters, normalizers=()):
    rows = [(token, -1 - at % 17 / 3) for at, token in enumerate(_trained_pieces()[0])]
    model = step("Unigram", unk_id=0, vocab=[("<unk>", 0.0), ("<eos>", 0.0), *rows])
    return spec(model, normalizers, splitters)


def word_piece():
    words = dict.fromkeys(token.lower() for token in _trained_pieces()[0] if "▁" not in token)
    vocab = {token: at for at, token in enumerate(["[UNK]", *words, *(f"##{word}" for word in words)])}
    model = step("WordPiece", unk_token="[UNK]", continuing_subword_prefix="##", max_input_chars_per_word=100)
    normalizer = step("BertNormalizer", clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=True)
    return spec(model | {"vocab": vocab}, [normalizer], [step("BertPreTokenizer")])


def ranks():
    return {unspell(token): rank for rank, token in enumerate(_trained_bytes()[0])}


def encoding(pattern):
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks(), special_tokens={"<eos>": 5000})


@cache
def sentencepiece_model(runs=(), **options):
    """By sentencepiece's own trainer, with Mistral's settings. Runs of spaces of these lengths share the last score."""
    settings = {
        "model_type": "bpe", "vocab_size": 900, "byte_fallback": True, "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False, "split_by_unicode_script": False, "split_by_number": False,
        "character_coverage": 0.99, "eos_piece": "<eos>", "num_threads": 1, "minloglevel": 2,
    }  # fmt: skip
    model = io.BytesIO()
    texts = iter(tangles(3000, seed=1))
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_writer=model, **settings | options)
    # Protocol buffers that follow each other add up. Each of these holds one piece, with a score of -1e9.
    more = [b"\n%c%s\x15\x28\x6b\x6e\xce" % (3 * length, "▁".encode() * length) for length in runs]
    return model.getvalue() + b"".join(b"\n%c%s" % (len(piece), piece) for piece in more)


_TOOL = added("<tool>")
_IDLE_SPLIT = step("Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False)
_MISTRALS_RUNS = (*range(2, 15), 16)

_FAST_FILES = {
    "bytes": byte_level,
    "bytes, NFC": lambda: byte_level(
        normalizers=[step("NFC")], tokens=[added("  ", normalized=True), added("   ", normalized=True)]
    ),
    "bytes, lowercase": lambda: byte_level(normalizers=[step("Lowercase")]),
    "digits": lambda: byte_level(DIGITS),
    "llama 3": lambda: byte_level(split(bytelevel.LLAMA3), ignore_merges=True),
    "qwen 2": lambda: byte_level(split(bytelevel.QWEN2), normalizers=[step("NFC")], tokens=[_TOOL]),
    "qwen 3.5": lambda: byte_level(split(bytelevel.QWEN35), normalizers=[step("NFC")], tokens=[_TOOL]),
    "o200k": lambda: byte_level(split(bytelevel.O200K)),
    "olmo 2": lambda: byte_level(split(bytelevel.LLAMA3, "Removed", invert=True), tokens=[_TOOL]),
    "deepseek": lambda: byte_level(*map(split, bytelevel.DEEPSEEK), tokens=[added("<tool>", normalized=True)]),
    "nemo": lambda: byte_level(split(bytelevel.TEKKEN), ignore_merges=True),
    "llama 2": lambda: pieces([PREPEND, REPLACE]),
    "gemma": lambda: pieces([REPLACE], [_IDLE_SPLIT], [_TOOL, added("\n"), added("\n\n"), added("▁▁")]),
    "mistral v1": lambda: sentencepiece_model(_MISTRALS_RUNS),
    "mistral v3": lambda: sentencepiece_model(_MISTRALS_RUNS, user_defined_symbols="<tool>", control_symbols="[INST]"),
    "sentencepiece, no prefix": lambda: sentencepiece_model(add_dummy_prefix=False, user_defined_symbols="<tool>,\n"),
}
_SLOW_FILES = {
    "t5": lambda: unigram(step("WhitespaceSplit"), metaspace(), normalizers=[step("NFKC")]),
    "unigram": lambda: unigram(metaspace()),
    "bert": word_piece,
    "metaspace": lambda: pieces([], [metaspace("first", split=False)]),
    "prefix space": lambda: byte_level() | {"pre_tokenizer": spelling(use_regex=True, add_prefix_space=True)},
    "sentencepiece unigram": lambda: sentencepiece_model(
        model_type="unigram", vocab_size=500, normalization_rule_name="nmt_nfkc", remove_extra_whitespaces=True
    ),
}
# By name, a function that gives the tokenizer in a form that a user may.
FAST = {name: lambda make=make: as_file(make()) for name, make in _FAST_FILES.items()} | {
    "tiktoken r50k": lambda: encoding(bytelevel.R50K),
    "tiktoken cl100k": lambda: encoding(bytelevel.CL100K),
    "tiktoken o200k": lambda: encoding(bytelevel.O200K),
    "tekken": lambda: encoding(bytelevel.TEKKEN),
}
SLOW = {name: lambda make=make: as_file(make()) for name, make in _SLOW_FILES.items()}


def mostly_slow(shapes):
    """These shapes as parameters. The quick run takes one for each way in which the fast engine is set up."""
    quick = ("bytes", "digits", "qwen 2", "gemma")
    return [pytest.param(shape, marks=() if shape in quick else pytest.mark.slow) for shape in shapes]
