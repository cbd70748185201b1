"""Draw what write.py and read.py saved with --results: python -m benchmarks.chart RESULTS OUT.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

PANELS = ("Building from JSONL", "Peak memory of a build", "Reading 32 x 512", "Reading 8 x 8192")
LEFT_OUT = ("alone", "tiktoken:", "7 sources", "one tensor")  # limits and variants, which the tables give


def main(results: str, out: str) -> None:
    latest = {row["title"]: row for row in map(json.loads, Path(results).read_text().splitlines())}
    figure = Figure(figsize=(15, 3), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
        rates = latest[title]["rates"]
        names = sorted((name for name in rates if not any(word in name for word in LEFT_OUT)), key=rates.get)
        colours = ["#1f6feb" if name.startswith("tokmap") else "#afb8c1" for name in names]
        bars = axes.barh(names, [rates[name] for name in names], color=colours)
        axes.bar_label(bars, [f"{rates[name]:,.{0 if rates[name] >= 10 else 1}f}" for name in names], padding=3)
        axes.set_title(f"{title}\n{latest[title]['unit']}", loc="left", fontsize=11)
        axes.set(xticks=[], xlim=(0, 1.2 * rates[names[-1]]))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(out, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
