//! What a fit predicts for single rows, and how those predictions are calibrated.

mod calibration;
mod leave_one_out;

pub use self::calibration::{Calibration, Map};
pub use self::leave_one_out::{NOT_CALIBRATED, calibrate};
use crate::error::Result;
use crate::kernel::{Backends, Kernel, Kind, Plan, Tail, least_df};
use crate::prior::Prior;
use crate::reduce::Stats;

/// Values, each with the statistics of the group that predicts it and the position of that group's prior.
#[derive(Default)]
pub struct Cases {
    pub values: Vec<f64>,
    groups: [Vec<f64>; 4],
}

impl Cases {
    #[inline]
    pub fn push(&mut self, value: f64, stats: Stats, prior: usize) {
        self.values.push(value);
        self.groups
            .iter_mut()
            .zip([stats.n, stats.mean, stats.m2, prior as f64])
            .for_each(|(column, cell)| column.push(cell));
    }

    pub fn clear(&mut self) {
        self.values.clear();
        self.groups.iter_mut().for_each(Vec::clear);
    }
}

/// For each case, on the model's scale.
pub struct Verdicts {
    pub centres: Vec<f64>,
    pub p_values: Vec<f64>,
    pub log_densities: Vec<f64>,
}

/// Judges values against their groups' predictive distributions.
pub struct Judge {
    posterior: Kernel,
    surprise: Kernel,
}

impl Judge {
    pub fn new(priors: Vec<Prior>, backends: &Backends, rows: u64) -> Result<Self> {
        let surprise = backends.kernel(Plan::surprise(least_df(&priors).min(1.0)), rows)?;
        let columns = [Kind::Mean, Kind::Scale, Kind::Df].map(|kind| (kind, Tail::MEDIAN));
        Ok(Self { posterior: backends.kernel(Plan::posterior(priors, &columns, None, 0.0), rows)?, surprise })
    }

    pub fn judge(&self, cases: &Cases) -> Result<Verdicts> {
        let predictive = self.posterior.run(cases.groups.each_ref().map(Vec::as_slice))?;
        self.judge_against(&cases.values, predictive.try_into().expect("the plan has three columns"))
    }

    /// Judges values against t distributions with these centres, scales and degrees of freedom.
    pub fn judge_against(&self, values: &[f64], [centres, scales, df]: [Vec<f64>; 3]) -> Result<Verdicts> {
        let [p_values, log_densities] =
            self.surprise.run([values, &centres, &scales, &df])?.try_into().expect("the task has two columns");
        Ok(Verdicts { centres, p_values, log_densities })
    }
}
