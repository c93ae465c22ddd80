//! Records sorted into partitions, on their way from the thread that read them to the one that folds them.

use bytemuck::Pod;

use crate::key::{Lane, hash, unrolled};

/// Enough to keep many cores busy and a partition of a million groups in one core's cache,
/// yet few enough for scattering to stay in it too. It is fixed, since it orders the groups.
pub const PARTITIONS: usize = 128;

#[inline(always)]
pub fn partition_of(hash: u64) -> usize {
    (hash >> (u64::BITS - PARTITIONS.ilog2())) as usize
}

/// The shape of a record: a key of `width` words, then a payload of `extra`.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub width: usize,
    pub extra: usize,
}

/// For each shape of record, one buffer for each partition.
pub struct Parcels {
    partitions: usize,
    buffers: Vec<(Shape, Vec<Vec<u64>>)>,
}

impl Parcels {
    pub fn new(partitions: usize) -> Self {
        Self { partitions, buffers: Vec::new() }
    }

    /// The buffers for one shape. New ones get room for about `expected` records in all.
    pub fn buffers(&mut self, shape: Shape, expected: usize) -> &mut [Vec<u64>] {
        let place = self.buffers.iter().position(|(known, _)| *known == shape).unwrap_or_else(|| {
            let share = expected / self.partitions;
            let room = (share + share / 16 + 2 * share.isqrt()) * (shape.width + shape.extra);
            self.buffers.push((shape, (0..self.partitions).map(|_| Vec::with_capacity(room)).collect()));
            self.buffers.len() - 1
        });
        &mut self.buffers[place].1
    }

    /// Sends each key, with its payload, to the partition of its hash.
    pub fn scatter<P: Pod>(&mut self, lane: &Lane, payloads: &[P], expected: usize) {
        let buffers = self.buffers(Shape { width: lane.width, extra: size_of::<P>() / 8 }, expected);
        let buffers: &mut [Vec<u64>; PARTITIONS] = buffers.try_into().expect("hashes choose among all partitions");
        unrolled(
            lane.width,
            #[inline(always)]
            |width| {
                for (key, payload) in lane.words.chunks_exact(width).zip(payloads) {
                    let payload: &[u64] = bytemuck::cast_slice(std::slice::from_ref(payload));
                    buffers[partition_of(hash(key))].extend(key.iter().chain(payload).copied());
                }
            },
        );
    }

    /// Frees the partitions that are not wanted.
    pub fn retain(&mut self, wanted: impl Fn(usize) -> bool) {
        let buffers = self.buffers.iter_mut().flat_map(|(_, buffers)| buffers.iter_mut().enumerate());
        buffers.filter(|(partition, _)| !wanted(*partition)).for_each(|(_, buffer)| *buffer = Vec::new());
    }

    /// The records of one partition.
    pub fn of(&self, partition: usize) -> impl Iterator<Item = (Shape, &[u64])> {
        self.buffers
            .iter()
            .map(move |(shape, buffers)| (*shape, &buffers[partition][..]))
            .filter(|(_, words)| !words.is_empty())
    }
}
