import datetime
import decimal
import json
import os
import tempfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PythonException

import groupbayes
import groupbayes.spark
from support import FLIGHTS, assert_same, run_examples

PRIOR = {"mu": 0, "kappa": 1, "alpha": 1, "beta": 1}
# The search for alpha magnifies rounding: on one machine, shuffling these rows moves it by up to 4e-8.
SEARCH = 1e-6


@pytest.fixture(scope="module")
def rows(spark):
    """Every group is spread over all partitions."""
    return spark.read.parquet(str(FLIGHTS)).repartition(3).cache()


def priors(summary):
    segments = {tuple(segment["key"]): segment["prior"] for segment in summary.get("segments", [])}
    return {(key, name): prior[name] for key, prior in (segments | {(): summary["prior"]}).items() for name in prior}


def assert_same_fit(df, local, by, **keywords):
    """Spark finds the priors of one machine, and under the very same priors the same estimates but for rounding."""
    found, alone = groupbayes.spark.fit(df, by, **keywords), groupbayes.fit(local, by, **keywords)
    table, facts = found.toArrow(), groupbayes.spark.summary(found)
    assert priors(facts) == pytest.approx(priors(alone.summary), rel=SEARCH)
    assert_same(table, alone, by, SEARCH)
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        pq.write_table(table.replace_schema_metadata({"groupbayes": json.dumps(facts)}), file.name)
        expected = groupbayes.fit(local, by, **keywords | {"prior": file.name})
    assert_same(table, expected, by)
    return found, expected


@pytest.mark.parametrize(
    "keywords",
    [
        {"by": "tailnum"},
        {"by": "dest", "model": "known-variance", "prior": "evidence", "quantiles": [0.01], "level": 0.5},
        {"by": ["origin", "dest"], "model": "known-mean", "prior_by": "origin", "columns": "all"},
    ],
    ids=str,
)
def test_results_equal_those_of_one_machine(rows, keywords):
    assert_same_fit(rows, FLIGHTS, value="arr_delay", **keywords)


def test_many_groups_are_learned_from_the_same_sample(spark, tmp_path, monkeypatch):
    rng, groups = np.random.default_rng(1), 200_000
    ids = rng.integers(0, groups, 800_000)
    values = rng.normal(0, 1, groups)[ids] + rng.normal(0, rng.gamma(5, 0.2, groups)[ids])
    pl.DataFrame({"group": ids, "value": np.exp(values)}).write_parquet(tmp_path / "rows.parquet")
    sizes, sample = [], groupbayes.spark._Survey.sample

    def watched(survey, bound):
        sizes.append(len(found := sample(survey, bound)))
        return found

    monkeypatch.setattr(groupbayes.spark._Survey, "sample", watched)
    df = spark.read.parquet(str(tmp_path / "rows.parquet")).repartition(2)
    assert_same_fit(df, tmp_path / "rows.parquet", "group", transform="log", threshold=2)
    assert 0 < max(sizes) < groups / 2


def test_a_reused_prior_brings_its_transform_to_the_tasks(spark, tmp_path):
    path, prior = tmp_path / "rows.parquet", tmp_path / "prior.parquet"
    pq.write_table(pa.table({"group": [row % 7 for row in range(100)], "value": np.arange(1.0, 101)}), path)
    groupbayes.fit(path, transform="log").write(prior)
    assert_same_fit(spark.read.parquet(str(path)), path, "group", prior=prior)


def test_two_executors_share_the_work_and_a_failed_task_counts_once(rows, tmp_path):
    def fail_once(batches):
        from pyspark import TaskContext

        task = TaskContext.get()
        for number, batch in enumerate(batches):
            if (task.partitionId(), task.attemptNumber(), number) == (1, 0, 3):
                (tmp_path / "failed").touch()
                raise RuntimeError("halfway through")
            yield batch
        # Each executor starts its own daemon, which forks its workers.
        (tmp_path / f"daemon-{os.getppid()}").touch()

    assert_same_fit(rows.mapInArrow(fail_once, rows.schema), FLIGHTS, "tailnum", value="arr_delay")
    assert (tmp_path / "failed").exists()
    assert len(list(tmp_path.glob("daemon-*"))) == 2


def test_awkward_keys_fit_and_score(spark):
    table = pa.table(
        {
            "a.b`c": ["x", None, None, "x", ""],
            "n": [0.0, float("nan"), float("nan"), -0.0, None],
            "hash": pa.array([datetime.datetime(2024, 1, 1)] * 5, pa.timestamp("us", "UTC")),
            "mean": [decimal.Decimal("1.50")] * 5,
            "value": [1.0, 2.0, float("inf"), 4.0, None],
            "tags": [[1], [], None, [2, 3], [4]],
            "id": range(5),
        }
    )
    df = spark.createDataFrame(table).repartition(4)
    found, expected = assert_same_fit(df, table, table.column_names[:4], prior=PRIOR)
    assert_same(groupbayes.spark.score(df, found).toArrow(), expected.score(table), "id")


def test_summaries_and_empty_frames(rows):
    summaries = rows.groupBy("dest", "month").agg({"arr_delay": "count"}).toDF("dest", "month", "c")
    summaries = summaries.selectExpr("dest", "c", "month / 2 as m", "month * 3 as v")
    assert_same_fit(summaries, summaries.toArrow(), "dest", stats=["c", "m", "v"])
    assert groupbayes.spark.fit(rows.where("month > 12"), "dest", "arr_delay").count() == 0


def test_scores_equal_those_of_one_machine(spark, rows, flights, tmp_path):
    keywords = {"by": ["origin", "tailnum"], "value": "arr_delay", "prior_by": "origin"}
    past, new = flights.filter(pl.col("month") < 12), flights.filter(month=12)
    found, expected = assert_same_fit(rows.where("month < 12"), past, **keywords)
    found.write.parquet(str(tmp_path / "fit"))
    scores = groupbayes.spark.score(rows.where("month = 12"), spark.read.parquet(str(tmp_path / "fit")))
    assert expected.score(new).summary["rows_unseen"] > 0
    assert_same(scores.toArrow(), expected.score(new), flights.columns)


def test_spark_reads_our_result_scores_with_it_and_reuses_its_prior(spark, rows, flights, tmp_path):
    result, path = groupbayes.fit(FLIGHTS, "dest", "arr_delay", calibrate=True), tmp_path / "fit.parquet"
    result.write(path)
    assert_same(spark.read.parquet(str(path)).toArrow(), result, "dest", 0)
    scores = groupbayes.spark.score(rows, path, below=0.01)
    assert_same(scores.toArrow(), result.score(flights, below=0.01), flights.columns)
    assert_same_fit(rows, FLIGHTS, "dest", value="dep_delay", prior=path)


def test_we_read_a_folder_that_spark_partitioned(rows, flights, tmp_path):
    part = "case origin when 'JFK' then null when 'LGA' then 'a/b=c %' else origin end as origin"
    rows.selectExpr(part, "dest", "arr_delay").write.partitionBy("origin").parquet(str(tmp_path / "rows"))
    renamed = flights.with_columns(pl.col("origin").replace({"JFK": None, "LGA": "a/b=c %"}))
    by = ["origin", "dest"]
    found, expected = (groupbayes.fit(data, by, "arr_delay", prior=PRIOR) for data in (tmp_path / "rows", renamed))
    assert_same(found, expected, by)


def test_mistakes_are_named(rows):
    with pytest.raises(groupbayes.DataError, match='did you mean "dest"'):
        groupbayes.spark.fit(rows, "dset", "arr_delay")
    with pytest.raises(groupbayes.UsageError, match="does not take calibrate"):
        groupbayes.spark.fit(rows, "dest", "arr_delay", calibrate=True)
    with pytest.raises(groupbayes.DataError, match="has no prior"):
        groupbayes.spark.score(rows, rows)
    with pytest.raises(PythonException, match="--transform log needs values above 0"):
        groupbayes.spark.fit(rows, "dest", "arr_delay", transform="log")


def test_the_examples_in_the_docs(spark, tmp_path, monkeypatch):
    run_examples("spark.md", tmp_path, monkeypatch)
