"""Check a result against its input, in exact and 50-digit arithmetic.

The model and prior come from the result's footer (one prior, no transform). Every group's count is checked, and a
sample of groups of all sizes is recomputed from their rows. The ELBO comes from its definition, not a closed form.
"""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import cache

import mpmath as mp
import numpy as np
import pyarrow.parquet as pq
from scipy import special

mp.mp.dps = 50
TOLERANCE = 1e-11
INPUT_ROUNDING = 16 * 2.0**-52
LOG_2PI = mp.log(2 * mp.pi)
COLUMNS = {"sample_mean", "sample_sd", "mean", "mean_lower", "mean_upper", "sd", "log_evidence", "elbo"}


@cache
def quantile(p, df):
    """Of Student's t, or of the normal when df is None."""
    if df is None:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    if p >= 0.5:
        return mp.mpf(0) if p == 0.5 else -quantile(1 - p, df)

    def log_tail_excess(log_t):
        t2 = mp.exp(2 * log_t)
        if df > 100 and p > 1e-20:
            return mp.log((1 - mp.betainc(0.5, df / 2, 0, t2 / (df + t2), regularized=True)) / 2 / p)
        return mp.log(mp.betainc(df / 2, 0.5, 0, df / (df + t2), regularized=True) / 2 / p)

    guess = -special.stdtrit(float(df), float(p))
    start = mp.log(guess) if 0 < guess < np.inf else -mp.log(p) / df
    return -mp.exp(mp.findroot(log_tail_excess, (start, start + 1e-9), tol=1e-36))


def gamma_evidence(alpha0, beta0, alpha, beta, n):
    return mp.loggamma(alpha) - mp.loggamma(alpha0) + alpha0 * mp.log(beta0) - alpha * mp.log(beta) - n * LOG_2PI / 2


def mean_field_elbo(prior, n, mean, m2, centre, variance, shape, rate):
    """E[log p(y, mu, lambda) - log q] for q = Normal(centre, variance) x Gamma(shape, rate)."""
    e, e_log = shape / rate, mp.digamma(shape) - mp.log(rate)
    rows = n * (e_log - LOG_2PI) / 2 - e * (m2 + n * ((mean - centre) ** 2 + variance)) / 2
    location = (
        mp.log(prior["kappa"]) + e_log - LOG_2PI - prior["kappa"] * e * ((centre - prior["mu"]) ** 2 + variance)
    ) / 2
    precision = (
        prior["alpha"] * mp.log(prior["beta"])
        - mp.loggamma(prior["alpha"])
        + (prior["alpha"] - 1) * e_log
        - prior["beta"] * e
    )
    entropy = (
        (1 + LOG_2PI + mp.log(variance)) / 2
        + shape
        - mp.log(rate)
        + mp.loggamma(shape)
        + (1 - shape) * mp.digamma(shape)
    )
    return rows + location + precision + entropy


def normal_gamma(prior, n, mean, m2):
    kappa, alpha = prior["kappa"] + n, prior["alpha"] + n / 2
    mu = (prior["kappa"] * prior["mu"] + n * mean) / kappa
    beta = prior["beta"] + m2 / 2 + prior["kappa"] * n * (mean - prior["mu"]) ** 2 / (2 * kappa)
    evidence = gamma_evidence(prior["alpha"], prior["beta"], alpha, beta, n) + mp.log(prior["kappa"] / kappa) / 2
    elbo = mean_field_elbo(prior, n, mean, m2, mu, beta / (alpha * kappa), alpha + 0.5, beta * (alpha + 0.5) / alpha)
    sd = mp.sqrt(beta / alpha)
    return {
        "mean": mu,
        "sd": sd,
        "mean_scale": sd / mp.sqrt(kappa),
        "scale": sd * mp.sqrt(1 + 1 / kappa),
        "df": 2 * alpha,
        "kappa": kappa,
        "alpha": alpha,
        "beta": beta,
        "log_evidence": evidence,
        "elbo": elbo,
    }


def known_variance(prior, n, mean, m2):
    variance, tau2 = prior["sd"] ** 2, prior["tau"] ** 2
    posterior = 1 / (n / variance + 1 / tau2)
    distance = m2 / variance + n * (mean - prior["mu"]) ** 2 / (variance + n * tau2)
    evidence = -(n * (LOG_2PI + mp.log(variance)) + mp.log1p(n * tau2 / variance) + distance) / 2
    return {
        "mean": posterior * (n * mean / variance + prior["mu"] / tau2),
        "sd": prior["sd"],
        "mean_scale": mp.sqrt(posterior),
        "scale": mp.sqrt(variance + posterior),
        "df": None,
        "log_evidence": evidence,
        "elbo": evidence,
    }


def known_mean(prior, n, mean, m2):
    alpha, beta = prior["alpha"] + n / 2, prior["beta"] + (m2 + n * (mean - prior["mean"]) ** 2) / 2
    evidence, sd = gamma_evidence(prior["alpha"], prior["beta"], alpha, beta, n), mp.sqrt(beta / alpha)
    return {
        "mean": prior["mean"],
        "sd": sd,
        "mean_scale": 0,
        "scale": sd,
        "df": 2 * alpha,
        "alpha": alpha,
        "beta": beta,
        "log_evidence": evidence,
        "elbo": evidence,
    }


MODELS = {"normal-gamma": normal_gamma, "known-variance": known_variance, "known-mean": known_mean}


def unpooled(prior, mean):
    """In the limit, the prior of a group that stands alone."""
    prior = prior | {"mu": mean, "kappa": mp.mpf("1e-40"), "tau": prior.get("sd", 1) * mp.mpf("1e20")}
    if "alpha" in prior:
        alpha = min(prior["alpha"], mp.mpf(0.5))
        prior |= {"alpha": alpha, "beta": prior["beta"] * alpha / prior["alpha"]}
    return prior


def exact_statistics(values):
    counts = [(Fraction(value), count) for value, count in Counter(values).items()]
    mean = Fraction(sum(value * count for value, count in counts), max(len(values), 1))
    m2 = Fraction(sum((value - mean) ** 2 * count for value, count in counts))
    return mp.mpf(len(values)), mp.mpf(mean.numerator) / mean.denominator, mp.mpf(m2.numerator) / m2.denominator


def expected_row(footer, values, actual):
    n, mean, m2 = exact_statistics(values)
    prior = {name: mp.mpf(value) for name, value in footer["prior"].items()}
    row = MODELS[footer["model"]](prior if actual.get("pooled", True) else unpooled(prior, mean), n, mean, m2)
    margin = row["mean_scale"] * quantile((1 + mp.mpf(footer["level"])) / 2, row["df"])
    row |= {
        "sample_mean": mean if n else None,
        "sample_sd": mp.sqrt(m2 / (n - 1)) if n > 1 else None,
        "mean_lower": row["mean"] - margin,
        "mean_upper": row["mean"] + margin,
        "kl": row["log_evidence"] - row["elbo"],
    }
    if not actual.get("pooled", True):
        row |= {"log_evidence": None, "elbo": None}
    for name in actual:
        if re.fullmatch(r"p\d+(_\d+)?", name):
            row[name] = row["mean"] + row["scale"] * quantile(mp.mpf(name[1:].replace("_", ".")) / 100, row["df"])
    return row, n


def error(name, found, row, n):
    """Relative error, discounted where rounding the inputs to float64 already costs more."""
    if row[name] is None or found is None:
        return 0.0 if row[name] is found else np.inf
    spread = row["sample_sd"] if name == "sample_sd" else row["sd"]
    if not np.isfinite(found) or not spread:
        return 0.0 if found == row[name] else np.inf
    if re.fullmatch(r"(sample_)?mean.*|p\d.*", name):
        size = spread + abs(row[name] - row["mean"])
    else:
        size = abs(row[name]) + {"log_evidence": n + 1, "elbo": n + 1, "kl": 1}.get(name, 0)
    condition = max(abs(row["mean"]), abs(row["sample_mean"] or 0)) / spread
    return float(abs(found - row[name]) / size / (1 + condition * INPUT_ROUNDING / TOLERANCE))


@cache
def usable_values(source, by, value):
    lists = pq.read_table(source).group_by(list(by), use_threads=False).aggregate([(value, "list")]).to_pylist()
    return {
        tuple(row[key] for key in by): [
            cell for cell in row[f"{value}_list"] if cell is not None and math.isfinite(cell)
        ]
        for row in lists
    }


def assert_exact(result, source, by, value, sample=100):
    """Returns the names of the columns that were checked."""
    footer, table, groups = result.footer, result.table, usable_values(source, tuple(by), value)
    keys = list(zip(*(table[name].to_pylist() for name in by), strict=True))
    assert len(keys) == len(groups)
    assert dict(zip(keys, table["n"].to_pylist(), strict=True)) == {key: len(cells) for key, cells in groups.items()}

    by_size = sorted(range(len(keys)), key=lambda index: (len(groups[keys[index]]), repr(keys[index])))
    chosen = [by_size[rank] for rank in np.unique(np.linspace(0, len(keys) - 1, sample).astype(int))]
    checked = set()
    for index, actual in zip(chosen, table.drop_columns(list(by)).take(chosen).to_pylist(), strict=True):
        row, n = expected_row(footer, groups[keys[index]], actual)
        for name in actual.keys() & row.keys():
            assert error(name, actual[name], row, n) <= TOLERANCE, (keys[index], name, actual[name], row[name])
            checked.add(name)
    assert checked >= COLUMNS
    return checked


def assert_fit_is_exact(fit, source, by, value, model, backend):
    flags = ["--model", model, "--backend", backend, "--quantiles", "0.000001,0.3,0.999", "--columns", "all"]
    result = fit(source, *flags, by=by, value=value)
    assert (result.footer["model"], result.summary["backend"]) == (model, backend)
    assert assert_exact(result, source, by, value) >= {"p0_0001", "p30", "p99_9"}
