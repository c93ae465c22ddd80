//! Splits text into cells, many records at a time.

use std::mem::replace;
use std::ops::Range;

use arrow::buffer::Buffer;
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};
use fearless_simd_macros::simd;

use crate::read::padded;

pub struct Parser {
    text: Buffer,
    position: usize,
    delimiter: u8,
    /// Only quotes need it. Without them, cells lie in the text as they are, and a vector search finds their ends.
    reader: Option<Reader>,
}

/// Records that are not blank.
pub struct Records {
    /// The cells, unquoted.
    pub bytes: Buffer,
    cells: Vec<Range<u32>>,
    pub rows: Vec<Row>,
}

pub struct Row {
    /// Its place in the text, perhaps with empty lines before it.
    pub text: Range<usize>,
    cells: Range<usize>,
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }
}

impl Records {
    /// Where one of a row's cells lies in the bytes.
    #[inline(always)]
    pub fn place(&self, row: &Row, column: usize) -> Range<usize> {
        widened(&self.cells[row.cells.start + column])
    }

    pub fn cells(&self, row: &Row) -> impl Iterator<Item = &[u8]> {
        (0..row.len()).map(|column| &self.bytes[self.place(row, column)])
    }
}

fn widened(cell: &Range<u32>) -> Range<usize> {
    cell.start as usize..cell.end as usize
}

/// Makes a row of the cells that have none yet, unless they are blank.
#[inline(always)]
fn end_row(rows: &mut Vec<Row>, cells: &mut Vec<Range<u32>>, bytes: &[u8], text: Range<usize>) {
    let first = rows.last().map_or(0, |row| row.cells.end);
    if cells[first..].iter().all(|cell| bytes[widened(cell)].iter().all(u8::is_ascii_whitespace)) {
        cells.truncate(first);
    } else {
        rows.push(Row { text, cells: first..cells.len() });
    }
}

impl Parser {
    /// The text is shorter than 2³² bytes.
    pub fn new(text: Buffer, delimiter: u8) -> Self {
        let reader = memchr::memchr(b'"', &text).map(|_| ReaderBuilder::new().delimiter(delimiter).build());
        // The reader would pass over a byte-order mark, so the search must too.
        let position = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        Self { text, position, delimiter, reader }
    }

    /// All records, `most` at a time.
    pub fn batches(mut self, most: usize) -> impl Iterator<Item = Records> {
        std::iter::repeat_with(move || self.take(most)).take_while(|records| !records.rows.is_empty())
    }

    fn take(&mut self, most: usize) -> Records {
        match &mut self.reader {
            Some(reader) => unquote(reader, &self.text, &mut self.position, most),
            None => dispatch!(Level::new(), simd => split(simd, self, most)),
        }
    }
}

fn unquote(reader: &mut Reader, text: &[u8], position: &mut usize, most: usize) -> Records {
    let (mut bytes, mut ends, mut cells, mut rows) = (vec![0; 1024], vec![0; 64], Vec::new(), Vec::new());
    let (mut filled, mut ended, mut base, mut start) = (0, 0, 0, *position);
    while rows.len() < most {
        let (outcome, read, written, count) =
            reader.read_record(&text[*position..], &mut bytes[filled..], &mut ends[ended..]);
        (*position, filled, ended) = (*position + read, filled + written, ended + count);
        match outcome {
            ReadRecordResult::Record => {
                let mut from = base;
                cells.extend(ends[..ended].iter().map(|&end| replace(&mut from, base + end as u32)..base + end as u32));
                end_row(&mut rows, &mut cells, &bytes, start..*position);
                (ended, base, start) = (0, filled as u32, *position);
            }
            ReadRecordResult::OutputFull => bytes.resize(2 * bytes.len(), 0),
            ReadRecordResult::OutputEndsFull => ends.resize(2 * ends.len(), 0),
            ReadRecordResult::InputEmpty => {}
            ReadRecordResult::End => break,
        }
    }
    Records { bytes: bytes.into(), cells, rows }
}

#[simd]
fn split<S: Simd>(simd: S, parser: &mut Parser, most: usize) -> Records {
    let (base, mut cells, mut rows) = (parser.position, Vec::new(), Vec::new());
    let (text, mut cell, mut row) = (&parser.text[base..], 0, 0);
    'text: for start in (0..=text.len()).step_by(64) {
        let bytes = u8x64::load_array_ref(simd, padded(&text[start..], &mut None));
        let text_end = 1u64.unbounded_shl((text.len() - start) as u32);
        let line_ends = (bytes.simd_eq(b'\n') | bytes.simd_eq(b'\r')).to_bitmask() | text_end;
        let mut ends = line_ends | bytes.simd_eq(parser.delimiter).to_bitmask();
        while ends != 0 {
            let (bit, end) = (ends & ends.wrapping_neg(), start + ends.trailing_zeros() as usize);
            cells.push(cell as u32..end as u32);
            (cell, ends) = (text.len().min(end + 1), ends ^ bit);
            if line_ends & bit != 0 {
                end_row(&mut rows, &mut cells, text, base + replace(&mut row, cell)..base + cell);
                if rows.len() == most {
                    break 'text;
                }
            }
        }
    }
    parser.position += row;
    Records { bytes: parser.text.slice_with_length(base, row), cells, rows }
}

#[cfg(test)]
pub mod tests {
    use rand::prelude::*;

    use super::*;

    /// The cells of each record, taken a few records at a time.
    pub fn parse(text: &[u8]) -> Vec<Vec<Vec<u8>>> {
        let rows = |records: Records| -> Vec<_> {
            records.rows.iter().map(|row| records.cells(row).map(Vec::from).collect()).collect()
        };
        Parser::new(text.into(), b',').batches(3).flat_map(rows).collect()
    }

    #[test]
    fn a_leading_byte_order_mark_is_no_part_of_a_cell() {
        for text in ["\u{feff}a,b", "\u{feff}a,\"b\""] {
            assert_eq!(parse(text.as_bytes()), [[b"a", b"b"]]);
        }
    }

    #[test]
    fn random_text_has_the_records_of_the_csv_crate() {
        let mut rng = StdRng::seed_from_u64(3);
        for letters in [&b"aab ,,\n\r\0"[..], b"aab ,,\n\r\"", b"abcdefghijklmnopqrstuvwxyz,\""].repeat(100) {
            let length = [rng.random_range(0..200), 64, 128, 3_000].choose(&mut rng).copied().unwrap();
            let text: Vec<u8> = (0..length).map(|_| *letters.choose(&mut rng).unwrap()).collect();
            let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&text[..]);
            let records = reader.into_byte_records().map(Result::unwrap);
            let filled = records.filter(|record| !record.as_slice().trim_ascii().is_empty());
            let expected: Vec<Vec<Vec<u8>>> = filled.map(|record| record.iter().map(Vec::from).collect()).collect();
            assert_eq!(parse(&text), expected, "{:?}", str::from_utf8(&text));
        }
    }
}
