//! The hash table from keys to a few numbers each.
//!
//! Records (key, then payload) lie in pages, in the order in which their keys first came, and never
//! move. A sparse index of 32-bit slots points at them, so growing the table copies only the index.

use std::marker::PhantomData;

use bytemuck::Pod;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u32x8};
use fearless_simd_macros::simd;

use super::moments::{Addend, Moments};
use super::prefetch::prefetch;
use crate::key::{hash, unrolled};

/// Keys whose slots, and then records, are fetched together.
pub const STEP: usize = 128;
/// With half the slots free, over 99% of keys are within this many slots of their own.
const WINDOW: usize = 8;
/// A table of up to this many short records is in a core's cache.
const NEAR_RECORDS: usize = 16_000;
/// Up to this many slots, a table grows fourfold, to be rebuilt less often.
const FEW_SLOTS: usize = 2048;

#[derive(Clone)]
pub struct Table<P> {
    pub width: usize,
    len: usize,
    /// Zero if free. Otherwise the record's number plus one, below the bits of the hash that
    /// did not choose the slot, which reject most other keys without a visit to their records.
    slots: Vec<u32>,
    pub pages: Vec<Vec<u64>>,
    payload: PhantomData<P>,
}

/// Records in a page, as a power of two. A page of moments stays within 64 KB, since mimalloc rounds larger blocks up
/// to a multiple of that.
#[inline(always)]
fn page_bits(width: usize) -> u32 {
    12u32.saturating_sub((width + Moments::WORDS - 1).ilog2())
}

impl<P: Pod> Table<P> {
    pub const PAYLOAD: usize = size_of::<P>() / 8;

    pub fn new(width: usize) -> Self {
        Self { width, len: 0, slots: vec![0; 16], pages: Vec::new(), payload: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Each key with its payload.
    pub fn iter(&self) -> impl Iterator<Item = (&[u64], P)> {
        let records = self.pages.iter().flat_map(|page| page.chunks_exact(self.width + Self::PAYLOAD));
        records.map(|record| (&record[..self.width], bytemuck::cast_slice(&record[self.width..])[0]))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.pages.iter().map(|page| page.capacity() * 8).sum::<usize>()
    }

    /// The page and offset of a record.
    #[inline(always)]
    fn place(width: usize, record: usize) -> (usize, usize) {
        (record >> page_bits(width), (record & ((1 << page_bits(width)) - 1)) * (width + Self::PAYLOAD))
    }

    /// The key's record, or else the free slot where it belongs.
    #[inline(always)]
    fn probe(&self, key: &[u64], hash: u32) -> Result<(usize, usize), usize> {
        let mask = (self.slots.len() - 1) as u32;
        let mut slot = hash & mask;
        loop {
            let entry = self.slots[slot as usize];
            if entry == 0 {
                return Err(slot as usize);
            }
            if (entry ^ hash) <= mask {
                let (page, offset) = Self::place(key.len(), (entry & mask) as usize - 1);
                if starts_with(&self.pages[page][offset..offset + key.len()], key) {
                    return Ok((page, offset));
                }
            }
            slot = (slot + 1) & mask;
        }
    }

    /// The key's payload, zeroed if the key is new.
    #[inline(always)]
    pub fn entry(&mut self, key: &[u64], hash: u32) -> &mut P {
        let (page, offset) = self.probe(key, hash).unwrap_or_else(
            #[inline(always)]
            |slot| self.insert(key, hash, slot),
        );
        let start = offset + key.len();
        &mut bytemuck::cast_slice_mut(&mut self.pages[page][start..start + Self::PAYLOAD])[0]
    }

    #[inline(always)]
    fn insert(&mut self, key: &[u64], hash: u32, slot: usize) -> (usize, usize) {
        let (page, offset) = Self::place(key.len(), self.len);
        if offset == 0 {
            // The first page grows as needed, since most tables of a small run hold next to nothing.
            self.pages.push(Vec::with_capacity(page.min(1) * ((key.len() + Self::PAYLOAD) << page_bits(key.len()))));
        }
        self.pages[page].extend_from_slice(key);
        self.pages[page].extend_from_slice(bytemuck::cast_slice(&[P::zeroed()]));
        self.len += 1;
        self.slots[slot] = hash & !((self.slots.len() - 1) as u32) | self.len as u32;
        if self.len * 2 > self.slots.len() {
            self.grow();
        }
        (page, offset)
    }

    #[cold]
    fn grow(&mut self) {
        let size = self.slots.len() * if self.slots.len() <= FEW_SLOTS { 4 } else { 2 };
        let mask = u32::try_from(size - 1).expect("a partition holds fewer than 2³¹ groups");
        let (mut slots, mut number) = (vec![0; size], 0);
        unrolled(
            self.width,
            #[inline(always)]
            |width| {
                for record in self.pages.iter().flat_map(|page| page.chunks_exact(width + Self::PAYLOAD)) {
                    let hash = hash(&record[..width]) as u32;
                    let mut slot = hash & mask;
                    while slots[slot as usize] != 0 {
                        slot = (slot + 1) & mask;
                    }
                    number += 1;
                    slots[slot as usize] = hash & !mask | number;
                }
            },
        );
        self.slots = slots;
    }

    #[inline(always)]
    fn prefetch_slot(&self, hash: u64) {
        prefetch(self.slots.as_ptr().wrapping_add(hash as usize & (self.slots.len() - 1)));
    }

    /// Almost half of the windows reach into a second line, which matters if the table is not in cache.
    #[inline(always)]
    pub fn prefetch_window(&self, hash: u64) {
        self.prefetch_slot(hash);
        self.prefetch_slot(hash.wrapping_add(WINDOW as u64 - 1));
    }

    /// The record that probably has this hash.
    #[inline(always)]
    pub fn guess<S: Simd>(&self, simd: S, hash: u64) -> u32 {
        record_in(&self.slots, fitting_slot(simd, &self.slots, hash as u32))
    }

    #[inline(always)]
    pub fn prefetch_record(&self, width: usize, record: u32) {
        let (page, offset) = Self::place(width, record as usize);
        if let Some(page) = self.pages.get(page) {
            (0..width.div_ceil(8)).for_each(|line| prefetch(page.as_ptr().wrapping_add(offset + 8 * line)));
            prefetch(page.as_ptr().wrapping_add(offset + width + Self::PAYLOAD - 1));
        }
    }

    #[inline(always)]
    pub fn find(&self, key: &[u64], hash: u64, guess: u32) -> Option<P> {
        let record =
            |(page, offset): (usize, usize)| self.pages.get(page)?.get(offset..offset + key.len() + Self::PAYLOAD);
        let guessed = record(Self::place(key.len(), guess as usize)).filter(|record| starts_with(record, key));
        let record = guessed.or_else(|| record(self.probe(key, hash as u32).ok()?))?;
        Some(bytemuck::cast_slice(&record[key.len()..])[0])
    }

    /// Calls `update` for each of the `records`, which are a key followed by `extra` words, with those words and
    /// the key's payload. The records of one key keep their order, and so do new keys.
    #[inline(always)]
    pub fn update(&mut self, records: &[u64], extra: usize, mut update: impl FnMut(&[u64], &mut P)) {
        unrolled(
            self.width,
            #[inline(always)]
            |width| {
                for step in records.chunks(STEP * (width + extra)) {
                    self.update_step(width, extra, step, &mut update);
                }
            },
        );
    }

    /// Short loops, each of which prefetches for the next, are faster than one that does it all.
    #[inline(always)]
    fn update_step(&mut self, width: usize, extra: usize, records: &[u64], update: &mut impl FnMut(&[u64], &mut P)) {
        let (length, mut hashes, mut guesses) = (width + extra, [0; STEP], [0; STEP]);
        for (record, place) in records.chunks_exact(length).zip(&mut hashes) {
            prefetch(record.as_ptr().wrapping_add(2 * STEP * length));
            *place = hash(&record[..width]) as u32;
            self.prefetch_slot((*place).into());
        }
        let count = records.len() / length;
        dispatch!(Level::new(), simd => guess_each(simd, &self.slots, &hashes[..count], &mut guesses));
        // Long keys come in many widths, whose small tables are not in cache together.
        if self.len > NEAR_RECORDS || width > 2 {
            guesses[..count].iter().for_each(|&record| self.prefetch_record(width, record));
        }
        let (mut missed, mut misses, pages) = ([0u8; STEP], 0, &mut self.pages[..]);
        for (number, (record, &guess)) in records.chunks_exact(length).zip(&guesses).enumerate() {
            let ((key, rest), (page, offset)) = (record.split_at(width), Self::place(width, guess as usize));
            match pages.get_mut(page).and_then(|page| page.get_mut(offset..offset + width + Self::PAYLOAD)) {
                Some(stored) if starts_with(stored, key) => {
                    update(rest, &mut bytemuck::cast_slice_mut(&mut stored[width..])[0])
                }
                _ => (missed[misses % STEP], misses) = (number as u8, misses + 1),
            }
        }
        for number in missed[..misses].iter().map(|&number| usize::from(number)) {
            let (key, rest) = records[number * length..][..length].split_at(width);
            update(rest, self.entry(key, hashes[number]));
        }
    }
}

/// The first slot in the hash's window that fits the hash, or else zero. It takes no branch.
#[inline(always)]
fn fitting_slot<S: Simd>(simd: S, slots: &[u32], hash: u32) -> u32 {
    let (mask, last) = ((slots.len() - 1) as u32, slots.len().checked_sub(WINDOW).expect("there are more slots"));
    let window = u32x8::from_slice(simd, &slots[((hash & mask) as usize).min(last)..][..WINDOW]);
    window.compress((window ^ hash).simd_le(mask))[0]
}

/// The record that a slot points at. A free one gives the first.
#[inline(always)]
fn record_in(slots: &[u32], slot: u32) -> u32 {
    (slot & (slots.len() - 1) as u32).saturating_sub(1)
}

/// Two loops, since only the second can take many rows at once.
#[simd]
fn guess_each<S: Simd>(simd: S, slots: &[u32], hashes: &[u32], guesses: &mut [u32; STEP]) {
    for (&hash, guess) in hashes.iter().zip(&mut *guesses) {
        *guess = fitting_slot(simd, slots, hash);
    }
    guesses.iter_mut().for_each(|guess| *guess = record_in(slots, *guess));
}

impl Table<Moments> {
    /// Adds records that are a key followed by an `A`.
    #[inline(never)]
    pub fn add<A: Addend>(&mut self, records: &[u64]) {
        self.update(
            records,
            A::WORDS,
            #[inline(always)]
            |words, moments| bytemuck::cast_slice::<_, A>(words)[0].add_to(moments),
        );
    }
}

#[inline(always)]
pub fn starts_with(record: &[u64], key: &[u64]) -> bool {
    record.iter().zip(key).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
}

/// One table for each width of key, narrowest first.
#[derive(Clone)]
pub struct Tables<P>(pub Vec<Table<P>>);

impl<P> Default for Tables<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P: Pod> Tables<P> {
    pub fn get(&self, width: usize) -> Option<&Table<P>> {
        self.0.iter().find(|table| table.width == width)
    }

    pub fn of_width(&mut self, width: usize) -> &mut Table<P> {
        let place = self.0.partition_point(|table| table.width < width);
        if self.0.get(place).is_none_or(|table| table.width != width) {
            self.0.insert(place, Table::new(width));
        }
        &mut self.0[place]
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Table::len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(Table::bytes).sum()
    }

    /// Pulls the tables into cache if enough `visits` are coming: a cache line that is read in
    /// order costs about a quarter of one that is fetched by itself.
    pub fn warm_up(&self, visits: usize) {
        if self.bytes() < visits * 4 * 64 {
            let records = self.pages().map(|(_, words)| words.iter().step_by(8).fold(0, |all, word| all ^ word));
            let slots =
                self.0.iter().map(|table| table.slots.iter().step_by(16).fold(0, |all, &slot| all ^ u64::from(slot)));
            std::hint::black_box(records.chain(slots).fold(0, |all, some| all ^ some));
        }
    }

    /// Each page with the width of its keys.
    pub fn pages(&self) -> impl Iterator<Item = (usize, &[u64])> {
        self.0.iter().flat_map(|table| table.pages.iter().map(|page| (table.width, &page[..])))
    }
}
