//! The models, their priors, and how a prior is learned from the groups themselves.

mod evidence;
mod learn;
mod precision;
mod screen;
mod segments;
mod survey;
mod tally;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::learn::{Learned, Recipe};
pub use self::screen::{Limits, Pooling, Screen};
pub use self::segments::{Assigner, Priors, Segment, learn_segments};
pub use self::survey::Survey;
pub use self::tally::Tally;
use crate::error::{Result, require};

/// What is unknown about each group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Model {
    /// Each group has its own mean and its own spread
    #[default]
    NormalGamma,
    /// Each group has its own mean; all share one spread
    KnownVariance,
    /// Each group has its own spread; all share one mean
    KnownMean,
}

impl Model {
    /// The names of the prior's numbers, and of the known quantity.
    pub(crate) fn parameters(self) -> (&'static [&'static str], Option<&'static str>) {
        match self {
            Self::NormalGamma => (&["mu", "kappa", "alpha", "beta"], None),
            Self::KnownVariance => (&["mu", "tau"], Some("sd")),
            Self::KnownMean => (&["alpha", "beta"], Some("mean")),
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(clap::ValueEnum::to_possible_value(self).expect("no model is hidden").get_name())
    }
}

/// What is believed of a group's mean μ and precision λ before its rows are seen. Gamma(α, β) has rate β.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "each variant's formula defines its fields")]
pub enum Prior {
    /// μ ~ N(`mu`, 1/(`kappa` λ)) and λ ~ Gamma(`alpha`, `beta`).
    NormalGamma { mu: f64, kappa: f64, alpha: f64, beta: f64 },
    /// μ ~ N(`mu`, `tau`²), and values have standard deviation `sd`.
    KnownVariance { mu: f64, tau: f64, sd: f64 },
    /// λ ~ Gamma(`alpha`, `beta`), and values have this `mean`.
    KnownMean { alpha: f64, beta: f64, mean: f64 },
}

impl Prior {
    /// The model that this is a prior of.
    pub fn model(&self) -> Model {
        match self {
            Self::NormalGamma { .. } => Model::NormalGamma,
            Self::KnownVariance { .. } => Model::KnownVariance,
            Self::KnownMean { .. } => Model::KnownMean,
        }
    }

    /// The numbers with their names.
    pub fn numbers(&self) -> Vec<(&'static str, f64)> {
        let (names, known) = self.model().parameters();
        let values = match *self {
            Self::NormalGamma { mu, kappa, alpha, beta } => vec![mu, kappa, alpha, beta],
            Self::KnownVariance { mu, tau, sd } => vec![mu, tau, sd],
            Self::KnownMean { alpha, beta, mean } => vec![alpha, beta, mean],
        };
        names.iter().copied().chain(known).zip(values).collect()
    }

    /// How many rows the prior counts for in a group's mean.
    pub fn kappa(&self) -> f64 {
        match *self {
            Self::NormalGamma { kappa, .. } => kappa,
            Self::KnownVariance { tau, sd, .. } => (sd / tau).powi(2),
            Self::KnownMean { .. } => f64::INFINITY,
        }
    }

    /// The prior of a group that stands alone: no pull on its mean, and one row's worth on its spread.
    pub(crate) fn unpooled(self) -> Self {
        let weaken = |alpha: f64, beta: f64| (alpha.min(0.5), beta * (alpha.min(0.5) / alpha));
        match self {
            Self::NormalGamma { mu, alpha, beta, .. } => {
                let (alpha, beta) = weaken(alpha, beta);
                Self::NormalGamma { mu, kappa: 0.0, alpha, beta }
            }
            Self::KnownVariance { mu, sd, .. } => Self::KnownVariance { mu, tau: f64::INFINITY, sd },
            Self::KnownMean { alpha, beta, mean } => {
                let (alpha, beta) = weaken(alpha, beta);
                Self::KnownMean { alpha, beta, mean }
            }
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.numbers().into_iter().try_for_each(|(name, value)| check_number(name, value))
    }
}

pub(crate) fn check_number(name: &str, value: f64) -> Result<()> {
    require(value.is_finite(), format_args!("the prior's {name} must be finite, not {value}"))?;
    require(
        value > 0.0 || ["mu", "mean"].contains(&name),
        format_args!("the prior's {name} must be positive, not {value}"),
    )
}

/// A prior, and which groups it applies to in full.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Population {
    /// The prior of the pooled groups.
    pub prior: Prior,
    /// Which groups those are.
    pub pooling: Pooling,
}

/// Where the prior comes from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PriorSource {
    /// Learned from the groups, with guards against wild groups and mixed populations.
    #[default]
    Learn,
    /// The maximum of the summed log evidence, without guards.
    Evidence,
    /// Numbers by name, such as `mu` and `kappa`.
    Numbers(Vec<(String, f64)>),
    /// The prior of an earlier result file.
    File(PathBuf),
}

impl From<Prior> for PriorSource {
    fn from(prior: Prior) -> Self {
        Self::Numbers(prior.numbers().into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

impl FromStr for PriorSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            Some((name.trim().to_lowercase(), value.trim().parse().ok()?))
        };
        Ok(match text {
            "learn" => Self::Learn,
            "evidence" => Self::Evidence,
            _ if !text.contains('=') || text.contains('/') || text.ends_with(".parquet") => Self::File(text.into()),
            _ => Self::Numbers(
                text.split(',').map(number).collect::<Option<_>>().ok_or("expected name=number,name=number,...")?,
            ),
        })
    }
}
