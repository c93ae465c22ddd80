//! Words back to Arrow columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray, Float64Array, Int64Array, LargeBinaryArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};

use super::{KeySchema, LONG_TAG, NULL_TAG, Storage, reinterpret, words};
use crate::error::Result;
use crate::read::{convert, is_text};

impl KeySchema {
    /// The columns of these keys, under their own types.
    pub fn decode(&self, keys: &[&[u64]]) -> Result<Vec<ArrayRef>> {
        if self.is_all_words() {
            let column =
                |(place, field): (_, &FieldRef)| from_words(words::decode(keys, place, self.fields.len()), field);
            return self.fields.iter().enumerate().map(column).collect();
        }
        if self.is_double_word() {
            let cells = keys.iter().map(|key| (key.len() == 2).then(|| bytemuck::cast_slice(key)));
            return Ok(vec![from_cells(cells, &self.fields[0])?]);
        }
        let mut rests: Vec<&[u8]> = keys.iter().map(|key| bytemuck::cast_slice(key)).collect();
        self.fields.iter().map(|field| from_cells(rests.iter_mut().map(take_cell), field)).collect()
    }
}

fn take_cell<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (start, length) = match **rest {
        [LONG_TAG, a, b, c, d, ..] => (5, Some(u32::from_le_bytes([a, b, c, d]) as usize)),
        _ => (1, (rest[0] != NULL_TAG).then(|| usize::from(rest[0]) - 1)),
    };
    let (cell, after) = rest[start..].split_at(length.unwrap_or(0));
    *rest = after;
    length.map(|_| cell)
}

fn from_cells<'a>(cells: impl Iterator<Item = Option<&'a [u8]>>, field: &Field) -> Result<ArrayRef> {
    let integer = |bytes: &[u8]| match *bytes {
        [a, b, c, d] => i64::from(i32::from_le_bytes([a, b, c, d])),
        _ => i64::from_le_bytes(bytes.try_into().expect("integers take four bytes or eight")),
    };
    match Storage::of(field.data_type()) {
        Storage::Integer(_) | Storage::Float => from_words(cells.map(|cell| cell.map(integer)).collect(), field),
        Storage::Fixed(width) => {
            reinterpret(&FixedSizeBinaryArray::try_from_sparse_iter_with_size(cells, width)?, field.data_type().clone())
        }
        Storage::Bytes => {
            let bytes: ArrayRef = Arc::new(cells.collect::<LargeBinaryArray>());
            convert(&if is_text(field.data_type()) { cast(&bytes, &DataType::LargeUtf8)? } else { bytes }, field)
        }
    }
}

/// Undoes [`to_words`](super::to_words).
pub fn from_words(words: Int64Array, field: &Field) -> Result<ArrayRef> {
    match Storage::of(field.data_type()) {
        Storage::Integer(DataType::Null) => Ok(new_null_array(&DataType::Null, words.len())),
        Storage::Integer(bits) => reinterpret(&cast(&words, &bits)?, field.data_type().clone()),
        _ => {
            let floats: Float64Array = words.unary(|bits| f64::from_bits(bits as u64));
            Ok(cast(&floats, field.data_type())?)
        }
    }
}
