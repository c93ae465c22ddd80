"""Inputs that other tools wrote."""

import datetime as dt
import uuid
from decimal import Decimal
from functools import partial

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from driver import UNIT_PRIOR, assert_summarises, run, small_table
from lifelike import LIFELIKE
from varied import VARIED


def duckdb_copy(options):
    def write(table, path):
        with duckdb.connect() as db:
            db.register("source", table)
            db.execute(f"copy source to ? ({options})", [str(path)])

    return write


def plain_pyarrow(**options):
    return partial(pq.write_table, use_dictionary=False, **options)


def pandas_categories(table, path):
    table.to_pandas().astype({"tailnum": "category", "origin": "category"}).to_parquet(path)


WRITERS = {
    "pyarrow.parquet": pq.write_table,
    "pyarrow-brotli.parquet": partial(pq.write_table, compression="brotli"),
    "pyarrow-gzip-v1.parquet": partial(pq.write_table, compression="gzip", data_page_version="1.0"),
    "pyarrow-gzip-v2.parquet": partial(pq.write_table, compression="gzip", data_page_version="2.0"),
    "pyarrow-v2-checksums.parquet": partial(pq.write_table, data_page_version="2.0", write_page_checksum=True),
    "pyarrow-fallback.parquet": partial(pq.write_table, dictionary_pagesize_limit=512, data_page_size=1024),
    "pyarrow-delta-length.parquet": plain_pyarrow(column_encoding={"tailnum": "DELTA_LENGTH_BYTE_ARRAY"}),
    "pyarrow-delta.parquet": plain_pyarrow(column_encoding={"tailnum": "DELTA_BYTE_ARRAY"}),
    "pyarrow-split.parquet": plain_pyarrow(column_encoding={"arr_delay": "BYTE_STREAM_SPLIT"}),
    "duckdb.parquet": duckdb_copy("format parquet"),
    "duckdb-v2.parquet": duckdb_copy("format parquet, parquet_version v2, compression zstd"),
    "polars.parquet": lambda table, path: pl.DataFrame(table).write_parquet(path),
    "pandas.parquet": lambda table, path: table.to_pandas().to_parquet(path),
    "pandas-categories.parquet": pandas_categories,
    "pyarrow.csv": csv.write_csv,
    "duckdb.csv": duckdb_copy("format csv"),
    "duckdb.csv.gz": duckdb_copy("format csv, compression gzip"),
    "duckdb.csv.zst": duckdb_copy("format csv, compression zstd"),
    "polars.tsv": lambda table, path: pl.DataFrame(table).write_csv(path, separator="\t"),
    "pandas.csv": lambda table, path: table.to_pandas().to_csv(path),
    "pandas-european.csv": lambda table, path: table.to_pandas().to_csv(path, sep=";", decimal=",", index=False),
}
PARTITIONERS = {
    "pyarrow": lambda table, path: pq.write_to_dataset(table, path, partition_cols=["group"]),
    "duckdb": duckdb_copy("format parquet, partition_by ('group')"),
    "polars": lambda table, path: pl.DataFrame(table).write_parquet(path, partition_by="group"),
}
KEYS = [
    pa.array([0, 2**31, 2**32 - 1], pa.uint32()),
    pa.array([0, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([-128, 0, 127], pa.int8()),
    pa.array([True, False]),
    pa.array([dt.date(1, 1, 1), dt.date(1970, 1, 1), dt.date(9999, 12, 31)]),
    pa.array([-1, 0, 1_700_000_000_000_000], pa.timestamp("us", "Europe/Paris")),
    pa.array([Decimal("-1.25"), Decimal("1.25")], pa.decimal128(9, 2)),
    pa.array([Decimal(10**38 - 1), Decimal(1 - 10**38), Decimal(-1)], pa.decimal128(38, 0)),
    pa.array([Decimal(10**60), Decimal(10**60 + 1), Decimal(-(10**60))], pa.decimal256(70, 2)),
    pa.array([uuid.UUID(int=0).bytes, uuid.UUID(int=2**128 - 1).bytes], pa.uuid()),
    pa.array([b"", b"\0", b"\xff\xfe"]),
]
VALUES = [
    pa.array([2**31, 2**32 - 1, 7], pa.uint32()),
    pa.array([2**63, 2**64 - 1, 7], pa.uint64()),
    pa.array([True, False, True]),
    *(
        pa.array([Decimal(10**digits - 1) / 100, Decimal(-(10**digits) // 3) / 100, None], pa.decimal128(digits, 2))
        for digits in (2, 4, 6, 9, 11, 14, 16, 18, 19, 27)
    ),
    pa.array([Decimal(10**60), Decimal(-3 * 10**59), Decimal("0.25")], pa.decimal256(70, 2)),
]


@pytest.mark.parametrize("name", WRITERS)
def test_each_writer_gives_the_same_groups(fit, flights, tmp_path, name):
    rows = flights.filter(pc.field("month") == 2)
    WRITERS[name](rows, tmp_path / name)
    by = ["origin", "tailnum"]
    assert_summarises(fit(tmp_path / name, by=by, value="arr_delay").table, rows, by, "arr_delay")


@pytest.mark.parametrize("writer", PARTITIONERS)
def test_partition_values_come_back_as_they_were(fit, tmp_path, writer):
    rows = small_table(0).set_column(0, "group", [["007", "7", "a/b=c", "50% + 1", "Zürich", None] * 10])
    PARTITIONERS[writer](rows, tmp_path / "lake")
    assert_summarises(fit(tmp_path / "lake").table, rows)


@pytest.mark.parametrize("name", VARIED | LIFELIKE)
def test_the_varied_benchmark_files_are_read_correctly(fit, tmp_path, name):
    workload = (VARIED | LIFELIKE)[name]
    path, by = workload.ensure(tmp_path, name, 30_000), workload.key_names()
    assert_summarises(fit(path, by=by).table, pq.read_table(path), by)


@pytest.mark.parametrize("keys", KEYS, ids=lambda array: str(array.type))
def test_keys_keep_their_type(fit, tmp_path, keys):
    with_null = pa.concat_arrays([keys, pa.nulls(1, keys.type)])
    rows = small_table(0).set_column(0, "group", with_null.take([row % len(with_null) for row in range(60)]))
    pq.write_table(rows, tmp_path / "rows.parquet")
    result = fit(tmp_path / "rows.parquet", *UNIT_PRIOR).table
    assert result["group"].type == keys.type
    assert_summarises(result, rows)


@pytest.mark.parametrize("dictionary", [False, True])
def test_the_timestamps_of_spark_keep_their_instants(fit, tmp_path, dictionary):
    days = [dt.datetime(1, 1, 1), dt.datetime(1969, 12, 31, 23, 59, 59, 999_999), dt.datetime(9999, 12, 31, 1), None]
    rows = small_table(0).set_column(0, "group", pa.array(days * 15, pa.timestamp("us")))
    pq.write_table(rows, tmp_path / "rows.parquet", use_deprecated_int96_timestamps=True, use_dictionary=dictionary)
    assert_summarises(fit(tmp_path / "rows.parquet", *UNIT_PRIOR).table, rows)


@pytest.mark.parametrize("values", VALUES, ids=lambda array: str(array.type))
def test_values_keep_their_magnitude(fit, tmp_path, values):
    rows = small_table(0).set_column(1, "value", pa.concat_arrays([values] * 20))
    pq.write_table(rows, tmp_path / "rows.parquet")
    assert_summarises(fit(tmp_path / "rows.parquet", *UNIT_PRIOR).table, rows)


@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "int8", "uint32", "int64"])
def test_split_streams_give_their_values(fit, tmp_path, kind):
    rng, path = np.random.default_rng(1), tmp_path / "rows.parquet"
    values = np.frombuffer(rng.bytes(160_000), kind)[:20_000].copy()
    values[~np.isfinite(values) | (np.abs(values) > np.float64(1e100))] = 1
    column = pa.array(values, mask=rng.random(len(values)) < 0.2)
    rows = pa.table({"group": column, "value": column})
    pq.write_table(rows, path, use_dictionary=False, use_byte_stream_split=True, max_rows_per_page=9_001)
    assert "BYTE_STREAM_SPLIT" in pq.read_metadata(path).row_group(0).column(1).encodings
    assert_summarises(fit(path, *UNIT_PRIOR).table, rows)


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_a_page_that_fails_its_checksum_is_refused(tmp_path, page_version, dictionary):
    path, out = tmp_path / "checked.parquet", tmp_path / "result.parquet"
    options = {"data_page_version": page_version, "use_dictionary": dictionary, "write_statistics": False}
    pq.write_table(small_table(0, rows=5_000), path, compression="none", write_page_checksum=True, **options)
    run("fit", path, "-o", out)
    earlier = out.read_bytes()

    # One bit of one value: the page still decodes, so only the checksum can tell.
    damaged = bytearray(path.read_bytes())
    damaged[damaged.index(pa.array([49.0]).buffers()[1].to_pybytes()[:8])] ^= 1
    path.write_bytes(damaged)
    assert len(pq.read_table(path)) == 5_000
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(path, page_checksum_verification=True)

    message = run("fit", path, "-o", out, status=1).stderr
    assert path.name in message
    assert any(word in message.replace(str(path), "").lower() for word in ("checksum", "crc"))
    assert out.read_bytes() == earlier
    assert set(tmp_path.iterdir()) == {path, out}


def test_seconds_keep_their_time_zone(fit, tmp_path):
    keys = pa.array([0, 1_700_000_000], pa.timestamp("s", "Europe/Paris"))
    pq.write_table(pa.table({"group": keys, "value": [1.0, 2.0]}), tmp_path / "rows.parquet")
    result = fit(tmp_path / "rows.parquet", "--sort", *UNIT_PRIOR).table
    assert result["group"] == pq.read_table(tmp_path / "rows.parquet")["group"]
    assert result["group"].type.tz == "Europe/Paris"


def test_dates_that_were_milliseconds_stay_dates(fit, tmp_path):
    days = pa.array([0, 19_000], pa.date32())
    pq.write_table(pa.table({"group": days.cast(pa.date64()), "value": [1.0, 2.0]}), tmp_path / "rows.parquet")
    assert pq.read_table(fit(tmp_path / "rows.parquet", *UNIT_PRIOR, "--sort").path)["group"].chunk(0) == days
