"""Rows that the tokenizer cannot take, and text that it loses, in a build and in a writer."""

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import tokmap
from tests.support import documents, snapshot, write_jsonl
from tokmap import Source, TokMapError, TokMapWriter
from tokmap.writers.jobs import unit

LETTERS = {letter: index for index, letter in enumerate("abc ")}
ROWS = ["ab!" if number % 7 == 3 else "abc"[number % 3] * (1 + number % 5) for number in range(60)]
GOOD = [[LETTERS[letter] for letter in row] + [4] for row in ROWS if "!" not in row]


def letters(unk_token):
    """With an unknown token that is not in the vocabulary, the library fails on any other character."""
    tokenizer = Tokenizer(models.BPE(LETTERS, [], unk_token=unk_token))
    tokenizer.add_special_tokens(["<eos>"])
    return tokenizer


def build(path, rows=ROWS, on_error="raise", tokenizer=None, **options):
    file = write_jsonl(path.parent / "rows.jsonl", rows)
    return tokmap.build(path, Source(file, on_error=on_error), tokenizer=tokenizer or letters("absent"), **options)


def test_a_failure_names_its_file_and_line(tmp_path):
    with pytest.raises(TokMapError, match=r"rows.jsonl, line 5: makes .* fail .*starts 'ab!'.*on_error"):
        build(tmp_path / "out", ["", *ROWS])
    assert not (tmp_path / "out").exists()


def test_a_writer_names_the_document(tmp_path):
    with pytest.raises(TokMapError, match="document 4: makes"):
        TokMapWriter(tmp_path, letters("absent")).add_docs([[0], *ROWS])


def test_failing_rows_can_be_skipped_and_are_counted(tmp_path):
    summary = build(tmp_path / "out", on_error="skip")
    assert documents(tmp_path / "out") == GOOD
    assert summary.streams[0].skipped == {"tokenizer failed": 9}


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_failure_beyond_the_budget_does_not_matter(tmp_path, on_error):
    summary = build(tmp_path / "out", on_error=on_error, max_tokens=5)
    assert (documents(tmp_path / "out"), summary.streams[0].skipped) == (GOOD[:2], {})


@pytest.mark.parametrize("unk_token", ["absent", None])
@pytest.mark.parametrize("saves", [1, 4])
def test_a_resumed_build_gives_the_shards_and_counts_of_an_unbroken_one(tmp_path, monkeypatch, saves, unk_token):
    options = {"on_error": "skip", "shard_tokens": 20, "tokenizer": letters(unk_token)}
    left, save = iter(range(saves, 0, -1)), unit.save_result

    def save_then_stop(*arguments):
        save(*arguments)
        if next(left) == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(unit, "save_result", save_then_stop)
        build(tmp_path / "resumed", **options)
    assert "continued" in str(build(tmp_path / "resumed", **options))
    build(tmp_path / "unbroken", **options)
    assert snapshot(tmp_path / "resumed") == snapshot(tmp_path / "unbroken")


def test_a_writer_reports_losses_over_all_its_commits(tmp_path):
    writer = TokMapWriter(tmp_path, letters(None))
    writer.add_docs(["a?b", "é"])
    writer.add_docs(["c?"])
    assert writer.summary.notes == ("default: 3 characters were dropped for lack of a token, such as '?', 'é'",)


@pytest.mark.parametrize(("known", "notes"), [(99, 0), (98, 1)])
def test_unknown_tokens_are_reported_from_over_one_percent(tmp_path, known, notes):
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "<unk>": 1}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    writer = TokMapWriter(tmp_path, tokenizer, eos="<unk>")
    writer.add_docs(["a " * known, "zebra"])
    assert len(writer.summary.notes) == notes
    assert all("1.0% of the tokens (1 of 99) are the unknown token" in note for note in writer.summary.notes)
