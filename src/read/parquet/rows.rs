//! Decodes the rows of one page.
//!
//! Unlike the stock reader, it keeps the dictionary codes of keys of any type, even in a column that
//! falls back to plain pages, and copies a value at most once.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use bytes::Bytes;
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;
use parquet::errors::Result;

use super::damaged;
use super::hybrid::Hybrid;
use super::nulls::spread;
use super::plain::{cut_values, plain};
use super::streams::Streams;

/// What the pages of a column chunk have in common.
#[derive(Clone)]
pub struct Form {
    /// The type whose bytes the pages hold, and the one to hand out.
    pub stored: DataType,
    pub wanted: DataType,
    pub keeps_codes: bool,
    pub dictionary: Option<ArrayRef>,
}

/// Consecutive rows of a decompressed page.
pub struct PageRows {
    pub form: Form,
    pub rows: usize,
    pub levels: Option<Hybrid>,
    pub values: Values,
}

pub enum Values {
    Plain(Bytes),
    Split(Streams),
    Codes(Hybrid),
}

impl Values {
    /// Whether any are known to be left. Runs of codes are padded, and fastparquet pads its pages with zeros.
    fn has_more(&self) -> bool {
        match self {
            Self::Plain(rest) => rest.iter().any(|&byte| byte != 0),
            Self::Split(streams) => !streams.is_empty(),
            Self::Codes(_) => false,
        }
    }
}

impl PageRows {
    /// Moves past the levels of these rows. Returns their nulls, and the number of their values.
    fn pass(&mut self, rows: usize) -> Result<(Option<NullBuffer>, usize)> {
        self.rows -= rows;
        let nulls = self.levels.as_mut().map(|levels| levels.nulls(rows)).transpose()?.flatten();
        let present = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        Ok((nulls, present))
    }

    /// Takes the first rows, without decoding their values.
    pub fn split_to(&mut self, rows: usize) -> Result<Self> {
        let levels = self.levels.clone();
        let (_, present) = self.pass(rows)?;
        let values = match &mut self.values {
            Values::Plain(bytes) => Values::Plain(cut_values(bytes, present, &self.form.stored)?),
            Values::Split(streams) => Values::Split(streams.split_to(present)?),
            Values::Codes(codes) => Values::Codes(codes.split_to(present)?),
        };
        Ok(Self { form: self.form.clone(), rows, levels, values })
    }

    pub fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        let ((nulls, present), form) = (self.pass(rows)?, &self.form);
        let cells = match &mut self.values {
            _ if present == 0 => new_null_array(&form.wanted, rows),
            Values::Plain(bytes) => form.decode(bytes, present, nulls)?,
            Values::Split(streams) => form.decode(&mut streams.split_to(present)?.joined(), present, nulls)?,
            Values::Codes(codes) => form.look_up(codes.numbers(present)?, nulls)?,
        };
        if self.rows == 0 && self.values.has_more() {
            return Err(damaged("a page has more values than rows"));
        }
        Ok(cells)
    }
}

impl Form {
    fn decode(&self, bytes: &mut Bytes, count: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let values = plain(bytes, count, &self.stored, &self.wanted)?;
        nulls.map_or(Ok(values.clone()), |nulls| spread(&values, nulls))
    }

    fn look_up(&self, codes: Vec<u32>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let largest = dispatch!(Level::new(), simd => largest(simd, &codes)) as usize;
        let dictionary = self.dictionary.as_ref().filter(|dictionary| largest < dictionary.len());
        let dictionary = dictionary.ok_or_else(|| damaged("a code lies outside its dictionary"))?;
        let mut codes = Int32Array::from(bytemuck::cast_vec::<_, i32>(codes));
        if let Some(nulls) = nulls {
            codes = spread(&codes, nulls)?.as_primitive().clone();
        }
        if !self.keeps_codes {
            return Ok(take(dictionary, &codes, None)?);
        }
        // SAFETY: every code was just found to lie in the dictionary, whose page counts its entries
        // in an i32. Arrow's own check takes a tenth of a run with few groups.
        Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(codes, dictionary.clone()) }))
    }
}

#[simd]
fn largest<S: Simd>(_: S, codes: &[u32]) -> u32 {
    codes.iter().fold(0, |largest, &code| largest.max(code))
}
