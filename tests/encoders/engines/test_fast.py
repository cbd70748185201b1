import json

import fastokens
import pytest
from tokenizers import Tokenizer

import tokmap
from tests.support import EOS, GPT2, TOKENIZER, documents, texts, write_jsonl
from tokmap.encoders import encoder
from tokmap.encoders.engines.config import engine_config
from tokmap.encoders.spec import read_spec
from tokmap.encoders.tokenizer import Unverified

TEXTS = [*texts(30), "A literal <eos>."]


@pytest.fixture
def loads(monkeypatch):
    """The JSON of each engine that is loaded from now on."""
    seen, load = [], fastokens.Tokenizer.from_json_str

    class Recording:
        @staticmethod
        def from_json_str(text):
            seen.append(text)
            return load(text)

    monkeypatch.setattr(fastokens, "Tokenizer", Recording)
    return seen


def build(folder, tokenizer, **options):
    if not (folder / "a.jsonl").exists():
        write_jsonl(folder / "a.jsonl", TEXTS)
    return tokmap.build(folder / "out", folder / "a.jsonl", tokenizer=tokenizer, **options)


def edited(folder, edit):
    spec = json.loads(TOKENIZER.read_bytes())
    edit(spec)
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    return folder / "tokenizer.json"


def by_the_library(path):
    loaded = Tokenizer.from_file(str(path))
    loaded = loaded.compile() if hasattr(loaded, "compile") else loaded
    return [[*one.ids, EOS] for one in loaded.encode_batch(TEXTS, add_special_tokens=False)]


@pytest.mark.parametrize("parse_special", [False, True])
@pytest.mark.parametrize("tokenizer", [TOKENIZER, GPT2, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_build_loads_the_engine_once(tmp_path, loads, tokenizer, parse_special):
    assert build(tmp_path, tokenizer, parse_special=parse_special).engine == "fast"
    assert len(loads) == 1


def test_an_added_token_has_the_id_that_the_reference_gives_it(tmp_path):
    path = edited(tmp_path, lambda spec: spec["added_tokens"][EOS].update(id=7))  # the reference goes by the vocabulary
    assert build(tmp_path, path, parse_special=True).engine == "fast"
    assert documents(tmp_path / "out") == by_the_library(path)


def test_a_merge_of_tokens_that_hold_spaces_is_not_split_at_them(tmp_path):
    def add_merge(spec):
        spec["model"]["vocab"] |= {"a b": 600, "a bc": 601}
        spec["model"]["merges"].append(["a b", "c"])

    path = edited(tmp_path, add_merge)
    assert build(tmp_path, path, parse_special=True).engine == "fast"
    assert documents(tmp_path / "out") == by_the_library(path)


def test_a_vocabulary_with_millions_of_gaps_is_not_filled_in():
    spec = read_spec(TOKENIZER.read_bytes())
    spec["model"]["vocab"]["far"] = 10**12
    with pytest.raises(Unverified, match="unused"):
        engine_config(spec, False)


def test_a_cache_that_appears_while_the_tokenizer_loads_is_reused(tmp_path, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        build(tmp_path, TOKENIZER)
        return encoder.start_engine(*arguments)

    monkeypatch.setattr(encoder, "start_engine", overtaken)
    assert build(tmp_path, TOKENIZER).reused


def test_no_engine_is_loaded_for_the_reference_or_for_a_cache_that_is_up_to_date(tmp_path, loads):
    build(tmp_path, TOKENIZER, engine="reference")
    assert not loads
    build(tmp_path, TOKENIZER, overwrite=True)
    assert build(tmp_path, TOKENIZER).reused
    assert len(loads) == 1
