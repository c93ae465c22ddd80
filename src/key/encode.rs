//! Arrow columns to words.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, FixedSizeBinaryArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int32Type, Int64Type};

use super::{KeySchema, LONG_TAG, NULL_TAG, Storage, reinterpret};
use crate::error::{Error, Result};
use crate::read::{convert, is_text};

const MOST_KEY_BYTES: usize = 64 << 20;
/// Long keys are encoded this many bytes at a time.
const SLICE_BYTES: usize = 4 << 20;

/// The keys of one width among some rows.
pub struct Lane<'a> {
    pub width: usize,
    /// The keys, end to end.
    pub words: &'a [u64],
    /// Their rows, unless they are all the rows in order.
    rows: Option<&'a [u32]>,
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
    schema: &'a KeySchema,
    lengths: Vec<usize>,
    cursors: Vec<usize>,
    words: Vec<u64>,
}

impl<'a> Encoder<'a> {
    pub fn new(schema: &'a KeySchema) -> Self {
        Self { schema, lengths: Vec::new(), cursors: Vec::new(), words: Vec::new() }
    }

    /// Hands every row's key to `consume`. The rows of a lane keep their order.
    pub fn encode(&mut self, columns: &[ArrayRef], consume: &mut dyn FnMut(Lane)) -> Result<()> {
        let cells = columns.iter().zip(&self.schema.fields).map(|(column, field)| Cells::new(column, field));
        let (cells, rows) = (cells.collect::<Result<Vec<_>>>()?, columns[0].len());
        if let (true, [Cells::Words(words)]) = (self.schema.is_one_word(), &cells[..]) {
            one_word(words, consume);
            return Ok(());
        }
        self.lengths.clear();
        self.lengths.resize(rows, 0);
        cells.iter().for_each(|column| column.measure(&mut self.lengths));
        let (least, most) =
            self.lengths.iter().fold((usize::MAX, 1), |(least, most), &length| (least.min(length), most.max(length)));
        if most > MOST_KEY_BYTES {
            return Err(Error::Data(format!(
                "a key in column {:?} is longer than 64 MiB",
                self.schema.fields[0].name()
            )));
        }
        if rows * most <= SLICE_BYTES && width_for(least) == width_for(most) {
            let width = width_for(most);
            self.cursors.clear();
            self.cursors.extend((0..rows).map(|row| row * width * 8));
            self.write(&cells, 0..rows, rows * width);
            consume(Lane::new(width, &self.words));
            return Ok(());
        }
        let mut start = 0;
        while start < rows {
            let mut bytes = 0;
            let fits = |length: &&usize| {
                bytes += **length;
                bytes - **length < SLICE_BYTES
            };
            let end = start + self.lengths[start..].iter().take_while(fits).count();
            self.mixed_widths(&cells, start..end, consume);
            start = end;
        }
        Ok(())
    }

    fn mixed_widths(&mut self, cells: &[Cells], rows: Range<usize>, consume: &mut dyn FnMut(Lane)) {
        let mut lanes: Vec<Vec<u32>> = Vec::new();
        for row in rows.clone() {
            let class = width_class(self.lengths[row]);
            if class >= lanes.len() {
                lanes.resize(class + 1, Vec::new());
            }
            lanes[class].push(row as u32);
        }
        lanes.retain(|members| !members.is_empty());
        let widths: Vec<usize> = lanes.iter().map(|members| width_for(self.lengths[members[0] as usize])).collect();
        self.cursors.resize(rows.end, 0);
        let mut total = 0;
        for (members, width) in lanes.iter().zip(&widths) {
            for &row in members {
                self.cursors[row as usize] = total * 8;
                total += width;
            }
        }
        self.write(cells, rows, total);
        let mut rest = &self.words[..];
        for (members, width) in lanes.iter().zip(widths) {
            let words = rest.split_off(..members.len() * width).expect("the lanes fill the buffer");
            consume(Lane { width, words, rows: Some(members) });
        }
    }

    /// Writes each row's cells at its cursor, a column at a time.
    fn write(&mut self, cells: &[Cells], rows: Range<usize>, words: usize) {
        self.words.clear();
        self.words.resize(words, 0);
        let (bytes, cursors): (&mut [u8], _) = (bytemuck::cast_slice_mut(&mut self.words), &mut self.cursors[..]);
        for column in cells {
            column.visit(
                rows.clone(),
                #[inline(always)]
                |row, cell| cursors[row] += write_cell(&mut bytes[cursors[row]..], cell),
            );
        }
    }
}

fn one_word(column: &Int64Array, consume: &mut dyn FnMut(Lane)) {
    let words: &[u64] = bytemuck::cast_slice(column.values());
    let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return consume(Lane::new(1, words));
    };
    let present: Vec<u32> = nulls.inner().set_indices_u32().collect();
    let missing: Vec<u32> = (!nulls.inner()).set_indices_u32().collect();
    let words: Vec<u64> = present.iter().map(|&row| words[row as usize]).collect();
    consume(Lane { width: 1, words: &words, rows: Some(&present) });
    consume(Lane { width: 2, words: &vec![0; 2 * missing.len()], rows: Some(&missing) });
}

/// Rounds up to two words or more, keeping three significant bits, so that keys of all lengths
/// make few lanes and waste at most a quarter.
#[inline(always)]
fn width_for(bytes: usize) -> usize {
    let words = bytes.div_ceil(8).max(2);
    let spare = (1 << words.ilog2().saturating_sub(2)) - 1;
    (words + spare) & !spare
}

/// Numbers the widths densely.
#[inline(always)]
fn width_class(bytes: usize) -> usize {
    let width = width_for(bytes);
    let shift = width.ilog2().saturating_sub(2) as usize;
    4 * shift + (width >> shift)
}

#[inline(always)]
fn tagged_length(length: usize) -> usize {
    length + if length + 1 < usize::from(LONG_TAG) { 1 } else { 5 }
}

/// Returns the bytes written. Short cells move as two overlapping pieces, which beats a call to `memcpy`.
#[inline(always)]
fn write_cell(target: &mut [u8], cell: Option<&[u8]>) -> usize {
    let Some(bytes) = cell else {
        target[0] = NULL_TAG;
        return 1;
    };
    let (length, end) = (bytes.len(), tagged_length(bytes.len()));
    target[0] = (length + 1).min(LONG_TAG.into()) as u8;
    if end > length + 1 {
        target[1..5].copy_from_slice(&(length as u32).to_le_bytes());
    }
    let target = &mut target[end - length..end];
    let mut ends = |size: usize| {
        target[..size].copy_from_slice(&bytes[..size]);
        target[length - size..].copy_from_slice(&bytes[length - size..]);
    };
    match length {
        4..8 => ends(4),
        8..=16 => ends(8),
        17..=32 => ends(16),
        33..=64 => ends(32),
        _ => target.copy_from_slice(bytes),
    }
    end
}

/// One column, in a form that does not depend on the file's types.
enum Cells {
    Words(Int64Array),
    Fixed(FixedSizeBinaryArray),
    Bytes(BinaryViewArray),
}

impl Cells {
    fn new(column: &ArrayRef, field: &Field) -> Result<Self> {
        let integers = |column: &dyn Array| -> Result<Int64Array> {
            Ok(match column.as_primitive_opt::<Int32Type>() {
                Some(narrow) => narrow.unary(i64::from),
                None => cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
            })
        };
        Ok(match Storage::of(field.data_type()) {
            Storage::Integer(bits) => Self::Words(integers(&reinterpret(&convert(column, field)?, bits)?)?),
            Storage::Float => {
                // Adding zero turns −0 into 0.
                let canonical = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64;
                Self::Words(
                    cast(&convert(column, field)?, &DataType::Float64)?.as_primitive::<Float64Type>().unary(canonical),
                )
            }
            Storage::Fixed(width) => Self::Fixed(
                reinterpret(&convert(column, field)?, DataType::FixedSizeBinary(width))?.as_fixed_size_binary().clone(),
            ),
            Storage::Bytes => Self::Bytes(match column.data_type() {
                DataType::Dictionary(_, values) if is_text(values) => {
                    return Self::new(&cast(column, &DataType::Utf8View)?, field);
                }
                text if is_text(text) => cast(column, &DataType::Utf8View)?.as_string_view().clone().to_binary_view(),
                _ => cast(column, &DataType::BinaryView)?.as_binary_view().clone(),
            }),
        })
    }

    #[inline(always)]
    fn visit(&self, rows: Range<usize>, mut each: impl FnMut(usize, Option<&[u8]>)) {
        if let Some(nulls) = self.array().nulls().filter(|nulls| nulls.null_count() > 0) {
            return self.visit_values(
                rows,
                #[inline(always)]
                |row, cell| each(row, nulls.is_valid(row).then_some(cell)),
            );
        }
        self.visit_values(
            rows,
            #[inline(always)]
            |row, cell| each(row, Some(cell)),
        );
    }

    /// Integers take four bytes where they fit, so that a few small ones share two words.
    #[inline(always)]
    fn visit_values(&self, rows: Range<usize>, mut each: impl FnMut(usize, &[u8])) {
        match self {
            Self::Words(words) => {
                for (row, &value) in rows.clone().zip(&words.values()[rows]) {
                    match i32::try_from(value) {
                        Ok(narrow) => each(row, &narrow.to_le_bytes()),
                        Err(_) => each(row, &value.to_le_bytes()),
                    }
                }
            }
            Self::Fixed(cells) => {
                for row in rows {
                    each(row, cells.value(row));
                }
            }
            Self::Bytes(cells) => {
                for row in rows {
                    each(row, cells.value(row));
                }
            }
        }
    }

    fn array(&self) -> &dyn Array {
        match self {
            Self::Words(array) => array,
            Self::Fixed(array) => array,
            Self::Bytes(array) => array,
        }
    }

    /// Adds each cell's encoded length to its row's.
    fn measure(&self, lengths: &mut [usize]) {
        match self {
            // A view begins with its length, so the bytes need not be found.
            Self::Bytes(cells) if cells.null_count() == 0 => {
                lengths
                    .iter_mut()
                    .zip(cells.views())
                    .for_each(|(total, &view)| *total += tagged_length(view as u32 as usize));
            }
            _ => self.visit(
                0..lengths.len(),
                #[inline(always)]
                |row, cell| lengths[row] += cell.map_or(1, |bytes| tagged_length(bytes.len())),
            ),
        }
    }
}
