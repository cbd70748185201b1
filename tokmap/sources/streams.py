"""Rows that come from a hub dataset or from a Python object, with dropped connections retried."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from tokmap.arguments import is_url, redact
from tokmap.errors import TokMapError, require
from tokmap.inputs.fields import look_up
from tokmap.inputs.listing import Request
from tokmap.inputs.select import select
from tokmap.inputs.stamps import stamped
from tokmap.remote import retry
from tokmap.sources.batch import Batch, Origin
from tokmap.sources.collector import Collector
from tokmap.sources.source import ReadOptions, Source
from tokmap.sources.struct_nulls import JsonPlaces, dataset_json_places

_NOTHING = object()


class StreamPart(NamedTuple):
    """Rows that come from no file: one shard of a hub dataset, or all of a Python object."""

    name: str
    rows: Callable[[], Iterable[Any]]
    is_users: bool = False  # then its exceptions are the user's own, and pass through unchanged
    size: int = 0  # not known
    json_places: JsonPlaces | None = None  # unless it is None, the rows come from a `datasets` dataset


def hub_parts(source: Source) -> tuple[list[StreamPart], list[tuple[str, str]]]:
    """A part for each of the dataset's shards, and the name and stamp of each file behind it."""
    datasets = require("datasets", "datasets")
    name = redact(str(source.hub))
    options = {key: getattr(source, key) for key in ("data_dir", "data_files", "revision")}

    def load() -> list[tuple[Any, Any]]:
        path, split = str(source.hub), source.hub_split
        builder = datasets.load_dataset_builder(path, source.config, **options)
        return [(builder, datasets.load_dataset(path, source.config, split=split, streaming=True, **options))]

    builder, dataset = next(_retried(StreamPart(name, load), lambda row: None, first_contact=True))
    # On the hub these are URLs that name the commit, so they change when the data does.
    files = list((builder.config.data_files or {}).get(source.hub_split, ()))
    local = stamped(select([file for file in files if not is_url(file)], Request()).files)
    stamps = [(file.name, file.stamp) for file in local] + [(redact(f), redact(f)) for f in files if is_url(f)]
    count = dataset.num_shards
    part = partial(StreamPart, json_places=dataset_json_places(dataset))
    parts = [part(f"{name}, file {at + 1} of {count}", partial(dataset.shard, count, at)) for at in range(count)]
    return parts, stamps


def read_stream(part: StreamPart, options: ReadOptions) -> Iterator[Batch]:
    collector = Collector(options, Origin(part.name))
    collector.json_places = part.json_places

    def texts(row: Any) -> list[Any]:
        values = [look_up(row, field) for field in options.fields] if isinstance(row, Mapping) else [row]
        return [value for value in values if isinstance(value, str)]

    def batches() -> Iterator[Batch]:
        for number, row in enumerate(_retried(part, texts)):
            if row is None or isinstance(row, str):
                collector.add_text(row, number)
            else:
                collector.add_row(row, number, as_released=None if part.json_places is None else row)
            if collector.is_full():
                yield collector.take()

    return collector.all_of(batches())


def _retried(part: StreamPart, identity: Callable[[Any], object], first_contact: bool = False) -> Iterator[Any]:
    """After a transient error, starts again and passes over the rows that it has already given."""
    given, last = 0, _NOTHING
    can_restart = True

    def rest() -> Iterator[Any]:
        """The rows not yet given. It fetches the first of them, so that each start either fails or gets further."""
        nonlocal can_restart
        origin = part.rows()
        rows, can_restart = iter(origin), not isinstance(origin, Iterator)
        if given and identity(next(islice(rows, given - 1, None), _NOTHING)) != identity(last):
            raise TokMapError(
                f"{part.name}: gave other rows when it was read again after an error, so it cannot be "
                "continued. Make its order repeatable, or save it to files first."
            )
        return chain(list(islice(rows, 1)), rows)

    def may_pass(error: BaseException) -> bool:
        return can_restart and retry.is_transient(error)

    try:
        failure = None
        while True:
            rows = retry.retried(rest, transient=may_pass, first_contact=first_contact, after=failure)()
            try:
                for last in rows:
                    yield last
                    given += 1
                return
            except Exception as error:
                failure = error
    except Exception as error:
        if part.is_users or isinstance(error, TokMapError):
            raise
        said = f"{part.name}: failed after {given:,} rows ({redact(f'{type(error).__name__}: {error}')})"
        if retry.is_transient(error):
            raise retry.RemoteError(
                f"{said}. Check the network and run the build again; it keeps what is finished."
            ) from error
        raise TokMapError(f"{said}. Check its name and options, and your access to it.") from error
