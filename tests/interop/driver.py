"""Run the binary as a user would, and read what it wrote."""

import json
import os
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("GROUPBAYES_BIN", ROOT / "target/release/groupbayes")).resolve()
SAMPLE = ROOT / "data/flights.parquet"
PUBLIC_DATA = ROOT.parent / "shared/data"
MODELS = ["normal-gamma", "known-variance", "known-mean"]
UNIT_PRIOR = ["--prior", "mu=0,kappa=1,alpha=1,beta=1"]


def run(*arguments, status=0, env=None):
    done = subprocess.run(
        [BINARY, *map(str, arguments)], stdin=subprocess.DEVNULL, capture_output=True, text=True, env=env, timeout=240
    )
    assert done.returncode == status, done.stderr
    assert "panicked" not in done.stderr
    return done


@dataclass
class Result:
    path: Path
    summary: dict

    @property
    def table(self):
        return pq.read_table(self.path)

    @property
    def footer(self):
        return json.loads(pq.read_metadata(self.path).metadata[b"groupbayes"])


def keys_of(table, by):
    return zip(*(table[name].to_pylist() for name in by), strict=True)


def has_gpu():
    return any(line.startswith("gpu") for line in run("devices").stdout.splitlines())


def lacking(what, variable):
    """Skips the test, or fails it where the environment promises what it needs."""
    (pytest.fail if os.environ.get(variable) == "1" else pytest.skip)(f"no {what}")


def with_binary_on_path():
    """An environment for scripts that call `groupbayes` by name."""
    return os.environ | {"PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"}


def write_rows(path, groups, values, **options):
    pq.write_table(pa.table({"group": groups, "value": values}), path, **options)
    return path


def assert_summarises(result, rows, by=("group",), value="value"):
    """The result has one row for each key of the input, with the count, mean and sd of its values."""

    groups = defaultdict(list)
    for key, cell in zip(keys_of(rows, by), rows[value].to_pylist(), strict=True):
        groups[key] += [] if cell is None else [float(cell)]
    found = dict(zip(keys_of(result, by), result.select(["n", "sample_mean", "sample_sd"]).to_pylist(), strict=True))
    assert len(result) == len(groups)
    assert found.keys() == groups.keys()
    for key, values in groups.items():
        assert found[key]["n"] == len(values), key
        expected = [fmean(values) if values else None, stdev(values) if len(values) > 1 else None]
        rounding = 1e-11 * max(map(abs, values), default=0)
        assert [found[key]["sample_mean"], found[key]["sample_sd"]] == pytest.approx(expected, abs=rounding), key


def small_table(index, rows=60):
    """Batches that share their keys and differ in their values."""
    values = [(row * row + 31 * index) % 101 + index / 8 for row in range(rows)]
    return pa.table({"group": [f"k{row % 7}" for row in range(rows)], "value": values})
