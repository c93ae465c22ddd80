//! Turns text that was cut anywhere into blocks of whole records, minding line breaks inside quotes.
//!
//! Each thread scans its cut as if the first line break in it ended a record. The cuts then take turns, only to
//! check that and to hand on the record that they leave unfinished.

use std::hint::select_unpredictable;

use arrow::buffer::Buffer;
use fearless_simd::{Level, dispatch};
use memchr::memchr2;

use super::dialect::Dialect;
use super::marks::{Marker, STEP_BYTES};
use crate::error::{Error, Result};
use crate::parallel::Turn;

/// A longer record is surely a quote that never closes.
const MOST_RECORD_BYTES: usize = 64 << 20;

pub struct Block {
    pub text: Buffer,
    pub first_line: usize,
}

/// The record that the earlier cuts leave unfinished.
pub struct Unfinished {
    pub text: Vec<u8>,
    pub line: usize,
}

/// Text that starts with a record.
struct Scanned {
    text: Buffer,
    /// Of its whole records.
    end: usize,
    lines: usize,
    ends_in_quotes: bool,
}

impl Scanned {
    fn new(text: Buffer, dialect: &Dialect) -> Self {
        let (end, ends_in_quotes) = last_record_end(&text, dialect.delimiter);
        Self { lines: dialect.lines_in(&text[..end]), text, end, ends_in_quotes }
    }
}

/// The records that end in this cut: the one that began earlier, and the others.
pub fn join(name: &str, cut: Buffer, is_last: bool, dialect: &Dialect, turn: Turn<Unfinished>) -> Result<[Block; 2]> {
    let first_break = memchr2(b'\n', b'\r', &cut).map_or(cut.len(), |place| place + 1);
    let mut others = Scanned::new(cut.slice(first_break), dialect);
    turn.take(|unfinished| {
        let mut first = std::mem::take(&mut unfinished.text);
        first.extend_from_slice(&cut[..first_break]);
        if last_record_end(&first, dialect.delimiter).0 < first.len() {
            first.extend_from_slice(&others.text);
            others = Scanned::new(std::mem::take(&mut first).into(), dialect);
        }
        let first = Block { text: first.into(), first_line: unfinished.line };
        let (first_line, rest) = (first.first_line + dialect.lines_in(&first.text), &others.text[others.end..]);
        *unfinished = Unfinished { text: rest.to_vec(), line: first_line + others.lines };
        if is_last && others.ends_in_quotes || rest.len() > MOST_RECORD_BYTES {
            let cause = if others.ends_in_quotes { "a quote is never closed" } else { "it is longer than 64 MiB" };
            return Err(Error::data(name, format!("line {}: {cause}", unfinished.line)));
        }
        let text = if is_last { others.text } else { others.text.slice_with_length(0, others.end) };
        Ok([first, Block { text, first_line }])
    })
}

/// Where the last whole record ends, and whether the text ends inside quotes.
fn last_record_end(text: &[u8], delimiter: u8) -> (usize, bool) {
    dispatch!(Level::new(), simd => {
        let (mut marker, mut end) = (Marker::new(delimiter), 0);
        for start in (0..text.len()).step_by(STEP_BYTES) {
            let ends = marker.step(simd, &text[start..]).record_ends;
            end = select_unpredictable(ends == 0, end, start + STEP_BYTES - ends.leading_zeros() as usize);
        }
        (end, marker.in_quotes)
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::records::tests::parse;
    use super::*;
    use crate::parallel::Relay;
    use crate::read::Request;

    #[test]
    fn cutting_random_text_changes_neither_its_records_nor_their_lines() {
        let (mut rng, dialect) =
            (StdRng::seed_from_u64(1), Dialect::detect(b"a,b\n", true, &[], &Request::new(&[], &[])));
        let (mut whole, mut refused) = (0, 0);
        for _ in 0..5_000 {
            let text: Vec<u8> =
                (0..rng.random_range(1..200)).map(|_| *b"a,\"\"\n\r".choose(&mut rng).unwrap()).collect();
            let (mut relay, size) = (Relay::new(Unfinished { text: Vec::new(), line: 1 }), rng.random_range(1..100));
            let joined = |(number, cut): (usize, &[u8])| {
                join("file", cut.into(), (number + 1) * size >= text.len(), &dialect, relay.turn())
            };
            let Ok(blocks) = text.chunks(size).enumerate().map(joined).collect::<Result<Vec<_>>>() else {
                // Within quotes, a line break starts no record.
                assert_eq!(
                    parse(&[&text[..], b"\nx"].concat()).last().unwrap().last().unwrap().rchunks(2).next().unwrap(),
                    b"\nx"
                );
                refused += 1;
                continue;
            };
            let (mut so_far, mut records) = (Vec::new(), Vec::new());
            for block in blocks.iter().flatten() {
                assert_eq!(block.first_line, so_far.split(|&byte| byte == b'\n').count());
                so_far.extend_from_slice(&block.text);
                records.extend(parse(&block.text));
            }
            assert_eq!((records, so_far), (parse(&text), text));
            whole += 1;
        }
        assert!(whole > 1_000 && refused > 1_000);
    }
}
