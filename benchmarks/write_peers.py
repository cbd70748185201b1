"""Other ways to tokenize a JSONL file, each as its own documentation has it. write.py runs them.

python -m benchmarks.write_peers NAME CORPUS TOKENIZER_JSON OUT
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

EOS = 50256


def tiktoken_loop(corpus: Path, tokenizer: str, out: Path) -> None:
    import tiktoken

    encoding = tiktoken.get_encoding("gpt2")
    with corpus.open(encoding="utf-8") as lines, (out / "tokens.bin").open("wb") as file:
        for line in lines:
            file.write(np.array([*encoding.encode_ordinary(json.loads(line)["text"]), EOS], np.uint16))


def line_loop(corpus: Path, tokenizer: str, out: Path) -> None:
    from tokenizers import Tokenizer

    encode, ids = Tokenizer.from_file(tokenizer).encode, []
    with corpus.open(encoding="utf-8") as lines:
        for line in lines:
            ids += [*encode(line.strip()).ids, EOS]
    np.array(ids, np.uint16).tofile(out / "tokens.bin")


def datatrove(corpus: Path, tokenizer: str, out: Path) -> None:
    """One file is one task, whose tokenizer has a thread for each core."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    reader = JsonlReader(str(corpus.parent), glob_pattern=corpus.name)
    writer = DocumentTokenizer(str(out), tokenizer, eos_token="<|endoftext|>", shuffle_documents=False)
    LocalPipelineExecutor([reader, writer], logging_dir=str(out / "logs")).run()
    next(out.glob("*.ds")).rename(out / "tokens.bin")


def datasets_map(corpus: Path, tokenizer: str, out: Path) -> None:
    import datasets
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(tokenizer)

    def encode(batch: dict) -> dict:
        return {"input_ids": [[*one.ids, EOS] for one in loaded.encode_batch_fast(batch["text"])]}

    rows = datasets.load_dataset("json", data_files=str(corpus), split="train", cache_dir=str(out / "cache"))
    rows = rows.map(encode, batched=True, num_proc=os.cpu_count(), remove_columns=rows.column_names)
    with (out / "tokens.bin").open("wb") as file:  # under a second, and lets the ids be compared
        for chunk in rows.data["input_ids"].chunks:
            file.write(chunk.flatten().to_numpy().astype(np.uint16))


def gigatoken(corpus: Path, tokenizer: str, out: Path) -> None:
    """Its quickest way: it reads the file itself, on every core. Ids and offsets are synced, as a build's are."""
    import awkward
    import gigatoken

    loaded = gigatoken.Tokenizer(tokenizer)
    documents = awkward.to_layout(loaded.encode_files(gigatoken.JsonlFileSource([corpus])))
    ids = documents.content.data.astype(np.uint16 if loaded.vocab_size <= 2**16 else np.uint32, copy=False)
    for name, array in (("ids.bin", ids), ("offsets.bin", documents.offsets.data)):
        with (out / name).open("wb") as file:
            file.write(array)
            file.flush()
            os.fsync(file.fileno())


def fastokens_alone(corpus: Path, tokenizer: str, out: Path) -> None:
    """Times only the engine, loaded beforehand, on text already in memory. It keeps nothing."""
    import fastokens

    engine, batches, size = fastokens.Tokenizer.from_file(tokenizer), [[]], 0
    with corpus.open(encoding="utf-8") as lines:
        for line in lines:
            batches[-1].append(json.loads(line)["text"])
            size += len(line)
            if size > 4e6 * len(batches):
                batches.append([])
    start = time.perf_counter()
    for batch in batches:
        engine.encode_batch_flat(batch, add_special_tokens=False, split_special_tokens=True)
    (out / "seconds").write_text(str(time.perf_counter() - start))


if __name__ == "__main__":
    name, corpus, tokenizer, out = sys.argv[1:]
    globals()[name](Path(corpus), tokenizer, Path(out))
