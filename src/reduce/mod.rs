//! From batches of rows to each group's count, mean and M2.
//!
//! Threads read chunks and shuffle them into partitions by key hash. Each partition then folds its
//! share in input order, so there are no locks, no final merge, and nothing depends on timing.

mod blocks;
mod cache;
mod grid;
mod groups;
mod lookup;
mod moments;
mod parcel;
mod prefetch;
mod runs;
mod shuffle;
mod table;
mod values;

use std::sync::Mutex;

pub use self::blocks::{BLOCK_GROUPS, Block};
pub use self::groups::{Folder, Groups, LEAST_SWEEP_BYTES};
pub use self::lookup::Lookup;
pub use self::moments::{Moments, Stats};
pub use self::parcel::{PARTITIONS, Parcels, partition_of};
pub use self::shuffle::Shuffle;
pub use self::table::Tables;
pub use self::values::{RowCounts, Transform, statistics, summaries, usable};
use crate::engine::Engine;
use crate::error::Result;
use crate::key::KeySchema;
use crate::parallel;
use crate::read::{Batch, Chunk, Scan};

/// What each thread shuffles before a wave is folded. Larger waves visit each table less often.
const WAVE_BYTES: usize = 14 << 20;

/// Whether these rows in this many groups suggest that there are no more than `most` groups: among g equally
/// likely keys, about r²/2g of the first r rows repeat an earlier one.
fn repeats_enough(rows: usize, groups: usize, most: usize) -> bool {
    groups <= most && rows * rows.min(most / 2) <= 2 * most * (rows - groups + 4)
}

/// Reads a scan, letting `add` put each chunk into `N` shuffles. Their parcels go to `absorb`,
/// with the shuffle's number, a wave at a time and in input order.
pub fn shuffle_scan<const N: usize>(
    scan: &Scan,
    keys: &KeySchema,
    engine: &Engine,
    add: impl Fn(Chunk, &mut [Shuffle; N]) -> Result<RowCounts> + Sync,
    mut absorb: impl FnMut(usize, &[Parcels]) -> Result<()> + Send,
) -> Result<RowCounts> {
    let (mut chunks, mut counts, mut ready) = (scan.chunks(engine), RowCounts::default(), Vec::new());
    let mut absorb = |mut wave: Vec<Vec<Parcels>>| {
        (0..N).try_for_each(|number| {
            absorb(number, &wave.iter_mut().map(|parcels| parcels.remove(0)).collect::<Vec<_>>())
        })
    };
    // On many cores, absorbing one wave fills the gaps while the next is read. It holds two in memory.
    let (threads, overlap) = (engine.threads(), engine.threads() > 4 && engine.spare_bytes > 1 << 30);
    loop {
        // The bytes and the number of this wave's finished chunks foretell the size of the others.
        let (finished, mut started) = (Mutex::new((0, 0)), 0);
        let wave = std::iter::from_fn(|| {
            let (bytes, done) = *finished.lock().expect("adding does not panic");
            let is_full = done > 0 && bytes / done * started >= WAVE_BYTES * threads && started % threads == 0;
            started += usize::from(!is_full);
            if is_full { None } else { chunks.next() }
        });
        let prepare = |chunk: Chunk| {
            let mut shuffles = [(); N].map(|()| Shuffle::new(keys, chunk.weight));
            let counts = add(chunk, &mut shuffles)?;
            let parcels: Vec<Parcels> = shuffles.into_iter().map(Shuffle::finish).collect::<Result<_>>()?;
            let (bytes, mut finished) =
                (parcels.iter().map(Parcels::bytes).sum::<usize>(), finished.lock().expect("adding does not panic"));
            *finished = (finished.0 + bytes, finished.1 + 1);
            Ok((parcels, counts))
        };
        let earlier = std::mem::take(&mut ready);
        let (read, absorbed) =
            rayon::join(|| parallel::each(wave, prepare), || if earlier.is_empty() { Ok(()) } else { absorb(earlier) });
        for (parcels, read) in absorbed.and(read)? {
            counts += read;
            ready.push(parcels);
        }
        if ready.is_empty() {
            return Ok(counts);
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
        let read = |chunk: Chunk, [shuffle]: &mut [Shuffle; 1]| {
            let mut counts = RowCounts::default();
            chunk.read(|batch| add(batch, shuffle, &mut counts)).map(|()| counts)
        };
        self.engine.begin("reading", scan.weight());
        shuffle_scan(scan, &self.keys, self.engine, read, |_, wave| self.folder.fold(wave))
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
