"""Damaged files of every format either convert to a sound cache or raise `TokMapError`, in little memory.

Set TOKMAP_TEST_LONG for many more examples. `tests/faults/test_fuzz_files.py` checks what they give, in a subprocess.
"""

import os
import shutil
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokmap
from tests.faults.seeds import TOKEN_FILES
from tests.interop.layouts import put, raw
from tests.support import LONG
from tokmap.errors import TokMapError

EXAMPLES = 10 if LONG == 1 else 800  # for each seed
MEMORY = 20 * 2**20
ABSURD = [b"\xff" * 8, b"\xff\xff\xff\x7f", raw([2**62], "<u8"), raw([2**30], "<u4"), b"9" * 12, b"\0" * 8]


@st.composite
def damage(draw, files):
    name = draw(st.sampled_from(sorted(files)))
    data = files[name]
    at = draw(st.integers(0, min(len(data) - 1, 40)) | st.integers(0, len(data) - 1))  # headers, or anywhere
    patch = draw(st.sampled_from(ABSURD) | st.integers(1, 255).map(lambda bits: bytes([data[at] ^ bits])))
    overwritten = data[:at] + patch + data[at + len(patch) :]
    return name, draw(st.sampled_from([overwritten, overwritten, data[:at] + patch + data[at:], data[:at]]))


def converts(folder, cache, format):
    tracemalloc.start()
    try:
        summary = tokmap.convert(folder, cache, format=format)
    except TokMapError:
        assert not cache.exists()
        return False
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MEMORY
    for stream in summary.streams:
        found = tokmap.open(cache, stream.split, stream.source)
        assert sum(map(len, found)) == found.num_tokens
        assert int(found.tokens().max(initial=0)) < found.vocab_size
    shutil.rmtree(cache)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("seed", TOKEN_FILES)
def test_a_damaged_file_converts_soundly_or_is_refused(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # it would be most of the time taken
    files, folder, format = TOKEN_FILES[seed](tmp_path / "seed"), tmp_path / "in", seed.split()[0]
    for name, data in files.items():
        put(folder / name, data)
    assert tokmap.convert(folder, tmp_path / "sound").tokens

    @settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None)
    @given(damage(files), st.sampled_from([format, None]))
    def check(damaged, format):
        name, data = damaged
        (folder / name).unlink()  # a new file, since the last example may still have the old one mapped
        put(folder / name, data)
        try:
            converts(folder, tmp_path / "cache", format)
        finally:
            (folder / name).unlink()
            put(folder / name, files[name])

    check()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.bin", b"JTOK" + raw([2**40], "<u8") + raw([1, 1], "<i4")),
        ("a.bin", raw([20240520, 1, 2**31 - 1] + [0] * 254, "<i4")),
        ("a.idx", b"MMIDIDX\0\0" + raw([1], "<u8") + b"\x08" + raw([2**40, 2**40], "<u8")),
        ("a.npy", b"\x93NUMPY\1\0\x43\0{'descr': '<u2', 'fortran_order': False, 'shape': (99999999999,), }"),
        ("a.pkl", b"\x80\x04]r" + raw([2**26], "<u4") + b"N."),
        ("a.pkl", b"\x80\x05\x96" + raw([2**30], "<u8") + b"."),
        ("a.pkl", b"\x80\x04\x95" + raw([2**30], "<u8") + b"N."),
        ("a.pkl", b"cnumpy\nndarray\n((I999999999\nttR."),
    ],
    ids=["jtok", "llmc", "megatron", "npy", "memo", "bytearray", "frame", "ndarray"],
)
def test_an_absurd_count_is_refused_before_anything_is_allocated(tmp_path, name, data):
    assert callable(tokmap.convert)  # imported before memory is traced
    assert not converts(put(tmp_path / name, data), tmp_path / "cache", None)
