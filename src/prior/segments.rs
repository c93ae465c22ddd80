//! A prior for each value of some of the keys, and the way from a group to its prior.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::learn::Recipe;
use super::screen::Pooling;
use super::{Population, Prior};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::key::{Encoder, KeySchema, to_text};
use crate::parallel;
use crate::reduce::{BLOCK_GROUPS, Block, Groups, Lookup, PARTITIONS, Shuffle, Stats, Tables, by_partition};

/// Each segment's prior goes into the footer, which every reader of the result must parse.
const MOST_SEGMENTS: usize = 200_000;
/// What a group takes while it is sorted into its segment.
const MEMBER_BYTES: usize = 96;

/// The priors of a fit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Priors {
    /// For groups outside every segment; without segments, for all.
    #[serde(flatten)]
    pub overall: Population,
    /// The keys that define segments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prior_by: Vec<String>,
    /// The segments that were large enough to learn from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<Segment>,
}

/// One value of the `prior_by` keys, with its prior.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// The keys' values as text.
    pub key: Vec<Option<String>>,
    /// The prior.
    #[serde(flatten)]
    pub population: Population,
}

impl From<Population> for Priors {
    fn from(overall: Population) -> Self {
        Self { overall, prior_by: Vec::new(), segments: Vec::new() }
    }
}

impl Priors {
    /// The overall population, then those of the segments.
    pub(crate) fn populations(&self) -> impl Iterator<Item = &Population> {
        std::iter::once(&self.overall).chain(self.segments.iter().map(|segment| &segment.population))
    }

    /// For each population its prior, then that of its unpooled groups.
    pub(crate) fn table(&self) -> Vec<Prior> {
        self.populations().flat_map(|population| [population.prior, population.prior.unpooled()]).collect()
    }
}

/// The positions of the segment keys among all keys, and their own schema.
fn project(keys: &KeySchema, names: &[String]) -> Result<(Vec<usize>, KeySchema)> {
    let missing = |name| Error::Data(format!("the prior is by {name:?}, which is not a key"));
    let place = |name| keys.fields.iter().position(|field| field.name() == name).ok_or_else(|| missing(name));
    let places: Vec<usize> = names.iter().map(place).collect::<Result<_>>()?;
    let schema = KeySchema { fields: select(&keys.fields, &places) };
    Ok((places, schema))
}

fn select<T: Clone>(all: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| all[place].clone()).collect()
}

/// Learns each segment's prior just as if it were fitted alone. Also counts those too small for that.
pub fn learn_segments(
    groups: &mut Groups,
    names: &[String],
    recipe: &Recipe,
    engine: &Engine,
) -> Result<(Vec<Segment>, usize)> {
    groups.shrink_to(engine.spare_bytes / 2)?;
    let (groups, (places, schema)) = (&*groups, project(&groups.keys, names)?);
    let rounds = (groups.len() * MEMBER_BYTES).div_ceil((engine.spare_bytes / 2).max(1 << 20)).clamp(1, PARTITIONS);
    let (mut segments, mut total) = (Vec::new(), 0);
    for round in 0..rounds {
        let partitions = round * PARTITIONS / rounds..(round + 1) * PARTITIONS / rounds;
        let parcels = parallel::each(groups.blocks(BLOCK_GROUPS).into_iter().map(Ok), |pages| {
            let block = groups.block(&pages)?;
            let member = |(row, hash): (usize, u64)| {
                [hash, block.n[row].to_bits(), block.mean[row].to_bits(), block.m2[row].to_bits()]
            };
            let members: Vec<_> = groups.hashes(&pages)?.into_iter().enumerate().map(member).collect();
            let mut shuffle = Shuffle::new(&schema, 0);
            shuffle.add_unchanged(&select(&block.keys, &places), &members)?;
            let mut parcels = shuffle.finish()?;
            parcels.retain(|partition| partitions.contains(&partition));
            engine.advance(0).map(|()| parcels)
        })?;
        let learned = by_partition(parcels, PARTITIONS).into_par_iter().map(|arrivals| {
            let (mut numbers, mut members) = (Tables::<u64>::default(), Vec::<Vec<(u64, Stats)>>::new());
            for (shape, records) in arrivals {
                numbers.of_width(shape.width).update(&records, shape.extra, |member, number| {
                    if *number == 0 {
                        members.push(Vec::new());
                        *number = members.len() as u64;
                    }
                    let [n, mean, m2] = [1, 2, 3].map(|word| f64::from_bits(member[word]));
                    members[*number as usize - 1].push((member[0], Stats { n, mean, m2 }));
                });
            }
            // Hashes spread the segments evenly, so one partition tells of far too many at once.
            check_count(members.len() * PARTITIONS / 2)?;
            let (keys, numbers): (Vec<&[u64]>, Vec<u64>) = numbers.0.iter().flat_map(|table| table.iter()).unzip();
            let texts = schema
                .decode(&keys)?
                .iter()
                .zip(&schema.fields)
                .map(|(column, field)| to_text(column, field))
                .collect::<Result<Vec<_>>>()?;
            let segment = |(row, number): (usize, u64)| {
                let members = Some(&members[number as usize - 1])
                    .filter(|members| members.iter().filter(|(_, stats)| stats.n > 0.0).count() >= 3)?;
                let population = recipe.learn(members).ok()?.population;
                let key = texts.iter().map(|text| text.is_valid(row).then(|| text.value(row).into())).collect();
                (population.pooling != Pooling::None).then_some(Segment { key, population })
            };
            engine.advance(0).map(|()| numbers.into_par_iter().enumerate().map(segment).collect())
        });
        let learned: Vec<Vec<Option<Segment>>> = learned.collect::<Result<_>>()?;
        total += learned.iter().map(Vec::len).sum::<usize>();
        segments.extend(learned.into_iter().flatten().flatten());
    }
    check_count(total)?;
    let too_small = total - segments.len();
    Ok((segments, too_small))
}

fn check_count(segments: usize) -> Result<()> {
    let refusal = || Error::Data(format!("--prior-by makes more than {MOST_SEGMENTS} segments; choose coarser keys"));
    if segments > MOST_SEGMENTS { Err(refusal()) } else { Ok(()) }
}

/// Finds the population of each group.
pub struct Assigner {
    pub populations: Vec<Population>,
    places: Vec<usize>,
    schema: KeySchema,
    numbers: Lookup<'static, u64>,
}

impl Assigner {
    pub fn new(priors: &Priors, keys: &KeySchema) -> Result<Self> {
        let ((places, schema), mut numbers) = (project(keys, &priors.prior_by)?, Lookup::covering(0..PARTITIONS));
        if !priors.segments.is_empty() {
            let column = |place: usize| -> ArrayRef {
                Arc::new(
                    priors.segments.iter().map(|segment| segment.key.get(place)?.as_deref()).collect::<StringArray>(),
                )
            };
            let (columns, readable) = schema.parse(&(0..places.len()).map(column).collect::<Vec<_>>())?;
            let mut shuffle = Shuffle::new(&schema, 0);
            shuffle.add_some(&columns, &(1..=priors.segments.len() as u64).collect::<Vec<_>>(), readable)?;
            numbers.insert(vec![shuffle.finish()?]);
        }
        Ok(Self { populations: priors.populations().copied().collect(), places, schema, numbers })
    }

    /// For each row of these keys, a position in `populations`.
    pub fn populations_of(&self, keys: &[ArrayRef]) -> Result<Vec<usize>> {
        let mut found = vec![0; keys[0].len()];
        if self.populations.len() > 1 {
            self.numbers.find(&mut Encoder::new(&self.schema), &select(keys, &self.places), |row, number| {
                found[row] = number.unwrap_or(0) as usize
            })?;
        }
        Ok(found)
    }

    /// [`Assigner::prior_of`] each group, as the kernels take it.
    pub fn priors_of(&self, block: &Block) -> Result<Vec<f64>> {
        if self.populations.len() > 1 {
            let populations = self.populations_of(&block.keys)?.into_iter().enumerate();
            return Ok(populations.map(|(row, at)| f64::from(self.prior_of(at, block.stats(row)) as u32)).collect());
        }
        let (mut priors, groups) = (vec![0.0; block.n.len()], block.n.iter().zip(&block.mean).zip(&block.m2));
        dispatch!(Level::new(), _ => for (prior, ((&n, &mean), &m2)) in priors.iter_mut().zip(groups) {
            *prior = f64::from(self.prior_of(0, Stats { n, mean, m2 }) as u32);
        });
        Ok(priors)
    }

    /// The position of a group's prior in [`Priors::table`]. It is even if the group is pooled.
    #[inline(always)]
    pub fn prior_of(&self, population: usize, stats: Stats) -> usize {
        2 * population + usize::from(!self.populations[population].pooling.pools(stats))
    }
}
