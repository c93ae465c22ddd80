"""Peak resident memory, which grows with groups up to the limit, and never with rows."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driver import BINARY, ROOT, write_rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the bounds are for Linux's count of resident memory")
MB = 10**6


def peak_of(*arguments):
    command = [sys.executable, ROOT / "benches/measure.py", BINARY, *arguments, "--threads", "2"]
    return int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[1])


def peak_bytes(source, out, groups, rows, *flags):
    peak = peak_of("fit", source, "-o", out, *flags)
    n = pq.read_table(out, columns=["n"])["n"].to_numpy()
    out.unlink()
    assert np.array_equal(n, np.full(groups, rows // groups))
    return peak


def scattered(path, groups, rows, **options):
    rng = np.random.default_rng(1)
    keys = rng.integers(2**62, size=groups)[rng.permutation(rows) % groups]
    return write_rows(path, keys, rng.normal(keys % 7), **options)


@pytest.fixture(scope="module")
def tiny_groups(tmp_path_factory):
    path = scattered(tmp_path_factory.mktemp("memory") / "rows.parquet", 2_000_000, 6_000_000)
    yield path
    path.unlink()


@pytest.mark.parametrize("flags", [[], ["--sort"]], ids=["unsorted", "sorted"])
@pytest.mark.parametrize("limit", [150, 200])
def test_the_memory_limit_holds(tiny_groups, tmp_path, flags, limit):
    flags = ["--memory-limit", f"{limit}MB", *flags]
    assert peak_bytes(tiny_groups, tmp_path / "fit.parquet", 2_000_000, 6_000_000, *flags) <= 1.15 * limit * MB


@pytest.mark.parametrize("name", ["scores.parquet", "scores.csv"])
def test_the_memory_limit_holds_in_scoring(tiny_groups, tmp_path, name):
    fit, out = tmp_path / "fit.parquet", tmp_path / name
    subprocess.run([BINARY, "fit", tiny_groups, "-o", fit], check=True)
    assert peak_of("score", tiny_groups, "--fit", fit, "--memory-limit", "200MB", "-o", out) <= 1.15 * 200 * MB
    fit.unlink()
    out.unlink()


def test_the_memory_limit_holds_for_long_keys_that_a_dictionary_hides(tmp_path):
    rows, fit, ids = tmp_path / "rows.parquet", tmp_path / "fit.parquet", np.arange(400_000)
    urls = pa.DictionaryArray.from_arrays(ids % 50, [f"{number:01000}" for number in range(50)])
    pq.write_table(pa.table({"url": urls, "id": ids % 200_000, "value": np.sin(ids)}), rows)
    limit = ["--memory-limit", "300MB"]
    assert peak_of("fit", rows, "--by", "url,id", "-o", fit, *limit) <= 1.15 * 300 * MB
    assert peak_of("score", rows, "--fit", fit, "-o", tmp_path / "scores.parquet", *limit) <= 1.15 * 300 * MB
    assert set(pq.read_table(tmp_path / "scores.parquet", columns=["n"])["n"].to_pylist()) == {2}


def test_the_memory_limit_holds_for_a_tiny_file_of_much_text(tmp_path):
    rows, fit, out = tmp_path / "rows.csv.zst", tmp_path / "fit.parquet", tmp_path / "scores.parquet"
    with pa.CompressedOutputStream(rows, "zstd") as text:
        text.write(b"group,value\n" + "".join(f"dev{row % 1000},{row % 7}\n" for row in range(2000)).encode() * 5000)
    assert rows.stat().st_size < 100_000
    limit = ["--memory-limit", "200MB"]
    assert peak_of("fit", rows, "-o", fit, *limit) <= 1.15 * 200 * MB
    assert peak_of("score", rows, "--fit", fit, "-o", out, *limit) <= 1.15 * 200 * MB
    assert pq.read_metadata(out).num_rows == 10_000_000
    out.unlink()


def test_the_memory_limit_holds_for_text_that_fills_the_largest_chunks(tmp_path):
    rows = tmp_path / "rows.csv"
    lines = "".join(f'"line one of {row % 100_000}\nline two",{row % 13}\n' for row in range(1_000_000))
    with rows.open("w") as text:
        text.writelines(["group,value\n", *[lines] * 28])
    peak = peak_bytes(rows, tmp_path / "fit.parquet", 100_000, 28_000_000, "--memory-limit", "200MB")
    rows.unlink()
    assert peak <= 1.15 * 200 * MB


def test_a_giant_row_group_is_not_held_whole(tmp_path):
    path = scattered(tmp_path / "rows.parquet", 1000, 10_000_000, row_group_size=10_000_000)
    assert pq.read_metadata(path).num_row_groups == 1
    assert peak_bytes(path, tmp_path / "fit.parquet", 1000, 10_000_000) < 200 * MB
    path.unlink()
