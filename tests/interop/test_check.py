"""`check` against a separate calculation, and the command that it recommends."""

import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import stats

from driver import MODELS, PUBLIC_DATA, SAMPLE, Result, run, with_binary_on_path, write_rows
from reference_predictive import history_of, predictive
from reference_prior import group_statistics

TRANSFORMS = {"log": (np.log, np.exp, 0), "log1p": (np.log1p, np.expm1, -1)}
PLAIN = ["raw", "global", *MODELS]


def measures(values, centre, scale, standard, transform=None):
    forward, back, _ = TRANSFORMS.get(transform, (np.positive, np.positive, None))
    t = (forward(values) - centre) / scale
    jacobian = forward(values) if transform else 0
    return {
        "rmse": np.sqrt(np.mean((values - back(centre)) ** 2)),
        "log_score": np.mean(standard.logpdf(t) - np.log(scale) - jacobian),
        "coverage": np.mean(2 * standard.sf(np.abs(t)) >= 0.1),
    }


def baselines(train, held, by, value):
    """A t around the mean. An unseen group takes all rows, and a constant one the variance within groups."""
    past, values = train[value].drop_null().to_numpy(), held[value].to_numpy()
    whole = len(past), past.mean(), past.var() * len(past)
    _, sizes, _, squares = group_statistics(train, by, value)
    within = squares.sum() / np.maximum(sizes - 1, 0).sum()
    *own, _ = history_of(held, train, by, value)
    for name, is_own in [("raw", own[0] > 0), ("global", False)]:
        n, mean, m2 = (np.where(is_own, *pair) for pair in zip(own, whole, strict=True))
        varies = m2 > n * (1e-14 * mean) ** 2
        variance, df = np.where(varies, m2 / np.maximum(n - 1, 1), within), np.where(varies, n, len(past)) - 1
        yield name, measures(values, mean, np.sqrt(variance * (1 + 1 / n)), stats.t(df))


def under_fit(result, train, held, by, value, transform=None):
    if transform:
        train = train.select(by).append_column(
            value, pa.array(TRANSFORMS[transform][0](train[value].to_numpy()), from_pandas=True)
        )
    *history, place = history_of(held, train, by, value)
    prior, pooled = result.footer["prior"], np.append(result.table["pooled"].to_numpy(), True)[place]
    alpha = min(prior.get("alpha", 1), 0.5)
    alone = {"kappa": 0, "tau": np.inf, "alpha": alpha, "beta": prior.get("beta", 1) * alpha / prior.get("alpha", 1)}
    prior = {name: np.where(pooled, number, alone.get(name, number)) for name, number in prior.items()}
    return measures(held[value].to_numpy(), *predictive(result.footer["model"], prior, *history), transform)


@pytest.mark.parametrize(
    ("source", "by", "value"),
    [
        (SAMPLE, "tailnum", "arr_delay"),
        (PUBLIC_DATA / "baseball.parquet", "player", "hit"),
        (PUBLIC_DATA / "radon.parquet", "county", "log_radon"),
        (PUBLIC_DATA / "flights.parquet", "carrier,flight", "air_time"),
        (PUBLIC_DATA / "servers.parquet", "series,hour", "value"),
    ],
)
def test_scores_match_a_separate_calculation(check, fit, tmp_path, source, by, value):
    if not source.exists():
        pytest.skip("../shared/data is absent")
    by = by.split(",")
    rows = pq.read_table(source, columns=[*by, value])
    rows = rows.select(by).append_column(value, rows[value].cast(pa.float64()))
    is_held = np.random.default_rng(1).random(len(rows)) < 0.25
    train, held = rows.filter(~is_held), rows.filter(is_held)
    train_path, held_path = tmp_path / "train.parquet", tmp_path / "held.parquet"
    pq.write_table(train, train_path)
    pq.write_table(held, held_path)
    summary = check(train_path, "--holdout", held_path, by=by, value=value)

    held = held.filter(pc.field(value).is_valid())
    expected = dict(baselines(train, held, by, value))
    allowed = [name for name, (*_, floor) in TRANSFORMS.items() if pc.min(rows[value]).as_py() > floor]
    for name in MODELS + allowed:
        transform = name if name in allowed else None
        result = fit(train_path, "--sort", "--transform" if transform else "--model", name, by=by, value=value)
        expected[name] = under_fit(result, train, held, by, value, transform)

    assert summary["rows_held_out"] == len(held)
    assert [candidate["name"] for candidate in summary["candidates"]] == list(expected)
    for candidate in summary["candidates"]:
        wanted = expected[candidate["name"]]
        assert {name: candidate[name] for name in wanted} == pytest.approx(wanted, rel=1e-9), candidate["name"]
    if value == "hit":
        assert expected[summary["best"]]["rmse"] == pytest.approx(min(expected[name]["rmse"] for name in MODELS))
    else:
        assert summary["best"] == max(MODELS + allowed, key=lambda name: expected[name]["log_score"])


@pytest.mark.parametrize("kind", ["rare", "even", "ratings", "sales", "both signs"])
def test_rows_piled_on_one_value_get_a_model_that_tells_groups_apart(check, tmp_path, kind):
    rng = np.random.default_rng(3)
    groups = rng.integers(0, 3000, 60_000)
    rates = rng.beta(*{"rare": (1, 30), "even": (3, 3)}.get(kind, (2, 8)), 3000)
    others = {"ratings": -4, "sales": rng.exponential(20, len(groups)), "both signs": rng.normal(5, 5, len(groups))}
    values = 5.0 * (kind == "ratings") + (rng.random(len(groups)) < rates[groups]) * others.get(kind, 1)
    summary = check(write_rows(tmp_path / "rows.parquet", groups, values))
    assert summary["best"] in ("normal-gamma", "known-variance")


def test_one_mean_for_all_is_not_chosen_where_it_has_the_higher_error(check, tmp_path):
    rng = np.random.default_rng(4)
    groups = rng.integers(0, 10_000, 60_000)
    is_zero = rng.random(len(groups)) < rng.beta(2.8, 7.2, 10_000)[groups]
    refunds = np.where(is_zero, 0, -rng.exponential(rng.gamma(8, 1, 10_000)[groups]))
    summary = check(write_rows(tmp_path / "rows.parquet", groups, refunds))
    assert max(summary["candidates"][2:], key=lambda model: model["log_score"])["name"] == "known-mean"
    assert summary["best"] == "normal-gamma"


def test_the_default_split_is_a_repeatable_fifth(check, flights, tmp_path):
    path = write_rows(tmp_path / "rows.parquet", flights["tailnum"], flights["arr_delay"], row_group_size=20_000)
    first, *others = (check(path, "--backend", "cpu", "--threads", count) | {"seconds": 0} for count in (1, 1, 2, 5))
    assert others == [first] * 3
    assert first["rows_held_out"] / pc.count(flights["arr_delay"]).as_py() == pytest.approx(0.2, abs=0.005)


def skewed_rows(seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(2000) % 100
    return groups, rng.lognormal(groups / 50)


@pytest.mark.parametrize("side", ["train", "held"])
@pytest.mark.parametrize(
    ("least", "logs"), [(0.01, ["log", "log1p"]), (0, ["log1p"]), (-0.99, ["log1p"]), (-1, []), (-7, [])]
)
def test_logs_compete_only_where_every_value_allows(check, tmp_path, side, least, logs):
    rows = {"train": skewed_rows(1), "held": skewed_rows(2)}
    rows[side][1][-1] = least
    train, held = (write_rows(tmp_path / f"{name}.parquet", *columns) for name, columns in rows.items())
    assert [candidate["name"] for candidate in check(train, "--holdout", held)["candidates"]] == PLAIN + logs


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("rows.parquet", "store", "units"),
        ("it's $HOME; `x` & (y).parquet", 'the "key" *', "cost in $ \\ €"),
        ("-rows.parquet", "-key", "--value"),
        ("~", "#key", "a,b"),
    ],
)
def test_the_last_line_is_a_fit_command_for_sh(tmp_path, monkeypatch, file, key, value):
    monkeypatch.chdir(tmp_path)
    pq.write_table(pa.table(list(skewed_rows(1)), names=[key, value]), tmp_path / file)
    command = run("check", f"--by={key}", f"--value={value}", "--", file).stdout.splitlines()[-1]
    assert command.startswith("groupbayes fit ")
    subprocess.run(["sh", "-c", f"{command} -o fit.parquet"], env=with_binary_on_path(), check=True)
    footer = Result(tmp_path / "fit.parquet", {}).footer
    assert (footer["by"], footer["value"], footer["transform"]) == ([key], value, "log")
