"""Every shape that may use the fast engine, held to the reference's ids."""

import unicodedata

import numpy as np
import pytest

from tests.encoders.vocabularies import (
    CODE_POINTS,
    FAST,
    added,
    as_file,
    byte_level,
    encoder_of,
    encoding,
    mostly_slow,
    sentencepiece_model,
    split,
    step,
    tangles,
)
from tests.support import GPT2, LONG
from tokmap.encoders import bytelevel

SIBLINGS = {
    "tiktoken gpt-2": lambda: encoding(bytelevel.GPT2),
    "tiktoken llama 3": lambda: encoding(bytelevel.LLAMA3),
    "tiktoken qwen 2": lambda: encoding(bytelevel.QWEN2),
    "gpt-2": lambda: GPT2,
    "smollm 2": lambda: "HuggingFaceTB/SmolLM2-135M-Instruct",
}


def differences(given, texts, parse_special=False):
    encoder = encoder_of(given, parse_special=parse_special)
    assert encoder.engine == "fast", encoder.reason
    found, texts = [], [text for text in texts if not encoder.tokenizer.version_dependent(text)]
    for first in range(0, len(texts), 10_000):
        some = texts[first : first + 10_000]
        ours, theirs = encoder._choice[0].engine.encode(some), encoder.tokenizer.encode(some)
        if not (np.array_equal(ours.ids, theirs.ids) and np.array_equal(ours.edges, theirs.edges)):
            found += [
                text for at, text in enumerate(some) if not np.array_equal(ours.document(at), theirs.document(at))
            ]
    return found


@pytest.mark.parametrize("parse_special", [False, True])
@pytest.mark.parametrize("shape", mostly_slow(FAST | SIBLINGS))
def test_tangled_text_gives_the_ids_of_the_reference(shape, parse_special):
    texts = [*tangles(3000 * LONG, seed=2), "\u180e's", "e'ſ'LLS", *(" " * length + "x" for length in range(70))]
    long_ones = ["".join(text for text in texts if not set(text) & set("\u180eſ\x04")), " " * 5000 + "x"]
    assert differences((FAST | SIBLINGS)[shape](), texts + long_ones, parse_special)[:5] == []


def sampled_code_points(offset):
    """All before the ideographs, and every 11th from there on, so that any 11 offsets in a row cover them all.

    Of the planes that Unicode keeps empty or private, it has fewer.
    """
    used = [*range(0x3400, 0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE1000)]
    return [*range(0x3400), *used[offset % 11 :: 11], *range(0x34000 + offset, 0x110000, 251)]


@pytest.mark.slow
@pytest.mark.parametrize("shape", FAST | (SIBLINGS if LONG > 1 else {}))
def test_every_code_point_gives_the_ids_of_the_reference(shape):
    codes = CODE_POINTS if LONG > 1 else sampled_code_points([*FAST].index(shape))
    # The reference is slow, so the default run also tries fewer surroundings.
    context = "x{0}7{0}-{0}'s  {0}\u0323 A{0}a\n{0}  1{0}{0}" if LONG > 1 else "x{0}7{0}-{0}\u0323"
    texts = ["".join(context.format(chr(code)) for code in codes[at : at + 8]) for at in range(0, len(codes), 8)]
    assert differences((FAST | SIBLINGS)[shape](), texts)[:5] == []


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["bytes, NFC", "qwen 2"] if LONG > 1 else ["qwen 2"])
def test_composing_characters_gives_the_ids_of_the_reference(shape):
    decomposed = [unicodedata.normalize("NFD", chr(code)) for code in CODE_POINTS]
    marks = [f"a{chr(code)}\u0334 a\u0345{chr(code)}" for code in CODE_POINTS if code < 0x20000]
    recent = ["\U00011935\U00011930", "\U000105d2\u0307", "\U00011382\U000113c9", "\U00016d63\U00016d67"]
    texts = [text for text in decomposed if len(text) > 1] + [
        "".join(marks[at : at + 8]) for at in range(0, len(marks), 8)
    ]
    assert differences(FAST[shape](), texts + recent)[:5] == []


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: as_file(byte_level(split(r"\p{N}{1,3}+|\D+"))), "pre-tokenizer"),
        (lambda: as_file(byte_level(*map(split, bytelevel.DEEPSEEK[1:]))), "pre-tokenizer"),
        (lambda: as_file(byte_level(split(bytelevel.LLAMA3, "Removed"))), "pre-tokenizer"),
        (lambda: as_file(byte_level(normalizers=[step("NFKC")])), "normalizer NFKC"),
        (lambda: as_file(byte_level(tokens=[added("conca", normalized=True), added("cat")])), "overlaps"),
        (lambda: as_file(byte_level(tokens=[added("<mask>", lstrip=True)])), "strips whitespace"),
        (lambda: encoding(r"\S+|\s+"), "pattern"),
        (lambda: as_file(sentencepiece_model(remove_extra_whitespaces=True)), "normalizer Strip"),
        (lambda: as_file(sentencepiece_model(treat_whitespace_as_suffix=True)), "way with spaces"),
    ],
)
def test_other_shapes_go_to_the_reference_with_a_reason(make, reason):
    encoder = encoder_of(make())
    assert encoder.engine == "reference"
    assert reason in encoder.reason
