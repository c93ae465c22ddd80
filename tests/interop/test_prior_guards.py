"""Data that would mislead a plain prior: sentinel values, mostly zeros, two values, skew and mixed units."""

import numpy as np
import pytest

from driver import write_rows
from reference_prior import assert_learns_the_same_prior

GROUPS = 2000


def covers(result, truth):
    return (result.table["mean_lower"].to_numpy() <= truth) & (truth <= result.table["mean_upper"].to_numpy())


@pytest.mark.parametrize("size", [3, 10, 50])
@pytest.mark.parametrize("spoiled_rows", ["one", "all"])
def test_a_sentinel_in_some_groups_spares_the_others(fit, tmp_path, size, spoiled_rows):
    rng = np.random.default_rng(size)
    truth, spoiled = rng.normal(100, 5, GROUPS), np.arange(GROUPS) % 50 == 0
    values = rng.normal(truth, 10, (size, GROUPS))
    values[: 1 if spoiled_rows == "one" else size, spoiled] = 999
    path = write_rows(tmp_path / "rows.parquet", np.tile(np.arange(GROUPS), size), values.ravel())
    result = assert_learns_the_same_prior(fit, path, ["group"], "value")
    # One 999 is under a hundred times the usual spread, so only the rule for clusters can catch it.
    assert result.table["pooled"].to_pylist() == (~spoiled).tolist()
    assert covers(result, truth)[~spoiled].mean() >= 0.9


@pytest.mark.parametrize(
    ("usual", "other", "varying"), [(0, 20, True), (0, 1, False), (5, 1, False)], ids=["sales", "clicks", "ratings"]
)
@pytest.mark.parametrize("size", [10, 30])
def test_mostly_one_value_gets_honest_intervals(fit, tmp_path, size, usual, other, varying):
    rng = np.random.default_rng(size)
    rates, shape = rng.beta(2, 18, GROUPS), (size, GROUPS)
    values = np.where(rng.random(shape) < rates, rng.exponential(other, shape) if varying else other, float(usual))
    path = write_rows(tmp_path / "rows.parquet", np.tile(np.arange(GROUPS), size), values.ravel())
    result = assert_learns_the_same_prior(fit, path, ["group"], "value")
    assert any("most rows hold one value" in note for note in result.summary["notes"])
    assert covers(result, usual + rates * (other - usual)).mean() >= 0.9


def skewed(tmp_path, size, sigma, medians):
    """Lognormal rows, and each group's true mean."""
    values = np.random.default_rng(size).lognormal(np.log(medians), sigma, (size, GROUPS))
    path = write_rows(tmp_path / "rows.parquet", np.tile(np.arange(GROUPS), size), values.ravel())
    return path, medians * np.exp(sigma**2 / 2)


@pytest.mark.parametrize("size", [3, 8, 30])
@pytest.mark.parametrize(("sigma", "between"), [(1, 0), (1.5, 0), (1.5, 0.5)])
def test_one_skewed_population_keeps_its_shrinkage(fit, tmp_path, size, sigma, between):
    path, truth = skewed(tmp_path, size, sigma, np.random.default_rng(0).lognormal(3, between, GROUPS))
    result = assert_learns_the_same_prior(fit, path, ["group"], "value")
    assert result.summary["notes"] == []
    table = result.table.filter(result.table["pooled"])
    truth, own = truth[table["group"]], table["sample_mean"].to_numpy()
    # No straight line through the groups' own means does better than the one fitted to the truth.
    best, raw = np.std(np.polyval(np.polyfit(own, truth, 1), own) - truth), np.std(own - truth)
    assert np.std(table["mean"].to_numpy() - truth) < best + 0.15 * raw


@pytest.mark.parametrize("size", [3, 8, 30])
@pytest.mark.parametrize("sigma", [0.3, 1.5])
def test_mixed_units_are_still_noticed_in_skewed_values(fit, tmp_path, size, sigma):
    is_small = np.arange(GROUPS) % 2 == 0
    path, truth = skewed(tmp_path, size, sigma, np.where(is_small, 1.0, 1000.0))
    result = assert_learns_the_same_prior(fit, path, ["group"], "value")
    assert any("one population" in note for note in result.summary["notes"])
    assert np.median((result.table["mean"].to_numpy() / truth)[is_small]) < 2
