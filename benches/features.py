"""Time each feature of the command beside a plain fit, on fresh rows, and print a Markdown table.

Rows beyond 20 million repeat the first 20 million, so the groups stay the same.
"""

import argparse
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from compare import RELEASE_BINARY

MOST_FRESH_ROWS = 20_000_000
FIT = "fit rows.parquet -o run/out.parquet"
FEATURES = {
    "plain fit": FIT,
    "known-variance": f"{FIT} --model known-variance",
    "known-mean": f"{FIT} --model known-mean",
    "`--prior evidence`": f"{FIT} --prior evidence",
    "`--transform log`": f"{FIT} --transform log",
    "`--columns all --threshold`": f"{FIT} --columns all --threshold 100",
    "`--sort`": f"{FIT} --sort",
    "`--memory-limit 200MB`": f"{FIT} --memory-limit 200MB",
    "`--calibrate`": f"{FIT} --calibrate",
    "99 quantiles": f"{FIT} --quantiles {','.join(str(percent / 100) for percent in range(1, 100))}",
    "two keys, `--prior-by` one": f"{FIT} --by region,group --prior-by region",
    "CSV output": "fit rows.parquet -o run/out.csv",
    "`--state --discount`": f"{FIT} --state run/state.parquet --discount 0.9",
    "`merge`": "merge state.parquet -o run/state.parquet",
    "`score`": "score rows.parquet --fit fit.parquet -o run/out.parquet",
    "`score --below`": "score rows.parquet --fit fit.parquet --below 0.0001 -o run/out.parquet",
    "`check --report`": "check rows.parquet --report run/page.html",
}


def write_rows(path: Path, rows: int) -> None:
    rng, fresh = np.random.default_rng(7), min(rows, MOST_FRESH_ROWS)
    groups = fresh // 20
    ids = rng.integers(0, groups, fresh)
    value = np.exp(rng.normal(4.5, 0.2, groups)[ids] + rng.normal(0, 0.2, fresh))
    regions = max(groups // 1000, 2)
    table = pa.table({"region": ids % regions, "group": rng.integers(0, 2**62, groups)[ids], "value": value})
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(rows // fresh):
            writer.write_table(table)


def seconds(binary: Path, folder: Path, arguments: str) -> float:
    shutil.rmtree(folder / "run", ignore_errors=True)
    (folder / "run").mkdir()
    start = time.perf_counter()
    subprocess.run([binary, *shlex.split(arguments), "--quiet"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 20_000_000, 200_000_000])
    parser.add_argument("--runs", type=int, default=2, help="the fastest counts")
    parser.add_argument("--bin", type=Path, default=RELEASE_BINARY)
    args = parser.parse_args()
    binary, cells = args.bin.resolve(), {name: [name] for name in FEATURES}
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_rows(folder / "rows.parquet", rows)
            seconds(binary, folder, "fit rows.parquet --state state.parquet -o fit.parquet")
            for feature, arguments in FEATURES.items():
                best = min(seconds(binary, folder, arguments) for _ in range(args.runs))
                cells[feature].append(f"{best * 1000:,.0f}")
    header = ["Milliseconds", *(f"{rows:,} rows" for rows in args.rows)]
    for line in [header, ["---", *["--:"] * len(args.rows)], *cells.values()]:
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
