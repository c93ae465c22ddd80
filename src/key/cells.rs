//! One key column as cells, whose bytes do not depend on the file's integer width or string layout.

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, FixedSizeBinaryArray, Int64Array, downcast_integer_array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Int64Type};
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::{LONG_TAG, NULL_TAG, Storage, reinterpret};
use crate::error::Result;
use crate::read::{convert, mapped, null_rows, numbers, to_views};

const INLINE_BYTES: usize = arrow::array::MAX_INLINE_VIEW_LEN as usize;

pub enum Cells {
    Words(Int64Array),
    Fixed(FixedSizeBinaryArray),
    Bytes(BinaryViewArray),
}

/// A column as 64-bit integers that are equal where the keys are, if its type has no more bits than that.
pub fn to_words(column: &ArrayRef, field: &Field) -> Result<Option<Int64Array>> {
    Ok(match Storage::of(field.data_type()) {
        Storage::Integer(bits) => {
            let integers = &*reinterpret(&convert(column, field)?, bits)?;
            Some(match integers.as_primitive_opt::<Int64Type>() {
                Some(words) => words.clone(),
                #[expect(clippy::unnecessary_cast, reason = "the macro repeats it for every width")]
                None => downcast_integer_array!(
                    integers => mapped(integers, |integer| integer as i64),
                    _ => cast(integers, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
                ),
            })
        }
        Storage::Float => {
            // Adding zero turns −0 into 0.
            let canonical = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64;
            Some(mapped(&numbers(&convert(column, field)?)?, canonical))
        }
        Storage::Fixed(_) | Storage::Bytes => None,
    })
}

/// The least and the most.
pub fn range_of(words: &[i64]) -> (i64, i64) {
    dispatch!(Level::new(), simd => extremes(simd, words))
}

#[simd]
fn extremes<S: Simd>(_: S, words: &[i64]) -> (i64, i64) {
    words.iter().fold((i64::MAX, i64::MIN), |(least, most), &word| (least.min(word), most.max(word)))
}

#[inline(always)]
pub fn is_small(word: i64) -> bool {
    i32::try_from(word).is_ok()
}

/// Integers take four bytes where they fit, so that a few small ones share two words.
#[inline(always)]
fn integer_length(word: i64) -> usize {
    if is_small(word) { 4 } else { 8 }
}

/// A view begins with its length, so the bytes need not be found.
#[inline(always)]
fn view_length(view: u128) -> usize {
    view as u32 as usize
}

#[inline(always)]
pub fn tagged_length(length: usize) -> usize {
    length + if length + 1 < usize::from(LONG_TAG) { 1 } else { 5 }
}

/// Returns the bytes written. Short cells move as two overlapping pieces, which beats a call to `memcpy`.
#[inline(always)]
fn write_cell(target: &mut [u8], cell: Option<&[u8]>) -> usize {
    let Some(bytes) = cell else {
        target[0] = NULL_TAG;
        return 1;
    };
    let (length, end) = (bytes.len(), tagged_length(bytes.len()));
    target[0] = (length + 1).min(LONG_TAG.into()) as u8;
    if end > length + 1 {
        target[1..5].copy_from_slice(&(length as u32).to_le_bytes());
    }
    let target = &mut target[end - length..end];
    match length {
        4..8 => copy_ends::<4>(target, bytes),
        8..16 => copy_ends::<8>(target, bytes),
        16..32 => copy_ends::<16>(target, bytes),
        32..=64 => copy_ends::<32>(target, bytes),
        _ => target.copy_from_slice(bytes),
    }
    end
}

#[inline(always)]
fn copy_ends<const SIZE: usize>(target: &mut [u8], bytes: &[u8]) {
    const LONG_ENOUGH: &str = "the size was chosen by the length";
    let ends: [[u8; SIZE]; 2] = [*bytes.first_chunk().expect(LONG_ENOUGH), *bytes.last_chunk().expect(LONG_ENOUGH)];
    *target.first_chunk_mut().expect(LONG_ENOUGH) = ends[0];
    *target.last_chunk_mut().expect(LONG_ENOUGH) = ends[1];
}

impl Cells {
    pub fn new(column: &ArrayRef, field: &Field) -> Result<Self> {
        if let Some(coded) = column.as_any_dictionary_opt() {
            return match coded.values().data_type() {
                // This makes views, where taking would copy the text.
                DataType::Utf8 | DataType::LargeUtf8 => Self::new(&cast(column, &DataType::Utf8View)?, field),
                _ => Self::new(&take(coded.values(), coded.keys(), None)?, field),
            };
        }
        Ok(match (to_words(column, field)?, Storage::of(field.data_type())) {
            (Some(words), _) => Self::Words(words),
            (None, Storage::Fixed(width)) => {
                let cells = reinterpret(&convert(column, field)?, DataType::FixedSizeBinary(width))?;
                Self::Fixed(cells.as_fixed_size_binary().clone())
            }
            _ => Self::Bytes(to_views(column)?),
        })
    }

    pub fn as_words(&self) -> Option<&Int64Array> {
        if let Self::Words(words) = self { Some(words) } else { None }
    }

    fn array(&self) -> &dyn Array {
        match self {
            Self::Words(array) => array,
            Self::Fixed(array) => array,
            Self::Bytes(array) => array,
        }
    }

    /// The bytes in a row, whether or not it is null.
    #[inline(always)]
    fn visit<T>(&self, rows: impl Iterator<Item = (usize, T)>, mut each: impl FnMut(usize, T, &[u8])) {
        match self {
            Self::Words(words) => {
                for (row, target) in rows {
                    let word = words.values()[row];
                    match integer_length(word) {
                        4 => each(row, target, &word.to_le_bytes()[..4]),
                        _ => each(row, target, &word.to_le_bytes()),
                    }
                }
            }
            Self::Fixed(cells) => {
                let (bytes, width) = (cells.value_data(), cells.value_length() as usize);
                for (row, target) in rows {
                    each(row, target, &bytes[row * width..][..width]);
                }
            }
            Self::Bytes(cells) => {
                for (row, target) in rows {
                    each(row, target, cells.value(row));
                }
            }
        }
    }

    /// Appends the cells of these rows to zeroed keys, each of which comes with its length so far.
    pub fn write<'a>(&self, rows: &[u32], keys: impl Iterator<Item = (&'a mut [u8], &'a mut usize)>) {
        let (rows, nulls) = (rows.iter().map(|&row| row as usize).zip(keys), self.array().nulls());
        let is_valid = |row| nulls.is_none_or(|nulls| nulls.is_valid(row));
        let Self::Bytes(cells) = self else {
            return self.visit(
                rows,
                #[inline(always)]
                |row, (key, end), cell| *end += write_cell(&mut key[*end..], is_valid(row).then_some(cell)),
            );
        };
        for (row, (key, end)) in rows {
            let (view, rest) = (cells.views()[row], &mut key[*end..]);
            *end += match rest.first_chunk_mut::<{ 1 + INLINE_BYTES }>() {
                // A short cell lies in its view, padded with zeros, so its length needs no branch.
                Some(cell) if view_length(view) <= INLINE_BYTES && is_valid(row) => {
                    cell[0] = view as u8 + 1;
                    cell[1..].copy_from_slice(&view.to_le_bytes()[4..]);
                    view_length(view) + 1
                }
                _ => write_cell(rest, is_valid(row).then(|| cells.value(row))),
            };
        }
    }

    /// The length of every cell, if they all have the same.
    pub fn even_length(&self) -> Option<usize> {
        match self {
            _ if self.array().null_count() > 0 => None,
            Self::Words(words) => dispatch!(Level::new(), simd => common(simd, words.values(), integer_length)),
            Self::Fixed(cells) => Some(cells.value_length() as usize),
            Self::Bytes(cells) => dispatch!(Level::new(), simd => common(simd, cells.views(), view_length)),
        }
    }

    /// Writes cells of an even `length`, each to its target.
    pub fn write_even<'a>(&self, targets: impl Iterator<Item = &'a mut [u8]>, length: usize) {
        self.visit(
            targets.enumerate(),
            #[inline(always)]
            |_, target, cell| {
                write_cell(target, Some(&cell[..length]));
            },
        );
    }

    /// Adds each cell's encoded length to its row's.
    pub fn measure(&self, totals: &mut [usize]) {
        let mut lengths: Vec<usize> = match self {
            Self::Words(words) => words.values().iter().map(|&word| integer_length(word)).collect(),
            Self::Fixed(cells) => vec![cells.value_length() as usize; cells.len()],
            Self::Bytes(cells) => cells.views().iter().map(|&view| view_length(view)).collect(),
        };
        // A null takes one byte, like an empty cell.
        null_rows(self.array().nulls(), |row| lengths[row] = 0);
        dispatch!(Level::new(), _ => for (total, &length) in totals.iter_mut().zip(&lengths) {
            *total += tagged_length(length);
        });
    }
}

#[simd]
fn common<S: Simd, T: Copy>(_: S, cells: &[T], length: impl Fn(T) -> usize) -> Option<usize> {
    let first = length(*cells.first()?);
    let is_even = |cells: &[T]| cells.iter().fold(0, |differences, &cell| differences | (length(cell) ^ first)) == 0;
    cells.chunks(256).all(is_even).then_some(first)
}
