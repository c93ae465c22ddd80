//! What a kernel is to compute: the same plan drives the scalar, SIMD and GPU kernels.

use bytemuck::{NoUninit, Pod, Zeroable};
use rayon::prelude::*;

use crate::key::{bell, uniform};
use crate::prior::{Model, Prior};
use crate::reduce::Transform;
use crate::special::curve::Curve;
use crate::special::gamma::{log_gamma_ratio, mean_field_gap, stirling_remainder};
use crate::special::student::{self, NORMAL_DF};

/// The curves that every plan has, as functions of df = 2α; quantiles follow them.
pub const ZERO: usize = 0;
pub const REMAINDER: usize = 1;
/// The mean-field gap times df, which keeps it relatively accurate as it tends to zero.
pub const GAP: usize = 2;
pub const RATIO: usize = 3;

/// Every task takes four columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// From n, mean, M2 and the position of a prior, to a column for each step.
    Posterior,
    /// From a value and the centre, scale and df of a t, to the two-sided tail and the log density.
    Surprise,
}

macro_rules! kinds {
    ($($name:ident),*) => {
        /// A column that the posterior task can compute.
        #[derive(Clone, Copy, Debug, PartialEq, NoUninit)]
        #[repr(u32)]
        pub enum Kind { $($name),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}
kinds!(
    SampleSd, Mean, MeanBound, Sd, Quantile, Evidence, Elbo, Kl, Kappa, Alpha, Beta, Df, Scale, Shrinkage, ProbAbove
);

/// A probability as its distance from the nearer end, which keeps its digits near one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tail {
    pub mass: f64,
    pub upper: bool,
}

impl Tail {
    pub const MEDIAN: Self = Self { mass: 0.5, upper: false };

    /// 0.999999 stands for that decimal, whose complement is 1e-6, not for the nearest float.
    pub fn of(p: f64) -> Self {
        if p <= 0.5 {
            return Self { mass: p, upper: false };
        }
        let digits = p.to_string().split_off(2);
        let complement =
            10u64.pow(digits.len() as u32) - digits.parse::<u64>().expect("a float below one has at most 17 digits");
        Self { mass: format!("{complement}e-{}", digits.len()).parse().expect("it is a number"), upper: true }
    }

    pub fn sign(self) -> f64 {
        if self.upper { 1.0 } else { -1.0 }
    }

    /// The size of this quantile of the standard t, as a function of df.
    pub fn curve(self, least_df: f64) -> Curve {
        Curve::fit(least_df, f64::MIN_POSITIVE, |df| student::quantile(self.mass, df))
    }
}

#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct Step {
    pub kind: Kind,
    /// For bounds and quantiles: the curve of their t, and its sign.
    pub curve: u32,
    pub sign: f64,
}

/// A prior in the one form that the kernels use for all three models.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Hyper {
    pub mu: f64,
    /// Unused if the mean is known.
    pub kappa: f64,
    pub alpha: f64,
    /// If the variance is known, the sd.
    pub beta: f64,
    /// [`stirling_remainder`] of `alpha`.
    pub remainder: f64,
}

impl Hyper {
    fn new(prior: &Prior) -> Self {
        let (mu, kappa, alpha, beta) = match *prior {
            Prior::NormalGamma { mu, kappa, alpha, beta } => (mu, kappa, alpha, beta),
            Prior::KnownVariance { mu, sd, .. } => (mu, prior.kappa(), NORMAL_DF / 2.0, sd),
            Prior::KnownMean { alpha, beta, mean } => (mean, 1.0, alpha, beta),
        };
        Self { mu, kappa, alpha, beta, remainder: stirling_remainder(alpha) }
    }
}

pub struct Plan {
    pub task: Task,
    pub model: Model,
    pub priors: Vec<Prior>,
    pub hypers: Vec<Hyper>,
    pub steps: Vec<Step>,
    pub curves: Vec<Curve>,
    pub transform: Option<Transform>,
    /// On the model's scale.
    pub threshold: f64,
}

/// The fewest degrees of freedom that a group can have under these priors.
pub fn least_df(priors: &[Prior]) -> f64 {
    priors.iter().map(|prior| prior.restore(0.0, 0.0, 1.0).df).fold(NORMAL_DF, f64::min)
}

impl Plan {
    /// The priors share one model. The tail of a column matters only for bounds and quantiles.
    pub fn posterior(
        priors: Vec<Prior>,
        columns: &[(Kind, Tail)],
        transform: Option<Transform>,
        threshold: f64,
    ) -> Self {
        let (least_df, model) = (least_df(&priors), priors[0].model());
        let (mut curves, mut tails) = (shared_curves(least_df, model), Vec::<Tail>::new());
        let mut step = |&(kind, tail): &(Kind, Tail)| {
            let known = tails.iter().position(|known| known.mass == tail.mass);
            let curve = if tail == Tail::MEDIAN { ZERO } else { curves.len() + known.unwrap_or(tails.len()) };
            tails.extend((curve != ZERO && known.is_none()).then_some(tail));
            Step { kind, curve: curve as u32, sign: tail.sign() }
        };
        let steps = columns.iter().map(&mut step).collect();
        curves.par_extend(tails.par_iter().map(|tail| tail.curve(least_df)));
        Self {
            task: Task::Posterior,
            model,
            hypers: priors.iter().map(Hyper::new).collect(),
            priors,
            steps,
            curves,
            transform,
            threshold,
        }
    }

    pub fn surprise(least_df: f64) -> Self {
        let (model, (priors, hypers, steps)) = (Model::NormalGamma, Default::default());
        Self {
            task: Task::Surprise,
            model,
            priors,
            hypers,
            steps,
            curves: shared_curves(least_df, model),
            transform: None,
            threshold: 0.0,
        }
    }

    pub fn outputs(&self) -> usize {
        if self.task == Task::Surprise { 2 } else { self.steps.len() }
    }

    pub fn wants_evidence(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.kind, Kind::Evidence | Kind::Elbo))
    }

    /// Made-up inputs of ordinary sizes, for timing kernels and comparing them.
    pub fn probe(&self, rows: usize) -> [Vec<f64>; 4] {
        let typical = self.priors.first().map(|prior| prior.posterior(Default::default()));
        let (centre, sd) = typical.map_or((0.0, 1.0), |typical| (typical.mean, typical.sd));
        let cell = |row: u64, column: usize| {
            let (n, bell) = ((uniform(row, 0) * 40.0).floor(), bell(row));
            match self.task {
                Task::Posterior => {
                    [n, (centre + sd * bell) * n.min(1.0), sd * sd * (n - 1.0).max(0.0) * (0.5 + uniform(row, 4)), 0.0]
                        [column]
                }
                Task::Surprise => [bell / uniform(row, 4).powf(0.125), 0.0, 1.0, 4.0 + n][column],
            }
        };
        std::array::from_fn(|column| (0..rows as u64).map(|row| cell(row, column)).collect())
    }
}

fn shared_curves(least_df: f64, model: Model) -> Vec<Curve> {
    let mut curves = vec![Curve::fit(least_df, 1.0, |_| 0.0); RATIO + 1];
    curves[REMAINDER] = Curve::fit(least_df, 1.0, |df| stirling_remainder(df / 2.0));
    curves[RATIO] = Curve::fit(least_df, 1.0, |df| log_gamma_ratio(df / 2.0, 0.5));
    if model == Model::NormalGamma {
        curves[GAP] = Curve::fit(least_df, 0.0, |df| mean_field_gap(df / 2.0) * df);
    }
    curves
}
