"""Rows that come from a hub dataset or from a Python object, with dropped connections retried."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from tokmap.arguments import is_url, redact
from tokmap.errors import TokMapError, require
from tokmap.sources.batch import BATCH_SIZE, DOCUMENT_COST, Batch
from tokmap.sources.collector import Collector
from tokmap.sources.fields import look_up
from tokmap.sources.listing import find_files
from tokmap.sources.source import ReadOptions, Source

WAITS = (0.5, 1, 2, 4, 8, 16, 32)  # seconds before each retry
_NETWORK_LIBRARIES = ("aiohttp", "botocore", "http", "httpcore", "httpx", "requests", "urllib3")
_NOTHING = object()


class StreamPart(NamedTuple):
    name: str
    rows: Callable[[], Iterable[Any]]
    is_users: bool = False  # then its exceptions are the user's own, and pass through unchanged
    size: int = 0  # not known


def hub_parts(source: Source) -> tuple[list[StreamPart], list[tuple[str, str]]]:
    """A part for each of the dataset's shards, and the name and stamp of each file behind it."""
    datasets = require("datasets", "datasets")
    name = redact(str(source.hub))
    options = {key: getattr(source, key) for key in ("data_dir", "data_files", "revision")}

    def load() -> list[tuple[Any, Any]]:
        path, split = str(source.hub), source.hub_split
        builder = datasets.load_dataset_builder(path, source.config, **options)
        return [(builder, datasets.load_dataset(path, source.config, split=split, streaming=True, **options))]

    builder, dataset = next(_retried(StreamPart(name, load), lambda row: None, WAITS[:2]))
    # On the hub these are URLs that name the commit, so they change when the data does.
    files = list((builder.config.data_files or {}).get(source.hub_split, ()))
    local = find_files([file for file in files if not is_url(file)], any_kind=True).files
    stamps = [(file.name, file.stamp) for file in local] + [(redact(f), redact(f)) for f in files if is_url(f)]
    count = dataset.num_shards
    parts = [StreamPart(f"{name}, file {at + 1} of {count}", partial(dataset.shard, count, at)) for at in range(count)]
    return parts, stamps


def read_stream(part: StreamPart, options: ReadOptions) -> Iterator[Batch]:
    collector = Collector(options, lambda number: f"{part.name}, row {number + 1}")

    def texts(row: Any) -> list[Any]:
        values = [look_up(row, field) for field in options.fields] if isinstance(row, Mapping) else [row]
        return [value for value in values if isinstance(value, str)]

    size = 0
    try:
        for number, row in enumerate(_retried(part, texts, WAITS)):
            if row is None or isinstance(row, str):
                collector.add_text(row, number)
            else:
                collector.add_row(row, number)
            size += sum(map(len, texts(row))) + DOCUMENT_COST
            if size >= BATCH_SIZE // 2:
                yield collector.take()
                size = 0
    except Exception:
        yield collector.take()  # the rows before the fault
        raise
    yield collector.take()
    collector.check_fields()


def _retried(part: StreamPart, identity: Callable[[Any], object], waits: tuple[float, ...]) -> Iterator[Any]:
    """After a transient error, starts again and passes over the rows that it has already given."""
    given, last, failures = 0, _NOTHING, 0
    while True:
        origin: Any = None
        try:
            origin = part.rows()
            rows = iter(origin)
            if given and identity(next(islice(rows, given - 1, None), _NOTHING)) != identity(last):
                raise TokMapError(
                    f"{part.name}: gave other rows when it was read again after an error, so it cannot be "
                    "continued. Make its order repeatable, or save it to files first."
                )
            for last in rows:
                yield last
                given, failures = given + 1, 0
            return
        except TokMapError:
            raise
        except Exception as error:
            if _is_transient(error) and not isinstance(origin, Iterator) and failures < len(waits):
                time.sleep(waits[failures])
                failures += 1
            elif part.is_users:
                raise
            else:
                remedy = "Check its name and options, and your access to it"
                if _is_transient(error):
                    remedy = "Check the network and run the build again; it keeps what is finished"
                raise TokMapError(
                    f"{part.name}: failed after {given:,} rows ({type(error).__name__}: {error}). {remedy}."
                ) from error


def _is_transient(error: Exception) -> bool:
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        return status in (408, 429) or status >= 500
    libraries = {kind.__module__.partition(".")[0].rstrip("0123456789") for kind in type(error).__mro__}
    return isinstance(error, ConnectionError | TimeoutError) or any(
        name.rstrip("0123456789") in libraries for name in _NETWORK_LIBRARIES
    )
