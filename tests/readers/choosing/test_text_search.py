"""`find` against plain Python searches of the decoded documents."""

import json
import random
import textwrap
import unicodedata
import warnings
from functools import cache

import pytest

import tokmap
from tests.encoders.vocabularies import FAST, PREPEND, REPLACE, SLOW, as_file, pieces, step
from tests.support import LONG, TOKENIZER, run, texts, write_jsonl
from tokmap import TokMapError
from tokmap.readers.choosing import passages, sieve, token_text

SCRIPTS = """the old baker painted a paper lantern, before 42 BREAKFASTS! naïve Straße STRASSE İstanbul ǅ
老木匠 在早餐前画了一盏灯笼。 Старый ПЕКАРЬ ΣΊΣΥΦΟΣ σίσυφος ᾳ
الخباز ﷺ बेकर ने की ขนมปัง ｶﾞｷﾞ ガギ 한국어 ㅎㅏㄴ
ﬁsh ＦＩＳＨ m² ½ Ⅻ 𝐛𝐨𝐥𝐝 🙂 _ --- <eos> \ufffd \0 a\u0345\u0301"""
WORDS = [
    *SCRIPTS.split(),
    *(unicodedata.normalize("NFD", word) for word in ("naïve", "한국어", "Việt", "ガギ")),
    *("\n", "\n\n", "    ", "\u00a0"),
]
LLAMA_DECODER = [
    step("Replace", pattern={"String": "▁"}, content=" "),
    step("ByteFallback"),
    step("Fuse"),
    step("Strip", content=" ", start=1, stop=0),
]
TOKENIZERS = {
    "bytes": lambda: TOKENIZER,
    "llama 2": lambda: as_file(pieces([PREPEND, REPLACE]) | {"decoder": step("Sequence", decoders=LLAMA_DECODER)}),
    **{name: (FAST | SLOW)[name] for name in ("tiktoken o200k", "mistral v3", "sentencepiece unigram", "bert")},
}
pytestmark = pytest.mark.filterwarnings("ignore:The tokenizer normalizes", "ignore:Left out")


def sentence(draw, count):
    return "".join(word + draw.choice(["", " ", " "]) for word in draw.choices(WORDS, k=count))


@pytest.fixture(
    scope="module",
    params=[name if name == "bytes" else pytest.param(name, marks=pytest.mark.slow) for name in TOKENIZERS],
)
def corpus(request, tmp_path_factory):
    """Texts; ids that were tokenized a few characters at a time, some with a stray id; and an empty document."""
    path, draw = tmp_path_factory.mktemp("corpus"), random.Random(0)
    shared = sentence(draw, 25)
    rows = [sentence(draw, draw.choice([1, 8, 40])) + shared[draw.randrange(200) :] for _ in range(10 * LONG)]
    tokenizer = TOKENIZERS[request.param]()
    tokmap.TokMapWriter(path, tokenizer, eos="<eos>").add_docs([*rows, " " * 12 + shared, "0x00, " * 40])
    encode, vocab_size = tokmap.open(path).encode, tokmap.open(path).vocab_size
    given = [[int(one) for at in range(0, len(row), 5) for one in encode(row[at : at + 5])] for row in rows[:8]]
    for ids in given[:4]:
        for stray in (draw.randrange(vocab_size), tokmap.open(path).eos_id):
            ids.insert(draw.randint(0, len(ids)), stray)
    with tokmap.TokMapWriter(path / "all", tokenizer, eos="<eos>", shard_tokens=500) as writer:
        writer.add_docs([*(document.tolist() for document in tokmap.open(path)), *given, [tokmap.open(path).eos_id]])
    whole = tokmap.open(path / "all")
    return whole, [whole.text(number) for number in range(len(whole))], request.param


@pytest.fixture(params=[150, None], ids=["in parts", "whole"])
def parts(request, monkeypatch):
    for module in (passages, sieve) if request.param else ():
        monkeypatch.setattr(module, "_AT_ONCE", request.param)


def excerpts(decoded, count, lengths):
    draw = random.Random(1)
    some = draw.choices([text for text in decoded if text], k=count * LONG)
    return [text[(at := draw.randrange(len(text))) : at + draw.choice(lengths)] for text in some]


def assert_offsets(corpus, matches, characters):
    """Each match's token is the first with which the decoded text reaches into its character."""
    opened, decoded, name = corpus
    for match, at in list(zip(matches, characters, strict=True))[:: len(matches) // 60 + 1]:
        ids = opened[match.document]
        before, after = (opened.decode(ids[int(ids[0] == opened.bos_id) : match.offset + more]) for more in (0, 1))
        # That decoder spoils a whole run of byte tokens that is cut, and so does not tell.
        if name != "llama 2" and "\ufffd" not in decoded[match.document][at - 1 : at + 1]:
            assert len(before.rstrip("\ufffd")) <= at < len(after), match
            assert not before.startswith(decoded[match.document][: at + 1]), match


def test_a_text_is_found_wherever_it_stands_however_it_was_cut_into_tokens(corpus, parts):
    opened, decoded, _ = corpus
    queries = excerpts(decoded, 60, [2, 4, 12, 30, 70])
    for some in (queries, queries[:5], *([query] for query in queries[: 10 * LONG])):
        expected = sorted(
            (document, number, at)
            for document, text in enumerate(decoded)
            for number, query in enumerate(some)
            for at in range(len(text))
            if text.startswith(query, at)
        )
        matches = sorted(opened.find(some), key=lambda match: (match.document, match.query, match.offset))
        assert [(match.document, match.query) for match in matches] == [place[:2] for place in expected]
        if some is queries:
            assert_offsets(corpus, matches, [at for *_, at in expected])


@cache
def letters(text):
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


@pytest.mark.parametrize(("parts", "overlap"), [(None, 3), (150, 20), (None, 50)], indirect=["parts"])
def test_overlap_equals_a_plain_search(corpus, parts, overlap):
    opened, decoded, _ = corpus
    draw = random.Random(2)
    disguises = [str, str.upper, lambda text: unicodedata.normalize("NFD", text), lambda text: textwrap.fill(text, 9)]
    queries = [
        sentence(draw, draw.choice([0, 0, 5])) + draw.choice(disguises)(text) + sentence(draw, draw.choice([0, 0, 5]))
        for text in [*excerpts(decoded, 25, [15, 40, 70, 200]), "0X00 " * 30, ""]
    ]
    expected = []
    for document, (text, plain) in enumerate(zip(decoded, map(letters, decoded), strict=True)):
        for number, query in enumerate(map(letters, queries)):
            length = min(overlap, len(query))
            runs = {query[at : at + length] for at in range(len(query) - length + 1)}
            starts = [at for at in range(len(plain)) if plain[at : at + length] in runs]
            if starts and len(query) >= 20:
                at = next(at for at in range(len(text)) if len(letters(text[: at + 1])) > starts[0])
                expected.append((document, number, at))
    matches = sorted(opened.find(queries, overlap=overlap), key=lambda match: (match.document, match.query))
    assert [(match.document, match.query) for match in matches] == [place[:2] for place in expected] != []
    assert_offsets(corpus, matches, [at for *_, at in expected])


def test_a_run_is_found_across_any_gap_but_not_across_documents(tmp_path, parts):
    start, end = "The old baker painted", "a paper lantern"
    tokmap.TokMapWriter(tmp_path, TOKENIZER).add_docs([start, end, start + " -" * 400 + end, start + end])
    opened = tokmap.open(tmp_path)
    assert [(match.document, match.offset) for match in opened.find(start + end, overlap=30)] == [(2, 0), (3, 0)]
    assert [match.document for match in opened.select([3, 0]).find(start + end, overlap=30)] == [0]
    assert opened.select([]).find(start + end, overlap=30) == []


def test_short_queries_are_left_out_and_counted(tmp_path):
    tokmap.TokMapWriter(tmp_path, TOKENIZER).add_docs(["abcdefghij klmnopqrst uvwxyz"])
    opened = tokmap.open(tmp_path)
    with pytest.warns(match="Left out 2 of 3 queries, which have under 20"):
        found = opened.find(["abcdefghij, klmnopqrs!", "", "ABCDEFGHIJKLMNOPQRST"], overlap=50)
    assert [match.query for match in found] == [2]
    for query, overlap, message in (("text", 0, "whole number"), ("text", True, "whole"), ([1, 2], 50, "not a text")):
        with pytest.raises(TokMapError, match=message):
            opened.find(query, overlap=overlap)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "query", "overlap", "warns"),
    [
        ("sentencepiece unigram", "the tide is 3 m²  wide…", None, True),
        ("sentencepiece unigram", "the tide is 3 m²  wide…\nwhen is the ferry", 20, False),
        ("sentencepiece unigram", " the tide is ", None, False),
        ("bytes, NFC", "the nai\u0308ve tide", None, True),
        ("bytes, NFC", "the naïve tide", None, False),
        ("bytes, lowercase", "The tide", None, True),
        ("bert", "a tést that is as late as it is stale", 20, True),
    ],
)
def test_a_query_that_the_tokenizer_would_change_gets_a_warning(tmp_path, name, query, overlap, warns):
    tokmap.TokMapWriter(tmp_path, (FAST | SLOW)[name](), eos="<eos>").add_docs([f"at six{query}at nine"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = tokmap.open(tmp_path).find(query, overlap=overlap)
    assert ["normalizes" in str(warning.message) for warning in caught] == [True] * warns
    assert len(found) == (not warns)


def test_a_long_text_makes_the_text_of_only_the_documents_that_may_have_it(tmp_path, monkeypatch):
    planted = "Which of these lanterns did the old baker paint first?"
    tokmap.build(tmp_path / "c", write_jsonl(tmp_path / "a.jsonl", [*texts(50), f"Q:{planted}!"]), tokenizer=TOKENIZER)
    original, counts = token_text.TokenText.texts, []
    monkeypatch.setattr(token_text.TokenText, "texts", lambda *both: (counts.append(len(both[1])), original(*both))[1])
    assert [match.document for match in tokmap.open(tmp_path / "c").find([planted, planted[9:]])] == [50, 50]
    assert counts == [1]


@pytest.mark.slow
def test_the_command_reads_a_text_from_each_line_and_warns_of_rows(tmp_path):
    planted = "Which of these lanterns did the old baker paint first?"
    tokmap.TokMapWriter(tmp_path / "c", TOKENIZER).add_docs([*texts(50), f"Q:{planted}!"])
    (tmp_path / "test.txt").write_text(f"\ufeffno such text\r\n\r\n{planted}\r\n", newline="")
    found = json.loads(run("find", tmp_path / "c", "--file", tmp_path / "test.txt", "--json").stdout)
    assert [(one["document"], one["query"]) for one in found] == [(50, 1)]
    result = run("find", tmp_path / "c", "--file", write_jsonl(tmp_path / "rows", [planted.upper()]), "--overlap", 30)
    assert "1 matches in 1 documents" in result.stdout
    assert "with its field names" in result.stderr
