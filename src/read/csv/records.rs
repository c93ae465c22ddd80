//! Splits text into cells, many records at a time.

use std::ops::Range;

use arrow::buffer::Buffer;
use csv_core::{Reader, ReaderBuilder};
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::marks::{Marker, Marks, STEP_BYTES};

/// A batch ends early once it has this many cells, blank or not.
const MOST_CELLS: usize = 1 << 17;

pub struct Parser {
    text: Buffer,
    position: usize,
    delimiter: u8,
    /// For cells with quotes inside. The others lie in the text as they are.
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
    text: Range<u32>,
    cells: Range<u32>,
}

impl Row {
    /// Its place in the text.
    pub fn text(&self) -> Range<usize> {
        widened(&self.text)
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }
}

impl Records {
    /// Where one of a row's cells lies in the bytes.
    #[inline(always)]
    pub fn place(&self, row: &Row, column: usize) -> Range<usize> {
        widened(&self.cells[row.cells.start as usize + column])
    }

    pub fn cells(&self, row: &Row) -> impl Iterator<Item = &[u8]> {
        (0..row.len()).map(|column| &self.bytes[self.place(row, column)])
    }
}

fn widened(cell: &Range<u32>) -> Range<usize> {
    cell.start as usize..cell.end as usize
}

impl Parser {
    /// The text is shorter than 2³² bytes.
    pub fn new(text: Buffer, delimiter: u8) -> Self {
        Self { text, position: 0, delimiter, reader: None }
    }

    /// All records, at most this many at a time.
    pub fn batches(mut self, most: usize) -> impl Iterator<Item = Records> {
        let batches = std::iter::from_fn(move || (self.position < self.text.len()).then(|| self.take(most)));
        batches.filter(|records| !records.rows.is_empty())
    }

    fn take(&mut self, most: usize) -> Records {
        let (mut records, marker) = dispatch!(Level::new(), simd => split(simd, self, most));
        let is_unclosed = marker.in_quotes && self.position == self.text.len();
        if marker.has_escaped || is_unclosed {
            self.unescape(&mut records);
        } else if marker.has_quoted {
            let bytes = &records.bytes[..];
            for cell in &mut records.cells {
                let quote = u32::from(bytes.get(cell.start as usize) == Some(&b'"'));
                *cell = cell.start + quote..cell.end - quote;
            }
        }
        let (bytes, cells) = (&records.bytes[..], &records.cells[..]);
        let is_blank = |cell| bytes[widened(cell)].iter().all(u8::is_ascii_whitespace);
        records.rows.retain(|row| !cells[widened(&row.cells)].iter().all(is_blank));
        records
    }

    /// Unquotes the cells of a copy, each within its place.
    fn unescape(&mut self, records: &mut Records) {
        let (text, mut copy) = (&records.bytes[..], records.bytes.to_vec());
        for cell in records.cells.iter_mut().filter(|cell| text.get(cell.start as usize) == Some(&b'"')) {
            *cell = match &text[widened(cell)] {
                [_, inner @ .., b'"'] if memchr::memchr(b'"', inner).is_none() => cell.start + 1..cell.end - 1,
                quoted => {
                    let reader =
                        self.reader.get_or_insert_with(|| ReaderBuilder::new().delimiter(self.delimiter).build());
                    reader.reset();
                    let (_, _, written) = reader.read_field(quoted, &mut copy[widened(cell)]);
                    cell.start..cell.start + written as u32
                }
            };
        }
        records.bytes = copy.into();
    }
}

/// The next records, with their quotes still on. The marker may have looked a little beyond them.
#[simd]
fn split<S: Simd>(simd: S, parser: &mut Parser, most: usize) -> (Records, Marker) {
    let (base, mut rows) = (parser.position, Vec::with_capacity(most));
    let (text, mut marker) = (&parser.text[base..], Marker::new(parser.delimiter));
    // Where each cell starts, and one more; then where the next row starts, in the text and among the cells.
    let (mut starts, mut row, mut first) = (Vec::with_capacity(4 * most), 0, 0);
    starts.push(0);
    'text: for step in (0..=text.len()).step_by(STEP_BYTES) {
        let Marks { record_ends, cell_ends } = marker.step(simd, &text[step..]);
        let text_end = 1u64.unbounded_shl((text.len() - step) as u32);
        let (mut record_ends, cell_ends, earlier) = (record_ends | text_end, cell_ends | text_end, starts.len());
        push_places(&mut starts, cell_ends, step as u32 + 1);
        while record_ends != 0 {
            let end = step + record_ends.trailing_zeros() as usize;
            let last = earlier + (cell_ends & (record_ends - 1) & !record_ends).count_ones() as usize;
            let next = text.len().min(end + 1);
            if end > row {
                rows.push(Row { text: (base + row) as u32..(base + next) as u32, cells: first as u32..last as u32 });
            }
            (row, first, record_ends) = (next, last, record_ends & (record_ends - 1));
            if rows.len() == most || last > MOST_CELLS {
                break 'text;
            }
        }
    }
    parser.position += row;
    let cells = starts.iter().zip(&starts[1..=first]).map(|(&start, &next)| start..next - 1).collect();
    (Records { bytes: parser.text.slice_with_length(base, row), cells, rows }, marker)
}

/// Appends the place of each bit that is set. Writing eight at a time saves a mispredicted branch.
#[inline(always)]
fn push_places(places: &mut Vec<u32>, mut bits: u64, base: u32) {
    let length = places.len() + bits.count_ones() as usize;
    while bits != 0 {
        let mut eight = [0; 8];
        for place in &mut eight {
            (*place, bits) = (base + bits.trailing_zeros(), bits & bits.wrapping_sub(1));
        }
        places.extend_from_slice(&eight);
    }
    places.truncate(length);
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
    fn random_quoted_cells_come_back() {
        let mut rng = StdRng::seed_from_u64(4);
        for letters in [&b"ab,\n"[..], b"abcdefgh,\r\n\""].repeat(200) {
            let mut cell = || -> Vec<u8> {
                [b'x']
                    .into_iter()
                    .chain((0..rng.random_range(0..70)).map(|_| *letters.choose(&mut rng).unwrap()))
                    .collect()
            };
            let rows: Vec<_> = (0..7).map(|_| vec![cell(), Vec::new(), cell()]).collect();
            let mut writer = csv::Writer::from_writer(Vec::new());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            assert_eq!(parse(&writer.into_inner().unwrap()), rows);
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
