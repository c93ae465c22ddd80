//! Arrow columns to words.

use arrow::array::ArrayRef;
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::cells::{Cells, tagged_length};
use super::{KeySchema, words};
use crate::error::{Error, Result};
use crate::special::lanes::bits_where;

const MOST_KEY_BYTES: usize = 64 << 20;
/// Long keys are encoded this many bytes at a time.
const SLICE_BYTES: usize = 4 << 20;

/// The keys of one width among some rows.
pub struct Lane<'a> {
    pub width: usize,
    /// The keys, end to end.
    pub words: &'a [u64],
    /// Their rows, unless they are all the rows in order.
    pub(super) rows: Option<&'a [u32]>,
}

impl<'a> Lane<'a> {
    pub fn new(width: usize, words: &'a [u64]) -> Self {
        Self { width, words, rows: None }
    }

    pub fn len(&self) -> usize {
        self.words.len() / self.width
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> usize {
        self.rows.map_or(index, |rows| rows[index] as usize)
    }

    /// The entries of `column` that belong to this lane's rows.
    pub fn pick<'b, T: Copy>(&self, column: &'b [T]) -> std::borrow::Cow<'b, [T]> {
        self.rows.map_or(column.into(), |rows| rows.iter().map(|&row| column[row as usize]).collect())
    }
}

/// Encodes batches of keys, reusing its buffers.
pub struct Encoder<'a> {
    pub schema: &'a KeySchema,
    words: Vec<u64>,
}

impl<'a> Encoder<'a> {
    pub fn new(schema: &'a KeySchema) -> Self {
        Self { schema, words: Vec::new() }
    }

    /// Hands every row's key to `consume`. The rows of a lane keep their order.
    pub fn encode(&mut self, columns: &[ArrayRef], consume: &mut dyn FnMut(Lane)) -> Result<()> {
        let cells = columns.iter().zip(&self.schema.fields).map(|(column, field)| Cells::new(column, field));
        let (cells, rows) = (cells.collect::<Result<Vec<_>>>()?, columns[0].len());
        if self.schema.is_all_words() {
            let columns: Vec<_> = cells.iter().filter_map(Cells::as_words).collect();
            words::encode(&columns, &mut self.words, consume);
            return Ok(());
        }
        if let ([Cells::Fixed(column)], true) = (&cells[..], self.schema.is_double_word()) {
            words::encode_double(column, &mut self.words, consume);
            return Ok(());
        }
        let even: Option<Vec<usize>> = cells.iter().map(Cells::even_length).collect();
        match even.filter(|lengths| rows * lengths.iter().sum::<usize>() <= SLICE_BYTES) {
            Some(lengths) => consume(self.even_lengths(&cells, &lengths, rows)),
            None => self.uneven_lengths(&cells, rows, consume)?,
        }
        Ok(())
    }

    /// If each column's cells are of one length, their places are known without measuring them.
    fn even_lengths(&mut self, cells: &[Cells], lengths: &[usize], rows: usize) -> Lane<'_> {
        let (width, mut start) = (width_for(lengths.iter().copied().map(tagged_length).sum()), 0);
        self.words.clear();
        self.words.resize(rows * width, 0);
        for (column, &length) in cells.iter().zip(lengths) {
            let keys = bytemuck::cast_slice_mut::<_, u8>(&mut self.words).chunks_exact_mut(8 * width);
            column.write_even(keys.map(|key| &mut key[start..]), length);
            start += tagged_length(length);
        }
        Lane::new(width, &self.words)
    }

    /// Writes a lane at a time, since branches on the length are then easy to predict.
    fn uneven_lengths(&mut self, cells: &[Cells], rows: usize, consume: &mut dyn FnMut(Lane)) -> Result<()> {
        let mut lengths = vec![0; rows];
        cells.iter().for_each(|column| column.measure(&mut lengths));
        let classes: Vec<u8> = dispatch!(Level::new(), simd => width_classes(simd, &lengths));
        for (_, members) in rows_by_class(&classes) {
            let width = width_for(lengths[members[0] as usize]);
            if 8 * width > MOST_KEY_BYTES {
                let column = self.schema.fields[0].name();
                return Err(Error::Data(format!("a key in column {column:?} is longer than 64 MiB")));
            }
            for rows in members.chunks(SLICE_BYTES.div_ceil(8 * width)) {
                self.words.clear();
                self.words.resize(rows.len() * width, 0);
                let (keys, mut written) = (bytemuck::cast_slice_mut(&mut self.words), vec![0; rows.len()]);
                cells.iter().for_each(|column| column.write(rows, keys.chunks_exact_mut(8 * width).zip(&mut written)));
                consume(Lane { width, words: &self.words, rows: Some(rows).filter(|rows| rows.len() < lengths.len()) });
            }
        }
        Ok(())
    }
}

/// Numbers the widths densely.
#[simd]
fn width_classes<S: Simd>(_: S, lengths: &[usize]) -> Vec<u8> {
    let mut classes = vec![0; lengths.len()];
    for (class, &length) in classes.iter_mut().zip(lengths) {
        // A float's exponent and first two bits of mantissa are the three significant bits of `width_for`, rounded up.
        let bits = (length.min(2 * MOST_KEY_BYTES).div_ceil(8).max(2) as i32 as f32).to_bits() - 1f32.to_bits();
        *class = bits.div_ceil(1 << 21) as u8;
    }
    classes
}

/// Each class that has any rows, with them.
pub fn rows_by_class(classes: &[u8]) -> Vec<(u8, Vec<u32>)> {
    let mut present = [false; 256];
    classes.iter().for_each(|&class| present[usize::from(class)] = true);
    let members = |class: u8| {
        let is_member = bits_where(classes, |own| own == class);
        let mut members = Vec::with_capacity(is_member.count_set_bits());
        members.extend(is_member.set_indices_u32());
        (class, members)
    };
    (0..=u8::MAX).filter(|&class| present[usize::from(class)]).map(members).collect()
}

/// Rounds up to two words or more, keeping three significant bits, so that keys of all lengths
/// make few lanes and waste at most a quarter.
#[inline(always)]
fn width_for(bytes: usize) -> usize {
    let words = bytes.div_ceil(8).max(2);
    let spare = (1 << words.ilog2().saturating_sub(2)) - 1;
    (words + spare) & !spare
}
