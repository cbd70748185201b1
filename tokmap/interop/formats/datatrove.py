"""datatrove: bare ids in a `.ds`, each document's end in a `.ds.index`, and three lines of `.ds.metadata`."""

import re
from pathlib import Path

import numpy as np

from tokmap.arrays import Int64s
from tokmap.encoders.spec import read_spec, token_ids
from tokmap.errors import TokMapError
from tokmap.interop.convert_job import ConvertJob, Dtype, Folder, Part, check_size, damaged, mapped, rises
from tokmap.interop.export_job import ExportJob
from tokmap.interop.formats.bin import headerless_part, settle_dtype

TOKENIZER_FOLDER = "tokenizer"
_NO_NAME = "Unknown Tokenizer"
_METADATA = re.compile(r"(?P<name>.*)\|(?P<width>[24])\r?\n(?P<tokens>[0-9]{1,18})(\r?\n.*)?\s*")


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    return [_part(each, job) for each in folder.files]


def write(job: ExportJob) -> None:
    name = re.sub(r"[\r\n]", " ", _loadable_name(job))
    for split in job.splits:
        # datatrove reads every .ds of a folder, so each split has its own.
        path, count = f"{split.stem}/00000.ds", split.tokens.num_tokens
        with job.create(path) as file:
            split.write_ids(file, job.dtype)
        with job.create(f"{path}.index") as file:
            for bounds in split.document_edges():
                file.write(bounds[1:].astype("<u8").data)
        with job.create(f"{path}.metadata") as file:
            file.write(f"{name}|{job.dtype.itemsize}\n{count}\n{_rounded(count)}".encode())


def _loadable_name(job: ExportJob) -> str:
    """nanotron passes it to `AutoTokenizer.from_pretrained`. A cache knows a local tokenizer only by its last name."""
    name = str(job.tokenizer["tokenizer"] or _NO_NAME)
    is_gpt2 = re.fullmatch(r"(distil)?gpt2(-medium|-large|-xl)?", name) and job.tokenizer["vocab_size"] == 50257
    if is_gpt2 or "/" in name:
        return name
    if job.tokenizer_json is None:
        job.notes.append(
            f"nanotron loads the tokenizer named in the first line of .ds.metadata, and that is {name!r}; "
            "if transformers does not know it, put a hub name or a folder there"
        )
        return name
    spec = read_spec(job.tokenizer_json)
    spellings = {at: token for token, at in token_ids(spec["model"]).items()}
    spellings |= {token["id"]: token["content"] for token in spec["added_tokens"]}
    separators = {role: job.tokenizer[f"{role}_id"] for role in ("bos", "eos")}
    tokens = {f"{role}_token": spellings.get(at) for role, at in separators.items() if at is not None}
    job.write_json(f"{TOKENIZER_FOLDER}/tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"} | tokens)
    with job.create(f"{TOKENIZER_FOLDER}/tokenizer.json") as file:
        file.write(job.tokenizer_json)
    folder = job.destination / TOKENIZER_FOLDER
    job.notes.append(f"the tokenizer is in {folder}, which .ds.metadata names for nanotron; edit that if you move it")
    return str(folder)


def _rounded(count: int) -> str:
    """The line for people: `791 T`, `2.2 kT`."""
    thousands = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**thousands:.3g} {('', 'k', 'M', 'G', 'T')[thousands]}T"


def _part(path: Path, job: ConvertJob) -> Part:
    size = len(mapped(path))
    index, metadata = Path(f"{path}.index"), Path(f"{path}.metadata")
    bounds = _document_edges(index) if index.is_file() else None
    if metadata.is_file():
        dtype = _read_metadata(metadata, path, size, job)
    elif bounds is not None:
        dtype = np.dtype("<u4" if size == 4 * int(bounds[-1]) else "<u2")
    else:
        dtype = settle_dtype([path], job)
    if job.dtype is not None and job.dtype != dtype:
        raise TokMapError(f"{path}: its side files say {dtype.name}, not {job.dtype.name}. Leave dtype out.")
    if bounds is not None:
        check_size(path, size, int(bounds[-1]) * dtype.itemsize, index.name)
    return headerless_part(path, dtype, None if bounds is None else bounds[:-1])


def _document_edges(index: Path) -> Int64s:
    data = mapped(index)
    if len(data) % 8:
        raise damaged(index, f"its {len(data):,} bytes are not a whole number of 8-byte offsets")
    bounds: Int64s = np.concatenate([[0], data.view("<i8")])
    if not rises(bounds, 0, bounds[-1]):
        raise damaged(index, "a document ends before it starts")
    return bounds


def _read_metadata(metadata: Path, path: Path, size: int, job: ConvertJob) -> Dtype:
    found = _METADATA.fullmatch(mapped(metadata).tobytes().decode(errors="replace"))
    if not found:
        raise damaged(metadata, "does not begin with the lines `tokenizer|token size` and `token count`")
    check_size(path, size, int(found["tokens"]) * int(found["width"]), metadata.name)
    if not found["name"].startswith(_NO_NAME):
        job.declare(tokenizer=found["name"])
    return np.dtype(f"<u{found['width']}")
