"""The one way a cache changes: lock, put files, replace the manifest, remove what it no longer names."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tokmap.arguments import PathLike
from tokmap.errors import TokMapError, warn
from tokmap.format.file_names import is_own
from tokmap.format.manifest import Manifest
from tokmap.storage.base import LOCK, MANIFEST, UNFINISHED, Store
from tokmap.storage.opening import open_store


class Transaction:
    """A cache that is held for writing. It ends in one `commit`, or else is rolled back."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.committed = False
        self.keep_work = False  # a build sets this: its files outlive a failure, to be resumed from
        self.found = store.names()  # what the folder held once it was locked

    def refuse_existing(self, remedy: str) -> None:
        if MANIFEST in self.found:
            raise TokMapError(f"{self.store.place}: already holds a cache. {remedy}")
        self.refuse_unfinished()

    def refuse_unfinished(self) -> None:
        if UNFINISHED in self.found:
            raise TokMapError(
                f"{self.store.place}: holds an unfinished build, which this would discard. "
                f"Run that build again to finish it, or delete {UNFINISHED} to give it up."
            )

    def commit(self, manifest: Manifest) -> None:
        # Listed before the commit: where there is no lock, what appears later is the next writer's.
        sizes = self.store.sizes()
        for entry in manifest.files():
            if sizes.get(entry.name) != entry.size:
                raise TokMapError(
                    f"{self.store.place}/{entry.name}: missing or cut short, so nothing was committed. Another "
                    "writer may have replaced the cache meanwhile; if none did, run `tokmap verify` on it."
                )
        self._check_column_types(manifest)
        self.store.commit(manifest.pack())
        self.committed = True
        try:
            self.sweep(set(sizes), manifest)
        except TokMapError as error:
            warn(f"The cache is complete, but old files remain in it. {error}")

    def _check_column_types(self, manifest: Manifest) -> None:
        typed = {pair for shard in manifest.shards() if shard.columns for pair in shard.columns.types.items()}
        if len(typed) > len(dict(typed)):
            from tokmap.storage.columns import stored_schema

            stored_schema(self.store, manifest.shards())

    def sweep(self, names: set[str], manifest: Manifest | None) -> None:
        for name in litter(names, manifest):
            self.store.remove(name)

    def roll_back(self) -> None:
        # The manifest is read again, because a commit can fail after its rename.
        with suppress(TokMapError):
            self.sweep(self.store.added, self.store.manifest())


def litter(names: set[str], manifest: Manifest | None) -> list[str]:
    """tokmap's own files that the manifest does not name, in the order in which to remove them."""
    needed = {MANIFEST, LOCK, *(entry.name for entry in (manifest.files() if manifest else ()))}
    return sorted(filter(is_own, names - needed), key=lambda name: (name == UNFINISHED, name))


@contextmanager
def transaction(path: PathLike) -> Iterator[Transaction]:
    """Hold a cache for writing. Unless `commit` is called, it is left as it was."""
    store = open_store(path)
    _refuse_other_files(store)
    with store.lock():
        held = Transaction(store)
        try:
            yield held
        finally:
            if not held.committed and not held.keep_work:
                held.roll_back()


def _refuse_other_files(store: Store) -> None:
    names = store.names()
    others = sorted(name for name in names if not is_own(name) and not name.startswith((".", "lost+found")))
    if others and not names & {MANIFEST, UNFINISHED}:
        shown = ", ".join(others[:3]) + (", ..." if len(others) > 3 else "")
        raise TokMapError(
            f"{store.place}: holds other files ({shown}) and is not a tokmap cache. Nothing was touched. "
            "Choose a new or empty folder."
        )
