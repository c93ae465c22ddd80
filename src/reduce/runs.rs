//! Sums up runs of equal keys, as sorted or clustered input has them, before any table is touched.

use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::moments::Moments;
use crate::key::unrolled;

/// Rows that are looked at to tell whether keys come in runs.
const SAMPLE: usize = 256;
/// A mean run must hold this many parts of keys, and two rows. Shorter ones are quicker row by row.
const LEAST_PARTS_PER_RUN: usize = 8;

fn least_mean_run(width: usize) -> usize {
    LEAST_PARTS_PER_RUN.div_ceil(width).max(2)
}

/// The key and the moments of each run, if keys of `width` parts come in runs. Long runs come in several pieces.
pub fn fold_runs<K: Copy + Eq>(keys: &[K], width: usize, values: &[f64]) -> Option<(Vec<K>, Vec<Moments>)> {
    let sample = || keys.chunks_exact(width).take(SAMPLE);
    let changes = || sample().zip(sample().skip(1)).filter(|(a, b)| !are_equal(a, b)).count();
    (values.len() >= SAMPLE && changes() * least_mean_run(width) <= SAMPLE)
        .then(|| dispatch!(Level::new(), simd => fold(simd, keys, width, values)))
}

#[inline(always)]
fn are_equal<K: Eq>(a: &[K], b: &[K]) -> bool {
    a.iter().zip(b).fold(true, |equal, (a, b)| equal & (a == b))
}

#[simd]
fn fold<S: Simd, K: Copy + Eq>(simd: S, keys: &[K], width: usize, values: &[f64]) -> (Vec<K>, Vec<Moments>) {
    let most_likely = values.len() / least_mean_run(width);
    let (mut firsts, mut runs) = (Vec::with_capacity(most_likely * width), Vec::with_capacity(most_likely));
    unrolled(
        width,
        #[inline(always)]
        |width| {
            let mut start = 0;
            while start < values.len() {
                let (key, rest) = keys[start * width..].split_at(width);
                let repeats = match rest.first_chunk::<{ Moments::FEW }>() {
                    // Comparing them all takes no branch that could be mispredicted.
                    Some(next) if width == 1 => {
                        let mark = |equal: u32, (row, next): (usize, &K)| equal | u32::from(*next == key[0]) << row;
                        next.iter().enumerate().fold(0, mark).trailing_ones() as usize
                    }
                    _ => rest.chunks_exact(width).take(Moments::FEW).take_while(|next| are_equal(next, key)).count(),
                };
                let length = (1 + repeats).min(Moments::FEW);
                firsts.extend_from_slice(key);
                runs.push(Moments::of_few(simd, &values[start..], length));
                start += length;
            }
        },
    );
    (firsts, runs)
}
