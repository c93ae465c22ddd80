//! Serves a file's bytes to the `parquet` crate, fetching only the ranges that will be decoded.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Error, Result, contain};
use crate::storage::{BlockReader, Handle};

/// A page may claim this much without being questioned, since some writers misstate a chunk's total.
const TRUSTED_PAGE_BYTES: u64 = 16 << 20;

const DICTIONARY_PAGE: u64 = 2;
/// The start of a page header that holds its [`claims`].
pub const CLAIM_BYTES: u64 = 32;

/// Bytes that will be read from front to back: a column chunk, or the footer.
pub struct Span {
    pub range: Range<u64>,
    pub uncompressed: u64,
}

#[derive(Clone)]
pub struct Pages(Arc<Shared>);

struct Shared {
    handle: Handle,
    /// Each with the start and content of its latest read.
    spans: Vec<(Span, Mutex<(u64, Bytes)>)>,
    /// The crate flattens errors into text; this keeps ours whole.
    failure: Mutex<Option<Error>>,
}

impl Pages {
    /// Fetches the start of every span at once.
    pub fn new(handle: Handle, spans: Vec<Span>) -> Result<Self> {
        let head =
            |span: &Span| span.range.start..span.range.end.min(span.range.start.saturating_add(handle.least_read()));
        let heads = handle.read_many(&spans.iter().map(head).collect::<Vec<_>>())?;
        let windowed = |(span, head): (Span, Bytes)| {
            (Span { range: span.range.clone(), ..span }, Mutex::new((span.range.start, head)))
        };
        Ok(Self(Arc::new(Shared {
            handle,
            spans: spans.into_iter().zip(heads).map(windowed).collect(),
            failure: Mutex::default(),
        })))
    }

    /// Runs a decoder on these pages. Whatever goes wrong in it becomes an error that names the file.
    pub fn decode<T, E: ToString>(&self, what: &str, decoder: impl FnOnce() -> Result<T, E>) -> Result<T> {
        contain(decoder).and_then(|outcome| outcome.map_err(|error| error.to_string())).map_err(|cause| {
            let cause = cause.replace("Parquet argument error: ", "").replace("Parquet error: ", "");
            let own = self.0.failure.lock().expect("it is only assigned").take();
            own.unwrap_or_else(|| Error::data(&self.0.handle.name, format!("{what}: {cause}")))
        })
    }

    fn span(&self, offset: u64) -> Option<&(Span, Mutex<(u64, Bytes)>)> {
        self.0.spans.iter().find(|(span, _)| span.range.contains(&offset))
    }

    /// At least `length` bytes from `start` on.
    fn fetch(&self, start: u64, length: u64) -> Result<Bytes> {
        let (handle, end) = (&self.0.handle, start.saturating_add(length));
        let Some((span, window)) = self.span(start) else { return handle.read(start..end) };
        let mut window = window.lock().expect("reading does not panic");
        if start < window.0 || end > window.0 + window.1.len() as u64 {
            *window = (start, handle.read(start..end.max(span.range.end.min(start + handle.least_read())))?);
        }
        Ok(window.1.slice((start - window.0) as usize..))
    }

    fn reported<T>(&self, outcome: Result<T>) -> ParquetResult<T> {
        outcome.map_err(|error| {
            let message = error.to_string();
            *self.0.failure.lock().expect("it is only assigned") = Some(error);
            ParquetError::General(message)
        })
    }

    /// The crate allocates whatever a page header claims, so the claim is held against the footer first.
    fn check_header(&self, start: u64) -> Result<()> {
        let Some((span, _)) = self.span(start) else { return Ok(()) };
        let (header, most_bytes) =
            (self.fetch(start, CLAIM_BYTES.min(span.range.end - start))?, span.uncompressed.max(TRUSTED_PAGE_BYTES));
        let cause = match claims(&header) {
            (Some(bytes), _) if bytes > most_bytes => {
                format!("a page claims {bytes} bytes, in a column of {}", span.uncompressed)
            }
            (Some(bytes), Some(entries)) if entries > bytes.max(1) => {
                format!("a dictionary of {bytes} bytes claims {entries} entries")
            }
            _ => return Ok(()),
        };
        Err(Error::data(&self.0.handle.name, format_args!("damaged: {cause}")))
    }
}

/// The uncompressed bytes that a page header claims, and the entries if it is a dictionary's.
pub fn claims(mut header: &[u8]) -> (Option<u64>, Option<u64>) {
    // In Thrift's compact form: the type, two sizes, perhaps a checksum, and a struct that opens with a count.
    let rest = &mut header;
    let (kind, bytes, _, _) = (next_integer(rest), next_integer(rest), next_integer(rest), next_integer(rest));
    (bytes, rest.split_off_first().and_then(|_| next_integer(rest)).filter(|_| kind == Some(DICTIONARY_PAGE)))
}

/// Takes the next field of a Thrift struct, if it is a 32-bit integer. The sign is dropped.
fn next_integer(rest: &mut &[u8]) -> Option<u64> {
    let varint = rest.strip_prefix(&[0x15])?;
    let (varint, after) =
        varint.split_at_checked(varint.iter().take(4).take_while(|&&byte| byte >= 0x80).count() + 1)?;
    *rest = after;
    Some(varint.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)) / 2)
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.0.handle.size
    }
}

impl ChunkReader for Pages {
    type T = BlockReader<Box<dyn Iterator<Item = ParquetResult<Bytes>>>>;

    fn get_read(&self, mut start: u64) -> ParquetResult<Self::T> {
        self.reported(self.check_header(start))?;
        let pages = self.clone();
        Ok(BlockReader::new(Box::new(std::iter::from_fn(move || {
            let block = (start < pages.len()).then(|| pages.reported(pages.fetch(start, 1)))?;
            Some(block.inspect(|block| start += block.len() as u64))
        }))))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.reported(self.fetch(start, length as u64)).map(|bytes| bytes.slice(..length))
    }
}
