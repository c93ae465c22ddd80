//! CSV and TSV, plain or compressed. One thread cuts the text at record ends; all threads parse.

mod blocks;
mod dialect;
mod marks;
mod number;
mod records;

use std::convert::Infallible;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Float64Array, NullBufferBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields};

use self::blocks::{Block, Blocks};
use self::dialect::Dialect;
pub use self::number::Decimal;
use self::records::{Parser, Records, Row};
use super::columns::same_name;
use super::input::{Stored, Text};
use super::views::Views;
use super::{BATCH_ROWS, BYTES_PER_WEIGHT, Emit, Pick, Piece, Pieces, Request, Role};
use crate::error::{Error, Result};
use crate::special::lanes::bits_where;
use crate::words::counted;

/// The header must end within this many bytes.
const HEAD_BYTES: u64 = 256 << 10;
/// A batch of text also holds the columns that nobody wants, so fewer rows stay in cache.
const BATCH_RECORDS: usize = BATCH_ROWS / 2;

type Stream = Box<dyn Read + Send>;

/// Whether a spreadsheet would run this text, were it not for leading apostrophes.
/// The writer gives such a text one more apostrophe, and the reader takes one off.
pub fn starts_like_formula(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    let is_number = || bare.ends_with(|last: char| last.is_ascii_digit()) && bare.parse::<f64>().is_ok();
    bare.starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number()
}

pub struct CsvFile {
    stored: Option<Stored>,
    /// Text that can be read only once, with its head put back.
    stream: Mutex<Option<Stream>>,
    dialect: Dialect,
    weight: Option<u64>,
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
        let ((mut stream, packed), mut head) = (unpack(raw).map_err(failed)?, Vec::new());
        let whole = (stream.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(failed)? as u64) < HEAD_BYTES;
        if head.trim_ascii().is_empty() {
            return if skip_own { Ok(None) } else { Err(Error::data(name, "it is empty, without even a header")) };
        }
        let stored_names = request.names().filter(|wanted| !partition.iter().any(|(name, _)| same_name(name, wanted)));
        let dialect = Dialect::detect(&head, whole, &stored_names.collect::<Vec<_>>(), request);
        let header: Vec<&str> = dialect.header.iter().map(String::as_str).collect();
        if skip_own && (request.is_own_header)(&header, request) {
            return Ok(None);
        }
        let fields = header.iter().map(|name| Field::new(*name, DataType::Utf8, true)).collect();
        let weight = match head[dialect.body_start..].trim_ascii() {
            [] if whole => Some(0),
            _ => size.filter(|_| !packed).map(|size| size.div_ceil(BYTES_PER_WEIGHT)),
        };
        let estimated_rows =
            size.unwrap_or(0) * memchr::memchr_iter(dialect.newline, &head).count() as u64 / head.len() as u64;
        let stream = Mutex::new(stored.is_none().then(|| Box::new(Cursor::new(head).chain(stream)) as Stream));
        Ok(Some((fields, Self { stored, stream, dialect, weight, estimated_rows })))
    }

    pub fn weight(&self) -> Option<u64> {
        self.weight
    }

    pub fn pieces<'a>(&'a self, name: &'a str, picks: &'a [Pick]) -> Pieces<'a> {
        let stream = match &self.stored {
            Some(stored) => stored
                .open()
                .and_then(|file| Ok(unpack(Box::new(file.stream())).map_err(|error| Error::io(name, error))?.0)),
            None => Ok(self
                .stream
                .lock()
                .expect("it is only taken")
                .take()
                .expect("a stream that is read twice is spooled")),
        };
        let piece = move |block: Block| Piece {
            weight: (block.text.len() as u64).div_ceil(BYTES_PER_WEIGHT),
            read: Box::new(move |emit| self.parse(name, block, picks, emit)),
        };
        match stream {
            Ok(stream) => Box::new(Blocks::new(name, stream, &self.dialect).map(move |block| block.map(piece))),
            Err(error) => Box::new([Err(error)].into_iter()),
        }
    }

    fn parse(&self, name: &str, block: Block, picks: &[Pick], emit: Emit) -> Result<()> {
        for records in Parser::new(block.text.clone(), self.dialect.delimiter).batches(BATCH_RECORDS) {
            emit(self.columns(&records, picks).map_err(|(row, cause)| {
                Error::data(name, format!("line {}: {cause}", block.line_at(row.text().start)))
            })?)?;
        }
        Ok(())
    }

    /// The picked columns, or else the first row that has a fault.
    fn columns<'a>(&self, records: &'a Records, picks: &[Pick]) -> Result<Vec<ArrayRef>, (&'a Row, String)> {
        let header = &self.dialect.header;
        let fits = |row: &&Row| {
            row.len() == header.len()
                || row.len() > header.len() && records.cells(row).skip(header.len()).all(<[u8]>::is_empty)
        };
        let (rows, misfits) = records.rows.split_at(records.rows.iter().take_while(fits).count());
        let (mut columns, mut faults) = (Vec::new(), Vec::new());
        for &(place, role) in picks {
            let column = match role {
                Role::Value => numbers(records, rows, place, &self.dialect),
                _ => texts(records, rows, place),
            };
            match column {
                Ok(column) => columns.push(column),
                Err((row, cause)) => {
                    let cell = String::from_utf8_lossy(&records.bytes[records.place(row, place)]);
                    let cell: String = cell.chars().take(60).collect();
                    faults.push((row, format!("{cell:?} in column {:?} {cause}", header[place])));
                }
            }
        }
        faults.extend(misfits.first().map(|row| {
            (row, format!("it has {}, but the header has {}", counted(row.len() as u64, "cell"), header.len()))
        }));
        faults.into_iter().min_by_key(|(row, _)| row.text().start).map_or(Ok(columns), Err)
    }
}

/// The text of a stream as UTF-8, and whether it was compressed.
fn unpack(raw: Stream) -> io::Result<(Stream, bool)> {
    let mut raw = BufReader::new(raw);
    let (bytes, packed): (Stream, _) = match raw.fill_buf()? {
        [0x1f, 0x8b, ..] => (Box::new(flate2::bufread::MultiGzDecoder::new(raw)), true),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            (Box::new(zstd::Decoder::with_buffer(raw)?), true)
        }
        _ => (Box::new(raw), false),
    };
    Ok((
        Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)),
        packed,
    ))
}

/// A column, or a row and what is wrong with its cell.
type Column<'a> = Result<ArrayRef, (&'a Row, &'static str)>;

fn numbers<'a>(records: &Records, rows: &'a [Row], place: usize, dialect: &Dialect) -> Column<'a> {
    let (mut numbers, mut nulls) = (vec![0.0; rows.len()], NullBufferBuilder::new(rows.len()));
    let (bytes, Dialect { decimal, delimiter, .. }) = (&records.bytes[..], dialect);
    for (row, number) in rows.iter().zip(&mut numbers) {
        let found =
            number::parse(&bytes[records.place(row, place)], *decimal, *delimiter).map_err(|cause| (row, cause))?;
        *number = found.unwrap_or(0.0);
        nulls.append(found.is_some());
    }
    Ok(Arc::new(Float64Array::new(numbers.into(), nulls.finish())))
}

fn texts<'a>(records: &Records, rows: &'a [Row], place: usize) -> Column<'a> {
    let bytes = &records.bytes[..];
    let mut cells: Vec<_> =
        rows.iter().map(|row| records.place(row, place)).map(|cell| (cell.start, cell.end)).collect();
    for (start, end) in cells.iter_mut().filter(|(start, _)| bytes.get(*start) == Some(&b'\'')) {
        *start = str::from_utf8(&bytes[*start..*end]).map_or(*start, |text| *end - unguard(text).len());
    }
    let nulls =
        NullBuffer::from_unsliced_buffer(bits_where(&cells, |(start, end)| start < end).into_inner(), rows.len());
    let Ok(views) =
        Views::new(records.bytes.clone(), rows.len(), |row| Ok::<_, Infallible>(cells[row].0..cells[row].1));
    let texts = views.into_text(nulls).map_err(|_| {
        let row = rows.iter().find(|row| str::from_utf8(&bytes[records.place(row, place)]).is_err());
        (row.expect("some cell is not text"), "is not UTF-8; save the file as UTF-8")
    })?;
    Ok(Arc::new(texts))
}

fn unguard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| starts_like_formula(rest)).unwrap_or(text)
}
