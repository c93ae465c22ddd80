"""Files that differ from the main workloads in writer, codec, layout, types, nulls and skew; and the CSV files."""

import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.random import Generator
from numpy.typing import NDArray

from workloads import WORKLOADS, Columns, Ids, Workload, labels, sparse_keys, string_keys, uniform, zipf

ROWS_PER_SMALL_FILE = 5_000


def one_hot_key(rng: Generator, rows: int, groups: int) -> Ids:
    return np.where(rng.random(rows) < 0.9, groups // 2, uniform(rng, rows, groups))


def drifting(rng: Generator, rows: int, groups: int) -> Ids:
    """Like a log: each row belongs to one of the few thousand groups that are active at its time."""
    return (np.arange(rows) * groups // rows + rng.integers(0, 3_000, rows)) % groups


def int32_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"user": pa.array(ids * 7 - 1_000_000, pa.int32())}


def nullable_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"account": pa.array(rng.integers(-(2**40), 2**40, groups)[ids], mask=rng.random(len(ids)) < 0.02)}


def code_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"code": pa.array([np.base_repr(group, 36) for group in range(groups)]).take(ids)}


def uuid_text_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"device": pa.array([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(groups)]).take(ids)}


def binary_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"digest": pa.array([rng.bytes(16) for _ in range(groups)], pa.binary(16)).take(ids)}


def url_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    depths = rng.integers(0, 10, groups)
    urls = [f"https://shop.example.com/{'category/' * depth}{group}.html" for group, depth in enumerate(depths)]
    return {"url": pa.array(urls, pa.large_string()).take(ids)}


def cyrillic_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"street": labels("улица", groups, ids)}


def three_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {
        "day": pa.array(19_000 + ids % 365, pa.int32()).cast(pa.date32()),
        "region": labels("r", 12, ids // 365 % 12),
        "shop": pa.array(ids // (365 * 12), pa.int16()),
    }


def nested_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    """Each key implies those before it."""
    return {"country": labels("c", 20, ids % 20), "city": labels("city", 500, ids % 500), "shop": pa.array(ids)}


def hour_and_host_keys(rng: Generator, ids: Ids, groups: int) -> Columns:
    hours = pa.array((470_000 + ids // 1_000) * 3_600_000_000, pa.timestamp("us", "UTC"))
    return {"hour": hours, "host": labels("host", 1_000, ids % 1_000)}


def float32_values(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(values.astype(np.float32))


def int32_values(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(values.astype(np.int32))


def int64_values(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array((values * 1_000).astype(np.int64))


def decimal_values(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(values).cast(pa.decimal128(12, 2))


def wide_decimal_values(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    """Spark's default for decimals."""
    return decimal_values(rng, values).cast(pa.decimal128(38, 18))


def nullable_values(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(values, mask=rng.random(len(values)) < 0.15)


def by_duckdb(table: pa.Table, path: Path) -> None:
    duckdb.from_arrow(table).write_parquet(str(path))


def by_duckdb_zstd(table: pa.Table, path: Path) -> None:
    duckdb.from_arrow(table).write_parquet(str(path), compression="zstd", row_group_size=500_000)


def by_duckdb_v2(table: pa.Table, path: Path) -> None:
    """Floats in split streams, and the lengths of text as differences."""
    db = duckdb.connect()
    db.register("rows", table)
    db.execute("copy rows to ? (format parquet, parquet_version v2)", [str(path)])


def by_polars(table: pa.Table, path: Path) -> None:
    pl.DataFrame(table).write_parquet(path)


def by_polars_lz4(table: pa.Table, path: Path) -> None:
    pl.DataFrame(table).write_parquet(path, compression="lz4", row_group_size=2_000_000)


def as_one_row_group(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, row_group_size=len(table))


def as_small_delta_row_groups(table: pa.Table, path: Path) -> None:
    encodings = {"user": "DELTA_BINARY_PACKED", "value": "BYTE_STREAM_SPLIT"}
    pq.write_table(
        table, path, row_group_size=10_000, use_dictionary=False, column_encoding=encodings, data_page_version="2.0"
    )


def as_small_files(table: pa.Table, path: Path) -> None:
    path.mkdir()
    for start in range(0, len(table), ROWS_PER_SMALL_FILE):
        pq.write_table(table.slice(start, ROWS_PER_SMALL_FILE), path / f"part-{start:010}.parquet")


def as_csv(table: pa.Table, path: Path) -> None:
    pl.DataFrame(table).write_csv(path, float_precision=4)


def as_quoted_csv(table: pa.Table, path: Path) -> None:
    pl.DataFrame(table).write_csv(path, float_precision=4, quote_style="non_numeric")


VARIED = {
    "duckdb-int32-float32": Workload(400, uniform, int32_keys, by_duckdb, float32_values),
    "duckdb-codes-decimal": Workload(2_000, zipf, code_keys, by_duckdb, decimal_values),
    "duckdb-zstd-nulls": Workload(40, uniform, nullable_keys, by_duckdb_zstd, nullable_values),
    "duckdb-v2-floats": Workload(4_000, uniform, code_keys, by_duckdb_v2),
    "duckdb-v2-text": Workload(300, uniform, string_keys, by_duckdb_v2, int64_values),
    "polars-uuid-text": Workload(50, uniform, uuid_text_keys, by_polars),
    "polars-hourly-log": Workload(60, drifting, hour_and_host_keys, by_polars, int32_values),
    "polars-lz4-three-keys": Workload(10, uniform, three_keys, by_polars_lz4, float32_values),
    "zstd-long-urls": Workload(100, zipf, url_keys, partial(pq.write_table, compression="zstd")),
    "gzip-ten-groups": Workload(
        2_000_000, uniform, code_keys, partial(pq.write_table, compression="gzip", compression_level=4), int64_values
    ),
    "uncompressed-hot-key": Workload(40, one_hot_key, sparse_keys, partial(pq.write_table, compression="none")),
    "binary-keys": Workload(8, uniform, binary_keys, values=int64_values),
    "one-row-group": Workload(100, uniform, string_keys, as_one_row_group),
    "small-delta-row-groups": Workload(30, drifting, int32_keys, as_small_delta_row_groups),
    "small-files": Workload(200, uniform, sparse_keys, as_small_files, suffix=""),
}

CSV = {
    f"csv-{name}": replace(WORKLOADS[name], writer=as_csv, suffix=".csv")
    for name in ("few-strings", "dense-ints", "strings", "two-keys")
}
CSV["csv-quoted"] = replace(CSV["csv-few-strings"], writer=as_quoted_csv)
