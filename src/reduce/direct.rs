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

/// More integers than this, or a wider range of them, would not stay in cache.
const MOST_KEYS: usize = 1 << 17;
const MOST_SPAN: u64 = 1 << 20;
/// Each key must be able to expect this many of the chunk's rows.
const LEAST_ROWS_PER_KEY: usize = 3;

/// Moments by dictionary code. The last is for null.
#[derive(Default)]
pub struct ByCode {
    dictionary: Option<ArrayRef>,
    moments: Vec<Moments>,
    /// Marks the codes of rows without a usable value, which leave no trace in the moments.
    marked: Vec<bool>,
}

impl ByCode {
    pub fn has_other_dictionary(&self, dictionary: &ArrayRef) -> bool {
        self.dictionary.as_ref().is_some_and(|own| !own.to_data().ptr_eq(&dictionary.to_data()))
    }

    pub fn add(&mut self, dictionary: &ArrayRef, codes: &dyn Array, values: &[f64]) -> Result<()> {
        let null = dictionary.len();
        if self.dictionary.is_none() {
            *self = Self {
                dictionary: Some(dictionary.clone()),
                moments: vec![Moments::default(); null + 1],
                marked: vec![false; null + 1],
            };
        }
        match cast(codes, &DataType::Int32)?.as_primitive::<Int32Type>() {
            codes if codes.null_count() == 0 => self.observe(codes.values().iter().map(|&code| code as usize), values),
            codes => self.observe(codes.iter().map(|code| code.map_or(null, |code| code as usize)), values),
        }
        Ok(())
    }

    #[inline(always)]
    fn observe(&mut self, codes: impl Iterator<Item = usize>, values: &[f64]) {
        let (moments, marked) = (&mut self.moments[..], &mut self.marked[..]);
        for (code, &value) in codes.zip(values) {
            if value.is_nan() { marked[code] = true } else { moments[code].observe(value) }
        }
    }

    pub fn flush(&mut self, encoder: &mut Encoder, parcels: &mut Parcels) -> Result<()> {
        let Some(dictionary) = self.dictionary.take() else { return Ok(()) };
        let is_used = |code: &u32| self.marked[*code as usize] | self.moments[*code as usize].has_rows();
        let codes: Vec<u32> = (0..=dictionary.len() as u32).filter(is_used).collect();
        let moments: Vec<Moments> = codes.iter().map(|&code| self.moments[code as usize]).collect();
        let nulls =
            is_used(&(dictionary.len() as u32)).then(|| (1..=codes.len()).map(|count| count < codes.len()).collect());
        let keys = [take(&dictionary, &UInt32Array::new(codes.into(), nulls), None)?];
        encoder.encode(&keys, &mut |lane| parcels.scatter(&lane, &lane.pick(&moments)))
    }
}

/// Moments of one-word keys in a short range, found through an index by offset.
#[derive(Default)]
pub struct ByOffset {
    least: i64,
    /// For each key from `least` up, its place among `keys` and `moments` plus one, or zero.
    index: Vec<u32>,
    keys: Vec<u64>,
    moments: Vec<Moments>,
    rows: usize,
}

#[simd]
fn range_of<S: Simd>(_: S, keys: &[u64]) -> (i64, i64) {
    keys.iter().fold((i64::MAX, i64::MIN), |(least, most), &key| (least.min(key as i64), most.max(key as i64)))
}

impl ByOffset {
    /// Takes the rows if their keys, with those so far, lie close together and are few for a chunk of this many rows.
    pub fn try_add(&mut self, keys: &[u64], values: &[f64], chunk_rows: usize) -> bool {
        // Among g equally likely keys, about r²/2g of the first r rows repeat an earlier one.
        let (most_keys, repeats) = (MOST_KEYS.min(chunk_rows / LEAST_ROWS_PER_KEY), self.rows - self.keys.len());
        if self.keys.len() > most_keys
            || self.rows * self.rows.min(most_keys / 2) > 2 * repeats * most_keys + 4 * most_keys
        {
            return false;
        }
        let span = MOST_SPAN.min(4 * chunk_rows as u64);
        if keys.is_empty() || (keys[0] as i64).abs_diff(keys[keys.len() / 2] as i64) >= span {
            return false;
        }
        let (mut least, mut most) = dispatch!(Level::new(), simd => range_of(simd, keys));
        if !self.index.is_empty() {
            (least, most) = (least.min(self.least), most.max(self.least + (self.index.len() as i64 - 1)));
        }
        if most.abs_diff(least) >= span {
            return false;
        }
        if !self.index.is_empty() && least < self.least {
            self.index.splice(..0, std::iter::repeat_n(0, self.least.abs_diff(least) as usize));
        }
        self.index.resize(most.abs_diff(least) as usize + 1, 0);
        (self.least, self.rows) = (least, self.rows + keys.len());
        let index = &mut self.index[..];
        for (&key, &value) in keys.iter().zip(values) {
            let place = &mut index[key.wrapping_sub(least as u64) as usize];
            if *place == 0 {
                self.keys.push(key);
                self.moments.push(Moments::default());
                *place = self.keys.len() as u32;
            }
            self.moments[*place as usize - 1].observe(value);
        }
        true
    }

    pub fn flush(self, parcels: &mut Parcels) {
        parcels.scatter(&Lane::new(1, &self.keys), &self.moments);
    }
}
