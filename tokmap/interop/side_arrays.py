"""Files that hold a value for each token of another file: loss masks, such as OLMo-core's, and attention masks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tokmap.arrays import Documents
from tokmap.errors import TokMapError
from tokmap.inputs.side_files import is_side_array
from tokmap.inputs.token_formats import NPY_MAGIC
from tokmap.inputs.walk import walk
from tokmap.interop.convert_job import ConvertJob, Folder, Part, located, mapped
from tokmap.interop.fields import Beside, is_loss_mask, marked
from tokmap.interop.formats.npy import map_array
from tokmap.interop.streams import Streams
from tokmap.notes import abbreviated

# The words by which the name of a mask differs from that of its tokens.
_ROLES = {"attention", "mask", "masks", "label", "labels", "loss", "input", "token", "tokens", "ids", "ds"}


def masks_at(place: str, src: Path) -> list[Path]:
    """Those of a file, a folder or a glob. It is looked for beside the tokens, then from the working folder."""
    root = next((each for each in (src, *src.parents) if each.is_dir()), src)
    for pattern in (root / Path(place).expanduser(), place, *([root / "**" / place] if src.is_dir() else [])):
        if files := [located(Path(file.path)) for file in walk(str(pattern)).files if not file.is_hidden]:
            return [file for file in files if _is_mask_file(file)] or files
    return []


def masks_called(word: str, folders: list[Folder]) -> list[Path]:
    files = (file for folder in folders for file in folder.path.iterdir())
    return [located(file) for file in files if word in file.name and _is_mask_file(file)]


def attach_side_arrays(streams: Streams, masks: list[Path], job: ConvertJob) -> None:
    """Give each part its file among `masks`, and take out the padding that an array beside it marks."""
    parts = [part for stream in streams.values() for part in stream]
    beside = [file for folder in dict.fromkeys(part.path.parent for part in parts) for file in sorted(folder.iterdir())]
    attention_files = [file for file in beside if "attention_mask" in file.name and file.suffix == ".npy"]
    if not masks and job.mask is None and (unused := [file.name for file in beside if _is_mask_file(file)]):
        job.notes.append(
            f"every token will be trained on; if these are loss masks, name them with mask= (--mask): "
            f"{abbreviated(unused)}"
        )
    paired, attended = _paired(parts, masks), _paired(parts, attention_files)
    if len(masks) == len(parts) == 1:
        paired = {parts[0].path: masks[0]}
    for (split, source), stream in streams.items():
        if lacking := [part.path for part in stream if masks and part.path not in paired]:
            if len(lacking) < len(stream) or not paired:
                raise TokMapError(
                    f"{lacking[0]}: has no mask among {abbreviated([mask.name for mask in masks])}. A mask's name is "
                    "that of its tokens but for words such as 'mask' and 'labels'. Rename it, or convert one file."
                )
            job.notes.append(f"{split}/{source} has no mask file, so all its tokens are trained on")
        stream[:] = [_with(part, paired.get(part.path), attended.get(part.path), job) for part in stream]
    job.accounted_for |= {file for file in beside if located(file) in masks}


def _is_mask_file(file: Path) -> bool:
    is_array = file.suffix in (".npy", ".bin") and is_side_array(file.name)
    return file.suffix == ".loss" or (is_array and is_loss_mask(file.name))


def _paired(parts: list[Part], files: list[Path]) -> dict[Path, Path]:
    """By name. Of several with one name, that in the tokens' own folder, or else in one that is called the same."""
    by_name: dict[tuple[str, ...], list[Path]] = {}
    for file in files:
        by_name.setdefault(_shared_name(file), []).append(file)
    pairs = {}
    for path in (part.path for part in parts):
        named = by_name.get(_shared_name(path), [])
        own = [file for file in named if located(file).parent == located(path).parent]
        if len(named := own or [file for file in named if file.parent.name == path.parent.name] or named) == 1:
            pairs[path] = named[0]
    claims = [*pairs.values()]
    shared = {file for file in claims if claims.count(file) > 1} if len(set(claims)) < len(claims) else set()
    return {path: file for path, file in pairs.items() if file not in shared or file.parent.samefile(path.parent)}


def _shared_name(path: Path) -> tuple[str, ...]:
    return tuple(word for word in re.findall(r"[^\W\d_]+|\d+", path.stem.lower()) if word not in _ROLES)


def _with(part: Part, mask: Path | None, attention: Path | None, job: ConvertJob) -> Part:
    original, padding = part, None
    if attention and part.row_length:
        job.accounted_for.add(attention)
        padding = _values(attention)
        if padding.values.all():
            padding = None
        else:  # without its padding, each row is a document
            part = replace(part, exact=True, row_length=None)
    if mask or padding:
        part = replace(part, read=partial(_marked, original, _values(mask) if mask else None, padding, job.notes))
    return part


def _marked(part: Part, mask: Beside | None, attention: Beside | None, notes: list[str]) -> Iterator[Documents]:
    return marked(part.read(), part.path, mask, attention, notes)


def _values(path: Path) -> Beside:
    """An array of numpy's, or a byte for each token."""
    data = mapped(path)
    return Beside(path.name, map_array(path).reshape(-1) if data[:6].tobytes() == NPY_MAGIC else data)
