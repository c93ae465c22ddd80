//! The sufficient statistics of one group, and how rows and other groups are added to them.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask32x8, u32x8};
use fearless_simd_macros::simd;

use super::prefetch::prefetch;
use crate::special::lanes::{LANES, Lanes, all_finite, is_multiple, load, splat};

/// The moments of this many groups stay in a core's nearest cache. Others are fetched this many rows ahead.
pub const NEAR_GROUPS: usize = 2048;
const LOOKAHEAD: usize = 24;
/// The share of a merged sum of squares that may be due to the shift, which costs M2 three bits at most.
const MOST_CANCELLED: f64 = 0.875;

/// A group's count, mean and sum of squared deviations from that mean.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    /// Rows; fractional once old rows have been discounted.
    pub n: f64,
    /// Their mean, or zero without rows.
    pub mean: f64,
    /// Σ(x − mean)².
    pub m2: f64,
}

impl Stats {
    /// The statistics of some values, skipping those that are NaN.
    pub fn of(values: &[f64]) -> Self {
        Moments::of(values).stats()
    }

    /// The statistics without one of their values.
    pub(crate) fn without(self, value: f64) -> Self {
        let (n, distance) = (self.n - 1.0, value - self.mean);
        if n < 1e-9 {
            return Self::default();
        }
        Self { n, mean: self.mean - distance / n, m2: (self.m2 - distance * distance * (self.n / n)).max(0.0) }
    }
}

/// Running sums of deviations from a shift near the mean.
///
/// Welford's update would round the mean at every row, losing digits when the offset dwarfs the
/// spread. A fixed shift loses them when it is an outlier. So the shift starts at the first value,
/// which keeps a constant group exact, and moves to the mean every 128 rows.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Moments {
    n: f64,
    shift: f64,
    sum: f64,
    squares: f64,
}

impl From<Stats> for Moments {
    fn from(stats: Stats) -> Self {
        Self { n: stats.n, shift: stats.mean, sum: 0.0, squares: stats.m2 }
    }
}

impl Moments {
    pub const FEW: usize = 4 * LANES;

    /// The moments of the first `count` values, which are at most [`Moments::FEW`].
    #[inline(always)]
    pub fn of_few<S: Simd>(simd: S, values: &[f64], count: usize) -> Self {
        if let Some(values) = values.first_chunk::<{ Self::FEW }>() {
            let (zero, places) = (splat(simd, 0.0), Lanes::from_slice(simd, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]));
            let (n, shift, mut sums, mut squares) = (f64::from(count as u32), values[0], zero, zero);
            for start in (0..Self::FEW).step_by(LANES) {
                let deviations = (places + start as f64).simd_lt(n).select(load(simd, values, start) - shift, zero);
                (sums, squares) = (sums + deviations, squares + deviations * deviations);
            }
            let moments = Self { n, shift, sum: sums.reduce_sum(), squares: squares.reduce_sum() };
            if !moments.sum.is_nan() {
                return moments;
            }
        }
        Self::of(&values[..count])
    }

    #[inline(always)]
    pub fn of(values: &[f64]) -> Self {
        let mut moments = Self::default();
        values.iter().for_each(|&value| moments.observe(value));
        moments
    }

    /// Adds a row. NaN stands for a row without a usable value.
    #[inline(always)]
    pub fn observe(&mut self, value: f64) {
        if value.is_nan() {
            return self.mark();
        }
        if self.is_due() {
            if self.n == 0.0 { self.shift = value } else { self.recentre() }
        }
        self.add(value);
    }

    /// Adds each value to the moments at its place.
    pub fn observe_each(all: &mut [Self], places: &[u32], values: &[f64]) {
        if all_finite(values) {
            return Self::observe_usable(all, places, values);
        }
        let (usable, kept, unusable) = dispatch!(Level::new(), simd => set_apart(simd, places, values));
        Self::observe_usable(all, &usable, &kept);
        unusable.iter().for_each(|&place| all[place as usize].mark());
    }

    fn observe_usable(all: &mut [Self], places: &[u32], values: &[f64]) {
        // Among many groups, first rows are too common to be worth a branch, and the moments are far away.
        // But the rows of a hot key wait for each other, and then the branch is the shorter way.
        let has_hot_key = || places.windows(2).take(32).filter(|pair| pair[0] == pair[1]).count() > 16;
        let later = places.get(LOOKAHEAD..).filter(|_| all.len() > NEAR_GROUPS && !has_hot_key()).unwrap_or_default();
        for ((&place, &value), &later) in places.iter().zip(values).zip(later) {
            prefetch(all.as_ptr().wrapping_add(later as usize));
            let moments = &mut all[place as usize];
            let is_first = moments.n.to_bits() == 0;
            moments.shift = f64::from_bits(select_unpredictable(is_first, value.to_bits(), moments.shift.to_bits()));
            moments.add(value);
            if moments.is_due() {
                moments.recentre();
            }
        }
        for (&place, &value) in places[later.len()..].iter().zip(&values[later.len()..]) {
            all[place as usize].observe(value);
        }
    }

    #[inline(always)]
    fn add(&mut self, value: f64) {
        let deviation = value - self.shift;
        self.n += 1.0;
        self.sum += deviation;
        self.squares += deviation * deviation;
    }

    /// Whether the shift should move.
    #[inline(always)]
    fn is_due(&self) -> bool {
        is_multiple(self.n, 128)
    }

    /// Records that the group exists, even if none of its rows has a usable value. Without rows, the shift is unused.
    #[inline(always)]
    pub fn mark(&mut self) {
        if self.n == 0.0 {
            self.shift = 1.0;
        }
    }

    pub fn is_marked(&self) -> bool {
        self.n.to_bits() | self.shift.to_bits() != 0
    }

    #[cold]
    fn recentre(&mut self) {
        *self = Self::around(self.n, self.shift, self.offset(), self.m2());
    }

    /// Adds the other's rows about this one's shift, which takes no division, unless that is far from their joint mean.
    #[inline(always)]
    pub fn merge(&mut self, other: Self) {
        let (n, step) = (self.n + other.n, other.shift - self.shift);
        let moved = other.sum + other.n * step;
        let (sum, squares) = (self.sum + moved, self.squares + (other.squares + step * (other.sum + moved)));
        if self.n == 0.0 {
            *self = other;
        } else if sum * sum < MOST_CANCELLED * n * squares {
            *self = Self { n, shift: self.shift, sum, squares };
        } else {
            self.merge_about_means(other);
        }
    }

    /// The pairwise update of Chan, Golub and LeVeque (1979).
    #[inline(always)]
    fn merge_about_means(&mut self, other: Self) {
        let (heavy, light) = if other.n > self.n { (other, *self) } else { (*self, other) };
        if light.n == 0.0 {
            *self = heavy;
            return;
        }
        let n = heavy.n + light.n;
        let distance = (light.shift - heavy.shift) + (light.offset() - heavy.offset());
        let pull = distance * (light.n / n);
        *self =
            Self::around(n, heavy.shift, heavy.offset() + pull, heavy.m2() + light.m2() + distance * pull * heavy.n);
    }

    /// The moments with mean `base + offset`. What rounding drops from that sum is kept in `sum`.
    #[inline(always)]
    fn around(n: f64, base: f64, offset: f64, m2: f64) -> Self {
        let shift = base + offset;
        let dropped = offset - (shift - base);
        Self { n, shift, sum: n * dropped, squares: m2 + n * dropped * dropped }
    }

    #[inline(always)]
    fn offset(self) -> f64 {
        self.sum / self.n
    }

    #[inline(always)]
    fn m2(self) -> f64 {
        let m2 = self.squares - self.sum * self.offset();
        // Unlike `max`, this keeps the NaN of an overflow.
        if m2 < 0.0 { 0.0 } else { m2 }
    }

    #[inline]
    pub fn stats(self) -> Stats {
        if self.n == 0.0 {
            Stats::default()
        } else {
            Stats { n: self.n, mean: self.shift + self.offset(), m2: self.m2() }
        }
    }
}

/// What a group takes in: one row's value, or the moments of some rows.
pub trait Addend: Pod {
    const WORDS: usize = size_of::<Self>() / 8;

    fn add_to(self, moments: &mut Moments);

    /// Adds each to the moments at its place.
    fn add_each(all: &mut [Moments], places: &[u32], addends: &[Self]);

    /// How many rows these stand for, at least.
    fn rows(addends: &[Self]) -> usize;
}

impl Addend for f64 {
    #[inline(always)]
    fn add_to(self, moments: &mut Moments) {
        moments.observe(self);
    }

    fn add_each(all: &mut [Moments], places: &[u32], values: &[f64]) {
        Moments::observe_each(all, places, values);
    }

    fn rows(values: &[f64]) -> usize {
        values.len()
    }
}

impl Addend for Moments {
    #[inline(always)]
    fn add_to(self, moments: &mut Moments) {
        moments.merge(self);
    }

    fn add_each(all: &mut [Moments], places: &[u32], others: &[Self]) {
        for (&place, &other) in places.iter().zip(others) {
            all[place as usize].merge(other);
            all[place as usize].mark();
        }
    }

    fn rows(others: &[Self]) -> usize {
        others.iter().map(|other| (other.n as usize).max(1)).sum()
    }
}

/// The places and values of the rows that are not NaN, and the places of the others. They come at random, so
/// a branch would be slow.
#[simd]
fn set_apart<S: Simd>(simd: S, places: &[u32], values: &[f64]) -> (Vec<u32>, Vec<f64>, Vec<u32>) {
    let (rows, (whole, rest)) = (places.len(), places.as_chunks::<LANES>());
    let (mut usable, mut kept, mut unusable, mut count) = (vec![0; rows], vec![0.0; rows], vec![0; rows], 0);
    for (step, (places, values)) in whole.iter().zip(values.as_chunks::<LANES>().0).enumerate() {
        let (places, values) = (u32x8::from_slice(simd, places), Lanes::from_slice(simd, values));
        let is_usable = !values.is_nan();
        let is_wanted = mask32x8::from_bitmask(simd, is_usable.to_bitmask());
        values.compress(is_usable).store_slice(&mut kept[count..][..LANES]);
        places.compress(is_wanted).store_slice(&mut usable[count..][..LANES]);
        places.compress(!is_wanted).store_slice(&mut unusable[step * LANES - count..][..LANES]);
        count += is_usable.to_bitmask().count_ones() as usize;
    }
    for row in rows - rest.len()..rows {
        (usable[count], kept[count], unusable[row - count]) = (places[row], values[row], places[row]);
        count += usize::from(!values[row].is_nan());
    }
    usable.truncate(count);
    unusable.truncate(rows - count);
    (usable, kept, unusable)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Whole numbers allow exact sums.
    fn exact_m2(values: &[i64]) -> f64 {
        let (n, deviations) = (values.len() as i128, values.iter().map(|&value| i128::from(value - values[1])));
        let (sum, squares) = deviations.fold((0, 0), |(sum, squares), d| (sum + d, squares + d * d));
        (n * squares - sum * sum) as f64 / n as f64
    }

    #[test]
    fn any_split_keeps_the_digits_despite_offsets_and_outliers() {
        let mut rng = StdRng::seed_from_u64(2);
        for (offset, first) in [(0, 0), (1 << 50, 1 << 50), (0, 1 << 40)] {
            let mut values: Vec<i64> = (0..200_000).map(|_| offset + rng.random_range(0..3)).collect();
            values[0] = first;
            for size in [1, 7, 1000, values.len()] {
                let mut total = Moments::default();
                for part in values.chunks(size) {
                    let mut moments = Moments::default();
                    part.iter().for_each(|&value| moments.observe(value as f64));
                    total.merge(moments);
                }
                assert_eq!(total.stats().n, 200_000.0);
                assert!((total.stats().m2 / exact_m2(&values) - 1.0).abs() < 1e-12, "{offset} {first} {size}");
            }
        }
    }

    #[test]
    fn leaving_a_value_out_undoes_adding_it() {
        assert_eq!(Stats::of(&[1.0, 3.0, 8.0]).without(8.0), Stats { n: 2.0, mean: 2.0, m2: 2.0 });
        assert_eq!(Stats::of(&[8.0]).without(8.0), Stats::default());
    }
}
