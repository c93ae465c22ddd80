//! Records sorted into partitions, on their way from the thread that read them to the one that folds them.

use bytemuck::Pod;

use super::prefetch::prefetch;
use crate::key::{Lane, hash, unrolled};

/// Enough to keep many cores busy and a partition of a million groups in one core's cache,
/// yet few enough for scattering to stay in it too. It is fixed, since it orders the groups.
pub const PARTITIONS: usize = 128;
/// Most buffers are of this size, so that the allocator reuses them whatever the skew of the keys.
const BUFFER_WORDS: usize = 4096;
/// The first two of each partition are smaller, since a chunk often has few records of a shape.
const FIRST_BUFFER_WORDS: usize = 256;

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

/// Records of one shape for one partition.
#[derive(Default)]
pub struct Parcel {
    latest: Vec<u64>,
    full: Vec<Vec<u64>>,
}

impl Parcel {
    /// Extending the buffer twice would add a twentieth to a run, and once by a chain a tenth, unless that is inlined.
    #[inline(always)]
    pub fn push(&mut self, key: &[u64], payload: &[u64]) {
        let length = key.len() + payload.len();
        if self.latest.capacity() - self.latest.len() < length {
            self.start_buffer(length);
        }
        let filled = self.latest.len();
        // The processor cannot follow this many streams by itself.
        for line in 0..length.div_ceil(8) {
            prefetch(self.latest.as_ptr().wrapping_add(filled + length.max(16) + 8 * line));
        }
        let (for_key, for_payload) = self.latest.spare_capacity_mut()[..length].split_at_mut(key.len());
        for_key.write_copy_of_slice(key);
        for_payload.write_copy_of_slice(payload);
        // SAFETY: those words were just written.
        unsafe { self.latest.set_len(filled + length) };
    }

    #[cold]
    fn start_buffer(&mut self, least_words: usize) {
        let words = (4 * self.latest.capacity()).clamp(FIRST_BUFFER_WORDS, BUFFER_WORDS);
        let earlier = std::mem::replace(&mut self.latest, Vec::with_capacity(words.max(least_words)));
        self.full.extend((!earlier.is_empty()).then_some(earlier));
    }
}

/// For each shape of record, one parcel for each partition.
pub struct Parcels {
    partitions: usize,
    shapes: Vec<(Shape, Vec<Parcel>)>,
}

impl Parcels {
    pub fn new(partitions: usize) -> Self {
        Self { partitions, shapes: Vec::new() }
    }

    pub fn of_shape(&mut self, shape: Shape) -> &mut [Parcel] {
        let place = self.shapes.iter().position(|(known, _)| *known == shape).unwrap_or_else(|| {
            self.shapes.push((shape, (0..self.partitions).map(|_| Parcel::default()).collect()));
            self.shapes.len() - 1
        });
        &mut self.shapes[place].1
    }

    /// The parcels that [`partition_of`] chooses among.
    pub fn by_hash(&mut self, shape: Shape) -> &mut [Parcel; PARTITIONS] {
        self.of_shape(shape).try_into().expect("hashes choose among all partitions")
    }

    /// Sends each key, with its payload, to the partition of its hash.
    pub fn scatter<P: Pod>(&mut self, lane: &Lane, payloads: &[P]) {
        let parcels = self.by_hash(Shape { width: lane.width, extra: size_of::<P>() / 8 });
        unrolled(
            lane.width,
            #[inline(always)]
            |width| {
                for (key, payload) in lane.words.chunks_exact(width).zip(payloads) {
                    parcels[partition_of(hash(key))].push(key, bytemuck::cast_slice(std::slice::from_ref(payload)));
                }
            },
        );
    }

    pub fn bytes(&self) -> usize {
        let buffers = self
            .shapes
            .iter()
            .flat_map(|(_, parcels)| parcels)
            .flat_map(|parcel| parcel.full.iter().chain([&parcel.latest]));
        buffers.map(|buffer| 8 * buffer.capacity()).sum()
    }

    /// Frees the partitions that are not wanted.
    pub fn retain(&mut self, wanted: impl Fn(usize) -> bool) {
        let parcels = self.shapes.iter_mut().flat_map(|(_, parcels)| parcels.iter_mut().enumerate());
        parcels.filter(|(partition, _)| !wanted(*partition)).for_each(|(_, parcel)| *parcel = Parcel::default());
    }
}

/// One partition's share of a wave, in order. Each buffer can be freed, and used again, as soon as it is folded.
pub type Arrivals = Vec<(Shape, Vec<u64>)>;

pub fn by_partition(wave: Vec<Parcels>, partitions: usize) -> Vec<Arrivals> {
    let mut all = vec![Vec::new(); partitions];
    for (shape, parcels) in wave.into_iter().flat_map(|parcels| parcels.shapes) {
        for (arrivals, Parcel { latest, full }) in all.iter_mut().zip(parcels) {
            let buffers = full.into_iter().chain([latest]).filter(|words| !words.is_empty());
            arrivals.extend(buffers.map(|words| (shape, words)));
        }
    }
    all
}
