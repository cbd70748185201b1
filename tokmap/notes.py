"""A note: something that the user should know, and that does not stop the work."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

LEFT_OUT = "left out"  # the kind of the note that lists a source's unread files, which a dry run shows in full
_SHOWN = 5  # names in a message


@dataclass(frozen=True)
class Note:
    """A text for people, and a kind for code.

    Code that picks out or drops notes looks at `kind`, never at `text`, so any text can be reworded. A kind is a few
    plain words. If code tests for it, it is a constant, here or in the module that makes the note.

    >>> Note(LEFT_OUT, "left out README.md").about("web")
    Note(kind='left out', text='web: left out README.md')
    """

    kind: str
    text: str

    def __str__(self) -> str:
        return self.text

    def about(self, subject: str) -> "Note":
        """The same note, opening with the source or file that it is about."""
        return Note(self.kind, f"{subject}: {self.text}")


def note_texts(notes: Iterable[Note | str]) -> list[str]:
    """The notes as they are shown and stored: each text once, in order."""
    return list(dict.fromkeys(map(str, notes)))


def abbreviated(names: Sequence[str]) -> str:
    """The first few names and a count of the rest, for a message."""
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN + 1 else ""
    return ", ".join(names[:_SHOWN] if more else names) + more
