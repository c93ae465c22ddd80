"""The default prior against a plain implementation, and against the prior that made the data."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from driver import SAMPLE
from reference_prior import assert_learns_the_same_prior
from workloads import TRUE_PRIOR, WORKLOADS


@pytest.mark.parametrize("value", ["arr_delay", "dep_delay"])
@pytest.mark.parametrize("by", ["tailnum", "carrier", "origin,dest", "carrier,dest,month"])
def test_the_sample_gives_the_reference_prior(fit, by, value):
    assert_learns_the_same_prior(fit, SAMPLE, by.split(","), value)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_prior_follows_the_unit(fit, flights, tmp_path, unit):
    path = tmp_path / "rescaled.parquet"
    pq.write_table(pa.table({"group": flights["tailnum"], "value": pc.multiply(flights["arr_delay"], unit)}), path)
    prior = fit(SAMPLE, by=["tailnum"], value="arr_delay").footer["prior"]
    expected = prior | {"mu": prior["mu"] * unit, "beta": prior["beta"] * unit**2}
    assert fit(path).footer["prior"] == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("name", "rows"), [("sparse-ints", 20_000_000), ("zipf-ints", 20_000_000), ("tiny-groups", 3_300_000)]
)
def test_a_million_groups_reveal_the_true_prior(fit, tmp_path, name, rows):
    path = tmp_path / "rows.parquet"
    pq.write_table(WORKLOADS[name].table(rows), path, use_dictionary=False, compression="none")
    result = fit(path, "--columns", "n")
    path.unlink()
    assert result.summary["groups"] > 999_000
    assert result.footer["prior"] == pytest.approx(TRUE_PRIOR, rel=0.05)
