"""Draw the seconds that `compare.py --json FILE` measured as an SVG bar chart."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

SERIES = {
    "groupbayes": ("groupbayes: the whole fit", "#0b6fb8"),
    "bare": ("Faster of DuckDB and Polars: count, mean and variance only", "#c3c7cc"),
    "full": ("Faster of DuckDB and Polars, then NumPy and SciPy: the whole fit", "#6b7178"),
}


def draw(results: list[dict[str, Any]], cores: int) -> Figure:
    seconds = [result["baselines"] | {"groupbayes": result["groupbayes"]["seconds"]} for result in results]
    series = {name: style for name, style in SERIES.items() if name in seconds[0]}
    figure = Figure(figsize=(8, 1.6 + 0.6 * len(results)), layout="constrained")
    axes = figure.subplots()
    rows, height = np.arange(len(results)), 0.8 / len(series)
    for index, (name, (label, colour)) in enumerate(series.items()):
        bars = axes.barh(rows + index * height, [each[name] for each in seconds], height, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.set_yticks(rows + height * (len(series) - 1) / 2, [result["name"] for result in results])
    axes.invert_yaxis()
    axes.margins(x=0.07, y=0.02)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    sizes = " or ".join(f"{size:,}" for size in sorted({result["groupbayes"]["rows"] for result in results}))
    axes.set_xlabel(f"Seconds for {sizes} rows on {cores} cores (shorter is better)")
    figure.legend(loc="outside upper center", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, metavar="FILE")
    parser.add_argument("--suite", default="workloads")
    parser.add_argument("-o", "--out", type=Path, default=Path(__file__).resolve().parents[1] / "docs/speed.svg")
    args = parser.parse_args()
    report = json.loads(args.json.read_text())
    results = [result for result in report["results"] if result["suite"] == args.suite and "groupbayes" in result]
    if not results:
        parser.error(f"{args.json} has no groupbayes timings for the suite {args.suite}")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    # Text stays text, and the same timings give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "groupbayes"}):
        draw(results, report["machine"]["cores"]).savefig(args.out, metadata={"Date": None})


if __name__ == "__main__":
    main()
