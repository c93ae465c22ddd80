//! Local files.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::{Location, Object};
use crate::error::{Error, Result};

/// The change time is part of it because, unlike the modification time, no tool can set it back.
fn stamp(file: &Metadata) -> String {
    format!(
        "{}:{}:{}.{}:{}.{}",
        file.ino(),
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec()
    )
}

/// Whether two stamps show one modification time, which moving a file keeps and writing another does not.
pub fn same_modification(a: &str, b: &str) -> bool {
    a.split(':').nth(2).is_some_and(|time| b.split(':').nth(2) == Some(time))
}

fn object(path: &Path, file: &Metadata) -> Object {
    let identity = format!("{}:{}", file.dev(), file.ino());
    Object { location: Location::Local(path.into()), size: file.len(), identity, stamp: stamp(file) }
}

fn metadata(path: &Path) -> Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        found => found.map(Some).map_err(|error| Error::io(path.display(), error)),
    }
}

pub fn find(path: &Path) -> Result<Option<Object>> {
    Ok(metadata(path)?.filter(Metadata::is_file).map(|file| object(path, &file)))
}

/// Follows links, but enters each folder once, by its own name if that is reached too.
pub fn list(root: &Path, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, Object)>> {
    let (mut found, mut entered) = (Vec::new(), HashSet::new());
    let mut pending = VecDeque::from([(root.to_path_buf(), String::new())]);
    while let Some((path, relative)) = pending.pop_front() {
        let failed = |error| Error::io(path.display(), error);
        let entry = match fs::metadata(&path) {
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) => continue,
            Err(_) if relative.is_empty() && metadata(&path)?.is_none() => continue,
            entry => entry.map_err(failed)?,
        };
        if entry.is_file() && !relative.is_empty() {
            found.push((relative, object(&path, &entry)));
        } else if entry.is_dir() && entered.insert((entry.dev(), entry.ino())) {
            let mut children = fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(failed)?;
            children.sort_by_cached_key(fs::DirEntry::file_name);
            for child in children {
                let below = Path::new(&relative).join(child.file_name()).display().to_string();
                match child.file_type().map_err(failed)?.is_symlink() {
                    _ if !wanted(&below) => {}
                    true => pending.push_back((child.path(), below)),
                    false => pending.push_front((child.path(), below)),
                }
            }
        }
    }
    Ok(found)
}

pub fn open(path: &Path, expected_stamp: &str) -> Result<File> {
    let failed = |error| Error::io(path.display(), error);
    let file = File::open(path).map_err(failed)?;
    let unchanged = stamp(&file.metadata().map_err(failed)?) == expected_stamp;
    if unchanged { Ok(file) } else { Err(Error::Changed(path.display().to_string())) }
}

/// Reads into memory that is not cleared first, which would cost a tenth of the read.
pub fn read(file: &File, range: &Range<u64>) -> io::Result<Bytes> {
    let length = (range.end - range.start) as usize;
    let mut buffer = Vec::with_capacity(length);
    while buffer.len() < length {
        let offset = range.start + buffer.len() as u64;
        let read =
            rustix::io::retry_on_intr(|| rustix::io::pread(file, rustix::buffer::spare_capacity(&mut buffer), offset));
        if read? == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "truncated while it was being read"));
        }
    }
    buffer.truncate(length);
    Ok(buffer.into())
}

pub fn temporary_failure(error: io::Error) -> Error {
    Error::io(format_args!("a temporary file in {}", std::env::temp_dir().display()), error)
}

/// A file without a name, which therefore vanishes however the process ends.
pub fn nameless_file() -> Result<File> {
    tempfile::tempfile().map_err(temporary_failure)
}

/// Disk space for what does not fit in memory. Nothing is created before the first write.
#[derive(Default)]
pub struct Scratch {
    file: Mutex<Option<Arc<File>>>,
    end: AtomicU64,
}

/// Words that were put in a [`Scratch`].
#[derive(Clone, Copy)]
pub struct Extent {
    offset: u64,
    pub words: usize,
}

impl Scratch {
    fn file(&self) -> Result<Arc<File>> {
        let mut file = self.file.lock().expect("opening does not panic");
        if file.is_none() {
            *file = Some(Arc::new(nameless_file()?));
        }
        Ok(file.clone().expect("just opened"))
    }

    pub fn put(&self, words: &[u64]) -> Result<Extent> {
        let offset = self.end.fetch_add(size_of_val(words) as u64, Ordering::Relaxed);
        self.file()?.write_all_at(bytemuck::cast_slice(words), offset).map_err(temporary_failure)?;
        Ok(Extent { offset, words: words.len() })
    }

    pub fn get(&self, extent: Extent) -> Result<Vec<u64>> {
        let mut words = vec![0; extent.words];
        self.file()?.read_exact_at(bytemuck::cast_slice_mut(&mut words), extent.offset).map_err(temporary_failure)?;
        Ok(words)
    }
}
