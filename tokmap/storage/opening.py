"""Opening a cache by its manifest, saying what is at a path that holds none, and checking every byte of one."""

import os
import shlex
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from tokmap.arguments import PathLike, choice, is_url, whole
from tokmap.errors import TokMapError, UsageError, os_errors
from tokmap.format.file_names import is_own
from tokmap.format.manifest import FileEntry, Manifest, parse_manifest
from tokmap.format.shard import check_file
from tokmap.storage.base import MANIFEST, UNFINISHED, Store
from tokmap.storage.folder import FolderStore


class Opened(NamedTuple):
    """A cache whose manifest has been read."""

    store: Store
    manifest: Manifest
    digest: str  # of the manifest, and so of everything in the cache

    def at_version(self, version: int) -> "Opened":
        """The cache with the documents that it had at this version."""
        last = self.manifest.last_version
        if whole("version", version) > last:
            raise TokMapError(
                f"{self.store.place}: has no version {version}; it is at version {last}. Choose that or an earlier one."
            )
        return (
            self
            if version == last
            else Opened(self.store, self.manifest.at_version(version), f"{self.digest}@{version}")
        )


def open_store(path: PathLike) -> Store:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise UsageError(f"A cache's path must be a folder or a URL, not {path!r}.")
    text = os.fspath(path).removeprefix("file://")
    if is_url(text):
        from tokmap.storage.remote import ObjectStore

        return ObjectStore(text)
    return FolderStore(text)


def open_cache(path: PathLike, read: str | None = None) -> Opened:
    store = open_store(path)
    name, read = ("read", read) if read is not None else ("TOKMAP_READ", os.environ.get("TOKMAP_READ") or "auto")
    store.read_mode = choice(name, read, ("auto", "map", "ranges"))
    data = store.read(MANIFEST)
    if data is None:
        raise TokMapError(f"{store.place}: {_explain_absence(store)}")
    return Opened(store, parse_manifest(data, f"{store.place}/{MANIFEST}"), xxh3_128_hexdigest(data))


def _explain_absence(store: Store) -> str:
    from tokmap.inputs.token_formats import recognise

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


def find_damage(cache: Opened) -> list[str]:
    """One message for each file that is missing or is not what the manifest says."""

    def check(entry: FileEntry) -> str | None:
        try:
            with cache.store.open(entry) as (file, size):
                check_file(file, size, entry, f"{cache.store.place}/{entry.name}")
        except TokMapError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return [fault for fault in pool.map(check, cache.manifest.distinct_files()) if fault]


def require_intact(files: Iterable[tuple[Store, FileEntry]]) -> None:
    """Check every byte of files that are about to be read as a whole."""
    for store, entry in files:
        if store.is_ranged(entry):
            with store.open(entry) as (stream, size):
                check_file(stream, size, entry, f"{store.place}/{entry.name}")
            continue
        path = store.local(entry)
        with os_errors(path), path.open("rb") as file:
            check_file(file, path.stat().st_size, entry, f"{store.place}/{entry.name}")
