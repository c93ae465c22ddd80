//! The random-intercept model: group means vary around a centre, and all groups share one variance.
//!
//! Its likelihood depends on the groups only through a few sums for each group size, so it is fitted
//! to all groups at the cost of one pass.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::screen::Screen;
use crate::reduce::{Stats, Table};
use crate::special::minimize::minimize;

/// The range of ln κ.
const LOG_KAPPA_MIDDLE: f64 = -22.5;
const LOG_KAPPA_REACH: f64 = 47.5;

/// Sums over the groups of one size.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(super) struct Class {
    pub groups: f64,
    pub rows: f64,
    means: f64,
    squared_means: f64,
    m2: f64,
}

impl Class {
    pub fn n(&self) -> f64 {
        self.rows / self.groups
    }

    /// The precision of a group's mean about the centre, in units of the shared precision.
    fn weight(&self, kappa: f64) -> f64 {
        self.n() / (1.0 + self.n() / kappa)
    }
}

/// Sums over groups, by group size. Tallies of disjoint groups can be merged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally(pub(super) Vec<Class>);

/// The fractional sizes of discounted groups share a class within 0.1% of each other.
#[inline]
fn class_of(n: f64) -> u64 {
    if n as u64 as f64 == n { n.to_bits() } else { n.to_bits() | ((1 << 42) - 1) }
}

impl Tally {
    /// The tally of those `groups` that pass the screen.
    pub fn of(screen: &Screen, groups: &[Stats]) -> Self {
        Self::of_admitted(screen.admit(groups))
    }

    pub(super) fn of_admitted(groups: impl Iterator<Item = Stats>) -> Self {
        Self::gather(groups.map(|Stats { n, mean, m2 }| Class {
            groups: 1.0,
            rows: n,
            means: mean,
            squared_means: mean * mean,
            m2,
        }))
    }

    /// The tally of all the groups behind `parts`.
    pub fn merge(parts: &[Self]) -> Self {
        Self::gather(parts.iter().flat_map(|part| part.0.iter().copied()))
    }

    #[inline]
    fn gather(classes: impl Iterator<Item = Class>) -> Self {
        let mut table = Table::<Class>::new(1);
        classes.for_each(|class| {
            let key = [class_of(class.n())];
            let total = table.entry(&key, crate::key::hash(&key) as u32);
            total.groups += class.groups;
            total.rows += class.rows;
            total.means += class.means;
            total.squared_means += class.squared_means;
            total.m2 += class.m2;
        });
        Self(table.iter().map(|(_, class)| class).collect())
    }

    pub(super) fn sum(&self, term: impl Fn(&Class) -> f64) -> f64 {
        self.0.iter().map(term).sum()
    }

    pub(super) fn groups(&self) -> f64 {
        self.sum(|class| class.groups)
    }

    pub(super) fn rows(&self) -> f64 {
        self.sum(|class| class.rows)
    }

    pub(super) fn m2(&self) -> f64 {
        self.sum(|class| class.m2)
    }

    /// The variance within groups, whatever their means.
    pub(super) fn within_variance(&self) -> f64 {
        self.m2() / (self.rows() - self.groups())
    }

    /// The best estimate of the centre; with an infinite κ, the mean of all rows.
    pub(super) fn centre(&self, kappa: f64) -> f64 {
        self.sum(|class| class.weight(kappa) * class.means) / self.sum(|class| class.weight(kappa) * class.groups)
    }

    /// The weighted squares of the groups' means about `centre`.
    pub(super) fn between(&self, kappa: f64, centre: f64) -> f64 {
        let squares = |class: &Class| class.squared_means - centre * (2.0 * class.means - class.groups * centre);
        self.sum(|class| class.weight(kappa) * squares(class).max(0.0))
    }

    /// κ (the shared variance over that between groups) and the shared variance, unless that is `known`.
    ///
    /// Unless it is `guarded` this is maximum likelihood. Otherwise it is REML plus the penalty ln κ,
    /// which keeps the variance between groups off zero.
    pub(super) fn random_intercepts(&self, known: Option<f64>, guarded: bool) -> (f64, f64) {
        let (df, m2) = (self.rows() - f64::from(guarded), self.m2());
        let kappa_at = |position: f64| (LOG_KAPPA_MIDDLE + position).exp();
        let deviance = |[position]: [f64; 1]| {
            let kappa = kappa_at(position);
            let between = self.between(kappa, self.centre(kappa));
            let misfit = known.map_or_else(|| df * (between / m2).ln_1p(), |variance| between / variance);
            let guard = if guarded { (self.sum(|class| class.weight(kappa) * class.groups) * kappa).ln() } else { 0.0 };
            misfit + self.sum(|class| class.groups * (class.n() / kappa).ln_1p()) + guard
        };
        let grid = (-10..=10)
            .map(|step| f64::from(step) * LOG_KAPPA_REACH / 10.0)
            .map(|position| (deviance([position]), position));
        let (_, start) = grid.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the grid is not empty");
        let kappa = kappa_at(minimize(deviance, [start], LOG_KAPPA_REACH)[0]);
        (kappa, known.unwrap_or_else(|| (m2 + self.between(kappa, self.centre(kappa))) / df))
    }
}
