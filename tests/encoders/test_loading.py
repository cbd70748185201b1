import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import tokmap
from tests.encoders.vocabularies import needs_0x
from tests.support import GPT2, LEGACY, TOKENIZER, documents, encoded, manifest, texts
from tokmap import TokMapError, TokMapWriter
from tokmap.arrays import Documents
from tokmap.encoders.engines.fast import FastEngine

FOLDER = LEGACY / "tokenizer" / "transformers"
TEXTS = ["The baker hid a pear.", "", "A literal <eos> stays text.", *texts(20)]


def write(path, tokenizer, docs=TEXTS, **options):
    writer = TokMapWriter(path, tokenizer, **options)
    writer.add_docs(docs)
    return writer.summary


def words(*specials, size=10):
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(size)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(list(specials))
    return tokenizer


def auto_tokenizer():
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(FOLDER)


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: TOKENIZER,
        lambda: FOLDER,
        lambda: Tokenizer.from_file(str(TOKENIZER)),
        pytest.param(auto_tokenizer, marks=needs_0x),
    ],
)
def test_every_form_of_a_tokenizer_gives_its_ids_and_decodes(tmp_path, make, engine):
    summary = write(tmp_path, make(), engine=engine)
    assert documents(tmp_path) == encoded(TEXTS)
    assert [tokmap.open(tmp_path).text(at) for at in range(len(TEXTS))] == TEXTS
    assert (summary.engine, bool(summary.engine_reason)) == (("fast", False) if engine == "auto" else (engine, True))


def test_gpt2_from_tiktoken_and_from_the_hub_are_one_vocabulary(tmp_path, tiktoken_gpt2):
    docs = [*TEXTS, "<|endoftext|>", "lone \ud800 surrogate"]
    expected = [[*tiktoken_gpt2.encode_ordinary(text), 50256] for text in docs]
    fingerprints = set()
    for at, (given, engine) in enumerate([("tiktoken:gpt2", "auto"), (tiktoken_gpt2, "reference"), (GPT2, "auto")]):
        write(tmp_path / str(at), given, docs, engine=engine)
        assert documents(tmp_path / str(at)) == expected
        assert tokmap.open(tmp_path / str(at)).text(5) == docs[5]
        fingerprints.add(manifest(tmp_path / str(at))["tokenizer"]["vocab_fingerprint"])
    assert len(fingerprints) == 1


@pytest.mark.parametrize("engine", ["auto", "reference"])
@needs_0x
def test_saved_truncation_and_padding_never_reach_the_data_and_the_object_keeps_them(tmp_path, engine):
    live = Tokenizer.from_file(str(TOKENIZER))
    live.enable_truncation(4)
    live.enable_padding(length=300)
    live.save(str(tmp_path / "saved.json"))
    before = live.to_str()
    for name, given in (("live", live), ("saved", tmp_path / "saved.json")):
        write(tmp_path / name, given, engine=engine)
        assert documents(tmp_path / name) == encoded(TEXTS)
    assert live.to_str() == before
    assert not live.encode_special_tokens


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_lone_surrogates_become_the_replacement_character(tmp_path, engine):
    write(tmp_path, TOKENIZER, ["a\ud800b", "\udc00"], engine=engine)
    assert documents(tmp_path) == encoded(["a\ufffdb", "\ufffd"])


def test_parse_special_reads_special_tokens_in_the_text(tmp_path):
    write(tmp_path, TOKENIZER, ["<eos><bos>"], parse_special=True)
    assert documents(tmp_path) == [[3, 2, 3]]


@needs_0x
def test_auto_separators_are_the_tokenizers_own_and_are_added_once(tmp_path):
    tokenizer = words("[A]", "[Z]")
    tokenizer.post_processor = processors.TemplateProcessing("[A] $A [Z]", special_tokens=[("[A]", 10), ("[Z]", 11)])
    summary = write(tmp_path, tokenizer, ["w1 w2"])
    assert documents(tmp_path) == [[10, 1, 2, 11]]
    assert "WordLevel" in summary.engine_reason


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"bos": "<s>", "eos": None}, [10, 1]), ({"bos": 5, "eos": "</s>"}, [5, 1, 11]), ({"eos": 0}, [1, 0])],
)
def test_separators_can_be_tokens_ids_or_none(tmp_path, options, expected):
    write(tmp_path, words("<s>", "</s>"), ["w1"], **options)
    assert documents(tmp_path) == [expected]


def test_an_unclear_eos_is_refused_with_the_special_tokens(tmp_path):
    with pytest.raises(TokMapError, match="Its special tokens: </s>, <eos>"):
        TokMapWriter(tmp_path, words("</s>", "<eos>"))
    with pytest.raises(TokMapError, match="'<end>' is not a token.*</s>"):
        TokMapWriter(tmp_path, words("</s>"), eos="<end>")


@pytest.mark.parametrize(("size", "dtype"), [(255, "uint8"), (256, "uint16"), (65_535, "uint16"), (65_536, "uint32")])
def test_the_dtype_follows_the_largest_id_added_tokens_included(tmp_path, size, dtype):
    write(tmp_path, words("<eos>", size=size), ["w1"])
    assert tokmap.open(tmp_path).dtype == dtype
    assert documents(tmp_path) == [[1, size]]


@pytest.mark.parametrize(
    "changes",
    [{"eos_token": "<bos>"}, {"eos_token": "<end>"}, {"add_bos_token": True}, {"add_prefix_space": True}],
    ids=str,
)
@needs_0x
def test_a_transformers_folder_gives_what_transformers_makes_of_it(tmp_path, changes):
    from transformers import AutoTokenizer

    config = shutil.copytree(FOLDER, tmp_path / "folder") / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes | {"tokenizer_class": "GPT2Tokenizer"}))
    write(tmp_path / "cache", config.parent, ["baker"])
    live = AutoTokenizer.from_pretrained(config.parent)
    assert documents(tmp_path / "cache") == [[*live.encode("baker"), live.eos_token_id]]


def test_a_special_token_that_the_model_itself_knows_stays_text(tmp_path):
    pieces = [("<unk>", 0.0), ("</s>", 0.0), *((letter, -5.0) for letter in "</s>")]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0))
    tokenizer.add_special_tokens(["<unk>", "</s>"])
    tokenizer.add_tokens(["extra"])
    write(tmp_path, tokenizer, ["</s>extra?"])
    assert documents(tmp_path) == [[2, 3, 4, 5, 6, 0, 1]]


@needs_0x
def test_a_subclass_with_its_own_code_runs_as_it_is(tmp_path):
    class Shouting(type(auto_tokenizer())):
        def encode(self, text, **options):
            return super().encode(text.upper(), **options)

    summary = write(tmp_path, Shouting.from_pretrained(FOLDER), ["quiet é"])
    assert documents(tmp_path) == encoded(["QUIET É"])
    assert tokmap.open(tmp_path).text(0) == "QUIET É"
    assert "custom code" in summary.engine_reason


@needs_0x
def test_a_step_written_in_python_runs_as_it_is(tmp_path):
    class OnCommas:
        def pre_tokenize(self, text):
            text.split(lambda _, part: part.split(",", "removed"))

    live = words("<eos>")
    live.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(OnCommas())
    live.enable_truncation(1)
    write(tmp_path, live, ["w3,w4"])
    assert documents(tmp_path) == [[3, 4, 10]]
    assert live.truncation["max_length"] == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("absent.json", "no such file"),
        (__file__, "not a tokenizer.json"),
        ("tiktoken:no", "cl100k_base"),
        (5, "not int"),
    ],
)
def test_what_is_not_a_tokenizer_is_refused(tmp_path, given, message):
    with pytest.raises(TokMapError, match=message):
        TokMapWriter(tmp_path, given)


def test_a_panic_in_the_reference_is_an_ordinary_error(tmp_path, tiktoken_gpt2):
    with pytest.raises(TokMapError, match="1,000,001 characters"):
        write(tmp_path, tiktoken_gpt2, [" " * 10**6 + "x"], engine="reference")


@pytest.mark.parametrize("repeats", [1, 3000])
@pytest.mark.parametrize("bos", [[], [2]])
@pytest.mark.parametrize("eos", [[], [3]])
def test_short_and_long_documents_get_the_same_separators(tmp_path, repeats, bos, eos):
    docs = ["", "A pear. " * repeats, "", "Figs" * repeats]
    write(tmp_path, TOKENIZER, docs, bos=next(iter(bos), None), eos=next(iter(eos), None))
    assert documents(tmp_path) == [[*bos, *ids[:-1], *eos] for ids in encoded(docs)]


def corrupt_fast_engine(monkeypatch, when):
    honest = FastEngine._run

    def run(self, texts):
        result = honest(self, texts)
        return Documents(np.maximum(result.ids, 200), result.edges) if any(map(when, texts)) else result

    monkeypatch.setattr(FastEngine, "_run", run)


def test_an_engine_that_fails_the_probes_is_not_used(tmp_path, monkeypatch):
    corrupt_fast_engine(monkeypatch, lambda text: True)
    assert "probe" in write(tmp_path, TOKENIZER).engine_reason
    assert documents(tmp_path) == encoded(TEXTS)


@pytest.mark.parametrize("repeats", [1, 5000])
def test_an_engine_that_goes_wrong_later_commits_nothing(tmp_path, monkeypatch, repeats):
    corrupt_fast_engine(monkeypatch, lambda text: "late!" in text)
    with pytest.raises(TokMapError, match='engine="reference"'):
        write(tmp_path / "cache", TOKENIZER, ["fine " * 200] * 5000 + ["late! " * repeats] * (10**6 // repeats))
    assert not (tmp_path / "cache").exists()
