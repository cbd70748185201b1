"""`tokmap plan`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import command, option

import tokmap
from tokmap.cli import options
from tokmap.cli.options import argument, integer
from tokmap.cli.printing import inert, say_result
from tokmap.errors import UsageError, os_errors, require

if TYPE_CHECKING:
    from tokmap.readers.plan import Plan


@command
@argument("curriculum", help="A curriculum in TOML.")
@option("--batch-size", type=integer, default=32, help="Per rank, for stages that set none (32).")
@option("--world-size", type=integer, default=1, help="The number of ranks (1).")
@option("--state", metavar="FILE", help="A loader's state as JSON. Shows what this plan does from there on.")
@option("--plot", metavar="FILE", help="Draw the mixture over time, as plan.png.")
@options.as_json
def plan(curriculum: str, batch_size: int, world_size: int, state: str | None, plot: str | None, as_json: bool) -> None:
    """Show the steps, tokens, shares and passes of each stage of a curriculum."""
    result = tokmap.Curriculum.from_toml(curriculum).plan(batch_size, world_size, state=_read(state) if state else None)
    if plot:
        _draw(result, plot)
    say_result(result, as_json)


def _read(path: str) -> Any:
    try:
        with os_errors(path):
            return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise UsageError(f"{path}: is not JSON ({error}). Save json.dumps(loader.state_dict()) there.") from None


def _draw(plan: "Plan", path: str) -> None:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    names = list(dict.fromkeys(source.name for stage in plan.stages for source in stage.sources))
    palette = require("matplotlib", "plot").color_sequences["tab10" if len(names) <= 10 else "tab20"]
    bars, middles, left = {}, [], 0
    for stage in plan.stages:
        bottom = 0.0
        for source in stage.sources:
            colour = palette[names.index(source.name) % len(palette)]
            bars[source.name] = axes.bar(
                left, source.share, stage.tokens, bottom, align="edge", color=colour, edgecolor="white"
            )
            bottom += source.share
        middles.append(left + stage.tokens / 2)
        left += stage.tokens

    ticker = require("matplotlib.ticker", "plot")
    axes.set(xlim=(0, max(left, 1)), ylim=(0, 1), xlabel="tokens trained on", ylabel="share of the stage")
    axes.xaxis.set_major_formatter(lambda tokens, _: ticker.EngFormatter(sep="")(tokens).replace("G", "B"))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    captions = [f"{inert(stage.name)}, seq_len {stage.seq_len}" for stage in plan.stages]
    # Names are the user's, so a dollar sign in one must not be read as mathematics.
    axes.secondary_xaxis("top").set_xticks(middles, captions, rotation=30, ha="left", parse_math=False)
    for text in figure.legend(
        [bars[name] for name in names], map(inert, names), loc="outside right center"
    ).get_texts():
        text.set_parse_math(False)
    with os_errors(path):
        try:
            figure.savefig(path, dpi=130)
        except ValueError as error:
            raise UsageError(f"{path}: {error}.") from error
