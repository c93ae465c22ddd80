"""The distribution of a group's next value, from the textbook formulas."""

import numpy as np
from scipy import stats

from driver import keys_of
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


def history_of(new, past, by, value):
    """For each new row, the n, mean and M2 of its group's past rows, and the group's place in key order.

    An unseen group has zeros, and the place after the last.
    """
    keys, *statistics = group_statistics(past, by, value)
    places = {key: place for place, key in enumerate(keys_of(keys, by))}
    place = np.array([places.get(key, len(places)) for key in keys_of(new, by)])
    return *(np.append(column, 0)[place] for column in statistics), place
