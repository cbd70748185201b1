"""What the names of input files say about their splits and sources."""

import re
from pathlib import Path

from tokmap.format.lookalikes import SPLIT_WORDS


def split_in(name: str) -> str | None:
    """`val` for `fineweb_val_000000.bin` and for `eval0.npy`."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def corpus_in(path: Path) -> str:
    """`wiki` for `wiki_train_0003.bin`: the name without its split and its shard number."""
    words = [word for word in re.split(r"[_.-]", path.stem) if not word.isdigit()]
    return printable("_".join(word for word in words if word.lower() not in SPLIT_WORDS)) or "default"


def splits_of(paths: list[Path]) -> list[str]:
    """Files that name no split are training data, unless others are: then they must not leak into it."""
    named = [split_in(path.stem) for path in paths]
    return [
        split or (corpus_in(path) if "train" in named else "train") for path, split in zip(paths, named, strict=True)
    ]


def printable(name: str) -> str:
    """A file's name as a manifest can hold it."""
    return "".join(filter(str.isprintable, name))[:200]
