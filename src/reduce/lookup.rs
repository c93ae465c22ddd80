//! A map from keys to a few numbers each, for finding each row's group.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use bytemuck::Pod;
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::parcel::{PARTITIONS, Parcels, by_partition, partition_of};
use super::table::{STEP, Table, Tables};
use crate::error::Result;
use crate::key::{Encoder, hash, unrolled};

/// The tables of each partition that it covers.
pub struct Lookup<'a, P: Clone>(pub(super) Vec<Option<Cow<'a, Tables<P>>>>);

impl<P: Pod + Send + Sync> Lookup<'_, P> {
    /// An empty one, which ignores the keys of other partitions.
    pub fn covering(partitions: Range<usize>) -> Self {
        Self((0..PARTITIONS).map(|partition| partitions.contains(&partition).then(Cow::default)).collect())
    }

    pub fn covered(&self) -> Range<usize> {
        let start = self.0.iter().position(Option::is_some).unwrap_or(0);
        start..start + self.0.iter().flatten().count()
    }

    /// Drops its last partitions until it takes at most this many bytes, or has only one. Returns the bytes left.
    pub fn narrow_to(&mut self, budget: usize) -> usize {
        let mut bytes = 0;
        for (count, partition) in self.0.iter_mut().filter(|tables| tables.is_some()).enumerate() {
            bytes += partition.as_ref().map_or(0, |tables| tables.bytes());
            partition.take_if(|_| count > 0 && bytes > budget);
        }
        self.0.iter().flatten().map(|tables| tables.bytes()).sum()
    }

    /// Takes in parcels whose payloads are `P`.
    pub fn insert(&mut self, wave: Vec<Parcels>) {
        self.0.par_iter_mut().zip(by_partition(wave, PARTITIONS)).for_each(|(tables, arrivals)| {
            let Some(tables) = tables.as_mut().map(Cow::to_mut) else { return };
            for (shape, records) in arrivals {
                let store = |words: &[u64], payload: &mut P| *payload = bytemuck::cast_slice(words)[0];
                tables.of_width(shape.width).update(&records, Table::<P>::PAYLOAD, store);
            }
        });
    }

    pub fn len(&self) -> usize {
        self.0.iter().flatten().map(|tables| tables.len()).sum()
    }

    /// Calls `found`, in no set order, with each row whose key falls in a covered partition, and its payload if it has one.
    #[inline]
    pub fn find(
        &self,
        encoder: &mut Encoder,
        keys: &[ArrayRef],
        mut found: impl FnMut(usize, Option<P>),
    ) -> Result<()> {
        if let [key] = keys
            && let Some(coded) =
                key.as_any_dictionary_opt().filter(|coded| coded.values().len() < key.len() && key.null_count() == 0)
        {
            let mut by_code = vec![None; coded.values().len()];
            self.find_each(encoder, std::slice::from_ref(coded.values()), |code, payload| {
                by_code[code] = Some(payload)
            })?;
            let codes = coded.normalized_keys().into_iter().enumerate();
            codes.for_each(|(row, code)| by_code[code].into_iter().for_each(|payload| found(row, payload)));
            return Ok(());
        }
        self.find_each(encoder, keys, found)
    }

    #[inline]
    fn find_each(
        &self,
        encoder: &mut Encoder,
        keys: &[ArrayRef],
        mut found: impl FnMut(usize, Option<P>),
    ) -> Result<()> {
        encoder.encode(keys, &mut |lane| {
            let empty = Table::new(lane.width);
            let table = |partition: usize| {
                self.0[partition].as_ref().and_then(|tables| tables.get(lane.width)).unwrap_or(&empty)
            };
            let tables: [&Table<P>; PARTITIONS] = std::array::from_fn(table);
            unrolled(
                lane.width,
                #[inline(always)]
                |width| {
                    for (step, words) in lane.words.chunks(STEP * width).enumerate() {
                        let mut hashes = [0; STEP];
                        for (key, place) in words.chunks_exact(width).zip(&mut hashes) {
                            *place = hash(key);
                            tables[partition_of(*place)].prefetch_window(*place);
                        }
                        let mut guesses = [0; STEP];
                        dispatch!(Level::new(), simd => {
                            for (&hash, guess) in hashes[..words.len() / width].iter().zip(&mut guesses) {
                                *guess = tables[partition_of(hash)].guess(simd, hash);
                                tables[partition_of(hash)].prefetch_record(width, *guess);
                            }
                        });
                        for (index, (key, hash)) in words.chunks_exact(width).zip(hashes).enumerate() {
                            let payload = tables[partition_of(hash)].find(key, hash, guesses[index]);
                            if payload.is_some() || self.0[partition_of(hash)].is_some() {
                                found(lane.row(step * STEP + index), payload);
                            }
                        }
                    }
                },
            );
        })
    }
}
