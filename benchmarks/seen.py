"""`loader.seen` on 100 million documents, half served: python -m benchmarks.seen [SCRATCH]"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Report
from benchmarks.starts import start
from benchmarks.synthetic import many_documents

DOCUMENTS = 100_000_000
PLANS = {
    "blocks of 2048": "TokMapDataset(path, 2048)",
    "blocks of 512": "TokMapDataset(path, 512)",
    "a curriculum at 2048": "tokmap.Curriculum({'web': path}, [tokmap.Stage('web', 2048)])",
    "shuffled documents at 2048": "TokMapDataset(path, 2048, shuffle_documents=True)",
}


def measure(path: Path, name: str, report: Report) -> None:
    half_served = f"path = {str(path)!r}; loader = TokMapLoader({PLANS[name]}, 32); loader.seek(len(loader) // 2)"
    run = start(f"{half_served}; seen = loader.seen()", then="float(seen.mean())")
    print(f"\n{name}: {run}; {run.result:.1%} of the documents are touched")
    report.target("time", run.seconds, 60, " s", at_most=True)
    report.target("memory for each document", run.megabytes * 1e6 / DOCUMENTS, 4, " bytes", at_most=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        cache = many_documents(Path(scratch), DOCUMENTS)
        for plan in PLANS:
            measure(cache, plan, Report(None))
