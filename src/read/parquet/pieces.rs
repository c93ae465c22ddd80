//! Cuts row groups into pieces that threads decode side by side.
//!
//! A large row group becomes stripes. Each of a few decoders takes every so-manyth stripe and skips the
//! pages between, so the rows keep their order and each page is decompressed about once. Pages that are
//! longer than a stripe go through a [`Splitter`] instead.

use std::iter::once;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::decoder::Decoder;
use super::group::RowGroup;
use super::projection::Projection;
use super::splitter::Splitter;
use super::{ParquetFile, footer, project};
use crate::engine::Engine;
use crate::error::Result;
use crate::parallel::Relay;
use crate::read::{BATCH_ROWS, Emit, Pick, Piece, Pieces};
use crate::storage::Handle;

/// A row group with long pages is opened ahead of its turn if it has no more bytes than this, nor than
/// this part of the spare memory.
const MOST_BYTES_AHEAD: usize = 64 << 20;
const SPARE_PARTS_AHEAD: usize = 32;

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
        Box::new(groups.filter(|&(_, rows)| rows > 0).flat_map(move |(index, rows)| -> Pieces {
            let file = file.clone();
            if rows <= file.most_rows {
                let weight = file.weight(rows);
                let read = move |emit: Emit| Decoder::open(file.group(index)?, once(0..rows))?.read(0..rows, emit);
                return Box::new(once(Ok(Piece { weight, read: Box::new(read) })));
            }
            match ahead.take().map_or_else(|| file.splitter(index), |splitter| Ok(Some(splitter))) {
                Err(error) => Box::new(once(Err(error))),
                Ok(None) => file.relayed(index, threads),
                Ok(Some(splitter)) => {
                    let fits = threads > 1 && file.fits_ahead(index + 1, room);
                    // A failure is left for that row group's own turn to report.
                    ahead = fits.then(|| file.splitter(index + 1).ok()?).flatten();
                    file.split(index, splitter, ahead.clone())
                }
            }
        }))
    }

    fn relayed(self: Arc<Self>, index: usize, decoders: usize) -> Pieces<'a> {
        let mut relays: Vec<Relay<Option<Decoder>>> = (0..decoders).map(|_| Relay::new(None)).collect();
        Box::new(self.stripes(index).enumerate().map(move |(number, rows)| {
            let (file, turn, weight) = (self.clone(), relays[number % decoders].turn(), self.weight(rows.len()));
            let read = move |emit: Emit| {
                turn.take(|slot| {
                    let own = file.stripes(index).skip(number).step_by(decoders);
                    let decoder = match slot {
                        Some(decoder) => decoder,
                        None => slot.insert(Decoder::open(file.group(index)?, own)?),
                    };
                    decoder.read(rows, emit)
                })
            };
            Ok(Piece { weight, read: Box::new(read) })
        }))
    }

    /// A thread that would wait for a page opens the `next` row group meanwhile.
    fn split(self: Arc<Self>, index: usize, splitter: Arc<Splitter>, next: Option<Arc<Splitter>>) -> Pieces<'a> {
        Box::new(self.stripes(index).map(move |rows| {
            let (splitter, next, weight) = (splitter.clone(), next.clone(), self.weight(rows.len()));
            let read = move |emit: Emit| {
                if let (false, Some(next)) = (splitter.prepare(rows.start), next) {
                    next.prepare(0);
                }
                splitter.read(rows, emit)
            };
            Ok(Piece { weight, read: Box::new(read) })
        }))
    }

    /// Rounded up, so that two stripes never fit one chunk: whether they share a dictionary depends on the threads.
    fn weight(&self, rows: usize) -> u64 {
        (rows as f64 * self.file.row_weight).ceil() as u64
    }

    fn stripe_rows(&self, index: usize) -> usize {
        self.file.rows[index].div_ceil(self.file.rows[index].div_ceil(self.most_rows)).next_multiple_of(self.batch_rows)
    }

    fn stripes(&self, index: usize) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
        let (rows, stripe) = (self.file.rows[index], self.stripe_rows(index));
        (0..rows).step_by(stripe).map(move |start| start..rows.min(start + stripe))
    }

    /// A splitter, if several decoders would each have to decompress the same pages.
    fn splitter(&self, index: usize) -> Result<Option<Arc<Splitter>>> {
        let (group, stripe) = (self.group(index)?, self.stripe_rows(index));
        Ok(group.has_pages_over(stripe)?.then(|| Arc::new(Splitter::new(group, stripe))))
    }

    fn fits_ahead(&self, index: usize, room: usize) -> bool {
        self.file.rows.get(index).is_some_and(|&rows| rows > self.most_rows)
            && self.opened().is_ok_and(|(_, projection)| projection.uncompressed_bytes(index) <= room)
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

    fn group(&self, index: usize) -> Result<RowGroup> {
        let (handle, projection) = self.opened()?;
        RowGroup::open(handle, projection, index, self.batch_rows)
    }
}
