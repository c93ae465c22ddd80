//! Cuts text into blocks of whole records, minding line breaks inside quotes.

use std::hint::select_unpredictable;
use std::io::Read;
use std::ops::Deref;

use arrow::buffer::Buffer;
use fearless_simd::{Level, dispatch};
use memchr::memchr_iter;

use super::Stream;
use super::dialect::Dialect;
use super::marks::{Marker, STEP_BYTES};
use crate::error::{Error, Result};

const BLOCK_BYTES: usize = 4 << 20;
/// A longer record is surely a quote that never closes.
const MOST_RECORD_BYTES: usize = 64 << 20;

pub struct Block<Text = Buffer> {
    pub text: Text,
    first_line: usize,
    newline: u8,
}

impl<Text: Deref<Target = [u8]>> Block<Text> {
    /// The line of the record that starts at `offset`.
    pub fn line_at(&self, offset: usize) -> usize {
        self.first_line + memchr_iter(self.newline, &self.text[..offset]).count()
    }
}

pub struct Blocks<'a> {
    name: &'a str,
    stream: Option<Stream>,
    delimiter: u8,
    /// What the last block left over.
    rest: Block<Vec<u8>>,
    /// Bytes of title and header still to drop.
    skip: usize,
}

impl<'a> Blocks<'a> {
    pub fn new(name: &'a str, stream: Stream, dialect: &Dialect) -> Self {
        let rest = Block { text: Vec::new(), first_line: 1, newline: dialect.newline };
        Self { name, stream: Some(stream), delimiter: dialect.delimiter, rest, skip: dialect.body_start }
    }

    fn cut(&mut self, end: usize) -> Block {
        let rest = self.rest.text.split_off(end.min(self.rest.text.len()));
        let first_line = self.rest.line_at(self.rest.text.len());
        let rest = Block { text: rest, first_line, newline: self.rest.newline };
        let Block { text, first_line, newline } = std::mem::replace(&mut self.rest, rest);
        Block { text: text.into(), first_line, newline }
    }

    fn read(&mut self, mut stream: Stream) -> Result<Block> {
        loop {
            // Only a file that has already filled a block gets room for another: thousands may be tiny.
            self.rest.text.reserve_exact(if self.skip == 0 { BLOCK_BYTES + 1 } else { 0 });
            let read = stream.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut self.rest.text);
            let ended = read.map_err(|error| Error::io(self.name, error))? < BLOCK_BYTES;
            if self.skip > 0 {
                let skip = std::mem::take(&mut self.skip);
                self.cut(skip);
            }
            let (end, in_quotes) = last_record_end(&self.rest.text, self.delimiter);
            if ended && !in_quotes {
                return Ok(self.cut(usize::MAX));
            } else if ended || self.rest.text.len() - end > MOST_RECORD_BYTES {
                let cause = if in_quotes { "a quote is never closed" } else { "it is longer than 64 MiB" };
                return Err(Error::data(self.name, format!("line {}: {cause}", self.rest.line_at(end))));
            } else if end > 0 {
                self.stream = Some(stream);
                return Ok(self.cut(end));
            }
        }
    }
}

impl Iterator for Blocks<'_> {
    type Item = Result<Block>;

    fn next(&mut self) -> Option<Self::Item> {
        self.stream.take().map(|stream| self.read(stream))
    }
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

    #[test]
    fn cutting_random_text_never_changes_its_records() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut cuts = 0;
        for _ in 0..5_000 {
            let text: Vec<u8> =
                (0..rng.random_range(1..200)).map(|_| *b"a,\"\"\n\r".choose(&mut rng).unwrap()).collect();
            let (end, _) = last_record_end(&text[..rng.random_range(0..=text.len())], b',');
            assert_eq!(
                [parse(&text[..end]), parse(&text[end..])].concat(),
                parse(&text),
                "{:?}",
                str::from_utf8(&text)
            );
            cuts += usize::from(end > 0);
        }
        assert!(cuts > 1_000);
    }
}
