//! Parquet files, cut into pieces of rows.

mod codecs;
mod column;
mod decoder;
mod flat;
mod footer;
mod group;
mod hybrid;
mod nulls;
mod pages;
mod pieces;
mod plain;
mod projection;
mod rows;
mod splitter;
mod streams;

use std::sync::{Arc, Mutex};

use arrow::datatypes::Fields;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;

pub use self::footer::{WRITER, footer, footer_text};
use self::pages::{CLAIM_BYTES, claims};
use self::pieces::OpenFile;
use self::projection::{Projection, read_fields};
use super::input::Stored;
use super::{BYTES_PER_WEIGHT, Pick, Pieces};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::storage::Handle;

/// What planning needs of a footer.
pub struct ParquetFile {
    stored: Stored,
    /// Rows in each row group.
    rows: Vec<usize>,
    row_weight: f64,
    /// Until the columns are picked.
    whole: Option<(Handle, ArrowReaderMetadata)>,
    /// For the first pass, which frees it. Without it, the footer is read again.
    kept: Mutex<Option<Arc<Projection>>>,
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
        let fields = read_fields(&footer);
        Ok(Some((
            fields,
            Self { stored, rows, row_weight: 1.0, whole: Some((handle, footer)), kept: Mutex::default() },
        )))
    }

    /// Weighs the picked columns, and keeps their part of the footer if it takes at most `room` bytes.
    /// If dictionaries will be `expanded`, they count at the size of their cells, which the footer does not tell.
    pub fn pick(&mut self, picks: &[Pick], expanded: bool, room: usize) -> Result<()> {
        let (handle, footer) = self.whole.take().expect("columns are picked once");
        let projection = project(&handle, &footer, picks)?;
        let (groups, rows) = (projection.metadata().row_groups(), self.rows().max(1) as f64);
        let mut cell_bytes = vec![0.0; projection.metadata().file_metadata().schema_descr().num_columns()];
        for (leaf, chunk) in groups.iter().flat_map(|group| group.columns().iter().enumerate()) {
            cell_bytes[leaf] += chunk.uncompressed_size().max(0) as f64 / rows;
        }
        let first = groups.iter().find(|group| group.num_rows() > 0).filter(|_| expanded);
        let (leaves, headers): (Vec<_>, Vec<_>) = first
            .into_iter()
            .flat_map(|group| group.columns().iter().enumerate())
            .filter(|(_, chunk)| matches!(chunk.column_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY))
            .map(|(leaf, chunk)| (leaf, start_of(chunk).min(handle.size)))
            .map(|(leaf, start)| (leaf, start..handle.size.min(start + CLAIM_BYTES)))
            .unzip();
        for (leaf, header) in leaves.into_iter().zip(handle.read_many(&headers)?) {
            if let (Some(bytes), Some(entries @ 1..)) = claims(&header) {
                cell_bytes[leaf] = cell_bytes[leaf].max(bytes as f64 / entries as f64);
            }
        }
        self.row_weight = (cell_bytes.iter().sum::<f64>() / BYTES_PER_WEIGHT as f64).max(1.0);
        self.kept = Mutex::new((projection.metadata().memory_size() <= room).then_some(projection));
        Ok(())
    }

    pub fn rows(&self) -> u64 {
        self.rows.iter().sum::<usize>() as u64
    }

    pub fn weight(&self) -> u64 {
        (self.rows() as f64 * self.row_weight) as u64
    }

    pub fn pieces<'a>(&'a self, picks: &'a [Pick], most_weight: usize, engine: &Engine) -> Pieces<'a> {
        OpenFile::new(self, picks, most_weight).pieces(engine)
    }
}

fn start_of(chunk: &ColumnChunkMetaData) -> u64 {
    chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64
}

fn project(handle: &Handle, footer: &ArrowReaderMetadata, picks: &[Pick]) -> Result<Arc<Projection>> {
    Projection::new(footer, picks).map(Arc::new).map_err(|error| Error::data(&handle.name, error))
}

#[cold]
fn damaged(cause: &str) -> ParquetError {
    ParquetError::General(format!("damaged: {cause}"))
}

fn cut_short() -> ParquetError {
    damaged("a page ends before its rows do")
}
