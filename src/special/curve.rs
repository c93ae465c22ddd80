//! Functions of the degrees of freedom, as piecewise polynomials in u = 1/df.
//!
//! Quantiles and lnΓ terms are slow and branchy, yet smooth in u right down to the normal at u = 0.
//! They are fitted once on the host, and the kernels only evaluate polynomials.

use std::f64::consts::PI;

use bytemuck::{Pod, Zeroable};

pub const TERMS: usize = 13;
/// A piece is kept when its last two Chebyshev coefficients are this small, relatively.
const TOLERANCE: f64 = 4e-13;
/// Below this, a halving that does not help has met the rounding noise of the function itself.
const NOISE: f64 = 1e-11;

/// A polynomial in (u − `centre`) · `zoom`, lowest power first, valid up to `end`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub end: f64,
    pub centre: f64,
    pub zoom: f64,
    pub coefficients: [f64; TERMS],
}

/// Pieces in ascending order. The last one takes every u beyond the others.
#[derive(Clone, Debug)]
pub struct Curve(pub Vec<Piece>);

impl Curve {
    /// Fits `function` of df for every df from `least_df` up. Errors are relative to its magnitude
    /// plus `floor`. Where it overflows, so does the curve.
    pub fn fit(least_df: f64, floor: f64, function: impl Fn(f64) -> f64) -> Self {
        let mut pieces = Vec::new();
        // A power of two, so that the pieces do not depend on the exact data.
        let reach = (1.0 / least_df.clamp(1e-100, 64.0)).log2().ceil().exp2();
        let mut pending = vec![(0.0, reach, f64::INFINITY)];
        while let Some((start, end, parent_error)) = pending.pop() {
            let (mut piece, error) = interpolate(start, end, floor, &function);
            if !error.is_finite() && end - start < start / 1024.0 {
                piece.coefficients = std::array::from_fn(|power| if power == 0 { f64::INFINITY } else { 0.0 });
                pieces.push(Piece { zoom: 0.0, ..piece });
                break;
            }
            // A quantile's own rounding noise grows in proportion to u.
            let noise = (NOISE * start.max(1.0)).min(1e-6);
            if error < TOLERANCE || (error < noise && error > parent_error / 8.0) || end - start < start / 2048.0 {
                pieces.push(piece);
            } else {
                pending.extend([(piece.centre, end, error), (start, piece.centre, error)]);
            }
        }
        pieces.last_mut().expect("every interval ends in a piece").end = f64::MAX;
        Self(pieces)
    }

    #[inline]
    fn piece(&self, u: f64) -> &Piece {
        &self.0[self.0.partition_point(|piece| piece.end < u).min(self.0.len() - 1)]
    }

    pub fn at(&self, df: f64) -> f64 {
        let piece = self.piece(1.0 / df);
        let x = (1.0 / df - piece.centre) * piece.zoom;
        piece.coefficients.iter().rev().fold(0.0, |sum, coefficient| sum * x + coefficient)
    }
}

/// The polynomial through the Chebyshev nodes of an interval, and an estimate of its error.
fn interpolate(start: f64, end: f64, floor: f64, function: impl Fn(f64) -> f64) -> (Piece, f64) {
    let (centre, half_width) = ((start + end) / 2.0, (end - start) / 2.0);
    let mut piece = Piece { end, centre, zoom: 1.0 / half_width, coefficients: [0.0; TERMS] };
    let angles: [f64; TERMS] = std::array::from_fn(|node| PI * (node as f64 + 0.5) / TERMS as f64);
    let values = angles.map(|angle| function(1.0 / (centre + half_width * angle.cos())));
    let (middle, mut last_two) = (values[TERMS / 2], 0.0);
    // The powers of Tₖ and Tₖ₋₁, from T₀ = 1 and T₋₁ = x.
    let (mut current, mut previous) = ([0.0; TERMS], [0.0; TERMS]);
    (current[0], previous[1]) = (1.0, 1.0);
    for k in 0..TERMS {
        let sum: f64 =
            angles.iter().zip(values).map(|(angle, value)| (value - middle) * (k as f64 * angle).cos()).sum();
        let weight = if k == 0 { middle + sum / TERMS as f64 } else { 2.0 * sum / TERMS as f64 };
        piece.coefficients.iter_mut().zip(current).for_each(|(coefficient, power)| *coefficient += weight * power);
        last_two += if k + 2 >= TERMS { weight.abs() } else { 0.0 };
        let next =
            std::array::from_fn(|power| if power == 0 { 0.0 } else { 2.0 * current[power - 1] } - previous[power]);
        (previous, current) = (current, next);
    }
    let smallest = values.iter().fold(f64::MAX, |least, value| least.min(value.abs()));
    (piece, last_two / (smallest + floor))
}

#[cfg(test)]
mod tests {
    use super::super::{reference_rows, student};
    use super::*;

    #[test]
    fn quantile_curves_match_mpmath() {
        for [df, tail, t] in reference_rows(include_str!("../../tests/reference/t_quantile.csv")) {
            let curve = Curve::fit(df, 0.0, |df| student::quantile(tail, df));
            assert!((curve.at(df) / t - 1.0).abs() < 2e-12, "tail {tail}, df {df}: {} for {t}", curve.at(df));
        }
    }

    #[test]
    fn noise_at_tiny_df_does_not_split_pieces_without_end() {
        let curve = Curve::fit(2e-10, 0.0, |df| student::quantile(0.4999, df));
        assert!(curve.0.len() < 5_000, "{} pieces", curve.0.len());
        assert!((curve.at(1.0) / (PI * 1e-4).tan() - 1.0).abs() < 1e-11);
    }

    #[test]
    fn overflow_stays_overflow() {
        let curve = Curve::fit(1e-9, 0.0, |df| student::quantile(0.025, df));
        assert_eq!(curve.at(0.002), f64::INFINITY);
        assert!((curve.at(1.0) / (PI * 0.475).tan() - 1.0).abs() < 1e-12);
    }
}
