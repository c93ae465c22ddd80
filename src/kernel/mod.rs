//! The arithmetic: posteriors from statistics, and tail probabilities from values.
//!
//! It exists three times: `scalar` to read and to test against, `simd` and the shader to run.

mod device;
mod gpu;
mod mean_field;
mod plan;
mod scalar;
mod simd;
#[cfg(test)]
mod tests;
mod timing;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use fearless_simd::Level;

use self::device::Device;
pub use self::device::GpuInfo;
use self::gpu::Gpu;
pub use self::mean_field::MeanField;
pub use self::plan::{Kind, Plan, Tail, least_df};
pub use self::scalar::Posterior;
pub use self::timing::{KernelSpeed, kernel_speeds};
use crate::engine::{Backend, Engine};
use crate::error::{Error, Result};
use crate::prior::Prior;
use crate::reduce::Transform;

/// `auto` looks at a GPU only if the CPU's kernel would take this long: opening one takes a few
/// tenths of a second, which must be a small share of the run even if the GPU then loses.
const WORTH_OPENING_SECONDS: f64 = 4.0;
/// Jobs with fewer output cells than this are not even timed.
const WORTH_TIMING_CELLS: u64 = 100_000_000;
/// The GPU must be this much faster on a trial, since all threads will share it.
const WORTH_USING_SPEEDUP: f64 = 2.0;
const TRIAL_ROWS: usize = 1 << 16;

/// The name of the CPU's vector instructions, and the GPUs, best first.
pub fn devices() -> (String, Vec<GpuInfo>) {
    (simd::instructions(), device::adapters().into_iter().map(|(info, _)| info).collect())
}

/// The largest difference between two kernels' outputs: relative, or absolute below one.
fn disagreement(a: &[Vec<f64>], b: &[Vec<f64>]) -> f64 {
    let differences = a.iter().flatten().zip(b.iter().flatten()).map(|(a, b)| (a - b).abs() / a.abs().max(1.0));
    differences.map(|difference| if difference.is_nan() { f64::INFINITY } else { difference }).fold(0.0, f64::max)
}

fn borrowed(inputs: &[Vec<f64>; 4]) -> [&[f64]; 4] {
    inputs.each_ref().map(Vec::as_slice)
}

/// Vulkan promises no more than 32-bit accuracy of 64-bit floats, so every device is tested first.
fn open_tested(allow_software: bool) -> Result<Arc<Device>> {
    let device = Arc::new(Device::open(allow_software)?);
    let prior = Prior::NormalGamma { mu: 1.0, kappa: 0.5, alpha: 2.0, beta: 3.0 };
    let columns = [Kind::Quantile, Kind::Elbo, Kind::ProbAbove].map(|kind| (kind, Tail::MEDIAN));
    let plan = Plan::posterior(vec![prior], &columns, Some(Transform::Log), 0.5);
    let inputs = plan.probe(1024);
    let found = Gpu::load(device.clone(), &plan)?.run(borrowed(&inputs))?;
    match disagreement(&simd::run(&plan, Level::new(), borrowed(&inputs)), &found) {
        ..=1e-12 => Ok(device),
        error => Err(Error::Device(format!(
            "the GPU ({}) is too inaccurate: off by {error:.0e} in a self-test",
            device.info.name
        ))),
    }
}

/// Chooses the backend for each of a run's plans.
pub struct Backends {
    engine: Engine,
    opening: Mutex<Option<JoinHandle<Result<Arc<Device>>>>>,
    device: OnceLock<Result<Arc<Device>, String>>,
    used_gpu: Arc<AtomicBool>,
}

impl Backends {
    /// A GPU that was asked for starts opening now, while the input is read.
    pub fn start(engine: &Engine) -> Self {
        let opening = (engine.backend == Backend::Gpu).then(|| std::thread::spawn(|| open_tested(true)));
        Self { engine: engine.clone(), opening: Mutex::new(opening), device: OnceLock::new(), used_gpu: Arc::default() }
    }

    fn device(&self) -> Result<Arc<Device>> {
        let open = || match self.opening.lock().expect("it is only taken").take() {
            Some(opening) => opening.join().unwrap_or_else(|_| Err(Error::Device("the GPU's driver crashed".into()))),
            None => open_tested(false),
        };
        self.device.get_or_init(|| open().map_err(|error| error.to_string())).clone().map_err(Error::Device)
    }

    /// A kernel for a plan that will see about this many rows in all.
    pub fn kernel(&self, plan: Plan, rows: u64) -> Result<Kernel> {
        let gpu = match self.engine.backend {
            Backend::Cpu => None,
            Backend::Gpu => Some(Gpu::load(self.device()?, &plan)?),
            Backend::Auto => self.faster_gpu(&plan, rows),
        };
        self.used_gpu.fetch_or(gpu.is_some(), Relaxed);
        Ok(Kernel {
            plan,
            gpu,
            given_up: AtomicBool::new(false),
            engine: self.engine.clone(),
            used_gpu: self.used_gpu.clone(),
        })
    }

    fn faster_gpu(&self, plan: &Plan, rows: u64) -> Option<Gpu> {
        let inputs = (rows.saturating_mul(plan.outputs() as u64) >= WORTH_TIMING_CELLS * self.engine.threads() as u64)
            .then(|| plan.probe(TRIAL_ROWS))?;
        let cpu_seconds = seconds(|| simd::run(plan, Level::new(), borrowed(&inputs)));
        if cpu_seconds * rows as f64 / ((TRIAL_ROWS * self.engine.threads()) as f64) < WORTH_OPENING_SECONDS {
            return None;
        }
        let gpu = Gpu::load(self.device().ok()?, plan).ok()?;
        gpu.run(borrowed(&inputs)).ok()?;
        (seconds(|| gpu.run(borrowed(&inputs))) * WORTH_USING_SPEEDUP < cpu_seconds).then_some(gpu)
    }

    /// Where the arithmetic ran.
    pub fn used(&self) -> Backend {
        if self.used_gpu.load(Relaxed) { Backend::Gpu } else { Backend::Cpu }
    }
}

impl Drop for Backends {
    /// A driver that is still loading can crash a process that exits.
    fn drop(&mut self) {
        self.opening.get_mut().ok().and_then(Option::take).map(JoinHandle::join);
    }
}

fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    std::hint::black_box(work());
    start.elapsed().as_secs_f64()
}

/// A plan with a backend. Many threads can run it at once.
pub struct Kernel {
    plan: Plan,
    gpu: Option<Gpu>,
    given_up: AtomicBool,
    engine: Engine,
    used_gpu: Arc<AtomicBool>,
}

impl Kernel {
    pub fn run(&self, inputs: [&[f64]; 4]) -> Result<Vec<Vec<f64>>> {
        match self.gpu.as_ref().filter(|_| !self.given_up.load(Relaxed)).map(|gpu| gpu.run(inputs)) {
            Some(Err(error)) if self.engine.backend == Backend::Auto => {
                self.given_up.store(true, Relaxed);
                self.used_gpu.store(false, Relaxed);
                self.engine.note(format!("{error}; the CPU finished the run"));
            }
            Some(outcome) => return outcome,
            None => {}
        }
        Ok(simd::run(&self.plan, Level::new(), inputs))
    }
}
