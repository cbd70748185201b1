import threading
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tokmap
from tests.support import write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapLoader, TokMapSampler


def stamp(tokens, rng):
    """Keeps the first id, which tells the sample, and writes a draw over the next two."""
    tokens[1:3] = rng.integers(2**20, size=2)
    return tokens


def rows(batches, count=None):
    return [tuple(row) for x, _ in islice(batches, count) for row in x.tolist()]


@pytest.fixture(scope="module")
def other(counting):
    return counting(1001, first=5000)


def dataset(cache, other, seed=0):
    return TokMapDataset(cache, 10, transform=stamp, seed=seed)


def windows(cache, other, seed=0):
    return TokMapDataset(cache, 990, mode="random", num_samples=96, transform=stamp, seed=seed)


def mixture(cache, other, seed=0):
    return Mixture({"a": dataset(cache, None), "b": dataset(other, None)}, num_samples=300, seed=seed)


def curriculum(cache, other, seed=0):
    stages = [Stage("a", 10, tokens=2400), Stage({"a": 1, "b": 1}, 5, tokens=600)]
    return Curriculum({"a": cache, "b": other}, stages, seed=seed, transforms={"a": stamp, "b": stamp})


KINDS = pytest.mark.parametrize("kind", [dataset, windows, mixture, curriculum])


@pytest.mark.slow
@KINDS
def test_rows_are_the_same_for_any_ranks_workers_and_restart(cache, other, kind):
    data = kind(cache, other)
    loader = TokMapLoader(data, 6)
    whole = rows(loader)
    assert rows(DataLoader(data, batch_sampler=TokMapSampler(data, 6), num_workers=1)) == whole
    halves = [TokMapLoader(kind(cache, other), 3, rank=rank, world_size=2) for rank in (0, 1)]
    for half in halves:
        half.load_state_dict(loader.state_dict(step=5))
    assert rows(batch for step in zip(*halves, strict=True) for batch in step) == whole[30:]


@KINDS
def test_each_seed_source_pass_and_sample_has_its_own_draws(cache, other, kind):
    loaders = [TokMapLoader(kind(cache, other, seed), 6) for seed in (0, 1)]
    draws = [row[1:3] for loader in loaders for _ in range(2) for row in rows(loader)]
    assert len(set(draws)) == len(draws) >= 4 * 96


def test_a_sample_is_the_same_alone_mixed_and_sharded_otherwise(cache, other, counting):
    alone = {tuple(x.tolist()) for x, _ in dataset(counting(1001), None)}
    mixed = rows(TokMapLoader(Mixture({"a": dataset(cache, None), "plain": TokMapDataset(other, 10)}), 4))
    assert set(mixed) == alone | {tuple(range(first, first + 10)) for first in range(5000, 6000, 10)}
    assert set(rows(TokMapLoader(Mixture(dataset(cache, None)), 4))) == alone


def test_draws_are_uniform(counting):
    data = TokMapDataset(counting(20_001), 1, transform=lambda tokens, rng: rng.integers(10, size=2))
    x, y = TokMapLoader(data, 20_000, arrays="numpy").batch(0)
    assert np.abs(np.bincount(10 * x[:, 0] + y[:, 0], minlength=100) - 200).max() < 60


@pytest.mark.parametrize("form", [np.asarray, list, torch.tensor, lambda ids: ids.astype(np.uint16)])
def test_targets_are_shifted_after_the_transform_and_padding_stays_out_of_it(tmp_path, form):
    path = write_ids(tmp_path, [[1, 2, 3, 9]], eos=9)
    data = TokMapDataset(path, 5, mode="packed", transform=lambda ids, rng: form(ids[::-1].copy()))
    assert [row.tolist() for row in data[0]] == [[9, 3, 2, 1, 9], [3, 2, 1, -100, -100]]
    assert TokMapLoader(data, drop_last=False, rank=1, world_size=2).batch(0)[1].tolist() == [[-100] * 5]


@pytest.mark.parametrize("output", ["xy", "hf"])
@pytest.mark.parametrize("mode", ["blocks", "packed", "documents"])
@pytest.mark.parametrize("seq_len", [8, 120])
def test_with_mask_documents_each_piece_is_transformed_in_its_own_place(cache, mode, output, seq_len):
    def arrays(data):
        batch = TokMapLoader(data, len(data), arrays="numpy").batch(0)
        return batch if output == "xy" else batch.values()

    def mirror(tokens, rng):
        pieces.append(tokens.tolist())
        return tokens[::-1]

    pieces, options = [], {"output": output, "mask_documents": True}
    _, plain_targets, plain_positions = arrays(TokMapDataset(cache, seq_len, mode=mode, **options))
    ids, targets, positions = arrays(TokMapDataset(cache, seq_len, mode=mode, transform=mirror, **options))
    firsts = {int(document[0]) for document in tokmap.open(cache)}
    assert all(piece == [*range(piece[0], piece[-1] + 1)] and not firsts & {*piece[1:]} for piece in pieces)
    assert (positions == plain_positions).all() and ((targets == -100) == (plain_targets == -100)).all()
    following = targets[:, :-1] if output == "xy" else targets[:, 1:]
    assert (following == ids[:, :-1] - 1)[following != -100].all()
    pieces.clear()
    stages = [Stage("a", seq_len, mode=mode, tokens=2 * seq_len)]
    TokMapLoader(Curriculum({"a": cache}, stages, transforms={"a": mirror}, **options), 2).batch(0)
    assert len(pieces) >= 2 and not any(firsts & {*piece[1:]} for piece in pieces)


def test_the_pieces_of_a_row_have_draws_of_their_own_and_a_wrong_length_is_that_of_the_piece(tmp_path):
    path = write_ids(tmp_path, [[1, 2, 3, 4], [5, 6, 7]], 2**20)
    x, _, _ = TokMapDataset(path, 8, mode="packed", mask_documents=True, transform=stamp)[0]
    assert (x[0], x[4]) == (1, 5) and x[1:3].tolist() != x[5:7].tolist()
    with pytest.raises(TokMapError, match="sample 0 .*returned 4 ids.*given, 3"):
        TokMapDataset(path, 8, mode="packed", mask_documents=True, transform=lambda ids, rng: [1, 2, 3, 4])[0]


def test_it_runs_once_for_each_row_served_on_the_callers_thread_and_on_a_copy(cache):
    threads = []

    def add_one(tokens, rng):
        threads.append(threading.current_thread())
        tokens += 1
        return tokens

    loader = TokMapLoader(TokMapDataset(cache, 4, transform=add_one), 1, shuffle=False)
    assert rows(loader, 20)[-1] == rows([loader.batch(19)])[0] == (77, 78, 79, 80)
    assert threads == [threading.current_thread()] * 21


def test_an_evaluation_is_transformed_alike_each_time(cache):
    loader = TokMapLoader(TokMapDataset(cache, 7, transform=stamp), 4, evaluate=True)
    assert rows(loader) == rows(loader) != rows(TokMapLoader(TokMapDataset(cache, 7), 4, evaluate=True))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ids: ids[1:], "returned 10 ids.*given, 11"),
        (lambda ids: ids[:1], "returned 1 ids"),
        (lambda ids: None, "returned None"),
        (lambda ids: ids[None], "shape"),
        (lambda ids: [ids[:2], ids[2:]], "returned list"),
        (lambda ids: ids / 1, "float64"),
        (lambda ids: ids * 0 + 2**20, "id 1048576, outside the vocabulary of 1,048,576"),
        (lambda ids: ids + 2**32, "id 4294967866"),
        (lambda ids: -ids, "id -570"),
    ],
)
def test_a_wrong_result_is_an_error_that_names_the_sample_at_its_own_step(cache, spoil, message):
    data = TokMapDataset(cache, 10, transform=lambda ids, rng: spoil(ids) if ids[0] == 570 else ids)
    loader = TokMapLoader(data, 2, shuffle=False)
    for read in (lambda: list(loader), lambda: data[57], lambda: list(DataLoader(data, 8))):
        with pytest.raises(TokMapError, match=f"sample 57 .*'default', from token 570.*{message}"):
            read()
    assert loader.step == 28


def test_a_transforms_own_error_names_the_sample(cache):
    with pytest.raises(TypeError, match="spawn") as caught:
        TokMapDataset(cache, 10, transform=lambda ids, rng: rng.spawn(1))[3]
    assert "sample 3 " in caught.value.__notes__[0]


def test_wrong_arguments_are_refused(cache):
    stages = [Stage("a", 4)]
    for make, message in (
        (lambda: TokMapDataset(cache, 4, transform="fim"), "must be a function"),
        (lambda: Curriculum({"a": cache}, stages, transforms={"b": stamp}), "no cache 'b'"),
        (lambda: Curriculum({"a": cache}, stages, transforms=stamp), "must be a dict"),
    ):
        with pytest.raises(TokMapError, match=message):
            make()


def test_a_curriculum_file_takes_transforms_beside_it(cache, tmp_path):
    (tmp_path / "plan.toml").write_text(f"caches = {{ a = '{cache}' }}\nstages = [{{ main = 'a', seq_len = 2 }}]")
    plan = Curriculum.from_toml(tmp_path / "plan.toml", transforms={"a": lambda ids, rng: [7, 8, 9]})
    assert plan[0][0][1].tolist() == [8, 9]
