"""Which split the name of a file or folder speaks of."""

import re
from collections.abc import Mapping

from tokmap.notes import Note, abbreviated
from tokmap.remote.address import Address

# Each word, its split, and how far it can be trusted. A "sure" word means that split wherever it stands. A "usual" one
# is what tools call their files, but it is in the names of all sorts of folders too. A "rare" one may as well be a part
# of a corpus's name, so `convert` leaves it in that name.
_WORDS = {
    "train": ("train", "usual"),
    "training": ("train", "rare"),
    "test": ("test", "usual"),
    "testing": ("test", "rare"),
    "val": ("val", "sure"),
    "valid": ("val", "sure"),
    "validation": ("val", "sure"),
    "eval": ("val", "usual"),
    "dev": ("val", "usual"),
    "heldout": ("val", "rare"),
    "holdout": ("val", "rare"),
}
_SPLITS = {word: split for word, (split, _) in _WORDS.items()}
SPLIT_WORDS = {word: split for word, (split, trust) in _WORDS.items() if trust != "rare"}
SURELY_VAL = {word for word, (_, trust) in _WORDS.items() if trust == "sure"}
HELD_OUT = ("val", "test")


def split_in(name: str) -> str | None:
    """The split that one of the usual words in a name says: `val` for `fineweb_val_000000.bin` and for `eval0.npy`."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def split_of(path: str, relative: str = "") -> str | None:
    """The split that the file at `path` is said to hold: by its name within the dataset, or by the folder above.

    That folder may be anyone's, so it must be called little else than the split.

    >>> split_of("c4/val_small/0.mds"), split_of("d/test/en/0.txt", "test/en/0.txt"), split_of("test_run/0.txt")
    ('val', 'test', None)
    """
    parts, depth = Address.parse(path).parts, relative.count("/") + 1
    for part in reversed(parts[-depth:]):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        if said := [_SPLITS[word.lower()] for word in words if word.lower() in _SPLITS]:
            return said[0]
    folder = "".join(parts[-depth - 1 : -depth]).lower()
    match = re.fullmatch(r"(?:.*[-_.=])?([a-z]+)", re.sub(r"[-_.]?(set|data|split|small|files)$", "", folder))
    return _SPLITS.get(match[1] if match else folder.rstrip("0123456789-_"))


def other_split_notes(said: Mapping[str, str | None], split: str) -> list[Note]:
    """A note for the files that go into `split` though their names say another, if there are any.

    >>> print(*other_split_notes({"train.txt": "train", "test.txt": "test"}, "train"))
    the split 'train' takes files whose names say test (test.txt)
    """
    own = split_of(split) or "train"
    others: dict[str, list[str]] = {}
    for name, word in said.items():
        if word and word != own:
            others.setdefault("validation" if word == "val" else word, []).append(name)
    named = " and ".join(f"{word} ({abbreviated(names)})" for word, names in others.items())
    return [Note("other split", f"the split {split!r} takes files whose names say {named}")] if others else []
