"""A folder that transformers saved, here or on the hub, read without the seconds it takes to import transformers.

`tokenizer.json` decides how text is split. The config only adds tokens, BOS and EOS, and may set `add_prefix_space`.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokmap.encoders.huggingface import JsonTokenizer
from tokmap.encoders.live import FORMS, from_live
from tokmap.encoders.spec import Step, numbered, read_spec, separators, steps, token_ids
from tokmap.encoders.tokenizer import Spec, Tokenizer
from tokmap.errors import TokMapError, os_errors, require
from tokmap.remote.hub import hub_file
from tokmap.remote.retry import retried

Config = dict[str, Any]

_NAMED = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]  # in transformers' order
_MAKERS_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "tekken.json", "qwen.tiktoken")
_MAIN_FILES = ("tokenizer.json", "tokenizer_config.json")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class Pretrained:
    """A folder or a hub repository that holds a tokenizer's files, as transformers saves them."""

    place: str
    name: str
    on_hub: bool

    def tokenizer(self, parse_special: bool) -> Tokenizer:
        config = self._read_config("tokenizer_config.json")
        if "auto_map" in config:
            raise TokMapError(
                f"{self.place}: this tokenizer comes with code of its own, which tokmap does not run unasked. Load it "
                "with AutoTokenizer.from_pretrained(..., trust_remote_code=True) and pass the object."
            )
        path = self._find("tokenizer.json")
        if path is None:
            return self._without_json(parse_special)
        if "eos_token" not in config:
            config = self._read_config("special_tokens_map.json") | config
        try:
            with os_errors(path):
                spec = read_spec(path.read_bytes())
        except ValueError as error:
            raise TokMapError(f"{path}: not a tokenizer.json ({error}). Give {FORMS}.") from error
        try:
            configured: Spec = spec | {"added_tokens": _with_config_tokens(spec, config)} | _prefix_space(spec, config)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise TokMapError(f"{self.place}: its config lists tokens wrongly ({error}). Save it again.") from error
        tokenizer = self._with_separators(configured, config, parse_special)
        tokenizer.named_tokens = _named_tokens(config)
        tokenizer.find_templates = partial(self._templates, config)
        splitting = list(steps(configured["pre_tokenizer"]))
        if configured["pre_tokenizer"] != spec["pre_tokenizer"] and len(splitting) > 1:
            note = f"{self.name}: its config changes add_prefix_space, which here applies to every piece of the text"
            tokenizer.notes = [*tokenizer.notes, note]
        if not _agrees(spec, config):
            tokenizer.earlier = [partial(self._by_transformers, parse_special)]
        elif configured != spec:
            tokenizer.earlier = [partial(self._with_separators, spec, config, parse_special)]
        return tokenizer

    def _with_separators(self, spec: Spec, config: Config, parse_special: bool) -> Tokenizer:
        tokenizer, named = JsonTokenizer(spec, self.name, parse_special), _named_tokens(config)
        tokenizer.declared_eos = tokenizer.specials.get(named.get("eos_token", ""), tokenizer.declared_eos)
        # A template in the file has the last word, as in transformers 5, which writes the config's choice there.
        has_template = any(step["type"] != "ByteLevel" for step in steps(spec["post_processor"]))
        if config.get("add_bos_token") and "bos_token" in named and not has_template:
            tokenizer.first = [tokenizer.specials[named["bos_token"]]]
        return tokenizer

    def _without_json(self, parse_special: bool) -> Tokenizer:
        """Only transformers knows what it makes of such a folder."""
        own = next((file for file in _MAKERS_FILES if self._find(file)), None)
        try:
            tokenizer = self._by_transformers(parse_special)
        except TokMapError as error:
            if own is None:
                raise
            raise TokMapError(f"{error} Or name the file {self.place}/{own}, which needs no transformers.") from error
        if own and own.endswith(".model"):
            note = (
                f"{self.name} has no tokenizer.json, so transformers converted its {own}. Those ids can differ from "
                f"sentencepiece's, as on runs of spaces. For sentencepiece's own, name the file {own}"
            )
            tokenizer.notes = [*tokenizer.notes, note]
        return tokenizer

    def _by_transformers(self, parse_special: bool) -> Tokenizer:
        transformers = require("transformers", "transformers")
        for file in ("special_tokens_map.json", "added_tokens.json"):
            self._find(file)  # transformers would take one that fails to come for absent
        try:
            live = retried(transformers.AutoTokenizer.from_pretrained, first_contact=True)(self.place)
        except Exception as error:  # each of its converters fails in a way of its own
            raise TokMapError(f"{self.place}: holds no tokenizer that loads ({error}). Give {FORMS}.") from error
        # Without its files, a class of transformers 5 makes a blank tokenizer. A few, such as ByT5's, need none.
        files = list(live.vocab_files_names.values())
        if files and not any(map(self._find, [*files, "tokenizer.json", "tiktoken.model", *_MAKERS_FILES])):
            raise TokMapError(
                f"{self.place}: holds no vocabulary (none of {', '.join(files)}). Save the tokenizer there too, or "
                "name the model that it came from."
            )
        return from_live(live, parse_special)

    def _templates(self, config: Config) -> dict[str, str]:
        folder = "additional_chat_templates"
        names = ["tool_use"] if self.on_hub else sorted(path.stem for path in Path(self.place, folder).glob("*.jinja"))
        files = {"default": "chat_template.jinja"} | {name: f"{folder}/{name}.jinja" for name in names}
        with os_errors(self.place):
            found = {name: path.read_text("utf-8-sig") for name, file in files.items() if (path := self._find(file))}
        given = config.get("chat_template") or []
        return found or ({"default": given} if isinstance(given, str) else {t["name"]: t["template"] for t in given})

    def _read_config(self, file: str) -> Config:
        path = self._find(file)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (OSError, ValueError, TypeError) as error:
            raise TokMapError(f"{path}: cannot be read ({error}). Save the tokenizer again.") from error

    def _find(self, file: str) -> Path | None:
        if self.on_hub:
            return hub_file(self.place, file, beside=() if file in _MAIN_FILES else _MAIN_FILES)
        path = Path(self.place, file)
        return path if path.is_file() else None


def _named_tokens(config: Config) -> dict[str, str]:
    extra = config.get("extra_special_tokens")
    named = {key: config.get(key) for key in _NAMED} | (extra if isinstance(extra, dict) else {})
    return {key: _content(token) for key, token in named.items() if token}


def _with_config_tokens(spec: Spec, config: Config) -> list[Step]:
    """The added tokens, and after them those that only the config has. One that it names for a role is special."""
    tokens = {token["content"]: token for token in spec["added_tokens"]}
    for index, given in sorted(config.get("added_tokens_decoder", {}).items(), key=lambda item: int(item[0])):
        tokens.setdefault(given["content"], _added_token(given, int(index), bool(given.get("special"))))
    named = [config.get(key) for key in _NAMED]
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    for given in filter(None, [*named, *(extra.values() if isinstance(extra, dict) else extra)]):
        token = tokens.setdefault(_content(given), _added_token(given, None, is_special=True))
        if given in named:
            tokens[token["content"]] = token | {"special": True}
    return list(tokens.values())


def _added_token(given: Any, index: int | None, is_special: bool) -> Step:
    flags = {"normalized": not is_special} | (given if isinstance(given, dict) else {}) | {"special": is_special}
    return {"id": index, "content": _content(given)} | {flag: bool(flags.get(flag)) for flag in _FLAGS}


def _prefix_space(spec: Spec, config: Config) -> Spec:
    def changed(step: Step) -> Step:
        if step["type"] == "Sequence":
            return step | {"pretokenizers": [*map(changed, step["pretokenizers"])]}
        return step | {"add_prefix_space": bool(config["add_prefix_space"])} if step["type"] == "ByteLevel" else step

    is_set = config.get("add_prefix_space") is not None and spec["pre_tokenizer"]
    return {"pre_tokenizer": changed(spec["pre_tokenizer"])} if is_set else {}


def _agrees(spec: Spec, config: Config) -> bool:
    """Whether the first release took `tokenizer.json` as it stood. It gave any other folder to transformers."""
    added = numbered(spec["added_tokens"], spec["model"])
    ids, known = {token["content"]: token["id"] for token in added}, token_ids(spec["model"])
    specials = {token["content"] for token in added if token["special"]}
    listed = {int(index): _content(token) for index, token in config.get("added_tokens_decoder", {}).items()}
    return (
        all(_content(config[key]) in specials for key in ("bos_token", "eos_token", "pad_token") if config.get(key))
        and all(ids.get(content, known.get(content)) == index for index, content in listed.items())
        and all(step == spec["pre_tokenizer"] for step in _prefix_space(spec, config).values())
        and (bool(separators(spec["post_processor"])[0]) or not config.get("add_bos_token"))
    )


def _content(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)
