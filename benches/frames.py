"""Time the Python package on Polars frames in memory, against Polars' group_by with the NumPy posterior.

As in compare.py, the peer is handed the prior, while groupbayes learns it.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import polars as pl

import groupbayes
from peers import posterior
from workloads import WORKLOADS


def with_groupbayes(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(groupbayes.fit(frame))


def with_polars(frame: pl.DataFrame, engine: str) -> pl.DataFrame:
    value = pl.col("value")
    query = frame.lazy().group_by("group").agg(n=value.count(), mean=value.mean(), var=value.var(ddof=0))
    summary = query.collect(engine="streaming" if engine == "streaming" else "in-memory")
    return pl.DataFrame(posterior(summary.to_arrow(), ["group"]))


def race(frame: pl.DataFrame, runs: int) -> dict[str, float]:
    """Median seconds. The sides take turns, and the first round warms up."""
    sides: dict[str, Callable[[], object]] = {
        "groupbayes": lambda: with_groupbayes(frame),
        "polars in-memory": lambda: with_polars(frame, "in-memory"),
        "polars streaming": lambda: with_polars(frame, "streaming"),
    }
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(runs + 1):
        for name, side in sides.items():
            start = time.perf_counter()
            side()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000, help="of the large frames, with 20 to a group")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    for rows, runs in [(arguments.rows, arguments.runs), (1000, 101)]:
        for name in ("dense-ints", "sparse-ints", "strings"):
            seconds = race(pl.DataFrame(WORKLOADS[name].table(rows)), runs)
            shown = ", ".join(f"{side} {median * 1000:.2f} ms" for side, median in seconds.items())
            ours = seconds.pop("groupbayes")
            print(f"{rows:,} rows, {name}: {shown}; {min(seconds.values()) / ours:.2f}x")


if __name__ == "__main__":
    main()
