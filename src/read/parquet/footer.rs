//! Parquet footers, including those of writers that bend the format.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use arrow_ipc::convert::try_schema_from_ipc_buffer;
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetStatisticsPolicy};
use parquet::file::reader::{ChunkReader, Length};

use super::pages::{Pages, Span};
use crate::error::Result;
use crate::storage::Handle;

/// How the `created_by` of our own files begins, and the key of their JSON.
pub const WRITER: &str = "groupbayes";
/// Most footers fit in this, which saves a request on S3.
const GUESS_BYTES: u64 = 64 << 10;

pub fn footer(handle: &Handle) -> Result<ArrowReaderMetadata> {
    let start = handle.size.saturating_sub(GUESS_BYTES.min(handle.least_read()));
    let pages = Pages::new(handle.clone(), vec![Span { range: start..handle.size, uncompressed: u64::MAX }])?;
    let options = ArrowReaderOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    pages.decode("not Parquet, or truncated or damaged", || {
        let reader = ParquetMetaDataReader::new().with_arrow_reader_options(Some(&options));
        let metadata = reader.parse_and_finish(&pages).or_else(|error| without_private_fields(&pages).ok_or(error))?;
        let metadata = Arc::new(without_zero_offsets(metadata)?);
        // The Arrow schema that a writer embeds is only a hint, and Polars puts types of its own in it.
        let load =
            |skip| ArrowReaderMetadata::try_new(metadata.clone(), options.clone().with_skip_arrow_metadata(skip));
        load(false).map(|footer| with_time_zones(&footer).unwrap_or(footer)).or_else(|_| load(true))
    })
}

/// The crate drops a timestamp's zone if the writer stored it in another unit, as it must for seconds.
fn with_time_zones(footer: &ArrowReaderMetadata) -> Option<ArrowReaderMetadata> {
    let fields = footer.schema().fields();
    fields.iter().find(|field| matches!(field.data_type(), DataType::Timestamp(_, Some(_))))?;
    let entries = footer.metadata().file_metadata().key_value_metadata()?;
    let text = entries.iter().find(|entry| entry.key == ARROW_SCHEMA_META_KEY)?.value.as_ref()?;
    let hints = try_schema_from_ipc_buffer(&BASE64_STANDARD.decode(text).ok()?).ok()?;
    let zoned = fields.iter().zip(hints.fields()).map(|(field, hint)| match (field.data_type(), hint.data_type()) {
        (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(_, zone @ Some(_))) => {
            Arc::new(field.as_ref().clone().with_data_type(DataType::Timestamp(*unit, zone.clone())))
        }
        _ => field.clone(),
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(zoned.collect::<Vec<_>>())));
    ArrowReaderMetadata::try_new(footer.metadata().clone(), options).ok()
}

/// The JSON that a footer holds under our name.
pub fn footer_text(metadata: &ParquetMetaData) -> Option<&str> {
    metadata.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == WRITER)?.value.as_deref()
}

/// Some writers put a dictionary at offset zero to say that there is none.
fn without_zero_offsets(metadata: ParquetMetaData) -> ParquetResult<ParquetMetaData> {
    let is_zero = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset() == Some(0);
    if !metadata.row_groups().iter().any(|group| group.columns().iter().any(is_zero)) {
        return Ok(metadata);
    }
    let mut groups = metadata.row_groups().to_vec();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).filter(|chunk| is_zero(chunk)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(ParquetMetaData::new(metadata.file_metadata().clone(), groups))
}

/// Dremio keeps a list under a field number that the format has since given to an integer, and
/// the crate reads it as one. Renumbered, it is skipped like any unknown field.
fn without_private_fields(pages: &Pages) -> Option<ParquetMetaData> {
    let end = pages.len().checked_sub(8)?;
    let length = u32::from_le_bytes(*pages.get_bytes(end, 4).ok()?.first_chunk()?);
    let mut walk = Walk {
        bytes: pages.get_bytes(end.checked_sub(length.into())?, length as usize).ok()?.to_vec(),
        ..Walk::default()
    };
    walk.value(STRUCT)?;
    walk.renumbered.then(|| ParquetMetaDataReader::decode_metadata(&walk.bytes).ok())?
}

const LIST: u8 = 9;
const STRUCT: u8 = 12;
/// The field numbers from a file's metadata to a column chunk's `bloom_filter_length`.
const CONTESTED_FIELD: [u64; 4] = [4, 1, 3, 15];
const MOST_DEPTH: usize = 16;

/// A walk through Thrift's compact encoding. It gives up on whatever such footers do not hold.
#[derive(Default)]
struct Walk {
    bytes: Vec<u8>,
    position: usize,
    fields: Vec<u64>,
    renumbered: bool,
}

impl Walk {
    fn byte(&mut self) -> Option<u8> {
        self.position += 1;
        self.bytes.get(self.position - 1).copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn value(&mut self, kind: u8) -> Option<()> {
        match kind {
            // A boolean field is all in its header; then come a byte, three integers and a string.
            1 | 2 => {}
            3 => _ = self.byte()?,
            4..=6 => _ = self.varint()?,
            8 => {
                self.position = usize::try_from(self.varint()?)
                    .ok()?
                    .checked_add(self.position)
                    .filter(|&end| end <= self.bytes.len())?
            }
            LIST => {
                let header = self.byte().filter(|header| !matches!(header & 15, 1 | 2 | LIST))?;
                let length = if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
                (0..length).try_for_each(|_| self.value(header & 15))?;
            }
            STRUCT if self.fields.len() < MOST_DEPTH => {
                let mut field = 0u64;
                while let header @ 1.. = self.byte()? {
                    field = if header >> 4 == 0 {
                        self.varint()? / 2
                    } else {
                        field.saturating_add(u64::from(header >> 4))
                    };
                    self.fields.push(field);
                    if self.fields == CONTESTED_FIELD && header & 15 == LIST && header >> 4 != 0 {
                        (self.bytes[self.position - 1], self.renumbered) = (0xf0 | LIST, true);
                    }
                    self.value(header & 15)?;
                    self.fields.pop();
                }
            }
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn walked(bytes: &[u8]) -> (Option<()>, Vec<u8>) {
        let mut walk = Walk { bytes: bytes.to_vec(), ..Walk::default() };
        (walk.value(STRUCT), walk.bytes)
    }

    #[test]
    fn only_the_contested_field_is_renumbered_whatever_the_damage() {
        // Row groups, their columns, a column's metadata: field 13 is an integer and field 15 a list of one string.
        let footer = [0x49, 0x1c, 0x19, 0x1c, 0x3c, 0xd5, 2, 0x29, 0x18, 1, b'x', 0, 0, 0, 0];
        let mut expected = footer;
        expected[7] = 0xf9;
        assert_eq!(walked(&footer), (Some(()), expected.to_vec()));
        let mut rng = StdRng::seed_from_u64(6);
        for _ in 0..100_000 {
            let mut damaged = footer;
            (0..3).for_each(|_| damaged[rng.random_range(0..footer.len())] = rng.random());
            assert!(
                walked(&damaged)
                    .1
                    .iter()
                    .zip(damaged)
                    .all(|(&after, before)| after == before || (after, before & 15) == (0xf9, LIST))
            );
        }
    }
}
