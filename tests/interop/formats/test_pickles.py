import io
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokmap
from tests.interop.layouts import DOCS, IDS, ids, put, streams
from tests.support import documents
from tokmap.errors import TokMapError
from tokmap.interop.formats import intlists

ROWS = [[1, 2, 300], [70000, 5, 6]]
FLAT = [1, 2, 300, 70000, 5, 6]


class Touches:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    "value",
    [
        ROWS,
        FLAT,
        tuple(map(tuple, ROWS)),
        np.array(FLAT, ">u4"),
        np.asfortranarray(ROWS),
        list(np.array(ROWS)),
        list(np.array(FLAT)),
        {"input_ids": ROWS, "name": "wiki"},
    ],
    ids=["rows", "flat", "tuples", "array", "column-major", "arrays", "numpy scalars", "dict"],
)
def test_every_plain_container_gives_its_ids_in_order(tmp_path, value, protocol):
    tokmap.convert(put(tmp_path / "a.pkl", pickle.dumps(value, protocol)), tmp_path / "cache")
    assert documents(tmp_path / "cache") == [FLAT]


@pytest.mark.parametrize(
    ("rows", "expected", "boundaries"), [(DOCS, DOCS, "exact"), ([[1, 2], [3, 4], [5]], [[1, 2, 3, 4, 5]], "none")]
)
def test_rows_are_documents_only_if_they_were_not_cut_to_one_length(tmp_path, rows, expected, boundaries):
    tokmap.convert(put(tmp_path / "a.pkl", pickle.dumps(rows)), tmp_path / "cache")
    assert documents(tmp_path / "cache") == expected
    assert streams(tmp_path / "cache", "boundaries") == {"train/default": boundaries}


def test_a_row_object_listed_twice_is_converted_twice(tmp_path):
    first, second = list(range(30_000)), list(range(1, 30_001))
    tokmap.convert(put(tmp_path / "a.pkl", pickle.dumps([first, second, first])), tmp_path / "cache")
    assert ids(tmp_path / "cache") == first + second + first


# Bytes that are also opcodes, so that a scanner which loses its place finds something plausible.
OPCODE_BYTES = st.sampled_from(b"KMJ](ea.\x94\x95\x00")
TRICKY_INTS = st.lists(OPCODE_BYTES, min_size=1, max_size=4).map(lambda some: int.from_bytes(some, signed=True))


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(TRICKY_INTS, max_size=12), max_size=8), st.integers(1, 5), st.integers(9, 200))
def test_streaming_finds_the_same_rows_wherever_its_blocks_and_lanes_end(rows, protocol, block):
    spool = io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        for name, size in (("_BLOCK", block), ("_LANE", 13), ("_RUN_UP", 6)):
            patch.setattr(intlists, name, size)
        starts = intlists.stream_ints(np.frombuffer(pickle.dumps(rows, protocol), np.uint8), spool)
    assert np.frombuffer(spool.getvalue(), "<i4").tolist() == [each for row in rows for each in row]
    assert starts.tolist() == [sum(map(len, rows[:at])) for at in range(len(rows))]


@pytest.mark.parametrize("repeated", [0x4B, 0x4D4D, 0x4A4A4A4A])
def test_streaming_keeps_its_place_in_a_long_run_of_an_id_that_is_spelled_like_its_opcode(repeated):
    row, spool = [1, *[repeated] * 3000, 300], io.BytesIO()
    assert intlists.stream_ints(np.frombuffer(pickle.dumps([row]), np.uint8), spool).tolist() == [0]
    assert np.frombuffer(spool.getvalue(), "<i4").tolist() == row


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2001, 513), (1001, 1001), (1, 1_000_001)])
def test_a_list_of_lists_is_streamed_not_loaded(tmp_path, shape):
    rows = np.random.default_rng(0).integers(0, 50257, shape)
    path = put(tmp_path / "a.pkl", pickle.dumps(rows.tolist()))
    convert = tokmap.convert
    tracemalloc.start()
    try:
        convert(path, tmp_path / "cache")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * rows.size  # the lists' pointers alone would take this much
    assert np.array_equal(tokmap.open(tmp_path / "cache").tokens(), rows.ravel())


@pytest.mark.parametrize("name", ["train.pkl", "meta.pkl", "train.pt"])
def test_a_pickle_never_runs_code(tmp_path, name):
    import torch

    put(tmp_path / "in" / name, pickle.dumps([[1], Touches(tmp_path / "ran")]))
    if name == "meta.pkl":
        put(tmp_path / "in/train.bin", b"\1\1")
    if name == "train.pt":
        torch.save(Touches(tmp_path / "ran"), tmp_path / "in" / name)
    with pytest.raises(TokMapError, match=f"{name}: .*runs no code"):
        tokmap.convert(tmp_path / "in", tmp_path / "cache")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps([[1, 2], [3, 4.0]]), "row 2: not integer ids"),
        (pickle.dumps([[[1]], [[2]]]), "row 1: not integer ids"),
        (pickle.dumps([[1], 2]), "row 2: not integer ids"),
        (pickle.dumps([1, [2]]), "not integer ids"),
        (pickle.dumps(["text"]), "not integer ids"),
        (pickle.dumps([2**70]), "not integer ids"),
        (pickle.dumps([1, -100]), "the id -100 is outside"),
        (pickle.dumps(np.ones(3, np.float32)), "float32 values"),
        (pickle.dumps(np.array([[1], None], object)), "not numbers"),
        (pickle.dumps({"train": IDS, "val": IDS[:]}), r"which field .*\(found: train, val\)"),
        (pickle.dumps(ROWS) * 2, "follow the first pickle"),
        (pickle.dumps(ROWS)[:-1], "not a pickle of plain data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pickle_of_anything_but_ids_is_refused(tmp_path, data, message):
    with pytest.raises(TokMapError, match=f"a.pkl.*{message}"):
        tokmap.convert(put(tmp_path / "a.pkl", data), tmp_path / "cache")


def test_torch_files_give_their_tensors(tmp_path):
    import torch

    (tmp_path / "in").mkdir()
    torch.save(torch.tensor(ROWS), tmp_path / "in/train.pt")
    torch.save([torch.tensor(document, dtype=torch.int16) for document in DOCS], tmp_path / "in/val.bin")
    torch.save({"tokens": torch.tensor(IDS)}, tmp_path / "in/test.pt", _use_new_zipfile_serialization=False)
    tokmap.convert(tmp_path / "in", tmp_path / "cache")
    found = [documents(tmp_path / "cache", split) for split in ("train", "val", "test")]
    assert found == [[FLAT], DOCS, [IDS]]

    torch.save(torch.ones(3), tmp_path / "weights.pt")
    with pytest.raises(TokMapError, match="float32 values"):
        tokmap.convert(tmp_path / "weights.pt", tmp_path / "other")
