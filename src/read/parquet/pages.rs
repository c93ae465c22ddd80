//! Serves a file's bytes to the `parquet` crate, fetching only the ranges that will be decoded.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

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
    /// By their starts.
    spans: Vec<(Span, Mutex<Latest>)>,
    /// The crate flattens errors into text; this keeps ours whole.
    failure: Mutex<Option<Error>>,
}

/// The latest read within a span, and the uncompressed bytes that its latest page header claimed.
struct Latest {
    start: u64,
    bytes: Bytes,
    claim: Option<u64>,
}

impl Pages {
    /// Fetches the start of every span at once.
    pub fn new(handle: Handle, mut spans: Vec<Span>) -> Result<Self> {
        spans.sort_by_key(|span| span.range.start);
        let head =
            |span: &Span| span.range.start..span.range.end.min(span.range.start.saturating_add(handle.least_read()));
        let heads = handle.read_many(&spans.iter().map(head).collect::<Vec<_>>())?;
        let windowed = |(span, bytes): (Span, Bytes)| {
            let latest = Latest { start: span.range.start, bytes, claim: None };
            (span, Mutex::new(latest))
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

    /// Where a footer overstates a chunk's size, the next chunk wins.
    fn span(&self, offset: u64) -> Option<(&Span, MutexGuard<'_, Latest>)> {
        let begun = &self.0.spans[..self.0.spans.partition_point(|(span, _)| span.range.start <= offset)];
        let (span, latest) = begun.iter().rfind(|(span, _)| offset < span.range.end)?;
        Some((span, latest.lock().expect("reading does not panic")))
    }

    /// The uncompressed bytes of the latest page in the span that holds this offset, which the crate keeps to itself.
    pub fn latest_claim(&self, offset: u64) -> Option<u64> {
        self.span(offset)?.1.claim
    }

    /// At least `length` bytes from `start` on.
    fn fetch(&self, start: u64, length: u64) -> Result<Bytes> {
        let (handle, end) = (&self.0.handle, start.saturating_add(length));
        let Some((span, mut latest)) = self.span(start) else { return handle.read(start..end) };
        if start < latest.start || end > latest.start + latest.bytes.len() as u64 {
            // Nothing is read beyond a long page, so keeping it would only hold its memory.
            if length >= handle.least_read() {
                return handle.read(start..end);
            }
            latest.bytes = handle.read(start..end.max(span.range.end.min(start + handle.least_read())))?;
            latest.start = start;
        }
        Ok(latest.bytes.slice((start - latest.start) as usize..))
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
        let Some(span) = self.span(start).map(|(span, _)| span) else { return Ok(()) };
        let claimed = claims(&self.fetch(start, CLAIM_BYTES.min(span.range.end - start))?);
        if let Some((_, mut latest)) = self.span(start) {
            latest.claim = claimed.0;
        }
        let most_bytes = span.uncompressed.max(TRUSTED_PAGE_BYTES);
        let cause = match claimed {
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

    /// After a peek at a header, the crate asks for a reader of the page's data and drops it. So only reading checks.
    fn get_read(&self, header: u64) -> ParquetResult<Self::T> {
        let (pages, mut start) = (self.clone(), header);
        Ok(BlockReader::new(Box::new(std::iter::from_fn(move || {
            let checked = if start == header { pages.check_header(header) } else { Ok(()) };
            let block = (start < pages.len()).then(|| pages.reported(checked.and_then(|()| pages.fetch(start, 1))))?;
            Some(block.inspect(|block| start += block.len() as u64))
        }))))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.reported(self.fetch(start, length as u64)).map(|bytes| bytes.slice(..length))
    }
}
