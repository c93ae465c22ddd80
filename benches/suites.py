"""The jobs that are compared, by suite."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import peers
from drawn import draw
from lifelike import LIFELIKE
from timing import Contest
from varied import CSV, VARIED
from workloads import WORKLOADS, Workload

DOCUMENTED_SEED = 6


def fit(source: Path, keys: list[str], scratch: Path) -> Contest:
    """`bare` writes each group's count, mean and variance; `full` goes on to the columns that groupbayes writes."""
    out, db = scratch / "out.parquet", peers.connect()
    jobs: dict[str, Callable[[], object]] = {
        "bare duckdb": lambda: peers.duckdb_summary(db, source, keys).write_parquet(str(out))
    }
    if source.suffix != ".csv":
        query = peers.polars_summary
        jobs |= {
            "bare polars": lambda: query(source, keys).sink_parquet(out, compression="snappy", engine="streaming"),
            "full duckdb": lambda: peers.write_posterior(
                peers.duckdb_summary(db, source, keys).to_arrow_table(), keys, out
            ),
            "full polars": lambda: peers.write_posterior(
                query(source, keys).collect(engine="streaming").to_arrow(), keys, out
            ),
        }
    return Contest(["fit", source, "--by", ",".join(keys)], jobs, out)


def write_next_batch(history: Path, batch: Path) -> None:
    """A twentieth as many rows as the history, of which one in twenty starts a new group."""
    table = pq.read_table(history)
    table = table.slice(0, len(table) // 20)
    rng = np.random.default_rng(2)
    group = table["group"].to_numpy() + (rng.random(len(table)) < 0.05)
    pq.write_table(pa.table({"group": group, "value": rng.normal(table["value"].to_numpy())}), batch)


def add_to_state(history: Path, keys: list[str], scratch: Path) -> Contest:
    """Add a batch to the saved summaries of the history, save them, and write every group's posterior."""
    out, batch, summaries = (scratch / f"{name}.parquet" for name in ("out", "batch", "summaries"))
    saved, live = scratch / "saved", scratch / "live"
    saved.mkdir()
    write_next_batch(history, batch)
    with peers.connect(saved / "state.duckdb") as db:
        peers.duckdb_summary(db, history, keys).create("old")
        db.table("old").write_parquet(str(summaries))

    def restore() -> None:
        shutil.rmtree(live, ignore_errors=True)
        shutil.copytree(saved, live)

    jobs: dict[str, Callable[[], object]] = {
        "full duckdb-parquet": lambda: peers.upsert_parquet(summaries, batch, live / summaries.name, out),
        "full duckdb-merge": lambda: peers.upsert_database(live / "state.duckdb", batch, out),
    }
    setup: list[str | Path] = ["fit", history, "--state", saved / "state.parquet"]
    return Contest(["fit", batch, "--state", live / "state.parquet"], jobs, out, restore, [setup])


def score(source: Path, keys: list[str], scratch: Path) -> Contest:
    """Look up each row's group in an earlier fit, and write the row with its p-value and log density."""
    out, ours, theirs = (scratch / f"{name}.parquet" for name in ("out", "fit", "predictive"))
    db = peers.connect()
    peers.write_predictive(peers.duckdb_summary(db, source, keys).to_arrow_table(), theirs)
    jobs: dict[str, Callable[[], object]] = {
        "full duckdb": lambda: peers.write_scores(peers.duckdb_join(db, source, theirs), out),
        "full polars": lambda: peers.write_scores(peers.polars_join(source, theirs), out),
    }
    return Contest(["score", source, "--fit", ours], jobs, out, setup=[["fit", source, "-o", ours]])


@dataclass(frozen=True)
class Suite:
    contest: Callable[[Path, list[str], Path], Contest]
    workloads: dict[str, Workload]


SUITES = {
    "workloads": Suite(fit, WORKLOADS),
    "varied": Suite(fit, VARIED),
    "lifelike": Suite(fit, LIFELIKE),
    "drawn": Suite(fit, draw(int(os.environ.get("SEED", DOCUMENTED_SEED)))),
    "csv": Suite(fit, CSV),
    # At 20M rows: 1M rows into 6.3M groups, and 20M rows against 1M groups.
    "state": Suite(add_to_state, {"tiny-groups": WORKLOADS["tiny-groups"]}),
    "score": Suite(score, {"sparse-ints": WORKLOADS["sparse-ints"]}),
}
