"""Files whose every trait is drawn at random. A seed that nobody has looked at gives files that nobody has tuned to."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import lifelike
import varied
import workloads
from workloads import Workload

FILES_PER_SEED = 24

Codec: TypeAlias = Literal["uncompressed", "snappy", "zstd", "lz4", "gzip"]
# Snappy and zstd are the writers' defaults, and so count twice.
CODECS: list[Codec] = ["snappy", "snappy", "zstd", "zstd", "lz4", "gzip", "uncompressed"]
SPREADS = [workloads.uniform, workloads.ascending, workloads.zipf, varied.one_hot_key, varied.drifting]
SPREADS += [lifelike.polled, lifelike.lognormal, lifelike.bursts]
KEYS = [workloads.dense_keys, workloads.sparse_keys, workloads.string_keys, workloads.pair_keys]
KEYS += [varied.int32_keys, varied.nullable_keys, varied.code_keys, varied.uuid_text_keys, varied.binary_keys]
KEYS += [varied.url_keys, varied.three_keys, varied.hour_and_host_keys, lifelike.store_and_barcode]
KEYS += [lifelike.store_and_day, lifelike.customer_email, lifelike.campaign_cell, lifelike.meter_number]
KEYS += [lifelike.mac_and_channel, lifelike.grid_cell, lifelike.session_token, lifelike.namespace_and_pod]
KEYS += [varied.cyrillic_keys, varied.nested_keys]
VALUES = [workloads.float64_values, varied.float32_values, varied.int32_values, varied.int64_values]
VALUES += [varied.decimal_values, varied.nullable_values, lifelike.prices, lifelike.exact_prices, lifelike.units]
VALUES += [lifelike.clicks, lifelike.readings_with_outages, lifelike.milliseconds, lifelike.microseconds]
VALUES += [varied.wide_decimal_values]


@dataclass(frozen=True)
class Writer:
    tool: str
    codec: Codec
    row_group: int

    def __call__(self, table: pa.Table, path: Path) -> None:
        if self.tool == "duckdb":
            duckdb.from_arrow(table).write_parquet(str(path), compression=self.codec, row_group_size=self.row_group)
        elif self.tool == "polars":
            pl.DataFrame(table).write_parquet(path, compression=self.codec, row_group_size=self.row_group)
        elif self.tool == "pyarrow":
            codec = "none" if self.codec == "uncompressed" else self.codec
            pq.write_table(table, path, compression=codec, row_group_size=self.row_group)
        else:
            path.mkdir()
            for start in range(0, len(table), self.row_group):
                Writer("pyarrow", self.codec, self.row_group)(
                    table.slice(start, self.row_group), path / f"{start:010}.parquet"
                )


def draw(seed: int) -> dict[str, Workload]:
    """The first file is one giant row group, and the second is thousands of small files. Names list the traits."""
    rng, drawn = random.Random(seed), {}
    for number in range(FILES_PER_SEED):
        tool, row_group = rng.choice(["duckdb", "polars", "pyarrow"]), round(10 ** rng.uniform(4.5, 6.5))
        tool, row_group = {0: (tool, 2**30), 1: ("files", 8_000)}.get(number, (tool, row_group))
        writer, rows_per_group = Writer(tool, rng.choice(CODECS), row_group), round(3 * 10 ** rng.uniform(0, 4))
        spread, keys, values = rng.choice(SPREADS), rng.choice(KEYS), rng.choice(VALUES)
        traits = [seed, number, tool, writer.codec, spread.__name__, keys.__name__, values.__name__]
        suffix = "" if tool == "files" else ".parquet"
        drawn["-".join(map(str, traits))] = Workload(rows_per_group, spread, keys, writer, values, suffix)
    return drawn
