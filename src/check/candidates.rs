//! The candidates of a check, and the second pass, which judges the held-out rows under each.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::filter;

use super::scores::{Candidate, Scores, size_classes};
use super::training::{Scale, Split, on_scale};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::kernel::Backends;
use crate::key::Encoder;
use crate::parallel;
use crate::predict::{Cases, Judge, Verdicts};
use crate::prior::{Model, Population, Priors, Recipe};
use crate::read::Scan;
use crate::reduce::{Groups, Lookup, Moments, Stats, Transform};
use crate::special::lanes::bits_where;

/// A model fitted on one of the scales.
struct Entrant {
    scale: usize,
    population: Population,
    judge: Judge,
}

pub struct Contest {
    /// All training rows as one group.
    whole: Stats,
    /// The variance within groups, for those that have none of their own.
    within: f64,
    entrants: Vec<Entrant>,
}

/// The statistics of all rows together, and the variance within groups.
fn totals(groups: &Groups) -> Result<(Stats, f64)> {
    let (mut whole, mut m2, mut df) = (Moments::default(), 0.0, 0.0);
    for page in groups.all_pages() {
        groups.visit(&page.load()?, |_, stats| {
            whole.merge(stats.into());
            (m2, df) = (m2 + stats.m2, df + (stats.n - 1.0).max(0.0));
        })?;
    }
    Ok((whole.stats(), m2 / df))
}

impl Contest {
    pub fn new(scales: &[Scale], backends: &Backends, engine: &Engine) -> Result<Self> {
        let (whole, within) = totals(&scales[0].groups)?;
        let plain = [Model::NormalGamma, Model::KnownVariance, Model::KnownMean].map(|model| (0, model));
        let mut entrants = Vec::new();
        engine.begin("learning the priors", None);
        for (scale, model) in plain.into_iter().chain((1..scales.len()).map(|scale| (scale, Model::NormalGamma))) {
            match (Recipe { model, guarded: true, known: None, given: None }).learn(&scales[scale].groups) {
                Ok(learned) => {
                    let judge = Judge::new(Priors::from(learned.population).table(), backends, 0)?;
                    learned.notes.into_iter().filter(|_| entrants.is_empty()).for_each(|note| engine.note(note));
                    entrants.push(Entrant { scale, population: learned.population, judge });
                }
                Err(Error::Data(cause)) if !entrants.is_empty() => {
                    engine.note(format!("left out a {model} model: {cause}"))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Self { whole, within, entrants })
    }

    /// What `fit` would use without flags.
    pub fn default_population(&self) -> Population {
        self.entrants[0].population
    }

    /// The textbook prediction from a group alone: a t around its mean. A group without a spread
    /// of its own borrows the one within groups, and one without rows takes all rows.
    fn unshrunk(&self, own: Stats) -> [f64; 3] {
        let stats = if own.n > 0.0 { own } else { self.whole };
        let (variance, df) = if stats.m2 > 0.0 {
            (stats.m2 / (stats.n - 1.0), stats.n - 1.0)
        } else {
            (self.within, self.whole.n - 1.0)
        };
        [stats.mean, (variance * (1.0 + 1.0 / stats.n)).sqrt(), df]
    }

    /// The scores of `raw`, `global` and each entrant whose scale can hold every held-out value,
    /// and whether those values are [piled](Scores::is_piled).
    pub fn judge(
        &self,
        scan: &Scan,
        split: Split,
        scales: &mut [Scale],
        engine: &Engine,
    ) -> Result<(Vec<Candidate>, bool)> {
        let mut sweeps = Vec::new();
        for scale in scales.iter_mut() {
            let own = scale.groups.sweeps(engine.spare_bytes / 3)?;
            sweeps = if own.len() > sweeps.len() { own } else { sweeps };
        }
        let (scales, mut totals) = (&*scales, vec![Scores::default(); 2 + self.entrants.len()]);
        for partitions in sweeps {
            let lookups: Vec<Lookup<Moments>> =
                scales.iter().map(|scale| scale.groups.lookup(partitions.clone())).collect::<Result<_>>()?;
            engine.begin("judging", scan.weight());
            let chunks = parallel::each(scan.chunks(engine), |chunk| {
                let (mut encoder, mut scores) =
                    (Encoder::new(&scales[0].groups.keys), vec![Scores::default(); totals.len()]);
                split.read(chunk, true, |keys, values, least| {
                    let held = BooleanArray::from(bits_where(values, |value| !value.is_nan()));
                    let keys: Vec<ArrayRef> = keys.iter().map(|key| filter(key, &held)).collect::<Result<_, _>>()?;
                    let values: Vec<f64> = held.values().set_indices().map(|row| values[row]).collect();
                    for (place, (scale, lookup)) in scales.iter().zip(&lookups).enumerate() {
                        let (mut found, mut groups) =
                            (Vec::with_capacity(values.len()), Vec::with_capacity(values.len()));
                        lookup.find(&mut encoder, &keys, |row, moments| {
                            found.push(values[row]);
                            groups.push(moments.unwrap_or_default().stats());
                        })?;
                        self.judge_batch(place, scale.transform, (&found, least), &groups, &mut scores)?;
                    }
                    Ok(())
                })?;
                Ok(scores)
            })?;
            chunks.iter().for_each(|scores| totals.iter_mut().zip(scores).for_each(|(total, part)| total.add(part)));
        }
        let flags = |entrant: &Entrant| match (scales[entrant.scale].transform, entrant.population.prior.model()) {
            (Some(transform), _) => (transform.name().to_string(), vec!["--transform".into(), transform.name().into()]),
            (None, model @ Model::NormalGamma) => (model.to_string(), Vec::new()),
            (None, model) => (model.to_string(), vec!["--model".into(), model.to_string()]),
        };
        let names = ["raw", "global"]
            .map(|name| (name.to_string(), None))
            .into_iter()
            .chain(self.entrants.iter().map(flags).map(|(name, flags)| (name, Some(flags))));
        let is_piled = totals[0].is_piled();
        let kept = names.zip(totals).filter(|(_, scores)| !scores.is_out);
        Ok((kept.map(|((name, flags), scores)| scores.finish(name, flags)).collect(), is_piled))
    }

    fn judge_batch(
        &self,
        scale: usize,
        transform: Option<Transform>,
        (values, least): (&[f64], f64),
        groups: &[Stats],
        scores: &mut [Scores],
    ) -> Result<()> {
        let ((baselines, scores), sizes) = (scores.split_at_mut(2), size_classes(groups));
        if scale == 0 {
            baselines[0].count_piles(values);
            let predictions: Vec<[f64; 3]> = groups.iter().map(|&own| self.unshrunk(own)).collect();
            let raw = [0, 1, 2].map(|column| predictions.iter().map(|prediction| prediction[column]).collect());
            let global = self.unshrunk(self.whole).map(|cell| vec![cell; groups.len()]);
            for (scores, columns) in baselines.iter_mut().zip([raw, global]) {
                scores.count(values, &sizes, &self.entrants[0].judge.judge_against(values, columns)?);
            }
        }
        let scaled = on_scale(transform, values, least);
        for (entrant, scores) in self.entrants.iter().zip(scores).filter(|(entrant, _)| entrant.scale == scale) {
            scores.is_out |= scaled.is_none();
            let (Some(scaled), mut cases) = (&scaled, Cases::default()) else { continue };
            scaled.iter().zip(groups).for_each(|(&value, &stats)| {
                cases.push(value, stats, usize::from(!entrant.population.pooling.pools(stats)))
            });
            let mut verdicts: Verdicts = entrant.judge.judge(&cases)?;
            if let Some(transform) = transform {
                verdicts.centres.iter_mut().for_each(|centre| *centre = transform.undo(*centre));
                verdicts.log_densities.iter_mut().zip(scaled).for_each(|(density, log_value)| *density -= log_value);
            }
            scores.count(values, &sizes, &verdicts);
        }
        Ok(())
    }
}
