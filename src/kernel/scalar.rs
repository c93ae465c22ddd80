//! The models, one group at a time: the reference that the SIMD kernel and the shader are held to.
//!
//! Derivations: Murphy, *Conjugate Bayesian analysis of the Gaussian distribution* (2007).

use super::plan::{GAP, Kind, Plan, Task};
use crate::prior::Prior;
use crate::reduce::Stats;
use crate::special::LN_2PI;
use crate::special::gamma::{log_gamma_ratio, mean_field_gap};
use crate::special::student::{self, NORMAL_DF};

/// What is known of one group once its rows are seen.
///
/// ```
/// use groupbayes::{Prior, Stats};
///
/// let prior = Prior::NormalGamma { mu: 0.0, kappa: 1.0, alpha: 1.0, beta: 1.0 };
/// let posterior = prior.posterior(Stats::of(&[1.0, 2.0, 3.0]));
/// assert_eq!((posterior.mean, posterior.df), (1.5, 5.0));
/// assert!((posterior.quantile(0.975) - 4.90056013092).abs() < 1e-10);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Posterior {
    /// The centre of the group's mean, and of its next value.
    pub mean: f64,
    /// The spread of its values: √(β/α), or the known sd.
    pub sd: f64,
    /// The rows behind `mean`, with the prior's; infinite if the mean is known.
    pub kappa: f64,
    /// The degrees of freedom, 2α, of both t distributions; 1e250 where they are normal.
    pub df: f64,
}

impl Posterior {
    /// The scale of the t distribution of the group's mean.
    pub fn mean_scale(&self) -> f64 {
        self.sd / self.kappa.sqrt()
    }

    /// The scale of the t distribution of its next value.
    pub fn scale(&self) -> f64 {
        self.sd * (1.0 + 1.0 / self.kappa).sqrt()
    }

    /// The quantile of its next value at probability `p`.
    pub fn quantile(&self, p: f64) -> f64 {
        self.mean + self.scale() * student::quantile(p.min(1.0 - p), self.df).copysign(p - 0.5)
    }

    /// The probability that its mean exceeds `threshold`.
    pub fn prob_above(&self, threshold: f64) -> f64 {
        let tail = if self.kappa.is_finite() {
            student::two_sided((self.mean - threshold) / self.mean_scale(), self.df) / 2.0
        } else {
            0.0
        };
        if self.mean > threshold { 1.0 - tail } else { tail }
    }
}

impl Prior {
    /// The prior's centre, and its sum of squares with the rows' about the posterior centre.
    fn centre_and_squares(&self, Stats { n, mean, m2 }: Stats) -> (f64, f64) {
        let (Self::NormalGamma { mu, .. } | Self::KnownVariance { mu, .. } | Self::KnownMean { mean: mu, .. }) = *self;
        (mu, m2 + n / (1.0 + n / self.kappa()) * (mean - mu) * (mean - mu))
    }

    /// The posterior of a group with `n` rows whose `mean` and `sd` are already known.
    pub(crate) fn restore(&self, n: f64, mean: f64, sd: f64) -> Posterior {
        let df = match *self {
            Self::NormalGamma { alpha, .. } | Self::KnownMean { alpha, .. } => 2.0 * alpha + n,
            Self::KnownVariance { .. } => NORMAL_DF,
        };
        Posterior { mean, sd, kappa: self.kappa() + n, df }
    }

    /// The conjugate update.
    pub fn posterior(&self, stats: Stats) -> Posterior {
        let (mu, squares) = self.centre_and_squares(stats);
        let mean = match stats.n / (self.kappa() + stats.n) {
            // Start from the nearer end, which keeps its digits.
            share @ ..0.5 => mu + share * (stats.mean - mu),
            _ => stats.mean - self.kappa() / (self.kappa() + stats.n) * (stats.mean - mu),
        };
        let sd = match *self {
            Self::NormalGamma { alpha, beta, .. } | Self::KnownMean { alpha, beta, .. } => {
                ((beta + squares / 2.0) / (alpha + stats.n / 2.0)).sqrt()
            }
            Self::KnownVariance { sd, .. } => sd,
        };
        self.restore(stats.n, mean, sd)
    }

    /// The log probability density of the group's rows under this prior.
    pub fn log_evidence(&self, stats: Stats) -> f64 {
        let ((_, squares), half_n) = (self.centre_and_squares(stats), stats.n / 2.0);
        let fit = match *self {
            // lnΓ(α) − lnΓ(α₀) + α₀ ln β₀ − α ln β, arranged so that a large α₀ does not cancel.
            Self::NormalGamma { alpha, beta, .. } | Self::KnownMean { alpha, beta, .. } => {
                log_gamma_ratio(alpha, half_n)
                    - alpha * (squares / 2.0 / beta).ln_1p()
                    - half_n * ((beta + squares / 2.0) / alpha).ln()
            }
            Self::KnownVariance { sd, .. } => -stats.n * sd.ln() - squares / sd / sd / 2.0,
        };
        fit - half_n * LN_2PI - (stats.n / self.kappa()).ln_1p() / 2.0
    }

    /// KL(q ‖ posterior) for the best mean-field q. The ELBO is the log evidence less this.
    pub fn mean_field_gap(&self, stats: Stats) -> f64 {
        if let Self::NormalGamma { alpha, .. } = self { mean_field_gap(alpha + stats.n / 2.0) } else { 0.0 }
    }
}

/// Runs a plan row by row. Only the quantiles and the gap come from the plan's curves.
pub fn run(plan: &Plan, [a, b, c, d]: [&[f64]; 4]) -> Vec<Vec<f64>> {
    let mut columns = vec![Vec::with_capacity(a.len()); plan.outputs()];
    for row in 0..a.len() {
        match plan.task {
            Task::Posterior => posterior_row(
                plan,
                Stats { n: a[row], mean: b[row], m2: c[row] },
                &plan.priors[d[row] as usize],
                &mut columns,
            ),
            Task::Surprise => {
                let (t, scale, df) = (((a[row] - b[row]) / c[row]).abs().min(f64::MAX), c[row], d[row]);
                columns[0].push(student::two_sided(t, df));
                columns[1].push(student::log_density(t, df) - scale.ln());
            }
        }
    }
    columns
}

fn posterior_row(plan: &Plan, stats: Stats, prior: &Prior, columns: &mut [Vec<f64>]) {
    let posterior = prior.posterior(stats);
    let gap = plan.curves[GAP].at(posterior.df) / posterior.df;
    let jacobian = if plan.transform.is_some() { stats.n * stats.mean } else { 0.0 };
    let evidence = if prior.kappa() > 0.0 { prior.log_evidence(stats) - jacobian } else { 0.0 };
    for (step, column) in plan.steps.iter().zip(columns) {
        let t = || step.sign * plan.curves[step.curve as usize].at(posterior.df);
        column.push(match step.kind {
            Kind::SampleSd => {
                if stats.n > 1.0 {
                    (stats.m2 / (stats.n - 1.0)).sqrt()
                } else {
                    0.0
                }
            }
            Kind::Mean => posterior.mean,
            Kind::MeanBound => posterior.mean + t() * posterior.mean_scale(),
            Kind::Sd => posterior.sd,
            Kind::Quantile => {
                let quantile = posterior.mean + t() * posterior.scale();
                plan.transform.map_or(quantile, |transform| transform.undo(quantile))
            }
            Kind::Evidence => evidence,
            Kind::Elbo => evidence - gap,
            Kind::Kl => gap,
            Kind::Kappa => posterior.kappa,
            Kind::Alpha => posterior.df / 2.0,
            Kind::Beta => posterior.sd * posterior.sd * posterior.df / 2.0,
            Kind::Df => posterior.df,
            Kind::Scale => posterior.scale(),
            Kind::Shrinkage => prior.kappa() / posterior.kappa,
            Kind::ProbAbove => posterior.prob_above(plan.threshold),
        });
    }
}
