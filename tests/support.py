"""Paths and small helpers that many tests share."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings
from xxhash import xxh3_128_hexdigest

import tokmap
from tokmap.arrays import Documents
from tokmap.format.manifest import Manifest, TokenizerInfo
from tokmap.storage.sink import Sink
from tokmap.storage.transaction import transaction

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
GOLDEN = DATA / "golden"
LEGACY = DATA / "legacy"
TOKENIZER = LEGACY / "tokenizer" / "tokenizer.json"  # byte-level BPE, 600 ids, <bos> is 2 and <eos> is 3
PAGES = sorted(page.relative_to(ROOT).as_posix() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BOS, EOS = 2, 3
LONG = 20 if os.environ.get("TOKMAP_TEST_LONG") else 1


@cache
def _reference():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(TOKENIZER))
    if hasattr(tokenizer, "compile"):  # 1.x
        return partial(tokenizer.compile().encode_batch, encode_special_tokens=True)
    tokenizer.encode_special_tokens = True
    return tokenizer.encode_batch


def encoded(texts):
    """What a cache of these texts must hold, by the tokenizers library alone."""
    return [[*one.ids, EOS] for one in _reference()(list(texts))]


def documents(path, split="train", source=None):
    return [document.tolist() for document in tokmap.open(path, split, source)]


def column(cache, name, split=None):
    return tokmap.open(cache, split).columns([name])[name].to_pylist()


def manifest(path):
    return json.loads((Path(path) / "tokmap.json").read_bytes())


def snapshot(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def write_ids(path, docs, vocab_size=60_000, **options):
    """A cache of one list of documents, or of a dict of them by source."""
    with tokmap.TokMapWriter(path, vocab_size=vocab_size, **options) as writer:
        for source, some in (docs if isinstance(docs, dict) else {"default": docs}).items():
            writer.add_docs(some, source=source)
    return path


def write_documents(path, sources, vocab_size=60_000, shard_tokens=2**28, eos=None):
    """A cache of `Documents` records, with whatever masks and columns they have: a list of them for each source."""
    with transaction(path) as held:
        content = Manifest(tokenizer=TokenizerInfo(vocab_size=vocab_size, eos=eos))
        for source, records in sources.items():
            with Sink(held.store, content.tokenizer, shard_tokens) as sink:
                for record in records:
                    sink.write(record)
                content.extend("train", source, sink.finish())
        held.commit(content)
    return path


def record(docs, masks=None, **columns):
    """A `Documents` record of these lists of ids, with a list of bools for each and a list for each column."""
    import pyarrow as pa

    plain = Documents.of(docs)
    mask = None if masks is None else np.array(flat(masks), bool)
    return Documents(plain.ids, plain.edges, mask, pa.table(columns) if columns else None)


def write_jsonl(path, rows):
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def run(*arguments, **options):
    """The `tokmap` command, in a process of its own."""
    command = [sys.executable, "-m", "tokmap", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)


def texts(count, seed=0, words=(1, 40)):
    """Distinct documents of varied length."""
    draw = random.Random(seed)
    sentence = "the baker painted a paper lantern before breakfast seven blue kettles 老木匠 naïve 42"
    vocabulary = sentence.split()
    return [f"{seed}.{n} " + " ".join(draw.choices(vocabulary, k=draw.randint(*words))) for n in range(count)]


def flat(docs):
    return [token for document in docs for token in document]


def fuzz(examples, long=None):
    """Seeded hypothesis settings. TOKMAP_TEST_LONG=1 tries `long` examples, by default twenty times as many."""
    return settings(
        max_examples=long if long and LONG > 1 else examples * LONG,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def rewrite_manifest(path, edit):
    """Change a manifest and give it a valid checksum, as format_spec.md describes."""
    content = manifest(path)
    del content["checksum"]
    edit(content)
    rest = json.dumps(content).encode()[1:]
    (Path(path) / "tokmap.json").write_bytes(b'{\n "checksum": "%s",' % xxh3_128_hexdigest(rest).encode() + rest)


def litter(path):
    """The files in a cache that its manifest does not name."""
    text = (Path(path) / "tokmap.json").read_text()
    return sorted(name for name in os.listdir(path) if name != "tokmap.json" and name not in text)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
