//! Parquet's hybrid of repeated and bit-packed runs, which holds dictionary codes and marks nulls.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::NullBuffer;
use bytes::Bytes;
use parquet::errors::Result;

use super::{cut_short, damaged};

/// Packed numbers come in groups of this many, which fill whole bytes.
const GROUP: usize = 8;
/// The widest group, and the rest of the last word that is loaded from it.
const WINDOW: usize = 32 + 8;

pub struct Hybrid {
    bytes: Bytes,
    /// Where the next run begins.
    next: usize,
    /// Bits in a number.
    width: usize,
    run: Run,
    /// Numbers left in the run.
    left: usize,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    Packed { bit: usize },
}

impl Hybrid {
    pub fn new(bytes: Bytes, width: u8) -> Self {
        Self { bytes, next: 0, width: width.into(), run: Run::Repeated(0), left: 0 }
    }

    /// The current run, and how many of its numbers are taken.
    #[inline(always)]
    fn take(&mut self, most: usize) -> Result<(Run, usize)> {
        while self.left == 0 {
            self.start_run().ok_or_else(cut_short)?;
        }
        let (run, count) = (self.run, self.left.min(most));
        self.left -= count;
        if let Run::Packed { bit } = &mut self.run {
            *bit += count * self.width;
        }
        Ok((run, count))
    }

    #[inline(always)]
    fn start_run(&mut self) -> Option<()> {
        let mut header = 0;
        for shift in (0..35).step_by(7) {
            let byte = *self.bytes.get(self.next)?;
            (header, self.next) = (header | usize::from(byte & 0x7f) << shift, self.next + 1);
            if byte < 0x80 {
                break;
            }
        }
        let (count, rest) = (header >> 1, &self.bytes[self.next..]);
        if header & 1 == 0 || self.width == 0 {
            let value = rest.get(..self.width.div_ceil(8))?;
            self.run = Run::Repeated(value.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)));
            (self.left, self.next) = (if header & 1 == 0 { count } else { count * GROUP }, self.next + value.len());
        } else {
            // Some writers cut the last run of codes short.
            self.left = if count * self.width <= rest.len() { count * GROUP } else { rest.len() * 8 / self.width };
            (self.run, self.next) = (Run::Packed { bit: 8 * self.next }, self.next + count * self.width);
        }
        Some(())
    }

    /// The next definition levels, which are one bit wide, unless no row among them is null.
    pub fn nulls(&mut self, rows: usize) -> Result<Option<NullBuffer>> {
        let mut valid = BooleanBufferBuilder::new(rows);
        while valid.len() < rows {
            match self.take(rows - valid.len())? {
                (Run::Repeated(1), count) if count == rows => return Ok(None),
                (Run::Repeated(level @ ..=1), count) => valid.append_n(count, level == 1),
                (Run::Repeated(_), _) => return Err(damaged("a row is marked as neither null nor present")),
                (Run::Packed { .. }, _) if self.next > self.bytes.len() => return Err(cut_short()),
                (Run::Packed { bit }, count) => valid.append_packed_range(bit..bit + count, &self.bytes),
            }
        }
        Ok(Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0))
    }

    pub fn numbers(&mut self, count: usize) -> Result<Vec<u32>> {
        macro_rules! by_width {
            ($($width:literal)*) => {
                match self.width {
                    $($width => self.numbers_of_width::<$width>(count),)*
                    _ => Err(damaged("its dictionary codes are wider than 32 bits")),
                }
            };
        }
        by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
    }

    fn numbers_of_width<const WIDTH: usize>(&mut self, wanted: usize) -> Result<Vec<u32>> {
        // Whole groups are written, and the next run overwrites what was too much.
        let (mut numbers, mut filled) = (vec![0; wanted + GROUP], 0);
        while filled < wanted {
            let (run, count) = self.take(wanted - filled)?;
            let groups = &mut numbers[filled..].as_chunks_mut::<GROUP>().0[..count.div_ceil(GROUP)];
            match run {
                Run::Repeated(value) => groups.fill([value; GROUP]),
                Run::Packed { bit } if bit % 8 == 0 => unpack::<WIDTH>(&self.bytes[bit / 8..], 0, groups),
                Run::Packed { bit } => unpack::<WIDTH>(&self.bytes[bit / 8..], bit % 8, groups),
            }
            filled += count;
        }
        numbers.truncate(wanted);
        Ok(numbers)
    }
}

#[inline(always)]
fn unpack<const WIDTH: usize>(bytes: &[u8], skipped_bits: usize, groups: &mut [[u32; GROUP]]) {
    let mut padded;
    for (number, group) in groups.iter_mut().enumerate() {
        let rest = &bytes[number * WIDTH..];
        let window: &[u8; WINDOW] = match rest.first_chunk() {
            Some(window) => window,
            None => {
                padded = [0; WINDOW];
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        *group = std::array::from_fn(|place| {
            let word = u64::from_le_bytes(*window[place * WIDTH / 8..].first_chunk().expect("the window has room"));
            (word >> (place * WIDTH % 8 + skipped_bits) & ((1 << WIDTH) - 1)) as u32
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example of parquet-format's Encodings.md, the numbers 0 to 7 in three bits, then a 5 three times.
    const RUNS: &[u8] = &[0b11, 0b1000_1000, 0b1100_0110, 0b1111_1010, 3 << 1, 5];

    #[test]
    fn runs_can_be_cut_anywhere() {
        for cut in 0..=11 {
            let mut hybrid = Hybrid::new(RUNS.into(), 3);
            let numbers = [hybrid.numbers(cut).unwrap(), hybrid.numbers(11 - cut).unwrap()].concat();
            assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 6, 7, 5, 5, 5]);
            assert!(hybrid.numbers(1).is_err());
        }
    }

    #[test]
    fn a_short_run_gives_only_the_numbers_that_it_holds() {
        assert_eq!(Hybrid::new(RUNS[..3].into(), 3).numbers(5).unwrap(), [0, 1, 2, 3, 4]);
        assert!(Hybrid::new(RUNS[..3].into(), 3).numbers(6).is_err());
        assert!(Hybrid::new([0b111, 0b1010].as_slice().into(), 1).nulls(4).is_err());
    }
}
