"""From whatever a user gives as `tokenizer` to a `Tokenizer`."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers

from tokmap.encoders.custom import decode_by_vocabulary, from_custom_class, from_custom_components
from tokmap.encoders.huggingface import JsonTokenizer, steps
from tokmap.encoders.tokenizer import Tokenizer
from tokmap.errors import TokMapError, UsageError, os_errors, require

_FORMS = "a tokenizer.json, a transformers folder, a hub name, 'tiktoken:NAME', or a live tokenizer"

Preview = Callable[[bytes, bool], None] | None  # is shown a tokenizer.json, and `parse_special`, before it is loaded


def load_tokenizer(given: object, parse_special: bool = False, preview: Preview = None) -> Tokenizer:
    if isinstance(given, str) and given.startswith("tiktoken:"):
        return _from_tiktoken_name(given.removeprefix("tiktoken:"), parse_special)
    if not isinstance(given, str | os.PathLike):
        return _from_live(given, parse_special)
    path = Path(given).expanduser()
    # A name goes into every shard, and shards hold no paths.
    if path.is_file():
        return _from_file(path, path.name, parse_special, preview)
    if path.is_dir():
        return _from_pretrained(str(path), path.resolve().name, parse_special, preview, _in_folder)
    if isinstance(given, str) and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?(?<!\.json)", given):
        return _from_pretrained(given, given, parse_special, preview, _on_hub)
    raise TokMapError(f"{given}: no such file or folder. The tokenizer must be {_FORMS}.")


def load_saved(kind: str, data: bytes, parse_special: bool = False) -> Tokenizer:
    """The tokenizer that a cache keeps."""
    if kind == "tokenizers":
        return JsonTokenizer(tokenizers.Tokenizer.from_buffer(data), "tokenizer.json", parse_special)
    if kind == "tiktoken":
        from tokmap.encoders.openai import TiktokenTokenizer

        return TiktokenTokenizer.from_saved(data, parse_special)
    raise TokMapError(f"The cache keeps a tokenizer of the kind {kind!r}, which cannot be run. Upgrade tokmap.")


def load_decoder(kind: str, data: bytes) -> Callable[[list[int]], str]:
    return decode_by_vocabulary(data) if kind == "vocabulary" else load_saved(kind, data).decode


def _from_tiktoken_name(name: str, parse_special: bool) -> Tokenizer:
    import tiktoken

    try:
        return _from_live(tiktoken.get_encoding(name), parse_special)
    except ValueError as error:
        known = ", ".join(tiktoken.list_encoding_names())
        raise TokMapError(f"tiktoken cannot load an encoding {name!r}. Choose one of: {known}.") from error
    except OSError as error:
        raise TokMapError(
            f"tiktoken could not download {name!r} ({type(error).__name__}). Connect to the internet, or "
            "point TIKTOKEN_CACHE_DIR at a folder that holds it."
        ) from error


def _from_live(live: Any, parse_special: bool) -> Tokenizer:
    if hasattr(live, "_mergeable_ranks"):
        from tokmap.encoders.openai import TiktokenTokenizer

        return TiktokenTokenizer(live, parse_special)
    if isinstance(live, tokenizers.implementations.BaseTokenizer):
        live = live._tokenizer  # noqa: SLF001 (its public `to_str` fails on steps written in Python)
    if isinstance(live, tokenizers.Tokenizer):
        return _from_backend(live, "tokenizers.Tokenizer", parse_special)
    if not hasattr(live, "all_special_ids"):
        raise UsageError(f"tokenizer must be {_FORMS}, not {type(live).__name__}.")

    name = live.name_or_path or type(live).__name__
    name = Path(name).resolve().name if os.path.exists(name) else name
    if type(live).__module__.startswith("transformers.") and hasattr(live, "backend_tokenizer"):
        tokenizer = _from_backend(live.backend_tokenizer, name, parse_special)
    else:
        tokenizer = from_custom_class(live, name, parse_special)
    if live.eos_token is not None:
        tokenizer.declared_eos = live.eos_token_id
    return tokenizer


def _from_backend(live: tokenizers.Tokenizer, name: str, parse_special: bool) -> Tokenizer:
    try:
        text = live.to_str()
    except Exception:  # the library raises nothing narrower for a step that it cannot save
        return from_custom_components(live, name, parse_special)
    return JsonTokenizer(tokenizers.Tokenizer.from_str(text), name, parse_special)


def _from_file(path: Path, name: str, parse_special: bool, preview: Preview) -> JsonTokenizer:
    with os_errors(path):
        data = path.read_bytes()
    if preview:
        preview(data, parse_special)
    try:
        backend = tokenizers.Tokenizer.from_str(data.decode("utf-8-sig"))
    except Exception as error:
        raise TokMapError(f"{path}: not a tokenizer.json ({error}). Give {_FORMS}.") from error
    return JsonTokenizer(backend, name, parse_special)


def _from_pretrained(
    place: str, name: str, parse_special: bool, preview: Preview, find: Callable[[str, str], Path | None]
) -> Tokenizer:
    """Reads the files that transformers saves, without the seconds it takes to import transformers."""
    config = _read_config(find(place, "tokenizer_config.json"))
    if "auto_map" in config:
        raise TokMapError(
            f"{place}: this tokenizer comes with code of its own, which tokmap does not run unasked. Load it "
            "with AutoTokenizer.from_pretrained(..., trust_remote_code=True) and pass the object."
        )
    if path := find(place, "tokenizer.json"):
        tokenizer = _from_file(path, name, parse_special, preview)
        if "eos_token" not in config:
            config = _read_config(find(place, "special_tokens_map.json")) | config
        if _agrees(tokenizer, config):
            tokenizer.declared_eos = tokenizer.specials.get(_content(config.get("eos_token")), tokenizer.declared_eos)
            return tokenizer
    # Only transformers knows what it makes of such a folder.
    transformers = require("transformers", "transformers")
    try:
        return _from_live(transformers.AutoTokenizer.from_pretrained(place), parse_special)
    except (OSError, ValueError, ImportError) as error:
        raise TokMapError(f"{place}: holds no tokenizer that loads ({error}). Give {_FORMS}.") from error


def _agrees(tokenizer: JsonTokenizer, config: dict[str, Any]) -> bool:
    """Whether the config asks for nothing that `tokenizer.json` does not do already."""
    separators = [_content(config[key]) for key in ("bos_token", "eos_token", "pad_token") if config.get(key)]
    added = config.get("added_tokens_decoder", {})
    byte_levels = [step for step in steps(tokenizer.spec()["pre_tokenizer"]) if step["type"] == "ByteLevel"]
    return (
        all(token in tokenizer.specials for token in separators)
        and all(tokenizer.token_id(_content(token)) == int(index) for index, token in added.items())
        and all(config.get("add_prefix_space") in (None, step["add_prefix_space"]) for step in byte_levels)
        and (bool(tokenizer.first) or not config.get("add_bos_token"))
    )


def _content(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def _read_config(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (OSError, ValueError, TypeError) as error:
        raise TokMapError(f"{path}: cannot be read ({error}). Save the tokenizer again.") from error


def _in_folder(folder: str, file: str) -> Path | None:
    path = Path(folder, file)
    return path if path.is_file() else None


def _on_hub(name: str, file: str) -> Path | None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(name, file))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the hub client and its HTTP library each have their own
        if file != "tokenizer.json" and isinstance(try_to_load_from_cache(name, "tokenizer.json"), str):
            known = try_to_load_from_cache(name, file)
            if known is not None or file == "special_tokens_map.json":  # offline, and known not to exist
                return None
        raise TokMapError(
            f"{name}: is no file or folder here, and the Hugging Face hub did not give its {file} "
            f"({type(error).__name__}). Check the name, the network and, for a gated model, `hf auth login`."
        ) from error
