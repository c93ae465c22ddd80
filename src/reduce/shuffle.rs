//! Turns one chunk's rows into parcels, first combining those that repeat a key where that pays.
//!
//! Every choice is made from the rows themselves, so that it is the same on any machine.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Int32Type};
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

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
    /// Roughly the rows of the chunk. A dictionary with more entries than that is no shortcut.
    rows: usize,
    coded: Option<Coded>,
    sink: Sink,
}

/// Moments by dictionary code, so that each distinct key is encoded and hashed once.
struct Coded {
    dictionary: ArrayRef,
    /// The last is for null.
    moments: Vec<Moments>,
    /// Marks the codes of rows without a usable value, which leave no trace in the moments.
    seen: Vec<bool>,
}

struct Sink {
    /// Holds the groups while they are few, or while a few of them have most of the rows.
    local: Tables<Moments>,
    local_updates: usize,
    parcels: Parcels,
}

impl<'a> Shuffle<'a> {
    pub fn new(schema: &'a KeySchema, rows: u64) -> Self {
        let parcels = Parcels::new(PARTITIONS);
        let sink = Sink { local: Tables::default(), local_updates: 0, parcels };
        Self { encoder: Encoder::new(schema), rows: rows as usize, coded: None, sink }
    }

    /// Adds rows; NaN stands for an unusable value.
    pub fn add_values(&mut self, keys: &[ArrayRef], values: &[f64]) -> Result<()> {
        if let [key] = keys
            && let Some(coded) = key.as_any_dictionary_opt().filter(|coded| coded.values().len() <= self.rows)
        {
            return self.add_coded(coded.values(), coded.keys(), values);
        }
        let sink = &mut self.sink;
        self.encoder.encode(keys, &mut |lane| {
            let picked = lane.pick(values);
            if has_runs(&lane) {
                let (words, runs) = dispatch!(Level::new(), simd => fold_runs(simd, &lane, &picked));
                sink.add_moments(&Lane::new(lane.width, &words), &runs);
            } else if let Some(table) = sink.local_table(&lane) {
                table.update(
                    lane.words,
                    0,
                    #[inline(always)]
                    |row, _, moments| moments.observe(picked[row]),
                );
            } else {
                sink.parcels.scatter(&lane, &picked);
            }
        })
    }

    /// Sends payloads to their keys' partitions as they are, keeping their order.
    pub fn add_unchanged<P: bytemuck::Pod>(&mut self, keys: &[ArrayRef], payloads: &[P]) -> Result<()> {
        self.encoder.encode(keys, &mut |lane| self.sink.parcels.scatter(&lane, &lane.pick(payloads)))
    }

    fn add_coded(&mut self, dictionary: &ArrayRef, codes: &dyn Array, values: &[f64]) -> Result<()> {
        if !self.coded.as_ref().is_some_and(|coded| coded.dictionary.to_data().ptr_eq(&dictionary.to_data())) {
            self.flush_coded()?;
        }
        let entries = dictionary.len() + 1;
        let fresh = || Coded {
            dictionary: dictionary.clone(),
            moments: vec![Moments::default(); entries],
            seen: vec![false; entries],
        };
        let Coded { moments, seen, .. } = self.coded.get_or_insert_with(fresh);
        let codes = cast(codes, &DataType::Int32)?;
        let codes = codes.as_primitive::<Int32Type>();
        let (moments, seen) = (&mut moments[..entries], &mut seen[..entries]);
        let mut observe = |code: usize, value: f64| {
            if value.is_nan() {
                seen[code] = true;
            }
            moments[code].observe(value);
        };
        if codes.null_count() == 0 {
            codes.values().iter().zip(values).for_each(|(&code, &value)| observe(code as usize, value));
        } else {
            codes
                .iter()
                .zip(values)
                .for_each(|(code, &value)| observe(code.map_or(entries - 1, |code| code as usize), value));
        }
        Ok(())
    }

    fn flush_coded(&mut self) -> Result<()> {
        let Some(Coded { dictionary, moments, seen }) = self.coded.take() else { return Ok(()) };
        let used: Vec<usize> = (0..seen.len()).filter(|&code| seen[code] || moments[code].has_rows()).collect();
        let codes: UInt32Array = used.iter().map(|&code| (code < dictionary.len()).then_some(code as u32)).collect();
        let moments: Vec<Moments> = used.iter().map(|&code| moments[code]).collect();
        let keys = [take(&dictionary, &codes, None)?];
        self.encoder.encode(&keys, &mut |lane| self.sink.parcels.scatter(&lane, &lane.pick(&moments)))
    }

    pub fn finish(mut self) -> Result<Parcels> {
        self.flush_coded()?;
        let Sink { local, mut parcels, .. } = self.sink;
        for table in &local.0 {
            let words: Vec<u64> = table.iter().flat_map(|(key, _)| key).copied().collect();
            let moments: Vec<Moments> = table.iter().map(|(_, moments)| moments).collect();
            parcels.scatter(&Lane::new(table.width, &words), &moments);
        }
        Ok(parcels)
    }
}

impl Sink {
    fn local_table(&mut self, lane: &Lane) -> Option<&mut Table<Moments>> {
        let (groups, updates) = (self.local.len(), self.local_updates);
        let pays =
            groups <= TRIAL_GROUPS || (groups <= CACHED_GROUPS && groups * 5 <= updates * 4) || groups * 6 <= updates;
        self.local_updates += usize::from(pays) * lane.len();
        pays.then(|| self.local.of_width(lane.width))
    }

    fn add_moments(&mut self, lane: &Lane, moments: &[Moments]) {
        match self.local_table(lane) {
            Some(table) => table.update(lane.words, 0, |row, _, total| total.merge(moments[row])),
            None => self.parcels.scatter(lane, moments),
        }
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
