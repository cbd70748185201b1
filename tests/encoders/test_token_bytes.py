import pytest

import tokmap
from tests.encoders.vocabularies import FAST, as_file, bpe, metaspace, spec, step
from tokmap.encoders.bytelevel import BYTE_TOKENS

pytestmark = pytest.mark.filterwarnings("error:token_bytes")


def counted(path, tokenizer, text):
    tokmap.TokMapWriter(path, tokenizer, eos="<eos>").add_docs([text])
    cache = tokmap.open(path)
    return cache.token_bytes()[cache[0]].sum()


def words(*tokens):
    return step("WordLevel", vocab={token: at for at, token in enumerate(["[UNK]", *tokens])}, unk_token="[UNK]")


@pytest.mark.parametrize(("shape", "added"), [("bytes", 0), ("gemma", 0), ("llama 2", 1), ("mistral v3", 1)])
def test_the_bytes_add_up_to_the_text_s_and_any_space_that_the_tokenizer_puts_first(tmp_path, shape, added):
    text = "a  sad\n\n<tool> é 中 🦦 —"
    assert counted(tmp_path, FAST[shape](), text) == len(text.encode()) + added


@pytest.mark.parametrize(
    ("tokenizer", "text", "size"),
    [
        (spec(bpe("a ▁", [])), "a ▁", 5),
        (spec(bpe("a␣", []), splitters=[metaspace("never") | {"replacement": "␣"}]), "a a", 3),
        (spec(words("a", "<0x41>"), splitters=[step("WhitespaceSplit")]), "a <0x41> a", 11),
        (spec(words("a"), splitters=[step("WhitespaceSplit")]), "a unknown", 2),
    ],
)
def test_a_token_counts_for_what_it_stands_for_in_its_own_tokenizer(tmp_path, tokenizer, text, size):
    assert counted(tmp_path, as_file(tokenizer), text) == size


@pytest.mark.parametrize(
    ("tokenizer", "size"),
    [
        (spec(bpe(["a", *BYTE_TOKENS], [], byte_fallback=True), splitters=[metaspace("never")]), 3),
        (spec(bpe("a", []), splitters=[step("WhitespaceSplit")]), 0),
    ],
)
def test_spaces_that_no_table_can_count_give_a_warning(tmp_path, tokenizer, size):
    with pytest.warns(UserWarning, match=f"counts a space as {size} bytes"):
        assert counted(tmp_path, as_file(tokenizer), "a a") == 2 + size
