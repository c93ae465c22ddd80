//! From files, folders and Arrow data to batches of the wanted columns.
//!
//! A [`Scan`] cuts its input into [`Chunk`]s that threads read side by side. The cuts depend on the
//! data alone, which is what keeps results identical at any thread count.

mod columns;
mod csv;
mod discover;
mod input;
mod parquet;
mod part;
mod views;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use rayon::prelude::*;

pub use self::columns::{convert, is_binary, is_text, mapped, null_rows, numbers, widen};
pub use self::csv::{Decimal, starts_like_formula};
pub use self::discover::{PARQUET_EXTENSIONS, partition_values};
pub use self::input::{Input, Source};
pub use self::parquet::{WRITER, footer, footer_text};
use self::part::unify;
pub use self::part::{Part, refuse_mixture};
pub use self::views::to_views;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::storage::{Location, Object};

/// Rows in a batch: a few columns of them stay in a core's own cache.
const BATCH_ROWS: usize = 8192;
/// Small row groups and files are bundled: into this many chunks, to keep many cores busy, yet each
/// within this range of weights, since larger chunks combine more of their rows.
const CHUNKS: u64 = 32;
const CHUNK_WEIGHTS: (u64, u64) = (200_000, 800_000);
/// Row groups are cut to this weight, which bounds the memory of a chunk.
const MOST_WEIGHT: u64 = 1 << 20;
/// A weight of one stands for a row, or for this many bytes if that is more.
const BYTES_PER_WEIGHT: u64 = 32;
/// The files of a scan share this much memory for their footers. One that exceeds its share is read again.
const MOST_FOOTER_BYTES: usize = 24 << 20;

/// The columns to read.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub keys: &'a [String],
    pub values: &'a [String],
    /// Whether all other columns come too.
    pub rest: bool,
    pub decimal: Option<Decimal>,
    /// Recognises the header of a CSV file that this program wrote.
    pub is_own_header: fn(header: &[&str], request: &Request) -> bool,
    /// Where the run writes.
    pub output: Option<&'a Location>,
}

impl<'a> Request<'a> {
    pub fn new(keys: &'a [String], values: &'a [String]) -> Self {
        Self { keys, values, rest: false, decimal: None, is_own_header: |_, _| false, output: None }
    }

    fn names(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        self.keys.iter().chain(self.values)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It gains from staying dictionary-encoded.
    Key,
    Value,
    /// Copied to an output.
    Kept,
}

/// A column of a file, by position.
type Pick = (usize, Role);
type Emit<'a> = &'a mut dyn FnMut(Vec<ArrayRef>) -> Result<()>;
type Pieces<'a> = Box<dyn Iterator<Item = Result<Piece<'a>>> + Send + 'a>;

/// Consecutive rows of one file, not yet decoded.
struct Piece<'a> {
    weight: u64,
    read: Box<dyn FnOnce(Emit) -> Result<()> + Send + 'a>,
}

/// Inputs whose columns have been matched by name.
pub struct Scan {
    pub parts: Vec<Part>,
    /// Keys, values, then the rest, each in a type that holds every file's.
    pub fields: Vec<FieldRef>,
    /// Positions in `fields`, in the order in which the first file has them.
    file_order: Vec<usize>,
    keys: usize,
    most_weight: u64,
}

impl Scan {
    pub fn open(sources: Vec<Source>, request: &Request, engine: &Engine) -> Result<Self> {
        let Some(first) = sources.first().map(|source| source.name.clone()) else {
            return Err(Error::Usage("no input was given".into()));
        };
        let scan = Self::open_or_empty(sources, request, engine)?;
        if scan.parts.is_empty() {
            return Err(Error::data(
                first,
                "empty or written by groupbayes, and there is no other input; name it alone to read it",
            ));
        }
        Ok(scan)
    }

    /// Like `open`, but no files need be left to read.
    pub fn open_or_empty(sources: Vec<Source>, request: &Request, engine: &Engine) -> Result<Self> {
        let names: Vec<String> = sources.iter().map(|source| source.name.clone()).collect();
        let room = MOST_FOOTER_BYTES.min(engine.spare_bytes / 16) / sources.len().max(1);
        let open = |source| engine.advance(0).and_then(|()| Part::open(source, request, room));
        let opened: Vec<Result<Option<Part>>> = sources.into_par_iter().map(open).collect();
        let left_out = names.iter().zip(&opened).filter(|(_, part)| matches!(part, Ok(None)));
        discover::note_left_out(left_out.map(|(name, _)| name), "empty or written by groupbayes", engine);
        let mut parts: Vec<Part> = opened.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        refuse_mixture(&parts)?;
        let fields = unify(&mut parts, request)?;
        let places = parts.iter().find(|part| !part.is_empty()).or(parts.first()).map_or(&[][..], |part| &part.places);
        let mut file_order: Vec<usize> = (0..fields.len()).collect();
        file_order.sort_by_key(|&column| places.get(column).copied().unwrap_or(usize::MAX));
        file_order.dedup_by_key(|column| &fields[*column]);
        Ok(Self { parts, fields, file_order, keys: request.keys.len(), most_weight: MOST_WEIGHT })
    }

    /// For work that holds several times the bytes of each row that a reduction does.
    pub fn in_small_chunks(self) -> Self {
        Self { most_weight: MOST_WEIGHT / 8, ..self }
    }

    pub fn key_fields(&self) -> &[FieldRef] {
        &self.fields[..self.keys.min(self.fields.len())]
    }

    /// The columns in file order.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.file_order.iter().map(|&column| self.fields[column].clone()).collect::<Fields>()))
    }

    /// A batch's columns in the order and the types of [`Scan::schema`].
    pub fn uniform(&self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        self.file_order.iter().map(|&column| convert(&batch.columns[column], &self.fields[column])).collect()
    }

    /// Whether it is known to have no rows.
    pub fn is_empty(&self) -> bool {
        self.parts.iter().all(Part::is_empty)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.parts.iter().filter_map(|part| part.object.as_ref())
    }

    /// The sum of the chunks' weights, if it is known beforehand.
    pub fn weight(&self) -> Option<u64> {
        self.parts.iter().map(Part::weight).sum()
    }

    /// The number of rows: exact for Parquet and Arrow, and judged from the first lines for text.
    pub fn estimated_rows(&self) -> u64 {
        self.parts.iter().map(Part::estimated_rows).sum()
    }

    /// The rows, in their input order.
    pub fn chunks<'a>(&'a self, engine: &'a Engine) -> impl Iterator<Item = Result<Chunk<'a>>> + Send {
        let (least, most) = CHUNK_WEIGHTS;
        // A chunk of text is held whole beside its rows, where Parquet is read a page at a time.
        let most = if self.parts.iter().any(Part::is_csv) { most / 2 } else { most };
        let full_weight = (self.weight().unwrap_or(0) / CHUNKS).clamp(least, most).min(self.most_weight);
        let pieces = self.parts.iter().flat_map(move |part| {
            part.pieces(full_weight, self.most_weight, engine).map(move |piece| Ok((part, piece?)))
        });
        let (mut pieces, mut numbers) = (pieces.fuse().peekable(), 0..);
        std::iter::from_fn(move || {
            let mut chunk = Chunk { engine, number: numbers.next()?, keys: self.keys, weight: 0, pieces: Vec::new() };
            // A piece that would make the chunk too large starts the next one.
            let fits = |piece: &Result<(_, Piece)>, so_far: u64| {
                so_far == 0
                    || (so_far < full_weight
                        && !piece.as_ref().is_ok_and(|(_, piece)| so_far + piece.weight > self.most_weight))
            };
            while let Some(piece) = pieces.next_if(|piece| fits(piece, chunk.weight)) {
                match piece {
                    Ok(piece) => {
                        chunk.weight += piece.1.weight;
                        chunk.pieces.push(piece);
                    }
                    Err(error) => return Some(Err(error)),
                }
            }
            (!chunk.pieces.is_empty()).then_some(Ok(chunk))
        })
    }
}

/// Key types that hold those of all these scans, of which at least one has files.
pub fn common_keys<'a>(scans: impl IntoIterator<Item = &'a Scan>) -> Result<Vec<FieldRef>> {
    let mut scans: Vec<&Scan> = scans.into_iter().filter(|scan| !scan.parts.is_empty()).collect();
    scans.sort_by_key(|scan| scan.is_empty());
    let first = scans.first().expect("a scan has files").key_fields().to_vec();
    scans.iter().filter(|scan| !scan.is_empty()).try_fold(first, |known, scan| {
        let wider = known.iter().zip(scan.key_fields()).map(|(known, new)| widen(known, new));
        wider.collect::<Result<_, _>>().map_err(|cause| Error::data(&scan.parts[0].name, cause))
    })
}

/// One thread's share of the rows.
pub struct Chunk<'a> {
    engine: &'a Engine,
    keys: usize,
    /// Its place among the scan's chunks.
    pub number: u64,
    /// Roughly the number of rows.
    pub weight: u64,
    pieces: Vec<(&'a Part, Piece<'a>)>,
}

/// Some rows of one file. Columns follow [`Scan::fields`], but keep the file's own types and layouts.
pub struct Batch<'a> {
    columns: &'a [ArrayRef],
    pub keys: &'a [ArrayRef],
    pub values: &'a [ArrayRef],
}

impl Chunk<'_> {
    /// Decodes the rows. Complaints of `consume` about the data gain the name of the file.
    pub fn read(self, mut consume: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        for (part, piece) in self.pieces {
            (piece.read)(&mut |picked| {
                let columns = part.complete(&picked);
                let (keys, values) = columns.split_at(self.keys);
                consume(Batch { columns: &columns, keys, values }).map_err(|error| error.within(&part.name))
            })?;
            self.engine.advance(piece.weight)?;
        }
        Ok(())
    }
}

/// The first bytes, which `spare` pads with zeros if there are too few.
#[inline(always)]
fn padded<'a, const SIZE: usize>(bytes: &'a [u8], spare: &'a mut Option<[u8; SIZE]>) -> &'a [u8; SIZE] {
    bytes.first_chunk().unwrap_or_else(|| {
        let spare = spare.insert([0; SIZE]);
        spare[..bytes.len()].copy_from_slice(bytes);
        spare
    })
}
