import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tokmap
from tests.support import GPT2, LONG, SMOLLM2, TOKENIZER, fuzz, texts, write_ids
from tokmap import TokMapError
from tokmap.readers.choosing import matching, search

AWKWARD = [
    "I do not know , it 's  two  spaces\n\n\tand 1234567 digits, 89 more <eos> and <|endoftext|> typed here too",
    "老木匠老木匠 naïve café\u00a0 \u00a0 x> </b> the end of it all 🙂🙂 </s> [SEP] [UNK] ☃ so it goes on",
    "",
]


@fuzz(150)
@given(st.data(), st.sampled_from(["u1", "u2", "u4"]), st.sampled_from([1, 3, 4, 30]))
def test_patterns_are_found_wherever_a_plain_loop_finds_them(data, dtype, count):
    top = np.iinfo(dtype).max
    draw = random.Random(data.draw(st.integers()))
    values = draw.choices([0, 1, top, top >> 16 << 16], [8, 4, 1, 1], k=draw.choice([3, 40, 400]))
    starts = [draw.randrange(len(values)) for _ in range(count)]
    patterns = [values[at : at + draw.choice([1, 2, 3, 5, 7, 8, 16, 25])] + [1] * (at % 3 == 0) for at in starts]
    array = np.array(values, dtype)
    found = matching.Patterns([np.array(pattern) for pattern in patterns], array[:50]).find(array)
    assert sorted(zip(*map(list, found), strict=True)) == [
        (at, number)
        for at in range(len(values))
        for number, pattern in enumerate(patterns)
        if values[at : at + len(pattern)] == pattern
    ]


def test_ids_are_found_across_shards_and_pieces_but_not_across_documents(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_AT_ONCE", 3)
    cache = tokmap.open(write_ids(tmp_path, {"a": [[1, 2, 1, 2, 1], [2, 1]], "b": [[7, 1, 2, 1]]}, shard_tokens=2))

    def places(query, view=cache):
        return [(one.source, one.document, one.offset, one.query) for one in view.find(query)]

    expected = [("a", 0, 0, 0), ("a", 0, 2, 0), ("b", 2, 1, 0)]
    assert places([1, 2, 1]) == places(np.array([[1, 2, 1]])) == places(torch.tensor([1, 2, 1])) == expected
    assert places([[9], [7, 1]]) == [("b", 2, 0, 1)]
    assert places([1, 2, 1], cache.select([1, 2])) == [("b", 1, 1, 0)]
    assert places([]) == places([1], cache.select([])) == []
    for query, message in (
        ([[1], []], "Query 1 is empty"),
        ([60_000], "outside"),
        (b"x", "neither"),
        ("x", "keeps no"),
    ):
        with pytest.raises(TokMapError, match=message):
            cache.find(query)


T5, BERT = "google-t5/t5-small", "google-bert/bert-base-uncased"
FROM_THE_HUB = [(GPT2, False), (SMOLLM2, True), (T5, False), (BERT, False)]
if LONG > 1:
    FROM_THE_HUB += [(name, not parse_special) for name, parse_special in FROM_THE_HUB]


@pytest.mark.parametrize(
    ("tokenizer", "parse_special"),
    [(TOKENIZER, False), (TOKENIZER, True), *(pytest.param(*one, marks=pytest.mark.network) for one in FROM_THE_HUB)],
)
@pytest.mark.filterwarnings("ignore:The tokenizer normalizes")
def test_a_text_is_found_exactly_where_the_decoded_documents_have_it(tmp_path, tokenizer, parse_special):
    with tokmap.TokMapWriter(tmp_path, tokenizer=tokenizer, parse_special=parse_special, eos=3) as writer:
        writer.add_docs([*AWKWARD, *texts(30)])
    cache, draw = tokmap.open(tmp_path), random.Random(0)
    decoded = [cache.text(number) for number in range(len(cache))]
    sources = [text for text in decoded[:2] * 20 + decoded + AWKWARD * 3 if text]
    queries = [text[(at := draw.randrange(len(text))) : at + draw.choice([1, 4, 15, 40, 90])] for text in sources * 4]
    for some in (queries, *([query] for query in queries[:20])):
        assert sorted((match.document, match.query) for match in cache.find(some)) == [
            (document, number)
            for document, text in enumerate(decoded)
            for number, query in enumerate(some)
            for at in range(len(text))
            if text.startswith(query, at)
        ]
    match = cache.find("digits")[0]
    assert "digits" in cache.decode(cache[match.document][match.offset :])
    assert "digits" not in cache.decode(cache[match.document][match.offset + 1 :])


@pytest.mark.parametrize("parse_special", [False, True])
def test_encode_gives_the_ids_that_the_writer_gave(tmp_path, parse_special):
    with tokmap.TokMapWriter(tmp_path, tokenizer=TOKENIZER, parse_special=parse_special, bos="<bos>") as writer:
        writer.add_docs(AWKWARD[:2])
    cache = tokmap.open(tmp_path)
    assert [cache.encode(text).tolist() for text in AWKWARD[:2]] == [document[1:-1].tolist() for document in cache]
    assert cache.token_bytes()[cache[1]].sum() == len(AWKWARD[1].encode())
    assert cache.token_bytes().shape == (cache.vocab_size,)
