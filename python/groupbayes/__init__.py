"""Bayesian estimates for millions of small groups.

`fit` gives each group a posterior mean with an interval, and quantiles of its next value. `Result.score` says how
surprising new rows are, and `check` compares the models on held-out rows. `groupbayes.spark` runs on a cluster.
"""

from ._check import Check, check
from ._fit import Result, Scores, fit, load
from ._native import VERSION
from .errors import DataError, DeviceError, Error, NotFoundError, StateError, StorageError, UsageError

__version__ = VERSION
__all__ = [
    "Check",
    "DataError",
    "DeviceError",
    "Error",
    "NotFoundError",
    "Result",
    "Scores",
    "StateError",
    "StorageError",
    "UsageError",
    "check",
    "fit",
    "load",
]
