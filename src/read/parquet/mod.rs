//! Parquet files, cut into pieces of rows.

mod codecs;
mod decoder;
mod flat;
mod footer;
mod hybrid;
mod nulls;
mod pages;
mod pieces;

use arrow::datatypes::{DataType, Fields, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

pub use self::footer::{WRITER, footer, footer_text};
use self::pages::{CLAIM_BYTES, claims};
use self::pieces::OpenFile;
use super::columns::plain;
use super::input::Stored;
use super::{BYTES_PER_WEIGHT, Pick, Pieces};
use crate::engine::Engine;
use crate::error::{Error, Result};

/// What planning needs of a footer. The footer itself is read again later, since those of
/// thousands of wide files would not fit in memory together.
pub struct ParquetFile {
    stored: Stored,
    /// Rows in each row group.
    rows: Vec<usize>,
    /// Mean uncompressed bytes per row, for each top-level column.
    row_bytes: Vec<f32>,
    /// For each top-level column of text or bytes, where its first pages begin.
    text_starts: Vec<(usize, u64)>,
}

impl ParquetFile {
    pub fn open(stored: Stored, skip_own: bool) -> Result<Option<(Fields, Self)>> {
        let handle = stored.open()?;
        let footer = footer(&handle)?;
        let (file, groups) = (footer.metadata().file_metadata(), footer.metadata().row_groups());
        if skip_own && file.created_by().is_some_and(|writer| writer.starts_with(WRITER)) {
            return Ok(None);
        }
        let rows: Option<Vec<usize>> =
            groups.iter().map(|group| u32::try_from(group.num_rows()).ok().map(|rows| rows as usize)).collect();
        let rows = rows.filter(|rows| rows.iter().sum::<usize>() as i64 == file.num_rows());
        let rows =
            rows.ok_or_else(|| Error::data(&handle.name, "damaged: the row counts in its footer do not add up"))?;
        let fields = read_fields(&footer, |_, plain| plain);
        let mut row_bytes = vec![0.0; fields.len()];
        for (root, chunk) in groups.iter().flat_map(rooted_chunks) {
            if let Some(bytes) = row_bytes.get_mut(root) {
                *bytes += chunk.uncompressed_size().max(0) as f32 / file.num_rows().max(1) as f32;
            }
        }
        let first = groups.iter().find(|group| group.num_rows() > 0).into_iter().flat_map(rooted_chunks);
        let texts = first.filter(|(root, chunk)| {
            *root < fields.len() && matches!(chunk.column_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY)
        });
        let text_starts = texts.map(|(root, chunk)| (root, start_of(chunk))).collect();
        Ok(Some((fields, Self { stored, rows, row_bytes, text_starts })))
    }

    /// Counts the picked dictionary-encoded columns at the size of their cells, which the footer does not tell.
    pub fn weigh_expanded(&mut self, picks: &[Pick]) -> Result<()> {
        self.text_starts.retain(|(root, _)| picks.iter().any(|pick| pick.0 == *root));
        if self.text_starts.is_empty() {
            return Ok(());
        }
        let handle = self.stored.open()?;
        let header =
            |&(_, start): &(usize, u64)| start.min(handle.size)..start.saturating_add(CLAIM_BYTES).min(handle.size);
        let headers = handle.read_many(&self.text_starts.iter().map(header).collect::<Vec<_>>())?;
        for (&(root, _), header) in self.text_starts.iter().zip(headers) {
            if let (Some(bytes), Some(entries @ 1..)) = claims(&header) {
                self.row_bytes[root] = self.row_bytes[root].max(bytes as f32 / entries as f32);
            }
        }
        Ok(())
    }

    fn row_weight(&self, picks: &[Pick]) -> f64 {
        let bytes: f32 = picks.iter().map(|&(place, _)| self.row_bytes[place]).sum();
        (f64::from(bytes) / BYTES_PER_WEIGHT as f64).max(1.0)
    }

    pub fn rows(&self) -> u64 {
        self.rows.iter().sum::<usize>() as u64
    }

    pub fn weight(&self, picks: &[Pick]) -> u64 {
        (self.rows() as f64 * self.row_weight(picks)) as u64
    }

    pub fn pieces<'a>(&'a self, picks: &'a [Pick], most_weight: usize, engine: &Engine) -> Pieces<'a> {
        OpenFile::new(&self.stored, &self.rows, picks, self.row_weight(picks), most_weight).pieces(engine)
    }
}

fn start_of(chunk: &ColumnChunkMetaData) -> u64 {
    chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64
}

/// The column chunks, each with the position of its top-level column.
fn rooted_chunks(group: &RowGroupMetaData) -> impl Iterator<Item = (usize, &ColumnChunkMetaData)> {
    (0..group.num_columns()).map(|leaf| group.schema_descr().get_column_root_idx(leaf)).zip(group.columns())
}

fn picked_chunks<'a>(
    group: &'a RowGroupMetaData,
    picks: &[Pick],
) -> impl Iterator<Item = (usize, &'a ColumnChunkMetaData)> {
    rooted_chunks(group).filter(|(root, _)| picks.iter().any(|(place, _)| place == root))
}

#[cold]
fn damaged(cause: &str) -> ParquetError {
    ParquetError::General(format!("damaged: {cause}"))
}

fn cut_short() -> ParquetError {
    damaged("a page ends before its rows do")
}

fn miscounted() -> ParquetError {
    damaged("its pages and its footer disagree on the rows")
}

/// The file's fields in the types to read them as, after `choose` has had its say on each.
fn read_fields(footer: &ArrowReaderMetadata, choose: impl Fn(usize, DataType) -> DataType) -> Fields {
    let stored = footer.parquet_schema().root_schema().get_fields();
    let retyped = footer.schema().fields().iter().zip(stored).enumerate().map(|(place, (field, stored))| {
        let data_type = match plain(field).data_type() {
            // Nanoseconds would wrap outside the years 1677 to 2262.
            DataType::Timestamp(_, zone) if stored.is_primitive() && stored.get_physical_type() == Type::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            other => other.clone(),
        };
        field.as_ref().clone().with_data_type(choose(place, data_type))
    });
    retyped.collect()
}
