"""The record of a build's options."""

import dataclasses
import inspect

import tokmap
from tokmap.writers.options import BuildOptions


def test_the_record_has_the_arguments_of_build_with_their_defaults():
    def defaults(function):
        return {name: given.default for name, given in inspect.signature(function).parameters.items()}

    assert defaults(BuildOptions) == defaults(tokmap.build)


def test_checking_a_checked_record_changes_nothing():
    options = BuildOptions("out", val=0.1, seed=-1, shard_tokens="1.5K")
    assert dataclasses.replace(options) == options
    assert [options.stored()[name] for name in ("val", "seed", "shard_tokens")] == [0.1, 2**64 - 1, 1500]
