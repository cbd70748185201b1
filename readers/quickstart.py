"""From text to a falling loss: tokenize Python's own standard library, and train a tiny GPT on it."""

import sysconfig
import tempfile
from pathlib import Path

import train
from tokenizers import ByteLevelBPETokenizer

import tokmap


def main() -> None:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    # A small vocabulary needs no download and lets a CPU learn in seconds.
    # For a real one, pass tokenizer="openai-community/gpt2".
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train([str(file) for file in files], vocab_size=2048, special_tokens=["<eos>"], show_progress=False)
    with tempfile.TemporaryDirectory() as cache:
        print(tokmap.build(cache, files, tokenizer=tokenizer))
        train.main(cache, "20")


if __name__ == "__main__":
    main()
