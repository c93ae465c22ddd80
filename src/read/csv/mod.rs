//! CSV and TSV, plain or compressed. All threads read a plain file; only one at a time can read a stream.

mod blocks;
mod cells;
mod cuts;
mod dialect;
mod marks;
mod number;
mod records;

use std::io::{self, Cursor, Read};
use std::iter::once;
use std::sync::Mutex;

use arrow::datatypes::{DataType, Field, Fields};

use self::blocks::{Block, Unfinished, join};
use self::cuts::{Cut, Cuts, Stream, cut_file, cut_stream, unpack};
use self::dialect::Dialect;
pub use self::number::Decimal;
use self::records::Parser;
use super::columns::same_name;
use super::input::{Stored, Text};
use super::{BATCH_ROWS, BYTES_PER_WEIGHT, Emit, Pick, Piece, Pieces, Request};
use crate::error::{Error, Result};
use crate::parallel::Relay;

/// The header must end within this many bytes.
const HEAD_BYTES: u64 = 256 << 10;
/// A batch of text also holds the columns that nobody wants, so fewer rows stay in cache.
const BATCH_RECORDS: usize = BATCH_ROWS / 2;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whether a spreadsheet would run this text, were it not for leading apostrophes.
/// The writer gives such a text one more apostrophe, and the reader takes one off.
pub fn starts_like_formula(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    let is_number = || bare.ends_with(|last: char| last.is_ascii_digit()) && bare.parse::<f64>().is_ok();
    bare.starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number()
}

fn unguard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| starts_like_formula(rest)).unwrap_or(text)
}

pub struct CsvFile {
    stored: Option<Stored>,
    /// Text that can be read only once, with its head put back.
    stream: Mutex<Option<Stream>>,
    /// Whether its bytes are UTF-8 as they stand.
    is_plain: bool,
    /// Of its text. No bound holds for a stream or a compressed file, unless the head is all of it.
    size: Option<u64>,
    dialect: Dialect,
    /// The offset and the line of what follows the header.
    body_start: u64,
    body_line: usize,
    is_empty: bool,
    /// Too low if the file is compressed.
    pub estimated_rows: u64,
}

impl CsvFile {
    pub fn open(
        name: &str,
        text: Text,
        request: &Request,
        partition: &[(String, Option<String>)],
        skip_own: bool,
    ) -> Result<Option<(Fields, Self)>> {
        let (raw, size, stored): (Stream, _, _) = match text {
            Text::Stream(stream) => (stream, None, None),
            Text::Stored(stored) => {
                let handle = stored.open()?;
                (Box::new(handle.clone().stream()), Some(handle.size), Some(stored))
            }
        };
        let failed = |error| Error::io(name, error);
        let ((mut stream, is_plain), mut head) = (unpack(raw).map_err(failed)?, Vec::new());
        let whole = (stream.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(failed)? as u64) < HEAD_BYTES;
        let marks = head.chunks(BYTE_ORDER_MARK.len()).take_while(|&mark| mark == BYTE_ORDER_MARK).flatten().count();
        let text = &head[marks..];
        if text.trim_ascii().is_empty() {
            return if skip_own { Ok(None) } else { Err(Error::data(name, "it is empty, without even a header")) };
        }
        let stored_names = request.names().filter(|wanted| !partition.iter().any(|(name, _)| same_name(name, wanted)));
        let dialect = Dialect::detect(text, whole, &stored_names.collect::<Vec<_>>(), request);
        let header: Vec<&str> = dialect.header.iter().map(String::as_str).collect();
        if skip_own && (request.is_own_header)(&header, request) {
            return Ok(None);
        }
        let fields = header.iter().map(|name| Field::new(*name, DataType::Utf8, true)).collect();
        let (titles, body) = head.split_at(marks + dialect.body_start);
        let file = Self {
            is_plain,
            size: if whole { Some(head.len() as u64) } else { size.filter(|_| is_plain) },
            body_start: titles.len() as u64,
            body_line: 1 + dialect.lines_in(titles),
            is_empty: whole && body.trim_ascii().is_empty(),
            estimated_rows: size.unwrap_or(0) * dialect.lines_in(&head) as u64 / head.len() as u64,
            stream: Mutex::new(stored.is_none().then(|| Box::new(Cursor::new(head).chain(stream)) as Stream)),
            stored,
            dialect,
        };
        Ok(Some((fields, file)))
    }

    pub fn weight(&self) -> Option<u64> {
        if self.is_empty { Some(0) } else { self.size.map(weight_of) }
    }

    /// Each cut of a large file waits for the one before it to be read, so it has the `full_weight` that ends a chunk.
    pub fn pieces<'a>(&'a self, name: &'a str, picks: &'a [Pick], full_weight: u64) -> Pieces<'a> {
        let cut_bytes = full_weight * BYTES_PER_WEIGHT;
        // A small file is left to the thread that parses it, so that several are opened and decompressed at once.
        let Some(weight) = self.weight().filter(|&weight| weight <= full_weight) else {
            return self.cut_up(name, picks, cut_bytes);
        };
        let read = move |emit: Emit| self.cut_up(name, picks, cut_bytes).try_for_each(|piece| (piece?.read)(emit));
        Box::new(once(Ok(Piece { weight, read: Box::new(read) })))
    }

    fn cut_up<'a>(&'a self, name: &'a str, picks: &'a [Pick], cut_bytes: u64) -> Pieces<'a> {
        let mut relay = Relay::new(Unfinished { text: Vec::new(), line: self.body_line });
        let cuts = self.cuts(name, cut_bytes).unwrap_or_else(|error| Box::new(once(Err(error))));
        Box::new(cuts.map(move |cut| {
            let (Cut { bytes, is_last, read }, turn) = (cut?, relay.turn());
            let read = move |emit: Emit| {
                let blocks = join(name, read()?, is_last, &self.dialect, turn)?;
                blocks.into_iter().try_for_each(|block| self.parse(name, block, picks, emit))
            };
            Ok(Piece { weight: weight_of(bytes), read: Box::new(read) })
        }))
    }

    fn cuts<'a>(&self, name: &'a str, cut_bytes: u64) -> Result<Cuts<'a>> {
        let failed = |error| Error::io(name, error);
        let mut stream = match self.stored.as_ref().map(Stored::open).transpose()? {
            Some(file) if self.is_plain => return Ok(cut_file(file, self.body_start, cut_bytes)),
            Some(file) => unpack(Box::new(file.stream())).map_err(failed)?.0,
            None => {
                self.stream.lock().expect("it is only taken").take().expect("a stream that is read twice is spooled")
            }
        };
        io::copy(&mut stream.by_ref().take(self.body_start), &mut io::sink()).map_err(failed)?;
        Ok(cut_stream(name, stream, cut_bytes))
    }

    fn parse(&self, name: &str, block: Block, picks: &[Pick], emit: Emit) -> Result<()> {
        for records in Parser::new(block.text.clone(), self.dialect.delimiter).batches(BATCH_RECORDS) {
            emit(cells::columns(&records, &self.dialect, picks).map_err(|(row, cause)| {
                let line = block.first_line + self.dialect.lines_in(&block.text[..row.text().start]);
                Error::data(name, format!("line {line}: {cause}"))
            })?)?;
        }
        Ok(())
    }
}

fn weight_of(bytes: u64) -> u64 {
    bytes.div_ceil(BYTES_PER_WEIGHT)
}
