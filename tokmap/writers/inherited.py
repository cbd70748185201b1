"""The settings that an append takes from the cache. One that is given too must match."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import msgspec

from tokmap.differences import differences
from tokmap.encoders.chat.records import ChatSettings
from tokmap.encoders.encoder import Encoder, as_stored
from tokmap.encoders.identity import identify
from tokmap.encoders.loading import read_tokenizer
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import Manifest, escaped
from tokmap.format.provenance import MergedInput
from tokmap.writers.options import STORED, BuildOptions

_SPLITTING = ("val", "val_tokens", "val_tail", "seed")
_FROM_THE_CACHE = "An append takes that from the cache, so leave it out, or build a new cache."


def inherited_options(options: BuildOptions, existing: Manifest, place: str) -> BuildOptions:
    """The options, with the cache's own in place of those that are at their defaults."""
    if existing.build:
        recipe = existing.build.recipe
        theirs = {name: recipe[name] for name in (*STORED, "parse_special", "engine")}
        has_budget = any(source["budget"] for several in recipe["sources"].values() for source in several)
    else:
        theirs = _agreed({name: recipe[name] for name in _SPLITTING} for recipe in _merged_recipes(existing)) or {}
        has_budget = False
    if not theirs and (options.val_tokens or options.val_tail) and "val" not in existing.splits():
        raise TokMapError(
            f"{place}: has no validation split, and in an append val_tokens and val_tail draw none. Use val (--val)."
        )
    must_match = (*_SPLITTING, "parse_special", *(["stop"] if has_budget else []))
    defaults = BuildOptions(options.path)
    given = options.stored() | {"parse_special": options.parse_special}
    taken = {}
    for name, value in theirs.items():
        if getattr(options, name) == getattr(defaults, name):
            taken[name] = value
        elif name in must_match and (found := next(differences(value, given[name]), None)):
            raise TokMapError(f"{place}: {found.describe(name)}. {_FROM_THE_CACHE}")
    return replace(options, **taken)


def inherited_encoder(options: BuildOptions, existing: Manifest, place: str) -> Encoder:
    """The cache's own tokenizer, or the one that is given once it has proved to be the same."""
    stored = existing.tokenizer
    if stored.encoder_fingerprint is None:
        raise TokMapError(
            f"{place}: was not made by one known tokenizer, so text cannot be added to it. Build the new files into a "
            "cache of their own, and mix or merge the two."
        )
    tokenizer = read_tokenizer(options.path if options.tokenizer is None else options.tokenizer, options.parse_special)
    bos = stored.bos if options.bos == "auto" else options.bos
    eos = stored.eos if options.eos == "auto" else options.eos
    # Where no recipe says whether special tokens were parsed, the fingerprint does.
    for parse_special in [options.parse_special] if existing.build or options.parse_special else [False, True]:
        if parse_special != tokenizer.parse_special:
            tokenizer = tokenizer.parsing(parse_special)
        try:
            encoder = as_stored(Encoder(tokenizer, identify(tokenizer, bos, eos), options.engine), stored, bos, eos)
        except UsageError:  # another vocabulary may not reach to the cache's separators
            if (options.bos, options.eos) != ("auto", "auto"):
                raise
            break
        if encoder.info.encoder_fingerprint == stored.encoder_fingerprint:
            return Encoder(encoder.tokenizer, stored, options.engine)
    raise TokMapError(
        f"{place}: the tokenizer or its separators differ from the cache's ({stored.name}, bos {stored.bos}, "
        f"eos {stored.eos}). {_FROM_THE_CACHE}"
    )


def inherited_chat(options: BuildOptions, given: ChatSettings, existing: Manifest, place: str) -> ChatSettings:
    """The cache's template, its variables and its date, if it has any. `given` is what the options alone come to."""
    recipes = [existing.build.recipe] if existing.build and "chat" in existing.build.recipe else []
    stored = [recipe["chat"] for recipe in recipes or _merged_recipes(existing) if "chat" in recipe]
    if not _agreed([chat["templates"], chat["options"]] for chat in stored):
        return given
    own = msgspec.convert(stored[-1], ChatSettings)
    if options.chat_template is not None and escaped(given.templates["default"]) not in own.templates.values():
        raise TokMapError(f"{place}: chat_template is not the template that the cache has. {_FROM_THE_CACHE}")
    if options.chat_options is not None and escaped(given.options) != own.options:
        raise TokMapError(f"{place}: chat_options was {own.options} and is now {given.options}. {_FROM_THE_CACHE}")
    return own


def _merged_recipes(manifest: Manifest | MergedInput) -> Iterator[dict[str, Any]]:
    """The recipes of all the builds that were merged into a cache, at any depth."""
    for one in manifest.merged or ():
        if one.recipe:
            yield one.recipe
        yield from _merged_recipes(one)


def _agreed(values: Iterable[Any]) -> Any:
    """The value that they all have. None if they differ, or if there are none."""
    first, *rest = [*values] or [None]
    return first if all(value == first for value in rest) else None
