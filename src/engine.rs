//! What a run may use of the machine, and how it reports back.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::error::{Error, Result};

/// Where the arithmetic runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// The CPU, unless the job is long enough to try a hardware GPU and that proves faster
    #[default]
    Auto,
    /// The SIMD kernel
    Cpu,
    /// The compute shader, on any Vulkan adapter with 64-bit floats
    Gpu,
}

/// Follows a run's progress, and can stop it. It is called from many threads.
pub trait Monitor: Send + Sync {
    /// A stage of `total` steps begins; the total of a stream is unknown.
    fn begin(&self, _stage: &'static str, _total: Option<u64>) {}
    /// Some steps of the current stage are done.
    fn advance(&self, _steps: u64) {}
    /// Whether the run should end with [`Error::Cancelled`].
    fn cancelled(&self) -> bool {
        false
    }
}

impl fmt::Debug for dyn Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Monitor")
    }
}

/// What a run may use. None of it changes a result computed on the CPU.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct Resources {
    /// Where the arithmetic runs
    #[arg(long, value_enum, default_value_t)]
    pub backend: Backend,
    /// Worker threads [default: one per core, and at least 16 for S3]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Keep groups on disk, in TMPDIR, past this much memory, such as 2GB [default: 80% of the machine or cgroup]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub memory_limit: Option<u64>,
    /// Receives progress, and may cancel.
    #[arg(skip)]
    pub monitor: Option<Arc<dyn Monitor>>,
}

fn bytes(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>().map(|size| size.0);
    size.ok().filter(|&size| size > 0).ok_or_else(|| "expected a size such as 500MB or 2GiB".into())
}

/// Code, stacks and the allocator's own needs.
const FIXED_BYTES: usize = 30 << 20;
/// Pages, batches and shuffled rows in one thread's hands, as measured on the benchmark workloads.
const THREAD_BYTES: usize = 56 << 20;
/// Threads that wait on a network are cheap, and each keeps requests in flight.
const REMOTE_THREADS: usize = 16;
const MAX_THREADS: usize = 1024;

/// [`Resources`], resolved and started.
#[derive(Clone)]
pub(crate) struct Engine {
    pool: Arc<ThreadPool>,
    monitor: Option<Arc<dyn Monitor>>,
    notes: Arc<Mutex<Vec<String>>>,
    pub backend: Backend,
    /// Bytes left for groups once every thread has its buffers.
    pub spare_bytes: usize,
}

impl Engine {
    pub fn start(resources: &Resources, remote: bool) -> Result<Self> {
        let memory = (resources.memory_limit.unwrap_or_else(default_memory) as usize).saturating_sub(FIXED_BYTES);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let wanted = resources.threads.map_or(if remote { cores.max(REMOTE_THREADS) } else { cores }, usize::from);
        let threads = wanted.min(memory / (THREAD_BYTES * 4 / 3)).clamp(1, MAX_THREADS);
        let pool = ThreadPoolBuilder::new().num_threads(threads).build();
        Ok(Self {
            pool: Arc::new(pool.map_err(|error| Error::io("starting threads", std::io::Error::other(error)))?),
            monitor: resources.monitor.clone(),
            notes: Arc::default(),
            backend: resources.backend,
            // Long keys or pages can double a lone thread's needs, and the allocator leaves gaps between the tables.
            spare_bytes: memory.saturating_sub(threads.max(2) * THREAD_BYTES) / 5 * 4,
        })
    }

    /// For a fresh attempt at a run.
    pub fn without_notes(&self) -> Self {
        Self { notes: Arc::default(), ..self.clone() }
    }

    /// For one of several reductions that run side by side.
    pub fn sharing_memory(&self, ways: usize) -> Self {
        Self { spare_bytes: self.spare_bytes / ways, ..self.clone() }
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.pool.install(work)
    }

    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    pub fn begin(&self, stage: &'static str, total: Option<u64>) {
        self.monitor.iter().for_each(|monitor| monitor.begin(stage, total));
    }

    /// Reports progress, and fails if the run was cancelled.
    pub fn advance(&self, steps: u64) -> Result<()> {
        let Some(monitor) = &self.monitor else { return Ok(()) };
        monitor.advance(steps);
        if monitor.cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Records something that the user should be told when the run ends.
    pub fn note(&self, text: impl Into<String>) {
        let (text, mut notes) = (text.into(), self.notes.lock().expect("notes are only pushed"));
        if !notes.contains(&text) {
            notes.push(text);
        }
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().expect("notes are only pushed").clone()
    }
}

fn default_memory() -> u64 {
    static BYTES: OnceLock<u64> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let Ok(mut system) = System::new() else { return u64::MAX };
        system.refresh_memory();
        let cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
            let only_this = ProcessesToUpdate::Some(&[pid]);
            system.refresh_processes_specifics(only_this, false, ProcessRefreshKind::nothing().without_tasks());
            system.process(pid)?.cgroup_limits()
        });
        let limits = [Some(system.total_memory()), cgroup.map(|limits| limits.total_memory)];
        limits.into_iter().flatten().filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX) / 5 * 4
    })
}
