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

use fearless_simd::Level;

use self::device::Device;
pub use self::device::GpuInfo;
use self::gpu::Gpu;
pub use self::mean_field::MeanField;
pub use self::plan::{Kind, Plan, Tail, least_df};
pub use self::scalar::Posterior;
pub use self::timing::{KernelSpeed, kernel_speeds};
use self::timing::{Run, repeat};
use crate::engine::{Backend, Engine};
use crate::error::{Error, Result};
use crate::prior::Prior;
use crate::reduce::Transform;

/// `auto` looks at a GPU only if the CPU's kernel would take this long. Opening and closing an H100 takes
/// 0.2 s, and the kernel is at most a fifth of a run, so either mistake then costs about a twentieth.
const WORTH_OPENING_SECONDS: f64 = 0.6;
/// A row costs the CPU no more than this, and each of its outputs that. Jobs that are short even so are not timed.
const MOST_ROW_SECONDS: f64 = 50e-9;
const MOST_OUTPUT_SECONDS: f64 = 3e-9;
/// The GPU must be this much faster on a trial.
const WORTH_USING_SPEEDUP: f64 = 1.3;
/// A trial's batches are as large as a scan's, or smaller if they have many outputs.
const TRIAL_ROWS: usize = 8192;
const TRIAL_CELLS: usize = 1 << 19;
const TRIAL_BATCHES_PER_THREAD: usize = 4;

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
        let (threads, outputs) = (self.engine.threads(), plan.outputs().max(1));
        let is_long = |row_seconds: f64| row_seconds * rows as f64 >= WORTH_OPENING_SECONDS;
        if !is_long((MOST_ROW_SECONDS + outputs as f64 * MOST_OUTPUT_SECONDS) / threads as f64)
            || !device::may_have_hardware()
        {
            return None;
        }
        // All threads take part, since they will share the GPU. The first round allocates.
        let (inputs, batches) = (plan.probe(TRIAL_ROWS.min(TRIAL_CELLS / outputs)), threads * TRIAL_BATCHES_PER_THREAD);
        let row_seconds = |run: &Run| {
            let round = || repeat(batches, run).ok();
            round().and_then(|_| round()).map(|seconds| seconds / (batches * inputs[0].len()) as f64)
        };
        let on_cpu = row_seconds(&|| Ok(simd::run(plan, Level::new(), borrowed(&inputs))))
            .filter(|&seconds| is_long(seconds))?;
        let gpu = Gpu::load(self.device().ok()?, plan).ok()?;
        let on_gpu = row_seconds(&|| gpu.run(borrowed(&inputs)))?;
        (on_gpu * WORTH_USING_SPEEDUP < on_cpu).then_some(gpu)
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
