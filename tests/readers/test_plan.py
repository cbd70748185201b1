"""What `Mixture.plan` shows, and the notes of both kinds of plan on sources that share tokens."""

from collections import Counter

import tokmap
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapLoader


def test_a_mixtures_plan_counts_what_its_loader_serves(cache, counting):
    parts = {"big": TokMapDataset(cache, 2), "small": TokMapDataset(counting(21, first=5000), 2)}
    mixture = Mixture(parts, {"big": 3, "small": 1}, num_samples=205, max_passes=4)
    plan, loader = mixture.plan(batch_size=4, world_size=2), TokMapLoader(mixture, 8, arrays="numpy")
    served = Counter("small" if token >= 5000 else "big" for x, _ in loader for token in x.ravel().tolist())
    (stage,) = plan.stages
    assert isinstance(plan, tokmap.Plan) and (stage.steps, stage.batch_size, stage.tokens) == (25, 8, 400)
    assert {one.name: (one.tokens, one.passes) for one in stage.sources} == {
        "big": (served["big"], served["big"] / 1000),
        "small": (served["small"], served["small"] / 20),
    }
    assert stage.notes == ("small is held to 40 samples by max_passes. Its weight alone asks for 25.00%.",)
    assert str(plan).endswith("total: 25 steps, 400 tokens")
    assert repr(mixture) == "<Mixture of 205 samples of 2: big 80%, small 20%>"


def test_plans_note_the_sources_that_share_tokens_and_how_many(cache, counting):
    whole = tokmap.open(cache)
    caches = {"web": whole, "head": whole.select(range(10)), "tail": whole.select(range(10, 27))}
    caches["other"] = tokmap.open(counting(1001, first=5000))
    expected = [
        f"{name} shares {caches[name].num_tokens} tokens with web: 100% of its own" for name in ("head", "tail")
    ]

    def openings(stage):
        return [note.partition(", and")[0] for note in stage.notes]

    mixture = Mixture({name: TokMapDataset(one, 4) for name, one in caches.items()})
    assert openings(mixture.plan().stages[0]) == expected
    stages = [
        Stage({"web": 1, "other": 1}, 4, tokens=400),
        Stage("head", 4),
        Stage({"head": 1, "tail": 1}, 4, tokens=200),
    ]
    curriculum = Curriculum(caches, stages)
    assert [openings(stage) for stage in curriculum.plan(4).stages] == [[], expected[:1], expected[1:]]
    assert repr(curriculum) == "<Curriculum of 968 tokens: web+other, then head, then head+tail>"
