//! A monotone map from the probabilities that a model claims to those that the rows bear out.
//!
//! Both are measured by their *depth*: ln(2F) for a cumulative probability F below one half, and
//! −ln(2(1 − F)) above. Its size is minus the log of the two-sided p-value, so both tails keep their digits.

use std::f64::consts::LN_10;

use serde::{Deserialize, Serialize};

use crate::kernel::Tail;

/// P-values are counted by their exponent and the first five bits of their mantissa.
const DROPPED_BITS: u32 = 47;
const BINS_PER_SIDE: usize = (1f64.to_bits() >> DROPPED_BITS) as usize;
/// A knot needs this many rows beyond it, and a map this many in all.
const LEAST_BEYOND: u64 = 10;
pub const LEAST_ROWS: u64 = 100;
/// The observed depth between knots, near the centre; it grows in proportion further out.
const SPACING: f64 = 0.03;

/// Rows by their claimed probability, lowest first.
pub struct Histogram(Vec<u64>);

impl Histogram {
    pub fn new() -> Self {
        Self(vec![0; 2 * BINS_PER_SIDE])
    }

    #[inline]
    pub fn count(&mut self, p_value: f64, above_centre: bool) {
        let bin = ((p_value.to_bits() >> DROPPED_BITS) as usize).min(BINS_PER_SIDE - 1);
        self.0[std::hint::select_unpredictable(above_centre, 2 * BINS_PER_SIDE - 1 - bin, bin)] += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(total, count)| *total += count);
    }

    /// The claimed depth at the lower edge of a bin.
    fn edge(bin: usize) -> f64 {
        let log_p = |bin: usize| f64::from_bits((bin.max(1) as u64) << DROPPED_BITS).ln();
        if bin <= BINS_PER_SIDE { log_p(bin) } else { -log_p(2 * BINS_PER_SIDE - bin) }
    }
}

/// The correction that makes each tail hold the share of rows that it claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// The rows that it was measured on.
    pub rows: u64,
    /// Ascending pairs of claimed and observed depth, with straight lines between.
    pub knots: Vec<[f64; 2]>,
}

impl Calibration {
    pub(crate) fn new(histogram: &Histogram) -> Option<Self> {
        let rows: u64 = histogram.0.iter().sum();
        // One more row on each side errs towards the centre.
        let depth = |below: u64| {
            let log_p = |beyond: u64| (2.0 * (beyond + 1) as f64 / (rows + 2) as f64).ln();
            if 2 * below < rows { log_p(below) } else { -log_p(rows - below) }
        };
        let (mut knots, mut below) = (Vec::<[f64; 2]>::new(), 0);
        for (bin, &count) in histogram.0.iter().enumerate().filter(|&(_, &count)| count > 0) {
            let [from, to] = [below, below + count]
                .map(|below| depth(below.clamp(LEAST_BEYOND.min(rows / 2), rows - LEAST_BEYOND.min(rows / 2))));
            let (spacing, last) = (SPACING * to.abs().max(1.0), knots.last().copied().unwrap_or([f64::MIN, from]));
            below += count;
            // Many rows with one value make a step, which needs a knot at its foot too.
            if to > from && (knots.is_empty() || to - from > spacing) && Histogram::edge(bin) > last[0] {
                knots.push([Histogram::edge(bin), from]);
            }
            if to > from && (to - last[1] > spacing || rows - below <= LEAST_BEYOND) {
                knots.push([Histogram::edge(bin + 1), to]);
            }
        }
        Some(Self { rows, knots }).filter(|calibration| rows >= LEAST_ROWS && calibration.is_valid())
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.knots.len() >= 2 && self.knots.windows(2).all(|pair| pair[0][0] <= pair[1][0] && pair[0][1] <= pair[1][1])
    }

    /// The map, ready for use.
    pub(crate) fn map(&self) -> Map {
        // Beyond what the rows show, the tail is taken to thin at half the rate of its last decade,
        // and never faster than half the model's.
        let extend = |ordered: &mut dyn Iterator<Item = &[f64; 2]>, sign: f64| {
            let end = *ordered.next().expect("a valid map has knots");
            let inner = ordered.fold(end, |inner, knot| if (end[1] - inner[1]).abs() < LN_10 { *knot } else { inner });
            let slope = ((end[1] - inner[1]).abs() / (end[0] - inner[0]).abs().max(1e-9)).clamp(1e-6, 1.0) / 2.0;
            [end[0] + sign * 1e4, end[1] + sign * 1e4 * slope]
        };
        let (first, last) = (extend(&mut self.knots.iter(), -1.0), extend(&mut self.knots.iter().rev(), 1.0));
        Map([&[first], &self.knots[..], &[last]].concat())
    }
}

pub struct Map(Vec<[f64; 2]>);

impl Map {
    /// Interpolates from one of the two depths to the other.
    #[inline]
    fn translate(&self, depth: f64, from: usize) -> f64 {
        let above = self.0.partition_point(|knot| knot[from] < depth).clamp(1, self.0.len() - 1);
        let (low, high) = (self.0[above - 1], self.0[above]);
        low[1 - from] + (high[1 - from] - low[1 - from]) * ((depth - low[from]) / (high[from] - low[from]))
    }

    /// The share of rows that lie as far out as one with this claimed p-value.
    #[inline]
    pub fn p_value(&self, claimed: f64, above_centre: bool) -> f64 {
        let depth = claimed.max(f64::MIN_POSITIVE).ln();
        (-self.translate(if above_centre { -depth } else { depth }, 0).abs()).exp()
    }

    /// The model's quantile that has the wanted share of rows beyond it.
    pub fn claimed(&self, wanted: Tail) -> Tail {
        let depth = self.translate(-wanted.sign() * (2.0 * wanted.mass).ln(), 1);
        Tail { mass: ((-depth.abs()).exp() / 2.0).max(1e-300), upper: depth > 0.0 }
    }
}
