//! A file that threads write side by side, each at its own offsets.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

#[cfg(target_os = "linux")]
use super::mapping::Mapping;
use super::total_length;

/// Larger writes would make Linux cache the file in huge pages, which a virtual machine often has to
/// fetch from its host at five times the cost.
const MOST_WRITE_BYTES: usize = 512 << 10;
/// What may be left to the thread that is writing: two usual row groups. More would strain a memory limit.
const MOST_QUEUED_BYTES: u64 = 10 << 20;
const UNPOISONED: &str = "queueing does not panic";

/// Parts that go end to end, and their offset.
type Write = (Vec<Bytes>, u64);

pub struct Sink {
    file: File,
    /// Where the furthest write ended. The file may have grown beyond that.
    end: AtomicU64,
    /// Present while a thread is writing, which will also see to these.
    queue: Mutex<Option<VecDeque<Write>>>,
    will_replace: bool,
    #[cfg(target_os = "linux")]
    mapping: Option<Mapping>,
}

fn bytes_in(queue: &VecDeque<Write>) -> u64 {
    queue.iter().map(|(parts, _)| total_length(parts)).sum()
}

impl Sink {
    pub fn new(file: File, will_replace: bool) -> Self {
        Self {
            #[cfg(target_os = "linux")]
            mapping: Mapping::of(&file, will_replace),
            file,
            end: AtomicU64::new(0),
            queue: Mutex::default(),
            will_replace,
        }
    }

    /// Linux runs one `write` at a time on a file, and a thread that waits for its turn spins. So it may leave its
    /// bytes to the thread that is writing, whose call then reports any failure.
    pub fn write_at(&self, parts: &[Bytes], offset: u64) -> io::Result<()> {
        let end = offset + total_length(parts);
        self.end.fetch_max(end, Relaxed);
        #[cfg(target_os = "linux")]
        self.mapping.iter().for_each(|mapping| mapping.grow(&self.file, end));
        let mut queue = self.queue.lock().expect(UNPOISONED);
        match &mut *queue {
            Some(queued) if bytes_in(queued) + (end - offset) <= MOST_QUEUED_BYTES => {
                queued.push_back((parts.to_vec(), offset))
            }
            Some(_) => {
                drop(queue);
                #[cfg(target_os = "linux")]
                if self.mapping.as_ref().is_some_and(|mapping| mapping.copy(parts, offset)) {
                    return Ok(());
                }
                return self.write_in_turn(parts, offset);
            }
            None => {
                *queue = Some([(parts.to_vec(), offset)].into());
                drop(queue);
                let outcomes =
                    std::iter::from_fn(|| self.next_queued()).map(|(parts, at)| self.write_in_turn(&parts, at));
                return outcomes.fold(Ok(()), Result::and);
            }
        }
        Ok(())
    }

    /// Closes the queue if it is empty.
    fn next_queued(&self) -> Option<Write> {
        let mut queue = self.queue.lock().expect(UNPOISONED);
        queue.take_if(|queued| queued.is_empty());
        queue.as_mut()?.pop_front()
    }

    fn write_in_turn(&self, parts: &[Bytes], start: u64) -> io::Result<()> {
        let mut offset = start;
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
        // ext4 flushes a file before it replaces another. This starts that now, beside the other work.
        #[cfg(target_os = "linux")]
        if self.will_replace {
            let _ =
                rustix::fs::fadvise(&self.file, start, (offset - start).try_into().ok(), rustix::fs::Advice::DontNeed);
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
