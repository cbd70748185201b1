"""Checking every byte of a cache."""

from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

from tokmap.errors import TokMapError
from tokmap.format.manifest import FileEntry
from tokmap.format.opening import Opened
from tokmap.format.shard import check_file


def find_damage(cache: Opened) -> list[str]:
    """One message for each file that is missing or is not what the manifest says."""

    def check(entry: FileEntry) -> str | None:
        try:
            with cache.store.open(entry) as (file, size):
                check_file(file, size, entry, f"{cache.store.place}/{entry.name}")
        except TokMapError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(min(cpu_count() or 1, 8)) as pool:
        return [fault for fault in pool.map(check, dict.fromkeys(cache.manifest.files())) if fault]
