//! Gives each key column small numbers of its own, which are the rows' coordinates in a grid: an integer's
//! distance from the least, or a dictionary code.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, DictionaryArray, Int32Array, Int64Array,
    PrimitiveArray, UInt64Array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Int32Type};
use bytemuck::Pod;
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::table::Tables;
use crate::error::Result;
use crate::key::{Encoder, KeySchema, from_words, hash, range_of, to_words};
use crate::read::{mapped, null_rows};
use crate::special::lanes::bits_where;

/// A larger dictionary would take too long to look up.
const MOST_CODEBOOK_ENTRIES: usize = 16_384;

/// What the numbers of an axis stand for.
#[derive(Clone)]
enum Meaning {
    Integers,
    Dictionary(ArrayRef),
    Codebook,
}

/// A range of numbers. The coordinate beyond the last stands for null.
#[derive(Clone)]
pub struct Axis {
    meaning: Meaning,
    least: i64,
    most: i64,
}

/// One key column of a batch.
pub struct Column {
    numbers: Numbers,
    /// The narrowest that holds it.
    pub axis: Axis,
}

enum Numbers {
    Words(Int64Array),
    /// With the codebook's number for each code, if that differs.
    Codes(Int32Array, Option<Arc<[u32]>>),
}

impl Column {
    /// The rows that it would take to get through its dictionary, if it goes through it in order.
    pub fn rows_per_round(&self) -> Option<usize> {
        let Numbers::Codes(codes, _) = &self.numbers else { return None };
        let codes = codes.values();
        let passed =
            Some(codes.last()?.abs_diff(codes[0]) as usize).filter(|&passed| passed > 0 && codes.is_sorted())?;
        Some(self.axis.size() * codes.len() / passed)
    }
}

fn is_same(a: &ArrayRef, b: &ArrayRef) -> bool {
    Arc::ptr_eq(a, b) || a.to_data().ptr_eq(&b.to_data())
}

impl Axis {
    pub fn size(&self) -> usize {
        (self.most.abs_diff(self.least) as usize).saturating_add(2)
    }

    pub fn is_dictionary(&self) -> bool {
        matches!(self.meaning, Meaning::Dictionary(_))
    }

    /// The narrowest axis that holds both, if they mean the same.
    pub fn union(&self, other: &Self) -> Option<Self> {
        let agree = match (&self.meaning, &other.meaning) {
            (Meaning::Dictionary(own), Meaning::Dictionary(other)) => is_same(own, other),
            (own, other) => std::mem::discriminant(own) == std::mem::discriminant(other),
        };
        agree.then(|| Self { least: self.least.min(other.least), most: self.most.max(other.most), ..self.clone() })
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.union(other).is_some_and(|both| (both.least, both.most) == (self.least, self.most))
    }

    /// Wider at each end that can grow, by one part in this many.
    pub fn with_margin(self, parts: u64) -> Self {
        let margin = self.most.abs_diff(self.least) / parts;
        let (least, most) = (self.least.saturating_sub_unsigned(margin), self.most.saturating_add_unsigned(margin));
        match self.meaning {
            Meaning::Integers => Self { least, most, ..self },
            Meaning::Codebook => Self { least: least.max(0), most, ..self },
            Meaning::Dictionary(_) => self,
        }
    }
}

/// `usize::MAX` stands for more.
pub fn cell_count(axes: &[Axis]) -> usize {
    axes.iter().map(Axis::size).fold(1, usize::saturating_mul)
}

/// Turns one key column into numbers and back.
///
/// Each row group has its own dictionaries. With several keys these have far fewer entries than there are
/// groups, so a codebook numbers the entries of them all, and one grid serves many row groups.
pub struct Coder {
    schema: KeySchema,
    is_alone: bool,
    /// The codebook: the number of each key, counted from one, and the key of each number.
    numbers: Tables<u64>,
    keys: Vec<Box<[u64]>>,
    latest: Option<Entries>,
    /// The entries of all dictionaries so far.
    pub looked_up: usize,
}

/// A dictionary as the codebook numbers it.
struct Entries {
    dictionary: ArrayRef,
    /// Absent where they are its own codes, as those of the first are.
    numbers: Option<Arc<[u32]>>,
    axis: Axis,
}

impl Coder {
    pub fn for_each(fields: &[FieldRef]) -> Vec<Self> {
        let coder = |field| {
            let schema = KeySchema::new(std::slice::from_ref(field));
            Self {
                schema,
                is_alone: fields.len() == 1,
                numbers: Tables::default(),
                keys: Vec::new(),
                latest: None,
                looked_up: 0,
            }
        };
        fields.iter().map(coder).collect()
    }

    /// Whether this column would add another dictionary to the codebook.
    pub fn would_recode(&self, column: &ArrayRef) -> bool {
        let both = column.as_any_dictionary_opt().zip(self.latest.as_ref());
        both.is_some_and(|(coded, latest)| !is_same(&latest.dictionary, coded.values()))
    }

    /// Plain text has no numbers.
    pub fn column(&mut self, column: &ArrayRef) -> Result<Option<Column>> {
        let Some(coded) = column.as_any_dictionary_opt() else {
            return Ok(to_words(column, &self.schema.fields[0])?.map(|words| {
                let (least, most) = range_of(words.values());
                Column { numbers: Numbers::Words(words), axis: Axis { meaning: Meaning::Integers, least, most } }
            }));
        };
        let codes = cast(coded.keys(), &DataType::Int32)?.as_primitive::<Int32Type>().clone();
        let dictionary = coded.values();
        if self.is_alone || !(1..=MOST_CODEBOOK_ENTRIES).contains(&dictionary.len()) {
            let most = dictionary.len().saturating_sub(1) as i64;
            let axis = Axis { meaning: Meaning::Dictionary(dictionary.clone()), least: 0, most };
            return Ok(Some(Column { numbers: Numbers::Codes(codes, None), axis }));
        }
        let entries = match self.latest.take().filter(|latest| is_same(&latest.dictionary, dictionary)) {
            Some(latest) => latest,
            None => self.look_up(dictionary)?,
        };
        let Entries { numbers, axis, .. } = self.latest.insert(entries);
        Ok(Some(Column { numbers: Numbers::Codes(codes, numbers.clone()), axis: axis.clone() }))
    }

    fn look_up(&mut self, dictionary: &ArrayRef) -> Result<Entries> {
        let (mut numbers, mut axis) =
            (vec![0; dictionary.len()], Axis { meaning: Meaning::Codebook, least: i64::MAX, most: 0 });
        Encoder::new(&self.schema).encode(std::slice::from_ref(dictionary), &mut |lane| {
            let table = self.numbers.of_width(lane.width);
            for (index, key) in lane.words.chunks_exact(lane.width).enumerate() {
                let count = table.entry(key, hash(key) as u32);
                if *count == 0 {
                    self.keys.push(key.into());
                    *count = self.keys.len() as u64;
                }
                let number = *count as u32 - 1;
                numbers[lane.row(index)] = number;
                (axis.least, axis.most) = (axis.least.min(number.into()), axis.most.max(number.into()));
            }
        })?;
        self.looked_up += dictionary.len();
        let differ = (0..).zip(&numbers).any(|(code, &number)| code != number);
        Ok(Entries { dictionary: dictionary.clone(), numbers: differ.then(|| numbers.into()), axis })
    }

    pub fn keys_at(&self, axis: &Axis, coordinates: impl Iterator<Item = u64>) -> Result<ArrayRef> {
        let (coordinates, null): (Vec<u64>, _) = (coordinates.collect(), axis.size() as u64 - 1);
        let nulls =
            NullBuffer::from_unsliced_buffer(bits_where(&coordinates, |at| at != null).into_inner(), coordinates.len());
        let coordinates = UInt64Array::new(coordinates.into(), nulls);
        let dictionary = match &axis.meaning {
            Meaning::Integers => {
                return from_words(
                    mapped(&coordinates, |at| axis.least.wrapping_add_unsigned(at)),
                    &self.schema.fields[0],
                );
            }
            Meaning::Dictionary(dictionary) => dictionary.clone(),
            Meaning::Codebook => {
                let keys = self.keys[axis.least as usize..].iter().take(axis.size() - 1);
                self.schema.decode(&keys.map(|key| &key[..]).collect::<Vec<_>>())?.remove(0)
            }
        };
        Ok(Arc::new(DictionaryArray::try_new(coordinates, dictionary)?))
    }
}

/// Each row's cell: its coordinates as the digits of one number. The axes hold the columns, and a `C` holds any cell.
pub fn cells<'a, C: ArrowNativeTypeOp + Pod>(columns: &'a [Column], axes: &[Axis], rows: usize) -> Cow<'a, [C]> {
    if let [Column { numbers: Numbers::Codes(codes, None), .. }] = columns
        && codes.null_count() == 0
        && size_of::<C>() == size_of::<i32>()
    {
        return bytemuck::cast_slice(codes.values()).into();
    }
    let mut cells = vec![C::ZERO; rows];
    for (column, axis) in columns.iter().zip(axes) {
        dispatch!(Level::new(), simd => append_column(simd, &mut cells, &column.numbers, axis));
    }
    cells.into()
}

#[simd]
fn append_column<S: Simd, C: ArrowNativeTypeOp>(_: S, cells: &mut [C], numbers: &Numbers, axis: &Axis) {
    match numbers {
        Numbers::Words(words) => append_digits(cells, words, axis, |word| word),
        Numbers::Codes(codes, None) => append_digits(cells, codes, axis, i64::from),
        Numbers::Codes(codes, Some(numbers)) => {
            // The code of a null can be anything.
            let (numbers, last) = (&numbers[..], numbers.len().checked_sub(1).expect("the dictionary has entries"));
            append_digits(cells, codes, axis, |code| numbers[(code as u32 as usize).min(last)].into());
        }
    }
}

#[inline(always)]
fn append_digits<T: ArrowPrimitiveType, C: ArrowNativeTypeOp>(
    cells: &mut [C],
    column: &PrimitiveArray<T>,
    axis: &Axis,
    number: impl Fn(T::Native) -> i64,
) {
    let (size, null, least) =
        (C::usize_as(axis.size()), C::usize_as(axis.size() - 1), C::usize_as(axis.least as usize));
    let digit = |value| C::usize_as(number(value) as usize).sub_wrapping(least);
    for (cell, &value) in cells.iter_mut().zip(column.values()) {
        *cell = cell.mul_wrapping(size).add_wrapping(digit(value));
    }
    null_rows(column.nulls(), |row| cells[row] = cells[row].sub_wrapping(digit(column.value(row))).add_wrapping(null));
}
