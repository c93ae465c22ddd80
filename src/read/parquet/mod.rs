//! Parquet files, cut into pieces of rows.

mod decoder;
mod flat;
mod footer;
mod hybrid;
mod nulls;
mod pages;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::datatypes::{DataType, Fields, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use self::decoder::Decoder;
pub use self::footer::{WRITER, footer, footer_text};
use self::pages::{CLAIM_BYTES, Pages, Span, claims};
use super::columns::plain;
use super::input::Stored;
use super::{BATCH_ROWS, BYTES_PER_WEIGHT, Emit, Pick, Piece, Pieces};
use crate::error::{Error, Result};
use crate::parallel::Relay;
use crate::storage::Handle;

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

    pub fn pieces<'a>(&'a self, picks: &'a [Pick], most_weight: usize, threads: usize) -> Pieces<'a> {
        let row_weight = self.row_weight(picks);
        let most_rows = ((most_weight as f64 / row_weight) as usize).max(1);
        let file = Arc::new(OpenFile {
            stored: &self.stored,
            picks,
            batch_rows: BATCH_ROWS.min(most_rows),
            opened: Mutex::default(),
        });
        let weight = move |rows: usize| (rows as f64 * row_weight) as u64;
        Box::new(self.rows.iter().copied().enumerate().filter(|&(_, rows)| rows > 0).flat_map(
            move |(group, rows)| -> Pieces {
                let file = file.clone();
                if rows <= most_rows {
                    let read = move |emit: Emit| file.decoder(group, std::iter::once(0..rows))?.read(0..rows, emit);
                    return Box::new([Ok(Piece { weight: weight(rows), read: Box::new(read) })].into_iter());
                }
                let stripe = rows.div_ceil(rows.div_ceil(most_rows)).next_multiple_of(file.batch_rows);
                match file.has_long_pages(group, stripe) {
                    Ok(long_pages) => stripes(file, group, rows, stripe, if long_pages { 1 } else { threads }, weight),
                    Err(error) => Box::new([Err(error)].into_iter()),
                }
            },
        ))
    }
}

/// Cuts a large row group into stripes. Each of a few decoders takes every so-manyth stripe and
/// skips the pages between, so the rows keep their order and each page is decompressed about once.
fn stripes<'a>(
    file: Arc<OpenFile<'a>>,
    group: usize,
    rows: usize,
    stripe: usize,
    decoders: usize,
    weight: impl Fn(usize) -> u64 + Send + 'a,
) -> Pieces<'a> {
    let mut relays: Vec<Relay<Option<Decoder>>> = (0..decoders).map(|_| Relay::new(None)).collect();
    Box::new((0..rows).step_by(stripe).enumerate().map(move |(index, start)| {
        let (file, turn, length) = (file.clone(), relays[index % decoders].turn(), stripe.min(rows - start));
        let read = move |emit: Emit| {
            let mut waiting = Vec::new();
            turn.take(|slot| {
                let own = (start..rows).step_by(stripe * decoders).map(|start| start..rows.min(start + stripe));
                let decoder = match slot {
                    Some(decoder) => decoder,
                    None => slot.insert(file.decoder(group, own)?),
                };
                // A lone decoder is the bottleneck, so it is passed on before its rows are used.
                let mut keep = |batch| {
                    waiting.push(batch);
                    Ok(())
                };
                decoder.read(start..start + length, if decoders == 1 { &mut keep } else { emit })
            })?;
            waiting.into_iter().try_for_each(emit)
        };
        Ok(Piece { weight: weight(length), read: Box::new(read) })
    }))
}

/// A file that stays open from its first piece to its last.
struct OpenFile<'a> {
    stored: &'a Stored,
    picks: &'a [Pick],
    batch_rows: usize,
    opened: Mutex<Option<(Handle, ArrowReaderMetadata)>>,
}

impl OpenFile<'_> {
    fn opened(&self) -> Result<(Handle, ArrowReaderMetadata)> {
        let mut opened = self.opened.lock().expect("opening does not panic");
        if opened.is_none() {
            let handle = self.stored.open()?;
            *opened = Some((handle.clone(), footer(&handle)?));
        }
        Ok(opened.clone().expect("just opened"))
    }

    fn pages(&self, handle: Handle, group: &RowGroupMetaData) -> Result<Pages> {
        let span = |(_, chunk): (usize, &ColumnChunkMetaData)| {
            let start = start_of(chunk);
            Span {
                range: start..start.saturating_add(chunk.compressed_size() as u64),
                uncompressed: chunk.uncompressed_size() as u64,
            }
        };
        Pages::new(handle, picked_chunks(group, self.picks).map(span).collect())
    }

    /// Whether several decoders would each have to decompress the same pages.
    fn has_long_pages(&self, group: usize, stripe: usize) -> Result<bool> {
        let (handle, footer) = self.opened()?;
        let group = footer.metadata().row_group(group);
        let pages = self.pages(handle, group)?;
        pages.decode("damaged", || -> parquet::errors::Result<bool> {
            for (_, chunk) in picked_chunks(group, self.picks) {
                let mut reader =
                    SerializedPageReader::new(Arc::new(pages.clone()), chunk, group.num_rows() as usize, None)?;
                if reader.peek_next_page()?.is_some_and(|page| page.is_dict) {
                    reader.skip_next_page()?;
                }
                if reader.peek_next_page()?.and_then(|page| page.num_levels).is_some_and(|rows| rows > stripe) {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    fn decoder(&self, group: usize, ranges: impl Iterator<Item = Range<usize>>) -> Result<Decoder> {
        let (handle, footer) = self.opened()?;
        let pages = self.pages(handle, footer.metadata().row_group(group))?;
        Decoder::open(pages, &footer, group, self.picks, self.batch_rows, ranges)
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
