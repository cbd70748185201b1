"""The index of keys against a dict."""

import datetime
import decimal
import random
import uuid

import numpy as np
import pyarrow as pa
import pytest

from tokmap import TokMapError
from tokmap.interop.columns import keys
from tokmap.interop.columns.cells import as_given

KINDS = {
    pa.int32(): lambda number: number - 9,
    pa.uint64(): lambda number: 2**64 - 1 - number,
    pa.float32(): lambda number: number / 4,
    pa.string(): lambda number: "é" * (number // 2) + "\0" * (number % 2),
    pa.binary(): lambda number: b"\xff" * number,
    pa.timestamp("ms", "UTC"): lambda number: datetime.datetime.fromtimestamp(number / 8, datetime.UTC),
    pa.decimal128(5, 1): lambda number: decimal.Decimal(number) / 2,
    pa.uuid(): lambda number: uuid.UUID(int=number).bytes,
    pa.bool_(): lambda number: number % 2 == 1,
}


@pytest.fixture(params=[False, True], ids=["good hashes", "two hashes"], autouse=True)
def hashes(request, monkeypatch):
    monkeypatch.setattr(keys, "_AT_ONCE", 7)
    if request.param:
        monkeypatch.setattr(keys, "_hashes", lambda columns, real=keys._hashes: real(columns) & np.uint64(2**63))


def table(pairs, kind):
    return pa.table({"a": pa.array([a for a, _ in pairs], kind), "b": pa.array([b for _, b in pairs], pa.int8())})


def index_of(pairs, kind):
    whole = table(pairs, kind)
    return keys.KeyIndex([as_given(part) for part in (whole[:1], whole[1:])], whole.schema)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_each_key_finds_its_row_and_a_null_finds_none(kind):
    draw = random.Random(0)
    every = [(a, b) for a in dict.fromkeys([None, *map(KINDS[kind], range(25))]) for b in (None, 0, 1)]
    given, wanted = [*draw.sample(every, len(every) * 2 // 3), (None, 0), (None, 0)], draw.choices(every, k=200)
    rows = {pair: row for row, pair in enumerate(given) if None not in pair}
    found = index_of(given, kind).rows_of(pa.concat_tables([table(wanted, kind)[:3], table(wanted, kind)[3:]]))
    assert found.tolist() == [rows.get(pair, -1) for pair in wanted]
    assert found.max() >= 0


def test_a_key_that_is_given_twice_is_named_with_its_rows():
    pairs = [(f"page {number}", 0) for number in [*range(40), 17, 17, 3]]
    with pytest.raises(TokMapError, match="a 'page 17', b 0 is given twice, in rows 18 and 41"):
        index_of(pairs, pa.string())
