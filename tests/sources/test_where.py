import pytest

from tokmap import TokMapError
from tokmap.sources.where import ABSENT, parse_where


@pytest.mark.parametrize(
    ("test", "passing", "failing"),
    [
        ("score >= 3", [3, 3.5, "10"], [2.9, "2", None, ABSENT, "", float("nan")]),
        ("score<-1e2", [-101], [-100]),
        ("lang == en", ["en"], ["EN", None]),
        ("lang != 'a, b'", ["a", ""], ["a, b", ABSENT]),
        ("id != '3'", [4], [3, "3"]),
        ("id == '7'", ["7"], ["7.0"]),
        ('source in ["a", b, 3,]', ["a", "b", 3, "3"], ["ab"]),
        ("source not  in ('a')", ["b"], ["a", None]),
        ("clean == true", [True, "True"], [False, "false"]),
        ("note == null", [None, ABSENT], ["x"]),
        ("date > 2020-01-31", ["2020-02-01"], ["2019-12-01"]),
    ],
)
def test_a_test_keeps_the_values_that_pass(test, passing, failing):
    assert [value for value in passing + failing if parse_where(test).holds(value)] == passing


@pytest.mark.parametrize(
    "test", ["", "score", "score = 3", "a > 1 and b > 1", "__import__('os').getcwd() == 1", "a in b"]
)
def test_anything_else_is_refused_and_never_run(test):
    with pytest.raises(TokMapError, match="not a simple test"):
        parse_where(test)
