"""From text to a falling loss: tokenize Python's own standard library, and train a tiny GPT on it."""

import sys
import sysconfig
import tempfile
from pathlib import Path

import tiktoken
import train

import tokmap


def main(seconds: str = "20") -> None:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    # A token for each byte needs no download and lets a CPU learn in seconds.
    # For a real one, pass tokenizer="openai-community/gpt2".
    ranks = {bytes([byte]): byte for byte in range(256)}
    tokenizer = tiktoken.Encoding("bytes", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={"<eos>": 256})
    with tempfile.TemporaryDirectory() as cache:
        print(tokmap.build(cache, files, tokenizer=tokenizer))
        train.main(cache, seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
