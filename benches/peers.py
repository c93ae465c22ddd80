"""What a user would otherwise run: DuckDB or Polars for the rows, NumPy and SciPy for the model.

The comparison favours these peers. They are handed the prior, look special functions up by group size, need not keep
scored rows in order, and pay for no start-up or import.
"""

from pathlib import Path
from typing import TypeAlias

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from scipy import special

from workloads import TRUE_PRIOR

Floats: TypeAlias = NDArray[np.float64]
MU0, KAPPA0, ALPHA0, BETA0 = (TRUE_PRIOR[name] for name in ("mu", "kappa", "alpha", "beta"))

# Chan, Golub and LeVeque's pairwise update, of the stored summary `old` by the batch's summary `new`.
MERGED = {
    "n": "old.n + new.n",
    "mean": "old.mean + (new.mean - old.mean) * new.n / (old.n + new.n)",
    "var": "(old.n * old.var + new.n * new.var + (new.mean - old.mean) * (new.mean - old.mean) * old.n * new.n"
    " / (old.n + new.n)) / (old.n + new.n)",
}


def connect(database: Path | str = ":memory:") -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(database)
    connection.execute("set enable_progress_bar = false")
    return connection


def files(path: Path) -> str:
    return str(path / "*.parquet" if path.is_dir() else path)


def duckdb_summary(db: duckdb.DuckDBPyConnection, path: Path, keys: list[str]) -> duckdb.DuckDBPyRelation:
    rows = db.read_csv(str(path)) if path.suffix == ".csv" else db.read_parquet(files(path))
    by = ", ".join(f'"{key}"' for key in keys)
    return rows.aggregate(f"{by}, count(value) as n, avg(value) as mean, var_pop(value) as var", by)


def polars_summary(path: Path, keys: list[str]) -> pl.LazyFrame:
    value = pl.col("value").cast(pl.Float64)
    return pl.scan_parquet(files(path)).group_by(keys).agg(n=value.count(), mean=value.mean(), var=value.var(ddof=0))


def update(n: NDArray[np.int64], mean: Floats, var: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The Normal-Gamma posterior's mu, kappa, alpha and beta."""
    kappa = np.add(KAPPA0, n, dtype=np.float64)
    beta = BETA0 + n * var / 2 + KAPPA0 * n * (mean - MU0) ** 2 / (2 * kappa)
    return (KAPPA0 * MU0 + n * mean) / kappa, kappa, ALPHA0 + n / 2, beta


def statistics(summary: pa.Table) -> tuple[NDArray[np.int64], Floats, Floats]:
    return summary["n"].to_numpy().astype(np.int64), summary["mean"].to_numpy(), summary["var"].to_numpy()


def posterior(summary: pa.Table, keys: list[str]) -> pa.Table:
    """The default columns of `groupbayes fit`."""
    n, mean, var = statistics(summary)
    sizes = np.flatnonzero(np.bincount(n))

    def by_size(values: Floats) -> Floats:
        lookup = np.zeros(sizes[-1] + 1)
        lookup[sizes] = values
        return lookup[n]

    mu, _, alpha, beta = update(n, mean, var)
    a, k = ALPHA0 + sizes / 2, KAPPA0 + sizes
    sd = np.sqrt(beta / alpha)
    margin = by_size(special.stdtrit(2 * a, 0.975) / np.sqrt(k)) * sd
    spread = by_size(special.stdtrit(2 * a, 0.95) * np.sqrt(1 + 1 / k)) * sd
    normaliser = special.gammaln(a) - special.gammaln(ALPHA0) + ALPHA0 * np.log(BETA0)
    evidence = by_size(normaliser + np.log(KAPPA0 / k) / 2 - sizes / 2 * np.log(2 * np.pi)) - alpha * np.log(beta)
    gap = by_size(special.gammaln(a) - special.gammaln(a + 0.5) + (a + 0.5) * np.log(a + 0.5) - a * np.log(a) - 0.5)
    columns = {key: summary[key] for key in keys} | {
        "n": n,
        "sample_mean": mean,
        "sample_sd": np.sqrt(var * n / np.maximum(n - 1, 1)),
        "mean": mu,
        "mean_lower": mu - margin,
        "mean_upper": mu + margin,
        "sd": sd,
        "p5": mu - spread,
        "p50": mu,
        "p95": mu + spread,
        "log_evidence": evidence,
        "elbo": evidence - gap,
    }
    return pa.table(columns)


def write_posterior(summary: pa.Table, keys: list[str], out: Path) -> None:
    pq.write_table(posterior(summary, keys), out, use_dictionary=False)


def upsert_parquet(state: Path, batch: Path, new_state: Path, out: Path) -> None:
    """Add a batch to summaries kept in a Parquet file, and report on all of them."""
    with connect() as db:
        db.read_parquet(str(state)).create_view("old")
        duckdb_summary(db, batch, ["group"]).create_view("new")
        columns = ", ".join(f"coalesce({sql}, old.{name}, new.{name}) as {name}" for name, sql in MERGED.items())
        summary = db.sql(f'select "group", {columns} from old full join new using ("group")').to_arrow_table()
        db.from_arrow(summary).write_parquet(str(new_state))
    write_posterior(summary, ["group"], out)


def upsert_database(database: Path, batch: Path, out: Path) -> None:
    """The same, for summaries kept in the table `old` of a DuckDB database."""
    with connect(database) as db:
        duckdb_summary(db, batch, ["group"]).create_view("new")
        changes = ", ".join(f"{name} = {sql}" for name, sql in MERGED.items())
        db.execute(
            'merge into old using new on old."group" = new."group" '
            f"when matched then update set {changes} when not matched then insert"
        )
        summary = db.table("old").to_arrow_table()
    write_posterior(summary, ["group"], out)


def write_predictive(summary: pa.Table, out: Path) -> None:
    """All that scoring can know of a group beforehand."""
    n, mean, var = statistics(summary)
    mu, kappa, alpha, beta = update(n, mean, var)
    scale = np.sqrt(beta * (kappa + 1) / (alpha * kappa))
    log_peak = special.gammaln(alpha + 0.5) - special.gammaln(alpha) - np.log(np.sqrt(2 * np.pi * alpha) * scale)
    pq.write_table(
        pa.table({"group": summary["group"], "n": n, "expected": mu, "scale": scale, "log_peak": log_peak}), out
    )


def duckdb_join(db: duckdb.DuckDBPyConnection, rows: Path, predictive: Path) -> pa.Table:
    return db.read_parquet(str(rows)).join(db.read_parquet(str(predictive)), '"group"', "left").to_arrow_table()


def polars_join(rows: Path, predictive: Path) -> pa.Table:
    joined = pl.scan_parquet(rows).join(pl.scan_parquet(predictive), on="group", how="left")
    return joined.collect(engine="streaming").to_arrow()


def write_scores(joined: pa.Table, out: Path) -> None:
    """The columns of `groupbayes score`."""
    value, expected, scale, log_peak, n = (
        joined[name].to_numpy() for name in ("value", "expected", "scale", "log_peak", "n")
    )
    t, df = np.abs(value - expected) / scale, 2 * ALPHA0 + n
    scores = joined.drop_columns(["scale", "log_peak"])
    scores = scores.append_column("p_value", pa.array(2 * special.stdtr(df, -t)))
    scores = scores.append_column("log_density", pa.array(log_peak - (df + 1) / 2 * np.log1p(t * t / df)))
    pq.write_table(scores, out, use_dictionary=False)
