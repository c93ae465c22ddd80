//! Encodes keys and sends them to their partitions, combining runs of rows and frequent keys on the way.

use arrow::array::ArrayRef;

use super::cache::Cache;
use super::moments::Moments;
use super::parcel::{PARTITIONS, Parcels};
use super::runs::fold_runs;
use crate::error::Result;
use crate::key::{Encoder, KeySchema, Lane};

/// Groups with such keys cost as much to look up as to pass on.
const SHORT_KEY_WORDS: usize = 2;

pub struct Outlet<'a> {
    encoder: Encoder<'a>,
    chunk_rows: usize,
    /// One for each width of key.
    caches: Vec<Cache>,
    parcels: Parcels,
}

impl<'a> Outlet<'a> {
    pub fn new(schema: &'a KeySchema, chunk_rows: usize) -> Self {
        Self { encoder: Encoder::new(schema), chunk_rows, caches: Vec::new(), parcels: Parcels::new(PARTITIONS) }
    }

    pub fn add_rows(&mut self, keys: &[ArrayRef], values: &[f64]) -> Result<()> {
        let (Self { encoder, chunk_rows, caches, parcels }, batch_rows) = (self, values.len());
        encoder.encode(keys, &mut |lane| {
            let values = &lane.pick(values)[..];
            if let Some((words, runs)) = fold_runs(lane.words, lane.width, values) {
                return parcels.scatter(&Lane::new(lane.width, &words), &runs);
            }
            cache_for(caches, &lane, *chunk_rows, batch_rows).add(&lane, values, parcels);
        })
    }

    /// Adds groups that are likely to come again in this chunk.
    pub fn add_groups(&mut self, keys: &[ArrayRef], moments: &[Moments]) -> Result<()> {
        let Self { encoder, chunk_rows, caches, parcels } = self;
        encoder.encode(keys, &mut |lane| {
            if lane.width <= SHORT_KEY_WORDS {
                return parcels.scatter(&lane, &lane.pick(moments));
            }
            cache_for(caches, &lane, *chunk_rows, moments.len()).add(&lane, &lane.pick(moments), parcels);
        })
    }

    pub fn add_unchanged<P: bytemuck::Pod>(&mut self, keys: &[ArrayRef], payloads: &[P]) -> Result<()> {
        self.encoder.encode(keys, &mut |lane| self.parcels.scatter(&lane, &lane.pick(payloads)))
    }

    pub fn finish(mut self) -> Parcels {
        self.caches.into_iter().for_each(|cache| cache.flush(&mut self.parcels));
        self.parcels
    }
}

/// The cache for a lane of a batch that has this many rows.
fn cache_for<'a>(caches: &'a mut Vec<Cache>, lane: &Lane, chunk_rows: usize, batch_rows: usize) -> &'a mut Cache {
    match caches.iter().position(|cache| cache.width == lane.width) {
        Some(place) => &mut caches[place],
        None => caches.push_mut(Cache::new(lane.width, chunk_rows, lane.len() as f64 / batch_rows as f64)),
    }
}
