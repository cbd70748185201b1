"""Building with each common tokenizer, beside its own library and gigatoken.

python -m benchmarks.vocabularies CORPUS FOLDER

FOLDER holds the makers' files under the names in `VOCABULARIES`. Those that are absent are left out.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tokmap
from benchmarks.harness import TOKMAP, Report, installed, process, seconds, tokenizer_file
from benchmarks.write import GIGATOKEN, check_gigatoken, run_peer
from tokmap.encoders.loading import read_tokenizer

VOCABULARIES = {  # name: (file, target as a share of GPT-2's rate)
    "Llama 3": ("llama3/tokenizer.json", 0.65),
    "Qwen 3": ("qwen3/tokenizer.json", 0.65),
    "OLMo 2": ("olmo2/tokenizer.json", 0.65),
    "gpt-oss": ("gpt-oss/tokenizer.json", 0.45),
    "DeepSeek V3": ("deepseek-v3/tokenizer.json", 0.45),
    "Tekken": ("tekken/tekken.json", 0.45),
    "Mistral v1": ("mistral-v1/tokenizer.model", 0.2),
    "Mistral v3": ("mistral-v3/tokenizer.model", 0.2),
    "Gemma 3": ("gemma3/tokenizer.json", 0.15),
    "Llama 3 ranks": ("llama3-ranks/tokenizer.model", None),
    "Llama 4 ranks": ("llama4-ranks/tokenizer.model", None),
    "Qwen ranks": ("qwen-ranks/qwen.tiktoken", None),
}
GPT2, SMOLLM2 = "GPT-2", "SmolLM2"  # from the hub
OVER_GIGATOKEN = {GPT2: 1.4} | dict.fromkeys(["Llama 3", "Qwen 3", "gpt-oss", "Gemma 3"], 1.25)  # targets
SAMPLE_BYTES = 20e6
THREADS = os.cpu_count() or 1


def own_library(file: Path) -> Callable[[list[str]], list[list[int]]]:
    """The maker's library, on every core."""
    reference = read_tokenizer(file, parse_special=False)
    if reference.kind == "sentencepiece":
        from sentencepiece import SentencePieceProcessor

        return partial(SentencePieceProcessor(str(file)).encode, num_threads=THREADS)
    if reference.kind == "tiktoken":  # the pattern is in the maker's code, so tokmap's copy of it is used
        encode = partial(reference._encoding.encode_ordinary_batch, num_threads=THREADS)
        if file.name == "qwen.tiktoken":  # Qwen's code first composes each text
            return lambda texts: encode([unicodedata.normalize("NFC", text) for text in texts])
        return encode
    from tokenizers import Tokenizer

    model = Tokenizer.from_file(str(file))
    model.encode_special_tokens = True
    return lambda texts: [one.ids for one in model.encode_batch_fast(texts, add_special_tokens=False)]


def sample(corpus: Path) -> list[str]:
    """Documents from all over the corpus."""
    every = max(round(corpus.stat().st_size / SAMPLE_BYTES), 1)
    with corpus.open("rb") as lines:
        return [json.loads(line)["text"] for number, line in enumerate(lines) if number % every == 0]


def check_ids(name: str, file: Path, texts: list[str], cache: Path) -> float:
    """Compares every id with the library's, and gives the seconds that the library took."""
    writer = tokmap.TokMapWriter(cache, file, mode="w", bos=None, eos=None)
    writer.add_docs(texts)
    if writer.summary.engine != "fast":
        sys.exit(f"{name} ran on the reference: {writer.summary.engine_reason}")
    encode, expected = own_library(file), []
    taken = seconds(lambda: [expected.extend(encode(texts[at : at + 200])) for at in range(0, len(texts), 200)])
    for number, (ours, theirs) in enumerate(zip(tokmap.open(cache), expected, strict=True)):
        if ours.tolist() != theirs:
            sys.exit(f"{name} gave other ids for the text that starts {texts[number][:60]!r}")
    return taken


def measure_libraries(corpus: Path, files: dict[str, Path], scratch: Path, report: Report) -> None:
    texts = sample(corpus)
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    rates = {name: megabytes / check_ids(name, file, texts, scratch / "sample") for name, file in files.items()}
    report.rates("Each tokenizer's own library, on text in memory", "MB/s", rates)
    print(f"tokmap gave the same ids on all {megabytes:.0f} MB")


def measure_builds(corpus: Path, files: dict[str, Path], scratch: Path, rounds: int, report: Report) -> None:
    runs = defaultdict(list)
    for turn in range(rounds):
        for name, file in files.items():
            shutil.rmtree(scratch / "cache", ignore_errors=True)
            runs[name].append(process(*TOKMAP, "build", scratch / "cache", corpus, "--tokenizer", file))
            if name in OVER_GIGATOKEN and installed(GIGATOKEN):
                runs[f"{name}, {GIGATOKEN}"].append(run_peer(GIGATOKEN, corpus, scratch / "peer", file))
                if not turn:
                    check_gigatoken(scratch / "cache", scratch / "peer")
    size = corpus.stat().st_size / 1e6
    rates = {name: size / statistics.median(run.seconds for run in some) for name, some in runs.items()}
    peaks = {name: max(run.megabytes for run in some) for name, some in runs.items()}
    report.rates("Building with each tokenizer", "MB/s", rates)
    report.rates("Peak memory with each tokenizer", "MB", peaks)
    for name, goal in [(SMOLLM2, 0.6), *((name, goal) for name, (_, goal) in VOCABULARIES.items())]:
        if goal and name in rates:
            report.target(f"{name} against GPT-2", rates[name] / rates[GPT2], goal)
    for name, goal in OVER_GIGATOKEN.items():
        if theirs := rates.get(f"{name}, {GIGATOKEN}"):
            report.target(f"{name} against {GIGATOKEN}", rates[name] / theirs, goal)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help='JSONL with a "text" field')
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=VOCABULARIES, help="measure this one; may be repeated")
    parser.add_argument("--rounds", type=int, default=5, help="builds with each; 0 only checks the ids")
    parser.add_argument("--quick", action="store_true", help="leave out the libraries, and so the check of the ids")
    parser.add_argument("--scratch", type=Path, help="a folder on a real disk (default: the temporary one)")
    parser.add_argument("--results", type=Path, help="append the rows to this file, for chart.py")
    options = parser.parse_args()
    listed = {name: options.folder / VOCABULARIES[name][0] for name in options.only or VOCABULARIES}
    found = {GPT2: Path(tokenizer_file())}
    if not options.only:
        found[SMOLLM2] = Path(tokenizer_file("HuggingFaceTB/SmolLM2-135M-Instruct"))
    found |= {name: file for name, file in listed.items() if file.exists()}
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        if options.rounds:
            measure_builds(options.corpus, found, Path(folder), options.rounds, Report(options.results))
        if not options.quick:
            measure_libraries(options.corpus, found, Path(folder), Report(options.results))
