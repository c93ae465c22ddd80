//! The likelihood of a Gamma(α, β) prior on the groups' precisions (Smyth, 2004).

use fearless_simd::{Level, Simd, SimdBase, dispatch};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::tally::Tally;
use crate::reduce::Stats;
use crate::special::gamma::log_gamma_ratios;
use crate::special::lanes::{self, LANES};
use crate::special::minimize::minimize;

/// Groups summed by one thread at a time. It is fixed, so that the sum is.
const CHUNK: usize = 4096;
/// Bounds the logarithms of α and of β/α, wide enough for groups in wildly mixed units.
const LOG_BOUND: f64 = 200.0;

/// Groups' sums of squares, each with its degrees of freedom.
pub struct Spreads {
    df: Vec<f64>,
    pub squares: Vec<f64>,
    /// The groups by degrees of freedom.
    pub sizes: Tally,
}

impl Spreads {
    pub fn new(groups: impl Iterator<Item = (f64, f64)>) -> Self {
        let most = groups.size_hint().1.unwrap_or(0);
        let mut columns = (Vec::with_capacity(most), Vec::with_capacity(most));
        columns.extend(groups);
        let (df, squares) = columns;
        Self { sizes: Tally::of_admitted(df.iter().map(|&n| Stats { n, ..Stats::default() })), df, squares }
    }

    /// Minus the log likelihood of `squares`, less a constant, at ln α and ln(β/α).
    pub fn loss(&self, squares: &[f64], [log_alpha, log_variance]: [f64; 2]) -> f64 {
        let (alpha, beta) = (log_alpha.exp(), (log_alpha + log_variance).exp());
        let ratio = log_gamma_ratios(alpha);
        let misfit = |(df, squares)| dispatch!(Level::new(), simd => misfit(simd, df, squares, alpha, beta));
        let misfit: f64 = match squares.len() {
            ..=CHUNK => misfit((&self.df, squares)),
            _ => {
                self.df.par_chunks(CHUNK).zip(squares.par_chunks(CHUNK)).map(misfit).collect::<Vec<f64>>().iter().sum()
            }
        };
        misfit + self.sizes.sum(|class| class.rows / 2.0 * log_variance - class.groups * ratio(class.n() / 2.0))
    }

    /// ln α and ln(β/α), with a penalty that keeps α finite when the groups' variances look alike.
    pub fn fit(&self, start: [f64; 2]) -> [f64; 2] {
        if self.df.is_empty() {
            return start;
        }
        minimize(|point| self.loss(&self.squares, point) + point[0] / 2.0, start, LOG_BOUND)
    }
}

/// Σ (α + df/2) ln(1 + squares/(2β)).
#[simd]
fn misfit<S: Simd>(simd: S, df: &[f64], squares: &[f64], alpha: f64, beta: f64) -> f64 {
    let (mut sums, mut rest) = (lanes::splat(simd, 0.0), 0.0);
    for start in (0..df.len()).step_by(LANES) {
        let terms = (lanes::load(simd, df, start) * 0.5 + alpha)
            * lanes::ln_1p(simd, lanes::load(simd, squares, start) * (0.5 / beta));
        match df.len() - start {
            LANES.. => sums += terms,
            left => rest = terms.as_slice()[..left].iter().sum(),
        }
    }
    sums.as_slice().iter().sum::<f64>() + rest
}
