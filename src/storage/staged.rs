//! Atomic writes: the destination holds the old file until the whole new one takes its place.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::sink::Sink;
use super::{Location, local};
use crate::error::{Error, Result, require};

/// Temporary files that have a name, and would outlive a signal.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every unfinished output, then calls `end`, before which no other can appear.
/// It is meant for a signal handler's thread that is about to end the process.
pub fn remove_temporary_files<T>(end: impl FnOnce() -> T) -> T {
    let mut paths = unfinished();
    paths.drain(..).for_each(|path| drop(fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))));
    end()
}

/// A folder in TMPDIR that goes when it is dropped, or on a signal.
pub struct TemporaryFolder(tempfile::TempDir);

impl TemporaryFolder {
    pub fn create() -> Result<Self> {
        let (mut unfinished, folder) = (unfinished(), tempfile::tempdir().map_err(local::temporary_failure)?);
        unfinished.push(folder.path().into());
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        unfinished().retain(|path| path != self.path());
    }
}

/// What a commit may replace.
pub enum Replace {
    Anything,
    /// The file with this stamp, or no file. Otherwise the commit fails with [`Error::Changed`].
    /// Such a commit is also flushed to disk, since its content cannot be computed again.
    Only(Option<String>),
}

/// A file on its way to a destination. Dropping it leaves no trace.
pub struct Staged {
    destination: Location,
    sink: Sink,
    /// The temporary name and the final one, on local disk.
    names: Option<(PathBuf, PathBuf)>,
}

impl Staged {
    pub fn create(destination: Location) -> Result<Self> {
        let Location::Local(path) = &destination else {
            return Ok(Self { destination, sink: Sink::new(local::nameless_file()?, false), names: None });
        };
        require(path != "-", "this file cannot be standard output; for one named -, write ./-")?;
        let (file, names) = beside(path).map_err(|error| Error::io(&destination, error))?;
        Ok(Self { sink: Sink::new(file, names.1.exists()), destination, names: Some(names) })
    }

    pub fn destination(&self) -> &Location {
        &self.destination
    }

    /// Writes `parts` end to end. Many threads may do so at once.
    pub fn write_at(&self, parts: &[Bytes], offset: u64) -> Result<()> {
        self.sink.write_at(parts, offset).map_err(|error| Error::io(&self.destination, error))
    }

    /// Drops whatever an earlier attempt wrote.
    pub fn clear(&mut self) -> Result<()> {
        self.sink.clear().map_err(|error| Error::io(&self.destination, error))
    }

    pub fn commit(mut self, replace: Replace) -> Result<()> {
        let failed = |error| Error::io(&self.destination, error);
        let file = self.sink.finish().map_err(failed)?;
        let (temporary, target) = match (&self.destination, &self.names) {
            (Location::S3(key), _) => return key.upload(file, &replace),
            (_, names) => names.as_ref().expect("a local file has names"),
        };
        let Replace::Only(expected) = replace else { return fs::rename(temporary, target).map_err(failed) };
        file.sync_all().map_err(failed)?;
        // Locking the folder makes the comparison and the rename one step, and leaves no lock file.
        let folder = File::open(temporary.parent().expect("it was made in a folder")).map_err(failed)?;
        folder.lock().map_err(failed)?;
        if local::find(target)?.map(|current| current.stamp) != expected {
            return Err(Error::Changed(self.destination.to_string()));
        }
        fs::rename(temporary, target).and_then(|()| folder.sync_all()).map_err(failed)
    }
}

/// Makes a hidden file in the folder of `path`, or of the file that it links to.
fn beside(path: &Path) -> io::Result<(File, (PathBuf, PathBuf))> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&target).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file, so it cannot be replaced"));
    }
    let mode = old.as_ref().map_or(Permissions::from_mode(0o666), fs::Metadata::permissions);
    let mut unfinished = unfinished();
    let mut builder = tempfile::Builder::new();
    let made = builder.prefix(".groupbayes-").suffix(".tmp").permissions(mode.clone());
    // Rebuilding the error drops the temporary name from its message.
    let made = made.tempfile_in(target.parent().unwrap_or(&target)).map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::new(ErrorKind::NotFound, "its folder does not exist"),
        kind => kind.into(),
    })?;
    if old.is_some() {
        made.as_file().set_permissions(mode)?;
    }
    let (file, temporary) = made.keep()?;
    unfinished.push(temporary.clone());
    Ok((file, (temporary, target)))
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some((temporary, _)) = &self.names {
            // After a commit the name is already gone.
            let _ = fs::remove_file(temporary);
            unfinished().retain(|path| path != temporary);
        }
    }
}
