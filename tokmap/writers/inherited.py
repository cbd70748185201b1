"""The settings that an append takes from the cache. One that is given too must match."""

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
from tokmap.writers.options import STORED, BuildOptions

_SPLITTING = ("val", "val_tokens", "val_tail", "seed")
_FROM_THE_CACHE = "An append takes that from the cache, so leave it out, or build a new cache."


def inherited_options(options: BuildOptions, existing: Manifest, place: str) -> BuildOptions:
    """The options, with the cache's own in place of those that are at their defaults."""
    if existing.build is None:
        return options
    recipe, defaults = existing.build.recipe, BuildOptions(options.path)
    has_budget = any(one["budget"] for several in recipe["sources"].values() for one in several)
    fixed = (*_SPLITTING, "parse_special", *(["stop"] if has_budget else []))
    given = options.stored() | {"parse_special": options.parse_special, "engine": options.engine}
    taken = {name: recipe[name] for name in (*STORED, "parse_special", "engine")}
    for name in taken:
        if getattr(options, name) != getattr(defaults, name):
            for found in differences(recipe[name], given[name]) if name in fixed else ():
                raise TokMapError(f"{place}: {found.describe(name)}. {_FROM_THE_CACHE}")
            taken[name] = getattr(options, name)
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
    bos, eos = (
        own if given == "auto" else given for given, own in ((options.bos, stored.bos), (options.eos, stored.eos))
    )
    # Where no recipe says whether special tokens were parsed, the fingerprint does.
    for parse_special in dict.fromkeys([options.parse_special, options.parse_special or not existing.build]):
        tokenizer = tokenizer if parse_special == tokenizer.parse_special else tokenizer.parsing(parse_special)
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


def inherited_chat(options: BuildOptions, given: ChatSettings, stored: dict[str, Any], place: str) -> ChatSettings:
    """The cache's template, its variables and its date. `given` is what the options alone would come to."""
    own = msgspec.convert(stored, ChatSettings)
    if options.chat_template is not None and escaped(given.templates["default"]) not in own.templates.values():
        raise TokMapError(f"{place}: chat_template is not the template that the cache has. {_FROM_THE_CACHE}")
    if options.chat_options is not None and escaped(given.options) != own.options:
        raise TokMapError(f"{place}: chat_options was {own.options} and is now {given.options}. {_FROM_THE_CACHE}")
    return own
