"""Files that several `Source`s of one build reach: which of them reads each, and what the user is told."""

from dataclasses import dataclass, field
from itertools import combinations

from tokmap.sources.listing import unpacked_name
from tokmap.sources.source import ReadOptions
from tokmap.storage.listing import Listing, drop_repeats, shown
from tokmap.storage.naming import some, split_of
from tokmap.storage.walking import Entry


@dataclass
class Claim:
    """The files that one `Source` would read."""

    name: str
    split: str
    budget: int | None
    options: ReadOptions
    listing: Listing
    notes: list[str] = field(default_factory=list)
    refusal: str | None = None

    @property
    def is_held_out(self) -> bool:
        return split_of(self.split) in ("val", "test")

    @property
    def fields(self) -> list[str]:
        return [name.casefold() for name in self.options.fields]


def settle(claims: list[Claim]) -> None:
    held_out = [claim for claim in claims if claim.is_held_out]
    for claim in claims:
        for held in held_out if not claim.is_held_out else ():
            if (claim.fields, claim.options.where) == (held.fields, held.options.where):
                _give_up(claim, held)
    _read_once(claims)
    identities = [{entry.identity for entry in claim.listing.files} for claim in claims] if len(claims) > 1 else []
    for (earlier, these), (later, those) in combinations(zip(claims, identities, strict=False), 2):
        if _share_rows(earlier, later) and (both := these & those):
            names = some([shown(entry) for entry in later.listing.files if entry.identity in both])
            later.notes.append(f"{later.split}/{later.name} and {earlier.split}/{earlier.name} both read {names}")


def _give_up(claim: Claim, held: Claim) -> None:
    """Training does not take a file that is held out, nor a compressed copy of it."""

    def keys(entry: Entry) -> set[str]:
        return {entry.identity, unpacked_name(entry)}

    taken = {key for entry in held.listing.files for key in keys(entry)}
    lost = [entry for entry in claim.listing.files if keys(entry) & taken]
    if claim.budget and lost == claim.listing.files and all(entry.reached_by == "name" for entry in lost):
        return  # so many tokens of just these files were asked for, as in a trial run; a note says that both read them
    claim.listing.leave_out({entry.path: f"given for the split {held.split!r}" for entry in lost})
    if lost and not claim.listing.files:
        claim.refusal = (
            f"{claim.name}: every file of the split {claim.split!r} is also given for {held.split!r} "
            f"({some([*map(shown, lost)])}), which leaves none to train on. Give each split its own files, or hold "
            "out a part of them with val= (--val)."
        )


def _read_once(claims: list[Claim]) -> None:
    """`Source`s that are joined into one stream and read alike are like paths in one list.

    Not so one with a budget, which may never get to the file.
    """
    groups: list[tuple[object, dict[str, set[str]]]] = []
    for claim in claims if len(claims) > 1 else ():
        if claim.budget is None:
            key = claim.name, claim.split, claim.options
            seen = next((seen for other, seen in groups if other == key), None)
            if seen is None:
                groups.append((key, seen := {}))
            drop_repeats(claim.listing, seen)


def _share_rows(one: Claim, other: Claim) -> bool:
    """Surely, if they read the same file. Two different tests may well divide it between them."""
    tests = one.options.where, other.options.where
    return one.fields == other.fields and (tests[0] == tests[1] or None in tests)
