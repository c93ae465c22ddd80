"""The default Normal-Gamma prior, learned plainly and slowly with SciPy's optimisers."""

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import optimize, special

WILD_FACTOR = 1e4
CLUSTER_FACTOR = 8
CLUSTER_GAP = 4
CLUSTER_SIZE = 3
FLOOR_SHARE = 0.02
FLOOR_GROUPS = 10
FLOOR_WEIGHT = 2
CONFLICT_LEVEL = 0.995
CONFLICT_SHARE = 0.05


def limits(squares):
    """Past the first limit an entry is always wild; past the second, when it is one of a cluster."""
    positive = squares[squares > 0]
    if len(positive) < 3:
        return np.inf, np.inf
    middle, high = np.quantile(positive, [0.5, 0.9], method="lower")
    return WILD_FACTOR * high, min(WILD_FACTOR, CLUSTER_FACTOR * (high / middle)) * high


def wild(spread, distance):
    """Flag groups that dwarf nearly all of the others, or that form a cluster far beyond them."""
    (spread_limit, spread_fence), (distance_limit, distance_fence) = limits(spread), limits(distance)
    extreme = (spread > spread_limit) | (distance > distance_limit)
    beyond = (spread > spread_fence) | (distance > distance_fence)
    near = (spread > spread_fence / CLUSTER_GAP) | (distance > distance_fence / CLUSTER_GAP)
    # A natural tail thins out, so it has more groups just inside the fences than beyond them.
    clustered = np.sum(beyond & ~extreme) >= np.sum(near & ~beyond) + CLUSTER_SIZE
    return beyond if clustered else extreme


def mostly_one_value(n, mean, m2):
    """Whether most rows seem to sit at the lowest or the highest value, as zeros do."""
    varied = m2 > 0
    for edge in (mean.min(), mean.max()):
        stuck = np.sum((n > 1) & ~varied & (mean == edge))
        # This holds for any group with at least half of its rows at the edge.
        near = np.sum(varied & (n * (mean - edge) ** 2 <= 1.001 * m2))
        if stuck >= max(FLOOR_GROUPS, FLOOR_SHARE * np.sum(n > 1)) and 2 * near > varied.sum():
            return True
    return False


def centre(kappa, n, mean):
    return np.average(mean, weights=n * kappa / (n + kappa))


def pooled_fit(n, mean, m2):
    """kappa and the shared variance of a random-intercept model, by penalised REML."""

    def variance(kappa):
        between = n * kappa / (n + kappa) * (mean - centre(kappa, n, mean)) ** 2
        return (m2.sum() + between.sum()) / (n.sum() - 1)

    def deviance(log_kappa):
        kappa = np.exp(log_kappa)
        reml = (n.sum() - 1) * np.log(variance(kappa)) + np.log1p(n / kappa).sum()
        return reml + np.log((n * kappa / (n + kappa)).sum()) + log_kappa

    kappa = np.exp(optimize.minimize_scalar(deviance, bounds=(-70, 25), method="bounded", options={"xatol": 1e-8}).x)
    return kappa, variance(kappa)


def tolerated_kappa(mu, n, mean, m2):
    """The largest kappa that drags few groups outside their own 99% t interval."""
    n, mean, m2 = n[m2 > 0], mean[m2 > 0], m2[m2 > 0]
    reach = special.stdtrit(n - 1, CONFLICT_LEVEL) * np.sqrt(m2 / (n - 1) / n)
    excess = np.abs(mean - mu) - reach
    limits = np.divide(n * reach, excess, out=np.full(len(n), np.inf), where=excess > 0)
    return np.quantile(limits, CONFLICT_SHARE, method="higher")


def precision_prior(variance, n, m2):
    """alpha and beta by penalised maximum likelihood of the groups' own variances."""
    half_df, spread = (n[m2 > 0] - 1) / 2, m2[m2 > 0] / (2 * variance)

    def loss(point):
        alpha, beta = np.exp(point[0]), np.exp(point[0] + point[1])
        likelihood = special.gammaln(alpha + half_df) - special.gammaln(alpha) - half_df * np.log(beta)
        return point[0] / 2 - (likelihood - (alpha + half_df) * np.log1p(spread / beta)).sum()

    log_alpha, log_ratio = optimize.minimize(loss, [1.0, -0.5], method="Nelder-Mead", options={"xatol": 1e-7}).x
    return np.exp(log_alpha), variance * np.exp(log_alpha + min(log_ratio, 0))


def learn_prior(n, mean, m2):
    """The prior, and for each group whether it is pooled."""
    seen = n > 0
    m2 = np.where(m2 > n * (4 * np.finfo(float).eps * mean) ** 2, m2, 0)
    origin = np.median(mean[seen])
    pooled = np.ones(len(n), bool)
    pooled[seen] = ~wild(m2[seen] / n[seen], (mean[seen] - origin) ** 2)
    n, mean, m2 = n[seen & pooled], mean[seen & pooled] - origin, m2[seen & pooled]
    kappa, variance = pooled_fit(n, mean, m2)
    # Skew alone makes intervals too narrow, so the conflict must outlast widening them by sqrt(1 + kappa).
    if tolerated_kappa(centre(kappa, n, mean), n, mean, m2 * (1 + kappa)) < kappa:
        for _ in range(2):
            kappa = min(kappa, tolerated_kappa(centre(kappa, n, mean), n, mean, m2))
    alpha, beta = precision_prior(variance, n, m2)
    if mostly_one_value(n, mean, m2):
        # A group's own spread then mostly tells how lucky it was, so the shared variance outweighs it.
        alpha = max(alpha, FLOOR_WEIGHT * n.mean())
        beta = alpha * variance
    prior = {"mu": origin + centre(kappa, n, mean), "kappa": kappa, "alpha": alpha, "beta": beta}
    return {name: float(value) for name, value in prior.items()}, pooled


def group_statistics(rows, by, value):
    """Each group's n, mean and M2, in key order with nulls last. An empty group has zeros."""
    groups = rows.group_by(by, use_threads=False).aggregate([(value, "count"), (value, "mean"), (value, "variance")])
    groups = groups.sort_by([(name, "ascending") for name in by])
    n, mean, variance = (
        pc.fill_null(groups[f"{value}_{name}"], 0).to_numpy() for name in ("count", "mean", "variance")
    )
    return groups.select(by), n.astype(float), mean, variance * n


def assert_learns_the_same_prior(fit, source, by, value, learn=learn_prior):
    _, *statistics = group_statistics(pq.read_table(source), by, value)
    expected, pooled = learn(*statistics)
    result = fit(source, "--sort", by=by, value=value)
    # Both sides search a flat optimum numerically, so the parameters agree far less closely than the objectives.
    assert result.footer["prior"] == pytest.approx(expected, rel=1e-3, abs=0)
    assert result.table["pooled"].to_pylist() == pooled.tolist()
    return result
