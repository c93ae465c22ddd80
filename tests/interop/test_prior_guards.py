"""Data that would mislead a plain prior: sentinel values, mostly zeros, and two values."""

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
