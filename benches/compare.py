"""Time groupbayes beside DuckDB and Polars on the same files, which are made in DIR when they are missing.

Each baseline is the fastest of its tools:

    bare   count, mean and variance per group, written to Parquet
    full   all that groupbayes writes, with NumPy and SciPy for the model

Flags after `--` go to groupbayes, as in `-- --backend gpu`. The variable SEED chooses the files of the suite `drawn`.
"""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from suites import SUITES
from timing import race

RELEASE_BINARY = Path(__file__).resolve().parents[1] / "target/release/groupbayes"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", type=Path, metavar="DIR")
    parser.add_argument("--suite", nargs="+", action="extend", choices=SUITES, help="default: all")
    parser.add_argument("--only", nargs="+", action="extend", metavar="NAME", help="only these workloads")
    parser.add_argument("--rows", type=int, default=20_000_000, help="of new files; those in DIR are used as they are")
    parser.add_argument("--runs", type=int, default=3, help="timed runs after the warm-up; 0 only makes the files")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results, for chart.py")
    parser.add_argument("--bin", type=Path, default=RELEASE_BINARY, help="default: the release build")
    parser.add_argument("--peers-only", action="store_true", help="leave groupbayes out")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    args.flags = sys.argv[split + 1 :]
    args.suite = args.suite or list(SUITES)
    names = {name for suite in args.suite for name in SUITES[suite].workloads}
    args.only = set(args.only or names)
    if unknown := args.only - names:
        parser.error(f"no workload {', '.join(sorted(unknown))}; there are {', '.join(sorted(names))}")
    args.bin = None if args.peers_only else args.bin.resolve()
    if args.runs and args.bin and not args.bin.is_file():
        parser.error(f"{args.bin} is missing: run `cargo build --release`, or pass --bin or --peers-only")
    return args


def describe(result: dict[str, Any]) -> str:
    lines = [" | ".join(f"{name} {seconds:.2f}s" for name, seconds in result["peers"].items())]
    if ours := result.get("groupbayes"):
        stages = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in ours["stages"].items())
        cells = [f"groupbayes {ours['seconds']:.2f}s ({stages})", f"{ours['peak_rss_bytes'] / 1e6:.0f} MB"]
        cells += [f"{ours[count]:,} {count}" for count in ("rows", "groups") if ours[count] is not None]
        cells += [f"{ratio:.2f}x {name}" for name, ratio in result["speedups"].items()]
        lines.append(" | ".join(cells))
    return "\n    ".join([result["name"], *lines])


def overall(results: list[dict[str, Any]]) -> str:
    ratios = {name: [result["speedups"][name] for result in results] for name in results[0]["speedups"]}
    return "; ".join(
        f"{name}: geomean {statistics.geometric_mean(each):.2f}x, worst {min(each):.2f}x"
        for name, each in ratios.items()
    )


def run_suite(name: str, args: argparse.Namespace) -> list[dict[str, Any]]:
    suite, results = SUITES[name], []
    chosen = {label: workload for label, workload in suite.workloads.items() if label in args.only}
    if chosen:
        print(f"== {name}", flush=True)
    for label, workload in chosen.items():
        source = workload.ensure(args.dir, label, args.rows)
        if args.runs:
            with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
                contest = suite.contest(source, workload.key_names(), Path(scratch))
                results.append({"suite": name, "name": label} | race(contest, args.bin, args.flags, args.runs))
            print(describe(results[-1]), flush=True)
    if results and args.bin:
        print(overall(results), flush=True)
    return results


def main() -> None:
    args = parse_arguments()
    args.dir.mkdir(parents=True, exist_ok=True)
    report = {
        "machine": {"system": platform.system(), "architecture": platform.machine(), "cores": os.cpu_count()},
        "versions": {name: metadata.version(name) for name in ("duckdb", "polars", "pyarrow", "numpy", "scipy")},
        "runs": args.runs,
        "flags": args.flags,
        "results": [result for name in args.suite for result in run_suite(name, args)],
    }
    if args.json:
        args.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
