//! Parquet's hybrid of repeated and bit-packed runs, which holds dictionary codes and marks nulls.

use arrow::buffer::NullBuffer;
use bytes::Bytes;
use fearless_simd::prelude::*;
use fearless_simd::{Bytes as _, Level, dispatch, u8x32, u32x8};
use fearless_simd_macros::simd;
use parquet::errors::Result;

use super::{cut_short, damaged};
use crate::read::padded;

/// Packed numbers come in groups of this many, which fill whole bytes.
const GROUP: usize = 8;
/// The bits of a word that are left when it starts within a byte.
const STRETCH: usize = 56;

#[derive(Clone)]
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

    /// Passes over this many numbers, and returns a reader that starts with them.
    pub fn split_to(&mut self, mut count: usize) -> Result<Self> {
        let first = self.clone();
        while count > 0 {
            count -= self.take(count)?.1;
        }
        Ok(first)
    }

    /// The next definition levels, which are one bit wide, unless no row among them is null.
    pub fn nulls(&mut self, rows: usize) -> Result<Option<NullBuffer>> {
        // Runs are often short, and Arrow's builder takes several times as long over each.
        let (mut words, mut filled) = (vec![0u64; rows / 64 + 2], 0);
        while filled < rows {
            let (run, count) = self.take(rows - filled)?;
            match run {
                Run::Repeated(1) if count == rows => return Ok(None),
                Run::Repeated(2..) => return Err(damaged("a row is marked as neither null nor present")),
                Run::Packed { .. } if self.next > self.bytes.len() => return Err(cut_short()),
                _ => {}
            }
            for done in (0..count).step_by(STRETCH) {
                let bits = match run {
                    Run::Repeated(level) => u64::from(level).wrapping_neg(),
                    Run::Packed { bit } => {
                        u64::from_le_bytes(*padded(&self.bytes[(bit + done) / 8..], &mut None)) >> (bit % 8)
                    }
                };
                let (bits, row) = (bits & ((1 << STRETCH.min(count - done)) - 1), filled + done);
                words[row / 64] |= bits << (row % 64);
                words[row / 64 + 1] = bits >> 1 >> (63 - row % 64);
            }
            filled += count;
        }
        Ok(NullBuffer::from_unsliced_buffer(words, rows))
    }

    pub fn numbers(&mut self, count: usize) -> Result<Vec<u32>> {
        if self.width > 32 {
            return Err(damaged("its dictionary codes are wider than 32 bits"));
        }
        dispatch!(Level::new(), simd => numbers(simd, self, count))
    }
}

#[simd]
fn numbers<S: Simd>(simd: S, runs: &mut Hybrid, wanted: usize) -> Result<Vec<u32>> {
    // Whole groups are written, and the next run overwrites what was too much.
    let (mut numbers, mut filled, width) = (vec![0; wanted + GROUP], 0, runs.width);
    let starts = u32x8::from_fn(simd, |place| (place * width) as u32);
    while filled < wanted {
        let (run, count) = runs.take(wanted - filled)?;
        let groups = &mut numbers[filled..].as_chunks_mut::<GROUP>().0[..count.div_ceil(GROUP)];
        match run {
            Run::Repeated(value) => groups.fill([value; GROUP]),
            Run::Packed { bit } => unpack(simd, &runs.bytes[bit / 8..], width, starts + bit as u32 % 8, groups),
        }
        filled += count;
    }
    numbers.truncate(wanted);
    Ok(numbers)
}

/// Each lane gathers the four bytes from its number's first bit on, and a fifth if the number can reach it.
/// Runs of width zero are never packed.
#[inline(always)]
fn unpack<S: Simd>(simd: S, bytes: &[u8], width: usize, starts: u32x8<S>, groups: &mut [[u32; GROUP]]) {
    let (places, skipped, mut spare) = ((starts >> 3) * 0x0101_0101 + 0x0302_0100, starts & 7, None);
    for (number, group) in groups.iter_mut().enumerate() {
        let window: u32x8<S> = u8x32::load_array_ref(simd, padded(&bytes[number * width..], &mut spare)).bitcast();
        let mut numbers = window.swizzle_dyn(places.to_bytes()) >> skipped;
        if width > 25 {
            numbers |= (window.swizzle_dyn((places + 4).to_bytes()) << 1) << (skipped ^ 31);
        }
        *group = (numbers & (u32::MAX >> (32 - width))).to_array();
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

    /// One bit-packed run, written a bit at a time.
    fn packed(numbers: &[u32], width: usize) -> Bytes {
        let mut bytes = vec![0; 1 + numbers.len() * width / 8];
        bytes[0] = ((numbers.len() / GROUP) << 1 | 1) as u8;
        for bit in 0..numbers.len() * width {
            bytes[1 + bit / 8] |= ((numbers[bit / width] >> (bit % width) & 1) as u8) << (bit % 8);
        }
        bytes.into()
    }

    #[test]
    fn every_width_unpacks_from_any_bit() {
        for (width, cut) in (1..=32).flat_map(|width| (0..9).map(move |cut| (width, cut))) {
            let numbers: Vec<u32> = (1..=200u32).map(|row| row.wrapping_mul(0x9e37_79b9) >> (32 - width)).collect();
            let mut hybrid = Hybrid::new(packed(&numbers, width), width as u8);
            assert_eq!([hybrid.numbers(cut).unwrap(), hybrid.numbers(200 - cut).unwrap()].concat(), numbers);
            if width == 1 {
                let mut levels = Hybrid::new(packed(&numbers, 1), 1);
                levels.nulls(cut).unwrap();
                assert!(levels.nulls(200 - cut).unwrap().unwrap().iter().map(u32::from).eq(numbers[cut..].to_vec()));
            }
        }
    }

    #[test]
    fn a_short_run_gives_only_the_numbers_that_it_holds() {
        assert_eq!(Hybrid::new(RUNS[..3].into(), 3).numbers(5).unwrap(), [0, 1, 2, 3, 4]);
        assert!(Hybrid::new(RUNS[..3].into(), 3).numbers(6).is_err());
        assert!(Hybrid::new([0b111, 0b1010].as_slice().into(), 1).nulls(4).is_err());
    }
}
