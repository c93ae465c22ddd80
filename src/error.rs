//! The one error type.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// Why a run could not finish. Every message names the file, column or group that it concerns.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options are out of range or contradict each other.
    #[error("{0}")]
    Usage(String),
    /// The data cannot give a result: a missing column, a damaged file, an overflow.
    #[error("{0}")]
    Data(String),
    /// A file or object could not be read or written.
    #[error("{path}: {source}")]
    Io {
        /// The file or object.
        path: String,
        /// What the system said.
        source: std::io::Error,
    },
    /// A state file cannot take this run's input.
    #[error("{0}")]
    State(String),
    /// A file was replaced while this run was using it.
    #[error("{0}: changed while it was in use; run again")]
    Changed(String),
    /// The GPU that was asked for is missing or has failed.
    #[error("{0}")]
    Device(String),
    /// The [`Monitor`](crate::Monitor) asked to stop.
    #[error("cancelled")]
    Cancelled,
}

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn data(file: impl Display, cause: impl Display) -> Self {
        Self::Data(format!("{file}: {cause}"))
    }

    /// Says where a complaint about the data arose.
    pub(crate) fn within(self, place: &str) -> Self {
        if let Self::Data(cause) = self { Self::data(place, cause) } else { self }
    }

    pub(crate) fn io(path: impl Display, source: impl Into<std::io::Error>) -> Self {
        Self::Io { path: path.to_string(), source: source.into() }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Data(error.to_string())
    }
}

/// Fails with a usage error unless `holds`.
pub(crate) fn require(holds: bool, message: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Usage(message.to_string())) }
}

/// Runs library code that reports some failures by panicking, as `parquet` does on damaged pages
/// and `wgpu` on a lost device, and returns the panic's message without printing it.
pub(crate) fn contain<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    thread_local!(static CONTAINED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !CONTAINED.get() {
                report(info);
            }
        }));
    });
    let outer = CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(outer);
    outcome.map_err(|payload| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload.downcast_ref::<&str>().unwrap_or(&"unknown failure").to_string(),
    })
}
