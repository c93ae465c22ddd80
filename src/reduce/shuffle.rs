//! Turns one chunk's rows into parcels, first combining those that repeat a key where that pays.
//!
//! Every choice is made from the rows themselves, so that it is the same on any machine.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take_arrays;

use super::cache::Cache;
use super::grid::Grid;
use super::parcel::{PARTITIONS, Parcels};
use super::runs::fold_runs;
use crate::error::Result;
use crate::key::{Encoder, KeySchema, Lane};

pub struct Shuffle<'a> {
    encoder: Encoder<'a>,
    /// Roughly the rows of the chunk.
    rows: usize,
    grid: Grid,
    /// One for each width of key.
    caches: Vec<Cache>,
    parcels: Parcels,
}

impl<'a> Shuffle<'a> {
    pub fn new(schema: &'a KeySchema, rows: u64) -> Self {
        let (encoder, rows) = (Encoder::new(schema), rows as usize);
        Self { encoder, rows, grid: Grid::new(rows), caches: Vec::new(), parcels: Parcels::new(PARTITIONS) }
    }

    /// Adds rows; NaN stands for an unusable value.
    pub fn add_values(&mut self, keys: &[ArrayRef], values: &[f64]) -> Result<()> {
        let Self { encoder, rows, grid, caches, parcels } = self;
        if values.is_empty() || grid.try_add(keys, values, encoder, parcels)? {
            return Ok(());
        }
        let batch_rows = values.len();
        encoder.encode(keys, &mut |lane| {
            let values = &lane.pick(values)[..];
            if let Some((words, runs)) = fold_runs(lane.words, lane.width, values) {
                return parcels.scatter(&Lane::new(lane.width, &words), &runs);
            }
            let place = caches.iter().position(|cache| cache.width == lane.width).unwrap_or_else(|| {
                caches.push(Cache::new(lane.width, *rows, lane.len() as f64 / batch_rows as f64));
                caches.len() - 1
            });
            caches[place].add(&lane, values, parcels);
        })
    }

    /// Sends payloads to their keys' partitions as they are, keeping their order.
    pub fn add_unchanged<P: bytemuck::Pod>(&mut self, keys: &[ArrayRef], payloads: &[P]) -> Result<()> {
        self.encoder.encode(keys, &mut |lane| self.parcels.scatter(&lane, &lane.pick(payloads)))
    }

    /// Like `add_unchanged`, but only for the rows that are `wanted`, if not all are.
    pub fn add_some<P: bytemuck::Pod>(
        &mut self,
        keys: &[ArrayRef],
        payloads: &[P],
        wanted: Option<NullBuffer>,
    ) -> Result<()> {
        let Some(wanted) = wanted else { return self.add_unchanged(keys, payloads) };
        let rows: UInt32Array = wanted.valid_indices().map(|row| row as u32).collect();
        self.add_unchanged(
            &take_arrays(keys, &rows, None)?,
            &wanted.valid_indices().map(|row| payloads[row]).collect::<Vec<_>>(),
        )
    }

    pub fn finish(mut self) -> Result<Parcels> {
        self.grid.flush(&mut self.encoder, &mut self.parcels)?;
        self.caches.into_iter().for_each(|cache| cache.flush(&mut self.parcels));
        Ok(self.parcels)
    }
}
