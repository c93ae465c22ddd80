"""Checks on public tables that the repository does not carry. They run when ../shared/data is beside the checkout."""

import csv
import math
import runpy

import pytest

from driver import MODELS, UNIT_PRIOR
from driver import PUBLIC_DATA as DATA
from oracle import assert_fit_is_exact
from reference_prior import assert_learns_the_same_prior, learn_prior

if not DATA.is_dir():
    pytest.skip("../shared/data is absent", allow_module_level=True)

SERVERS = [("servers", "series,hour", "value"), ("servers", "series,date,hour", "value")]
NIST = ["AtmWtAg", "SiRstv", "univariate", *(f"SmLs0{number}" for number in range(1, 10))]
FORMAT_CASES = list(csv.DictReader((DATA / "parquet-testing/cases.csv").read_text().splitlines()))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("table", "by", "value"),
    [
        *(("flights", by, "arr_delay") for by in ("tailnum", "origin", "carrier,flight,month")),
        *SERVERS,
        *((f"nist/{name}", "group", "value") for name in NIST),
    ],
)
def test_fits_are_exact(fit, table, by, value, model, backend):
    assert_fit_is_exact(fit, DATA / f"{table}.parquet", by.split(","), value, model, backend)


@pytest.mark.parametrize(
    ("table", "by", "value", "deviance", "last_digit"),
    [
        ("dyestuff", "batch", "yield", 327.3271, 1e-4),
        ("dyestuff2", "batch", "yield", 162.8730, 1e-4),
        ("radon", "county", "log_radon", 2255.238, 1e-3),
    ],
)
def test_maximum_evidence_is_the_random_intercept_fit(fit, table, by, value, deviance, last_digit):
    result = fit(DATA / f"{table}.parquet", "--model", "known-variance", "--prior", "evidence", by=[by], value=value)
    assert -2 * math.fsum(result.table["log_evidence"].to_pylist()) == pytest.approx(deviance, abs=last_digit)


@pytest.mark.parametrize(
    ("table", "by", "value"),
    [
        ("flights", "tailnum", "arr_delay"),
        ("flights", "carrier,flight", "arr_delay"),
        ("flights", "origin,dest", "air_time"),
        ("radon", "county", "log_radon"),
        ("dyestuff", "batch", "yield"),
        ("dyestuff2", "batch", "yield"),
        ("baseball", "player", "hit"),
        ("genes", "gene", "value"),
        ("genes", "gene,tissue", "value"),
        *SERVERS,
    ],
)
def test_the_learned_prior_is_the_reference_prior(fit, table, by, value):
    # The method without the rules for clusters and for mostly one value: they must cost these tables nothing.
    plain = runpy.run_path(DATA.parent / "tools/learn_prior.py")["learn_prior"]
    for learn in (learn_prior, plain):
        assert_learns_the_same_prior(fit, DATA / f"{table}.parquet", by.split(","), value, learn)


@pytest.mark.parametrize(
    "case", FORMAT_CASES, ids=lambda case: f"{case['file']}-{case['key_column']}-{case['value_column']}"
)
def test_apache_parquet_testing_files(fit, case):
    key = case["key_column"]
    result = fit(DATA / "parquet-testing" / case["file"], *UNIT_PRIOR, by=[key], value=case["value_column"])
    table, summary = result.table, result.summary
    used = [row for row in table.select(["n", "sample_mean"]).to_pylist() if row["n"]]
    found = {
        "groups": len(table),
        "groups_with_finite": len(used),
        "finite_rows": sum(row["n"] for row in used),
        "rows": summary["rows"],
    }
    assert found == {name: int(case[name]) for name in found}
    assert summary["rows_skipped"] == found["rows"] - found["finite_rows"]
    assert table[key].null_count == min(int(case["null_key_rows"]), 1)
    total = math.fsum(row["n"] * row["sample_mean"] for row in used)
    assert total == pytest.approx(float(case["sum"]), abs=1e-12 * float(case["sum_abs"]))
