//! Finds where cells and records end, 64 bytes at a time, by the prefix XOR of Langdale and Lemire (2019).

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

use crate::read::padded;

pub const STEP_BYTES: usize = 64;

/// A bit for each byte of a step that ends a record, and for each that ends a cell.
pub struct Marks {
    pub record_ends: u64,
    pub cell_ends: u64,
}

/// Goes through text from the start of a record. As in `csv-core`, a quote opens only at the start of a cell, and
/// two in a row stand for one.
pub struct Marker {
    delimiter: u8,
    pub in_quotes: bool,
    /// What the last byte so far allows or did.
    may_open: bool,
    just_closed: bool,
    /// Whether any cell has been quoted, and whether any has gone on after a closing quote.
    pub has_quoted: bool,
    pub has_escaped: bool,
}

/// Each bit tells whether an odd number of bits is set up to it.
#[inline(always)]
fn prefix_xor(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

impl Marker {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, in_quotes: false, may_open: true, just_closed: false, has_quoted: false, has_escaped: false }
    }

    /// Takes the next step, which is the start of `text`.
    #[inline(always)]
    pub fn step<S: Simd>(&mut self, simd: S, text: &[u8]) -> Marks {
        let bytes = u8x64::load_array_ref(simd, padded(text, &mut None));
        let record_ends = (bytes.simd_eq(b'\n') | bytes.simd_eq(b'\r')).to_bitmask();
        let cell_ends = record_ends | bytes.simd_eq(self.delimiter).to_bitmask();
        let (mut quotes, mut inside) = (bytes.simd_eq(b'"').to_bitmask(), 0);
        if quotes != 0 || self.in_quotes || self.just_closed {
            loop {
                inside = prefix_xor(quotes) ^ u64::from(self.in_quotes).wrapping_neg();
                let misplaced = quotes & inside & !((cell_ends | quotes) << 1 | u64::from(self.may_open));
                if misplaced == 0 {
                    break;
                }
                // The first is ordinary text, as in 5" disk, which changes what all later ones mean.
                quotes ^= misplaced & misplaced.wrapping_neg();
            }
            let closing = quotes & !inside;
            self.has_quoted |= quotes != 0;
            self.has_escaped |= (closing << 1 | u64::from(self.just_closed)) & !cell_ends != 0;
            (self.in_quotes, self.just_closed) = (inside >> 63 == 1, closing >> 63 == 1);
        }
        self.may_open = (cell_ends | quotes) >> 63 == 1;
        Marks { record_ends: record_ends & !inside, cell_ends: cell_ends & !inside }
    }
}
