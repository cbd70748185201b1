import pytest

from tests.support import BOS, EOS, TOKENIZER, documents, encoded
from tokmap import TokMapWriter

((*WORD, _),) = encoded(["word"])


def written(path, texts, **options):
    TokMapWriter(path, TOKENIZER, **{"bos": "<bos>", "parse_special": True} | options).add_docs(texts)
    return documents(path)


@pytest.mark.parametrize(
    ("text", "inner"),
    [
        *((text, WORD) for text in ("word", "<bos>word", "word<eos>", "<bos>word<eos>")),
        *((text, []) for text in ("", "<bos>", "<eos>", "<bos><eos>")),
        ("word<eos><eos>", [*WORD, EOS]),
        ("<eos>word<bos>", [EOS, *WORD, BOS]),
    ],
)
def test_a_text_that_has_its_separators_gets_no_second(tmp_path, text, inner):
    assert written(tmp_path, ["", text, "word", ""]) == [[BOS, EOS], [BOS, *inner, EOS], [BOS, *WORD, EOS], [BOS, EOS]]


def test_one_token_can_be_both_separators(tmp_path):
    assert written(tmp_path, ["<eos>", "<eos>word"], bos="<eos>") == [[EOS, EOS], [EOS, *WORD, EOS]]


def test_a_separator_that_is_ordinary_text_is_always_added(tmp_path):
    assert written(tmp_path, ["word"], bos=None, eos=WORD[-1]) == [[*WORD, WORD[-1]]]
