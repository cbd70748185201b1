"""Building chat data, beside `datasets.map` with `apply_chat_template`: python -m benchmarks.chat CORPUS"""

import json
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import pyarrow.parquet

from benchmarks.harness import TOKMAP, Report, arguments, medians, process
from benchmarks.write import check_same

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERSATIONS, TURNS, LENGTHS = 50_000, 4, (200, 800)  # characters of a question and of a reply
# AutoTokenizer would leave out this tokenizer's rule for digits, and give other ids.
MAP = """
import sys, datasets, transformers
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(sys.argv[1])
rows = datasets.load_dataset("json", data_files=sys.argv[2], split="train", cache_dir=sys.argv[3])
ids = lambda batch: {"input_ids": tokenizer.apply_chat_template(batch["messages"])["input_ids"]}
rows.map(ids, batched=True, num_proc=2, remove_columns="messages").to_parquet(sys.argv[3] + "/ids.parquet")
"""


def write_conversations(corpus: Path, path: Path) -> None:
    texts = (json.loads(line)["text"] for line in corpus.open())
    pieces = (text[at : at + max(LENGTHS)] for text in texts for at in range(0, len(text), max(LENGTHS)))
    with path.open("w") as file:
        for _ in range(CONVERSATIONS):
            turns = enumerate(islice(pieces, TURNS))
            messages = [
                {"role": ("user", "assistant")[at % 2], "content": text[: LENGTHS[at % 2]]} for at, text in turns
            ]
            print(json.dumps({"messages": messages}), file=file)


def measure(corpus: Path, scratch: Path, report: Report) -> None:
    from huggingface_hub import snapshot_download

    folder, rows = snapshot_download(MODEL, allow_patterns=["tokenizer*", "config.json"]), scratch / "sft.jsonl"
    write_conversations(corpus, rows)

    def rate(out: Path, *command: object) -> float:
        shutil.rmtree(out, ignore_errors=True)
        return CONVERSATIONS / process(*command).seconds

    ours, theirs = scratch / "ours", scratch / "theirs"
    contenders = {
        "tokmap": lambda: rate(ours, *TOKMAP, "build", ours, rows, "--chat", "--parse-special", "--tokenizer", folder),
        "datasets.map": lambda: rate(theirs, sys.executable, "-c", MAP, folder, rows, theirs),
    }
    rates = medians(contenders, rounds=3)
    ids = pyarrow.parquet.read_table(theirs / "ids.parquet")["input_ids"].combine_chunks().flatten()
    check_same(ours, ids.to_numpy(), "datasets.map")
    report.rates("Building chat data", "conversations/s", rates)
    report.target("against datasets.map", rates["tokmap"] / rates["datasets.map"], 6)


if __name__ == "__main__":
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        measure(options.corpus, Path(scratch), Report(options.results))
