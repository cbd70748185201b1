"""Format 2.0 of `tokenizer.json`, which tokenizers 1.x saves, put back into format 1.0, which every release reads.

This undoes what 1.x does to an older file, so that a tokenizer keeps its fingerprint when 1.x saves it again.
"""

import re
from typing import Any

from tokmap.encoders.bytelevel import GPT2
from tokmap.encoders.tokenizer import Spec

Step = dict[str, Any]

# A possessive count, an anchor, a flag or a POSIX class: where the two dialects of regex read one text differently.
_DIALECT = re.compile(r"\}\+|(?<![\[\\])\^|(?<!\\)\$|\(\?[a-z]*[msx]|\[:")


def to_format_1(spec: Spec, piece_normalizer: Step | None, is_byte_level: bool) -> Spec:
    """The parts of `spec` that differ between the formats."""
    given = spec["pre_tokenizer"]
    is_sequence = bool(given) and given["type"] == "Sequence"
    parts = list(given["pretokenizers"]) if is_sequence else [given] if given else []
    kind = piece_normalizer and piece_normalizer["type"]
    if is_byte_level:
        has_regex = bool(parts) and _is_gpt2_split(parts[-1])
        step = {"type": "ByteLevel", "add_prefix_space": kind == "PrefixSpace", "trim_offsets": True}
        parts[len(parts) - has_regex :] = [step | {"use_regex": has_regex}]
    if piece_normalizer and kind == "Metaspace":
        parts = _with_metaspace(piece_normalizer, parts)
    elif kind and not (kind == "PrefixSpace" and is_byte_level and len(parts) == 1):
        raise ValueError(f"its {kind} step has no equal in the format that a cache keeps")
    joined = {"type": "Sequence", "pretokenizers": parts} if is_sequence or len(parts) > 1 else next(iter(parts), None)
    return {
        "normalizer": _plain(spec["normalizer"]),
        "pre_tokenizer": _plain(joined),
        "post_processor": _template(spec["post_processor"]),
        "decoder": _plain(spec["decoder"]),
    }


def _is_gpt2_split(step: Step) -> bool:
    regex = step.get("pattern", {}).get("Regex")
    is_own = regex == {"pattern": GPT2, "syntax": "fancy_regex"}
    return is_own and step.get("behavior", "Isolated") == "Isolated" and not step.get("invert")


def _with_metaspace(metaspace: Step, parts: list[Step]) -> list[Step]:
    mark = metaspace["replacement"]
    split = {"type": "Split", "pattern": {"String": mark}, "behavior": "MergedWithNext", "invert": False}
    splits = parts[:1] == [split]
    step = {"type": "Metaspace", "replacement": mark, "prepend_scheme": metaspace["prepend"], "split": splits}
    if metaspace.get("whitespace_match") != "any_unicode":
        return [step, *parts[splits:]]
    if not splits:
        raise ValueError("its Metaspace step has no equal in the format that a cache keeps")
    return [{"type": "WhitespaceSplit"}, step, *parts[1:]]


def _plain(value: Any) -> Any:
    """With each regex as bare text, and with the settings that 1.x leaves out of a ByteLevel decoder."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "syntax" in value:
        is_portable = value["syntax"] == "oniguruma" or not _DIALECT.search(value["pattern"])
        return value["pattern"] if is_portable else value
    unsaid = {"add_prefix_space": True, "trim_offsets": True} if value.get("type") == "ByteLevel" else {}
    return unsaid | {key: _plain(item) for key, item in value.items()}


def _template(processor: Step | None) -> Step | None:
    if processor is None:
        return None
    specials = {}

    def part(given: Step) -> Step:
        if "seq" in given:
            return {"Sequence": {"id": given["seq"], "type_id": given.get("type_id", 0)}}
        name = "+".join(map(str, given["ids"]))
        specials[name] = {"id": name, "ids": given["ids"], "tokens": [*map(str, given["ids"])]}
        return {"SpecialToken": {"id": name, "type_id": given.get("type_id", 0)}}

    templates = {key: [*map(part, processor[key])] for key in ("single", "pair")}
    return {"type": "TemplateProcessing", **templates, "special_tokens": specials}
