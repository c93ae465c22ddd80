import itertools
import json

import pyarrow.parquet as pq
import pytest

pytest.register_assert_rewrite("driver", "oracle", "reference_prior")

from driver import SAMPLE, Result, has_gpu, lacking, run  # noqa: E402


@pytest.fixture(scope="session")
def flights():
    return pq.read_table(SAMPLE)


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def backend(request):
    if request.param == "gpu" and not has_gpu():
        lacking("GPU adapter with f64", "GROUPBAYES_REQUIRE_GPU")
    return request.param


@pytest.fixture
def fit(tmp_path_factory):
    """Runs `groupbayes fit` into a fresh Parquet file, away from the test's inputs."""
    folder, numbers = tmp_path_factory.mktemp("results"), itertools.count()

    def fit(*arguments, by=("group",), value="value", env=None):
        out = folder / f"{next(numbers)}.parquet"
        summary = out.with_suffix(".json")
        columns = ["--by", ",".join(by), *(["--value", value] if value else [])]
        run("fit", *arguments, *columns, "-o", out, "--summary", summary, env=env)
        return Result(out, json.loads(summary.read_text()))

    return fit


@pytest.fixture
def check(tmp_path):
    """Runs `groupbayes check`, and returns its summary."""

    def check(*arguments, by=("group",), value="value"):
        run("check", *arguments, "--by", ",".join(by), "--value", value, "--summary", tmp_path / "check.json")
        return json.loads((tmp_path / "check.json").read_text())

    return check
