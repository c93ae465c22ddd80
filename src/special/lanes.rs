//! Logarithms and exponentials of eight numbers at a time; `shaders/elementary.wgsl` is the twin.
//!
//! The width is fixed and nothing is fused, so every instruction set gives the same bits.
//! Relative errors stay below 1e-15 (`matches_the_standard_library`).

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use arrow::buffer::BooleanBuffer;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8, u8x64, u64x8};
use fearless_simd_macros::simd;

pub type Lanes<S> = f64x8<S>;
pub const LANES: usize = 8;

const TWO_52: f64 = (1u64 << 52) as f64;
/// ln 2 in two parts, the first short enough that its multiples are exact.
const LN_2_HIGH: f64 = 0.6931471803691238;
const LN_2_LOW: f64 = 1.9082149292705877e-10;

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f64) -> Lanes<S> {
    Lanes::splat(simd, value)
}

/// The numbers from `start` on. Past the end, the last one repeats, so every lane is harmless.
#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f64], start: usize) -> Lanes<S> {
    match values.get(start..start + LANES) {
        Some(whole) => Lanes::from_slice(simd, whole),
        None => Lanes::from_slice(simd, &padded(&values[start..])),
    }
}

#[cold]
fn padded(rest: &[f64]) -> [f64; LANES] {
    std::array::from_fn(|lane| rest[lane.min(rest.len() - 1)])
}

/// Σ cₖ xᵏ, as even and odd powers, to halve the chain of dependent steps.
#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(simd: S, x: Lanes<S>, coefficients: &[f64; N]) -> Lanes<S> {
    let square = x * x;
    let mut sums = [splat(simd, 0.0); 2];
    for power in (0..N).rev() {
        let sum = &mut sums[power % 2];
        *sum = if power + 2 >= N { splat(simd, coefficients[power]) } else { *sum * square + coefficients[power] };
    }
    sums[0] + sums[1] * x
}

/// Splits a positive, normal x into (f, k) with x = (1 + f) 2ᵏ and 1 + f in [√½, √2).
#[inline(always)]
fn split<S: Simd>(x: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
    let bits: u64x8<S> = x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let mantissa = Lanes::from_bits((bits & ((1u64 << 52) - 1)) + FRAC_1_SQRT_2.to_bits());
    let exponent = Lanes::from_bits((bits >> 52) | TWO_52.to_bits()) - (TWO_52 + 1023.0);
    // Adding 0·x keeps an overflow from turning into a plausible number.
    (mantissa - 1.0, exponent + x * 0.0)
}

/// ln((1 + f) 2ᵏ) = 2 artanh(f / (2 + f)) + k ln 2.
#[inline(always)]
fn ln_split<S: Simd>(simd: S, f: Lanes<S>, k: Lanes<S>) -> Lanes<S> {
    const SERIES: [f64; 10] =
        [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0, 2.0 / 15.0, 2.0 / 17.0, 2.0 / 19.0];
    let s = f / (f + 2.0);
    s * polynomial(simd, s * s, &SERIES) + k * LN_2
}

/// ln x, for x > 0.
#[inline(always)]
pub fn ln<S: Simd>(simd: S, x: Lanes<S>) -> Lanes<S> {
    let subnormal = x.simd_lt(f64::MIN_POSITIVE);
    let (f, k) = split(subnormal.select(x * TWO_52, x));
    ln_split(simd, f, subnormal.select(k - 52.0, k))
}

/// ln(1 + x), for x > −1.
#[inline(always)]
pub fn ln_1p<S: Simd>(simd: S, x: Lanes<S>) -> Lanes<S> {
    let near = x.simd_gt(FRAC_1_SQRT_2 - 1.0) & x.simd_lt(SQRT_2 - 1.0);
    let (f, k) = split(x + 1.0);
    ln_split(simd, near.select(x, f), near.select(splat(simd, 0.0), k))
}

/// 2ᵏ for a whole k in the normal range.
#[inline(always)]
fn power_of_two<S: Simd>(k: Lanes<S>) -> Lanes<S> {
    Lanes::from_bits((k + (TWO_52 + 1023.0)).to_bits() << 52)
}

/// eˣ − `minus`, where `minus` is 0 or 1.
#[inline(always)]
pub fn exp_minus<S: Simd>(simd: S, x: Lanes<S>, minus: f64) -> Lanes<S> {
    const INVERSE_FACTORIALS: [f64; 13] = {
        let (mut terms, mut k) = ([1.0; 13], 1);
        while k < 13 {
            terms[k] = terms[k - 1] / (k + 1) as f64;
            k += 1;
        }
        terms
    };
    let x = x.simd_lt(-750.0).select(splat(simd, -750.0), x.simd_gt(710.0).select(splat(simd, 710.0), x));
    let k = (x * LOG2_E).round_ties_even();
    let r = x - k * LN_2_HIGH - k * LN_2_LOW;
    let fraction = r * polynomial(simd, r, &INVERSE_FACTORIALS);
    // Scaling in two steps reaches subnormal results and overflow.
    let half = (k * 0.5).floor();
    let whole = (fraction + 1.0) * power_of_two(half) * power_of_two(k - half) - minus;
    k.simd_eq(0.0).select(fraction + (1.0 - minus), whole)
}

/// Whether a whole number is a multiple of a power of two. Adding 2⁵² puts it in the low bits, which beats a cast.
#[inline(always)]
pub fn is_multiple(whole: f64, power_of_two: u64) -> bool {
    (whole + TWO_52).to_bits().is_multiple_of(power_of_two)
}

pub fn all_finite(values: &[f64]) -> bool {
    dispatch!(Level::new(), simd => each_finite(simd, values))
}

#[simd]
fn each_finite<S: Simd>(_: S, values: &[f64]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}

/// A bit for each item that passes a test. Unlike Arrow's `collect_bool`, it compiles to vector comparisons.
pub fn bits_where<T: Copy>(items: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    BooleanBuffer::new(dispatch!(Level::new(), simd => test_each(simd, items, test)).into(), 0, items.len())
}

#[simd]
fn test_each<S: Simd, T: Copy>(simd: S, items: &[T], test: impl Fn(T) -> bool) -> Vec<u64> {
    let mut words = vec![0; items.len().div_ceil(64)];
    for (word, some) in words.iter_mut().zip(items.chunks(64)) {
        let mut passed = [0; 64];
        match some.first_chunk::<64>() {
            Some(whole) => passed.iter_mut().zip(whole).for_each(|(flag, &item)| *flag = u8::from(test(item))),
            None => passed.iter_mut().zip(some).for_each(|(flag, &item)| *flag = u8::from(test(item))),
        }
        *word = (!u8x64::from_slice(simd, &passed).simd_eq(0)).to_bitmask();
    }
    words
}

/// The least of those that are not NaN, or else infinity.
pub fn least(values: &[f64]) -> f64 {
    dispatch!(Level::new(), simd => {
        let mut least = splat(simd, f64::INFINITY);
        for start in (0..values.len()).step_by(LANES) {
            let some = load(simd, values, start);
            least = some.simd_lt(least).select(some, least);
        }
        least.reduce_min()
    })
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    fn check<S: Simd>(simd: S) {
        let close = |found: Lanes<S>, expected: f64| (found[0] - expected).abs() <= 1e-15 * expected.abs();
        for step in -32_000..30_800 {
            let x = 10f64.powf(f64::from(step) / 100.0);
            assert!(close(ln(simd, splat(simd, x)), x.ln()), "ln {x}");
            for x in [x, -x].into_iter().filter(|x| x.abs() > 1e-300) {
                assert!(x <= -1.0 || close(ln_1p(simd, splat(simd, x)), x.ln_1p()), "ln_1p {x}");
                assert!(x.abs() > 705.0 || close(exp_minus(simd, splat(simd, x), 0.0), x.exp()), "exp {x}");
                assert!(x > 705.0 || close(exp_minus(simd, splat(simd, x), 1.0), x.exp_m1()), "exp_m1 {x}");
            }
        }
        assert!(!ln(simd, splat(simd, f64::INFINITY))[0].is_finite());
        assert_eq!(exp_minus(simd, splat(simd, 1e9), 0.0)[0], f64::INFINITY);
        assert_eq!(exp_minus(simd, splat(simd, -1e9), 0.0)[0], 0.0);
    }

    #[test]
    fn matches_the_standard_library() {
        dispatch!(Level::new(), simd => check(simd));
    }
}
