"""Helpers for the tests of plans."""

import json
import warnings

import numpy as np

from tokmap import TokMapLoader


def counted(lengths, first):
    """Documents of these lengths, whose ids count up from `first`."""
    return [some.tolist() for some in np.split(np.arange(sum(lengths)) + first, np.cumsum(lengths)[:-1])]


def loader(data, state=None, batch_size=4, **options):
    made = TokMapLoader(data, batch_size, arrays="numpy", **{"on_change": "continue"} | options)
    if state is not None:
        made.load_state_dict(json.loads(json.dumps(state)))
    return made


def take(loader, steps=None):
    """The inputs of each row, without padding."""
    batches = (batch for _, batch in zip(range(10**9 if steps is None else steps), loader, strict=False))
    return [row[target != -100].tolist() for x, y in batches for row, target in zip(x, y, strict=True)]


def warnings_of(call, *arguments):
    """What the call returns, and the texts of its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return call(*arguments), [str(one.message) for one in caught]


def released_keys(state):
    """A state without the optional keys that the second release did not write."""
    kept = {key: value for key, value in state.items() if key not in ("shards", "served", "taken_over", "is_rewritten")}
    return kept | {key: released_keys(kept[key]) for key in ("change", "now") if key in kept}
