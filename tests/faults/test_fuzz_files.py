"""Valid files of every format and container, cut and changed. Nothing crashes or hangs, and no cut goes unnoticed."""

import pickle
import sys

import pyarrow as pa
import pytest

import tokmap
from tests.faults.seeds import JSONL, parquet, text_seeds, token_seeds, zipped
from tests.programs.commands import call
from tests.support import LONG, ROOT, TOKENIZER

CASES = 8 if LONG == 1 else 500  # for each seed


def python(folder, *arguments):
    return call(sys.executable, *arguments, cwd=folder, PYTHONPATH=str(ROOT))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize("command", ["build", "convert"])
def test_a_damaged_file_gives_its_documents_or_an_error(tmp_path, command):
    seeds = text_seeds() if command == "build" else token_seeds(tmp_path / "seeds")
    (tmp_path / "job").write_bytes(pickle.dumps((command, seeds, CASES)))
    done = python(tmp_path, "-m", "tests.faults.fuzzer", "job")
    assert done.returncode == 0, f"{(tmp_path / 'case').read_text()}\n{done.stderr[-3000:]}"
    assert not done.stdout


@pytest.mark.slow
def test_no_change_to_one_byte_of_a_parquet_footer_aborts_the_process(tmp_path):
    """pyarrow does not catch its own error for a damaged entry of a column."""
    data = parquet(pa.table({"text": ["a", None], "other": ["b", None]}), store_schema=False)
    (tmp_path / "sound").write_bytes(data)
    program = """if True:
        import contextlib, io, pathlib, tokmap
        from tokmap.inputs.arrow import open_table
        data = pathlib.Path("sound").read_bytes()
        def read(file):
            return list(open_table("a", "parquet", data[:8], io.BytesIO(file)).batches(["text"], 1000))
        assert read(data)[0].to_pydict() == {"text": ["a", None]}
        for at in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data) - 8):
            for bit in range(8):
                with contextlib.suppress(tokmap.TokMapError):
                    read(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :])
    """
    done = python(tmp_path, "-c", program)
    assert done.returncode == 0, done.stderr[-1000:]


@pytest.mark.parametrize(("at", "byte"), [(33, b"\xff"), (52, b"/")], ids=["a comment's length", "a name"])
def test_damage_to_a_zips_index_hides_no_member(tmp_path, at, byte):
    data = zipped({"a.jsonl": JSONL, "b.txt": b"text"})
    at += data.index(b"PK\x01\x02")
    (tmp_path / "a.zip").write_bytes(data[:at] + byte + data[at + 1 :])
    with pytest.raises(tokmap.TokMapError, match="a.zip: .*index is damaged"):
        tokmap.build(tmp_path / "cache", tmp_path / "a.zip", tokenizer=TOKENIZER, workers=1)
