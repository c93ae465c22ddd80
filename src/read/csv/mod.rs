//! CSV and TSV, plain or compressed. One thread cuts the text at record ends; all threads parse.

mod blocks;
mod dialect;
mod number;

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Float64Builder, StringViewBuilder};
use arrow::datatypes::{DataType, Field, Fields};
use csv::ByteRecord;

use self::blocks::{Block, Blocks};
use self::dialect::Dialect;
pub use self::number::Decimal;
use super::columns::same_name;
use super::input::{Stored, Text};
use super::{BATCH_ROWS, BYTES_PER_WEIGHT, Emit, Pick, Piece, Pieces, Request, Role};
use crate::error::{Error, Result};
use crate::words::counted;

/// The header must end within this many bytes.
const HEAD_BYTES: u64 = 256 << 10;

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
            read: Box::new(move |emit| self.parse(name, &block, picks, emit)),
        };
        match stream {
            Ok(stream) => Box::new(Blocks::new(name, stream, &self.dialect).map(move |block| block.map(piece))),
            Err(error) => Box::new([Err(error)].into_iter()),
        }
    }

    fn parse(&self, name: &str, block: &Block, picks: &[Pick], emit: Emit) -> Result<()> {
        let (mut reader, mut record) = (dialect::records(&block.text, self.dialect.delimiter), ByteRecord::new());
        let mut columns: Vec<Column> = picks.iter().map(|&(_, role)| Column::new(role)).collect();
        let (header, mut rows) = (&self.dialect.header, 0);
        while reader.read_byte_record(&mut record).map_err(|error| Error::data(name, error))? {
            let complain = |cause: String| {
                let line = block.line_at(record.position().map_or(0, |position| position.byte() as usize));
                Error::data(name, format!("line {line}: {cause}"))
            };
            if record.as_slice().trim_ascii().is_empty() {
                continue;
            }
            if record.len() != header.len()
                && (record.len() < header.len() || record.iter().skip(header.len()).any(|cell| !cell.is_empty()))
            {
                let cells = counted(record.len() as u64, "cell");
                return Err(complain(format!("it has {cells}, but the header has {}", header.len())));
            }
            for (column, &(place, _)) in columns.iter_mut().zip(picks) {
                column.push(&record[place], &self.dialect).map_err(|cause| {
                    let cell: String = String::from_utf8_lossy(&record[place]).chars().take(60).collect();
                    complain(format!("{cell:?} in column {:?} {cause}", header[place]))
                })?;
            }
            rows += 1;
            if rows % BATCH_ROWS == 0 {
                emit(columns.iter_mut().map(Column::finish).collect())?;
            }
        }
        if rows % BATCH_ROWS == 0 { Ok(()) } else { emit(columns.iter_mut().map(Column::finish).collect()) }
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

enum Column {
    Text(StringViewBuilder),
    Numbers(Float64Builder),
}

impl Column {
    fn new(role: Role) -> Self {
        if role == Role::Value {
            Self::Numbers(Float64Builder::with_capacity(BATCH_ROWS))
        } else {
            Self::Text(StringViewBuilder::with_capacity(BATCH_ROWS))
        }
    }

    fn push(&mut self, cell: &[u8], dialect: &Dialect) -> Result<(), &'static str> {
        match self {
            Self::Numbers(numbers) => numbers.append_option(number::parse(cell, dialect.decimal, dialect.delimiter)?),
            Self::Text(texts) if cell.is_empty() => texts.append_null(),
            Self::Text(texts) => {
                texts.append_value(unguard(str::from_utf8(cell).map_err(|_| "is not UTF-8; save the file as UTF-8")?))
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> ArrayRef {
        let role = if let Self::Numbers(_) = self { Role::Value } else { Role::Key };
        match std::mem::replace(self, Self::new(role)) {
            Self::Text(mut texts) => Arc::new(texts.finish()),
            Self::Numbers(mut numbers) => Arc::new(numbers.finish()),
        }
    }
}

fn unguard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| starts_like_formula(rest)).unwrap_or(text)
}
