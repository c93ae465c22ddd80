//! Finds the fit's prediction for each row.
//!
//! If the fit's groups outgrow the memory limit, they are loaded some partitions at a time. Each such sweep
//! but the last reads the rows and sets their predictions aside on disk, where scoring picks them up.

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::FieldRef;
use bytemuck::{Pod, Zeroable};

use super::model::{Model, Prediction};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::key::{Encoder, KeySchema};
use crate::parallel;
use crate::prior::{Assigner, Priors};
use crate::read::{Batch, Chunk, Scan, is_text, numbers, widen};
use crate::reduce::{Lookup, PARTITIONS, RowCounts, Shuffle, Stats, shuffle_scan};
use crate::storage::{Extent, Scratch};

/// The columns of a result that a prediction is made from.
pub const NEEDED_COLUMNS: [&str; 4] = ["n", "mean", "sd", "pooled"];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SetAside {
    row: u64,
    prediction: Prediction,
}

/// The predictions for a batch of rows, by column.
pub struct Predictions {
    pub keys: Vec<ArrayRef>,
    pub n: Vec<f64>,
    pub centres: Vec<f64>,
    pub scales: Vec<f64>,
    pub df: Vec<f64>,
    pub expected: Vec<f64>,
}

/// The type in which a key of the fit and one of the rows are compared. Text, which is all that
/// CSV files and partitions have, is read as the other side's type.
fn comparable(fitted: &FieldRef, new: &FieldRef) -> Result<FieldRef, String> {
    widen(fitted, new).or_else(|cause| match (is_text(fitted.data_type()), is_text(new.data_type())) {
        (_, true) => Ok(fitted.clone()),
        (true, _) => Ok(new.clone()),
        _ => Err(cause),
    })
}

pub struct Predictor {
    pub keys: KeySchema,
    /// The groups of the fit.
    pub groups: u64,
    model: Model,
    assigner: Assigner,
    known: Lookup<'static, Prediction>,
    /// For each population, the prediction of a group without rows.
    unseen: Vec<Prediction>,
    /// By sweep, chunk and batch.
    set_aside: Vec<Vec<Vec<Extent>>>,
    scratch: Scratch,
}

impl Predictor {
    /// Loads a `result` for the `rows`, keeping at most `budget` bytes of it in memory.
    pub fn load(
        result: &Scan,
        priors: &Priors,
        model: Model,
        rows: &Scan,
        budget: usize,
        engine: &Engine,
    ) -> Result<Self> {
        let pairs = result.key_fields().iter().zip(if rows.is_empty() { result } else { rows }.key_fields());
        let fields = pairs.map(|(fitted, new)| comparable(fitted, new)).collect::<Result<_, _>>();
        let keys = KeySchema { fields: fields.map_err(|cause| Error::data(&rows.parts[0].name, cause))? };
        let assigner = Assigner::new(priors, &keys)?;
        let posteriors = assigner.populations.iter().map(|population| population.prior.posterior(Stats::default()));
        let unseen = posteriors.map(|posterior| model.predict(0.0, posterior)).collect();
        let (known, set_aside, scratch) = (Lookup::covering(0..0), Vec::new(), Scratch::default());
        let mut predictor = Self { keys, groups: 0, model, assigner, known, unseen, set_aside, scratch };
        loop {
            let fitted = predictor.load_sweep(result, budget, engine)?;
            if predictor.known.covered().end < PARTITIONS {
                predictor.set_sweep_aside(rows, engine)?;
            } else if predictor.groups < fitted {
                let cause = "some of its keys are equal once they have the type of the rows' keys";
                return Err(Error::data(&result.parts[0].name, cause));
            } else {
                return Ok(predictor);
            }
        }
    }

    /// Loads as many of the next partitions as fit. Returns the number of usable rows in the whole result.
    fn load_sweep(&mut self, result: &Scan, budget: usize, engine: &Engine) -> Result<u64> {
        let start = std::mem::replace(&mut self.known, Lookup::covering(0..0)).covered().end;
        let mut known = Lookup::covering(start..PARTITIONS);
        let add = |chunk: Chunk, [shuffle]: &mut [Shuffle; 1]| {
            let mut counts = RowCounts::default();
            chunk.read(|batch| self.add_groups(&batch, shuffle).map(|groups| counts.rows += groups as u64))?;
            Ok(counts)
        };
        engine.begin("loading the fit", result.weight());
        let counts = shuffle_scan(result, &self.keys, engine, add, |_, wave| {
            known.insert(wave);
            Ok(known.narrow_to(budget))
        })?;
        self.groups += known.len() as u64;
        self.known = known;
        Ok(counts.rows)
    }

    fn add_groups(&self, batch: &Batch, shuffle: &mut Shuffle) -> Result<usize> {
        let (keys, readable) = self.keys.parse(batch.keys)?;
        let columns = batch.values.iter().map(numbers).collect::<Result<Vec<_>>>()?;
        let predict = |(row, population): (usize, usize)| {
            let [n, mean, sd, pooled] = [0, 1, 2, 3].map(|column| columns[column].value(row));
            self.model.restore(2 * population + usize::from(pooled == 0.0), n, mean, sd)
        };
        let predictions: Vec<_> = self.assigner.populations_of(&keys)?.into_iter().enumerate().map(predict).collect();
        let groups = predictions.len() - readable.as_ref().map_or(0, NullBuffer::null_count);
        shuffle.add_some(&keys, &predictions, readable).map(|()| groups)
    }

    fn set_sweep_aside(&mut self, rows: &Scan, engine: &Engine) -> Result<()> {
        engine.note("the fit outgrew the memory limit, so the rows were read several times");
        engine.begin("looking up groups", rows.weight());
        let extents = parallel::each(rows.chunks(engine), |chunk| {
            let (mut encoder, mut extents) = (Encoder::new(&self.keys), Vec::new());
            chunk.read(|batch| {
                let mut found = Vec::new();
                self.find(&batch, &mut encoder, |row, prediction| {
                    found.push(SetAside { row: row as u64, prediction })
                })?;
                self.scratch.put(bytemuck::cast_slice(&found)).map(|extent| extents.push(extent))
            })?;
            Ok(extents)
        })?;
        self.set_aside.push(extents);
        Ok(())
    }

    /// Calls `found` for each row whose key is in the loaded partitions. Returns the keys in the fit's types.
    #[inline]
    fn find(
        &self,
        batch: &Batch,
        encoder: &mut Encoder,
        mut found: impl FnMut(usize, Prediction),
    ) -> Result<Vec<ArrayRef>> {
        let (keys, readable) = self.keys.parse(batch.keys)?;
        let populations = self.assigner.populations_of(&keys)?;
        self.known.find(
            encoder,
            &keys,
            #[inline(always)]
            |row, known| {
                // A key that is no value of the fit's type is unseen, not null.
                let known = known.filter(|_| readable.as_ref().is_none_or(|readable| readable.is_valid(row)));
                found(row, known.unwrap_or_else(|| self.unseen[populations[row]]));
            },
        )?;
        Ok(keys)
    }

    /// The predictions for a batch, given its number and that of its chunk, which are the same in every sweep.
    pub fn predict(&self, batch: &Batch, number: usize, chunk: usize, encoder: &mut Encoder) -> Result<Predictions> {
        let [mut n, mut centres, mut scales, mut df, mut expected] = [(); 5].map(|()| vec![0.0; batch.keys[0].len()]);
        let mut store = |row: usize, found: Prediction| {
            (n[row], centres[row], scales[row], df[row], expected[row]) =
                (found.n, found.centre, found.scale, found.df, found.expected);
        };
        let keys = self.find(batch, encoder, &mut store)?;
        for sweep in &self.set_aside {
            let words = self.scratch.get(sweep[chunk][number])?;
            bytemuck::cast_slice(&words)
                .iter()
                .for_each(|found: &SetAside| store(found.row as usize, found.prediction));
        }
        Ok(Predictions { keys, n, centres, scales, df, expected })
    }
}
