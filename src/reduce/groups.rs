//! Every group's moments, in partitions that move to disk when memory runs out.
//!
//! A partition has one owner at a time, which folds its parcels in input order. A spilled partition
//! logs its parcels instead and folds them at the end, in the same order, to the same bits.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use super::lookup::Lookup;
use super::moments::{Moments, Stats};
use super::parcel::{Parcels, Shape, by_partition};
use super::prefetch::prefetch;
use super::table::{Table, Tables};
use super::waves::ROOM_BYTES;
use crate::error::{Error, Result};
use crate::key::KeySchema;
use crate::storage::{Extent, Scratch};

/// So much of the next buffer is fetched ahead, since prefetching within a buffer cannot reach its start.
const HEAD_WORDS: usize = 512;
const PAYLOAD: usize = Table::<Moments>::PAYLOAD;
/// With less memory for each, passes over the rows would multiply for next to no saving.
pub const LEAST_SWEEP_BYTES: usize = 16 << 20;

enum Partition {
    Resident(Tables<Moments>),
    Spilled(Vec<(Shape, Extent)>),
}

fn fold(tables: &mut Tables<Moments>, shape: Shape, records: &[u64]) {
    let table = tables.of_width(shape.width);
    if shape.extra == 1 { table.add::<f64>(records) } else { table.add::<Moments>(records) }
}

/// Groups that are still taking rows.
pub struct Folder {
    groups: Groups,
    budget: usize,
}

impl Folder {
    pub fn new(keys: KeySchema, partitions: usize, budget: usize) -> Self {
        let partitions = (0..partitions).map(|_| Partition::Resident(Tables::default())).collect();
        Self { groups: Groups { keys, partitions, scratch: Scratch::default(), sorted: false }, budget }
    }

    pub fn resident_bytes(&self) -> usize {
        self.groups.resident_bytes()
    }

    /// Returns the bytes of groups in memory.
    pub fn fold(&mut self, wave: Vec<Parcels>) -> Result<usize> {
        // Long keys make chunks outgrow the room that their threads were given.
        let largest = wave.iter().map(Parcels::bytes).max().unwrap_or(0);
        let excess = rayon::current_num_threads() * largest.saturating_sub(ROOM_BYTES * 3 / 2);
        let resident = AtomicUsize::new(self.resident_bytes() + excess);
        let Groups { partitions, scratch, .. } = &mut self.groups;
        let arrivals = by_partition(wave, partitions.len());
        partitions.par_iter_mut().zip(arrivals).with_max_len(1).try_for_each(|(partition, arrivals)| {
            let tables = match partition {
                Partition::Resident(tables) => tables,
                Partition::Spilled(log) => {
                    return arrivals
                        .iter()
                        .try_for_each(|(shape, words)| scratch.put(words).map(|at| log.push((*shape, at))));
                }
            };
            let before = tables.bytes();
            tables.warm_up(arrivals.iter().map(|(shape, words)| words.len() / (shape.width + shape.extra)).sum());
            let mut arrivals = arrivals.into_iter().peekable();
            while let Some((shape, records)) = arrivals.next() {
                let next = arrivals.peek().map_or(&[][..], |(_, next)| next);
                next.iter().take(HEAD_WORDS).step_by(8).for_each(|word| prefetch(word));
                fold(tables, shape, &records);
            }
            let after = tables.bytes();
            if after > before && resident.fetch_add(after - before, Relaxed) + after - before > self.budget {
                resident.fetch_sub(after, Relaxed);
                *partition = spill(tables, scratch)?;
            }
            Ok(())
        })?;
        Ok(self.resident_bytes())
    }

    pub fn finish(self) -> Result<Groups> {
        let mut groups = self.groups;
        let spilled = (0..groups.partitions())
            .into_par_iter()
            .filter(|&index| matches!(groups.partitions[index], Partition::Spilled(_)));
        let folded = spilled.map(|index| Ok((index, spill(&*groups.tables(index)?, &groups.scratch)?)));
        for (index, partition) in folded.collect::<Result<Vec<_>>>()? {
            groups.partitions[index] = partition;
        }
        Ok(groups)
    }
}

fn spill(tables: &Tables<Moments>, scratch: &Scratch) -> Result<Partition> {
    let pages = tables.pages().map(|(width, words)| Ok((Shape { width, extra: PAYLOAD }, scratch.put(words)?)));
    pages.collect::<Result<_>>().map(Partition::Spilled)
}

/// Finished groups.
pub struct Groups {
    pub keys: KeySchema,
    partitions: Vec<Partition>,
    scratch: Scratch,
    /// Whether the partitions are ascending ranges of keys, rather than of hashes.
    pub(super) sorted: bool,
}

/// Some groups of one key width, in memory or on disk.
#[derive(Clone, Copy)]
pub struct Page<'a> {
    width: usize,
    place: Place<'a>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Memory(&'a [u64]),
    Disk(&'a Scratch, Extent),
}

/// The content of a [`Page`].
pub struct Records<'a> {
    width: usize,
    words: Cow<'a, [u64]>,
}

impl<'a> Page<'a> {
    pub fn words(&self) -> usize {
        match self.place {
            Place::Memory(words) => words.len(),
            Place::Disk(_, extent) => extent.words,
        }
    }

    pub fn len(&self) -> usize {
        self.words() / (self.width + PAYLOAD)
    }

    pub fn load(&self) -> Result<Records<'a>> {
        let words = match self.place {
            Place::Memory(words) => words.into(),
            Place::Disk(scratch, extent) => scratch.get(extent)?.into(),
        };
        Ok(Records { width: self.width, words })
    }
}

impl Records<'_> {
    pub(super) fn raw(&self) -> impl ExactSizeIterator<Item = (Shape, &[u64])> {
        self.words
            .chunks_exact(self.width + PAYLOAD)
            .map(|record| (Shape { width: self.width, extra: PAYLOAD }, record))
    }
}

impl Groups {
    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    pub fn len(&self) -> usize {
        self.all_pages().map(|page| page.len()).sum()
    }

    pub fn resident_bytes(&self) -> usize {
        self.partitions
            .iter()
            .map(|partition| if let Partition::Resident(tables) = partition { tables.bytes() } else { 0 })
            .sum()
    }

    pub fn has_spilled(&self) -> bool {
        self.partitions.iter().any(|partition| matches!(partition, Partition::Spilled(_)))
    }

    pub fn pages(&self, partition: usize) -> Vec<Page<'_>> {
        match &self.partitions[partition] {
            Partition::Resident(tables) => {
                tables.pages().map(|(width, words)| Page { width, place: Place::Memory(words) }).collect()
            }
            Partition::Spilled(log) => log
                .iter()
                .map(|&(shape, at)| Page { width: shape.width, place: Place::Disk(&self.scratch, at) })
                .collect(),
        }
    }

    pub fn all_pages(&self) -> impl Iterator<Item = Page<'_>> {
        (0..self.partitions()).flat_map(|partition| self.pages(partition))
    }

    /// Calls `visit` with each group's key and statistics. This is where an overflow of the sums comes to light.
    #[inline]
    pub fn visit<'a>(&self, records: &'a Records, mut visit: impl FnMut(&'a [u64], Stats)) -> Result<()> {
        for (shape, record) in records.raw() {
            let (key, moments) = record.split_at(shape.width);
            let stats = bytemuck::cast_slice::<_, Moments>(moments)[0].stats();
            // Pages are too short for the processor to pick up their streams in time.
            prefetch(record.as_ptr().wrapping_add(256));
            if !(stats.mean.is_finite() && stats.m2.is_finite()) {
                let group = self.keys.describe(&self.keys.decode(&[key])?, 0);
                return Err(Error::Data(format!(
                    "the squared values of group {group} overflow; rescale them, or use --transform log"
                )));
            }
            visit(key, stats);
        }
        Ok(())
    }

    /// Some partitions, brought into memory so that keys can be looked up.
    pub fn lookup(&self, partitions: Range<usize>) -> Result<Lookup<'_, Moments>> {
        let tables = (0..self.partitions())
            .into_par_iter()
            .map(|index| partitions.contains(&index).then(|| self.tables(index)).transpose());
        tables.collect::<Result<_>>().map(Lookup)
    }

    /// Ranges of partitions that cover all, each fitting in `budget` bytes. It may move groups to disk to make room.
    pub fn sweeps(&mut self, budget: usize) -> Result<Vec<Range<usize>>> {
        let mut count = 1;
        if self.has_spilled() {
            self.shrink_to(0)?;
            // The index and the slack of a table add up to half of its records.
            count = (self.all_pages().map(|page| page.words()).sum::<usize>() * 12)
                .div_ceil(budget.max(LEAST_SWEEP_BYTES))
                .clamp(1, self.partitions());
        }
        Ok((0..count).map(|sweep| sweep * self.partitions() / count..(sweep + 1) * self.partitions() / count).collect())
    }

    fn tables(&self, partition: usize) -> Result<Cow<'_, Tables<Moments>>> {
        let log = match &self.partitions[partition] {
            Partition::Resident(tables) => return Ok(Cow::Borrowed(tables)),
            Partition::Spilled(log) => log,
        };
        let mut tables = Tables::default();
        for &(shape, extent) in log {
            fold(&mut tables, shape, &self.scratch.get(extent)?);
        }
        Ok(Cow::Owned(tables))
    }

    /// Moves partitions to disk until at most `bytes` remain in memory.
    pub fn shrink_to(&mut self, bytes: usize) -> Result<()> {
        let mut resident = self.resident_bytes();
        for partition in &mut self.partitions {
            if let (Partition::Resident(tables), true) = (&*partition, resident > bytes) {
                resident -= tables.bytes();
                *partition = spill(tables, &self.scratch)?;
            }
        }
        Ok(())
    }
}
