//! Arrays of text or bytes whose cells stay where they were read.

use std::convert::Infallible;
use std::hint::select_unpredictable;
use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, GenericStringArray, MAX_INLINE_VIEW_LEN, OffsetSizeTrait,
    StringViewArray,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use parquet::utf8::check_valid_utf8;

use super::{is_text, padded};

const INLINE_BYTES: usize = MAX_INLINE_VIEW_LEN as usize;
/// By a cell's length, the bits of its view that hold that length and its first bytes. The last is for long cells.
const KEPT: [u128; INLINE_BYTES + 2] = {
    let (mut kept, mut length) = ([u64::MAX as u128; INLINE_BYTES + 2], 0);
    while length <= INLINE_BYTES {
        kept[length] = u128::MAX >> (8 * (INLINE_BYTES - length));
        length += 1;
    }
    kept
};
/// Checking this many bytes for UTF-8 in one go takes as long as checking one cell by itself.
const MOST_BYTES_PER_CELL: usize = 256;

pub struct Views {
    bytes: Buffer,
    views: Vec<u128>,
    /// Of the furthest cell.
    end: usize,
    /// Whether any cell begins or ends within a character.
    splits_text: bool,
}

impl Views {
    /// The `count` cells that lie at these places, by row. There are fewer than 2³² bytes.
    #[inline(always)]
    pub fn new<E>(
        bytes: Buffer,
        count: usize,
        mut place: impl FnMut(usize) -> Result<Range<usize>, E>,
    ) -> Result<Self, E> {
        assert!(u32::try_from(bytes.len()).is_ok(), "views have 32-bit offsets");
        let (all, mut views, mut end, mut edges) = (&bytes[..], vec![0; count], 0, 0i8);
        for (row, view) in views.iter_mut().enumerate() {
            let cell = place(row)?;
            let (length, rest) = (all[cell.clone()].len(), &all[cell.start..]);
            let head = u128::from_le_bytes(*padded(rest, &mut None)) << 32 | length as u128;
            // Short and long cells come at random, so their length takes no branch.
            let (kept, offset) = (KEPT[length.min(INLINE_BYTES + 1)], (cell.start as u128) << 96);
            *view = head & kept | select_unpredictable(length <= INLINE_BYTES, 0, offset);
            let edge = |place: usize| rest.get(place).map_or(0, |&byte| byte as i8);
            edges = edges.min(edge(0)).min(edge(length));
            end = end.max(cell.end);
        }
        // As signed numbers, the bytes that continue a character are the least of all.
        Ok(Self { bytes, views, end, splits_text: edges <= 0b1011_1111_u8 as i8 })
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

/// Text or bytes in any layout, as views of bytes.
pub fn to_views(column: &ArrayRef) -> Result<BinaryViewArray, ArrowError> {
    let quick = match column.data_type() {
        DataType::Utf8 => between_offsets(column.as_string::<i32>()),
        DataType::LargeUtf8 => between_offsets(column.as_string::<i64>()),
        _ => None,
    };
    Ok(match quick {
        Some(views) => views,
        None if is_text(column.data_type()) => {
            cast(column, &DataType::Utf8View)?.as_string_view().clone().to_binary_view()
        }
        None => cast(column, &DataType::BinaryView)?.as_binary_view().clone(),
    })
}

/// Arrow's cast branches on each cell's length, which takes a third of a fit of a data frame.
fn between_offsets<O: OffsetSizeTrait>(texts: &GenericStringArray<O>) -> Option<BinaryViewArray> {
    let offsets = texts.value_offsets();
    let place = |row: usize| (offsets[row] - offsets[0]).as_usize();
    let length = u32::try_from(place(texts.len())).ok()?;
    let bytes = texts.values().slice_with_length(offsets[0].as_usize(), length as usize);
    let Ok(views) = Views::new(bytes, texts.len(), |row| Ok::<_, Infallible>(place(row)..place(row + 1)));
    Some(views.into_binary(texts.nulls().cloned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_slice_of_any_layout_gives_its_cells() {
        let cells =
            [Some("more than twelve bytes"), None, Some(""), Some("né"), Some("twelve bytes"), Some("thirteen bytes")];
        for layout in [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, DataType::Binary] {
            let column = cast(&StringViewArray::from_iter(cells), &layout).unwrap();
            for (start, end) in (0..=cells.len()).flat_map(|end| (0..=end).map(move |start| (start, end))) {
                let views = to_views(&column.slice(start, end - start)).unwrap();
                views.to_data().validate_full().unwrap();
                assert!(views.iter().eq(cells[start..end].iter().map(|cell| cell.map(str::as_bytes))));
            }
        }
    }

    #[test]
    fn a_cell_is_text_exactly_if_its_own_bytes_are() {
        for bytes in ["né, ∑ of twenty bytes or so".as_bytes(), b"caf\xe9 and \xc3\xa9clair"] {
            for (start, end) in (0..=bytes.len()).flat_map(|end| (0..=end).map(move |start| (start, end))) {
                let views = Views::new(bytes.into(), 1, |_| Ok::<_, ()>(start..end)).unwrap();
                let expected = str::from_utf8(&bytes[start..end]).ok().map(|text| StringViewArray::from(vec![text]));
                let found = views.into_text(None).ok();
                assert_eq!(found, expected, "{start}..{end}");
                found.iter().for_each(|array| array.to_data().validate_full().unwrap());
            }
        }
    }
}
