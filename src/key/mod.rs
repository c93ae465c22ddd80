//! Keys of any type as fixed-width runs of 64-bit words, which are quick to hash, compare and move.
//!
//! Keys of integers, dates and floats, and lone UUIDs, are packed by `words`. Every other key is its columns'
//! cells, each behind its length, padded with zeros to one of a few widths. Equal keys get equal words whatever
//! the file's integer width or string layout. Keys of one width form a [`Lane`].

mod cells;
mod decode;
mod encode;
mod text;
mod words;

use arrow::array::{Array, ArrayRef, make_array};
use arrow::datatypes::{DataType, FieldRef};

pub use self::cells::{range_of, to_words};
pub use self::decode::from_words;
pub use self::encode::{Encoder, Lane};
pub use self::text::to_text;
use crate::error::Result;

/// The first byte of a cell: null, the length plus one, or this, followed by a 32-bit length.
const NULL_TAG: u8 = 0;
const LONG_TAG: u8 = 255;

/// The key columns of a run.
#[derive(Clone, Debug)]
pub struct KeySchema {
    pub fields: Vec<FieldRef>,
}

impl KeySchema {
    pub fn new(fields: &[FieldRef]) -> Self {
        Self { fields: fields.to_vec() }
    }

    /// Whether every column is a number, or like one.
    pub fn is_all_words(&self) -> bool {
        let is_word = |field: &FieldRef| matches!(Storage::of(field.data_type()), Storage::Integer(_) | Storage::Float);
        self.fields.len() <= words::MOST_COLUMNS && self.fields.iter().all(is_word)
    }

    fn is_double_word(&self) -> bool {
        matches!(&self.fields[..], [only] if matches!(Storage::of(only.data_type()), Storage::Fixed(16)))
    }

    /// One key as people read it: `store=7, item=null`.
    pub fn describe(&self, columns: &[ArrayRef], row: usize) -> String {
        let cell = |(field, column): (&FieldRef, &ArrayRef)| {
            let text = to_text(&column.slice(row, 1), field).ok().filter(|text| text.is_valid(0));
            let shown = text.map_or("null".into(), |text| text.value(0).escape_debug().take(80).collect::<String>());
            format!("{}={shown}", field.name())
        };
        self.fields.iter().zip(columns).map(cell).collect::<Vec<_>>().join(", ")
    }
}

/// How a type's values become cells.
enum Storage {
    /// The same bits as this integer type, which widens to `Int64`.
    Integer(DataType),
    Float,
    Fixed(i32),
    Bytes,
}

impl Storage {
    fn of(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Null | Boolean | Int8 | Int16 | UInt8 | UInt16 | UInt32 => Self::Integer(data_type.clone()),
            Float16 | Float32 | Float64 => Self::Float,
            FixedSizeBinary(width) => Self::Fixed(*width),
            _ => match data_type.primitive_width() {
                Some(4) => Self::Integer(Int32),
                Some(8) => Self::Integer(Int64),
                Some(width) => Self::Fixed(width as i32),
                None => Self::Bytes,
            },
        }
    }
}

/// The same bits under another type of the same width.
fn reinterpret(array: &dyn Array, data_type: DataType) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(data_type).align_buffers(true).build()?))
}

/// Mixes a key's words. It is fixed, since it orders the groups and picks those that the prior learns from.
#[inline(always)]
pub fn hash(key: &[u64]) -> u64 {
    const SALT: u64 = 0x243f_6a88_85a3_08d3;
    const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
    const FINAL_FACTOR: u64 = 0xd6e8_feb8_6659_fd93;
    let fold = |value: u64, factor: u64| {
        let product = u128::from(value) * u128::from(factor);
        (product >> 64) as u64 ^ product as u64
    };
    // Two words go into each product, and the products do not wait for each other.
    let (pairs, odd) = key.as_chunks::<2>();
    let mix =
        |(sum, salt): (u64, u64), [a, b]: [u64; 2]| (sum ^ fold(a ^ salt, b ^ FACTOR), salt.wrapping_add(FINAL_FACTOR));
    let (mixed, _) = odd.iter().map(|&word| [word, 0]).fold(pairs.iter().copied().fold((0, SALT), mix), mix);
    fold(mixed, FINAL_FACTOR)
}

/// A number in [0, 1) that looks random, for made-up data and repeatable choices.
pub fn uniform(seed: u64, stream: u64) -> f64 {
    (hash(&[seed, stream]) >> 11) as f64 / (1u64 << 53) as f64
}

/// Likewise, but bell-shaped around zero with unit variance.
pub fn bell(seed: u64) -> f64 {
    2.0 * (uniform(seed, 1) + uniform(seed, 2) + uniform(seed, 3) - 1.5)
}

/// Calls `work` with the width as a constant where it is small, so that loops over words unroll.
#[inline(always)]
pub fn unrolled<T>(width: usize, work: impl FnOnce(usize) -> T) -> T {
    match width {
        1 => work(1),
        2 => work(2),
        3 => work(3),
        4 => work(4),
        5 => work(5),
        _ => work(width),
    }
}
