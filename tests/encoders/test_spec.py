import msgspec
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import fuzz
from tokmap.encoders.spec import merge_pairs, merges_json

TOKENS = st.lists(st.sampled_from([*'ab",[]\\\n\0Ġ', " ", "#version"]), max_size=3).map("".join)


@fuzz(100)
@example(["a b", "c d"])
@example(["a b", "c d", "a b"])
@example(["#version: 0.2", "a b"])
@example(["a ", "b c"])
@example(["a  b", "c"])
@given(st.lists(st.tuples(TOKENS, TOKENS).map(" ".join), max_size=5))
def test_merges_have_one_fingerprint_whether_they_are_rewritten_whole_or_one_by_one(merges):
    assert merges_json(merges) == msgspec.json.encode(merge_pairs(merges))
