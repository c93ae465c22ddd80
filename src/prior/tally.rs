//! The random-intercept model: group means vary around a centre, and all groups share one variance.
//!
//! Its likelihood depends on the groups only through a few sums for each group size, so it is fitted
//! to all groups at the cost of one pass.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::screen::Screen;
use crate::key::hash;
use crate::reduce::{Stats, Tables};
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

/// Whole sizes below this are counted in an array, and the others in a map.
const SMALL_SIZES: usize = 1024;

/// A [`Tally`] in the making.
#[derive(Default)]
pub(super) struct Counter {
    small: Vec<Class>,
    others: Tables<Class>,
}

impl Counter {
    #[inline(always)]
    pub fn count(&mut self, Stats { n, mean, m2 }: Stats) {
        self.add(n, Class { groups: 1.0, rows: n, means: mean, squared_means: mean * mean, m2 });
    }

    #[inline(always)]
    fn add(&mut self, n: f64, class: Class) {
        let total = match self.small.get_mut(n as u32 as usize).filter(|_| f64::from(n as u32) == n) {
            Some(total) => total,
            None => self.find(n),
        };
        total.groups += class.groups;
        total.rows += class.rows;
        total.means += class.means;
        total.squared_means += class.squared_means;
        total.m2 += class.m2;
    }

    fn find(&mut self, n: f64) -> &mut Class {
        let is_whole = n as u64 as f64 == n;
        if is_whole && (n as usize) < SMALL_SIZES {
            self.small.resize(n as usize + 1, Class::zeroed());
            return &mut self.small[n as usize];
        }
        // The fractional sizes of discounted groups share a class within 0.1% of each other.
        let key = [n.to_bits() | if is_whole { 0 } else { (1 << 42) - 1 }];
        self.others.of_width(1).entry(&key, hash(&key) as u32)
    }

    pub fn finish(self) -> Tally {
        let others = self.others.0.iter().flat_map(|table| table.iter().map(|(_, class)| class));
        Tally(self.small.into_iter().filter(|class| class.groups > 0.0).chain(others).collect())
    }
}

impl Tally {
    /// The tally of those `groups` that pass the screen.
    pub fn of(screen: &Screen, groups: &[Stats]) -> Self {
        Self::of_admitted(screen.admit_all(groups.iter().copied()))
    }

    pub(super) fn of_admitted(groups: impl Iterator<Item = Stats>) -> Self {
        let mut counter = Counter::default();
        groups.for_each(|stats| counter.count(stats));
        counter.finish()
    }

    /// The tally of all the groups behind `parts`.
    pub fn merge(parts: &[Self]) -> Self {
        let mut counter = Counter::default();
        parts.iter().flat_map(|part| &part.0).for_each(|class| counter.add(class.n(), *class));
        counter.finish()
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
