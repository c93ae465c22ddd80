//! Parquet, with every row group encoded and written by its own thread.

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, ArrowWriter, encode_arrow_schema};
use parquet::basic::{Compression as Codec, Encoding};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::SchemaDescPtr;

use super::{Stamp, in_order, plain};
use crate::error::{Error, Result};
use crate::read::WRITER;
use crate::storage::Staged;

const MAGIC: &[u8] = b"PAR1";
/// Longer statistics are cut short. Wider cells of a fixed size get none, since pyarrow aborts on a cut one.
const MOST_STATISTIC_BYTES: i32 = 64;

/// How a Parquet file's pages are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs, reason = "the codecs' names say it all")]
pub enum Compression {
    /// Snappy, except for 64-bit floats and random keys, which hardly shrink
    #[default]
    Auto,
    None,
    Snappy,
    Zstd,
    Gzip,
    Lz4,
    Brotli,
}

impl Compression {
    fn codec(self, data_type: &DataType) -> Codec {
        match self {
            Self::Auto if *data_type == DataType::Float64 => Codec::UNCOMPRESSED,
            Self::None => Codec::UNCOMPRESSED,
            Self::Auto | Self::Snappy => Codec::SNAPPY,
            Self::Zstd => Codec::ZSTD(Default::default()),
            Self::Gzip => Codec::GZIP(Default::default()),
            Self::Lz4 => Codec::LZ4_RAW,
            Self::Brotli => Codec::BROTLI(Default::default()),
        }
    }
}

/// A row group, with offsets counted from its own start.
#[derive(Default)]
pub struct Encoded {
    parts: Vec<Bytes>,
    pub size: u64,
    rows: i64,
    pub chunks: Vec<ColumnChunkMetaData>,
}

impl Encoded {
    pub fn push(&mut self, part: Bytes) {
        self.size += part.len() as u64;
        self.parts.push(part);
    }
}

pub fn write<J>(
    file: &mut Staged,
    schema: &SchemaRef,
    compression: Compression,
    stamp: Option<Stamp>,
    jobs: impl Iterator<Item = Result<J>> + Send,
    make: impl Fn(J) -> Result<Vec<RecordBatch>> + Sync,
) -> Result<()> {
    file.clear().and_then(|()| file.write_at(&[MAGIC.into()], 0))?;
    let failed = |error| Error::data(file.destination(), error);
    let layout = Arc::new(ArrowSchemaConverter::new().convert(schema).map_err(failed)?);
    let wants_hashes = stamp.as_ref().is_some_and(|stamp| stamp.wants_hashes);
    let groups = in_order(
        jobs,
        MAGIC.len() as u64,
        |job| encode(&make(job)?, &layout, compression).map_err(failed),
        |end, encoded| Ok(std::mem::replace(end, *end + encoded.size)),
        |encoded, start| {
            file.write_at(&encoded.parts, start)?;
            let mut hasher = xxhash_rust::xxh3::Xxh3::new();
            encoded.parts.iter().filter(|_| wants_hashes).for_each(|part| hasher.update(part));
            let group =
                (encoded.rows > 0).then(|| placed(encoded, start as i64, &layout)).transpose().map_err(failed)?;
            Ok(group.map(|group| (row_group_hash(hasher.digest128(), &group), group)))
        },
    )?;
    let (hashes, groups): (Vec<u128>, Vec<RowGroupMetaData>) = groups.into_iter().flatten().unzip();
    let end = MAGIC.len() as i64 + groups.iter().map(RowGroupMetaData::compressed_size).sum::<i64>();
    let mut entries = vec![KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(schema))];
    entries.extend(stamp.map(|stamp| KeyValue::new(WRITER.into(), (stamp.text)(&hashes))));
    let (rows, writer) = (
        groups.iter().map(RowGroupMetaData::num_rows).sum(),
        format!("{WRITER} version {}", env!("CARGO_PKG_VERSION")),
    );
    let (metadata, mut footer) = (FileMetaData::new(1, rows, Some(writer), Some(entries), layout, None), Vec::new());
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(metadata, groups)).finish().map_err(failed)?;
    file.write_at(&[footer.into()], end as u64)
}

/// Extends the hash of a row group's bytes to the numbers in the footer that say how to read them.
pub fn row_group_hash(bytes: u128, group: &RowGroupMetaData) -> u128 {
    let places = group
        .columns()
        .iter()
        .flat_map(|chunk| [chunk.data_page_offset(), chunk.compressed_size(), chunk.num_values()]);
    let numbers = places.chain([group.num_rows()]).flat_map(i64::to_le_bytes);
    xxhash_rust::xxh3::xxh3_128(&numbers.chain(bytes.to_le_bytes()).collect::<Vec<u8>>())
}

/// The metadata of a row group that starts at `start`.
fn placed(encoded: Encoded, start: i64, layout: &SchemaDescPtr) -> ParquetResult<RowGroupMetaData> {
    let chunks: Vec<_> = encoded.chunks.into_iter().map(|chunk| moved(chunk, start)).collect::<ParquetResult<_>>()?;
    RowGroupMetaData::builder(layout.clone())
        .set_num_rows(encoded.rows)
        .set_file_offset(start)
        .set_total_byte_size(chunks.iter().map(ColumnChunkMetaData::uncompressed_size).sum())
        .set_column_metadata(chunks)
        .build()
}

fn moved(chunk: ColumnChunkMetaData, by: i64) -> ParquetResult<ColumnChunkMetaData> {
    let (data, dictionary) = (chunk.data_page_offset(), chunk.dictionary_page_offset());
    chunk
        .into_builder()
        .set_data_page_offset(data + by)
        .set_dictionary_page_offset(dictionary.map(|offset| offset + by))
        .build()
}

fn encode(batches: &[RecordBatch], layout: &SchemaDescPtr, compression: Compression) -> ParquetResult<Encoded> {
    let (mut encoded, batches) =
        (Encoded::default(), batches.iter().filter(|batch| batch.num_rows() > 0).collect::<Vec<_>>());
    let Some(first) = batches.first() else { return Ok(encoded) };
    encoded.rows = batches.iter().map(|batch| batch.num_rows() as i64).sum();
    for (position, field) in first.schema_ref().fields().iter().enumerate() {
        let arrays: Vec<&ArrayRef> = batches.iter().map(|batch| batch.column(position)).collect();
        let (codec, repeats) = (compression.codec(field.data_type()), LazyCell::new(|| repeats_often(arrays[0])));
        let is_futile = compression == Compression::Auto && !shrinks(arrays[0], field, codec)?;
        let codec = if is_futile { Codec::UNCOMPRESSED } else { codec };
        let is_plain = match field.data_type() {
            DataType::Float64 => codec == Codec::UNCOMPRESSED,
            DataType::FixedSizeBinary(1..=MOST_STATISTIC_BYTES) => codec == Codec::UNCOMPRESSED && !*repeats,
            DataType::Int64 => {
                compression == Compression::None
                    || (compression == Compression::Auto && plain::is_incompressible(arrays[0]))
            }
            _ => false,
        };
        if is_plain {
            plain::encode(&arrays, layout.column(encoded.chunks.len()), &mut encoded)?;
        } else {
            encode_stock(&arrays, field, codec, || *repeats, &mut encoded)?;
        }
    }
    Ok(encoded)
}

/// Whether the first rows of a long column lose a quarter of their bytes. Snappy is slowest where they do not.
fn shrinks(array: &ArrayRef, field: &FieldRef, codec: Codec) -> ParquetResult<bool> {
    const TRIAL_ROWS: usize = 512;
    let needs_no_trial = array.data_type().is_integer() || *array.data_type() == DataType::Boolean;
    if array.len() < 16 * TRIAL_ROWS || needs_no_trial || codec == Codec::UNCOMPRESSED {
        return Ok(true);
    }
    let mut trial = Encoded::default();
    encode_stock(&[&array.slice(0, TRIAL_ROWS)], field, codec, || false, &mut trial)?;
    let bytes = trial.chunks.iter().map(ColumnChunkMetaData::uncompressed_size).sum::<i64>() as u64;
    // Null or empty cells tell nothing of the others.
    Ok(4 * trial.size <= 3 * bytes || bytes <= 8 * TRIAL_ROWS as u64)
}

/// Whether a dictionary would pay, judged by the first rows. Unique keys only fill one up.
fn repeats_often(array: &ArrayRef) -> bool {
    let head = array.slice(0, array.len().min(1024));
    let converter = arrow::row::RowConverter::new(vec![arrow::row::SortField::new(head.data_type().clone())]);
    let rows = converter.and_then(|converter| converter.convert_columns(std::slice::from_ref(&head)));
    rows.is_ok_and(|rows| rows.iter().collect::<std::collections::HashSet<_>>().len() * 10 < head.len() * 9)
}

/// Has the stock writer make a file of one column, and takes the pages out of it.
fn encode_stock(
    arrays: &[&ArrayRef],
    field: &FieldRef,
    codec: Codec,
    repeats: impl Fn() -> bool,
    encoded: &mut Encoded,
) -> ParquetResult<()> {
    let (schema, mut bytes) = (Arc::new(Schema::new([field.clone()])), Vec::new());
    let layout = ArrowSchemaConverter::new().convert(&schema)?;
    let is_wide = layout.columns().iter().any(|leaf| leaf.type_length() > MOST_STATISTIC_BYTES);
    let mut properties = WriterProperties::builder()
        .set_compression(codec)
        .set_max_row_group_row_count(None)
        .set_write_batch_size(8192)
        .set_statistics_enabled(if is_wide { EnabledStatistics::None } else { EnabledStatistics::Chunk })
        .set_statistics_truncate_length(Some(MOST_STATISTIC_BYTES as usize))
        .set_offset_index_disabled(true);
    properties = match field.data_type() {
        DataType::Int32 | DataType::Int64 => {
            properties.set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BINARY_PACKED)
        }
        DataType::Float64 | DataType::Boolean => properties.set_dictionary_enabled(false),
        _ => properties.set_dictionary_enabled(repeats()),
    };
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(&mut bytes, schema.clone(), options)?;
    for &array in arrays {
        writer.write(&RecordBatch::try_new(schema.clone(), vec![array.clone()])?)?;
    }
    let (metadata, bytes) = (writer.close()?, Bytes::from(bytes));
    for chunk in metadata.row_group(0).columns() {
        let (start, length) = chunk.byte_range();
        encoded.chunks.push(moved(chunk.clone(), encoded.size as i64 - start as i64)?);
        encoded.push(bytes.slice(start as usize..(start + length) as usize));
    }
    Ok(())
}
