"""`--val-input val/*.jsonl` once a shell has expanded it: the option gets one file, and the rest look like inputs."""

import os
from itertools import takewhile

from click import Command, Context

from tokmap.errors import UsageError

_FLAG = "--val-input"


class BuildCommand(Command):
    """The `build` command, which looks at the files that follow `--val-input`.

    It holds them out too if their names say so, and refuses those that may be meant for either split.
    """

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        words = list(args)
        rest = super().parse_args(ctx, args)
        inputs, held_out = list(ctx.params.get("inputs") or ()), list(ctx.params.get("val_input") or ())
        for at in (at for at, word in enumerate(words[:-2]) if word == _FLAG):
            value, following = words[at + 1], [*takewhile(lambda word: not word.startswith("-"), words[at + 2 :])]
            if following and following[0] in inputs and _is_expansion(value, following, inputs):
                for name in following:
                    inputs.remove(name)
                place = held_out.index(value) + 1
                held_out[place:place] = following
        ctx.params |= {"inputs": tuple(inputs), "val_input": tuple(held_out)}
        return rest


def _is_expansion(value: str, following: list[str], inputs: list[str]) -> bool:
    from tokmap.inputs.splits import split_of
    from tokmap.notes import abbreviated

    if not os.path.lexists(value) or not os.path.lexists(following[0]):  # a glob or a URL, so no shell's work
        return False
    own, *said = (split_of(os.path.abspath(name)) for name in (value, *following))
    has_others = len(inputs) > len(following)
    if own in ("val", "test") and set(said) == {own} and has_others:
        return True
    if said[0] == "train" != own:
        return False
    # The matches of one glob come in order, and share their folder or their name.
    is_alike = any(one == other for one, other in zip(os.path.split(value), os.path.split(following[0]), strict=True))
    is_all_there_is = not has_others and (len(following) == 1 or not is_alike)
    if said[0] is None and (is_all_there_is or not _in_shell_order(value, following[0])):
        return False
    raise UsageError(
        f"{_FLAG} takes one path, so {abbreviated(following)} after it would be trained on. To hold out a glob's "
        f"files, quote it: {_FLAG} 'val/*.jsonl'. To train on these, put them before {_FLAG}."
    )


def _in_shell_order(first: str, second: str) -> bool:
    """By code point or, as most locales have it, by letters and digits alone."""
    plain = ["".join(filter(str.isalnum, name.casefold())) for name in (first, second)]
    return first < second or plain[0] <= plain[1]
