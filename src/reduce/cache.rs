//! Combines the rows of the keys that come first, which are all keys if they are few, and the frequent
//! ones if they are skewed. Other rows pass straight through.
//!
//! A key has one slot. If another key holds it, its rows pass through too, so nothing is ever probed.

use super::moments::{Addend, Moments};
use super::parcel::{Parcel, Parcels, Shape, partition_of};
use super::prefetch::prefetch;
use super::repeats_enough;
use super::table::{STEP, starts_with};
use crate::key::{Lane, hash, unrolled};

/// No more words of keys and moments than stay in a core's cache, nor more groups than a slot can number.
const MOST_WORDS: usize = 200_000;
const _: () = assert!(MOST_WORDS / (1 + Moments::WORDS) <= u16::MAX as usize);
/// Short keys are cheap to pass on, so only a small cache beats that.
const MOST_GROUPS_PER_WORD: usize = 16_000;
/// Each group must be able to expect this many rows.
const LEAST_ROWS_PER_GROUP: usize = 8;
const SLOTS_PER_GROUP: usize = 4;

pub struct Cache {
    pub width: usize,
    most_groups: usize,
    /// The number of a group, or zero. The first group is a blank, which absorbs the rows that miss.
    slots: Vec<u16>,
    keys: Vec<u64>,
    moments: Vec<Moments>,
    rows: usize,
    addends: usize,
    misses: usize,
    given_up: bool,
}

impl Cache {
    /// For keys of this width, which make up this share of a chunk's rows.
    pub fn new(width: usize, chunk_rows: usize, share: f64) -> Self {
        let groups = (chunk_rows / LEAST_ROWS_PER_GROUP)
            .min(MOST_WORDS / (width + Moments::WORDS))
            .min(MOST_GROUPS_PER_WORD * width);
        Self::holding(width, (groups as f64 * share) as usize)
    }

    fn holding(width: usize, most_groups: usize) -> Self {
        let slots = vec![0; (most_groups * SLOTS_PER_GROUP).next_power_of_two()];
        let (keys, moments) = (vec![0; width], vec![Moments::default()]);
        Self { width, most_groups, slots, keys, moments, rows: 0, addends: 0, misses: 0, given_up: most_groups == 0 }
    }

    fn groups(&self) -> usize {
        self.moments.len() - 1
    }

    fn is_full(&self) -> bool {
        self.groups() == self.most_groups
    }

    pub fn add<A: Addend>(&mut self, lane: &Lane, values: &[A], parcels: &mut Parcels) {
        if self.given_up {
            return parcels.scatter(lane, values);
        }
        let (was_full, earlier_misses) = (self.is_full(), self.misses);
        let passing = parcels.by_hash(Shape { width: self.width, extra: A::WORDS });
        for (keys, values) in lane.words.chunks(STEP * self.width).zip(values.chunks(STEP)) {
            unrolled(
                self.width,
                #[inline(always)]
                |width| self.add_step(width, keys, values, passing),
            );
        }
        self.addends += values.len();
        if !self.is_full() {
            self.rows += A::rows(values);
            self.given_up = !repeats_enough(self.rows, self.groups(), self.most_groups);
        } else if was_full && values.len() >= 2 * STEP {
            let hit_share = |misses: usize, rows: usize| 1.0 - misses as f64 / rows as f64;
            let (lately, overall) =
                (hit_share(self.misses - earlier_misses, values.len()), hit_share(self.misses, self.addends));
            // Longer keys cost more to pass on, so fewer hits make up for the detour.
            let least = (0.85 - 0.1 * self.width as f64).max(0.3);
            if lately < least && overall >= least {
                // The keys have moved on, as they do in a log.
                std::mem::replace(self, Self::holding(self.width, self.most_groups)).flush(parcels);
            } else {
                self.given_up = lately < least;
            }
        }
    }

    /// Hits and misses alternate at random, so they are told apart without a branch.
    #[inline(always)]
    fn add_step<A: Addend>(&mut self, width: usize, keys: &[u64], values: &[A], passing: &mut [Parcel]) {
        let (rows, mask, stored) = (values.len().min(STEP), self.slots.len() - 1, &self.keys[..]);
        let (slots, key_of) = (&self.slots[..=mask], |row: usize| &keys[row * width..(row + 1) * width]);
        let group_of = |hash: u64| usize::from(slots[hash as usize & mask]);
        let holds = |group: usize, key: &[u64]| starts_with(&stored[group * width..(group + 1) * width], key);
        let (mut missed, mut misses) = ([0u8; STEP], 0);
        let (mut hashes, mut groups) = ([0; STEP], [0; STEP]);
        for (row, place) in hashes[..rows].iter_mut().enumerate() {
            *place = hash(key_of(row));
            prefetch(slots.as_ptr().wrapping_add(*place as usize & mask));
        }
        for &hash in hashes[..rows].iter().filter(|_| width > 2) {
            prefetch(stored.as_ptr().wrapping_add(group_of(hash) * width));
            prefetch(stored.as_ptr().wrapping_add(group_of(hash) * width + width - 1));
        }
        let mut hits = [false; STEP];
        for (row, (place, hit)) in groups[..rows].iter_mut().zip(&mut hits).enumerate() {
            let group = group_of(hashes[row]);
            (*place, *hit) = (group as u32, holds(group, key_of(row)));
        }
        // In the loop above, the compiler would turn this into a branch.
        groups.iter_mut().zip(hits).for_each(|(group, hit)| *group *= u32::from(hit));
        for (row, &group) in groups[..rows].iter().enumerate() {
            (missed[misses % STEP], misses) = (row as u8, misses + usize::from(group == 0));
        }
        A::add_each(&mut self.moments, &groups[..rows], values);
        self.misses += misses;
        for row in missed[..misses].iter().map(|&row| usize::from(row)) {
            let (key, hash) = (key_of(row), hashes[row]);
            if self.is_full() || !self.admit(key, hash as usize & mask, values[row]) {
                passing[partition_of(hash)].push(key, bytemuck::cast_slice(&values[row..=row]));
            }
        }
    }

    /// Takes a row if its slot is free, or has just gone to its key.
    #[inline(always)]
    fn admit(&mut self, key: &[u64], slot: usize, value: impl Addend) -> bool {
        match usize::from(self.slots[slot]) {
            0 => {
                self.slots[slot] = self.moments.len() as u16;
                self.keys.extend_from_slice(key);
                let mut first = Moments::default();
                value.add_to(&mut first);
                self.moments.push(first);
            }
            group if starts_with(&self.keys[group * key.len()..], key) => value.add_to(&mut self.moments[group]),
            _ => return false,
        }
        true
    }

    pub fn flush(self, parcels: &mut Parcels) {
        parcels.scatter(&Lane::new(self.width, &self.keys[self.width..]), &self.moments[1..]);
    }
}
