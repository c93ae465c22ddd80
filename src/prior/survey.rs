//! The two views of the groups that learning needs: a sample, and sums over all of them.

use rayon::prelude::*;

use super::screen::Screen;
use super::tally::{Counter, Tally};
use crate::error::Result;
use crate::key::hash;
use crate::reduce::{Groups, Stats, partition_of};

/// Groups to learn a prior from, wherever they are kept.
pub trait Survey {
    /// The number of groups, with or without rows.
    fn groups(&self) -> Result<u64>;
    /// The groups with rows whose key's hash is at most `bound`.
    fn sample(&self, bound: u64) -> Result<Vec<Stats>>;
    /// [`Tally::of`] all groups.
    fn tally(&self, screen: &Screen) -> Result<Tally>;
}

/// About `size` groups, chosen by key hash so that the layout of files cannot change the choice,
/// and whether they are all there are.
pub fn draw(survey: &dyn Survey, size: u64) -> Result<(Vec<Stats>, bool)> {
    let mut share = size as f64 / survey.groups()?.max(1) as f64;
    loop {
        let sample = survey.sample((share * u64::MAX as f64) as u64)?;
        // It comes up short where most groups have no usable rows.
        if share >= 1.0 || sample.len() as u64 * 2 >= size {
            return Ok((sample, share >= 1.0));
        }
        share *= size as f64 / sample.len().max(1) as f64;
    }
}

impl Groups {
    #[inline]
    fn visit_partition(&self, partition: usize, mut visit: impl FnMut(&[u64], Stats)) -> Result<()> {
        self.pages(partition).iter().try_for_each(|page| self.visit(&page.load()?, &mut visit))
    }
}

impl Survey for Groups {
    fn groups(&self) -> Result<u64> {
        Ok(self.len() as u64)
    }

    fn sample(&self, bound: u64) -> Result<Vec<Stats>> {
        let last = partition_of(bound);
        let parts = (0..=last).into_par_iter().map(|partition| {
            let mut found = Vec::with_capacity(self.pages(partition).iter().map(|page| page.len()).sum());
            self.visit_partition(partition, |key, stats| {
                if stats.n > 0.0 && (partition < last || hash(key) <= bound) {
                    found.push(stats);
                }
            })?;
            Ok(found)
        });
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    fn tally(&self, screen: &Screen) -> Result<Tally> {
        let parts = (0..self.partitions()).into_par_iter().map(|partition| {
            let (mut counter, screen) = (Counter::default(), *screen);
            self.visit_partition(
                partition,
                #[inline(always)]
                |_, stats| {
                    if let Some(stats) = screen.admit(stats) {
                        counter.count(stats);
                    }
                },
            )?;
            Ok(counter.finish())
        });
        Ok(Tally::merge(&parts.collect::<Result<Vec<_>>>()?))
    }
}

/// Groups in memory, each with its key's hash.
impl Survey for Vec<(u64, Stats)> {
    fn groups(&self) -> Result<u64> {
        Ok(self.len() as u64)
    }

    fn sample(&self, bound: u64) -> Result<Vec<Stats>> {
        Ok(self.iter().filter(|(hash, stats)| *hash <= bound && stats.n > 0.0).map(|(_, stats)| *stats).collect())
    }

    fn tally(&self, screen: &Screen) -> Result<Tally> {
        Ok(Tally::of(screen, &self.sample(u64::MAX)?))
    }
}
