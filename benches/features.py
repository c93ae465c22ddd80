"""Time each feature through each interface on fresh rows, and print a Markdown table of milliseconds and megabytes.

The command is timed as a whole process, Rust and Python around the call. Python's results stay in memory, unless
the feature is an output. Rows beyond 20 million repeat the first 20 million, so the groups stay the same.
It needs `cargo build --release --bins --examples` and `pip install .`.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import bucket
from compare import RELEASE_BINARY

MOST_FRESH_ROWS = 20_000_000
PERCENTILES = [percent / 100 for percent in range(1, 100)]
TIMED_CALL = """
from time import perf_counter
from groupbayes import check, fit, load
start = perf_counter()
result = {}
print(perf_counter() - start)
"""


def fit(source: str = "data/rows.parquet", **options: object) -> tuple[str, str]:
    """The command's arguments and the Python call."""
    flags = []
    for name, value in options.items():
        flag, values = "--" + name.replace("_", "-"), value if isinstance(value, list) else [value]
        flags += [flag] if value is True else [flag, ",".join(map(str, values))]
    return f"fit {source} -o run/out.parquet {shlex.join(flags)}", f"fit({source!r}, **{options!r})"


SCORE = "score data/rows.parquet --fit fit.parquet -o run/out.parquet"
FEATURES: dict[str, tuple[str, str | None]] = {
    "plain fit": fit(),
    "known-variance": fit(model="known-variance"),
    "known-mean": fit(model="known-mean"),
    "`--prior evidence`": fit(prior="evidence"),
    "`--prior` of a result": fit(prior="fit.parquet"),
    "`--transform log`": fit(transform="log"),
    "`--columns all --threshold`": fit(columns="all", threshold=100),
    "`--sort`": fit(sort=True),
    "`--memory-limit 200MB`": fit(memory_limit="200MB"),
    "`--calibrate`": fit(calibrate=True),
    "99 quantiles": fit(quantiles=PERCENTILES),
    "two keys, `--prior-by` one": fit(by=["region", "group"], prior_by="region"),
    "`--state --discount`": fit(state="run/state.parquet", discount=0.9),
    "S3 input, on loopback": fit("s3://data/rows.parquet"),
    "CSV input": fit("data/rows.csv"),
    "CSV output": ("fit data/rows.parquet -o run/out.csv", "fit('data/rows.parquet').write('run/out.csv')"),
    "`merge`": ("merge state.parquet -o run/state.parquet", None),
    "`score`": (SCORE, "load('fit.parquet').score('data/rows.parquet')"),
    "`score --below`": (f"{SCORE} --below 0.0001", "load('fit.parquet').score('data/rows.parquet', below=0.0001)"),
    "`check --report`": ("check data/rows.parquet --report run/page.html", "check('data/rows.parquet')"),
}


def write_rows(folder: Path, rows: int) -> None:
    rng, fresh = np.random.default_rng(7), min(rows, MOST_FRESH_ROWS)
    groups = fresh // 20
    ids = rng.integers(0, groups, fresh)
    value = np.exp(rng.normal(4.5, 0.2, groups)[ids] + rng.normal(0, 0.2, fresh))
    regions = max(groups // 1000, 2)
    table = pa.table({"region": ids % regions, "group": rng.integers(0, 2**62, groups)[ids], "value": value})
    folder.mkdir()
    with pq.ParquetWriter(folder / "rows.parquet", table.schema) as writer, (folder / "rows.csv").open("wb") as text:
        for copy in range(rows // fresh):
            writer.write_table(table)
            pl.DataFrame(table).write_csv(text, include_header=copy == 0, float_precision=4)


def measure(command: list[str | Path], folder: Path, environment: dict[str, str]) -> tuple[float, float, list[str]]:
    """Seconds, peak bytes, and the words that it printed."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    (folder / "run").mkdir()
    launcher: list[str | Path] = [sys.executable, "-I", "-S", Path(__file__).resolve().with_name("measure.py")]
    *words, seconds, peak = subprocess.check_output(
        [*launcher, *command], cwd=folder, env=environment, text=True
    ).split()
    return float(seconds), float(peak), words


def cell(feature: str, binary: Path, runs: int, folder: Path, environment: dict[str, str]) -> str:
    arguments, call = FEATURES[feature]
    flags = [*shlex.split(arguments), "--quiet"]
    seconds, peak, _ = min(measure([binary, *flags], folder, environment) for _ in range(runs))
    callers: list[list[str | Path]] = [[binary.parent / "examples/library", *flags]]
    callers += [[sys.executable, "-c", TIMED_CALL.format(call)]] if call else []
    inner = [min(float(measure(caller, folder, environment)[2][-1]) for _ in range(runs)) for caller in callers]
    return " / ".join(f"{each * 1000:,.0f}" for each in [seconds, *inner]) + f" ({peak / 1e6:,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 20_000_000, 200_000_000])
    parser.add_argument("--runs", type=int, default=2, help="the fastest counts")
    parser.add_argument("--bin", type=Path, default=RELEASE_BINARY)
    args = parser.parse_args()
    binary, cells = args.bin.resolve(), {name: [name] for name in FEATURES}
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as name, bucket.serve(Path(name)) as environment:
            folder = Path(name)
            write_rows(folder / "data", rows)
            first_fit = "fit data/rows.parquet --state state.parquet -o fit.parquet --quiet"
            subprocess.run([binary, *first_fit.split()], cwd=folder, check=True)
            for feature in FEATURES:
                cells[feature].append(cell(feature, binary, args.runs, folder, environment))
    header = ["Command / Rust / Python, ms (command's MB)", *(f"{rows:,} rows" for rows in args.rows)]
    for line in [header, ["---", *["--:"] * len(args.rows)], *cells.values()]:
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
