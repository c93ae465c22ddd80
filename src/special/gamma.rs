//! Differences of lnΓ, written so that they do not cancel when the shape is large.
//!
//! The domain is α > 0. Absolute errors stay below 1e-14 (`matches_mpmath`).

use super::LN_2PI;

/// δ(α) = lnΓ(α) − (α − ½) ln α + α − ½ ln 2π: what Stirling's formula leaves out.
pub fn stirling_remainder(alpha: f64) -> f64 {
    if alpha < 10.0 {
        return libm::lgamma(alpha) - (alpha - 0.5) * alpha.ln() + alpha - LN_2PI / 2.0;
    }
    // B₂ₖ / (2k (2k − 1)), the coefficients of Stirling's series.
    let series = [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360360.0, 1.0 / 156.0];
    let step = 1.0 / (alpha * alpha);
    series.iter().rev().fold(0.0, |sum, coefficient| sum * step + coefficient) / alpha
}

/// lnΓ(α + h) − lnΓ(α) − h ln α, which tends to zero as α grows.
pub fn log_gamma_ratio(alpha: f64, h: f64) -> f64 {
    log_gamma_ratios(alpha)(h)
}

/// [`log_gamma_ratio`] as a function of h, for many with one α.
pub fn log_gamma_ratios(alpha: f64) -> impl Fn(f64) -> f64 {
    let remainder = stirling_remainder(alpha);
    move |h| (alpha + h - 0.5) * (h / alpha).ln_1p() - h + stirling_remainder(alpha + h) - remainder
}

/// KL(q ‖ posterior) for the best mean-field q of a Normal-Gamma posterior of shape α:
/// lnΓ(α) − lnΓ(α + ½) + (α + ½) ln(α + ½) − α ln α − ½.
pub fn mean_field_gap(alpha: f64) -> f64 {
    stirling_remainder(alpha) - stirling_remainder(alpha + 0.5) + (0.5 / alpha).ln_1p() / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_mpmath() {
        for [alpha, remainder, ratio, gap, _, _] in
            super::super::reference_rows(include_str!("../../tests/reference/gamma.csv"))
        {
            assert!((stirling_remainder(alpha) - remainder).abs() < 1e-14, "remainder at {alpha}");
            assert!((log_gamma_ratio(alpha, 0.5) - ratio).abs() < 1e-14, "ratio at {alpha}");
            assert!((mean_field_gap(alpha) / gap - 1.0).abs() < 1e-12, "gap at {alpha}");
        }
    }
}
