//! Simulated data, and the textbook formulas written plainly.

use rand::prelude::*;
use rand_distr::{Gamma, StandardNormal};
use statrs::distribution::StudentsT;

use crate::support::Row;

/// The prior that `simulate` draws from, as flags.
pub const TRUE_PRIOR: &str = "--prior mu=50,kappa=10,alpha=4,beta=16";

pub fn seeded(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

/// Rows of groups drawn from `TRUE_PRIOR`, in key order, and each group's true mean.
pub fn simulate(seed: u64, groups: i64, size: usize) -> (Vec<Row>, Vec<f64>) {
    let (mut rng, mut rows, mut means) = (seeded(seed), Vec::new(), Vec::new());
    for key in 0..groups {
        let sd = rng.sample(Gamma::<f64>::new(4.0, 1.0 / 16.0).unwrap()).sqrt().recip();
        let mean = 50.0 + sd / 10f64.sqrt() * rng.sample::<f64, _>(StandardNormal);
        rows.extend((0..size).map(|_| (key, mean + sd * rng.sample::<f64, _>(StandardNormal))));
        means.push(mean);
    }
    (rows, means)
}

/// Simulated rows in random order.
pub fn sample(groups: i64, size: usize) -> Vec<Row> {
    let mut rows = simulate(1, groups, size).0;
    rows.shuffle(&mut seeded(2));
    rows
}

pub fn mapped(rows: &[Row], change: impl Fn(f64) -> f64) -> Vec<Row> {
    rows.iter().map(|&(key, value)| (key, change(value))).collect()
}

pub fn values_of(rows: &[Row], key: i64) -> Vec<f64> {
    rows.iter().filter(|row| row.0 == key).map(|row| row.1).collect()
}

/// Count, mean and sum of squared deviations, in two passes.
pub fn moments(values: &[f64]) -> (f64, f64, f64) {
    let n = values.len() as f64;
    let mean = values.iter().sum::<f64>() / n.max(1.0);
    (n, mean, values.iter().map(|value| (value - mean).powi(2)).sum())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Model {
    NormalGamma,
    KnownVariance,
    KnownMean,
}

pub const MODELS: [Model; 3] = [Model::NormalGamma, Model::KnownVariance, Model::KnownMean];

pub struct Posterior {
    pub mean: f64,
    pub sd: f64,
    /// Scale of the distribution of the group's mean.
    pub mean_scale: f64,
    /// Scale of the distribution of the next value.
    pub scale: f64,
    pub df: f64,
}

impl Posterior {
    pub fn of_mean(&self) -> StudentsT {
        StudentsT::new(self.mean, self.mean_scale, self.df).unwrap()
    }

    pub fn of_next_value(&self) -> StudentsT {
        StudentsT::new(self.mean, self.scale, self.df).unwrap()
    }
}

impl Model {
    pub fn name(self) -> &'static str {
        ["normal-gamma", "known-variance", "known-mean"][self as usize]
    }

    /// Flags that give the prior which `posterior` assumes.
    pub fn flags(self) -> String {
        let priors = [TRUE_PRIOR, "--sd 3 --prior mu=49,tau=2", "--mean 51 --prior alpha=1.25,beta=7"];
        format!("--model {} {}", self.name(), priors[self as usize])
    }

    pub fn posterior(self, values: &[f64]) -> Posterior {
        let (n, mean, m2) = moments(values);
        match self {
            Self::NormalGamma => {
                let (kappa, alpha) = (10.0 + n, 4.0 + n / 2.0);
                let sd = ((16.0 + m2 / 2.0 + 10.0 * n * (mean - 50.0).powi(2) / (2.0 * kappa)) / alpha).sqrt();
                let (mean_scale, scale) = (sd / kappa.sqrt(), sd * (1.0 + 1.0 / kappa).sqrt());
                Posterior { mean: (10.0 * 50.0 + n * mean) / kappa, sd, mean_scale, scale, df: 2.0 * alpha }
            }
            Self::KnownVariance => {
                let variance = 1.0 / (n / 9.0 + 1.0 / 4.0);
                let mean = variance * (n * mean / 9.0 + 49.0 / 4.0);
                Posterior {
                    mean,
                    sd: 3.0,
                    mean_scale: variance.sqrt(),
                    scale: (9.0 + variance).sqrt(),
                    df: f64::INFINITY,
                }
            }
            Self::KnownMean => {
                let alpha = 1.25 + n / 2.0;
                let sd = ((7.0 + (m2 + n * (mean - 51.0).powi(2)) / 2.0) / alpha).sqrt();
                Posterior { mean: 51.0, sd, mean_scale: 0.0, scale: sd, df: 2.0 * alpha }
            }
        }
    }
}

/// How far `statrs` can be trusted for normal and Student-t probabilities.
pub const PROBABILITY_ACCURACY: f64 = 1e-9;
