//! Times this machine's backends, and a whole run on made-up rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};

use crate::engine::{Engine, Resources};
use crate::error::{Result, require};
use crate::fit::{FitOptions, fit_to};
use crate::kernel::{KernelSpeed, kernel_speeds};
use crate::key::{bell, hash};
use crate::stopwatch::Seconds;
use crate::storage::{Location, Replace, TemporaryFolder};
use crate::write::Output;

const ROWS_PER_GROUP: u64 = 20;
const ROW_GROUP_ROWS: u64 = 1 << 19;

/// What [`bench`] measured.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Bench {
    /// The threads that were used.
    pub threads: usize,
    /// Each task on each backend.
    pub kernels: Vec<KernelSpeed>,
    /// The rows of the whole run, from Parquet to Parquet.
    pub rows: u64,
    /// Its groups.
    pub groups: u64,
    /// Its wall time by stage.
    pub seconds: Seconds,
    /// What the user should know, in plain words.
    pub notes: Vec<String>,
}

/// Times the kernels, and a fit of this many rows with scattered integer keys in a temporary folder.
pub fn bench(rows: u64, resources: &Resources) -> Result<Bench> {
    require(rows >= 1000, "--rows must be at least 1000")?;
    let (engine, folder) = (Engine::start(resources, false)?, TemporaryFolder::create()?);
    let kernels = engine.run(|| kernel_speeds(&engine))?;
    let input = folder.path().join("rows.parquet");
    let mut output = Output::parquet(Location::Local(input.clone()))?;
    let schema = Arc::new(Schema::new(vec![
        Field::new("group", DataType::Int64, true),
        Field::new("value", DataType::Float64, true),
    ]));
    engine.run(|| {
        output.write(&schema, None, (0..rows).step_by(ROW_GROUP_ROWS as usize).map(Ok), |start| {
            let numbers = start..rows.min(start + ROW_GROUP_ROWS);
            let keys = Int64Array::from_iter_values(
                numbers.clone().map(|row| hash(&[hash(&[row]) % (rows / ROWS_PER_GROUP)]) as i64),
            );
            let values = numbers.zip(keys.values()).map(|(row, &key)| 100.0 + 7.0 * bell(key as u64) + 5.0 * bell(row));
            let columns: Vec<ArrayRef> = vec![Arc::new(keys.clone()), Arc::new(Float64Array::from_iter_values(values))];
            Ok(vec![RecordBatch::try_new(schema.clone(), columns)?])
        })
    })?;
    output.commit(Replace::Anything)?;
    let options = FitOptions { resources: resources.clone(), ..Default::default() };
    let run = fit_to(input, &options, Output::file(folder.path().join("result.parquet"))?)?.summary();
    Ok(Bench {
        threads: engine.threads(),
        kernels,
        rows,
        groups: run.groups,
        seconds: run.seconds,
        notes: engine.notes(),
    })
}
