"""Every column of a fit of the sample against exact arithmetic."""

import duckdb
import pytest

from driver import MODELS, SAMPLE
from oracle import assert_exact, assert_fit_is_exact


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("by", ["tailnum", "origin", "carrier,dest,month"])
def test_the_sample_is_fitted_exactly(fit, by, model, backend):
    assert_fit_is_exact(fit, SAMPLE, by.split(","), "arr_delay", model, backend)


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("summarised_by", ["tailnum", "tailnum, month"])
def test_summaries_from_sql_give_the_fit_of_their_rows(fit, tmp_path, summarised_by, suffix):
    path = tmp_path / f"summaries{suffix}"
    summaries = duckdb.read_parquet(str(SAMPLE)).aggregate(
        f"{summarised_by}, count(arr_delay) AS n, avg(arr_delay) AS mean, var_samp(arr_delay) AS var", summarised_by
    )
    (summaries.write_csv if suffix == ".csv" else summaries.write_parquet)(str(path))
    result = fit(path, "--stats", "n,mean,var", by=["tailnum"], value=None)
    assert_exact(result, SAMPLE, ["tailnum"], "arr_delay")
    assert result.footer["prior"] == pytest.approx(fit(SAMPLE, by=["tailnum"], value="arr_delay").footer["prior"])
