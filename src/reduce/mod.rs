//! From batches of rows to each group's count, mean and M2.
//!
//! Threads read chunks and shuffle them into partitions by key hash. Each partition then folds its
//! share in input order, so there are no locks, no final merge, and nothing depends on timing.

mod blocks;
mod groups;
mod lookup;
mod moments;
mod parcel;
mod shuffle;
mod table;
mod values;

pub use self::blocks::{BLOCK_GROUPS, Block};
pub use self::groups::{Folder, Groups};
pub use self::lookup::Lookup;
pub use self::moments::{Moments, Stats};
pub use self::parcel::{PARTITIONS, Parcels, partition_of};
pub use self::shuffle::Shuffle;
pub use self::table::Tables;
pub use self::values::{RowCounts, Transform, all_finite, summaries, usable};
use crate::engine::Engine;
use crate::error::Result;
use crate::key::KeySchema;
use crate::parallel;
use crate::read::{Batch, Chunk, Scan};

/// Rows that each thread shuffles before they are folded. Larger waves visit each table less often.
const WAVE_WEIGHT: u64 = 1 << 20;

/// Prepares chunks in parallel and hands them to `absorb` a wave at a time, in input order.
pub fn in_waves<T: Send + Sync>(
    scan: &Scan,
    engine: &Engine,
    prepare: impl Fn(Chunk) -> Result<T> + Sync,
    mut absorb: impl FnMut(Vec<T>) -> Result<()> + Send,
) -> Result<()> {
    let (mut chunks, mut ready) = (scan.chunks(engine), Vec::new());
    // Absorbing one wave fills the gaps while the next is read, but holds two in memory.
    let overlap = engine.threads() > 4 && engine.spare_bytes > 1 << 30;
    loop {
        let (mut weight, mut count) = (0, 0);
        let wave = std::iter::from_fn(|| {
            let full = weight >= WAVE_WEIGHT * engine.threads() as u64 * 7 / 8 && count % engine.threads() == 0;
            let chunk = if full { None } else { chunks.next() }?;
            (weight, count) = (weight + chunk.as_ref().map_or(0, |chunk| chunk.weight), count + 1);
            Some(chunk)
        });
        let earlier = std::mem::take(&mut ready);
        let (read, absorbed) = rayon::join(
            || parallel::each(wave, &prepare),
            || if earlier.is_empty() { Ok(()) } else { absorb(earlier) },
        );
        ready = absorbed.and(read)?;
        if ready.is_empty() {
            return Ok(());
        } else if !overlap {
            absorb(std::mem::take(&mut ready))?;
        }
    }
}

/// Groups in the making.
pub struct Reduction<'a> {
    keys: KeySchema,
    folder: Folder,
    engine: &'a Engine,
}

impl<'a> Reduction<'a> {
    pub fn new(keys: KeySchema, engine: &'a Engine) -> Self {
        Self { folder: Folder::new(keys.clone(), PARTITIONS, engine.spare_bytes), keys, engine }
    }

    /// Folds in a scan, each batch of which `add` puts into a shuffle.
    pub fn add(
        &mut self,
        scan: &Scan,
        add: impl Fn(Batch, &mut Shuffle, &mut RowCounts) -> Result<()> + Sync,
    ) -> Result<RowCounts> {
        let mut total = RowCounts::default();
        let prepare = |chunk: Chunk| {
            let (mut shuffle, mut counts) = (Shuffle::new(&self.keys, chunk.weight), RowCounts::default());
            chunk.read(|batch| add(batch, &mut shuffle, &mut counts))?;
            Ok((shuffle.finish()?, counts))
        };
        self.engine.begin("reading", scan.weight());
        in_waves(scan, self.engine, prepare, |wave| {
            wave.iter().for_each(|(_, counts)| total += *counts);
            self.folder.fold(&wave.into_iter().map(|(parcels, _)| parcels).collect::<Vec<_>>())
        })?;
        Ok(total)
    }

    pub fn fold(&mut self, wave: &[Parcels]) -> Result<()> {
        self.folder.fold(wave)
    }

    pub fn finish(self) -> Result<Groups> {
        let groups = self.folder.finish()?;
        if groups.has_spilled() {
            self.engine.note("the groups outgrew the memory limit, so some were kept on disk");
        }
        Ok(groups)
    }
}
