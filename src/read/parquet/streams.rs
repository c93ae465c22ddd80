//! The BYTE_STREAM_SPLIT encoding, which DuckDB's second format version gives to floats: the first byte of every
//! value, then the second, and so on. The stock reader takes over a third of a run with few groups to join them.

use std::ops::{BitOrAssign, Shl};

use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use fearless_simd::{Level, dispatch};
use parquet::errors::Result;

use super::{cut_short, damaged};

/// One for each byte of a value, all of one length.
pub struct Streams(Vec<Bytes>);

impl Streams {
    /// The bytes in a value, if it can join them.
    pub fn width_for(stored: &DataType) -> Option<usize> {
        stored.primitive_width().filter(|width| matches!(width, 4 | 8))
    }

    pub fn new(mut bytes: Bytes, width: usize) -> Result<Self> {
        let count = bytes.len() / width;
        let streams = Self((0..width).map(|_| bytes.split_to(count)).collect());
        if bytes.is_empty() { Ok(streams) } else { Err(damaged("a page ends within a value")) }
    }

    pub fn is_empty(&self) -> bool {
        self.0[0].is_empty()
    }

    /// Takes this many values from the front.
    pub fn split_to(&mut self, count: usize) -> Result<Self> {
        if count > self.0[0].len() {
            return Err(cut_short());
        }
        Ok(Self(self.0.iter_mut().map(|stream| stream.split_to(count)).collect()))
    }

    /// The values in the PLAIN encoding.
    pub fn joined(&self) -> Bytes {
        let values: Buffer = match self.0.len() {
            4 => dispatch!(Level::new(), _ => join::<u32>(&self.0)).into(),
            _ => dispatch!(Level::new(), _ => join::<u64>(&self.0)).into(),
        };
        values.into()
    }
}

/// Four streams at a time, which the compiler vectorises.
#[inline(always)]
fn join<T: Copy + From<u32> + Shl<usize, Output = T> + BitOrAssign>(streams: &[Bytes]) -> Vec<T> {
    let mut values = vec![T::from(0); streams[0].len()];
    for (half, [a, b, c, d]) in streams.as_chunks().0.iter().enumerate() {
        for ((((value, &a), &b), &c), &d) in values.iter_mut().zip(&a[..]).zip(&b[..]).zip(&c[..]).zip(&d[..]) {
            *value |= T::from(u32::from_le_bytes([a, b, c, d])) << (32 * half);
        }
    }
    values
}
