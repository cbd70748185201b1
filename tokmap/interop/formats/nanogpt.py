"""nanoGPT's `meta.pkl`: the size of the vocabulary, and for a character-level model its characters."""

import json
import pickle
from pathlib import Path

import tokenizers

from tokmap.encoders.huggingface import JsonTokenizer
from tokmap.errors import TokMapError
from tokmap.interop.convert_job import ConvertJob, damaged
from tokmap.interop.export_job import ExportJob
from tokmap.interop.formats.unpickling import load_plain

META = "meta.pkl"
_ASSUMED = range(50257, 50304 + 1)  # GPT-2's vocabulary, up to the size that nanoGPT rounds it to


def read_meta(path: Path, job: ConvertJob) -> None:
    meta = load_plain(path)
    meta = meta if isinstance(meta, dict) else {}
    vocab_size, itos = meta.get("vocab_size"), meta.get("itos")
    if type(vocab_size) is not int or not 0 < vocab_size <= 2**32:
        raise damaged(path, "holds no vocab_size, as nanoGPT's meta.pkl does")
    job.declare(vocab_size=vocab_size)
    itos = dict(enumerate(itos)) if isinstance(itos, list) else itos
    if not isinstance(itos, dict):
        return
    ids = {text: at for at, text in itos.items() if type(at) is int and 0 <= at < vocab_size and _is_character(text)}
    if len(ids) != vocab_size:
        job.notes.append(f"{path.name} is not a table of single characters, so it is not kept as a tokenizer")
        return
    # The unknown token is in no such vocabulary, so encoding a new character fails instead of dropping it.
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [], unk_token="<unknown character>"))
    backend.decoder = tokenizers.decoders.Fuse()
    characters = JsonTokenizer(backend, "characters", parse_special=False)
    if job.characters and job.characters.vocabulary() != characters.vocabulary():
        raise TokMapError(f"{path}: has other characters than the {path.name} before it. Convert the folders apart.")
    job.characters = characters


def write_meta(job: ExportJob) -> None:
    """Only for characters: nanoGPT's sampler takes any `meta.pkl` for a table of them."""
    vocab_size = job.tokenizer["vocab_size"]
    stoi = _characters(job.tokenizer_json)
    if len(stoi) == vocab_size:
        itos = dict(sorted((at, text) for text, at in stoi.items()))
        with job.create(META) as file:
            pickle.dump({"vocab_size": vocab_size, "itos": itos, "stoi": stoi}, file, protocol=4)
    elif vocab_size not in _ASSUMED:
        job.notes.append(
            f"there is no {META}, so nanoGPT would assume GPT-2's vocabulary; give it vocab_size={vocab_size}"
        )
    if job.dtype.name != "uint16":
        job.notes.append(f"nanoGPT reads uint16, and these files need np.{job.dtype.name} in its get_batch")


def _characters(tokenizer_json: bytes | None) -> dict[str, int]:
    """The vocabulary of a tokenizer that does nothing but look up each character."""
    spec = json.loads(tokenizer_json or "{}")
    model = spec.get("model", {})
    is_plain = model.get("type") == "BPE" and not (spec.get("normalizer") or spec.get("pre_tokenizer"))
    return model["vocab"] if is_plain and all(map(_is_character, model["vocab"])) else {}


def _is_character(text: object) -> bool:
    return isinstance(text, str) and len(text) == 1 and not "\ud800" <= text <= "\udfff"
