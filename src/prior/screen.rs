//! Which groups are wild, and so neither shape the prior nor are pulled by it.

use serde::{Deserialize, Serialize};

use crate::reduce::Stats;

/// A group is always wild at this many times the spread, or the distance, of nine groups in ten.
const WILD_FACTOR: f64 = 100.0;
/// Nearer groups are wild too if at least this many form a cluster, as a sentinel value makes them do.
const CLUSTER_SIZE: usize = 3;

/// Which groups a prior applies to in full.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    /// Every group.
    All,
    /// Only groups without rows: there were too few others to learn from.
    None,
    /// The groups that are not wild.
    Within(Limits),
}

/// A group is wild beyond either limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// The median of the groups' means.
    pub origin: f64,
    /// The limit on |mean − `origin`|.
    pub distance: f64,
    /// The limit on √(M2/n).
    pub spread: f64,
}

impl Pooling {
    /// Whether this group is pooled.
    #[inline(always)]
    pub fn pools(&self, stats: Stats) -> bool {
        match self {
            Self::All => true,
            Self::None => stats.n == 0.0,
            Self::Within(limits) => (stats.n == 0.0) | limits.hold(for_learning(stats)),
        }
    }
}

impl Limits {
    #[inline]
    fn hold(&self, stats: Stats) -> bool {
        ((stats.mean - self.origin).abs() <= self.distance) & (stats.m2 <= stats.n * self.spread * self.spread)
    }
}

/// A group as learning sees it: a faded one is a single row, and a spread at rounding level is none.
#[inline]
fn for_learning(stats: Stats) -> Stats {
    let varies = (stats.n > 1.0) & (stats.m2 > stats.n * (4.0 * f64::EPSILON * stats.mean).powi(2));
    Stats { n: if stats.n > 1.0 { stats.n } else { 1.0 }, mean: stats.mean, m2: stats.m2 * f64::from(varies) }
}

/// Sets wild groups aside, and puts the others on a scale where their squares are safe.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Screen {
    pub(super) pooling: Pooling,
    pub(super) origin: f64,
    /// A power of two, so that scaling loses nothing.
    pub(super) unit: f64,
}

/// The value of rank `rank`, counted from zero.
pub fn ranked(values: &mut [f64], rank: usize) -> f64 {
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// The size of nine in ten of the positive `sizes`, the limit for any one, and the limit for a cluster.
fn fences(sizes: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut sizes: Vec<f64> = sizes.filter(|&size| size > 0.0).collect();
    let Some(last) = sizes.len().checked_sub(1) else { return [0.0, f64::MAX, f64::MAX] };
    let high_rank = (last as f64 * 0.9) as usize;
    let (high, middle) = (ranked(&mut sizes, high_rank), ranked(&mut sizes[..=high_rank], last / 2));
    // The heavier the tail below the ninth decile, the further out the cluster's fence.
    let factors = [WILD_FACTOR, WILD_FACTOR.min(8f64.sqrt() * high / middle)];
    let [single, cluster] = factors.map(|factor| if last < 2 { f64::MAX } else { (factor * high).min(f64::MAX) });
    [high, single, cluster]
}

impl Screen {
    /// From a sample that is not empty. Unless it is `guarded`, no group is wild.
    pub(super) fn new(sample: &[Stats], guarded: bool) -> Self {
        let seen = || sample.iter().copied().map(for_learning);
        let mut means: Vec<f64> = sample.iter().map(|stats| stats.mean).collect();
        let origin = ranked(&mut means, sample.len() / 2);
        let origin = origin.midpoint(ranked(&mut means[..=sample.len() / 2], (sample.len() - 1) / 2));
        let distances = fences(means.iter().map(|mean| (mean - origin).abs()));
        let spreads = fences(seen().map(|stats| (stats.m2 / stats.n).sqrt()));
        let single = Limits { origin, distance: distances[1], spread: spreads[1] };
        let [cluster, inner] =
            [1.0, 0.5].map(|share| Limits { origin, distance: distances[2] * share, spread: spreads[2] * share });
        let [not_extreme, not_beyond, not_near] =
            [single, cluster, inner].map(|limits| seen().filter(|&stats| limits.hold(stats)).count());
        // A natural tail thins out, so it has more groups just inside the fence than beyond it.
        let clustered = not_extreme - not_beyond >= not_beyond - not_near + CLUSTER_SIZE;
        let pooling = if guarded { Pooling::Within(if clustered { cluster } else { single }) } else { Pooling::All };
        let typical = [spreads[0], distances[0], origin.abs(), 1.0].into_iter().find(|size| size.is_normal());
        Self { pooling, origin, unit: typical.expect("the last is normal").log2().floor().exp2() }
    }

    /// A group in units from the origin, unless it is wild or has no rows.
    #[inline(always)]
    pub(super) fn admit(&self, stats: Stats) -> Option<Stats> {
        let (Stats { n, mean, m2 }, scale) = (for_learning(stats), 1.0 / self.unit);
        (stats.n > 0.0 && self.pooling.pools(stats)).then_some(Stats {
            n,
            mean: (mean - self.origin) * scale,
            m2: m2 * scale * scale,
        })
    }

    pub(super) fn admit_all(&self, groups: impl IntoIterator<Item = Stats>) -> impl Iterator<Item = Stats> {
        groups.into_iter().filter_map(|stats| self.admit(stats))
    }
}
