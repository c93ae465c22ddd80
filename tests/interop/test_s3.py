"""Inputs, outputs and state on S3, against a server on loopback."""

import gzip
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from botocore.exceptions import ClientError
from pyarrow import csv

from driver import assert_summarises, run, small_table
from loopback_s3 import Bucket, Gateway, serve, slow_down

PLAIN = {"compression": "none", "use_dictionary": False, "write_statistics": False, "row_group_size": 25_000}


@pytest.fixture(scope="module")
def server():
    gateway = Gateway()
    with serve(gateway) as endpoint:
        yield endpoint, gateway


@pytest.fixture
def s3(server):
    endpoint, gateway = server
    gateway.reset()
    return Bucket(uuid.uuid4().hex, endpoint, gateway)


def wide_table(seed):
    """About 30 MB, of which the keys and values are a twentieth."""
    rng, rows = np.random.default_rng(seed), 100_000
    padding = {f"unused{index}": rng.random(rows) for index in range(38)}
    return pa.table({"group": rng.integers(0, 50, rows), **padding, "value": rng.normal(size=rows)})


def batches(*indices):
    return pa.concat_tables(small_table(index) for index in indices)


def test_the_server_lets_one_conditional_put_win(s3):
    """The races below prove nothing without this."""
    etag = s3.client.put_object(Bucket=s3.name, Key="contested", Body=b"first")["ETag"]

    def replace(index):
        try:
            s3.client.put_object(Bucket=s3.name, Key="contested", Body=bytes([index]) * 200_000, IfMatch=etag)
        except ClientError as error:
            return error.response["Error"]["Code"]
        return "won"

    with ThreadPoolExecutor(8) as pool:
        assert Counter(pool.map(replace, range(8))) == {"won": 1, "PreconditionFailed": 7}


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (["lake/a/0.parquet"], [0]),
        (["lake"], [0, 1, 2]),
        (["lake/"], [0, 1, 2]),
        (["lake/a"], [0, 1]),
        (["lake/*/0.parquet"], [0, 2]),
        (["lake/**/*.parquet"], [0, 1, 2]),
        (["lake/a", "lake/a/0.parquet", "lake/*/0.parquet"], [0, 1, 2]),
    ],
    ids=str,
)
def test_objects_prefixes_and_globs(fit, s3, inputs, expected):
    keys = ["lake/a/0.parquet", "lake/a/1.parquet", "lake/ab/0.parquet", "lakeside/0.parquet"]
    for index, key in enumerate(keys):
        s3.put_table(key, small_table(index))
    s3.put("lake/_SUCCESS", b"")
    s3.put("lake/a/.0.parquet.crc", b"crc")
    assert_summarises(fit(*map(s3.url, inputs), env=s3.env).table, batches(*expected))


def test_hive_prefixes_are_keys(fit, s3):
    shops = {"007": "007", "7": "7", "a%2Fb": "a/b", "50%25+1": "50%+1", "__HIVE_DEFAULT_PARTITION__": None}
    parts = []
    for index, (segment, shop) in enumerate(shops.items()):
        part = small_table(index)
        s3.put_table(f"lake/shop={segment}/part.parquet", part)
        parts.append(part.append_column("shop", pa.array([shop] * len(part), pa.string())))
    s3.put_table("lake/_temporary/shop=7/part.parquet", small_table(9))
    by = ["shop", "group"]
    assert_summarises(fit(s3.url("lake"), by=by, env=s3.env).table, pa.concat_tables(parts), by)


@pytest.mark.parametrize(("key", "encode"), [("rows.csv", bytes), ("rows.csv.gz", gzip.compress)])
def test_csv_objects(fit, s3, key, encode):
    rows = small_table(0, rows=50_000)
    url = s3.put(key, encode(pl.DataFrame(rows).write_csv().encode()))
    assert_summarises(fit(url, env=s3.env).table, rows)


@pytest.mark.parametrize("key", ["absent.parquet", "absent/", "*.csv"])
def test_a_path_that_matches_nothing_is_named(s3, key):
    s3.put_table("present.parquet", small_table(0))
    assert key.rstrip("/") in run("fit", s3.url(key), env=s3.env, status=1).stderr


def test_a_delta_table_is_refused(s3):
    s3.put_table("table/part.parquet", small_table(0))
    s3.put("table/_delta_log/00000000000000000000.json", b"{}")
    assert "Delta" in run("fit", s3.url("table"), env=s3.env, status=1).stderr


def test_wrong_settings_are_explained(s3):
    source = s3.put_table("rows.parquet", small_table(0))
    strict = {name: text for name, text in s3.env.items() if name != "AWS_ALLOW_HTTP"}
    assert "AWS_ALLOW_HTTP=true" in run("fit", source, env=strict, status=1).stderr
    for arguments in (["s3://absent/rows.parquet"], [source, "-o", "s3://absent/fit.parquet"]):
        message = run("fit", *arguments, env=s3.env, status=1).stderr
        assert "bucket does not exist" in message
        assert "<" not in message


def test_results_are_written_to_s3_and_scored_from_there(s3):
    rows = small_table(0)
    source = s3.put_table("rows.parquet", rows)
    for key in ("out/fit.parquet", "out/fit.csv"):
        run("fit", source, "-o", s3.url(key), env=s3.env)
    run("score", source, "--fit", s3.url("out/fit.parquet"), "-o", s3.url("out/scores.parquet"), env=s3.env)

    result, scores = s3.get_table("out/fit.parquet"), s3.get_table("out/scores.parquet")
    assert_summarises(result, rows)
    assert_summarises(csv.read_csv(pa.BufferReader(s3.get("out/fit.csv"))), rows)
    means = {row["group"]: row["mean"] for row in result.to_pylist()}
    assert scores["expected"].to_pylist() == pytest.approx([means[key] for key in rows["group"].to_pylist()], rel=1e-11)
    assert s3.keys() == ["out/fit.csv", "out/fit.parquet", "out/scores.parquet", "rows.parquet"]


def test_a_large_result_arrives_whole(s3):
    rows = np.arange(600_000)
    values = np.random.default_rng(1).normal(size=len(rows))
    source = s3.put_table("rows.parquet", pa.table({"group": rows // 2, "value": values}))
    run("fit", source, "--sort", "-o", s3.url("fit.parquet"), env=s3.env)
    means = s3.get_table("fit.parquet")["sample_mean"].to_numpy()
    np.testing.assert_allclose(means, values.reshape(-1, 2).mean(axis=1), rtol=0, atol=1e-11)


def test_an_input_is_never_overwritten(s3):
    source = s3.put_table("rows.parquet", small_table(0))
    assert "rows.parquet" in run("fit", source, "-o", source, env=s3.env, status=1).stderr
    assert s3.get_table("rows.parquet").equals(small_table(0))


def test_a_listing_of_several_pages(fit, s3):
    parts = [small_table(index, rows=3) for index in range(1_050)]
    for index, part in enumerate(parts):
        s3.put_table(f"lake/{index:04}.parquet", part)
    assert s3.client.list_objects_v2(Bucket=s3.name)["IsTruncated"]
    assert_summarises(fit(s3.url("lake"), env=s3.env).table, pa.concat_tables(parts))


def test_only_the_needed_columns_are_fetched(fit, s3):
    rows = wide_table(1)
    url = s3.put_table("wide.parquet", rows, **PLAIN)
    s3.gateway.reset()
    assert_summarises(fit(url, env=s3.env).table, rows)
    needed = rows.select(["group", "value"]).nbytes
    assert needed <= sum(exchange.bytes_sent for exchange in s3.gateway.log) < 2 * needed


def test_throttled_requests_are_retried(s3):
    for index in range(2):
        s3.put_table(f"lake/{index}.parquet", small_table(index))
    attempts = Counter()

    def refuse_twice(request):
        attempts[request.method, request.full_path] += 1
        return slow_down() if attempts[request.method, request.full_path] <= 2 else None

    s3.gateway.before = refuse_twice
    run("fit", s3.url("lake"), "-o", s3.url("fit.parquet"), env=s3.env)
    assert {exchange.method for exchange in s3.gateway.log if exchange.status == 503} >= {"GET", "PUT"}
    s3.gateway.reset()
    assert_summarises(s3.get_table("fit.parquet"), batches(0, 1))


def test_an_object_replaced_while_it_is_read_is_an_error(s3, tmp_path):
    url = s3.put_table("wide.parquet", wide_table(1), **PLAIN)
    # Of the same size and layout, so that nothing but the ETag differs.
    replacements = [wide_table(2)]

    def replace_after_the_first_read(request):
        if request.method == "GET" and request.path.endswith("wide.parquet") and replacements:
            s3.put_table("wide.parquet", replacements.pop(), **PLAIN)

    s3.gateway.after = replace_after_the_first_read
    assert "wide.parquet" in run("fit", url, "-o", tmp_path / "fit.parquet", env=s3.env, status=1).stderr
    assert not replacements
    assert not list(tmp_path.iterdir())


def test_state_counts_each_object_once(fit, s3):
    arguments = [s3.url("lake"), "--state", s3.url("lake/state.parquet")]
    for day in range(3):
        s3.put_table(f"lake/{day}.parquet", small_table(day))
        for files_added in (1, 0):
            result = fit(*arguments, env=s3.env)
            assert result.summary["files_added"] == files_added
            assert_summarises(result.table, batches(*range(day + 1)))

    state = s3.get("lake/state.parquet")
    s3.put_table("lake/1.parquet", small_table(9))
    assert "1.parquet" in run("fit", *arguments, env=s3.env, status=1).stderr
    assert s3.get("lake/state.parquet") == state


def test_a_save_whose_reply_was_lost_is_not_counted_twice(fit, s3):
    """The client repeats the put, which then conflicts with its own success."""
    state, lost = s3.url("state.parquet"), []
    first, second = (s3.put_table(f"{index}.parquet", small_table(index)) for index in range(2))
    run("fit", first, "--state", state, env=s3.env)

    def store_then_refuse(request):
        if request.method == "PUT" and not lost:
            lost.append(s3.gateway.forward(request).status_code)
            return slow_down()

    s3.gateway.before = store_then_refuse
    assert_summarises(fit(second, "--state", state, env=s3.env).table, batches(0, 1))
    assert lost == [200]
    assert_summarises(fit("--state", state, env=s3.env).table, batches(0, 1))


@pytest.mark.parametrize("state_exists", [False, True])
def test_eight_racing_runs_lose_and_repeat_nothing(fit, s3, state_exists):
    state = s3.url("state.parquet")
    urls = [s3.put_table(f"lake/{index}.parquet", small_table(index)) for index in range(9)]
    if state_exists:
        run("fit", urls[8], "--state", state, env=s3.env)

    # Each run brings a file of its own, and one that all the others bring too.
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda url: run("fit", url, urls[8], "--state", state, env=s3.env), urls[:8]))
    assert_summarises(fit("--state", state, env=s3.env).table, batches(*range(9)))
