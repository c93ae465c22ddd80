//! Groups as Arrow columns, a block at a time, in hash order or in key order.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, take_arrays, take_record_batch};
use arrow::row::{RowConverter, Rows, SortField};

use super::groups::{Folder, Groups, Page, Records};
use super::moments::Stats;
use super::parcel::Parcels;
use crate::engine::Engine;
use crate::error::Result;
use crate::key::{KeySchema, hash};
use crate::parallel;

/// Groups in a block, and so in a row group of the output; long keys make it fewer.
pub const BLOCK_GROUPS: usize = 1 << 15;
const BLOCK_WORDS: usize = 1 << 20;
/// Sampled keys for each range of a sort, which keeps ranges within about half of their mean size.
const SAMPLES_PER_RANGE: usize = 32;

/// Some groups, by column.
#[derive(Default)]
pub struct Block {
    pub keys: Vec<ArrayRef>,
    pub n: Vec<f64>,
    pub mean: Vec<f64>,
    pub m2: Vec<f64>,
}

impl Block {
    #[inline]
    pub fn stats(&self, row: usize) -> Stats {
        Stats { n: self.n[row], mean: self.mean[row], m2: self.m2[row] }
    }

    /// The keys, then n, mean and M2.
    pub fn into_columns(mut self) -> Vec<ArrayRef> {
        self.keys.extend([self.n, self.mean, self.m2].map(|column| Arc::new(Float64Array::from(column)) as ArrayRef));
        self.keys
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let pick = |column: &[f64]| rows.iter().map(|&row| column[row as usize]).collect();
        let keys = take_arrays(&self.keys, &UInt32Array::from(rows.to_vec()), None)?;
        Ok(Self { keys, n: pick(&self.n), mean: pick(&self.mean), m2: pick(&self.m2) })
    }
}

/// Keys as bytes that compare in key order: ascending, with nulls last.
fn comparable(schema: &KeySchema, keys: &[ArrayRef]) -> Result<Rows> {
    let order = SortOptions { descending: false, nulls_first: false };
    let fields = schema.fields.iter().map(|field| SortField::new_with_options(field.data_type().clone(), order));
    Ok(RowConverter::new(fields.collect())?.convert_columns(keys)?)
}

/// Sixteen bytes of a row as a number, so that most comparisons need not follow a pointer.
fn prefix(row: &[u8], skip: usize) -> u128 {
    let (mut bytes, rest) = ([0; 16], row.get(skip..).unwrap_or_default());
    bytes[..rest.len().min(16)].copy_from_slice(&rest[..rest.len().min(16)]);
    u128::from_be_bytes(bytes)
}

/// The rows of the first `limit` keys, in key order.
fn key_order(schema: &KeySchema, keys: &[ArrayRef], limit: usize) -> Result<Vec<u32>> {
    let rows = comparable(schema, keys)?;
    let first = rows.iter().next().map_or(&[][..], |row| row.data());
    let shared = rows
        .iter()
        .fold(first.len(), |shared, row| first[..shared].iter().zip(row.data()).take_while(|(a, b)| a == b).count());
    let mut order: Vec<(u128, u32)> =
        rows.iter().zip(0..).map(|(row, index)| (prefix(row.data(), shared), index)).collect();
    let compare = |a: &(u128, u32), b: &(u128, u32)| {
        a.0.cmp(&b.0).then_with(|| rows.row(a.1 as usize).cmp(&rows.row(b.1 as usize)))
    };
    if limit < order.len() {
        order.select_nth_unstable_by(limit, compare);
        order.truncate(limit);
    }
    order.sort_unstable_by(compare);
    Ok(order.into_iter().map(|(_, index)| index).collect())
}

impl KeySchema {
    /// The first rows, in key order, of a batch that begins with these keys.
    pub fn first_rows(&self, batch: &RecordBatch, rows: usize) -> Result<RecordBatch> {
        let order = key_order(self, &batch.columns()[..self.fields.len()], rows)?;
        Ok(take_record_batch(batch, &UInt32Array::from(order))?)
    }
}

fn load<'a>(pages: &[Page<'a>]) -> Result<Vec<Records<'a>>> {
    pages.iter().map(Page::load).collect()
}

impl Groups {
    /// The pages of each block of at most about `size` groups. Sorted groups keep the size they were sorted with.
    pub fn blocks(&self, size: usize) -> Vec<Vec<Page<'_>>> {
        if self.sorted {
            return (0..self.partitions()).map(|range| self.pages(range)).filter(|pages| !pages.is_empty()).collect();
        }
        let (mut blocks, mut groups, mut words) = (Vec::new(), usize::MAX, 0);
        for page in self.all_pages() {
            if groups >= size || words >= BLOCK_WORDS {
                blocks.push(Vec::new());
                (groups, words) = (0, 0);
            }
            (groups, words) = (groups + page.len(), words + page.words());
            blocks.last_mut().expect("one was just added").push(page);
        }
        blocks
    }

    pub fn block(&self, pages: &[Page]) -> Result<Block> {
        let (records, size) = (load(pages)?, pages.iter().map(Page::len).sum());
        let (mut keys, [mut n, mut mean, mut m2]) = (vec![&[][..]; size], [(); 3].map(|()| vec![0.0; size]));
        let mut row = 0;
        for page in &records {
            self.visit(page, |key, stats| {
                (keys[row], n[row], mean[row], m2[row]) = (key, stats.n, stats.mean, stats.m2);
                row += 1;
            })?;
        }
        let block = Block { keys: self.keys.decode(&keys)?, n, mean, m2 };
        if self.sorted { block.take(&key_order(&self.keys, &block.keys, size)?) } else { Ok(block) }
    }

    /// The hash of each key of an unsorted block.
    pub fn hashes(&self, pages: &[Page]) -> Result<Vec<u64>> {
        Ok(load(pages)?.iter().flat_map(Records::raw).map(|(shape, record)| hash(&record[..shape.width])).collect())
    }

    /// Redistributes the groups into ascending ranges of keys, each of which is sorted as it is gathered.
    pub fn into_sorted(mut self, size: usize, engine: &Engine) -> Result<Self> {
        self.shrink_to(engine.spare_bytes / 2)?;
        let blocks = self.blocks(size);
        let ranges = blocks.len().max(1);
        // Every so-manyth group is a fair sample, whatever the order of the keys.
        let step = (self.len() / (ranges * SAMPLES_PER_RANGE)).max(1);
        let sampled = parallel::each(blocks.iter().map(Ok), |pages| {
            Ok(load(pages)?
                .iter()
                .flat_map(Records::raw)
                .step_by(step)
                .map(|(shape, record)| record[..shape.width].to_vec())
                .collect::<Vec<_>>())
        })?;
        let sample = comparable(
            &self.keys,
            &self.keys.decode(&sampled.iter().flatten().map(Vec::as_slice).collect::<Vec<_>>())?,
        )?;
        let mut sample: Vec<&[u8]> = sample.iter().map(|row| row.data()).collect();
        sample.sort_unstable();
        let bounds: Vec<_> =
            (1..ranges).map(|range| sample[range * sample.len() / ranges]).map(|row| (prefix(row, 0), row)).collect();

        engine.begin("sorting", Some(self.len() as u64));
        let mut folder =
            Folder::new(self.keys.clone(), ranges, engine.spare_bytes.saturating_sub(self.resident_bytes()));
        for wave in blocks.chunks(4 * engine.threads()) {
            folder.fold(parallel::each(wave.iter().map(Ok), |pages| {
                let (records, mut parcels) = (load(pages)?, Parcels::new(ranges));
                let raw = || records.iter().flat_map(Records::raw);
                let keys: Vec<&[u64]> = raw().map(|(shape, record)| &record[..shape.width]).collect();
                for ((shape, record), row) in raw().zip(comparable(&self.keys, &self.keys.decode(&keys)?)?.iter()) {
                    let row = (prefix(row.data(), 0), row.data());
                    parcels.of_shape(shape)[bounds.partition_point(|bound| *bound <= row)].push(record, &[]);
                }
                engine.advance(keys.len() as u64).map(|()| parcels)
            })?)?;
        }
        let mut sorted = folder.finish()?;
        sorted.sorted = true;
        Ok(sorted)
    }
}
