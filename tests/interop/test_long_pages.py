"""DuckDB gives each column of a row group one page, which several threads then share."""

import duckdb
import pyarrow.parquet as pq
import pytest

from driver import UNIT_PRIOR, run

ROWS = """
    select
        case when hash(i, 1) % 9 > 0 then (hash(i) % 700)::int end as coded,
        case when hash(i, 2) % 7 > 0 then repeat('é', (i // 3 % 5)::int) || (i // 3) end as text,
        i % 3 = 0 as flag,
        case when i % 1000 < 900 then [i, i + 1] end as list,
        case when i not between 1e6 and 1.5e6 and hash(i, 3) % 5 > 0 then hash(i, 4) % 1000003 / 8 end as value
    from range(2_600_000) rows(i)
"""


@pytest.fixture(scope="module", params=["v1", "v2"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("pages") / "rows.parquet"
    options = f"parquet_version {request.param}, compression zstd, row_group_size 1_200_000"
    duckdb.execute(f"copy ({ROWS}) to ? ({options})", [str(path)])
    assert pq.read_metadata(path).row_group(1).num_rows > 2**20
    return path


@pytest.mark.parametrize("by", [["coded", "flag"], ["text"]])
def test_groups_are_those_of_duckdb_at_any_thread_count(fit, path, by):
    one, many = (fit(path, *UNIT_PRIOR, "--sort", "--threads", threads, by=by) for threads in (1, 5))
    assert one.path.read_bytes() == many.path.read_bytes()
    keys = ", ".join(by)
    expected = duckdb.read_parquet(str(path)).aggregate(f"{keys}, count(value), sum(value)")
    found = duckdb.read_parquet(str(many.path)).project(f"{keys}, n, round(8 * n * sample_mean) / 8")
    assert len(found) == len(expected)
    assert len(expected.except_(found)) == 0


def test_scored_rows_keep_their_cells_and_order(fit, path, tmp_path):
    out = tmp_path / "scored.parquet"
    run("score", path, "--fit", fit(path, by=["coded"]).path, "--threads", 5, "-o", out)
    rows = pq.read_table(path)
    assert pq.read_table(out, columns=rows.column_names).cast(rows.schema).equals(rows)


def test_a_damaged_page_gives_one_error_at_any_thread_count(path, tmp_path):
    chunk, damaged = pq.read_metadata(path).row_group(1).column(4), tmp_path / "damaged.parquet"
    content = bytearray(path.read_bytes())
    content[content.index(b"\x28\xb5\x2f\xfd", chunk.data_page_offset)] ^= 1  # zstd's magic number
    damaged.write_bytes(content)
    [message] = {run("fit", damaged, "--by", "coded", "--threads", threads, status=1).stderr for threads in (1, 2, 5)}
    assert "damaged.parquet: cannot read row group 1" in message
