"""Scores of the second half of the year, under a fit of the first, against SciPy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from driver import MODELS, run
from reference_predictive import history_of, predictive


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

    n, mean, m2, _ = history_of(new, past, ["tailnum"], "arr_delay")
    assert (n == 0).any()
    centre, scale, standard = predictive(model, result.footer["prior"], n, mean, m2)
    t = (new["arr_delay"].to_numpy() - centre) / scale

    assert scores["n"].equals(pa.chunked_array([n.astype(np.int64)]))
    assert_allclose(scores["expected"].to_numpy(), centre, rtol=1e-9)
    assert_allclose(scores["p_value"].to_numpy(), 2 * standard.sf(np.abs(t)), rtol=1e-9, atol=1e-300)
    assert_allclose(scores["log_density"].to_numpy(), standard.logpdf(t) - np.log(scale), rtol=1e-9)
    assert scores["p_value"].null_count == scores["log_density"].null_count == new["arr_delay"].null_count > 0
