"""Timing contenders in turn, and reporting each as a ratio against its target."""

import argparse
import compileall
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

GPT2 = "openai-community/gpt2"
TOKMAP = [sys.executable, "-m", "tokmap"]
# A child inherits its parent's peak RSS, so commands are started by a parent that has done nothing.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)
sys.exit(bool(status))
"""


class Process(NamedTuple):
    seconds: float
    megabytes: float  # peak RSS


def arguments(description: str, **switches: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help='JSONL with a "text" field')
    parser.add_argument("--scratch", type=Path, help="a folder on a real disk (default: the temporary one)")
    parser.add_argument("--results", type=Path, help="append the rows to this file, for chart.py")
    for name, text in switches.items():
        parser.add_argument(f"--{name}", action="store_true", help=text)
    return parser.parse_args()


def installed(module: str) -> bool:
    return find_spec(module) is not None


def tokenizer_file(name: str = GPT2) -> str:
    """Downloaded beforehand, so that no contender's time includes the network."""
    from huggingface_hub import hf_hub_download

    return hf_hub_download(name, "tokenizer.json")


@cache
def _compile_once() -> None:
    """As an install does. A checkout under PYTHONDONTWRITEBYTECODE would be compiled anew by every process."""
    compileall.compile_dir(Path(__file__).parents[1] / "tokmap", quiet=1)


def process(*command: object, **environment: str) -> Process:
    """A whole process, from start to exit."""
    _compile_once()
    os.sync()
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    result = subprocess.run(launch, capture_output=True, text=True, env=os.environ | environment)
    if result.returncode:
        sys.exit(f"failed: {command}\n{result.stderr[-3000:]}")
    return Process(*map(float, result.stdout.split()))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def read_files(folder: Path) -> None:
    """Also brings them into the page cache, from which an idle spell may have dropped them."""
    buffer = bytearray(1 << 20)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def medians(contenders: dict[str, Callable[[], float]], rounds: int = 5) -> dict[str, float]:
    """The median of what each contender gives.

    Each round runs them all, so that a slow spell of the machine falls on all of them. The order is drawn anew each
    time, since a disk that stalls at even intervals can otherwise hit the same contender in every round.
    """
    shuffled = partial(random.Random(0).sample, list(contenders), len(contenders))
    samples = [{name: contenders[name]() for name in shuffled()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in contenders}


class Report:
    def __init__(self, path: Path | None) -> None:
        self._path = path

    def rates(self, title: str, unit: str, rates: dict[str, float]) -> None:
        print(f"\n{title}, {unit}", *(f"  {name:<44}{rate:>10,.1f}" for name, rate in rates.items()), sep="\n")
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps({"title": title, "unit": unit, "rates": rates}), file=file)

    def target(self, what: str, value: float, goal: float, unit: str = "x", at_most: bool = False) -> None:
        verdict = "met" if (value <= goal if at_most else value >= goal) else "MISSED"
        print(f"{what}: {value:,.2f}{unit} (target: {'at most' if at_most else 'at least'} {goal}{unit}, {verdict})")
