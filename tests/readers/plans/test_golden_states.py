"""States and a pickle that the second release wrote, before and after changes of course. Never regenerate them."""

import json
import pickle

import pytest

import tokmap
from tests.readers.plans.runs import loader, released_keys
from tests.support import GOLDEN
from tokmap import Curriculum, Mixture, Stage, TokMapDataset

CACHE = GOLDEN / "v1-built-val-input"


def caches():
    stories, notes = (tokmap.open(CACHE, source=name) for name in ("stories", "notes"))
    return {"stories": stories, "notes": notes, "some": stories.select([9, 2, 3, 4, 12, 7])}


def dataset(name, **options):
    return TokMapDataset(caches()[name], 4, **options)


def mixture(modes=None, **weights):
    parts = {name: dataset(name, mode=(modes or {}).get(name, "blocks")) for name in weights}
    return Mixture(parts, weights, num_samples=30, seed=3)


def curriculum(*stages):
    return Curriculum(caches(), stages, seed=4)


def runs():
    """By name: the plans of one run, each with the steps that it took."""
    modes, first = {"notes": "packed", "some": "random"}, Stage("stories", 2, tokens=26)
    return {
        "dataset": [
            (dataset("stories"), 20),
            (mixture(stories=1, notes=2), 4),
            (curriculum(Stage({"stories": 2, "notes": 1}, 4, tokens=600)), 5),
        ],
        "mixture": [
            (mixture(modes, stories=0.7, notes=0.2, some=0.1), 5),
            (mixture(modes, stories=1, notes=0, some=3), 7),
            (Mixture({"tales": dataset("stories"), "notes": dataset("notes", mode="packed")}, seed=3), 3),
        ],
        "curriculum": [
            (curriculum(first, Stage("notes", 8, tokens=240, replay=["stories"], replay_ratio=0.3)), 6),
            (curriculum(first, Stage({"notes": 1, "stories": 3}, 8, tokens=320)), 3),
            (curriculum(first, Stage("stories", 8, tokens=24), Stage({"stories": 1, "notes": 1}, 4, tokens=120)), 4),
            (curriculum(first, first, Stage("notes", 4, tokens=80), Stage("some", 6, tokens=90, mode="packed")), 9),
        ],
    }


def next_batches(loader):
    return [loader.batch(loader.step + ahead)[0].tolist() for ahead in range(8)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["dataset", "mixture", "curriculum"])
def test_a_state_goes_on_with_the_same_batches_under_its_own_plan_and_under_the_next(name):
    goldens, before = json.loads((GOLDEN / "v2-changes.json").read_text())[name], None
    for (plan, steps), golden in zip(runs()[name], goldens, strict=True):
        changed = loader(plan, before, 3)
        assert next_batches(changed) == golden["first"]
        assert released_keys(changed.state_dict(step=changed.step + steps)) == golden["state"]
        restarted = loader(plan, before := golden["state"], 3, on_change="raise")
        assert next_batches(restarted) == golden["next"] and restarted.progress() == golden["progress"]


def test_a_pickled_view_still_has_its_documents(monkeypatch):
    monkeypatch.chdir(GOLDEN)
    by_numbers, by_condition, of_one_source = pickle.loads((GOLDEN / "v2-views.pickle").read_bytes())
    whole, masked = tokmap.open(CACHE), tokmap.open(GOLDEN / "v1-masked")
    assert [document.tolist() for document in by_numbers] == [whole[at].tolist() for at in (9, 2, 3, 20, 16)]
    assert [document.tolist() for document in by_condition] == [masked[at].tolist() for at in (0, 2)]
    assert [of_one_source.row(at)["_document"] for at in range(2)] == [20, 16]
