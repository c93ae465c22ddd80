//! Student's t distribution, for any positive degrees of freedom.
//!
//! With a = df/2, x = 1/(1 + t²/df) and y = 1 − x, the two-sided tail is the incomplete beta
//! function Iₓ(a, ½). Near the centre it comes from the power series of its complement, elsewhere
//! from the continued fraction of DiDonato and Morris (ACM TOMS 708), which stays accurate for
//! large a. Relative errors stay below 1e-12 (`tails_match_mpmath`, `quantiles_match_mpmath`).

use std::f64::consts::PI;

use super::LN_2PI;
use super::gamma::log_gamma_ratio;

/// Degrees of freedom at which the t is the normal to the last bit, for |t| up to [`HUGE_T`].
pub const NORMAL_DF: f64 = 1e250;
/// Above this, t² is taken through logarithms.
pub const HUGE_T: f64 = 1e100;
/// The series serves while y (a + `SERIES_OFFSET`) < `SERIES_REACH`: up to t = 3 for the normal,
/// and up to y = 0.3 for tiny df. Both term counts give full precision on that boundary.
pub const SERIES_OFFSET: f64 = 15.0;
pub const SERIES_REACH: f64 = 4.5;
pub const SERIES_TERMS: u32 = 34;
pub const FRACTION_TERMS: u32 = 24;

/// ln(1 + t²/df), x and y.
fn stretch(t: f64, df: f64) -> (f64, f64, f64) {
    let capped = t.abs().min(HUGE_T);
    let square = capped * capped / df;
    let beyond = if t.abs() > HUGE_T { 2.0 * (t.abs() / HUGE_T).ln() } else { 0.0 };
    (square.ln_1p() + beyond, 1.0 / (1.0 + square), square / (1.0 + square))
}

/// The log density of the standard t.
pub fn log_density(t: f64, df: f64) -> f64 {
    log_gamma_ratio(df / 2.0, 0.5) - LN_2PI / 2.0 - (df + 1.0) / 2.0 * stretch(t, df).0
}

/// ln P(|T| > |t|), and ln(|t| density(t)), which gives its slope.
fn log_two_sided(t: f64, df: f64) -> (f64, f64) {
    let (a, (log_stretch, x, y)) = (df / 2.0, stretch(t, df));
    let log_prefix = log_gamma_ratio(a, 0.5) - a * log_stretch + (a * y / PI).ln() / 2.0;
    if y * (a + SERIES_OFFSET) < SERIES_REACH {
        let series =
            (0..SERIES_TERMS).rev().map(f64::from).fold(1.0, |sum, k| 1.0 + sum * (a + 0.5 + k) * y / (1.5 + k));
        return ((-2.0 * log_prefix.exp() * series).ln_1p(), log_prefix);
    }
    let numerator = |m: f64| {
        let shared = x / (a + (2.0 * m - 1.0));
        (a + (m - 1.0)) * shared * (a + (m - 0.5)) * shared * m * (0.5 - m)
    };
    let rising = |m: f64| (a + m) / (a + 2.0 * m + 1.0) * (a * y - x / 2.0 + 1.0 + m * (1.0 + y));
    let denominator = |m: f64| m + m * (0.5 - m) * x / (a + (2.0 * m - 1.0)) + rising(m);
    let rest = (1..=FRACTION_TERMS).rev().map(f64::from).fold(0.0, |rest, m| numerator(m) / (denominator(m) + rest));
    (log_prefix - (rising(0.0) + rest).ln(), log_prefix)
}

/// P(|T| > |t|).
pub fn two_sided(t: f64, df: f64) -> f64 {
    log_two_sided(t, df).0.exp()
}

/// The t ≥ 0 with P(T > t) = `tail`, for `tail` in (0, ½]. It is infinite where it overflows.
pub fn quantile(tail: f64, df: f64) -> f64 {
    let target = (2.0 * tail).ln();
    if target >= 0.0 {
        return 0.0;
    }
    // The tail is at most xᵃ, which gives a start above the root. Its log is concave in ln t,
    // so Newton's steps then descend without overshooting.
    let mut t = (df * (-2.0 * target / df).exp_m1()).sqrt().min(f64::MAX);
    for _ in 0..100 {
        let (log_tail, log_prefix) = log_two_sided(t, df);
        let step = (log_tail - target) * (log_tail - log_prefix).exp() / 2.0;
        t *= step.exp();
        if step.abs() < 1e-9 || t.is_infinite() {
            break;
        }
    }
    t
}

#[cfg(test)]
mod tests {
    use super::super::reference_rows;
    use super::*;

    #[test]
    fn tails_match_mpmath() {
        for [df, t, tail, density] in reference_rows(include_str!("../../tests/reference/t_tail.csv")) {
            let df = df.min(NORMAL_DF);
            assert!((two_sided(t, df) / tail - 1.0).abs() < 1e-12, "tail at {t}, df {df}");
            assert!((log_density(t, df) / density - 1.0).abs() < 1e-13, "density at {t}, df {df}");
        }
    }

    #[test]
    fn quantiles_match_mpmath() {
        for [df, tail, t] in reference_rows(include_str!("../../tests/reference/t_quantile.csv")) {
            assert!((quantile(tail, df.min(NORMAL_DF)) / t - 1.0).abs() < 1e-12, "tail {tail}, df {df}");
        }
        assert_eq!(quantile(0.025, 0.002), f64::INFINITY);
    }
}
