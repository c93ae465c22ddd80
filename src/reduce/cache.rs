//! Combines the rows of the keys that come first, which are all keys if they are few, and the frequent
//! ones if they are skewed. Other rows pass straight through.
//!
//! A key has one slot. If another key holds it, its rows pass through too, so nothing is ever probed.

use std::hint::select_unpredictable;

use super::moments::Moments;
use super::parcel::{Parcels, Shape};
use super::repeats_enough;
use super::table::{prefetch, starts_with};
use crate::key::{Lane, hash, unrolled};

/// As many as a slot can number, and no more words of keys and moments than stay in cache.
const MOST_GROUPS: usize = u16::MAX as usize;
const MOST_WORDS: usize = 200_000;
/// Each group must be able to expect this many rows.
const LEAST_ROWS_PER_GROUP: usize = 8;
const SLOTS_PER_GROUP: usize = 4;
/// Rows that go through each pass together.
const STEP: usize = 256;

pub struct Cache {
    pub width: usize,
    most_groups: usize,
    /// The number of a group, or zero. The first group is a blank, which absorbs the rows that miss.
    slots: Vec<u16>,
    keys: Vec<u64>,
    moments: Vec<Moments>,
    rows: usize,
    hits: usize,
    given_up: bool,
}

impl Cache {
    /// For keys of this width, which make up this share of a chunk's rows.
    pub fn new(width: usize, chunk_rows: usize, share: f64) -> Self {
        let groups = (chunk_rows / LEAST_ROWS_PER_GROUP).min(MOST_WORDS / (width + Moments::WORDS)) as f64 * share;
        Self::holding(width, (groups as usize).min(MOST_GROUPS))
    }

    fn holding(width: usize, most_groups: usize) -> Self {
        let slots = vec![0; (most_groups * SLOTS_PER_GROUP).next_power_of_two()];
        let (keys, moments) = (vec![0; width], vec![Moments::default()]);
        Self { width, most_groups, slots, keys, moments, rows: 0, hits: 0, given_up: most_groups == 0 }
    }

    fn groups(&self) -> usize {
        self.moments.len() - 1
    }

    pub fn add(&mut self, lane: &Lane, values: &[f64], parcels: &mut Parcels) {
        if self.given_up {
            return parcels.scatter(lane, values);
        }
        let (was_full, earlier_hits) = (self.groups() == self.most_groups, self.hits);
        for (keys, values) in lane.words.chunks(STEP * self.width).zip(values.chunks(STEP)) {
            unrolled(
                self.width,
                #[inline(always)]
                |width| self.add_step(width, keys, values, parcels),
            );
        }
        self.rows += values.len();
        let (share, overall) =
            ((self.hits - earlier_hits) as f64 / values.len() as f64, self.hits as f64 / self.rows as f64);
        // A full cache pays while it takes this share of the rows. Longer keys cost more to pass on.
        let least_share = (0.85 - 0.1 * self.width as f64).max(0.3);
        if !was_full {
            self.given_up =
                self.groups() < self.most_groups && !repeats_enough(self.rows, self.groups(), self.most_groups);
        } else if values.len() >= STEP && overall > least_share && share < overall / 2.0 {
            // The keys have moved on, as they do in a log.
            std::mem::replace(self, Self::holding(self.width, self.most_groups)).flush(parcels);
        } else {
            self.given_up = values.len() >= STEP && share < least_share;
        }
    }

    /// Hits and misses are told apart without a branch, since they alternate at random.
    #[inline(always)]
    fn add_step(&mut self, width: usize, keys: &[u64], values: &[f64], parcels: &mut Parcels) {
        let (rows, mask, key) =
            (values.len().min(STEP), self.slots.len() - 1, |row: usize| &keys[row * width..(row + 1) * width]);
        let (mut hashes, mut groups) = ([0; STEP], [0; STEP]);
        for (row, place) in hashes[..rows].iter_mut().enumerate() {
            *place = hash(key(row));
            prefetch(self.slots.as_ptr().wrapping_add(*place as usize & mask));
        }
        let group_of = |row: usize| usize::from(self.slots[hashes[row] as usize & mask]);
        for key in (0..rows).filter(|_| width > 2).map(|row| self.keys.as_ptr().wrapping_add(group_of(row) * width)) {
            prefetch(key);
            prefetch(key.wrapping_add(width - 1));
        }
        let (mut missed, mut misses) = ([0u8; STEP], 0);
        for row in 0..rows {
            let group = group_of(row);
            let is_equal = starts_with(&self.keys[group * width..(group + 1) * width], key(row));
            (groups[row], missed[misses % STEP]) = (select_unpredictable(is_equal, group as u32, 0), row as u8);
            misses += usize::from(groups[row] == 0);
        }
        Moments::observe_each(&mut self.moments, &groups[..rows], values);
        self.hits += rows - misses;

        let (missed, passing) = (&missed[..misses], parcels.by_hash(Shape { width, extra: 1 }));
        let is_filling = self.groups() < self.most_groups;
        for row in missed.iter().map(|&row| usize::from(row)) {
            let (key, hash) = (key(row), hashes[row]);
            if is_filling && self.admit(key, hash as usize & mask, values[row]) {
                continue;
            }
            passing[super::partition_of(hash)].push(key, &[values[row].to_bits()]);
        }
    }

    /// Takes a row if its slot is free, or has just gone to its key.
    #[inline(always)]
    fn admit(&mut self, key: &[u64], slot: usize, value: f64) -> bool {
        match usize::from(self.slots[slot]) {
            0 if self.groups() < self.most_groups => {
                self.slots[slot] = self.moments.len() as u16;
                self.keys.extend_from_slice(key);
                self.moments.push(Moments::of(&[value]));
            }
            group @ 1.. if starts_with(&self.keys[group * key.len()..], key) => self.moments[group].observe(value),
            _ => return false,
        }
        true
    }

    pub fn flush(self, parcels: &mut Parcels) {
        parcels.scatter(&Lane::new(self.width, &self.keys[self.width..]), &self.moments[1..]);
    }
}
