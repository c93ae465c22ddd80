//! Moments in a plain array, for keys that come with a small number of their own: a dictionary
//! code, or an integer's distance from the least. Each distinct key is then hashed only once.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Int32Type};
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::moments::Moments;
use super::parcel::Parcels;
use crate::error::Result;
use crate::key::{Encoder, Lane};

/// A wider range of integers would not stay in cache.
const MOST_SPAN: usize = 1 << 17;
/// Each place of the array must be able to expect this many rows.
const LEAST_ROWS_PER_PLACE: usize = 3;

#[derive(Default)]
struct Places {
    moments: Vec<Moments>,
    /// Marks the places of rows without a usable value, which leave no trace in the moments.
    marked: Vec<bool>,
}

impl Places {
    fn new(size: usize) -> Self {
        Self { moments: vec![Moments::default(); size], marked: vec![false; size] }
    }

    #[inline(always)]
    fn observe(&mut self, places: impl Iterator<Item = usize>, values: &[f64]) {
        let (moments, marked) = (&mut self.moments[..], &mut self.marked[..]);
        for (place, &value) in places.zip(values) {
            if value.is_nan() { marked[place] = true } else { moments[place].observe(value) }
        }
    }

    /// The places that have had a row, and their moments.
    fn used(&self) -> (Vec<u32>, Vec<Moments>) {
        let (mut places, mut count) = (vec![0; self.moments.len() + 1], 0);
        for (place, (moments, &marked)) in self.moments.iter().zip(&self.marked).enumerate() {
            places[count] = place as u32;
            count += usize::from(marked | moments.has_rows());
        }
        places.truncate(count);
        let moments = places.iter().map(|&place| self.moments[place as usize]).collect();
        (places, moments)
    }
}

/// Moments by dictionary code. The last place is for null.
#[derive(Default)]
pub struct ByCode {
    dictionary: Option<ArrayRef>,
    places: Places,
}

impl ByCode {
    pub fn has_other_dictionary(&self, dictionary: &ArrayRef) -> bool {
        self.dictionary.as_ref().is_some_and(|own| !own.to_data().ptr_eq(&dictionary.to_data()))
    }

    pub fn add(&mut self, dictionary: &ArrayRef, codes: &dyn Array, values: &[f64]) -> Result<()> {
        if self.dictionary.is_none() {
            *self = Self { dictionary: Some(dictionary.clone()), places: Places::new(dictionary.len() + 1) };
        }
        let codes = cast(codes, &DataType::Int32)?;
        match codes.as_primitive::<Int32Type>() {
            codes if codes.null_count() == 0 => {
                self.places.observe(codes.values().iter().map(|&code| code as usize), values)
            }
            codes => self
                .places
                .observe(codes.iter().map(|code| code.map_or(dictionary.len(), |code| code as usize)), values),
        }
        Ok(())
    }

    pub fn flush(&mut self, encoder: &mut Encoder, parcels: &mut Parcels) -> Result<()> {
        let Some(dictionary) = self.dictionary.take() else { return Ok(()) };
        let (codes, moments) = self.places.used();
        let has_null = codes.last().is_some_and(|&code| code as usize == dictionary.len());
        let nulls = has_null.then(|| (1..=codes.len()).map(|count| count < codes.len()).collect());
        let keys = [take(&dictionary, &UInt32Array::new(codes.into(), nulls), None)?];
        encoder.encode(&keys, &mut |lane| parcels.scatter(&lane, &lane.pick(&moments)))
    }
}

/// Moments by one-word key, from `least` up.
#[derive(Default)]
pub struct ByOffset {
    least: i64,
    places: Places,
}

#[simd]
fn range_of<S: Simd>(_: S, keys: &[u64]) -> (i64, i64) {
    keys.iter().fold((i64::MAX, i64::MIN), |(least, most), &key| (least.min(key as i64), most.max(key as i64)))
}

impl ByOffset {
    /// Takes the rows if their keys, with those so far, span a range that is short for a chunk of this many rows.
    pub fn try_add(&mut self, keys: &[u64], values: &[f64], chunk_rows: usize) -> bool {
        let (span, size) = (MOST_SPAN.min(chunk_rows / LEAST_ROWS_PER_PLACE) as u64, self.places.moments.len());
        if keys.is_empty() || (keys[0] as i64).abs_diff(keys[keys.len() / 2] as i64) >= span {
            return false;
        }
        let (mut least, mut most) = dispatch!(Level::new(), simd => range_of(simd, keys));
        if size > 0 {
            (least, most) = (least.min(self.least), most.max(self.least + (size as i64 - 1)));
        }
        if most.abs_diff(least) >= span {
            return false;
        }
        let Places { moments, marked } = &mut self.places;
        if size > 0 && least < self.least {
            let below = self.least.abs_diff(least) as usize;
            moments.splice(..0, std::iter::repeat_n(Moments::default(), below));
            marked.splice(..0, std::iter::repeat_n(false, below));
        }
        moments.resize(most.abs_diff(least) as usize + 1, Moments::default());
        marked.resize(moments.len(), false);
        self.least = least;
        self.places.observe(keys.iter().map(|key| key.wrapping_sub(least as u64) as usize), values);
        true
    }

    pub fn flush(self, parcels: &mut Parcels) {
        let (offsets, moments) = self.places.used();
        let keys: Vec<u64> = offsets.into_iter().map(|offset| (self.least + i64::from(offset)) as u64).collect();
        parcels.scatter(&Lane::new(1, &keys), &moments);
    }
}
