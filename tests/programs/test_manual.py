"""The README's snippets and every docstring's example, run as written."""

import doctest
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tokmap
from tests.support import ROOT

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
    Path("nanogpt").mkdir()
    for split in ("train", "val"):
        tokmap.open("data/wiki", split).tokens().tofile(f"nanogpt/{split}.bin")


@pytest.mark.slow
def test_the_readme_runs_as_written(workspace):
    text = (ROOT / "README.md").read_text()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    outputs = []
    for language, command in (("bash", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        script = "".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))
        result = subprocess.run([*command, script], capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stderr
        outputs.append(result.stdout)
    assert "Article| 0| has" in outputs[0]
    assert outputs[1].startswith("26 0 torch.Size([4, 64])")
    assert Path("for-megatron/train.bin").read_bytes() == Path("nanogpt/train.bin").read_bytes()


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


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
