"""read="ranges" at 30 ms a request, beside litdata if it is installed: python -m benchmarks.ranges CORPUS

It uploads to the bucket "bench" of an S3 server on 127.0.0.1, such as SeaweedFS, whose port is in S3_PORT.
"""

import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import s3fs

import tokmap
from benchmarks import read_peers
from benchmarks.harness import Report, arguments, installed, seconds, tokenizer_file
from benchmarks.slow_link import DELAY

SEQ_LEN, BATCH = 2047, 32  # rows of 4 KB
PORT = int(os.environ.get("S3_PORT", 8333))


def link(failing: float = 0) -> int:
    return int(urllib.request.urlopen(f"http://127.0.0.1:{PORT + 1000}/_link/{failing}").read())


def disk(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def loader(name: str, **ranks: int) -> tokmap.TokMapLoader:
    return tokmap.TokMapLoader(
        tokmap.TokMapDataset(tokmap.open(f"s3://bench/{name}", read="ranges"), SEQ_LEN), BATCH, **ranks
    )


def measure_rates(report: Report) -> None:
    single = tokmap.TokMapDataset(tokmap.open("s3://bench/cache", read="ranges"), SEQ_LEN)
    single[0]
    rates = {"one request at a time": 50 / seconds(lambda: [single[100 * at] for at in range(50)])}
    for name, failing in (("tokmap", 0), ("tokmap, 1 in 100 failing", 0.01)):
        batches = loader("cache")
        link(failing)
        rates[name] = len(batches) * BATCH / seconds(lambda batches=batches: sum(1 for _ in batches))
        if not failing:
            overhead = link() / (len(batches) * BATCH * 2 * (SEQ_LEN + 1))
    link()
    report.rates("Reading 4 KB rows at 30 ms a request", "rows/s", rates)
    for name, goal in (("tokmap", 60), ("tokmap, 1 in 100 failing", 20)):
        report.target(f"{name}, against one at a time", rates[name] / rates["one request at a time"], goal)
    report.target("bytes fetched for each byte used, HTTP headers included", overhead, 1.2, at_most=True)


def measure_resume(local: Path, report: Report) -> None:
    state = tokmap.TokMapLoader(tokmap.TokMapDataset(local, SEQ_LEN), BATCH).state_dict(step=500)

    def resume() -> None:
        resumed = loader("shards")
        resumed.load_state_dict(state)
        next(iter(resumed))

    report.target(
        "first batch after a resume, on 4,000 shards", seconds(resume) / DELAY, 10, " round trips", at_most=True
    )


def one_rank(name: str, batches: Callable[[], Iterable], folder: Path) -> None:
    link()
    start, stream = time.perf_counter(), iter(batches())
    next(stream)
    first, steps = time.perf_counter() - start, 1 + sum(1 for _ in islice(stream, 99))
    time.sleep(2)  # for what it is still fetching ahead
    print(
        f"{name}, rank 0 of 8: first batch in {first:.2f} s; for {steps} steps, "
        f"{link() / 1e6:.1f} MB fetched and {disk(folder) / 1e6:.1f} MB of disk"
    )


def main(corpus: Path, scratch: Path, report: Report) -> None:
    cache = tokmap.open(tokmap.build(scratch / "cache", corpus, tokenizer=tokenizer_file()).path)
    with tokmap.TokMapWriter(scratch / "shards", vocab_size=cache.vocab_size, shard_tokens=10_000) as writer:
        writer.add_docs([cache.tokens(0, 40_000_000)])
    if installed("litdata"):
        read_peers.litdata(cache, scratch / "litdata", SEQ_LEN)
    direct = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{PORT}")
    direct.makedirs("bench", exist_ok=True)
    for folder in list(scratch.iterdir()):
        direct.put([*map(str, files := list(folder.iterdir()))], [f"bench/{folder.name}/{file.name}" for file in files])
    os.environ |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{PORT + 1000}", "TOKMAP_CACHE_DIR": str(scratch / "copies")}

    one_rank("tokmap", lambda: loader("cache", rank=0, world_size=8), scratch / "copies")
    measure_rates(report)
    measure_resume(scratch / "shards", report)
    if installed("litdata"):
        from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
        from litdata.streaming import downloader

        downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for that
        os.environ |= {"WORLD_SIZE": "8", "GLOBAL_RANK": "0", "NNODES": "8"}
        options = {"cache_dir": str(scratch / "chunks"), "item_loader": TokensLoader(SEQ_LEN + 1), "shuffle": True}
        one_rank(
            "litdata",
            lambda: StreamingDataLoader(StreamingDataset("s3://bench/litdata", **options), batch_size=BATCH),
            scratch / "chunks",
        )


if __name__ == "__main__":
    options = arguments(__doc__)
    command = [sys.executable, "-m", "benchmarks.slow_link", str(PORT + 1000), str(PORT)]
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch, subprocess.Popen(command) as proxy:
        try:
            main(options.corpus, Path(scratch), Report(options.results))
        finally:
            proxy.kill()
