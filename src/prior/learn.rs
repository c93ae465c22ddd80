//! Learning a prior from the groups. `docs/models.md` gives the reason for each step.

use std::sync::LazyLock;

use super::precision::Spreads;
use super::screen::{Pooling, Screen, ranked};
use super::survey::{Survey, draw};
use super::tally::Tally;
use super::{Model, Population, Prior, evidence};
use crate::error::{Error, Result};
use crate::reduce::Stats;
use crate::special::curve::Curve;
use crate::special::student;

/// Up to this many groups, every step sees all of them.
const WHOLE_GROUPS: u64 = 1 << 16;
/// Beyond that, quantiles come from half as many, and α and β from a tenth of the groups, up to this many.
const MOST_SAMPLED: u64 = 1 << 19;
/// The prior may drag this share of groups outside their own 99% interval.
const CONFLICT_SHARE: f64 = 0.05;
const CONFLICT_TAIL: f64 = 0.005;

/// How to arrive at a prior.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub(crate) model: Model,
    /// False for plain maximum evidence.
    pub(crate) guarded: bool,
    /// The sd or the mean, if the model has one and it was given.
    pub(crate) known: Option<f64>,
    /// The prior's own numbers, in the order of [`Model::parameters`], if they were given.
    pub(crate) given: Option<Vec<f64>>,
}

/// A prior, and what its user should know of how it came about.
#[derive(Clone, Debug)]
pub struct Learned {
    /// The prior and the groups that it pools.
    pub population: Population,
    /// Remarks, in plain words.
    pub notes: Vec<&'static str>,
}

fn no_spread() -> Error {
    Error::Data(
        "no group has two different values (wild groups aside), so the spread cannot be learned; give it with --prior"
            .into(),
    )
}

/// What the steps work on: all in units from the screen's origin.
struct Evidence<'a> {
    survey: &'a dyn Survey,
    screen: Screen,
    sample: Vec<Stats>,
    is_whole: bool,
    tally: Tally,
    notes: Vec<&'static str>,
}

impl Recipe {
    /// The prior, if it needs no data.
    pub(crate) fn fixed(&self) -> Option<Prior> {
        Some(match (self.model, self.given.as_deref()?) {
            (Model::NormalGamma, &[mu, kappa, alpha, beta]) => Prior::NormalGamma { mu, kappa, alpha, beta },
            (Model::KnownVariance, &[mu, tau]) => Prior::KnownVariance { mu, tau, sd: self.known? },
            (_, numbers) => Prior::KnownMean { alpha: numbers[0], beta: numbers[1], mean: self.known? },
        })
    }

    /// Learns whatever was not given.
    pub fn learn(&self, survey: &dyn Survey) -> Result<Learned> {
        if let Some(prior) = self.fixed() {
            return Ok(Learned { population: Population { prior, pooling: Pooling::All }, notes: Vec::new() });
        }
        let (raw, is_whole) =
            draw(survey, if survey.groups()? <= WHOLE_GROUPS { WHOLE_GROUPS } else { WHOLE_GROUPS / 2 })?;
        if raw.is_empty() {
            return Err(Error::Data(
                "no row has a usable value, so there is no prior to learn; give one with --prior".into(),
            ));
        }
        let mut screen = Screen::new(&raw, self.guarded);
        let mut tally = survey.tally(&screen)?;
        let too_few = self.guarded && self.given.is_none() && tally.groups() < 3.0;
        if too_few && tally.m2() == 0.0 {
            screen.pooling = Pooling::All;
            tally = survey.tally(&screen)?;
        }
        let mut data =
            Evidence { survey, screen, sample: screen.admit_all(raw).collect(), is_whole, tally, notes: Vec::new() };
        let (origin, unit) = (screen.origin, screen.unit);
        let known = self
            .known
            .map(|known| if self.model == Model::KnownMean { (known - origin) / unit } else { (known / unit).powi(2) });
        let grand_mean = data.tally.centre(f64::INFINITY);
        let has_spread = match self.model {
            Model::KnownMean => {
                self.given.is_some()
                    || data.tally.m2() + data.tally.between(f64::INFINITY, known.unwrap_or(grand_mean)) > 0.0
            }
            _ => known.is_some() || data.tally.m2() > 0.0,
        };
        if !has_spread {
            return Err(no_spread());
        }
        if self.given.is_some() {
            let shared = if self.model == Model::KnownMean {
                origin + unit * grand_mean
            } else {
                unit * data.tally.within_variance().sqrt()
            };
            return Self { known: Some(shared), ..self.clone() }.learn(survey);
        }
        let [centre, kappa, alpha, variance] = match self.model {
            Model::KnownMean => data.known_mean(known, self.guarded)?,
            _ if too_few => data.too_few(known),
            Model::KnownVariance => data.known_variance(known, self.guarded),
            Model::NormalGamma => data.normal_gamma(self.guarded)?,
        };
        let (mu, sd, beta) = (origin + unit * centre, unit * variance.sqrt(), alpha * variance * unit * unit);
        let prior = match self.model {
            Model::NormalGamma => Prior::NormalGamma { mu, kappa, alpha, beta },
            Model::KnownVariance => Prior::KnownVariance { mu, tau: sd / kappa.sqrt(), sd: self.known.unwrap_or(sd) },
            Model::KnownMean => Prior::KnownMean { alpha, beta, mean: self.known.unwrap_or(mu) },
        };
        prior.check().map_err(|cause| {
            Error::Data(format!("learning overflowed ({cause}); rescale the values, or give --prior"))
        })?;
        if too_few {
            data.notes.push("with fewer than three groups to learn from, every group is unpooled");
        }
        Ok(Learned {
            population: Population { prior, pooling: if too_few { Pooling::None } else { screen.pooling } },
            notes: data.notes,
        })
    }
}

/// The centre, κ, α and β/α.
type Numbers = [f64; 4];

impl Evidence<'_> {
    /// A larger sample, for the steps that need one, unless the first already holds every group.
    fn larger_sample(&self) -> Result<Option<Vec<Stats>>> {
        let size = (self.survey.groups()? / 10).clamp(WHOLE_GROUPS, MOST_SAMPLED);
        (!self.is_whole).then(|| Ok(self.screen.admit_all(draw(self.survey, size)?.0).collect())).transpose()
    }

    /// Only groups without rows use the centre and κ, which make their range cover the others.
    fn too_few(&self, known: Option<f64>) -> Numbers {
        let variance = known.unwrap_or_else(|| self.tally.within_variance());
        let farthest = self.sample.iter().fold(0.0, |most: f64, stats| most.max(stats.mean.abs()));
        [0.0, variance / (variance + (2.0 * farthest).powi(2)), 0.5, variance]
    }

    fn known_variance(&mut self, known: Option<f64>, guarded: bool) -> Numbers {
        let (fitted, variance) = self.tally.random_intercepts(known, guarded);
        let kappa = if guarded { self.tolerated_kappa(fitted) } else { fitted };
        if kappa < fitted {
            self.notes.push(
                "the groups do not look like one population, so the prior was weakened; try --prior-by or --transform",
            );
        }
        [self.tally.centre(kappa), kappa, f64::INFINITY, variance]
    }

    fn normal_gamma(&mut self, guarded: bool) -> Result<Numbers> {
        let [centre, kappa, _, shared] = self.known_variance(None, guarded);
        if !guarded {
            return self.most_evident([centre, kappa.min(1e3).ln(), 1.0, shared.ln()], true, true);
        }
        let (alpha, variance) = self.precision(shared, |stats| (stats.n - 1.0, stats.m2))?;
        if !mostly_one_value(&self.sample) {
            return Ok([centre, kappa, alpha, variance]);
        }
        // A group's own spread then mostly tells how lucky it was, so the shared one must outweigh it.
        self.notes.push(
            "most rows hold one value, such as zero, so the groups' spreads lean on the shared one; see --calibrate",
        );
        Ok([centre, kappa, alpha.max(2.0 * self.tally.rows() / self.tally.groups()), shared])
    }

    fn known_mean(&self, known: Option<f64>, guarded: bool) -> Result<Numbers> {
        let centre = known.unwrap_or_else(|| self.tally.centre(f64::INFINITY));
        let shared = (self.tally.m2() + self.tally.between(f64::INFINITY, centre)) / self.tally.rows();
        if !guarded {
            return self.most_evident([centre, 0.0, 1.0, shared.ln()], false, known.is_none());
        }
        let (alpha, variance) = match self.tally.groups() {
            ..3.0 => (0.5, shared),
            _ => self.precision(shared, |stats| (stats.n, stats.m2 + stats.n * (stats.mean - centre).powi(2)))?,
        };
        Ok([centre, f64::INFINITY, alpha, variance])
    }

    fn most_evident(&self, start: evidence::Point, own_means: bool, free_centre: bool) -> Result<Numbers> {
        let climb = |start, groups: &[Stats]| evidence::maximize(groups, start, own_means, free_centre);
        let [centre, log_kappa, log_alpha, log_variance] =
            self.larger_sample()?.iter().fold(climb(start, &self.sample), |start, groups| climb(start, groups));
        Ok([centre, log_kappa.exp(), log_alpha.exp(), log_variance.exp()])
    }

    /// α and β/α, which never exceeds the shared variance, from each group's degrees of freedom and squares.
    fn precision(&self, shared: f64, spread: impl Fn(&Stats) -> (f64, f64)) -> Result<(f64, f64)> {
        let fit = |start, groups: &[Stats]| {
            let varying = groups.iter().map(&spread).filter(|&(_, squares)| squares > 0.0);
            Spreads::new(varying.map(|(df, squares)| (df, squares / shared))).fit(start)
        };
        let [log_alpha, log_ratio] =
            self.larger_sample()?.iter().fold(fit([1.0, -0.5], &self.sample), |start, groups| fit(start, groups));
        Ok((log_alpha.exp(), shared * log_ratio.min(0.0).exp()))
    }

    /// Lowers κ until it drags few groups outside their own t interval, unless skew can explain those that it does.
    fn tolerated_kappa(&self, fitted: f64) -> f64 {
        // With less than this, a group's own interval excludes nothing.
        const LEAST_DF: f64 = 0.5;
        static QUANTILE: LazyLock<Curve> =
            LazyLock::new(|| Curve::fit(LEAST_DF, 0.0, |df| student::quantile(CONFLICT_TAIL, df)));
        let varying = self.sample.iter().filter(|stats| stats.m2 > 0.0 && stats.n - 1.0 >= LEAST_DF);
        let reach = |stats: &Stats| QUANTILE.at(stats.n - 1.0) * (stats.m2 / ((stats.n - 1.0) * stats.n)).sqrt();
        let groups: Vec<(&Stats, f64)> = varying.map(|stats| (stats, reach(stats))).collect();
        let rank = (groups.len().saturating_sub(1) as f64 * CONFLICT_SHARE).ceil() as usize;
        let lowered = |kappa: f64, widening: f64| {
            let centre = self.tally.centre(kappa);
            let excess = |&(stats, reach): &(&Stats, f64)| {
                (stats.n * reach * widening, (stats.mean - centre).abs() - reach * widening)
            };
            let dragged = groups.iter().map(excess).filter(|(room, excess)| *room < kappa * excess);
            let mut limits: Vec<f64> = dragged.map(|(room, excess)| room / excess).collect();
            (limits.len() > rank).then(|| ranked(&mut limits, rank))
        };
        // A group that has missed the long tail has a low mean and an interval several times too narrow. Such tails
        // also raise the spread of all rows over that of the groups' true means, √(1 + κ), so that is the allowance.
        if lowered(fitted, (1.0 + fitted).sqrt()).is_none() {
            return fitted;
        }
        // The centre moves with κ, so a second round settles it.
        (0..2).fold(fitted, |kappa, _| lowered(kappa, 1.0).unwrap_or(kappa))
    }
}

/// Whether most rows seem to sit at the lowest or the highest value, as zeros do.
fn mostly_one_value(groups: &[Stats]) -> bool {
    let count = |holds: &dyn Fn(&Stats) -> bool| groups.iter().filter(|stats| holds(stats)).count();
    let means = || groups.iter().map(|stats| stats.mean);
    [means().fold(f64::MAX, f64::min), means().fold(f64::MIN, f64::max)].into_iter().any(|edge| {
        let stuck = count(&|stats| stats.n > 1.0 && stats.m2 == 0.0 && stats.mean == edge);
        // This holds for any group with at least half of its rows at the edge.
        let near = |stats: &Stats| stats.m2 > 0.0 && stats.n * (stats.mean - edge).powi(2) <= 1.001 * stats.m2;
        stuck >= 10 && stuck * 50 >= count(&|stats| stats.n > 1.0) && 2 * count(&near) > count(&|stats| stats.m2 > 0.0)
    })
}
