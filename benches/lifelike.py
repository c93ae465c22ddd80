"""Files like those of nightly jobs over stores, sensors and endpoints."""

from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.random import Generator
from numpy.typing import NDArray

from varied import by_duckdb, by_polars, drifting, float32_values, int32_values, nullable_values
from workloads import TRUE_PRIOR, Columns, Ids, Workload, ascending, uniform, zipf

MEAN_ROWS_PER_UPLOAD = 7_000
WORDS = (
    "account billing cart catalog checkout delivery events gateway identity inventory invoices loyalty media "
    "notifications orders payments pricing recommendations returns reviews search sessions shipping tax"
)


def polled(rng: Generator, rows: int, groups: int) -> Ids:
    """Every group reports in turn, and misses one turn in thirty."""
    return np.cumsum(1 + (rng.random(rows) < 1 / 30)) % groups


def lognormal(rng: Generator, rows: int, groups: int) -> Ids:
    """Group sizes have a long tail, but no group dominates."""
    weights = rng.lognormal(0, 1.5, groups)
    return rng.permutation(np.repeat(np.arange(groups), rng.multinomial(rows, weights / weights.sum())))


def bursts(rng: Generator, rows: int, groups: int) -> Ids:
    """A group sends about a dozen rows at a time."""
    burst = np.cumsum(rng.random(rows) < 1 / 12)
    return uniform(rng, int(burst[-1]) + 1, groups)[burst]


def pick(choices: str, ids: Ids) -> pa.Array:
    words = choices.split()
    return pa.array(words).take(ids % len(words))


def digits(numbers: Ids) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def random_bytes(rng: Generator, count: int, width: int) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(width), count, [None, pa.py_buffer(rng.bytes(count * width))])


def random_hex(rng: Generator, count: int, length: int) -> pa.Array:
    text = pa.py_buffer(rng.bytes(count * length // 2).hex().encode())
    return pa.Array.from_buffers(pa.binary(length), count, [None, text]).cast(pa.binary()).cast(pa.string())


def store_and_barcode(rng: Generator, ids: Ids, groups: int) -> Columns:
    barcodes = digits(rng.integers(4 * 10**12, 9 * 10**12, groups // 140 + 1))
    return {"store": pa.array(1_001 + ids % 140 * 3, pa.int16()), "barcode": barcodes.take(ids // 140)}


def store_and_day(rng: Generator, ids: Ids, groups: int) -> Columns:
    days = pa.array(20_000 + ids % 90, pa.int32()).cast(pa.date32())
    return {"store": pa.array(5_000 + ids // 90, pa.int32()), "day": days}


def customer_email(rng: Generator, ids: Ids, groups: int) -> Columns:
    names = pc.binary_join_element_wise(pick(WORDS, uniform(rng, groups, 24)), digits(np.arange(groups)), ".")
    domains = pick("example.com mail.example.org post.students.example.edu", uniform(rng, groups, 3))
    guests = rng.random(len(ids)) < 0.3
    return {"email": pc.binary_join_element_wise(names, domains, "@").take(pa.array(ids, mask=guests))}


def campaign_cell(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {
        "country": pick("US GB DE FR BR IN JP CA AU MX ES IT", ids),
        "channel": pick("search social email display affiliate", ids // 12),
        "mobile": pa.array(ids // 60 % 2 == 0),
        "campaign": pa.array(88_000_000_000 + ids // 120 * 17, mask=ids < 120),
    }


def turbine(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"turbine": pa.array([f"Nordsøen/WTG{group + 1}" for group in range(groups)]).take(ids)}


def meter_number(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"meter": pa.array((1_200_000_000_000 + np.cumsum(rng.geometric(0.02, groups)))[ids], pa.uint64())}


def mac_and_channel(rng: Generator, ids: Ids, groups: int) -> Columns:
    addresses = pa.array([f"a4:cf:12:{rng.bytes(3).hex(':')}" for _ in range(groups // 4 + 1)])
    return {"mac": addresses.take(ids // 4), "channel": pa.array(ids % 4, pa.uint8())}


def grid_cell(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"lat": pa.array(35 + ids // 700 * 0.05), "lon": pa.array(-10 + ids % 700 * 0.05)}


def method_and_route(rng: Generator, ids: Ids, groups: int) -> Columns:
    words = WORDS.split()
    paths = ("/{id}/".join(rng.choice(words, rng.integers(1, 4))) for _ in range(groups // 3 + 1))
    routes = pa.array([f"/api/v{number}/{path}" for number, path in enumerate(paths)])
    return {"method": pick("GET POST DELETE", ids).dictionary_encode(), "route": routes.take(ids // 3)}


def session_token(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"session": random_hex(rng, groups, 24).take(ids)}


def tenant_uuid(rng: Generator, ids: Ids, groups: int) -> Columns:
    return {"tenant": pa.ExtensionArray.from_storage(pa.uuid(), random_bytes(rng, groups, 16).take(ids))}


def namespace_and_pod(rng: Generator, ids: Ids, groups: int) -> Columns:
    services = pick(WORDS, uniform(rng, groups, 24))
    pods = pc.binary_join_element_wise(services, "worker", random_hex(rng, groups, 10), random_hex(rng, groups, 4), "-")
    return {"namespace": pick("prod prod-eu staging", ids), "pod": pods.take(ids)}


def skewed(values: NDArray[np.float64], median: float) -> NDArray[np.float64]:
    return median * np.exp((values - TRUE_PRIOR["mu"]) / 12)


def prices(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(np.round(skewed(values, 40), 2))


def exact_prices(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(skewed(values, 25)).cast(pa.decimal128(18, 4))


def units(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(1 + rng.poisson(skewed(values, 1).clip(max=1_000)), pa.int16())


def clicks(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(rng.poisson(skewed(values, 0.2)))


def readings_with_outages(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    outages = np.repeat(rng.random(len(values) // 500 + 1) < 0.04, 500)[: len(values)]
    return pa.array(np.round(values / 5, 1).astype(np.float32), mask=outages)


def milliseconds(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(skewed(values, 80))


def microseconds(rng: Generator, values: NDArray[np.float64]) -> pa.Array:
    return pa.array(skewed(values, 80_000).astype(np.int64), mask=rng.random(len(values)) < 0.001)


def by_duckdb_v2(table: pa.Table, path: Path) -> None:
    with duckdb.connect() as db:
        db.register("source", table)
        db.execute("copy source to ? (format parquet, parquet_version v2, compression zstd)", [str(path)])


def by_duckdb_lz4(table: pa.Table, path: Path) -> None:
    duckdb.from_arrow(table).write_parquet(str(path), compression="lz4", row_group_size=1_000_000)


def by_polars_snappy(table: pa.Table, path: Path) -> None:
    pl.DataFrame(table).write_parquet(path, compression="snappy", row_group_size=50_000)


def by_polars_uncompressed(table: pa.Table, path: Path) -> None:
    pl.DataFrame(table).write_parquet(path, compression="uncompressed", row_group_size=4_000_000)


def as_one_required_row_group(table: pa.Table, path: Path) -> None:
    required = pa.schema([field.with_nullable(False) for field in table.schema])
    pq.write_table(table.cast(required), path, row_group_size=len(table), compression="zstd")


def as_uploads(table: pa.Table, path: Path) -> None:
    """Small files of uneven size, as a stream's sink leaves them."""
    path.mkdir()
    cuts = np.unique(
        [0, len(table), *uniform(np.random.default_rng(3), len(table) // MEAN_ROWS_PER_UPLOAD, len(table))]
    )
    for start, length in zip(cuts, np.diff(cuts), strict=False):
        pq.write_table(table.slice(start, length), path / f"upload-{start:010}.parquet", compression="zstd")


def as_wide_parts(table: pa.Table, path: Path) -> None:
    """A cluster's export: two dozen parts with page checksums, and with columns that the job does not need."""
    path.mkdir()
    row = np.arange(len(table))
    table = table.add_column(0, "order_id", pa.array(7_000_000_000 + row))
    table = table.add_column(1, "placed", pa.array(1_770_000_000_000 + row * 4, pa.timestamp("ms")))
    table = table.append_column("status", pick("paid paid paid shipped refunded", row))
    size = len(table) // 24 + 1
    for part, start in enumerate(range(0, len(table), size)):
        file = path / f"part-{part:05}.snappy.parquet"
        pq.write_table(table.slice(start, size), file, write_page_checksum=True, store_schema=False)


by_arrow_gzip = partial(pq.write_table, compression="gzip", compression_level=1, row_group_size=250_000)
by_arrow_brotli = partial(
    pq.write_table, compression="brotli", compression_level=1, row_group_size=64_000, data_page_version="2.0"
)

LIFELIKE = {
    "till-lines": Workload(7, lognormal, store_and_barcode, by_duckdb, units),
    "store-days": Workload(150, ascending, store_and_day, by_duckdb_v2, exact_prices),
    "web-orders": Workload(12, lognormal, customer_email, as_wide_parts, prices, suffix=""),
    "ad-clicks": Workload(500, zipf, campaign_cell, by_arrow_gzip, clicks),
    "turbines": Workload(400_000, polled, turbine, by_polars_snappy, nullable_values),
    "meters": Workload(48, polled, meter_number, as_one_required_row_group, int32_values),
    "sensor-uploads": Workload(800, bursts, mac_and_channel, as_uploads, readings_with_outages, suffix=""),
    "weather-grid": Workload(72, polled, grid_cell, by_polars_uncompressed, float32_values),
    "api-routes": Workload(15_000, zipf, method_and_route, by_polars, milliseconds),
    "sessions": Workload(5, drifting, session_token, by_polars, microseconds),
    "tenants": Workload(300, lognormal, tenant_uuid, by_duckdb_lz4, milliseconds),
    "pods": Workload(4_000, bursts, namespace_and_pod, by_arrow_brotli, float32_values),
}
