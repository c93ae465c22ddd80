//! Turns one chunk's rows into parcels, first combining those that repeat a key where that pays.
//!
//! Every choice is made from the rows themselves, so that it is the same on any machine.

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take_arrays;
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::direct::{ByCode, ByOffset};
use super::moments::Moments;
use super::parcel::{PARTITIONS, Parcels};
use super::table::{Table, Tables, starts_with};
use crate::error::Result;
use crate::key::{Encoder, KeySchema, Lane, unrolled};

/// Groups that a chunk may gather on trial, and the most that fit in a core's cache.
const TRIAL_GROUPS: usize = 4096;
const CACHED_GROUPS: usize = 16_384;
/// Rows that are looked at to tell whether keys come in runs.
const RUN_SAMPLE: usize = 256;

pub struct Shuffle<'a> {
    encoder: Encoder<'a>,
    /// Roughly the rows of the chunk.
    rows: usize,
    by_code: ByCode,
    by_offset: ByOffset,
    local: Local,
    parcels: Parcels,
}

/// Holds the groups while they are few, or while a few of them have most of the rows.
#[derive(Default)]
struct Local {
    tables: Tables<Moments>,
    updates: usize,
    given_up: bool,
}

impl Local {
    /// The table for these keys, if combining still pays. One that has outgrown the cache starts afresh.
    fn table_for(&mut self, lane: &Lane, parcels: &mut Parcels) -> Option<&mut Table<Moments>> {
        let (groups, is_full) = (self.tables.len(), self.tables.len() + lane.len() / 4 > CACHED_GROUPS);
        // Long keys cost more to shuffle, so fewer repeats make up for the detour.
        let least_repeats = if !is_full {
            1.25
        } else if lane.width > 3 {
            2.0
        } else {
            3.0
        };
        self.given_up |= groups > TRIAL_GROUPS && (self.updates as f64) < least_repeats * groups as f64;
        if self.given_up {
            return None;
        } else if is_full {
            self.flush(parcels);
        }
        self.updates += lane.len();
        Some(self.tables.of_width(lane.width))
    }

    fn flush(&mut self, parcels: &mut Parcels) {
        std::mem::take(self).tables.0.iter().for_each(|table| parcels.scatter_table(table));
    }
}

impl<'a> Shuffle<'a> {
    pub fn new(schema: &'a KeySchema, rows: u64) -> Self {
        let (by_code, by_offset, local) = Default::default();
        Self {
            encoder: Encoder::new(schema),
            rows: rows as usize,
            by_code,
            by_offset,
            local,
            parcels: Parcels::new(PARTITIONS),
        }
    }

    /// Adds rows; NaN stands for an unusable value.
    pub fn add_values(&mut self, keys: &[ArrayRef], values: &[f64]) -> Result<()> {
        let Self { encoder, rows, by_code, by_offset, local, parcels } = self;
        if let [key] = keys
            && let Some(coded) = key.as_any_dictionary_opt().filter(|coded| coded.values().len() <= *rows)
        {
            if by_code.has_other_dictionary(coded.values()) {
                by_code.flush(encoder, parcels)?;
            }
            return by_code.add(coded.values(), coded.keys(), values);
        }
        encoder.encode(keys, &mut |lane| {
            let values = &lane.pick(values)[..];
            if has_runs(&lane) {
                let (words, runs) = dispatch!(Level::new(), simd => fold_runs(simd, &lane, values));
                let lane = Lane::new(lane.width, &words);
                match local.table_for(&lane, parcels) {
                    Some(table) => table.update(lane.words, 0, |run, _, total| total.merge(runs[run])),
                    None => parcels.scatter(&lane, &runs),
                }
            } else if lane.width > 1 || !by_offset.try_add(lane.words, values, *rows) {
                match local.table_for(&lane, parcels) {
                    Some(table) => table.update(
                        lane.words,
                        0,
                        #[inline(always)]
                        |row, _, moments| moments.observe(values[row]),
                    ),
                    None => parcels.scatter(&lane, values),
                }
            }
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
        self.by_code.flush(&mut self.encoder, &mut self.parcels)?;
        self.by_offset.flush(&mut self.parcels);
        self.local.flush(&mut self.parcels);
        Ok(self.parcels)
    }
}

fn has_runs(lane: &Lane) -> bool {
    let keys = || lane.words.chunks_exact(lane.width).take(RUN_SAMPLE);
    let changes = keys().zip(keys().skip(1)).filter(|(a, b)| !starts_with(a, b)).count();
    lane.len() >= RUN_SAMPLE && changes * 8 <= RUN_SAMPLE
}

/// The key and the moments of each run of equal keys. Long runs come in several parts.
#[simd]
fn fold_runs<S: Simd>(simd: S, lane: &Lane, values: &[f64]) -> (Vec<u64>, Vec<Moments>) {
    let (mut words, mut runs) = (Vec::with_capacity(lane.words.len() / 8), Vec::with_capacity(values.len() / 8));
    unrolled(
        lane.width,
        #[inline(always)]
        |width| {
            let mut start = 0;
            while start < values.len() {
                let (key, rest) = lane.words[start * width..].split_at(width);
                let length = 1 + match rest.first_chunk::<{ Moments::FEW }>() {
                    // Comparing them all takes no branch that could be mispredicted.
                    Some(next) if width == 1 => next
                        .iter()
                        .enumerate()
                        .fold(0u32, |equal, (row, &next)| equal | u32::from(next == key[0]) << row)
                        .trailing_ones() as usize,
                    _ => rest.chunks_exact(width).take(Moments::FEW).take_while(|next| starts_with(next, key)).count(),
                }
                .min(Moments::FEW - 1);
                words.extend_from_slice(key);
                runs.push(Moments::of_few(simd, &values[start..], length));
                start += length;
            }
        },
    );
    (words, runs)
}
