//! The way from a batch of rows to their scores.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::TAIL_LEVELS;
use super::model::Model;
use super::predictions::{Predictions, Predictor};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::kernel::{Backends, Kernel, Plan, least_df};
use crate::key::Encoder;
use crate::predict::Map;
use crate::read::{Batch, Chunk, Scan, numbers};
use crate::reduce::{RowCounts, usable};
use crate::result::Footer;
use crate::special::lanes::{all_finite, bits_where};
use crate::write::unclashed;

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
    predictor: Predictor,
    kernel: Kernel,
    map: Option<Map>,
    below: Option<f64>,
    totals: Mutex<Totals>,
}

impl<'a> Scorer<'a> {
    /// Keeps at most `budget` bytes of the `result` in memory.
    pub fn load(
        footer: &'a Footer,
        result: &Scan,
        scan: &'a Scan,
        below: Option<f64>,
        budget: usize,
        backends: &Backends,
        engine: &Engine,
    ) -> Result<Self> {
        let no_priors = || Error::data(&result.parts[0].name, "it has no groups and no prior to score with");
        let priors = footer.priors.as_ref().ok_or_else(no_priors)?;
        let map = footer.calibration.as_ref().map(|calibration| calibration.map());
        let model = Model::new(priors, footer.transform, map.as_ref());
        let predictor = Predictor::load(result, priors, model, scan, budget, engine)?;
        let kernel = backends.kernel(Plan::surprise(least_df(&priors.table())), scan.estimated_rows())?;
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
            predictor,
            kernel,
            map,
            below,
            totals: Mutex::default(),
        })
    }

    /// The groups of the fit, and what has been scored.
    pub fn finish(self) -> (u64, Totals) {
        (self.predictor.groups, self.totals.into_inner().expect("adding does not panic"))
    }

    pub fn score_chunk(&self, chunk: Chunk) -> Result<Vec<RecordBatch>> {
        let (mut encoder, mut batches, number) =
            (Encoder::new(&self.predictor.keys), Vec::new(), chunk.number as usize);
        chunk.read(|batch| {
            let predictions = self.predictor.predict(&batch, batches.len(), number, &mut encoder)?;
            self.score_batch(&batch, predictions).map(|scored| batches.push(scored))
        })?;
        Ok(batches)
    }

    fn score_batch(&self, batch: &Batch, predictions: Predictions) -> Result<RecordBatch> {
        let Predictions { keys, n, centres, scales, df, expected } = predictions;
        let (column, mut counts) = (numbers(&batch.values[0])?, RowCounts::default());
        let (values, rows) = (usable(&column, &self.footer.value, self.footer.transform, &mut counts)?, column.len());
        let is_usable = bits_where(&values, |value| !value.is_nan());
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
        if let Some(column) = [&expected, &p_values, &log_densities].into_iter().find(|column| !all_finite(column)) {
            let group =
                self.predictor.keys.describe(&keys, column.iter().take_while(|value| value.is_finite()).count());
            return Err(Error::Data(format!("the score of a row of group {group} overflows")));
        }

        let is_below = |level: f64| &bits_where(&p_values, |p_value| p_value < level) & &is_usable;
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
