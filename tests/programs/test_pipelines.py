"""The five recipes in writers/, run on the inputs of the scripts they replace and compared with their output."""

import json
import pickle
import runpy
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import tokmap
from tests.support import EOS, LEGACY, ROOT, TOKENIZER, documents, flat, run, write_jsonl
from tokmap.writers.recipe_file import read_recipe

INPUTS = LEGACY / "inputs"
pytestmark = pytest.mark.filterwarnings("ignore:.*fell short")


def copied(tmp_path, recipe, inputs):
    shutil.copytree(INPUTS / inputs, tmp_path, dirs_exist_ok=True)
    shutil.copytree(LEGACY / "tokenizer" / "transformers", tmp_path / "tokenizer")
    shutil.copy(TOKENIZER, tmp_path)
    return shutil.copy(ROOT / "writers" / recipe, tmp_path)


def from_file(source, path, **changes):
    return replace(source, path=path, hub=None, config=None, data_dir=None, **changes)


def test_curriculum_caches(tmp_path, monkeypatch):
    program = runpy.run_path(ROOT / "writers" / "curriculum_caches.py")
    corpora = program["CORPORA"]
    del corpora["simple_wikipedia"]
    for name, budget in (("tinystories", 1040), ("fineweb_edu", 100_000)):
        corpora[name] = from_file(corpora[name], INPUTS / "pickle-chunks" / f"{name}.jsonl", max_tokens=budget)
    (tmp_path / "babylm").mkdir()
    rows = [{"text": name, "source": name} for name in ("childes", "gutenberg", "switchboard")]
    write_jsonl(tmp_path / "babylm" / "all.jsonl", rows)
    monkeypatch.chdir(tmp_path)
    # The old script had no validation split.
    monkeypatch.setitem(program["main"].__globals__, "build", lambda *a, **k: tokmap.build(*a, **k | {"val": None}))
    program["main"](str(TOKENIZER))

    for name in ("tinystories", "fineweb_edu"):
        for seq_len in (32, 64):
            expected = pickle.loads((LEGACY / "pickle-chunks" / f"train_{name}_seq{seq_len}.pkl").read_bytes())
            dataset = tokmap.TokMapDataset(f"cache/{name}", seq_len, stride=seq_len + 1)
            assert [[int(x[0]), *y.tolist()] for x, y in dataset][: len(expected)] == expected
    easy, hard = tokmap.open("cache/babylm_easy"), tokmap.open("cache/babylm_hard")
    assert (easy.text(0), easy.text(1), hard.text(0), len(easy), len(hard)) == (
        "childes",
        "switchboard",
        "gutenberg",
        2,
        1,
    )


def test_mixed_400m(tmp_path, tiktoken_gpt2):
    recipe = read_recipe(copied(tmp_path, "mixed_400m.toml", "bin-with-meta"))
    sources = {name: from_file(one, tmp_path / f"{name}.jsonl") for name, (one,) in recipe["sources"].items()}
    tokmap.build(**recipe | {"sources": sources, "scale": 1e-5, "val": 0.1})
    expected = []
    for split in ("train", "val"):
        ids = np.fromfile(LEGACY / "bin-with-meta" / f"{split}.bin", "<u2")
        expected += [part.tolist() for part in np.split(ids, np.flatnonzero(ids == 50256)[:-1] + 1)]
    assert sorted(documents(recipe["path"]) + documents(recipe["path"], "val")) == sorted(expected)


def test_seven_categories(tmp_path):
    recipe = read_recipe(copied(tmp_path, "seven_categories.toml", "npy-shards"))
    old = json.loads((LEGACY / "npy-shards" / "manifest.json").read_text())
    tokmap.build(**recipe | {"scale": old["scale"], "val_tokens": None, "path": tmp_path / "whole"})
    summary = tokmap.build(**recipe | {"scale": old["scale"], "val_tokens": 12 * 32})

    rows = Counter(tuple(row) for file in (LEGACY / "npy-shards").glob("*.npy") for row in np.load(file).tolist())
    assert Counter(tuple(row.tolist()) for row in tokmap.TokMapDataset(tmp_path / "whole", 32, output="tokens")) == rows
    both = documents(recipe["path"]) + documents(recipe["path"], "val")
    assert sorted(both) == sorted(documents(tmp_path / "whole"))
    for name, tokens in old["source_tokens"].items():
        assert sum(stream.tokens for stream in summary.streams if stream.source == name) == tokens


@pytest.mark.slow
def test_raw_lines(tmp_path):
    assert run("build", "--recipe", copied(tmp_path, "raw_lines.toml", "jtok")).returncode == 0
    for split in ("train", "val"):
        expected = np.fromfile(LEGACY / "jtok" / f"{split}.bin", "<i4", offset=16) - 1
        assert flat(documents(tmp_path / "data" / "raw_lines", split)) == expected.tolist()


@pytest.mark.slow
def test_tail_split(tmp_path):
    assert run("build", "--recipe", copied(tmp_path, "tail_split.toml", "bare-bin")).returncode == 0
    for split in ("train", "val"):
        expected = np.fromfile(LEGACY / "bare-bin" / f"{split}.bin", "<u2")
        assert flat(documents(tmp_path / "data" / "tail_split", split)) == expected.tolist()
    assert documents(tmp_path / "data" / "tail_split", "val")[0][-1] == EOS
