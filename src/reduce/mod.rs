//! From batches of rows to each group's count, mean and M2.
//!
//! Threads read chunks and shuffle them into partitions by key hash. Each partition then folds its
//! share in input order, so there are no locks, no final merge, and nothing depends on timing.

mod axis;
mod blocks;
mod cache;
mod grid;
mod groups;
mod lookup;
mod moments;
mod outlet;
mod parcel;
mod planner;
mod prefetch;
mod runs;
mod shuffle;
mod table;
mod values;
mod waves;

pub use self::blocks::{BLOCK_GROUPS, Block};
pub use self::groups::{Folder, Groups, LEAST_SWEEP_BYTES};
pub use self::lookup::Lookup;
pub use self::moments::{Moments, Stats};
pub use self::parcel::{PARTITIONS, Parcels, by_partition, partition_of};
pub use self::shuffle::Shuffle;
pub use self::table::Tables;
pub use self::values::{RowCounts, Transform, statistics, summaries, usable};
pub use self::waves::shuffle_scan;
use crate::engine::Engine;
use crate::error::Result;
use crate::key::KeySchema;
use crate::read::{Batch, Chunk, Scan};

/// Whether these rows in this many groups suggest that there are no more than `most` groups: among g equally
/// likely keys, about r²/2g of the first r rows repeat an earlier one.
fn repeats_enough(rows: usize, groups: usize, most: usize) -> bool {
    groups <= most && rows * rows.min(most / 2) <= 2 * most * (rows - groups + 4)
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
        let read = |chunk: Chunk, [shuffle]: &mut [Shuffle; 1]| {
            let mut counts = RowCounts::default();
            chunk.read(|batch| add(batch, shuffle, &mut counts)).map(|()| counts)
        };
        self.engine.begin("reading", scan.weight());
        shuffle_scan(scan, &self.keys, self.engine, read, |_, wave| self.folder.fold(wave))
    }

    /// Returns the bytes of groups in memory.
    pub fn fold(&mut self, wave: Vec<Parcels>) -> Result<usize> {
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
