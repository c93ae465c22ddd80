//! Lets many threads write to one file at once.
//!
//! Linux runs one `write` at a time on a file, which bounds a large result on many cores. A thread that
//! would wait long copies into a mapping of the file instead: that costs more, but needs no turn.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::FallocateFlags;
use rustix::process::{Resource, getrlimit};

use super::total_length;

/// The file grows, and is mapped, by this much at a time.
const WINDOW_BYTES: usize = 32 << 20;
/// A shorter file is not worth it.
const LEAST_BYTES: u64 = 4 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;

pub struct Mapping {
    allocates: bool,
    /// `None` once the file could not grow.
    windows: Mutex<Option<Vec<Arc<MmapRaw>>>>,
}

impl Mapping {
    /// Only on file systems that overwrite in place, where a page that has been prepared cannot fail later.
    ///
    /// Allocating blocks ahead is faster. But ext4 flushes a file that replaces another only if its blocks
    /// are yet to be allocated, and without that a power cut could lose both.
    pub fn of(file: &File, will_replace: bool) -> Option<Self> {
        let kind = rustix::fs::fstatfs(file).ok()?.f_type;
        let allocates = kind == libc::EXT4_SUPER_MAGIC && !will_replace;
        // Growing past a limit on file size would raise a signal.
        let is_unlimited = getrlimit(Resource::Fsize).current.is_none();
        (is_unlimited && matches!(kind, libc::EXT4_SUPER_MAGIC | libc::TMPFS_MAGIC))
            .then(|| Self { allocates, windows: Mutex::new(Some(Vec::new())) })
    }

    /// Tries to make the file longer than this. It must precede every write, which it could otherwise cut off.
    pub fn grow(&self, file: &File, length: u64) {
        if length < LEAST_BYTES {
            return;
        }
        let mut state = self.windows.lock().expect("growing does not panic");
        while let Some(windows) = state.as_mut().filter(|windows| ((windows.len() * WINDOW_BYTES) as u64) < length) {
            match self.add_window(file, (windows.len() * WINDOW_BYTES) as u64) {
                Ok(window) => windows.push(Arc::new(window)),
                Err(_) => *state = None,
            }
        }
    }

    /// Unmaps the file, so that it can be cut.
    pub fn close(&mut self) {
        self.windows = Mutex::new(Some(Vec::new()));
    }

    fn add_window(&self, file: &File, start: u64) -> io::Result<MmapRaw> {
        match self.allocates {
            true => rustix::fs::fallocate(file, FallocateFlags::empty(), start, WINDOW_BYTES as u64)?,
            false => file.set_len(start + WINDOW_BYTES as u64)?,
        }
        let window = MmapOptions::new().offset(start).len(WINDOW_BYTES).map_raw(file)?;
        // These only make faults cheaper.
        let _ = [Advice::HugePage, Advice::Random].map(|advice| window.advise(advice));
        Ok(window)
    }

    /// Copies `parts` end to end, to a place that no other thread writes to. Tells whether that was possible.
    pub fn copy(&self, parts: &[Bytes], offset: u64) -> bool {
        let (index, mut place) = (offset as usize / WINDOW_BYTES, offset as usize % WINDOW_BYTES);
        let end = place + total_length(parts) as usize;
        let windows = self.windows.lock().expect("growing does not panic");
        let Some(window) = windows.iter().flatten().nth(index).filter(|_| end <= WINDOW_BYTES).cloned() else {
            return false;
        };
        drop(windows);
        let start = place / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        // A full disk is an error here, where a fault would be a signal.
        if window.advise_range(Advice::PopulateWrite, place, end - place).is_err() {
            return false;
        }
        for part in parts {
            // SAFETY: the parts end within the window, and nothing holds a reference to its bytes.
            unsafe { window.as_mut_ptr().add(place).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            place += part.len();
        }
        // SAFETY: a shared mapping keeps its content. Its pages merely stop counting as this process's memory.
        let _ = unsafe {
            window.unchecked_advise_range(
                UncheckedAdvice::DontNeed,
                start,
                end.next_multiple_of(HUGE_PAGE_BYTES) - start,
            )
        };
        true
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn copies_reach_the_file_unless_they_leave_their_window() {
        for allocates in [true, false] {
            let (file, edge) = (tempfile::tempfile().unwrap(), 2 * WINDOW_BYTES as u64);
            let mapping = Mapping { allocates, windows: Mutex::new(Some(Vec::new())) };
            let (parts, mut found) = ([Bytes::from("ab"), Bytes::from("cde")], [1; 7]);
            mapping.grow(&file, edge);
            assert!(!mapping.copy(&parts, edge - 4) && !mapping.copy(&parts, edge));
            assert!(mapping.copy(&parts, edge - 6));
            file.read_exact_at(&mut found, edge - 7).unwrap();
            assert_eq!(&found, b"\0abcde\0");
        }
    }
}
