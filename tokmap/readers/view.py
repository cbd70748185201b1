"""`CacheView`: the part of a cache that was opened, as the rest of tokmap sees it."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from xxhash import xxh3_64_hexdigest

from tokmap.arguments import is_url
from tokmap.arrays import edges
from tokmap.errors import TokMapError
from tokmap.mapped.tokens import ShardedTokens
from tokmap.storage.opening import Opened, open_cache


class CacheView:
    """One split, with all its sources end to end, or with one. A `TokMap` is its public face."""

    def __init__(self, opened: Opened, split: str, source: str | None) -> None:
        self.opened, self.split, self.source = opened, split, source
        self.path = opened.store.place
        self.tokenizer = opened.manifest.tokenizer
        self.streams = opened.manifest.select(self.path, split, source)
        shards = [shard for stream in self.streams for shard in stream.shards]
        self.tokens = ShardedTokens.of(opened.store, shards, self.tokenizer.dtype)
        self.bounds = edges([stream.tokens for stream in self.streams])  # where each source starts among the tokens

    def only(self, source: str) -> "CacheView":
        return CacheView(self.opened, self.split, source)

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the tokens, wherever the cache is and whatever else it holds."""
        hashes = [[shard.hash for shard in stream.shards] for stream in self.streams]
        return xxh3_64_hexdigest("/".join(map("".join, hashes)).encode())

    @cached_property
    def decode(self) -> Callable[[list[int]], str]:
        from tokmap.encoders.loading import load_decoder

        file = self.opened.manifest.tokenizer_file
        if file is None:
            raise TokMapError(
                f"{self.path}: keeps no tokenizer, so it has ids but no text. Decode the ids yourself, "
                "or write or convert it with tokenizer=."
            )
        return load_decoder(file.kind, self.opened.store.attachment(file))

    def reference(self) -> tuple[str, str, str | None, str]:
        """What `reopen` needs."""
        return self.opened.store.location, self.split, self.source, self.fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, self.reference()


def reopen(location: str, split: str, source: str | None, fingerprint: str) -> CacheView:
    view = CacheView(open_cache(location), split, source)
    if view.fingerprint != fingerprint:
        raise TokMapError(f"{location}: has changed since it was opened. Open it again to read the new data.")
    return view


def check_room(views: Iterable[CacheView]) -> None:
    """Refuse before training starts if the shards of remote caches would not fit on this machine."""
    remote = [view for view in views if is_url(view.opened.store.location)]
    if remote:
        remote[0].opened.store.check_room(shard for view in remote for _, shard in view.tokens.shards)
