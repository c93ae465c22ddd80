"""Scores of the second half of the year, under a fit of the first, against SciPy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from driver import MODELS, run
from reference_prior import group_statistics


def predictive(model, prior, n, mean, m2):
    if model == "known-variance":
        variance = 1 / (n / prior["sd"] ** 2 + 1 / prior["tau"] ** 2)
        centre = variance * (n * mean / prior["sd"] ** 2 + prior["mu"] / prior["tau"] ** 2)
        return centre, np.sqrt(prior["sd"] ** 2 + variance), stats.norm()
    alpha = prior["alpha"] + n / 2
    if model == "known-mean":
        beta = prior["beta"] + (m2 + n * (mean - prior["mean"]) ** 2) / 2
        return prior["mean"], np.sqrt(beta / alpha), stats.t(2 * alpha)
    kappa = prior["kappa"] + n
    beta = prior["beta"] + m2 / 2 + prior["kappa"] * n * (mean - prior["mu"]) ** 2 / (2 * kappa)
    centre = (prior["kappa"] * prior["mu"] + n * mean) / kappa
    return centre, np.sqrt(beta * (kappa + 1) / (alpha * kappa)), stats.t(2 * alpha)


@pytest.mark.parametrize("model", MODELS)
def test_scores_match_scipy(fit, flights, tmp_path, model, backend):
    past, new = flights.filter(pc.field("month") <= 6), flights.filter(pc.field("month") > 6)
    past_path, new_path, out = (tmp_path / f"{name}.parquet" for name in ("past", "new", "scores"))
    pq.write_table(past, past_path)
    pq.write_table(new, new_path, row_group_size=40_000)
    result = fit(past_path, "--model", model, by=["tailnum"], value="arr_delay")
    assert all(result.table["pooled"].to_pylist())
    run("score", new_path, "--fit", result.path, "--backend", backend, "-o", out)
    scores = pq.read_table(out)
    assert scores.select(new.column_names).cast(new.schema).equals(new)

    # An aircraft that is new in the second half points past the last group, at a group without rows.
    keys, *statistics = group_statistics(past, ["tailnum"], "arr_delay")
    position = pc.index_in(new["tailnum"], keys["tailnum"])
    assert position.null_count > 0
    n, mean, m2 = (np.append(column, 0)[position.fill_null(len(keys)).to_numpy()] for column in statistics)
    centre, scale, standard = predictive(model, result.footer["prior"], n, mean, m2)
    t = (new["arr_delay"].to_numpy() - centre) / scale

    assert scores["n"].equals(pa.chunked_array([n.astype(np.int64)]))
    assert_allclose(scores["expected"].to_numpy(), centre, rtol=1e-9)
    assert_allclose(scores["p_value"].to_numpy(), 2 * standard.sf(np.abs(t)), rtol=1e-9, atol=1e-300)
    assert_allclose(scores["log_density"].to_numpy(), standard.logpdf(t) - np.log(scale), rtol=1e-9)
    assert scores["p_value"].null_count == scores["log_density"].null_count == new["arr_delay"].null_count > 0
