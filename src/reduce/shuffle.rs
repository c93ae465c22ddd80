//! Turns one chunk's rows into parcels, first combining those that repeat a key where that pays.
//!
//! Every choice is made from the rows themselves, so that it is the same on any machine.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take_arrays;

use super::outlet::Outlet;
use super::parcel::Parcels;
use super::planner::Planner;
use crate::error::Result;
use crate::key::KeySchema;

pub struct Shuffle<'a> {
    planner: Planner<'a>,
    outlet: Outlet<'a>,
}

impl<'a> Shuffle<'a> {
    /// For a chunk of roughly this many rows.
    pub fn new(schema: &'a KeySchema, rows: u64) -> Self {
        Self { planner: Planner::new(schema, rows as usize), outlet: Outlet::new(schema, rows as usize) }
    }

    /// Adds rows; NaN stands for an unusable value.
    pub fn add_values(&mut self, keys: &[ArrayRef], values: &[f64]) -> Result<()> {
        if values.is_empty() { Ok(()) } else { self.planner.add(keys, values, &mut self.outlet) }
    }

    /// Sends payloads to their keys' partitions as they are, keeping their order.
    pub fn add_unchanged<P: bytemuck::Pod>(&mut self, keys: &[ArrayRef], payloads: &[P]) -> Result<()> {
        self.outlet.add_unchanged(keys, payloads)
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
        self.planner.flush(&mut self.outlet).map(|()| self.outlet.finish())
    }
}
