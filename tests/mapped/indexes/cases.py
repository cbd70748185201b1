"""A cache, and the views and rows over it whose indexes the tests compare."""

import json

import numpy as np
from xxhash import xxh3_64_hexdigest

import tokmap
from tests.support import GOLDEN, record, write_documents

VIEWS = {
    "whole": lambda cache: cache,
    "where": lambda cache: cache.select("score >= 2 and _tokens != 5"),
    "where of all": lambda cache: cache.select("_document >= 0"),
    "share": lambda cache: cache.sample(0.6, seed=3),
    "tokens": lambda cache: cache.sample(tokens=9000),
    "bools": lambda cache: cache.select(np.arange(len(cache)) % 7 < 4),
    "numbers": lambda cache: cache.select([*range(699, 0, -3), 5, 5, *range(700, 1200, 2)]),
    "chain": lambda cache: cache.sample(0.9).select("score < 4").sample(0.8, seed=1),
    "source": lambda cache: tokmap.open(cache.select("score != 1"), source="b"),
}
ROWS = {
    "blocks": {"seq_len": 24, "mask_documents": True},
    "split": {"seq_len": 24, "mode": "packed", "overlong": "split"},
    "truncate": {"seq_len": 17, "mode": "packed", "overlong": "truncate"},
    "drop": {"seq_len": 40, "mode": "packed", "overlong": "drop"},
    "wide": {"seq_len": 700, "mode": "packed"},
}


def write_cache(path):
    """1,200 documents of 0 to 60 tokens in three sources, with a column `score`. The last source has a loss mask."""
    sources, first = {}, 0
    for name, count in (("a", 700), ("b", 400), ("c", 100)):
        numbers = range(first, first + count)
        docs = [[(number * 31 + at) % 60_000 for at in range(number * number % 61)] for number in numbers]
        masks = [[at >= len(doc) // 2 for at in range(len(doc))] for doc in docs] if name == "c" else None
        sources[name] = [record(docs, masks, score=[number * number // 3 % 5 for number in numbers])]
        first += count
    return write_documents(path, sources, shard_tokens=5000)


def outcome(view, seq_len, **options):
    """The state of a loader over the view, which holds its fingerprint, and a hash of all its rows in order."""
    dataset = tokmap.TokMapDataset(view, seq_len, output="hf", **options)
    loader = tokmap.TokMapLoader(dataset, len(dataset), arrays="numpy", shuffle=False)
    rows = json.dumps({name: array.tolist() for name, array in sorted(loader.batch(0).items())})
    return {"settings": loader.state_dict()["settings"], "rows": xxh3_64_hexdigest(rows.encode())}


def golden(view, rows):
    """The outcome that the second release gave, which held every index in memory."""
    return json.loads((GOLDEN / "v2-view-rows.json").read_text())[view][rows]


def made(capsys):
    """How many indexes were made since the last call."""
    return capsys.readouterr().err.count("tokmap: making the index")


def stored(indexes):
    return sorted(path for path in indexes.glob("*") if path.is_dir() and not path.suffix)
