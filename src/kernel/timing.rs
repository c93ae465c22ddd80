//! Times the kernels on made-up groups.

use std::time::Instant;

use fearless_simd::Level;
use rayon::prelude::*;

use super::gpu::Gpu;
use super::plan::{Kind, Plan, Tail};
use super::{borrowed, disagreement, open_tested, scalar, simd};
use crate::engine::{Backend, Engine};
use crate::error::Result;
use crate::prior::Prior;

/// Each measurement doubles its work until it lasts this long.
const LEAST_SECONDS: f64 = 0.1;
const BATCH_ROWS: usize = 1 << 16;
/// Enough to fill a large GPU, and few enough for the 128 MiB that every device can bind.
const RESIDENT_ROWS: usize = 1_500_000;

/// How fast one backend runs one task, on all threads.
#[derive(Clone, Debug, serde::Serialize)]
pub struct KernelSpeed {
    /// `posterior` (the default columns) or `score` (a tail probability and a log density).
    pub task: &'static str,
    /// `scalar`, `simd`, `gpu` (host to host) or `gpu without copies`.
    pub backend: &'static str,
    /// The instructions or the adapter.
    pub device: String,
    /// Groups, or rows, a second.
    pub per_second: f64,
    /// The worst difference from the scalar kernel: relative, or absolute below one.
    pub disagreement: f64,
}

/// A kernel with its inputs.
pub type Run<'a> = dyn Fn() -> Result<Vec<Vec<f64>>> + Sync + 'a;

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// The seconds that all threads take to run it so many times.
pub fn repeat(times: usize, run: &Run) -> Result<f64> {
    seconds(|| (0..times).into_par_iter().try_for_each(|_| run().map(std::hint::black_box).map(drop)))
}

/// Rows a second, given the seconds that it takes to process some rows so many times.
fn rate(rows: usize, seconds: impl Fn(usize) -> Result<f64>) -> Result<f64> {
    let mut times = rayon::current_num_threads();
    // The first round allocates.
    seconds(times)?;
    loop {
        match seconds(times)? {
            elapsed @ LEAST_SECONDS.. => return Ok((times * rows) as f64 / elapsed),
            _ => times *= 2,
        }
    }
}

pub fn kernel_speeds(engine: &Engine) -> Result<Vec<KernelSpeed>> {
    let device = match engine.backend {
        Backend::Cpu => None,
        Backend::Gpu => Some(open_tested(true)?),
        Backend::Auto => open_tested(true).inspect_err(|error| engine.note(error.to_string())).ok(),
    };
    let plain = [Kind::SampleSd, Kind::Mean, Kind::Sd, Kind::Evidence, Kind::Elbo].map(|kind| (kind, Tail::MEDIAN));
    let bounds = [0.025, 0.975].map(|p| (Kind::MeanBound, Tail::of(p)));
    let quantiles = [0.05, 0.5, 0.95].map(|p| (Kind::Quantile, Tail::of(p)));
    let prior = Prior::NormalGamma { mu: 100.0, kappa: 0.5, alpha: 4.0, beta: 75.0 };
    let posterior = Plan::posterior(vec![prior], &[&plain[..], &bounds, &quantiles].concat(), None, 0.0);
    let mut speeds = Vec::new();
    for (task, plan) in [("posterior", posterior), ("score", Plan::surprise(4.0))] {
        let inputs = plan.probe(BATCH_ROWS);
        let (inputs, reference) = (borrowed(&inputs), scalar::run(&plan, borrowed(&inputs)));
        let measure = |backend, device: &str, run: &Run| -> Result<KernelSpeed> {
            let disagreement = disagreement(&reference, &run()?);
            let per_second = rate(BATCH_ROWS, |times| repeat(times, run))?;
            Ok(KernelSpeed { task, backend, device: device.into(), per_second, disagreement })
        };
        speeds.push(measure("scalar", "CPU", &|| Ok(scalar::run(&plan, inputs)))?);
        speeds.push(measure("simd", &simd::instructions(), &|| Ok(simd::run(&plan, Level::new(), inputs)))?);
        if let Some(device) = &device {
            let gpu = Gpu::load(device.clone(), &plan)?;
            let name = format!("{}{}", device.info.name, if device.info.is_software { " (software)" } else { "" });
            let copied = measure("gpu", &name, &|| gpu.run(inputs))?;
            let many = plan.probe(if device.info.is_software { BATCH_ROWS } else { RESIDENT_ROWS });
            let dispatch = gpu.without_copies(borrowed(&many))?;
            let per_second = rate(many[0].len(), |times| seconds(|| dispatch(times)))?;
            speeds.extend([copied.clone(), KernelSpeed { backend: "gpu without copies", per_second, ..copied }]);
        }
    }
    Ok(speeds)
}
