//! Values in the PLAIN encoding, as data pages and dictionaries hold them.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, PrimitiveArray, make_array};
use arrow::datatypes::*;
use bytes::Bytes;
use parquet::basic::Type;
use parquet::data_type::Int96;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::cut_short;
use crate::read::columns::{is_binary, is_text};
use crate::read::padded;
use crate::read::views::Views;

/// The types of a column's bytes and of its arrays, unless it needs the stock reader.
pub fn types(chunk: &ColumnChunkMetaData, wanted: &DataType) -> Option<(DataType, DataType)> {
    use DataType::*;
    let same = |data_type: DataType| Some((data_type.clone(), data_type));
    let width = chunk.column_descr().type_length();
    match (chunk.column_type(), wanted) {
        (Type::INT32, Int32 | UInt32 | Date32 | Time32(_))
        | (Type::INT64, Int64 | UInt64 | Timestamp(..) | Time64(_) | Duration(_) | Decimal64(..))
        | (Type::FLOAT, Float32)
        | (Type::DOUBLE, Float64) => same(wanted.clone()),
        (Type::INT32, Int8 | Int16 | UInt8 | UInt16 | Decimal64(..) | Decimal128(..)) => Some((Int32, wanted.clone())),
        (Type::INT64, Decimal128(..)) => Some((Int64, wanted.clone())),
        (Type::FIXED_LEN_BYTE_ARRAY, FixedSizeBinary(1..)) => same(wanted.clone()),
        (Type::FIXED_LEN_BYTE_ARRAY, Decimal64(..)) if (1..=8).contains(&width) => {
            Some((FixedSizeBinary(width), wanted.clone()))
        }
        (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) if (1..=16).contains(&width) => {
            Some((FixedSizeBinary(width), wanted.clone()))
        }
        (Type::INT96, Timestamp(TimeUnit::Microsecond, _)) => Some((FixedSizeBinary(12), wanted.clone())),
        (Type::BYTE_ARRAY, text) if is_text(text) => same(Utf8View),
        (Type::BYTE_ARRAY, binary) if is_binary(binary) => same(BinaryView),
        _ => None,
    }
}

pub fn cut(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    if length <= bytes.len() { Ok(bytes.split_to(length)) } else { Err(cut_short()) }
}

#[inline(always)]
pub fn length_at(bytes: &[u8], start: usize) -> Result<usize> {
    let length = bytes.get(start..).and_then(<[u8]>::first_chunk);
    length.map(|length| u32::from_le_bytes(*length) as usize).ok_or_else(cut_short)
}

/// The bytes of each value, unless they vary.
fn width_of(stored: &DataType) -> Option<usize> {
    match stored {
        DataType::FixedSizeBinary(width) => Some(*width as usize),
        _ => stored.primitive_width(),
    }
}

/// Takes the bytes of this many PLAIN values from the front.
pub fn cut_values(bytes: &mut Bytes, count: usize, stored: &DataType) -> Result<Bytes> {
    let walked = || (0..count).try_fold(0, |end, _| length_at(bytes, end).map(|length| end + 4 + length));
    cut(bytes, width_of(stored).map_or_else(walked, |width| Ok(count * width))?)
}

/// Takes this many PLAIN values from the front of `bytes`.
pub fn plain(bytes: &mut Bytes, count: usize, stored: &DataType, wanted: &DataType) -> Result<ArrayRef> {
    let Some(width) = width_of(stored) else { return views(bytes, count, is_text(stored)) };
    let bytes = cut(bytes, count * width)?;
    let cells = || (0..count).map(|place| &bytes[place * width..]);
    Ok(match (stored, wanted) {
        (DataType::FixedSizeBinary(_), DataType::Decimal64(..)) => typed::<Decimal64Type>(
            wanted,
            cells().map(|rest| i64::from_be_bytes(*padded(rest, &mut None)) >> (64 - 8 * width)),
        ),
        (DataType::FixedSizeBinary(_), DataType::Decimal128(..)) => typed::<Decimal128Type>(
            wanted,
            cells().map(|rest| i128::from_be_bytes(*padded(rest, &mut None)) >> (128 - 8 * width)),
        ),
        (DataType::FixedSizeBinary(_), DataType::Timestamp(..)) => {
            typed::<TimestampMicrosecondType>(wanted, cells().map(int96))
        }
        _ => {
            let values = ArrayData::builder(stored.clone()).len(count).add_buffer(bytes.into());
            resized(make_array(values.align_buffers(true).build()?), wanted)
        }
    })
}

fn typed<T: ArrowPrimitiveType>(wanted: &DataType, values: impl Iterator<Item = T::Native>) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::from_iter_values(values).with_data_type(wanted.clone()))
}

/// The microseconds of the timestamp that the bytes begin with.
fn int96(bytes: &[u8]) -> i64 {
    let (mut instant, word) = (Int96::new(), |place: usize| u32::from_le_bytes(bytes.as_chunks().0[place]));
    instant.set_data(word(0), word(1), word(2));
    instant.to_micros()
}

/// Integers in the width of their logical type.
fn resized(values: ArrayRef, wanted: &DataType) -> ArrayRef {
    let integers = || values.as_primitive::<Int32Type>().values().iter().copied();
    match (values.data_type(), wanted) {
        (DataType::Int32, DataType::Int8) => typed::<Int8Type>(wanted, integers().map(|value| value as i8)),
        (DataType::Int32, DataType::Int16) => typed::<Int16Type>(wanted, integers().map(|value| value as i16)),
        (DataType::Int32, DataType::UInt8) => typed::<UInt8Type>(wanted, integers().map(|value| value as u8)),
        (DataType::Int32, DataType::UInt16) => typed::<UInt16Type>(wanted, integers().map(|value| value as u16)),
        (DataType::Int32, DataType::Decimal64(..)) => typed::<Decimal64Type>(wanted, integers().map(i64::from)),
        (DataType::Int32, DataType::Decimal128(..)) => typed::<Decimal128Type>(wanted, integers().map(i128::from)),
        (DataType::Int64, DataType::Decimal128(..)) => typed::<Decimal128Type>(
            wanted,
            values.as_primitive::<Int64Type>().values().iter().map(|&value| value.into()),
        ),
        _ => values,
    }
}

/// Cells that each lie behind their length.
fn views(bytes: &mut Bytes, count: usize, is_text: bool) -> Result<ArrayRef> {
    let (page, mut end) = (&bytes[..], 0);
    let views = Views::new(bytes.clone().into(), count, |_| {
        let cell = end + 4..end + 4 + length_at(page, end)?;
        end = cell.end;
        if end <= page.len() { Ok(cell) } else { Err(cut_short()) }
    })?;
    cut(bytes, end)?;
    Ok(if is_text { Arc::new(views.into_text(None)?) } else { Arc::new(views.into_binary(None)) })
}
