//! Works out from a file's first lines where its header is and how its cells are written.

use std::cmp::Reverse;

use arrow::buffer::Buffer;

use super::number::{self, Decimal};
use super::records::{Parser, Records};
use super::unguard;
use crate::read::Request;
use crate::read::columns::same_name;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Titles and notes may take up this many records above the header.
const MOST_TITLE_ROWS: usize = 100;
/// Records are searched for a decimal mark this many at a time.
const MARK_ROWS: usize = 256;

pub struct Dialect {
    pub delimiter: u8,
    pub header: Vec<String>,
    /// The offset of the first byte after the header.
    pub body_start: usize,
    /// The byte by which lines are counted.
    newline: u8,
    /// Unknown if the first rows do not show it.
    pub decimal: Option<Decimal>,
}

impl Dialect {
    /// The header is the first record that, under some delimiter, has the most `wanted` names.
    pub fn detect(head: &[u8], whole: bool, wanted: &[&String], request: &Request) -> Self {
        // A cut record would mislead.
        let head = Buffer::from(&head[..memchr::memrchr2(b'\n', b'\r', head).filter(|_| !whole).unwrap_or(head.len())]);
        let mut candidates = Vec::new();
        for delimiter in DELIMITERS {
            for (row, records) in Parser::new(head.clone(), delimiter).batches(1).take(MOST_TITLE_ROWS).enumerate() {
                let record = &records.rows[0];
                let mut header: Vec<String> =
                    records.cells(record).map(|name| unguard(&String::from_utf8_lossy(name)).into()).collect();
                header.truncate(header.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1));
                let matched = wanted.iter().filter(|wanted| header.iter().any(|name| same_name(name, wanted))).count();
                let rank = (matched, header.len().min(2), Reverse(row), header.len(), Reverse(candidates.len()));
                candidates.push((rank, delimiter, header, record.text().end));
                if matched == wanted.len() && rank.1 == 2 {
                    break;
                }
            }
        }
        let (_, delimiter, header, body_start) = candidates.into_iter().max().unwrap_or_default();
        let is_value = |name: &String| request.values.iter().any(|value| same_name(name, value));
        let places: Vec<usize> = (0..header.len()).filter(|&place| is_value(&header[place])).collect();
        let mark = |records: Records| {
            let of_row = |row| places.iter().find_map(|&place| number::mark_shown(records.cells(row).nth(place)?));
            records.rows.iter().find_map(of_row)
        };
        let shown = || Parser::new(head.slice(body_start), delimiter).batches(MARK_ROWS).find_map(mark);
        let newline = if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' };
        Self { delimiter, header, body_start, newline, decimal: request.decimal.or_else(shown) }
    }

    pub fn lines_in(&self, text: &[u8]) -> usize {
        memchr::memchr_iter(self.newline, text).count()
    }
}
