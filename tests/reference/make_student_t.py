"""Write t_tail.csv, t_quantile.csv and gamma.csv beside this script, in 80-digit arithmetic.

Every input is a float64 and is written so that it round-trips; every output is rounded once, to float64.
"""

import math
import sys
from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
HALF = mp.mpf(1) / 2
DEGREES = [0.1, 0.5, 1, 2, 3, 3.5, 5, 9.7, 20, 39, 64.5, 100, 333.3, 1e3, 1e4, 1e6, 1e9, 1e12, 1e15, math.inf]
POINTS = [0, 1e-9, 0.01, 0.5, 1, 1.5, 1.75, 2, 2.25, 2.5, 2.75, 3, 3.25, 3.5, 3.75, 4, 5, 7, 12, 25]
TAILS = [0.4999, 0.49, 0.4, 0.3, 0.1, 0.05, 0.025, 0.005, 1e-3, 1e-6, 1e-12, 1e-20, 1e-50, 1e-100, 1e-250]
SHAPES = [0.25, 0.5, 0.75, 1.5, 2, 2.81, 3, 5, 7.5, 8, 9.99, 12, 15, 16.5, 20, 30, 50, 250.5]


def log_density(t, df):
    if mp.isinf(df):
        return -(t * t + mp.log(2 * mp.pi)) / 2
    constant = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2
    return constant - (df + 1) / 2 * mp.log1p(t * t / df)


def two_sided(t, df):
    if mp.isinf(df):
        return mp.erfc(t / mp.sqrt(2))
    if t * t > df:
        return mp.betainc(df / 2, HALF, 0, df / (df + t * t), regularized=True)
    # One minus the central mass (DLMF 8.17.8), with as many more digits as that subtraction cancels.
    with mp.extradps(int(-log_density(t, df) / mp.log(10))):
        series = mp.hyp2f1((df + 1) / 2, 1, 3 * HALF, t * t / (df + t * t), maxterms=10**6)
        return 1 - 2 * t * mp.exp(log_density(t, df)) * series


def upper_quantile(tail, df):
    """By Newton's method on the log tail against log t. That curve is concave, so steps from above never overshoot."""
    t = mp.mpf(1)
    while two_sided(t, df) > 2 * tail:
        t = max(2 * t, t ** (3 * HALF)) if df < 100 else 2 * t
    while True:
        mass = two_sided(t, df) / 2
        step = mp.log(mass / tail) * mass / (t * mp.exp(log_density(t, df)))
        t *= mp.exp(step)
        if abs(step) < 1e-30:
            return t


def tail_rows():
    for df in map(mp.mpf, DEGREES):
        last = float(min(upper_quantile(mp.mpf("0.5001e-300"), df), 1e250))
        far = [float(f"{POINTS[-1] * (last / POINTS[-1]) ** share:.3g}") for share in (0.02, 0.1, 0.5)]
        for t in map(mp.mpf, sorted({*POINTS, *far, last})):
            yield df, t, two_sided(t, df), log_density(t, df)


def quantile_rows():
    for df in map(mp.mpf, DEGREES):
        for tail in map(mp.mpf, TAILS):
            t = upper_quantile(tail, df)
            if t < sys.float_info.max:
                yield df, tail, t


def gamma_rows():
    for a in map(mp.mpf, sorted(SHAPES + [float(f"1e{power}") for power in range(-6, 16)])):
        remainder = mp.loggamma(a) - (a - HALF) * mp.log(a) + a - mp.log(2 * mp.pi) / 2
        ratio = mp.loggamma(a + HALF) - mp.loggamma(a)
        kl = (a + HALF) * mp.log(a + HALF) - a * mp.log(a) - HALF - ratio
        yield a, remainder, ratio - mp.log(a) / 2, kl, mp.digamma(a), mp.polygamma(1, a)


def write(name, header, rows):
    lines = [header, *(",".join(repr(float(cell)) for cell in row) for row in rows)]
    Path(__file__).with_name(name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write("t_tail.csv", "df,t,two_sided,log_density", tail_rows())
    write("t_quantile.csv", "df,tail,t", quantile_rows())
    write("gamma.csv", "alpha,stirling_remainder,log_gamma_ratio,kl,digamma,trigamma", gamma_rows())
