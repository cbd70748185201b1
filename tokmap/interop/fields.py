"""What lies beside the ids in a row: padding marks, a loss mask, and fields to keep."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tokmap.arrays import Documents, edges
from tokmap.errors import TokMapError
from tokmap.inputs.fields import name_among, trained_tokens
from tokmap.interop.convert_job import ConvertJob

Values = NDArray[Any]

_LOSS_MASK = re.compile(r"(?!.*(attention|attn|special_tokens|pad))(.*[-_.])?(labels|masks?|loss)([-_.].*)?")


class Fields(NamedTuple):
    """The names of the fields that hold a row's ids, and any masks beside them."""

    ids: str
    mask: str | None
    attention: str | None  # 0 where a token is padding


class Beside(NamedTuple):
    """A value for each token, and what to call them in a message."""

    name: str
    values: Values


def choose_fields(
    place: object,
    job: ConvertJob,
    names: list[str],
    likely: list[str],
    used: Sequence[str] = (),
    flags: Sequence[str] = (),
) -> Fields:
    """The ids are the user's field; else one with a customary name; else the only `likely` one.

    The format reads the `used` fields for purposes of its own. `flags` may hold masks, but not ids.
    """
    found = f"(found: {', '.join(names)})"
    field, mask = (name and name_among(names, name, place) for name in (job.field, job.mask))
    if job.field is None:
        others = [name for name in likely if name not in (mask, "attention_mask")]
        choices = [name for name in ("input_ids", "tokens") if name in names][:1] or others
    else:
        choices = [field] if field else []
    if len(choices) != 1:
        cause = "cannot tell which field holds the ids" if job.field is None else f"no field {job.field!r}"
        raise TokMapError(f"{place}: {cause} {found}. Name it with field= (--field).")
    if job.mask is not None and not mask:
        raise TokMapError(f"{place}: no field {job.mask!r} {found}. Name the loss mask's field with mask= (--mask).")
    (ids,) = choices
    attention = ids.replace("input_ids", "attention_mask") if "input_ids" in ids else "attention_mask"
    is_theirs = attention in (*likely, *flags) and attention != ids and ("input_ids" in ids or "input_ids" not in names)
    fields = Fields(ids, mask, attention if is_theirs else None)

    if unused := [name for name in names if name not in (*fields, *used)]:
        job.notes.append(f"ids come from the field {ids!r}; not converted: {', '.join(unused)}")
    if job.mask is None and (masks := [name for name in unused if name in (*likely, *flags) and is_loss_mask(name)]):
        job.notes.append(
            f"every token will be trained on; if {masks[0]!r} is a loss mask, keep it with mask={masks[0]!r} (--mask)"
        )
    return fields


def is_loss_mask(name: str) -> bool:
    return _LOSS_MASK.fullmatch(name.lower()) is not None


def marked(
    chunks: Iterator[Documents],
    place: object,
    mask: Beside | None,
    attention: Beside | None,
    notes: list[str],
    first_row: int = 0,
) -> Iterator[Documents]:
    """The chunks with their loss mask and without their padding. The values run on from one chunk to the next."""
    given = [each for each in (mask, attention) if each]
    position, rows = 0, first_row
    for chunk in chunks:
        span = slice(position, position + len(chunk.ids))
        position = span.stop
        if any(len(each.values) < position for each in given):
            continue  # only to count the tokens
        is_text = attention.values[span] != 0 if attention else None
        if mask:
            trained, wrong = trained_tokens(mask.values[span], chunk.ids, mask.name == "labels" or None)
            if (wrong := wrong if is_text is None else wrong & is_text).any():
                at = int(wrong.argmax())
                row = rows + int(chunk.starts.searchsorted(at, "right"))
                where = f"row {row:,}" if row else f"token {span.start + at:,}"
                raise TokMapError(
                    f"{place}, {where}: {mask.name!r} has {mask.values[span][at]} where the id is {chunk.ids[at]}. "
                    "A label must be -100 or the id itself, not shifted, and any other mask must be 0 or 1. "
                    "Name another with mask= (--mask), or leave it out."
                )
            chunk = Documents(chunk.ids, chunk.edges, trained, chunk.columns)
        if attention and is_text is not None and not is_text.all():
            if (note := "padding was left out: the tokens whose attention mask is 0") not in notes:
                notes.append(note)
            kept = None if chunk.mask is None else chunk.mask[is_text]
            chunk = Documents(chunk.ids[is_text], edges(is_text)[chunk.edges], kept, chunk.columns)
        rows += len(chunk)
        yield chunk
    for each in given:
        if len(each.values) != position:
            raise TokMapError(
                f"{place}: has {position:,} tokens, but {each.name!r} has {len(each.values):,} values. "
                "Check that the two belong together, and that both are complete."
            )


def check_lengths(place: object, name: str, lengths: Values, expected: Values, first_row: int) -> None:
    """A field with a value for each token must be as long as the ids in every row."""
    if (differs := lengths != expected).any():
        at = int(differs.argmax())
        raise TokMapError(
            f"{place}, row {first_row + at + 1:,}: has {expected[at]:,} ids, but {lengths[at]:,} values in {name!r}. "
            "Fix the row, or remove the field."
        )
