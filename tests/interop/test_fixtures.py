"""Files of every released format still open, and give what their rows imply."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from make_fixtures import BY, DISCOUNT, VALUE, sales
from numpy.testing import assert_allclose

from driver import ROOT, UNIT_PRIOR, Result, keys_of, run
from reference_predictive import history_of, predictive
from reference_prior import group_statistics, learn_prior

RESULT = Result(ROOT / "tests/fixtures/result-v1.parquet", {})
# Two stores of each region are new.
NEW = sales(3, stores=14)


@pytest.fixture
def state(tmp_path):
    return shutil.copy(ROOT / "tests/fixtures/state-v1.parquet", tmp_path)


@pytest.fixture
def new(tmp_path):
    pq.write_table(NEW, tmp_path / "new.parquet")
    return tmp_path / "new.parquet"


def assert_holds(state, weighted_batches):
    """The state, which names its own columns, reports the weighted statistics of these rows."""
    out, groups = f"{state}.fit.parquet", {}
    run("fit", "--state", state, *UNIT_PRIOR, "--sort", "-o", out)
    for weight, rows in weighted_batches:
        for key, value in zip(keys_of(rows, BY), rows[VALUE].to_pylist(), strict=True):
            groups.setdefault(key, []).append((weight, value))
    table = pq.read_table(out)
    assert list(keys_of(table, BY)) == sorted(groups)
    for key, found in zip(sorted(groups), keys_of(table, ["n", "sample_mean", "sample_sd"]), strict=True):
        weights, values = np.transpose(groups[key])
        n, mean = weights.sum(), np.average(values, weights=weights)
        assert found == pytest.approx((n, mean, np.sqrt(weights @ (values - mean) ** 2 / (n - 1))), rel=1e-12)


def test_the_state_reports(state):
    assert_holds(state, [(DISCOUNT, sales(1)), (1, sales(2))])


def test_the_state_takes_a_batch_under_its_own_discount(fit, state, new):
    fit(new, "--state", state, by=BY, value=VALUE)
    assert_holds(state, [(DISCOUNT**2, sales(1)), (DISCOUNT, sales(2)), (1, NEW)])


def test_the_state_merges_and_knows_its_files(fit, state, new, tmp_path):
    other, merged = tmp_path / "other.parquet", tmp_path / "merged.parquet"
    fit(new, "--state", other, "--discount", DISCOUNT, by=BY, value=VALUE)
    run("merge", state, other, "-o", merged)
    assert_holds(merged, [(DISCOUNT, sales(1)), (1, sales(2)), (1, NEW)])
    assert "/tmp/sales/day-" in run("merge", state, merged, "-o", tmp_path / "twice.parquet", status=1).stderr


def in_logs(rows):
    return rows.select(BY).append_column(VALUE, pc.ln(rows[VALUE]))


def segment_priors(regions):
    """For each parameter, the stored value of each of these regions."""
    priors = {segment["key"][0]: segment["prior"] for segment in RESULT.footer["segments"]}
    return {name: np.array([priors[region][name] for region in regions]) for name in priors["east"]}


def calibrated_quantile(level, centre, scale, standard):
    """The knots pair claimed and observed depth: ln 2F below the median, and -ln 2(1 - F) above."""
    claimed, observed = np.transpose(RESULT.footer["calibration"]["knots"])
    depth = np.interp(np.sign(0.5 - level) * np.log(2 * min(level, 1 - level)), observed, claimed)
    return np.exp(centre + scale * np.sign(depth) * standard.isf(np.exp(-abs(depth)) / 2))


@pytest.mark.parametrize("region", ["east", "west"])
def test_the_result_holds_each_segments_prior(region):
    _, *statistics = group_statistics(in_logs(sales(1)).filter(pc.field("region") == region), BY, VALUE)
    stored = {name: numbers[0] for name, numbers in segment_priors([region]).items()}
    assert stored == pytest.approx(learn_prior(*statistics)[0], rel=1e-3)


def test_the_result_scores(new, tmp_path):
    run("score", new, "--fit", RESULT.path, "-o", tmp_path / "scores.parquet")
    scores = pq.read_table(tmp_path / "scores.parquet")
    n, mean, m2, _ = history_of(NEW, in_logs(sales(1)), BY, VALUE)
    centre, scale, standard = predictive("normal-gamma", segment_priors(NEW["region"].to_pylist()), n, mean, m2)
    logs = np.log(NEW[VALUE].to_numpy())
    t = (logs - centre) / scale
    assert scores["n"].equals(pa.chunked_array([n.astype(np.int64)]))
    assert_allclose(scores["expected"], calibrated_quantile(0.5, centre, scale, standard), rtol=1e-9)
    assert_allclose(scores["log_density"], standard.logpdf(t) - np.log(scale) - logs, rtol=1e-9)

    # Beyond the knots the file says nothing, and the map is free to improve.
    claimed, observed = np.transpose(RESULT.footer["calibration"]["knots"])
    depth = -np.sign(t) * np.log(2 * standard.sf(np.abs(t)))
    inside = (claimed[0] < depth) & (depth < claimed[-1])
    assert inside.mean() > 0.7
    p_values = np.exp(-np.abs(np.interp(depth, claimed, observed)))
    assert_allclose(scores["p_value"].to_numpy()[inside], p_values[inside], rtol=1e-9)


def test_the_result_lends_its_priors_and_calibration(fit, new):
    flags = ["--prior", RESULT.path, "--transform", "log", "--quantiles", "0.2,0.8", "--sort"]
    table = fit(new, *flags, by=BY, value=VALUE).table
    keys, *statistics = group_statistics(in_logs(NEW), BY, VALUE)
    prediction = predictive("normal-gamma", segment_priors(keys["region"].to_pylist()), *statistics)
    for name, level in [("p20", 0.2), ("p80", 0.8)]:
        assert_allclose(table[name], calibrated_quantile(level, *prediction), rtol=1e-9)
