"""How fast `tokmap.convert` is, against the plainest way to touch the same file. Linux only.

    python benchmarks/convert.py [--folder SCRATCH] [--flat-tokens N] [--pickle-tokens N]

A flat binary is compared with `cp` plus `sync`, and a pickled list of lists with `pickle.load`. Each is a
process of its own, timed from start to exit with its input in the page cache. The best of three counts.
"""

import argparse
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

VOCAB_SIZE, EOS = 50257, 50256
ROW = 513
CONVERT = f"import sys, tokmap; tokmap.convert(*sys.argv[1:], vocab_size={VOCAB_SIZE}, eos={EOS})"
# It skips freeing the lists, which is no part of loading them.
LOAD = "import os, pickle, sys; rows = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"


def random_ids(generator, count):
    """Small ids are the common ones, as in text: pickle stores those below 256 in fewer bytes."""
    ids = np.exp(generator.uniform(np.log(64), np.log(EOS), count)).astype(np.uint16)
    ids[generator.random(count) < 1 / 700] = EOS
    return ids


def write_flat(path, tokens):
    generator = np.random.default_rng(0)
    with path.open("wb") as file:
        for done in range(0, tokens, 10**7):
            file.write(random_ids(generator, min(10**7, tokens - done)))


def write_pickle(path, tokens):
    generator = np.random.default_rng(0)
    with path.open("wb") as file:
        pickle.dump([random_ids(generator, ROW).tolist() for _ in range(tokens // ROW)], file, protocol=4)


def run(command):
    """Seconds, and the peak of private memory in MB. Mapped files are the page cache's, and do not count."""
    os.sync()
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            with suppress(OSError):
                if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    peak = max(peak, int(found[1]) * 1024)
            time.sleep(0.005)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, peak / 1e6


def compare(commands, output):
    """Run the commands in turn, so that a slow spell of the machine hits each of them."""
    results = {name: [] for name in commands}
    for _ in range(3):
        for name, command in commands.items():
            output.mkdir()
            results[name].append(run(command))
            shutil.rmtree(output)
    best = []
    for name, runs in results.items():
        seconds, memory = zip(*runs, strict=True)
        print(f"  {name:<16}{min(seconds):7.2f} s {max(memory):7,.0f} MB private")
        best.append(min(seconds))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", help="where to put the files; it should be on a real disk")
    parser.add_argument("--flat-tokens", type=int, default=2 * 10**9)
    parser.add_argument("--pickle-tokens", type=int, default=10**8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        flat, rows, output = Path(name, "train.bin"), Path(name, "train_x_seq512.pkl"), Path(name, "output")
        convert = [sys.executable, "-c", CONVERT]

        print(f"flat uint16, {options.flat_tokens:,} tokens")
        write_flat(flat, options.flat_tokens)
        copy = ["sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', flat, output / "copy.bin"]
        theirs, ours = compare({"cp + sync": copy, "tokmap.convert": [*convert, flat, output]}, output)
        print(f"  {theirs / ours:.2f}x the speed of cp + sync (target: 0.4x or more, under 400 MB)")
        flat.unlink()

        print(f"pickled rows of {ROW}, {options.pickle_tokens:,} tokens")
        write_pickle(rows, options.pickle_tokens)
        load = [sys.executable, "-c", LOAD, rows]
        theirs, ours = compare({"pickle.load": load, "tokmap.convert": [*convert, rows, output]}, output)
        print(f"  {ours / theirs:.2f}x the time of pickle.load (target: 1.2x or less, under 400 MB)")


if __name__ == "__main__":
    main()
