//! A file that threads write side by side, each at its own offsets.

use std::fs::File;
use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

#[cfg(target_os = "linux")]
use super::mapping::Mapping;
use super::total_length;

/// Larger writes would make Linux cache the file in huge pages, which a virtual machine often has to
/// fetch from its host at five times the cost.
const MOST_WRITE_BYTES: usize = 512 << 10;
/// Waiting for one other write is quicker than copying into a mapping.
const MOST_WRITERS: usize = 2;

pub struct Sink {
    file: File,
    /// Where the furthest write ended. The file may have grown beyond that.
    end: AtomicU64,
    /// Threads that are in a `write`, or waiting for their turn at it.
    writers: AtomicUsize,
    will_replace: bool,
    #[cfg(target_os = "linux")]
    mapping: Option<Mapping>,
}

impl Sink {
    pub fn new(file: File, will_replace: bool) -> Self {
        Self {
            #[cfg(target_os = "linux")]
            mapping: Mapping::of(&file, will_replace),
            file,
            end: AtomicU64::new(0),
            writers: AtomicUsize::new(0),
            will_replace,
        }
    }

    pub fn write_at(&self, parts: &[Bytes], offset: u64) -> io::Result<()> {
        let length = total_length(parts);
        self.end.fetch_max(offset + length, Relaxed);
        #[cfg(target_os = "linux")]
        if let Some(mapping) = &self.mapping {
            mapping.grow(&self.file, offset + length);
            if self.writers.load(Relaxed) >= MOST_WRITERS && mapping.copy(parts, offset) {
                return Ok(());
            }
        }
        self.writers.fetch_add(1, Relaxed);
        let outcome = self.write_in_turn(parts, offset);
        self.writers.fetch_sub(1, Relaxed);
        // ext4 flushes a file before it replaces another. This starts that now, beside the other work.
        #[cfg(target_os = "linux")]
        if self.will_replace {
            let _ = rustix::fs::fadvise(&self.file, offset, length.try_into().ok(), rustix::fs::Advice::DontNeed);
        }
        outcome
    }

    fn write_in_turn(&self, parts: &[Bytes], mut offset: u64) -> io::Result<()> {
        let mut slices: Vec<_> =
            parts.iter().flat_map(|part| part.chunks(MOST_WRITE_BYTES)).map(IoSlice::new).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |slice: &&IoSlice| {
                bytes += slice.len();
                bytes <= MOST_WRITE_BYTES
            };
            let some = &rest[..rest.iter().take_while(fits).count()];
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, some, offset))?;
            IoSlice::advance_slices(&mut rest, written);
            offset += written as u64;
        }
        Ok(())
    }

    pub fn clear(&mut self) -> io::Result<()> {
        *self.end.get_mut() = 0;
        self.finish().map(drop)
    }

    /// The file, cut to what has been written.
    pub fn finish(&mut self) -> io::Result<&File> {
        #[cfg(target_os = "linux")]
        self.mapping.iter_mut().for_each(Mapping::close);
        // Truncating a file to nothing, even an empty one, makes ext4 flush it on closing.
        if self.file.metadata()?.len() > *self.end.get_mut() {
            self.file.set_len(*self.end.get_mut())?;
        }
        Ok(&self.file)
    }
}
