import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tokmap
from tests.support import flat, fuzz, record, run, write_documents, write_ids
from tokmap import Mixture, TokMapDataset, TokMapError, TokMapLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*has a loss mask")

CHATS = [[10, 11, 12, 13], [20, 21, 22, 23, 24, 25, 26, 27], [30, 31, 32, 33, 34, 35, 36], [40, 41]]
TRAINED = {12, 13, 22, 23, 26, 27, 36, 41}
PLAIN = [[*range(100, 109)], [110, 111]]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    chats = record(CHATS, [[token in TRAINED for token in chat] for chat in CHATS])
    return write_documents(tmp_path_factory.mktemp("masked"), {"chat": [chats], "text": [record(PLAIN)]}, 200, 5)


def label(token):
    return token if token in TRAINED or token >= 100 else -100


@fuzz(30)
@given(st.sampled_from(["blocks", "random", "packed"]), st.integers(1, 10), st.booleans())
def test_an_untrained_target_is_ignored_in_every_mode(path, mode, seq_len, mixed):
    options = {"mode": mode} | ({"overlong": "split"} if mode == "packed" else {})
    xy, hf = TokMapDataset(path, seq_len, **options), TokMapDataset(path, seq_len + 1, output="hf", **options)
    if mixed:
        xy, hf = Mixture(xy), Mixture(hf)
    for batch in TokMapLoader(hf, 3, drop_last=False):
        assert batch["labels"].tolist() == [list(map(label, row)) for row in batch["input_ids"].tolist()]
    for x, y in DataLoader(xy, 3):
        for inputs, targets in zip(x.tolist(), y.tolist(), strict=True):
            assert targets[:-1] == list(map(label, inputs[1:]))
            assert targets[-1] == label(targets[-1])


def test_an_evaluation_scores_each_trained_token_once(path):
    labels = flat(y.ravel().tolist() for _, y in TokMapLoader(TokMapDataset(path, 4, stride=3), 2, evaluate=True))
    assert [token for token in labels if token != -100] == [*sorted(TRAINED), *flat(PLAIN)[1:]]


@pytest.mark.slow
def test_the_mask_can_be_looked_at(path):
    assert tokmap.open(path).mask(0).tolist() == [False, False, True, True]
    with pytest.warns(UserWarning, match="interleave"):
        assert tokmap.open(path).select([5, 3]).mask(-1).tolist() == [True, True]
    assert run("show", path, 1).stdout == "20 21 ⟦22 23⟧ 24 25 ⟦26 27⟧\n"
    assert json.loads(run("show", path, 3, "--json").stdout)["mask"] == [False, True]
    assert [stream.trained for stream in tokmap.info(path).streams] == [8, 11]
    assert tokmap.info(tokmap.open(path).select([0, 1])).streams[0].trained == 6
    assert "38.1%" in run("info", path).stdout


def rows(path, **options):
    dataset = TokMapDataset(path, 6, mode="packed", output="hf", **options)
    return sorted([token for token in row["input_ids"].tolist() if token] for row in dataset)


def test_a_document_longer_than_a_row(path):
    with pytest.raises(TokMapError, match="2 of the 4 documents of source 'chat'.*longest has 8.*overlong="):
        rows(path)
    with pytest.raises(TokMapError, match="1 of the 2 documents of source 'text'.*longest has 9"):
        rows(path, source="text", overlong="raise")
    assert rows(path, source="text") == [[*range(100, 106)], [106, 107, 108, 110, 111]]
    with pytest.warns(match="3 of 6 documents .* truncated. 1 of those are left with no target"):
        assert rows(path, overlong="truncate") == [CHATS[0] + CHATS[3], CHATS[1][:6], PLAIN[0][:6], PLAIN[1]]
    with pytest.warns(match="3 of 6 documents .* dropped"):
        assert rows(path, overlong="drop") == [CHATS[0] + CHATS[3], PLAIN[1]]
    with pytest.raises(TokMapError, match="leaves none"):
        rows(tokmap.open(path).select([1]), overlong="drop")
    assert sorted(flat(rows(path, overlong="split"))) == flat(CHATS + PLAIN)


@pytest.mark.filterwarnings("ignore:.*longer than a row")
def test_a_state_is_refused_under_another_overlong_only_if_that_changes_the_rows(path):
    def loader(seq_len, overlong):
        return TokMapLoader(TokMapDataset(path, seq_len, mode="packed", overlong=overlong), 1)

    loader(9, "drop").load_state_dict(loader(9, "auto").state_dict())
    with pytest.raises(TokMapError, match="overlong was 'truncate'"):
        loader(5, "split").load_state_dict(loader(5, "truncate").state_dict())


def test_what_would_lose_or_strain_a_mask_says_so(path):
    for options, message in (
        ({"output": "tokens"}, "no targets"),
        ({"transform": lambda tokens, rng: tokens}, "would not move"),
        ({"overlong": "drop"}, 'applies to mode="packed"'),
    ):
        with pytest.raises(TokMapError, match=message):
            TokMapDataset(path, 4, **options)
    with pytest.warns(match="NaN loss"):
        TokMapDataset(path, 4, mode="random")
    with warnings.catch_warnings(action="error"):
        TokMapDataset(path, 4, source="text", output="tokens")
        TokMapDataset(path, 9, mode="packed")


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_cu_seqlens_flattens_a_batch(tmp_path, arrays):
    dataset = TokMapDataset(
        write_ids(tmp_path, [[1, 2, 3, 4, 5, 6, 7], [8, 9]]), 5, mode="packed", output="hf", mask_documents=True
    )
    batch = TokMapLoader(dataset, 2, shuffle=False, cu_seqlens=True, arrays=arrays).batch(0)
    assert {key: value if isinstance(value, int) else value.tolist() for key, value in batch.items()} == {
        "input_ids": [[1, 2, 3, 4, 5, 6, 7, 8, 9, 0]],
        "labels": [[-100, 2, 3, 4, 5, -100, 7, -100, 9, -100]],
        "position_ids": [[0, 1, 2, 3, 4, 0, 1, 0, 1, 0]],
        "cu_seq_lens_q": [0, 5, 7, 9, 10],
        "cu_seq_lens_k": [0, 5, 7, 9, 10],
        "max_length_q": 5,
        "max_length_k": 5,
    }
    assert np.asarray(batch["cu_seq_lens_q"]).dtype == np.int32
    with pytest.raises(TokMapError, match="mask_documents"):
        TokMapLoader(TokMapDataset(tmp_path, 4, output="hf"), 1, cu_seqlens=True)
