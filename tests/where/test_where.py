"""The `where` language: what its texts mean for a row, and that a table gets the same answers."""

import pickle
import sqlite3
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import combinations

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fuzz
from tokmap.errors import TokMapError, UsageError
from tokmap.inputs.fields import ABSENT
from tokmap.where import Unreadable, parse_where
from tokmap.where.tables import columns_needed, passing

NAN = float("nan")


def passes(test, value):
    where = parse_where(test)
    return where.passes({} if value is ABSENT else {where.columns[0]: value})


@pytest.mark.parametrize(
    ("test", "kept", "left_out"),
    [
        ("score >= 3", [3, 3.5, "10", " 3 ", b"4"], [2.9, "2", None, ABSENT, "", NAN, "NaN", "N/A"]),
        ("score<-1e2", [-101], [-100]),
        ("score != 3", [4], [3, "3.0", NAN, None]),
        ("not score >= 3", [2], [3, None, NAN, ABSENT]),
        ("score >= 0.9", [np.float32(0.9), np.float16(0.9), Decimal("0.9")], [float(np.float32(0.9))]),
        ("id == 9007199254740993", [2**53 + 1, "9007199254740993"], [2**53]),
        ("lang == en", ["en"], ["EN", None]),
        ("lang == or", ["or"], ["en"]),
        ("lang in [nan, is, not]", ["nan", "is"], ["en", NAN]),
        ("lang != 'a, b'", ["a", ""], ["a, b", ABSENT]),
        ("id != '3'", [4], [3, "3"]),
        ("id == '7'", ["7"], ["7.0"]),
        ('source in ["a", b, 3,]', ["a", "b", 3, "3"], ["ab"]),
        ("source not  in ('a')", ["b"], ["a", None]),
        ("source in [a, null]", ["a", None, ABSENT, ""], ["b"]),
        ("source not in [a, 3]", ["4"], ["a", "3", "", "n/a"]),
        ("not in {1}", [1], [2]),
        ("not not in [1]", [2], [1]),
        ("`my score` > 1", [2], [1]),
        ("clean == true", [True, "True"], [False, "false"]),
        ("note == null", [None, ABSENT, "", NAN], ["x", 0]),
        ("note IS NOT NULL", ["x", 0, []], [None, ABSENT]),
        ("date > 2020-01-31", ["2020-02-01", "2020/2/1", date(2020, 2, 1)], ["2019-12-01", date(2020, 1, 31)]),
        ("at < 2020-01-01T00:00Z", ["2020-01-01T01:00+02:00"], [datetime(2020, 1, 1, tzinfo=UTC)]),
    ],
)
def test_a_test_keeps_the_values_that_pass(test, kept, left_out):
    assert [passes(test, value) for value in kept + left_out] == [True] * len(kept) + [False] * len(left_out)


@pytest.mark.parametrize(
    ("test", "value"),
    [
        ("s == 3", "3,0"),
        ("s != 3", "high"),
        ("s >= 3", [3]),
        ("lang == en", ["en"]),
        ("day >= 2020-01-01", "3/1/2019"),
        ("day == 2020-01-01", "1 Jan 2020"),
        ("day >= 2020-01-01", 1577836800),
        ("day >= 2020", date(2020, 1, 1)),
    ],
)
def test_a_value_that_cannot_be_read_is_never_a_silent_miss(test, value):
    with pytest.raises(Unreadable, match="cannot be compared"):
        passes(test, value)
    table = pyarrow.table({test.split()[0]: [None, value]})
    with pytest.raises(TokMapError, match="document 1: .*cannot be compared"):
        passing(parse_where(test), table, "document {}".format)


def test_another_test_can_guard_a_value_that_cannot_be_read():
    where, rows = parse_where("kind == n and s > 1"), [{"kind": "word", "s": "high"}, {"kind": "n", "s": "2"}]
    assert [*map(where.passes, rows)] == passing(where, pyarrow.Table.from_pylist(rows)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("test", "character"),
    [
        ("", 1),
        ("score", 6),
        ("score = 3", 7),
        ("a > 1 and", 10),
        ("a > 1 && b > 1", 7),
        ("(a > 1", 7),
        ("a in b", 3),
        ("a in [1 2]", 9),
        ("a == 'open", 6),
        ("a < null", 5),
        ("a < 1/2/2020", 5),
        ("__import__('os').getcwd() == 1", 11),
    ],
)
def test_anything_else_is_refused_with_a_pointer_and_never_run(test, character):
    with pytest.raises(UsageError, match=f"at character {character}:") as caught:
        parse_where(test)
    assert str(caught.value).endswith(f"\n  {test}\n  {'^':>{character}}")


@pytest.mark.parametrize(("opening", "closing"), [("(", ")"), ("not ", "")])
def test_nesting_has_a_limit(opening, closing):
    where = parse_where(f"{opening * 50}a > 1{closing * 50}")
    assert pickle.loads(pickle.dumps(where)).passes({"a": 2})
    for depth in (51, 10**6):
        with pytest.raises(UsageError, match="more than 50 deep"):
            parse_where(f"{opening * depth}a > 1{closing * depth}")


_tests = st.builds(
    "{} {}".format,
    st.sampled_from("ab"),
    st.sampled_from(["> 1", "<= 1", "== 2", "!= 2", "in (0, 2)", "not in (1)", "is null", "is not null"]),
)
_joined = st.recursive(
    _tests,
    lambda inner: st.builds(str.format, st.sampled_from(["not {}", "({})", "{} and {}", "{} OR {}"]), inner, inner),
)


@pytest.mark.slow
@fuzz(150)
@given(_joined)
def test_precedence_and_nulls_are_those_of_sql(test):
    rows = [{"a": a, "b": b} for a in (None, 0, 1, 2) for b in (None, 0, 1, 2)]
    database = sqlite3.connect(":memory:")
    expected = [bool(database.execute(f"select {test} from (select :a a, :b b)", row).fetchone()[0]) for row in rows]
    database.close()
    where = parse_where(test)
    assert [*map(where.passes, rows)] == passing(where, pyarrow.Table.from_pylist(rows)).tolist() == expected


_MOMENT = datetime(2020, 1, 1)
COLUMNS = {
    "int8": pyarrow.array([-128, 0, 1, 3, None], "int8"),
    "uint64": pyarrow.array([0, 3, 2**53 + 1, 2**64 - 1, None], "uint64"),
    "float16": pyarrow.array(np.array([0.9, -0.0, 3, NAN], "f2")),
    "float32": pyarrow.array([0.9, -0.0, 3, NAN, None], "float32"),
    "float64": pyarrow.array([0.9, 0.0, 3, NAN, float("inf")]),
    "decimal": pyarrow.array([Decimal("0.9"), Decimal(3), None]),
    "bool": pyarrow.array([True, False, None]),
    "null": pyarrow.nulls(2),
    "words": pyarrow.array(["en", "de", "", "NaN", None]),
    "large": pyarrow.array(["en", "3", None], "large_string"),
    "view": pyarrow.array(["en", "de", None], "string_view"),
    "binary": pyarrow.array([b"en", b"", None]),
    "numerals": pyarrow.array(["3", "0.9", "-0", "", None]),
    "odd numerals": pyarrow.array([" 3", "9007199254740993", "n/a", "true"]),
    "a word among numerals": pyarrow.array(["3", "n/a", "high", None]),
    "dictionary": pyarrow.array(["en", "de", None, "en"]).dictionary_encode(),
    "days": pyarrow.array(["2020-01-01", "2019-12-31", "", None]),
    "times": pyarrow.array(["2020-01-01T01:00:00+02:00", "2020-01-01T00:00:00Z"]),
    "date32": pyarrow.array([date(2020, 1, 1), date(2019, 1, 1), None]),
    "zoned": pyarrow.array([_MOMENT.replace(tzinfo=timezone(timedelta(hours=2))), None]),
    "nanoseconds": pyarrow.array([_MOMENT, _MOMENT + timedelta(seconds=1)], pyarrow.timestamp("ns")),
    "list": pyarrow.array([[1], None]),
}
VALUES = ["3", "0.9", "0", "2.5", "-1e30", "9007199254740993", "true", "'3'", "en", "''", "2020-01-01", "'2020-01-01'"]
TESTS = [
    *(f"x {operator} {value}" for operator in ("==", "!=", "<", ">=") for value in VALUES),
    *(f"x in [{values}]" for values in ("", "0, 3", "en, de", "en, 3", "3, null", "null, en", "2020-01-01, en")),
    "x in [en, null]",
    "x is null",
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_table_gets_the_answers_of_its_rows(kind):
    values = COLUMNS[kind]
    table = pyarrow.table({"x": pyarrow.chunked_array([values[:1], values[:0], values[1:]])})
    for test in TESTS:
        where, expected = parse_where(test), []
        try:
            for row in table.to_pylist():
                expected.append(where.stored_as(table.schema).passes(row))
        except Unreadable:
            with pytest.raises(TokMapError, match=f"^row {len(expected)}: .*cannot be compared"):
                passing(where, table)
        else:
            assert passing(where, table).tolist() == expected, test
        assert passing(where, table.schema.empty_table()).tolist() == []


def test_the_order_of_a_list_makes_no_difference():
    def answer(test, value):
        try:
            return passes(test, value)
        except Unreadable:
            return "unreadable"

    values = [value for column in COLUMNS.values() for value in column.to_pylist()]
    for one, other in combinations([*VALUES, "null"], 2):
        for sign in ("in", "not in"):
            tests = f"x {sign} [{one}, {other}]", f"x {sign} [{other}, {one}]"
            assert [value for value in values if answer(tests[0], value) != answer(tests[1], value)] == [], tests


def test_columns_are_found_as_fields_are_and_an_unknown_one_lists_them():
    table = pyarrow.table({"Score": [1, 5, 5], "meta": [{"lang": "en"}, None, {"lang": "en"}], "a.b": [1, 1, 1]})
    where = parse_where("score > 1 and meta.lang == en and a.b == 1")
    assert columns_needed(where, table.schema) == ["Score", "meta", "a.b"]
    assert passing(where, table).tolist() == [False, False, True]
    with pytest.raises(UsageError, match='no column "scor". The columns are: Score, meta, meta.lang, a.b'):
        columns_needed(parse_where("scor > 1"), table.schema)
