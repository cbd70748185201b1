"""Fields of rows and tables: finding one by the name that the user gave, and reading one as a loss mask."""

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from tokmap.arrays import IGNORE
from tokmap.errors import TokMapError

ABSENT = object()


def look_up(row: Mapping[Any, Any], field: str) -> Any:
    """A row's field, in any letter case. A dot reaches into a nested one. `ABSENT` if there is none.

    Raises `LookupError` if two fields could be meant.
    """
    if field in row:
        return row[field]
    folded = field.casefold()
    alike = [key for key in row if isinstance(key, str) and key.strip().casefold() == folded]
    if len(alike) > 1:
        raise LookupError(f"both {alike[0]!r} and {alike[1]!r} could be the field {field!r}")
    if alike:
        return row[alike[0]]
    dot = field.find(".")
    while dot >= 0:
        nested = look_up(row, field[:dot])
        if isinstance(nested, dict | Mapping) and (value := look_up(nested, field[dot + 1 :])) is not ABSENT:
            return value
        dot = field.find(".", dot + 1)
    return ABSENT


def name_among(names: Iterable[str], field: str, place: object) -> str | None:
    """The name that `field` stands for, as `look_up` would find it. None if there is none."""
    try:
        found = look_up({name: name for name in names}, field)
    except LookupError as error:
        raise TokMapError(f"{place}: {error}. Name it exactly.") from None
    return None if found is ABSENT else str(found)


def names_in(row: Mapping[Any, Any]) -> list[str]:
    """The names of a row's fields and of those one level down, such as `meta.lang`, for a message."""
    names = []
    for name, value in row.items():
        names += [str(name), *(f"{name}.{inner}" for inner in (value if isinstance(value, Mapping) else ()))]
    return names


class Column(dict[str, "Column"]):
    """An Arrow column, or a field of a struct, with the fields inside it. It is looked up in as a row is."""

    def __init__(self, fields: Iterable[Any], path: tuple[str, ...] = (), type: Any = None) -> None:
        """`Column(schema)` stands for the whole table, and holds its columns."""
        import pyarrow

        self.path, self.type = path, type
        for field in fields:
            inner = field.type if pyarrow.types.is_struct(field.type) else ()
            self[field.name] = Column(inner, (*path, field.name), field.type)

    def find(self, name: str) -> "Column | None":
        found = look_up(self, name)
        return None if found is ABSENT else found

    def values_in(self, table: Any) -> Any:
        """This column's values in a table. They are null wherever a struct around them is."""
        import pyarrow.compute

        values = table.column(self.path[0])
        return pyarrow.compute.struct_field(values, list(self.path[1:])) if self.path[1:] else values


def no_field(place: str, wanted: Iterable[str], found: list[str], remedy: str = "") -> TokMapError:
    likely = [name for name in found if name.lower() in ("content", "body", "code", "document", "article")]
    remedy = remedy or f"Pass --field {likely[0] if likely else 'NAME'} (field= in Python)."
    names = " or ".join(f'"{name}"' for name in wanted)
    return TokMapError(f"{place}: no field {names} (found: {', '.join(found[:60]):.1000}). {remedy}")


def trained_tokens(
    values: NDArray[Any], ids: NDArray[Any], are_labels: bool | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A field with a value for each id, as a loss mask: which tokens are trained, and which values make no sense.

    A label is the id itself or -100, and any other mask holds 1 or 0. With `are_labels=None`, the values decide.
    """
    is_flag = (values == 0) | (values == 1)
    if are_labels is False or (are_labels is None and is_flag.all()):
        return values != 0, ~is_flag
    trained = values != IGNORE
    wrong = trained & (values != ids)
    # If it may be either, a value that suits neither is the one to name.
    return trained, wrong & ~is_flag if are_labels is None and (wrong & ~is_flag).any() else wrong
