"""The manual's snippets and every docstring's example, run as written."""

import doctest
import inspect
import json
import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import tokmap
from tests.chat import conversations, write_chats
from tests.programs.commands import succeed
from tests.support import LONG, PAGES, ROOT, SMOLLM2

ARTICLES = [f"Article {number} has a few plain words in it." for number in range(200)]


@pytest.fixture
def workspace(tmp_path, monkeypatch, gpt2_json):
    """What the examples take to be there."""
    monkeypatch.chdir(tmp_path)
    Path("books").mkdir()
    for number, text in enumerate(ARTICLES):
        Path("books", f"{number:03}.txt").write_text(text)
    with tokmap.TokMapWriter("data/wiki", gpt2_json) as writer:
        writer.add_docs(ARTICLES)
        writer.add_docs(ARTICLES[:20], split="val")
    tokmap.merge(["data/wiki"], "data/code")
    Path("crawl").mkdir()
    planted = {(0, 11): "Quiz night. Who first measured the speed of light? Answers below.", (1, 42): "zzzz " * 30}
    for file in range(2):
        rows = (
            {
                "text": planted.get((file, at), text),
                "url": f"https://example.org/{file}/{at}",
                "score": at % 6,
                "lang": "en",
            }
            for at, text in enumerate(ARTICLES)
        )
        Path("crawl", f"{file}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_chats(Path("sft.jsonl"), conversations(40))
    Path("nanogpt").mkdir()
    for split in ("train", "val"):
        tokmap.open("data/wiki", split).tokens().tofile(f"nanogpt/{split}.bin")


def examples(page):
    """The language and text of each block that is meant to run."""
    return re.findall("```(python|bash|console)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shrink_smollm2():
    """Put a tiny model with SmolLM2's tokenizer in a folder of its name, which is tried before the hub.

    Training the real one takes most of a minute on a CPU, and is left to the long run.
    """
    from huggingface_hub import hf_hub_download
    from transformers import AutoConfig, AutoModelForCausalLM

    os.makedirs(SMOLLM2)
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(SMOLLM2, file), SMOLLM2)
    config = AutoConfig.from_pretrained(SMOLLM2, hidden_size=18, intermediate_size=16, num_hidden_layers=1, head_dim=2)
    AutoModelForCausalLM.from_config(config).save_pretrained(SMOLLM2)


def shell(script):
    return succeed("bash", "-ec", script, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_a_page_runs_as_written_and_prints_what_it_shows(workspace, page):
    if page == "docs/finetuning.md" and LONG == 1:
        shrink_smollm2()
    names = {}
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page, "exec"), names)
        elif language == "bash":
            shell(text)
        else:
            assert text.startswith("$ "), text  # or nothing of it would run
            for command, _, shown in (part.partition("\n") for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
                assert shell(command) == shown


@pytest.mark.slow
def test_the_api_page_is_that_of_the_docstrings():
    page = runpy.run_path(str(ROOT / "scripts" / "api-page"))["page"]
    assert "\n\n".join(page()) + "\n" == (ROOT / "docs" / "api.md").read_text(), "Run scripts/api-page."


def documented():
    """Each public name, and each public method that tokmap defines for it."""
    found = {}
    for name in tokmap.__all__:
        found[name] = value = getattr(tokmap, name)
        for key, method in inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else ():
            if not key.startswith("_") and (getattr(method, "__module__", None) or "").startswith("tokmap"):
                found[method.__qualname__] = method
    return found


@pytest.mark.slow
def test_every_public_name_has_an_example_that_holds(workspace):
    runner = doctest.DocTestRunner()
    for name, value in documented().items():
        test = doctest.DocTestParser().get_doctest(value.__doc__ or "", {"tokmap": tokmap, "Path": Path}, name, None, 0)
        assert test.examples, name
        assert not runner.run(test).failed, name
