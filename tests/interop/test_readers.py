"""Results open in other tools, with the same numbers and nulls."""

import random

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from driver import SAMPLE, UNIT_PRIOR, assert_summarises, run

PARQUET_READERS = {
    "pyarrow": pq.read_table,
    "duckdb": lambda path: duckdb.read_parquet(str(path)).to_arrow_table(),
    "polars": lambda path: pl.read_parquet(path).to_arrow(),
    "pandas": lambda path: pa.Table.from_pandas(pd.read_parquet(path)),
}
CSV_READERS = {
    "pyarrow": lambda path: csv.read_csv(path, convert_options=csv.ConvertOptions(strings_can_be_null=True)),
    "duckdb": lambda path: duckdb.read_csv(str(path)).to_arrow_table(),
    "polars": lambda path: pl.read_csv(path).to_arrow(),
    "pandas": lambda path: pa.Table.from_pandas(pd.read_csv(path, float_precision="round_trip")),
}
# As the Parquet format names them. Its plain LZ4 is deprecated, and readers disagree on the framing.
CODECS = {
    "none": "UNCOMPRESSED",
    "snappy": "SNAPPY",
    "zstd": "ZSTD",
    "gzip": "GZIP",
    "lz4": "LZ4_RAW",
    "brotli": "BROTLI",
}
BY_AIRCRAFT = ["fit", SAMPLE, "--by", "tailnum", "--value", "arr_delay", "--sort"]


@pytest.fixture(scope="module")
def expected(flights, tmp_path_factory):
    path = tmp_path_factory.mktemp("expected") / "result.parquet"
    run(*BY_AIRCRAFT, "-o", path)
    table = pq.read_table(path)
    assert_summarises(table, flights, ["tailnum"], "arr_delay")
    assert all(table[name].null_count > 0 for name in ("tailnum", "sample_mean", "sample_sd"))
    return table.to_pydict()


@pytest.mark.parametrize("compression", ["auto", *CODECS])
def test_parquet_results_open_everywhere(expected, tmp_path, compression):
    path = tmp_path / "result.parquet"
    run(*BY_AIRCRAFT, "--compression", compression, "-o", path)
    for name, read in PARQUET_READERS.items():
        assert read(path).to_pydict() == expected, name
    if compression != "auto":
        used = duckdb.execute("select distinct compression from parquet_metadata(?)", [str(path)]).fetchall()
        assert used == [(CODECS[compression],)]


@pytest.mark.parametrize("reader", CSV_READERS)
def test_csv_results_round_trip(expected, tmp_path, reader):
    path = tmp_path / "result.csv"
    run(*BY_AIRCRAFT, "-o", path)
    assert CSV_READERS[reader](path).to_pydict() == expected


def test_a_result_of_many_row_groups_opens_everywhere(fit, tmp_path):
    keys = [None, *range(1, 600_000)]
    values = [None if row % 5 == 0 else row / 4 for row in range(len(keys))]
    pq.write_table(pa.table({"group": keys, "value": values}), tmp_path / "rows.parquet")
    result = fit(tmp_path / "rows.parquet", *UNIT_PRIOR)
    assert pq.read_metadata(result.path).num_row_groups > 1
    for name, read in PARQUET_READERS.items():
        table = read(result.path)
        assert len(table) == table["sample_sd"].null_count == len(keys), name
        found = zip(table["group"].to_pylist(), table["sample_mean"].to_pylist(), strict=True)
        assert dict(found) == dict(zip(keys, values, strict=True)), name


@pytest.mark.parametrize("kind", [pa.binary(20), pa.uuid()], ids=["digest", "uuid"])
def test_random_binary_keys_open_everywhere_with_true_statistics(fit, tmp_path, kind):
    rng = random.Random(1)
    keys = [None, *{rng.randbytes(kind.byte_width): None for _ in range(50_000)}]
    stored = pa.binary(kind.byte_width)
    rows = pa.table({"group": pa.array(keys, stored).cast(kind), "value": range(len(keys))})
    pq.write_table(rows, tmp_path / "rows.parquet")
    path = fit(tmp_path / "rows.parquet", *UNIT_PRIOR).path
    result, expected = pq.ParquetFile(path), {key: row for row, key in enumerate(keys)}
    assert result.schema_arrow.field("group").type == kind
    for number in range(result.num_row_groups):
        cells = result.read_row_group(number)["group"].cast(stored)
        present, chunk = cells.drop_null().to_pylist(), result.metadata.row_group(number).column(0)
        assert chunk.compression == "UNCOMPRESSED"
        assert (chunk.statistics.min_raw, chunk.statistics.max_raw) == (min(present), max(present))
        assert chunk.statistics.null_count == cells.null_count
    for name, pairs in {
        "pyarrow": zip(*result.read(["group", "sample_mean"]).to_pydict().values(), strict=True),
        "duckdb": duckdb.read_parquet(str(path)).select('"group", sample_mean').fetchall(),
        "polars": pl.read_parquet(path, columns=["group", "sample_mean"]).rows(),
    }.items():
        assert {getattr(key, "bytes", key): mean for key, mean in pairs} == expected, name


def test_wide_binary_keys_get_no_statistics_that_are_narrower(fit, tmp_path):
    """DuckDB reads them here, since pyarrow would abort."""
    keys = pa.array([b"a" * 65, b"b" * 65], pa.binary(65))
    pq.write_table(pa.table({"group": keys, "value": [1.0, 2.0]}), tmp_path / "rows.parquet")
    path = fit(tmp_path / "rows.parquet", *UNIT_PRIOR).path
    query = "select stats_min_value, stats_max_value from parquet_metadata(?) where column_id = 0"
    assert duckdb.execute(query, [str(path)]).fetchall() == [(None, None)]
    assert pq.read_table(path, filters=[("group", "=", keys[1])])["sample_mean"].to_pylist() == [2.0]


def test_filters_pushed_into_a_result_lose_no_rows(expected, tmp_path):
    """Readers skip row groups by their statistics, so wrong ones would drop rows silently."""
    path = tmp_path / "result.parquet"
    run(*BY_AIRCRAFT, "-o", path)
    for column in ("tailnum", "n", "mean", "sample_sd"):
        present = [cell for cell in expected[column] if cell is not None]
        for cell in (min(present), max(present)):
            query = f"select count(*) from read_parquet(?) where {column} = ?"
            counts = [
                duckdb.execute(query, [str(path), cell]).fetchall()[0][0],
                len(pl.scan_parquet(path).filter(pl.col(column) == cell).collect()),
                len(pq.read_table(path, filters=[(column, "=", cell)])),
            ]
            assert counts == [present.count(cell)] * 3, column
