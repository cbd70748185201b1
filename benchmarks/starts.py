"""The time and private memory that a fresh process takes to start, apart from its imports. Linux only."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

IMPORTS = "import pickle, tokmap; from tokmap import TokMapDataset, TokMapLoader"
_PROGRAM = """
import json, re, sys, threading, time

def private():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6

def watch():
    global peak
    while True:
        peak = max(peak, private())
        time.sleep(0.005)

names = {}
exec(sys.argv[1], names)
before = peak = private()
threading.Thread(target=watch, daemon=True).start()
start, cpu = time.perf_counter(), time.process_time()
exec(sys.argv[2], names)
measured = time.perf_counter() - start, time.process_time() - cpu, max(peak, private()) - before, before
print(json.dumps([*measured, eval(sys.argv[3], names)]))
"""


class Start(NamedTuple):
    """What one start took."""

    seconds: float
    cpu_seconds: float
    megabytes: float  # added to the private memory, at the peak. Mapped files are the page cache's, and do not count.
    imported: float  # megabytes of private memory before that
    result: Any

    def __str__(self) -> str:
        return (
            f"{self.seconds:,.2f} s ({self.cpu_seconds:,.2f} s of CPU), "
            f"{self.megabytes:,.0f} MB of private memory beside {self.imported:,.0f} for imports"
        )


def start(code: str, then: str = "None", imports: str = IMPORTS, tree: object = None, **environment: str) -> Start:
    """Measure `code`, with the tokmap of this checkout or of another `tree`. Its result is the value of `then`."""
    environment = os.environ | environment | {"PYTHONPATH": str(tree or Path(__file__).parents[1])}
    command = [sys.executable, "-P", "-c", _PROGRAM, imports, code, then]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return Start(*json.loads(printed.splitlines()[-1]))
