//! Arrays of text or bytes whose cells stay where they were read.

use std::hint::select_unpredictable;
use std::ops::Range;

use arrow::array::{BinaryViewArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::error::ArrowError;
use parquet::utf8::check_valid_utf8;

use super::padded;

const INLINE_BYTES: usize = MAX_INLINE_VIEW_LEN as usize;
/// Checking this many bytes for UTF-8 in one go takes as long as checking one cell by itself.
const MOST_BYTES_PER_CELL: usize = 256;

pub struct Views {
    bytes: Buffer,
    views: Vec<u128>,
    /// Of the furthest cell.
    end: usize,
    /// Whether a cell begins or ends within a character.
    splits_text: bool,
}

impl Views {
    /// Makes room for `count` cells among these bytes, which are fewer than 2³².
    pub fn new(bytes: Buffer, count: usize) -> Self {
        assert!(u32::try_from(bytes.len()).is_ok(), "views have 32-bit offsets");
        Self { bytes, views: Vec::with_capacity(count), end: 0, splits_text: false }
    }

    /// Short and long cells come at random, so their length takes no branch.
    #[inline(always)]
    pub fn push(&mut self, cell: Range<usize>) {
        let (length, rest) = (self.bytes[cell.clone()].len(), &self.bytes[cell.start..]);
        let head = u128::from_le_bytes(*padded(rest, &mut None)) << 32 | length as u128;
        let inline = head & u128::MAX >> (8 * INLINE_BYTES.saturating_sub(length));
        let distant = u128::from(head as u64) | (cell.start as u128) << 96;
        self.views.push(select_unpredictable(length <= INLINE_BYTES, inline, distant));
        let continues = |place: usize| rest.get(place).is_some_and(|byte| byte >> 6 == 0b10);
        self.splits_text |= continues(0) | continues(length);
        self.end = self.end.max(cell.end);
    }

    pub fn into_binary(self, nulls: Option<NullBuffer>) -> BinaryViewArray {
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == self.views.len()));
        // SAFETY: each view has its cell's length and first bytes, zeros after a short cell, and a place within
        // the buffer. Checking that again takes as long as making them.
        unsafe {
            BinaryViewArray::new_unchecked(self.views.into(), [self.bytes.slice_with_length(0, self.end)].into(), nulls)
        }
    }

    pub fn into_text(self, nulls: Option<NullBuffer>) -> Result<StringViewArray, ArrowError> {
        let is_sparse = self.end > MOST_BYTES_PER_CELL * self.views.len();
        if is_sparse || self.splits_text || check_valid_utf8(&self.bytes[..self.end]).is_err() {
            return self.into_binary(nulls).to_string_view();
        }
        // SAFETY: all the bytes together are text, and no cell splits a character.
        Ok(unsafe { self.into_binary(nulls).to_string_view_unchecked() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_text_exactly_if_its_own_bytes_are() {
        for bytes in ["né, ∑ of twenty bytes or so".as_bytes(), b"caf\xe9 and \xc3\xa9clair"] {
            for (start, end) in (0..=bytes.len()).flat_map(|end| (0..=end).map(move |start| (start, end))) {
                let mut views = Views::new(Buffer::from_slice_ref(bytes), 1);
                views.push(start..end);
                let expected = str::from_utf8(&bytes[start..end]).ok().map(|text| StringViewArray::from(vec![text]));
                let found = views.into_text(None).ok();
                assert_eq!(found, expected, "{start}..{end}");
                found.iter().for_each(|array| arrow::array::Array::to_data(array).validate_full().unwrap());
            }
        }
    }
}
