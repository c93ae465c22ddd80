//! What every call goes through: its flags are parsed, it runs without the GIL, and its error is raised.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use groupbayes::{Error, Monitor};
use pyo3::prelude::*;

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// That of a main thread, on which the command does the same work.
const STACK_BYTES: usize = 8 << 20;

pub type Flags = Vec<OsString>;

/// Options as the command parses them, except that a name may hold commas: lists come as repeated flags.
pub fn parse<T: clap::Args>(flags: Flags) -> PyResult<T> {
    let command = T::augment_args(clap::Command::new("groupbayes").no_binary_name(true).disable_help_flag(true));
    let command = command.mut_args(|flag| if flag.get_id() == "quantiles" { flag } else { flag.value_delimiter(None) });
    let options = command.try_get_matches_from(flags).and_then(|matches| T::from_arg_matches(&matches));
    options.map_err(|error| raise(Error::Usage(error.to_string().trim_start_matches("error: ").trim_end().into())))
}

pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

/// The matching exception of `groupbayes.errors`.
pub fn raise(error: Error) -> PyErr {
    let class = match &error {
        Error::Usage(_) => "UsageError",
        Error::Data(_) => "DataError",
        Error::Io { source, .. } if source.kind() == ErrorKind::NotFound => "NotFoundError",
        Error::Io { .. } | Error::Changed(_) => "StorageError",
        Error::State(_) => "StateError",
        Error::Device(_) => "DeviceError",
        _ => "Error",
    };
    Python::attach(|py| {
        let exception =
            py.import("groupbayes.errors").and_then(|errors| errors.call_method1(class, (error.to_string(),)));
        exception.map_or_else(|failure| failure, PyErr::from_value)
    })
}

#[derive(Default)]
struct Interrupt(AtomicBool);

impl Monitor for Interrupt {
    fn cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Runs `work` on a thread of its own, because Python handles signals only on the calling one.
/// If a handler raises, the work is cancelled and waited for, so that it leaves nothing behind.
pub fn interruptible<T: Send>(
    py: Python,
    work: impl FnOnce(Arc<dyn Monitor>) -> groupbayes::Result<T> + Send,
) -> PyResult<T> {
    let interrupt = Arc::new(Interrupt::default());
    // The GIL stays free throughout, since pulling or dropping a stream that Python feeds takes it.
    py.detach(|| {
        std::thread::scope(|scope| {
            let ((running, ended), monitor) = (channel::<()>(), interrupt.clone());
            let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                let _running = running;
                work(monitor)
            })?;
            while ended.recv_timeout(SIGNAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| py.check_signals()).inspect_err(|_| interrupt.0.store(true, Relaxed))?;
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(raise)
        })
    })
}
