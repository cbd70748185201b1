"""Every shape that may use the fast engine, held to the reference's ids."""

import json
import random
import unicodedata
from functools import cache

import numpy as np
import pytest
import tiktoken
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from tests.support import GPT2, LONG
from tokmap.encoders import bytelevel
from tokmap.encoders.bytelevel import ALPHABET, unspell
from tokmap.encoders.encoder import Encoder
from tokmap.encoders.identity import identify
from tokmap.encoders.loading import load_tokenizer

ATOMS = [
    *"aAsStTdDlL'''   \t\n\n\r/.-0179xé中ſKİΣ\u0301\u0323\xa0\u2003\u3000\u180e\x85\x1c\x04½٣▁?",
    *["'re", "'LL", "'ſ", "  ", "\r\n", "2023", "<eos>", "<e", "<tool>", "\u1112\u1161", "🦦", "<|endoftext|>"],
]
CODE_POINTS = [code for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def tangles(count, seed):
    draw = random.Random(seed)
    return ["".join(draw.choices(ATOMS, k=draw.randint(0, 12))) for _ in range(count)]


@cache
def trained(join_digits=True):
    """A BPE whose merges cross every kind of boundary, so that any difference in splitting shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    digits = [] if join_digits else [pre_tokenizers.Digits(individual_digits=True)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*digits, byte_level])
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=list(ALPHABET), show_progress=False)
    tokenizer.train_from_iterator(tangles(20_000, seed=1), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    vocab, merges = model["vocab"], [tuple(pair) for pair in model["merges"]]
    # And every byte joins the letter, digit and mark that the sweep puts before it.
    for pair in [(lead, byte) for lead in ("x", "7", "-", "Ġ") for byte in ALPHABET]:
        if "".join(pair) not in vocab and (join_digits or not set("".join(pair)) & set("0123456789")):
            vocab["".join(pair)] = len(vocab)
            merges.append(pair)
    return vocab, merges


def byte_level(regex=None, normalizer=None, digits=False, added=(), **options):
    tokenizer = Tokenizer(models.BPE(*trained(not digits), **options))
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not regex)]
    if regex or digits:
        steps.insert(0, pre_tokenizers.Split(Regex(regex), "isolated") if regex else pre_tokenizers.Digits(True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if normalizer:
        tokenizer.normalizer = normalizer
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.add_tokens(list(added))
    return tokenizer


def llama2():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    reserved = ["<unk>", "<eos>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator(tangles(5000, seed=1), trainer)
    spec = json.loads(tokenizer.to_str())
    spec["added_tokens"] = spec["added_tokens"][:2]
    spec["model"].update(byte_fallback=True, fuse_unk=True)
    return Tokenizer.from_str(json.dumps(spec))


def encoding(pattern):
    ranks = {unspell(token): rank for token, rank in trained()[0].items()}
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens={"<eos>": len(ranks) + 9})


SHAPES = {
    "bytes": byte_level,
    "bytes, NFC": lambda: byte_level(normalizer=normalizers.NFC(), added=["  ", "   "]),
    "bytes, lowercase": lambda: byte_level(normalizer=normalizers.Lowercase()),
    "digits": lambda: byte_level(digits=True),
    "llama 3": lambda: byte_level(bytelevel.LLAMA3, ignore_merges=True),
    "qwen 2": lambda: byte_level(bytelevel.QWEN2, normalizers.NFC(), added=[AddedToken("<tool>", normalized=False)]),
    "o200k": lambda: byte_level(bytelevel.O200K),
    "llama 2": llama2,
    "tiktoken r50k": lambda: encoding(bytelevel.R50K),
    "tiktoken cl100k": lambda: encoding(bytelevel.CL100K),
    "tiktoken o200k": lambda: encoding(bytelevel.O200K),
}
SIBLINGS = {
    "tiktoken gpt-2": lambda: encoding(bytelevel.GPT2),
    "tiktoken llama 3": lambda: encoding(bytelevel.LLAMA3),
    "tiktoken qwen 2": lambda: encoding(bytelevel.QWEN2),
    "gpt-2": lambda: GPT2,
    "smollm 2": lambda: "HuggingFaceTB/SmolLM2-135M-Instruct",
}


def differences(given, texts, parse_special=False):
    reference = load_tokenizer(given, parse_special)
    encoder = Encoder(reference, identify(reference, None, None), "auto")
    assert encoder.engine == "fast", encoder.reason
    found = []
    for first in range(0, len(texts), 10_000):
        some = texts[first : first + 10_000]
        ours, theirs = encoder._choice[0].engine.encode(some), reference.encode(some)
        if not (np.array_equal(ours.ids, theirs.ids) and np.array_equal(ours.edges, theirs.edges)):
            found += [
                text for at, text in enumerate(some) if not np.array_equal(ours.document(at), theirs.document(at))
            ]
    return found


@pytest.mark.parametrize("parse_special", [False, True])
@pytest.mark.parametrize("shape", SHAPES | SIBLINGS)
def test_tangled_text_gives_the_ids_of_the_reference(shape, parse_special):
    texts = [*tangles(5000 * LONG, seed=2), "\u180e's", "e'ſ'LLS"]
    long_ones = ["".join(text for text in texts if not set(text) & set("\u180eſ\x04")) * 3, " " * 5000 + "x"]
    assert differences((SHAPES | SIBLINGS)[shape](), texts + long_ones, parse_special)[:5] == []


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES | (SIBLINGS if LONG > 1 else {}))
def test_every_code_point_gives_the_ids_of_the_reference(shape):
    """The default run leaves out the planes that Unicode keeps empty or private, but for a sample."""
    codes = [code for code in CODE_POINTS if LONG > 1 or code < 0x34000 or code >> 12 == 0xE0 or code % 251 == 0]
    # The reference is slow, so the default run also tries fewer surroundings.
    context = "x{0}7{0}-{0}'s  {0}\u0323 A{0}a\n{0}  1{0}{0}" if LONG > 1 else "x{0}7{0}-{0}\u0323"
    texts = ["".join(context.format(chr(code)) for code in codes[at : at + 8]) for at in range(0, len(codes), 8)]
    assert differences((SHAPES | SIBLINGS)[shape](), texts)[:5] == []


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["bytes, NFC", "qwen 2"])
def test_composing_characters_gives_the_ids_of_the_reference(shape):
    decomposed = [unicodedata.normalize("NFD", chr(code)) for code in CODE_POINTS]
    marks = [f"a{chr(code)}\u0334 a\u0345{chr(code)}" for code in CODE_POINTS if code < 0x20000]
    recent = ["\U00011935\U00011930", "\U000105d2\u0307", "\U00011382\U000113c9", "\U00016d63\U00016d67"]
    texts = [text for text in decomposed if len(text) > 1] + [
        "".join(marks[at : at + 8]) for at in range(0, len(marks), 8)
    ]
    assert differences(SHAPES[shape](), texts + recent)[:5] == []


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: byte_level(r"\p{N}{1,3}+|\D+"), "pre-tokenizer"),
        (lambda: byte_level(normalizer=normalizers.NFKC()), "normalizer NFKC"),
        (lambda: byte_level(added=["conca", AddedToken("cat", normalized=False)]), "overlaps"),
        (lambda: byte_level(added=[AddedToken("<mask>", lstrip=True)]), "strips whitespace"),
        (lambda: encoding(r"\S+|\s+"), "pattern"),
    ],
)
def test_other_shapes_go_to_the_reference_with_a_reason(make, reason):
    reference = load_tokenizer(make())
    encoder = Encoder(reference, identify(reference, None, None), "auto")
    assert encoder.engine == "reference"
    assert reason in encoder.reason
