"""The sieve against texts that were cut into tokens in ways that no tokenizer would choose."""

import itertools
import random

import numpy as np
import pytest
import tiktoken

import tokmap
from tests.support import LONG
from tokmap.encoders import bytelevel
from tokmap.readers.cache import view_of
from tokmap.readers.choosing import sieve
from tokmap.readers.choosing.token_text import token_text


@pytest.mark.parametrize("seed", range(3 * LONG))
def test_no_way_of_cutting_a_text_into_tokens_is_ruled_out(tmp_path, monkeypatch, seed):
    """Over four letters, many tokens overlap the ends of a text. The id 1 spells nothing."""
    draw = random.Random(seed)
    words = ["".join(letters) for size in range(2, 6) for letters in itertools.product("abcd", repeat=size)]
    pieces = [*(bytes([byte]) for byte in range(256)), *map(str.encode, draw.sample(words, 150))]
    ranks = {piece: rank for rank, piece in enumerate(pieces, 2)}
    tokenizer = tiktoken.Encoding("abcd", pat_str=bytelevel.R50K, mergeable_ranks=ranks, special_tokens={"<eos>": 0})

    def cut(text):
        ids, choose = [], draw.choice([max, draw.choice])
        while text:
            size = choose([size for size in range(1, min(6, len(text) + 1)) if text[:size].encode() in ranks])
            ids, text = ids + [ranks[text[:size].encode()]] + [1] * (draw.random() < 0.02), text[size:]
        return ids

    def letters(count):
        return "".join(draw.choices("abcd", k=count))

    queries = [letters(draw.randint(7, 30)) for _ in range(12)]
    texts = [letters(draw.randint(0, 4)) + query + letters(draw.randint(0, 4)) for query in queries * 30]
    tokmap.TokMapWriter(tmp_path, tokenizer, eos="<eos>").add_docs([*map(cut, texts)])
    monkeypatch.setattr(sieve, "_AT_ONCE", 701)
    view, passed = view_of(tokmap.open(tmp_path)), []
    for query in queries:
        if found := sieve.sieve_for([query], token_text(view.kept, view.tokenizer), np.zeros(9, np.uint16)):
            passed.append(np.concatenate([*found.documents(view.tokens)]).tolist())
            assert {number for number, text in enumerate(texts) if query in text} <= set(passed[-1])
            assert passed[-1] == sorted(set(passed[-1]))
    assert len(passed) > 6 and min(map(len, passed)) < len(texts) / 2
