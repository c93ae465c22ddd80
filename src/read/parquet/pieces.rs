//! Cuts row groups into pieces that threads decode side by side.
//!
//! A large row group becomes stripes. Each of a few decoders takes every so-manyth stripe and skips the
//! pages between, so the rows keep their order and each page is decompressed about once. Pages that are
//! longer than a stripe allow only one decoder.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use parquet::column::page::PageReader;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::decoder::Decoder;
use super::pages::{Pages, Span};
use super::projection::Projection;
use super::{ParquetFile, footer, project, start_of};
use crate::engine::Engine;
use crate::error::Result;
use crate::parallel::{Relay, Turn};
use crate::read::{BATCH_ROWS, Emit, Pick, Piece, Pieces};
use crate::storage::Handle;

/// A row group with long pages is opened ahead of its turn if it has no more bytes than this, nor than
/// this part of the spare memory.
const MOST_BYTES_AHEAD: usize = 64 << 20;
const SPARE_PARTS_AHEAD: usize = 32;

type Slot = Option<Decoder>;

/// A file that stays open from its first piece to its last.
pub struct OpenFile<'a> {
    file: &'a ParquetFile,
    picks: &'a [Pick],
    /// In a piece, and in a batch.
    most_rows: usize,
    batch_rows: usize,
    opened: Mutex<Option<(Handle, Arc<Projection>)>>,
}

impl<'a> OpenFile<'a> {
    pub fn new(file: &'a ParquetFile, picks: &'a [Pick], most_weight: usize) -> Self {
        let most_rows = ((most_weight as f64 / file.row_weight) as usize).max(1);
        Self { file, picks, most_rows, batch_rows: BATCH_ROWS.min(most_rows), opened: Mutex::default() }
    }

    pub fn pieces(self, engine: &Engine) -> Pieces<'a> {
        let (threads, room) = (engine.threads(), MOST_BYTES_AHEAD.min(engine.spare_bytes / SPARE_PARTS_AHEAD));
        let (groups, file, mut ahead) = (self.file.rows.iter().copied().enumerate(), Arc::new(self), None);
        Box::new(groups.filter(|&(_, rows)| rows > 0).flat_map(move |(group, rows)| -> Pieces {
            let file = file.clone();
            if rows <= file.most_rows {
                let weight = file.weight(rows);
                let read = move |emit: Emit| file.whole_decoder(group)?.read(0..rows, emit);
                return Box::new([Ok(Piece { weight, read: Box::new(read) })].into_iter());
            }
            if let Some(relay) = ahead.take() {
                return file.stripes(group, vec![relay], None);
            }
            match file.long_page_bytes(group) {
                Err(error) => Box::new([Err(error)].into_iter()),
                Ok(None) => file.stripes(group, (0..threads).map(|_| Relay::new(None)).collect(), None),
                Ok(Some(_)) => {
                    ahead = (threads > 1 && file.can_open_ahead(group + 1, room)).then(|| Relay::new(None));
                    file.stripes(group, vec![Relay::new(None)], ahead.as_mut().map(Relay::turn))
                }
            }
        }))
    }

    /// The second stripe would wait while the first decompresses its pages, so it opens the `next` row group.
    fn stripes(
        self: Arc<Self>,
        group: usize,
        mut relays: Vec<Relay<Slot>>,
        mut next: Option<Turn<Slot>>,
    ) -> Pieces<'a> {
        let (rows, stripe, decoders) = (self.file.rows[group], self.stripe_rows(group), relays.len());
        Box::new((0..rows).step_by(stripe).enumerate().map(move |(index, start)| {
            let (file, turn, length) = (self.clone(), relays[index % decoders].turn(), stripe.min(rows - start));
            let next = next.take_if(|_| index == 1 || length == rows);
            let read = move |emit: Emit| {
                if let Some(next) = next {
                    next.take(|slot| {
                        // A failure is left for that row group's own turn to report.
                        *slot = file.whole_decoder(group + 1).ok();
                        Ok(())
                    })?;
                }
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
            Ok(Piece { weight: self.weight(length), read: Box::new(read) })
        }))
    }

    /// Rounded up, so that two stripes never fit one chunk: whether they share a dictionary depends on the threads.
    fn weight(&self, rows: usize) -> u64 {
        (rows as f64 * self.file.row_weight).ceil() as u64
    }

    fn stripe_rows(&self, group: usize) -> usize {
        self.file.rows[group].div_ceil(self.file.rows[group].div_ceil(self.most_rows)).next_multiple_of(self.batch_rows)
    }

    fn can_open_ahead(&self, group: usize, room: usize) -> bool {
        self.file.rows.get(group).is_some_and(|&rows| rows > self.most_rows)
            && matches!(self.long_page_bytes(group), Ok(Some(bytes)) if bytes <= room as i64)
    }

    fn opened(&self) -> Result<(Handle, Arc<Projection>)> {
        let mut opened = self.opened.lock().expect("opening does not panic");
        if opened.is_none() {
            let handle = self.file.stored.open()?;
            let kept = self.file.kept.lock().expect("it is only taken").take();
            let projection = kept.map_or_else(|| project(&handle, &footer(&handle)?, self.picks), Ok)?;
            *opened = Some((handle, projection));
        }
        Ok(opened.clone().expect("just opened"))
    }

    fn pages(handle: Handle, group: &RowGroupMetaData) -> Result<Pages> {
        let span = |chunk: &ColumnChunkMetaData| {
            let start = start_of(chunk);
            Span {
                range: start..start.saturating_add(chunk.compressed_size() as u64),
                uncompressed: chunk.uncompressed_size() as u64,
            }
        };
        Pages::new(handle, group.columns().iter().map(span).collect())
    }

    /// The bytes of a row group, if several decoders would each have to decompress the same pages.
    fn long_page_bytes(&self, group: usize) -> Result<Option<i64>> {
        let ((handle, projection), stripe) = (self.opened()?, self.stripe_rows(group));
        let group = projection.metadata.row_group(group);
        let pages = Self::pages(handle, group)?;
        pages.decode("damaged", || -> parquet::errors::Result<_> {
            for chunk in group.columns() {
                let mut reader =
                    SerializedPageReader::new(Arc::new(pages.clone()), chunk, group.num_rows() as usize, None)?;
                if reader.peek_next_page()?.is_some_and(|page| page.is_dict) {
                    reader.skip_next_page()?;
                }
                if reader.peek_next_page()?.and_then(|page| page.num_levels).is_some_and(|rows| rows > stripe) {
                    let sizes = group.columns().iter().map(ColumnChunkMetaData::uncompressed_size);
                    return Ok(Some(sizes.fold(0, i64::saturating_add)));
                }
            }
            Ok(None)
        })
    }

    fn whole_decoder(&self, group: usize) -> Result<Decoder> {
        self.decoder(group, std::iter::once(0..self.file.rows[group]))
    }

    fn decoder(&self, group: usize, ranges: impl Iterator<Item = Range<usize>>) -> Result<Decoder> {
        let (handle, projection) = self.opened()?;
        let pages = Self::pages(handle, projection.metadata.row_group(group))?;
        Decoder::open(pages, &projection, group, self.batch_rows, ranges)
    }
}
