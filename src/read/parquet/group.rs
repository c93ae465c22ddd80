//! The picked columns of one row group, not yet decoded.

use std::sync::Arc;

use parquet::column::page::PageReader;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::pages::{Pages, Span};
use super::projection::Projection;
use super::start_of;
use crate::error::Result;
use crate::storage::Handle;

#[derive(Clone)]
pub struct RowGroup {
    pub pages: Pages,
    pub projection: Arc<Projection>,
    pub index: usize,
    pub batch_rows: usize,
    /// How its errors begin.
    what: String,
}

impl RowGroup {
    pub fn open(handle: Handle, projection: Arc<Projection>, index: usize, batch_rows: usize) -> Result<Self> {
        let span = |chunk: &ColumnChunkMetaData| {
            let start = start_of(chunk);
            Span {
                range: start..start.saturating_add(chunk.compressed_size() as u64),
                uncompressed: chunk.uncompressed_size() as u64,
            }
        };
        let pages = Pages::new(handle, projection.metadata().row_group(index).columns().iter().map(span).collect())?;
        let names = projection.picks.iter().take(4).map(|&(place, _)| format!("{:?}", projection.field(place).name()));
        let what = format!("cannot read row group {index} of columns {}", names.collect::<Vec<_>>().join(", "));
        Ok(Self { pages, projection, index, batch_rows, what })
    }

    pub fn chunks(&self) -> &RowGroupMetaData {
        self.projection.metadata().row_group(self.index)
    }

    pub fn rows(&self) -> usize {
        self.chunks().num_rows() as usize
    }

    pub fn columns(&self) -> usize {
        self.projection.first_leaves.len()
    }

    /// Whatever goes wrong in the decoder becomes an error that names the file and the columns.
    pub fn decode<T>(&self, decoder: impl FnOnce() -> ParquetResult<T>) -> Result<T> {
        self.pages.decode(&self.what, decoder)
    }

    /// Whether any column begins with a page of more rows than these.
    pub fn has_pages_over(&self, most_rows: usize) -> Result<bool> {
        self.decode(|| {
            for chunk in self.chunks().columns() {
                let mut reader = SerializedPageReader::new(Arc::new(self.pages.clone()), chunk, self.rows(), None)?;
                if reader.peek_next_page()?.is_some_and(|page| page.is_dict) {
                    reader.skip_next_page()?;
                }
                if reader.peek_next_page()?.and_then(|page| page.num_levels).is_some_and(|rows| rows > most_rows) {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }
}
