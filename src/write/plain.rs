//! Uncompressed PLAIN pages of cells of one width, which are an Arrow array's own bytes behind a header.
//!
//! Most of a result is such columns, and the stock writer would copy each value several times.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{filter, max, max_fixed_size_binary, min, min_fixed_size_binary};
use arrow::datatypes::{DataType, Int64Type};
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::parquet::Encoded;

/// Whether the first integers jump so far that their differences would save under a quarter of the bytes.
pub fn is_incompressible(array: &ArrayRef) -> bool {
    let values = array.as_primitive::<Int64Type>().values();
    values.windows(2).take(64).any(|pair| pair[0].abs_diff(pair[1]) >> 47 != 0)
}

/// Appends a column chunk of nullable `Float64`, `Int64` or `FixedSizeBinary` cells, with one page for each array.
pub fn encode(arrays: &[&ArrayRef], column: ColumnDescPtr, encoded: &mut Encoded) -> Result<()> {
    let start = encoded.size;
    for &array in arrays {
        let (levels, present) = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            // One run of ones, or one bit-packed run, which is the validity bitmap itself.
            None => ([varint(array.len() << 1), vec![1]].concat(), array.clone()),
            Some(nulls) => {
                let (bytes, bits) = (array.len().div_ceil(8), nulls.inner().sliced());
                (
                    [&varint(bytes << 1 | 1)[..], &bits[..bytes]].concat(),
                    filter(array, &BooleanArray::new(nulls.inner().clone(), None))?,
                )
            }
        };
        let width = present.as_fixed_size_binary_opt().map_or(8, |cells| cells.value_length() as usize);
        let values = present.to_data().buffers()[0].slice_with_length(0, width * present.len());
        let header = page_header(array.len(), 4 + levels.len() + values.len());
        encoded.push([&header[..], &(levels.len() as u32).to_le_bytes(), &levels].concat().into());
        encoded.push(Bytes::from_owner(Owned(values)));
    }
    let chunk = ColumnChunkMetaData::builder(column)
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
        .set_num_values(arrays.iter().map(|array| array.len() as i64).sum())
        .set_total_compressed_size((encoded.size - start) as i64)
        .set_total_uncompressed_size((encoded.size - start) as i64)
        .set_data_page_offset(start as i64)
        .set_statistics(statistics(arrays));
    encoded.chunks.push(chunk.build()?);
    Ok(())
}

fn statistics(arrays: &[&ArrayRef]) -> Statistics {
    let nulls = Some(arrays.iter().map(|array| array.null_count() as u64).sum());
    match arrays[0].data_type() {
        DataType::Int64 => {
            let all = || arrays.iter().map(|array| array.as_primitive::<Int64Type>());
            Statistics::int64(all().filter_map(min).min(), all().filter_map(max).max(), None, nulls, false)
        }
        DataType::FixedSizeBinary(_) => {
            let all = || arrays.iter().map(|array| array.as_fixed_size_binary());
            let ends = [all().filter_map(min_fixed_size_binary).min(), all().filter_map(max_fixed_size_binary).max()];
            let [least, most] = ends.map(|cell| cell.map(|cell| cell.to_vec().into()));
            Statistics::fixed_len_byte_array(least, most, None, nulls, false)
        }
        _ => Statistics::double(None, None, None, nulls, false),
    }
}

struct Owned(arrow::buffer::Buffer);

impl AsRef<[u8]> for Owned {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// A version 1 `PageHeader` of parquet.thrift, in Thrift's compact form.
fn page_header(rows: usize, bytes: usize) -> Vec<u8> {
    const DATA_PAGE: usize = 0;
    const PLAIN: usize = 0;
    const RLE: usize = 3;
    const SKIP_TO_FIFTH_FIELD_STRUCT: u8 = 0x2c;
    let next_integers =
        |values: &[usize]| values.iter().flat_map(|value| [vec![0x15], varint(value << 1)]).flatten().collect();
    [
        next_integers(&[DATA_PAGE, bytes, bytes]),
        vec![SKIP_TO_FIFTH_FIELD_STRUCT],
        next_integers(&[rows, PLAIN, RLE, RLE]),
        vec![0, 0],
    ]
    .concat()
}
