//! Each group's prediction, and the way from a batch of rows to their scores.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use bytemuck::{Pod, Zeroable};

use super::TAIL_LEVELS;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::kernel::{Backends, Kernel, Plan, Posterior, Tail, least_df};
use crate::key::{Encoder, KeySchema};
use crate::predict::Map;
use crate::prior::{Assigner, Priors};
use crate::read::{Batch, Chunk, Request, Scan, is_text, numbers, widen};
use crate::reduce::{Lookup, RowCounts, Shuffle, Stats, shuffle_scan, usable};
use crate::result::{Estimates, Footer, select};
use crate::write::unclashed;

/// A group's predictive t distribution on the model's scale, and its median in the values' units.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Prediction {
    n: f64,
    centre: f64,
    scale: f64,
    df: f64,
    expected: f64,
}

#[derive(Default)]
pub struct Totals {
    pub counts: RowCounts,
    pub unseen: u64,
    pub kept: u64,
    pub below: [u64; TAIL_LEVELS.len()],
}

pub struct Scorer<'a> {
    footer: &'a Footer,
    scan: &'a Scan,
    pub schema: SchemaRef,
    keys: KeySchema,
    known: Lookup<'static, Prediction>,
    assigner: Assigner,
    /// For each population, the prediction of a group without rows.
    unseen: Vec<Prediction>,
    kernel: Kernel,
    map: Option<Map>,
    below: Option<f64>,
    totals: Mutex<Totals>,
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

impl<'a> Scorer<'a> {
    pub fn load(
        fit: &'a Estimates,
        scan: &'a Scan,
        below: Option<f64>,
        backends: &Backends,
        engine: &Engine,
    ) -> Result<Self> {
        let footer = fit.footer();
        let names: Vec<String> =
            select(footer, &[], &["n", "mean", "sd", "pooled"])?.into_iter().map(|column| column.name).collect();
        let result = fit.scan(&Request::new(&footer.by, &names), engine)?;
        let priors: &Priors = footer
            .priors
            .as_ref()
            .ok_or_else(|| Error::data(&result.parts[0].name, "it has no groups and no prior to score with"))?;
        let fields = result
            .key_fields()
            .iter()
            .zip(scan.key_fields())
            .map(|(fitted, new)| comparable(fitted, if scan.is_empty() { fitted } else { new }));
        let keys = KeySchema {
            fields: fields.collect::<Result<_, _>>().map_err(|cause| Error::data(&scan.parts[0].name, cause))?,
        };

        let (table, assigner, map) = (
            priors.table(),
            Assigner::new(priors, &keys)?,
            footer.calibration.as_ref().map(|calibration| calibration.map()),
        );
        let median =
            map.as_ref().map(|map| map.claimed(Tail::MEDIAN)).map(|tail| (tail.sign(), tail.curve(least_df(&table))));
        let predict = |n: f64, posterior: Posterior| {
            let (centre, scale, df) = (posterior.mean, posterior.scale(), posterior.df);
            let median = median.as_ref().map_or(centre, |(sign, curve)| centre + sign * curve.at(df) * scale);
            Prediction {
                n,
                centre,
                scale,
                df,
                expected: footer.transform.map_or(median, |transform| transform.undo(median)),
            }
        };
        let mut known = Lookup::new();
        let add = |chunk: Chunk, [shuffle]: &mut [Shuffle; 1]| {
            let mut counts = RowCounts::default();
            chunk.read(|batch| {
                let ((columns, readable), cells) =
                    (keys.parse(batch.keys)?, batch.values.iter().map(numbers).collect::<Result<Vec<_>>>()?);
                let prediction = |(row, population): (usize, usize)| {
                    let [n, mean, sd, pooled] = [0, 1, 2, 3].map(|column| cells[column].value(row));
                    predict(n, table[2 * population + usize::from(pooled == 0.0)].restore(n, mean, sd))
                };
                counts.rows += (columns[0].len() - readable.as_ref().map_or(0, NullBuffer::null_count)) as u64;
                let predictions: Vec<_> =
                    assigner.populations_of(&columns)?.into_iter().enumerate().map(prediction).collect();
                shuffle.add_some(&columns, &predictions, readable)
            })?;
            Ok(counts)
        };
        engine.begin("loading the fit", result.weight());
        let counts = shuffle_scan(&result, &keys, engine, add, |_, wave| {
            known.insert(wave);
            Ok(())
        })?;
        if (known.len() as u64) < counts.rows {
            return Err(Error::data(
                &result.parts[0].name,
                "some of its keys are equal once they have the type of the rows' keys",
            ));
        }

        let unseen = assigner
            .populations
            .iter()
            .map(|population| predict(0.0, population.prior.posterior(Stats::default())))
            .collect();
        let kernel = backends.kernel(Plan::surprise(least_df(&table)), scan.weight().unwrap_or(0))?;
        let mut fields = scan.schema().fields().to_vec();
        for name in ["expected", "p_value", "log_density", "n"] {
            let data_type = if name == "n" && footer.discount.is_none() { DataType::Int64 } else { DataType::Float64 };
            fields.push(Arc::new(Field::new(
                unclashed(name, fields.iter().map(|field| field.name())),
                data_type,
                true,
            )));
        }
        Ok(Self {
            footer,
            scan,
            schema: Arc::new(Schema::new(fields)),
            keys,
            known,
            assigner,
            unseen,
            kernel,
            map,
            below,
            totals: Mutex::default(),
        })
    }

    /// The groups of the fit, and what has been scored.
    pub fn finish(self) -> (u64, Totals) {
        (self.known.len() as u64, self.totals.into_inner().expect("adding does not panic"))
    }

    pub fn score_chunk(&self, chunk: Chunk) -> Result<Vec<RecordBatch>> {
        let (mut encoder, mut batches) = (Encoder::new(&self.keys), Vec::new());
        chunk.read(|batch| self.score_batch(&batch, &mut encoder).map(|scored| batches.push(scored)))?;
        Ok(batches)
    }

    fn score_batch(&self, batch: &Batch, encoder: &mut Encoder) -> Result<RecordBatch> {
        let ((keys, readable), column, mut counts) =
            (self.keys.parse(batch.keys)?, numbers(&batch.values[0])?, RowCounts::default());
        let (values, rows) = (usable(&column, &self.footer.value, self.footer.transform, &mut counts)?, column.len());
        let populations = self.assigner.populations_of(&keys)?;
        let [mut n, mut centres, mut scales, mut df, mut expected] = [(); 5].map(|()| vec![0.0; rows]);
        self.known.find(
            encoder,
            &keys,
            #[inline(always)]
            |row, found| {
                // A key that is no value of the fit's type is unseen, not null.
                let found = found
                    .filter(|_| readable.as_ref().is_none_or(|readable| readable.is_valid(row)))
                    .unwrap_or_else(|| self.unseen[populations[row]]);
                (n[row], centres[row], scales[row], df[row], expected[row]) =
                    (found.n, found.centre, found.scale, found.df, found.expected);
            },
        )?;

        let is_usable = BooleanBuffer::collect_bool(rows, |row| !values[row].is_nan());
        let harmless: Vec<f64> =
            values.iter().zip(&centres).map(|(&value, &centre)| if value.is_nan() { centre } else { value }).collect();
        let [mut p_values, mut log_densities] =
            self.kernel.run([&harmless, &centres, &scales, &df])?.try_into().expect("the task has two columns");
        if let Some(map) = &self.map {
            p_values
                .iter_mut()
                .zip(harmless.iter().zip(&centres))
                .for_each(|(p, (value, centre))| *p = map.p_value(*p, value > centre));
        }
        if self.footer.transform.is_some() {
            log_densities.iter_mut().zip(&harmless).for_each(|(density, log_value)| *density -= log_value);
        }
        if let Some(column) =
            [&expected, &p_values, &log_densities].into_iter().find(|column| !crate::reduce::all_finite(column))
        {
            let group = self.keys.describe(&keys, column.iter().take_while(|value| value.is_finite()).count());
            return Err(Error::Data(format!("the score of a row of group {group} overflows")));
        }

        let is_below = |level: f64| &BooleanBuffer::collect_bool(rows, |row| p_values[row] < level) & &is_usable;
        let (below, kept) =
            (TAIL_LEVELS.map(|level| is_below(level).count_set_bits() as u64), self.below.map(is_below));
        let unseen = n.iter().filter(|&&n| n == 0.0).count() as u64;
        let mut totals = self.totals.lock().expect("adding does not panic");
        totals.counts += counts;
        totals.unseen += unseen;
        totals.kept += kept.as_ref().map_or(rows, BooleanBuffer::count_set_bits) as u64;
        totals.below.iter_mut().zip(below).for_each(|(total, count)| *total += count);
        drop(totals);

        let floats =
            |values: Vec<f64>, nulls: Option<NullBuffer>| Arc::new(Float64Array::new(values.into(), nulls)) as ArrayRef;
        let n = if self.footer.discount.is_some() {
            floats(n, None)
        } else {
            Arc::new(Int64Array::from_iter_values(n.into_iter().map(|n| n as i64)))
        };
        let (mut columns, nulls) = (self.scan.uniform(batch)?, Some(NullBuffer::new(is_usable)));
        columns.extend([floats(expected, None), floats(p_values, nulls.clone()), floats(log_densities, nulls), n]);
        let scored = RecordBatch::try_new(self.schema.clone(), columns)?;
        kept.map_or(Ok(scored.clone()), |kept| Ok(filter_record_batch(&scored, &BooleanArray::new(kept, None))?))
    }
}
