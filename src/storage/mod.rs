//! Files on local disk and objects on S3, behind one interface.

mod local;
#[cfg(target_os = "linux")]
mod mapping;
mod s3;
mod sink;
mod staged;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};

pub use self::local::{Extent, Scratch, same_modification};
pub use self::staged::{Replace, Staged, TemporaryFolder, remove_temporary_files};
use crate::error::{Error, Result};

pub fn total_length(parts: &[Bytes]) -> u64 {
    parts.iter().map(|part| part.len() as u64).sum()
}

/// The place of a file or folder.
#[derive(Clone, Debug)]
pub enum Location {
    Local(PathBuf),
    S3(s3::Key),
}

/// A file as it was when it was found.
#[derive(Clone, Debug)]
pub struct Object {
    pub location: Location,
    pub size: u64,
    /// The same for every path that reaches this file.
    pub identity: String,
    /// Changes whenever the content may have.
    pub stamp: String,
}

/// An open [`Object`]. Reads are positional, so threads can share it.
#[derive(Clone)]
pub struct Handle {
    pub name: String,
    pub size: u64,
    access: Access,
}

#[derive(Clone)]
enum Access {
    Local(Arc<File>),
    S3 { key: s3::Key, e_tag: String },
}

pub fn is_remote(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.starts_with(s3::SCHEME))
}

impl Location {
    pub fn parse(path: &Path) -> Result<Self> {
        match path.to_str().filter(|_| is_remote(path)) {
            Some(url) => s3::Key::parse(url).map(Self::S3),
            None => Ok(Self::Local(path.into())),
        }
    }

    /// The file here, if there is one.
    pub fn find(&self) -> Result<Option<Object>> {
        match self {
            Self::Local(path) => local::find(path),
            Self::S3(key) => key.find(),
        }
    }

    /// The file here, which must exist.
    pub fn require(&self) -> Result<Object> {
        self.find()?.ok_or_else(|| Error::io(self, io::Error::new(io::ErrorKind::NotFound, "no such file")))
    }

    /// The files below this folder, sorted by their relative paths. Paths that `wanted` refuses may be left out.
    pub fn list(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, Object)>> {
        let mut found = match self {
            Self::Local(path) => local::list(path, wanted)?,
            Self::S3(key) => key.list()?,
        };
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    /// A name that stays the same from any working directory.
    pub fn absolute(&self) -> String {
        let Self::Local(path) = self else { return self.to_string() };
        let path = Path::new(".").join(path);
        let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let whole = if path.is_dir() { path.canonicalize().ok() } else { resolved() };
        whole.unwrap_or(path).display().to_string()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::S3(key) => key.fmt(f),
        }
    }
}

impl Object {
    /// Fails with [`Error::Changed`], now or on a read, if this is no longer the file that was found.
    pub fn open(&self) -> Result<Handle> {
        let access = match &self.location {
            Location::Local(path) => Access::Local(Arc::new(local::open(path, &self.stamp)?)),
            Location::S3(key) => Access::S3 { key: key.clone(), e_tag: self.stamp.clone() },
        };
        Ok(Handle { name: self.location.to_string(), size: self.size, access })
    }
}

impl Handle {
    /// Copies a stream to a nameless temporary file, so that it can be read again.
    pub fn spool(name: &str, mut stream: impl Read) -> Result<Self> {
        let mut file = local::nameless_file()?;
        let size = io::copy(&mut stream, &mut file).map_err(|error| Error::io(name, error))?;
        Ok(Self { name: name.into(), size, access: Access::Local(Arc::new(file)) })
    }

    /// How much to ask for at once: a request to S3 costs as much as megabytes do.
    pub fn least_read(&self) -> u64 {
        if matches!(self.access, Access::Local(_)) { 4 << 10 } else { 8 << 20 }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_many(&[range])?.remove(0))
    }

    /// Reads several ranges, concurrently on S3. They may come from a damaged footer, so they are checked first.
    pub fn read_many(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if let Some(range) = ranges.iter().find(|range| range.start > range.end || range.end > self.size) {
            let cause = format!("damaged or truncated: it refers to bytes {range:?} of its {}", self.size);
            return Err(Error::data(&self.name, cause));
        }
        match &self.access {
            Access::Local(file) => {
                let read = |range: &Range<u64>| local::read(file, range).map_err(|error| Error::io(&self.name, error));
                ranges.iter().map(read).collect()
            }
            Access::S3 { key, e_tag } => key.read(ranges, e_tag),
        }
    }

    /// A range in consecutive blocks.
    pub fn blocks(self, range: Range<u64>) -> impl Iterator<Item = Result<Bytes>> + Send + use<> {
        let (step, end) = (self.least_read().max(256 << 10), range.end);
        range.step_by(step as usize).map(move |start| self.read(start..end.min(start + step)))
    }

    /// The 128-bit XXH3 hash of a range.
    pub fn hash(&self, range: Range<u64>) -> Result<u128> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        self.clone().blocks(range).try_for_each(|block| block.map(|block| hasher.update(&block)))?;
        Ok(hasher.digest128())
    }

    /// The whole file as a stream.
    pub fn stream(self) -> impl Read + Send + use<> {
        let size = self.size;
        BlockReader::new(self.blocks(0..size))
    }
}

/// Consecutive blocks as one stream.
pub struct BlockReader<I> {
    blocks: I,
    current: Bytes,
}

impl<I> BlockReader<I> {
    pub fn new(blocks: I) -> Self {
        Self { blocks, current: Bytes::new() }
    }
}

impl<E: std::error::Error + Send + Sync + 'static, I: Iterator<Item = Result<Bytes, E>>> Read for BlockReader<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.blocks.next().transpose().map_err(io::Error::other)?.unwrap_or_default();
        }
        let length = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
