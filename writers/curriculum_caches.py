"""One cache for each corpus of a five-stage curriculum. Any seq_len reads them: see readers/curriculum.toml.

python writers/curriculum_caches.py TOKENIZER [OUT]
"""

import sys
from dataclasses import replace
from pathlib import Path

from tokmap import Source, build

# BabyLM is one corpus, split here by its `source` field. Point `path` at your JSONL copy of it.
BABYLM = Source("babylm/*.jsonl")
EASY = "['childes', 'open_subtitles', 'switchboard', 'bnc_spoken']"

CORPORA = {
    "tinystories": Source(hub="roneneldan/TinyStories", max_tokens="50M"),
    "babylm_easy": replace(BABYLM, where=f"source in {EASY}", max_tokens="50M"),
    "babylm_hard": replace(BABYLM, where=f"source not in {EASY}", max_tokens="60M"),
    "simple_wikipedia": Source(hub="wikimedia/wikipedia", config="20231101.simple", max_tokens="220M"),
    "fineweb_edu": Source(hub="HuggingFaceFW/fineweb-edu", config="sample-10BT", where="score >= 3", max_tokens="500M"),
}


def main(tokenizer: str, out: str = "cache") -> None:
    for name, source in CORPORA.items():
        sources = {name: replace(source, skip_blank=True)}
        options = {"bos": "<bos>", "eos": "<eos>", "parse_special": True, "val": 0.005}
        print(build(Path(out, name), sources, tokenizer=tokenizer, **options))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
