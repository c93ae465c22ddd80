"""The eight main workloads, and the generator behind every benchmark file.

A file has key columns and a `value`. Group counts scale with the rows. Each group's mean and precision are drawn
from TRUE_PRIOR, so a learned prior can be checked against the truth.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.random import Generator
from numpy.typing import NDArray

TRUE_PRIOR = {"mu": 100.0, "kappa": 0.5, "alpha": 4.0, "beta": 75.0}

Ids: TypeAlias = NDArray[np.int64]
Columns: TypeAlias = dict[str, pa.Array]


def uniform(rng: Generator, rows: int, groups: int) -> Ids:
    return rng.integers(0, groups, rows)


def ascending(rng: Generator, rows: int, groups: int) -> Ids:
    return np.sort(uniform(rng, rows, groups))


def zipf(rng: Generator, rows: int, groups: int) -> Ids:
    return rng.permutation(groups)[(groups ** rng.random(rows)).astype(np.int64) - 1]


def labels(prefix: str, count: int, ids: Ids) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(np.arange(count)).cast(pa.string()), 9, "0")
    return pc.binary_join_element_wise(prefix, digits, "-").take(ids)


def dense_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"group": pa.array(ids)}


def sparse_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"group": pa.array(np.sort(rng.integers(0, 2**62, groups))[ids])}


def string_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"group": labels("sku", groups, ids)}


def pair_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"group": labels("store", 200, ids % 200), "item": pa.array(ids // 200, pa.int32())}


def float64_values(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(values)


@dataclass(frozen=True)
class Workload:
    """How to draw a table, and how to write it."""

    rows_per_group: int
    spread: Callable[[Generator, int, int], Ids]
    keys: Callable[[Generator, Ids, int], Columns]
    writer: Callable[[pa.Table, Path], None] = pq.write_table
    values: Callable[[Generator, NDArray[np.float64]], pa.Array] = float64_values
    suffix: str = ".parquet"

    def table(self, rows: int, seed: int = 1) -> pa.Table:
        rng = np.random.default_rng(seed)
        groups = max(rows // self.rows_per_group, 2)
        precision = rng.gamma(TRUE_PRIOR["alpha"], 1 / TRUE_PRIOR["beta"], groups)
        mean = rng.normal(TRUE_PRIOR["mu"], (TRUE_PRIOR["kappa"] * precision) ** -0.5)
        ids = self.spread(rng, rows, groups)
        value = mean[ids] + rng.standard_normal(rows) * (precision**-0.5)[ids]
        return pa.table({**self.keys(rng, ids, groups), "value": self.values(rng, value)})

    def key_names(self) -> list[str]:
        return [name for name in self.table(2).column_names if name != "value"]

    def ensure(self, folder: Path, name: str, rows: int) -> Path:
        """The workload's file or folder, made if it is missing. An interrupted run leaves none under that name."""
        path = folder / (name + self.suffix)
        if not path.exists():
            partial = folder / f".{path.name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            self.writer(self.table(rows), partial)
            partial.rename(path)
        return path


WORKLOADS = {
    "few-strings": Workload(20_000, uniform, string_keys),
    "dense-ints": Workload(20, uniform, dense_keys),
    "sparse-ints": Workload(20, uniform, sparse_keys),
    "zipf-ints": Workload(10, zipf, sparse_keys),
    "strings": Workload(20, uniform, string_keys),
    "two-keys": Workload(20, uniform, pair_keys),
    "sorted": Workload(20, ascending, sparse_keys),
    "tiny-groups": Workload(3, uniform, sparse_keys),
}
