"""Opening a cache by its manifest, and saying what is at the path when that is not one."""

import shlex
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from tokmap.arguments import PathLike
from tokmap.errors import TokMapError
from tokmap.format.manifest import Manifest, parse_manifest
from tokmap.format.store import MANIFEST, UNFINISHED, FolderStore, Store, is_own, open_store


class Opened(NamedTuple):
    store: Store
    manifest: Manifest
    digest: str  # of the manifest, and so of everything in the cache


def open_cache(path: PathLike) -> Opened:
    store = open_store(path)
    data = store.read(MANIFEST)
    if data is None:
        raise TokMapError(f"{store.place}: {_explain_absence(store)}")
    return Opened(store, parse_manifest(data, f"{store.place}/{MANIFEST}"), xxh3_128_hexdigest(data))


def _explain_absence(store: Store) -> str:
    from tokmap.format.lookalikes import recognise

    names = store.names()
    if UNFINISHED in names:
        return "the build of this cache is unfinished. Run the same build again, and it will continue."
    if any(map(is_own, names)):
        return f"has no {MANIFEST}: it is being written, or a write was cut short. Write it again."
    path = Path(store.location)
    if not isinstance(store, FolderStore) or not path.exists():
        return "no such cache. Check the path, or make one with `tokmap build`."
    if is_own(path.name):
        return f"is one file of a cache. Open the folder that holds it: {path.parent}"
    if kind := recognise(path):
        return (
            f"is not a tokmap cache; it looks like the {kind} format. Convert it first:\n"
            f"  tokmap convert {shlex.quote(store.place)} {shlex.quote(path.stem + '-tokmap')}"
        )
    return f"is not a tokmap cache, which is a folder with a {MANIFEST}. Make one with `tokmap build`."
