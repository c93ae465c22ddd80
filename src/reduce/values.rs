//! From value columns to what the reduction adds up, counting the rows that cannot be used.

use std::borrow::Cow;
use std::ops::AddAssign;

use arrow::array::{Array, ArrayRef, Float64Array};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask64x8};
use fearless_simd_macros::simd;

use super::moments::{Moments, Stats};
use crate::error::{Error, Result, require};
use crate::read::numbers;
use crate::special::lanes::{self, LANES, all_finite};

/// A scale on which skewed values are closer to Gaussian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transform {
    /// ln(value), for values above 0
    Log,
    /// ln(1 + value), for values above -1
    Log1p,
}

impl Transform {
    pub(crate) fn name(self) -> &'static str {
        if self == Self::Log { "log" } else { "log1p" }
    }

    /// How a message asks for this transform, or for none.
    pub(crate) fn flag(transform: Option<Self>) -> String {
        transform.map_or("no --transform".into(), |transform| format!("--transform {}", transform.name()))
    }

    /// What is added before the logarithm is taken.
    pub(crate) fn offset(self) -> f64 {
        f64::from(self == Self::Log1p)
    }

    pub(crate) fn undo(self, value: f64) -> f64 {
        if self == Self::Log { value.exp() } else { value.exp_m1() }
    }

    /// Transforms values in place, leaving NaN as it is. The first one outside the domain is the error.
    pub(crate) fn apply(self, values: &mut [f64]) -> Result<(), f64> {
        let bound = -self.offset();
        if values.iter().fold(false, |outside, &value| outside | (value <= bound)) {
            return Err(*values.iter().find(|&&value| value <= bound).expect("one was just seen"));
        }
        dispatch!(Level::new(), simd => logarithms(simd, self, values));
        Ok(())
    }
}

#[simd]
fn logarithms<S: Simd>(simd: S, transform: Transform, values: &mut [f64]) {
    for chunk in values.chunks_mut(LANES) {
        let x = lanes::load(simd, chunk, 0);
        let logs = if transform == Transform::Log { lanes::ln(simd, x) } else { lanes::ln_1p(simd, x) };
        match chunk.len() {
            LANES => logs.store_slice(chunk),
            rest => chunk.copy_from_slice(&logs.as_slice()[..rest]),
        }
    }
}

/// Rows read, and those among them whose value could not be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct RowCounts {
    /// All rows read.
    pub rows: u64,
    /// The sum of the next two.
    pub rows_skipped: u64,
    /// Rows without a value.
    pub rows_null: u64,
    /// Rows whose value is NaN or infinite.
    pub rows_not_finite: u64,
}

impl RowCounts {
    fn count(&mut self, rows: usize, null: usize, skipped: usize) {
        let [rows, rows_null, rows_skipped] = [rows, null, skipped].map(|count| count as u64);
        *self += Self { rows, rows_skipped, rows_null, rows_not_finite: rows_skipped - rows_null };
    }
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.rows_skipped += other.rows_skipped;
        self.rows_null += other.rows_null;
        self.rows_not_finite += other.rows_not_finite;
    }
}

/// A column's values on the model's scale, with NaN for each one that is unusable.
pub fn usable<'a>(
    column: &'a Float64Array,
    name: &str,
    transform: Option<Transform>,
    counts: &mut RowCounts,
) -> Result<Cow<'a, [f64]>> {
    let (mut values, mut skipped) = (Cow::Borrowed(&column.values()[..]), 0);
    if column.null_count() > 0 || !all_finite(&values) {
        let present = column.nulls().map(|nulls| nulls.inner().sliced());
        let marked;
        (marked, skipped) = dispatch!(Level::new(), simd => mark_unusable(simd, &values, present.as_deref()));
        values = marked.into();
    }
    counts.count(column.len(), column.null_count(), skipped);
    if let Some(transform) = transform {
        transform.apply(values.to_mut()).map_err(|value| {
            let (transform, bound) = (transform.name(), 0.0 - transform.offset());
            Error::Data(format!(
                "column {name:?} holds {value}, but --transform {transform} needs values above {bound}"
            ))
        })?;
    }
    Ok(values)
}

/// A copy with NaN for each value that is not finite or not `present`, and their number.
#[simd]
fn mark_unusable<S: Simd>(simd: S, values: &[f64], present: Option<&[u8]>) -> (Vec<f64>, usize) {
    let (mut marked, mut usable) = (Vec::with_capacity(values.len().div_ceil(LANES)), 0);
    for start in (0..values.len()).step_by(LANES) {
        let exists = u8::MAX >> (start + LANES).saturating_sub(values.len());
        let wanted = exists & present.map_or(u8::MAX, |present| present[start / LANES]);
        let some = lanes::load(simd, values, start);
        let is_usable = some.is_finite() & mask64x8::from_bitmask(simd, wanted.into());
        marked.push(is_usable.select(some, lanes::splat(simd, f64::NAN)).to_array());
        usable += is_usable.to_bitmask().count_ones() as usize;
    }
    let mut marked = marked.into_flattened();
    marked.truncate(values.len());
    (marked, values.len() - usable)
}

/// The statistics in three columns of n, mean and M2.
pub fn statistics(columns: &[ArrayRef]) -> Result<Vec<Stats>> {
    require(columns.len() == 3, "statistics take three columns: n, mean and M2")?;
    let (n, mean, m2) = (numbers(&columns[0])?, numbers(&columns[1])?, numbers(&columns[2])?);
    Ok((0..n.len()).map(|row| Stats { n: n.value(row), mean: mean.value(row), m2: m2.value(row) }).collect())
}

/// Rows of SQL's `count`, `avg` and `var_samp` as moments.
pub fn summaries(columns: &[ArrayRef], names: &[String], counts: &mut RowCounts) -> Result<Vec<Moments>> {
    let (n, mean, variance) = (numbers(&columns[0])?, numbers(&columns[1])?, numbers(&columns[2])?);
    let invalid = |column: usize, cause: String| Err(Error::Data(format!("column {:?} {cause}", names[column])));
    let summary = |((n, mean), variance): ((Option<f64>, Option<f64>), Option<f64>)| {
        let (null, stats) = match (n.unwrap_or(0.0), mean, variance) {
            (n, ..) if !(0.0..=(1u64 << 53) as f64).contains(&n) || n.fract() != 0.0 => {
                return invalid(0, format!("holds {n}, which is no count"));
            }
            (0.0, ..) | (_, None, _) => (true, None),
            (1.0, Some(mean), _) => (false, Some(Stats { n: 1.0, mean, m2: 0.0 })),
            (n, _, None) => return invalid(2, format!("is null for a count of {n}")),
            (_, _, Some(variance)) if variance < 0.0 => {
                return invalid(2, format!("holds {variance}, but a variance cannot be negative"));
            }
            (n, Some(mean), Some(variance)) => {
                (false, variance.is_finite().then_some(Stats { n, mean, m2: variance * (n - 1.0) }))
            }
        };
        let stats = stats.filter(|stats| stats.mean.is_finite());
        counts.count(1, usize::from(null), usize::from(stats.is_none()));
        Ok(stats.unwrap_or_default().into())
    };
    n.iter().zip(&mean).zip(&variance).map(summary).collect()
}
