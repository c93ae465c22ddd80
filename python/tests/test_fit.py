import inspect
import json
import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import groupbayes
from support import FLIGHTS, assert_same, command, run_examples

PRIOR = {"mu": 0, "kappa": 1, "alpha": 1, "beta": 1}
ROWS = {"group": ["b", "a", "a", "a"], "value": [9.0, 1.0, 2.0, 3.0]}


def test_the_posterior_and_the_scores_are_the_textbook_ones():
    result = groupbayes.fit(pa.table(ROWS), prior=PRIOR, sort=True)
    # Group a: kappa = 4, mu = 1.5, alpha = 2.5, beta = 1 + 2/2 + 3*4/8.
    predictive = stats.t(5, 1.5, np.sqrt(3.5 * 5 / (2.5 * 4)))
    assert result.prior == PRIOR
    assert result.to_pandas()["mean"].tolist() == [1.5, 4.5]
    assert result.to_pandas()["p95"][0] == pytest.approx(predictive.ppf(0.95), rel=1e-11)
    scores = result.score(pl.DataFrame({"id": [1, 2], "group": ["a", "new"], "value": [7.0, None]}))
    seen, unseen = pl.DataFrame(scores).to_dicts()
    assert seen["p_value"] == pytest.approx(2 * predictive.sf(7), rel=1e-11)
    assert (unseen["id"], unseen["n"], unseen["p_value"]) == (2, 0, None)
    assert repr(scores).startswith("Scores: 2 of 2 rows")


def fed_by_python():
    table = pq.read_table(FLIGHTS)
    return pa.RecordBatchReader.from_batches(table.schema, (batch for batch in table.to_batches(1000)))


SOURCES = {
    "text": lambda: str(FLIGHTS),
    "list": lambda: [FLIGHTS],
    "polars": lambda: pl.read_parquet(FLIGHTS),
    "polars categories": lambda: pl.read_parquet(FLIGHTS).cast({"tailnum": pl.Categorical}),
    "pandas": lambda: pd.read_parquet(FLIGHTS),
    "pandas categories": lambda: pd.read_parquet(FLIGHTS).astype({"tailnum": "category"}),
    "pyarrow": lambda: pq.read_table(FLIGHTS),
    "duckdb": lambda: duckdb.read_parquet(str(FLIGHTS)),
    "duckdb over pandas": lambda: duckdb.from_df(pd.read_parquet(FLIGHTS)),
    "generator": fed_by_python,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_means_that_polars_finds(source, flights):
    result = groupbayes.fit(SOURCES[source](), "tailnum", "arr_delay", columns=["n", "sample_mean"])
    delay = pl.col("arr_delay")
    expected = flights.group_by("tailnum").agg(n=delay.count().cast(pl.Int64), sample_mean=delay.cast(float).mean())
    assert_same(result, expected, "tailnum")


def test_keywords_give_what_the_flags_give(tmp_path):
    flags = "--by origin,dest --value arr_delay --model known-variance --prior-by origin --quantiles 0.1,0.999"
    flags += " --level 0.8 --threshold -3 --columns all --sort --calibrate --threads 1 --memory-limit 1GB"
    done = command("fit", FLIGHTS, *flags.split(), "-o", tmp_path / "a.parquet", "--summary", tmp_path / "a.json")
    assert done.returncode == 0, done.stderr
    result = groupbayes.fit(
        FLIGHTS,
        ["origin", "dest"],
        "arr_delay",
        model="known-variance",
        prior_by="origin",
        quantiles=np.array([0.1, 0.999]),
        level=0.8,
        threshold=-3,
        columns="all",
        sort=True,
        calibrate=True,
        threads=1,
        memory_limit=10**9,
    )
    assert pa.table(result).equals(pq.read_table(tmp_path / "a.parquet"))
    assert result.summary | {"seconds": 0} == json.loads((tmp_path / "a.json").read_text()) | {"seconds": 0}


@pytest.mark.parametrize(
    ("name", "function"), [("fit", groupbayes.fit), ("check", groupbayes.check), ("score", groupbayes.Result.score)]
)
def test_no_flag_lacks_its_keyword(name, function):
    flags = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", command(name, "-h").stdout, re.MULTILINE))
    about_output = {"output", "compression", "summary", "quiet", "report", "fit", "help"}
    keywords = set(inspect.signature(function).parameters) - {"self", "data"}
    assert {flag.replace("-", "_") for flag in flags - about_output} == keywords


def test_names_are_taken_literally_and_other_columns_are_left_alone():
    frame = pd.DataFrame({"a,b": ROWS["group"], "--x": ROWS["value"], "mixed": [1, "a", object(), None]})
    assert groupbayes.fit(frame, "a,b", "--x", prior=PRIOR, columns="n").columns == ["a,b", "n"]


def test_buffers_pass_through_without_a_copy():
    rows = pa.table(ROWS)
    scored = pa.table(groupbayes.fit(rows, prior=PRIOR).score(rows))
    assert scored["value"].chunk(0).buffers()[1].address == rows["value"].chunk(0).buffers()[1].address


def test_a_written_result_loads_scores_and_lends_its_prior(tmp_path, flights, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = groupbayes.fit(flights, "dest", "arr_delay", calibrate=True)
    result.write("fit.parquet", compression="zstd")
    result.write("fit.csv")
    loaded = groupbayes.load("fit.parquet")
    assert pq.read_metadata("fit.parquet").row_group(0).column(0).compression == "ZSTD"
    assert_same(loaded, pl.read_csv("fit.csv"), "dest", 0)
    assert pl.DataFrame(loaded.score(flights[:99])).equals(pl.DataFrame(result.score(flights[:99])))
    assert command("score", FLIGHTS, "--fit", "fit.parquet").returncode == 0
    Path("fit.parquet").rename("learn")
    assert groupbayes.fit(flights[:99], "dest", "arr_delay", prior=Path("learn")).prior == result.prior


def test_a_state_counts_a_file_once(tmp_path):
    keywords = {"by": "origin", "value": "arr_delay", "state": tmp_path / "s.state"}
    assert [groupbayes.fit(FLIGHTS, **keywords).summary["files_added"] for _ in range(2)] == [1, 0]
    assert len(groupbayes.fit(state=tmp_path / "s.state")) == 3
    with pytest.raises(groupbayes.StateError):
        groupbayes.fit(FLIGHTS, **keywords | {"by": "dest"})


def test_no_rows_give_no_groups():
    result = groupbayes.fit(pl.DataFrame(ROWS).clear())
    assert (result.prior, pl.DataFrame(result).height) == (None, 0)
    assert "0 groups" in repr(result)


def test_the_repr_is_short_and_names_the_prior(flights):
    lines = repr(groupbayes.fit(flights, "tailnum", "arr_delay")).splitlines()
    assert lines[0] == "Result: 4,044 groups of arr_delay by tailnum"
    assert "kappa=" in lines[1]
    assert (len(lines), lines[-1]) == (14, "… and 4,034 more")


def test_a_check_shows_in_a_notebook_with_its_text_escaped(flights):
    rows = flights.select("month", pl.col("dest").alias("<script>"), value="arr_delay")
    held = rows.filter(month=12)
    check = groupbayes.check(rows.filter(pl.col("month") < 12), "<script>", holdout=held)
    assert check.summary["rows_held_out"] == held["value"].count()
    assert "<svg" in check.report and "<script>" not in check.report
    assert check._repr_html_().count("<") == 2
    assert check.best in repr(check)


def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    run_examples("python.md", tmp_path, monkeypatch)
