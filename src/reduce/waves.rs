//! Reads chunks on all threads, and has their parcels absorbed in input order, a wave at a time.
//!
//! The thread that completes a wave starts to absorb it, and the others help as they finish their chunks. Until
//! then they read on, if memory allows. Where the waves are cut depends on timing, and changes no result.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use rayon::Scope;

use super::parcel::Parcels;
use super::shuffle::Shuffle;
use super::values::RowCounts;
use crate::engine::Engine;
use crate::error::Result;
use crate::key::KeySchema;
use crate::read::{Chunk, Scan};

/// A wave is as large as the tables that it goes to: larger waves visit each table less often, and smaller ones touch
/// less fresh memory. For each thread, it has at least this many bytes, and at most half of the room.
const LEAST_WAVE_BYTES: usize = 1 << 20;
/// Each thread's room for parcels that wait. It doubles if there is this much memory to spare.
pub const ROOM_BYTES: usize = 14 << 20;
const AMPLE_BYTES: usize = 1 << 30;

/// Reads a scan, letting `add` put each chunk into `N` shuffles. Their parcels go to `absorb`, with
/// the shuffle's number. It returns the bytes of its tables.
pub fn shuffle_scan<const N: usize>(
    scan: &Scan,
    keys: &KeySchema,
    engine: &Engine,
    add: impl Fn(Chunk, &mut [Shuffle; N]) -> Result<RowCounts> + Sync,
    mut absorb: impl FnMut(usize, Vec<Parcels>) -> Result<usize> + Send,
) -> Result<RowCounts> {
    let read = |chunk: Chunk| {
        let mut shuffles = [(); N].map(|()| Shuffle::new(keys, chunk.weight));
        let counts = add(chunk, &mut shuffles)?;
        Ok((shuffles.into_iter().map(Shuffle::finish).collect::<Result<_>>()?, counts))
    };
    let (mut counts, threads) = (RowCounts::default(), engine.threads());
    // Room for two waves lets threads read on while the slowest chunk of the first is missing.
    let most_bytes = ROOM_BYTES * threads * if engine.spare_bytes > AMPLE_BYTES { 2 } else { 1 };
    let mut absorb_wave = |wave: Vec<Result<Shuffled>>| {
        let mut wave: Vec<Shuffled> = wave.into_iter().collect::<Result<_>>()?;
        wave.iter().for_each(|(_, read)| counts += *read);
        let one_shuffle = |number| absorb(number, wave.iter_mut().map(|(parcels, _)| parcels.remove(0)).collect());
        let tables: usize = (0..N).map(one_shuffle).sum::<Result<_>>()?;
        Ok(tables.clamp(LEAST_WAVE_BYTES * threads, most_bytes / 2))
    };
    let mut chunks = scan.chunks(engine).fuse().enumerate();
    let waves = Waves {
        chunks: Mutex::new(&mut chunks),
        read: &read,
        readers: threads,
        backlog: Mutex::new(Backlog {
            finished: BTreeMap::new(),
            next: 0,
            wave_bytes: LEAST_WAVE_BYTES * threads,
            most_bytes,
            absorb: Some(&mut absorb_wave),
            resting: 0,
            outcome: Ok(()),
        }),
    };
    rayon::scope(|scope| waves.start(threads, scope));
    let Backlog { finished, outcome, .. } = waves.backlog.into_inner().expect(UNPOISONED);
    outcome?;
    absorb_wave(finished.into_values().map(|(_, shuffled)| shuffled).collect())?;
    assert!(chunks.next().is_none(), "without a failure, the last reader does not rest");
    Ok(counts)
}

const UNPOISONED: &str = "bookkeeping does not panic";

/// One chunk's parcels, for each shuffle.
type Shuffled = (Vec<Parcels>, RowCounts);
/// Takes a wave, and returns the bytes that the next should have.
type Absorb<'a> = &'a mut (dyn FnMut(Vec<Result<Shuffled>>) -> Result<usize> + Send);

struct Waves<'a, 'scan> {
    chunks: Mutex<&'a mut (dyn Iterator<Item = (usize, Result<Chunk<'scan>>)> + Send)>,
    read: &'a (dyn Fn(Chunk) -> Result<Shuffled> + Sync),
    readers: usize,
    backlog: Mutex<Backlog<'a>>,
}

struct Backlog<'a> {
    /// Chunks by number, each with its bytes.
    finished: BTreeMap<usize, (usize, Result<Shuffled>)>,
    /// The first chunk of the next wave.
    next: usize,
    wave_bytes: usize,
    /// No less than a wave, so that the last reader always finds room.
    most_bytes: usize,
    /// Away while a thread uses it.
    absorb: Option<Absorb<'a>>,
    /// Readers that have given their threads back.
    resting: usize,
    outcome: Result<()>,
}

impl Backlog<'_> {
    /// The chunks that have no gap before them, if they fill a wave.
    fn take_wave(&mut self) -> Option<Vec<Result<Shuffled>>> {
        let ready = || (self.next..).map_while(|number| self.finished.get(&number));
        let (count, bytes) = (ready().count(), ready().map(|(bytes, _)| bytes).sum::<usize>());
        (bytes >= self.wave_bytes && self.outcome.is_ok()).then(|| {
            self.next += count;
            let later = self.finished.split_off(&self.next);
            std::mem::replace(&mut self.finished, later).into_values().map(|(_, shuffled)| shuffled).collect()
        })
    }

    /// Whether to read on, if the chunks that are being read come to this many bytes.
    fn has_room(&self, coming: usize) -> bool {
        let bytes: usize = self.finished.values().map(|(bytes, _)| bytes).sum();
        let has_failed = self.outcome.is_err() || self.finished.values().any(|(_, shuffled)| shuffled.is_err());
        self.absorb.is_some() && !has_failed && bytes + coming < self.most_bytes
    }
}

impl<'a> Waves<'a, '_> {
    fn start<'scope>(&'scope self, readers: usize, scope: &Scope<'scope>) {
        (0..readers).for_each(|_| scope.spawn(|scope| self.read_on(scope)));
    }

    fn read_on<'scope>(&'scope self, scope: &Scope<'scope>) {
        while let Some((number, chunk)) = self.chunks.lock().ok().and_then(|mut chunks| chunks.next()) {
            let shuffled = chunk.and_then(self.read);
            let bytes = shuffled.iter().flat_map(|(parcels, _)| parcels).map(Parcels::bytes).sum();
            let mut backlog = self.backlog.lock().expect(UNPOISONED);
            backlog.finished.insert(number, (bytes, shuffled));
            let mut backlog = self.absorb_waves(backlog);
            if !backlog.has_room(bytes * (self.readers - 1 - backlog.resting)) {
                return backlog.resting += 1;
            }
            self.start(std::mem::take(&mut backlog.resting), scope);
        }
    }

    fn absorb_waves<'lock>(&'lock self, mut backlog: MutexGuard<'lock, Backlog<'a>>) -> MutexGuard<'lock, Backlog<'a>> {
        let Some(absorb) = backlog.absorb.take() else { return backlog };
        while let Some(wave) = backlog.take_wave() {
            drop(backlog);
            let outcome = absorb(wave);
            backlog = self.backlog.lock().expect(UNPOISONED);
            backlog.outcome = outcome.map(|bytes| backlog.wave_bytes = bytes);
        }
        backlog.absorb = Some(absorb);
        backlog
    }
}
