import json
from collections import Counter
from itertools import pairwise

import pytest
from torch.utils.data import DataLoader

from tests.support import flat, run
from tokmap import Curriculum, Stage, TokMapError, TokMapLoader, TokMapSampler

A, B, C = 0, 1, 2  # a token's cache is its id // 100_000


@pytest.fixture(scope="module")
def caches(counting):
    return {name: counting(2401, first=100_000 * at, shard_tokens=700) for at, name in enumerate("abc")}


def inputs(stage):
    return flat(x.flatten().tolist() for x, _ in DataLoader(stage, 50))


def shares(stage):
    return Counter(token // 100_000 for token in inputs(stage))


def test_replay_is_its_share_of_the_stage(caches):
    equal, weighted, mixed, on_top = Curriculum(
        caches,
        [
            Stage("a", 4, tokens=1600, replay=["b", "c"], replay_ratio=0.3),
            Stage("a", 4, tokens=1600, replay={"b": 3, "c": 1}, replay_ratio=0.2),
            Stage({"a": 3, "b": 1}, 4, tokens=1600, replay=["b"], replay_ratio=0.2),
            Stage("a", 4, replay=["b"], replay_ratio=0.25),
        ],
    )
    assert shares(equal) == {A: 1120, B: 240, C: 240}
    assert shares(weighted) == {A: 1280, B: 240, C: 80}
    assert shares(mixed) == {A: 960, B: 640}
    assert shares(on_top) == {A: 2400, B: 800}
    assert sorted(token for token in inputs(on_top) if token < 100_000) == list(range(2400))


def test_a_cache_continues_on_unseen_tokens_when_seq_len_changes(caches):
    stages = [Stage("a", 4, tokens=600), Stage("b", 6, tokens=1200, replay=["a"], replay_ratio=0.5), Stage("a", 12)]
    seen = [token for stage in Curriculum(caches, stages) for token in inputs(stage) if token < 100_000]
    assert sorted(seen[:2400]) == list(range(2400))
    assert len(set(seen[2400:])) == 1200


@pytest.mark.slow
def test_the_blocks_of_an_extent_are_not_served_together(caches):
    first, _ = Curriculum(caches, [Stage("a", 2), Stage("b", 24)])
    extents = [int(x[0]) // 24 for x, _ in first]
    assert sum(one == other for one, other in pairwise(extents)) < 30


def test_no_batch_holds_two_stages_and_the_loop_sees_which(caches):
    curriculum = Curriculum(caches, [Stage("a", 4, tokens=44), Stage("b", 6, tokens=42, batch_size=3)])
    loader, sampler = TokMapLoader(curriculum, 5, drop_last=False), TokMapSampler(curriculum, 5, drop_last=False)
    expected = [(0, 5, 4), (0, 5, 4), (0, 1, 4), (1, 3, 6), (1, 3, 6), (1, 1, 6)]
    assert [(loader.stage, *x.shape) for x, _ in loader] == expected
    assert [
        (sampler.stage, *x.shape) for x, _ in DataLoader(curriculum, batch_sampler=sampler, num_workers=1)
    ] == expected
    with pytest.raises(TokMapError, match="needs batch_sampler"):
        next(iter(DataLoader(curriculum, batch_size=2)))


def test_a_final_state_ends_the_same_curriculum_and_continues_a_longer_one(caches):
    stages = [Stage("a", 6, tokens=60), Stage("b", 3, tokens=30, replay=["a"], replay_ratio=0.2)]
    finished = TokMapLoader(Curriculum(caches, stages[:1]), 4)
    list(finished)

    def resumed(stages, **options):
        loader = TokMapLoader(Curriculum(caches, stages, **options), 4)
        loader.load_state_dict(finished.state_dict())
        return [x.tolist() for x, _ in loader]

    assert resumed(stages[:1]) == []
    assert resumed(stages) == [x.tolist() for x, _ in TokMapLoader(Curriculum(caches, stages), 4)][2:] != []
    with pytest.raises(TokMapError, match="Pass extent=6"):
        resumed([stages[0], Stage("b", 4, tokens=40)])
    assert len(resumed([stages[0], Stage("b", 4, tokens=40)], extent=6)) == 2
    with pytest.raises(TokMapError, match="stage 0 samples was 10 and is now 20"):
        resumed([Stage("a", 6, tokens=120)])


def test_the_plan_counts_what_the_loader_serves(caches):
    stages = [Stage("a", 4, tokens=1000), Stage("b", 5, tokens=3000, replay=["a"], replay_ratio=0.3)]
    curriculum = Curriculum(caches, stages, extent=8)
    plan, loader = curriculum.plan(batch_size=8, world_size=2), TokMapLoader(curriculum, 16)
    served = Counter((loader.stage, "abc"[token // 100_000]) for x, _ in loader for token in x.flatten().tolist())
    assert served == {(at, one.name): one.tokens for at, stage in enumerate(plan.stages) for one in stage.sources}
    assert [stage.steps for stage in plan.stages] == [15, 37]
    assert plan.stages[1].sources[1].total_passes == pytest.approx((served[0, "a"] + served[1, "a"]) / 2401)
    assert ["fresh pass" in "".join(stage.notes) for stage in plan.stages] == [False, True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda caches: Stage("a", 4, replay=["b"]), "go together"),
        (lambda caches: Stage("a", 4, replay_ratio=0.1), "go together"),
        (lambda caches: Stage("a", 4, replay=["b"], replay_ratio=30), "below 1"),
        (lambda caches: Stage({"a": 1, "b": 1}, 4), "Give tokens"),
        (lambda caches: Curriculum(caches, [Stage("a", 4, replay=["z"], replay_ratio=0.1)]), "no cache 'z'"),
        (lambda caches: Curriculum(caches | {"z": "absent"}, [Stage("a", 4)]), "absent: no such cache"),
        (lambda caches: Curriculum(caches, [Stage("a", 99), Stage("a", 100)]), "smaller extent"),
    ],
)
def test_mistakes_are_errors_up_front(caches, make, message):
    with pytest.raises(TokMapError, match=message):
        make(caches)


@pytest.mark.slow
def test_the_plan_command_reads_toml_and_draws(caches, tmp_path):
    file = tmp_path / "curriculum.toml"
    file.write_text(
        f"""\ufeff
        [caches]
        a = '{caches["a"]}'
        '$b^$' = {{ path = '{caches["b"]}', source = "default" }}
        [[stages]]
        main = "a"
        seq_len = 4
        tokens = "1.6K"
        replay = ['$b^$']
        replay_ratio = 0.25
        """
    )
    result = run("plan", file, "--batch-size", 10, "--json", "--plot", tmp_path / "plan.png")
    (stage,) = json.loads(result.stdout)["stages"]
    assert (stage["steps"], [source["share"] for source in stage["sources"]]) == (40, [0.75, 0.25])
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
    file.write_text(file.read_text().replace("replay_ratio", "replay_ration"))
    with pytest.raises(TokMapError, match="curriculum.toml: stage 0: .*Did you mean 'replay_ratio'"):
        Curriculum.from_toml(file)


def test_one_cache_under_two_names_repeats_nothing(caches):
    stages = Curriculum({"x": caches["a"], "y": caches["a"]}, [Stage("x", 4, tokens=1200), Stage("y", 4, tokens=1200)])
    assert sorted(flat(map(inputs, stages))) == list(range(2400))


def test_an_extent_that_leaves_much_unread_earns_a_warning(caches):
    with pytest.warns(UserWarning, match="17% of a fills no whole extent of 1,000"):
        Curriculum(caches, [Stage("a", 8), Stage("a", 125)])
