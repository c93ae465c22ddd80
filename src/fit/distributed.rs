//! A fit in steps, for a cluster engine that moves the data between them.
//!
//! 1. Each task [`summarize`]s its rows.
//! 2. Summaries are shuffled by hash, and each task [`merge`]s its share into groups.
//! 3. The driver [`learn`]s the prior through a [`Survey`] of the groups. With `prior_by`, the groups
//!    are first shuffled by those keys, and each task learns its own [`segments`].
//! 4. Each task computes the [`estimates`] of its groups.
//!
//! A table of summaries has the keys, then n, mean, M2 and the key's hash in its [`signed`] form.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema};

use super::priors::{Plan, learn_overall};
use super::rows::Rows;
use super::{FitOptions, footer};
use crate::engine::Engine;
use crate::error::{Result, require};
use crate::kernel::Backends;
use crate::key::KeySchema;
use crate::prior::{Priors, Segment, Survey, learn_segments};
use crate::read::{Input, Request, Scan};
pub use crate::reduce::statistics;
use crate::reduce::{BLOCK_GROUPS, Groups, Reduction};
use crate::result::{Footer, Table, select};
use crate::state::add_groups;
use crate::storage::Replace;
use crate::write::{Output, unclashed};

/// A hash as a signed number in the same order, since SQL engines have no unsigned ones.
pub fn signed(hash: u64) -> i64 {
    (hash ^ 1 << 63) as i64
}

/// Checks the options against the columns of `rows`, which may be empty. The footer has its priors if they are reused.
pub fn prepare(rows: Input, options: &FitOptions) -> Result<Footer> {
    options.check()?;
    let is_local = options.state.is_some() || options.calibrate || options.sort;
    require(!is_local, "--state, --calibrate and --sort work on one machine only")?;
    on_engine(options, |engine| {
        let rows = Rows::open(rows, options, None, engine)?;
        let plan = Plan::new(options, &rows.subject.by, rows.subject.transform)?;
        let footer = footer(options, &rows, &plan)?;
        Ok(match plan {
            Plan::Reuse(priors, calibration) => Footer { priors: Some(priors), calibration, ..footer },
            Plan::Learn(_) => footer,
        })
    })
}

/// One summary for each key among these rows.
pub fn summarize(rows: Input, options: &FitOptions) -> Result<Vec<RecordBatch>> {
    on_engine(options, |engine| tabulate(&Rows::open(rows, options, None, engine)?.reduce(options, engine)?.0))
}

/// One summary for each key among these summaries.
pub fn merge(summaries: Input, options: &FitOptions) -> Result<Vec<RecordBatch>> {
    on_engine(options, |engine| tabulate(&gather(summaries, options, engine)?))
}

/// The priors of those segments that are large enough to learn from. All of a segment's groups must be here.
pub fn segments(summaries: Input, options: &FitOptions) -> Result<Vec<Segment>> {
    on_engine(options, |engine| {
        Ok(learn_segments(&mut gather(summaries, options, engine)?, &options.prior_by, &options.recipe()?, engine)?.0)
    })
}

/// The priors, unless there are no groups to learn from, and what the user should know about them.
pub fn learn(
    survey: &dyn Survey,
    segments: Vec<Segment>,
    options: &FitOptions,
) -> Result<(Option<Priors>, Vec<&'static str>)> {
    let (priors, notes) = learn_overall(&options.recipe()?, survey, &options.prior_by)?;
    Ok((priors.map(|priors| Priors { segments, ..priors }), notes))
}

/// The result's rows for these summaries, under the priors in `footer`.
pub fn estimates(summaries: Input, footer: &Footer, options: &FitOptions) -> Result<Vec<RecordBatch>> {
    on_engine(options, |engine| {
        let (backends, groups) = (Backends::start(engine), gather(summaries, options, engine)?);
        require(footer.priors.is_some() || groups.len() == 0, "the footer has no prior")?;
        let columns = select(footer, &options.quantiles, &options.columns)?;
        let table = Table::new(footer, columns, &groups.keys, &backends, groups.len() as u64)?;
        let (mut output, blocks) = (Output::memory(usize::MAX), groups.blocks(BLOCK_GROUPS).into_iter().map(Ok));
        output.write(&table.schema, None, blocks, |pages| Ok(vec![table.rows(groups.block(&pages)?)?.0]))?;
        output.commit(Replace::Anything)
    })
}

fn on_engine<T: Send>(options: &FitOptions, work: impl FnOnce(&Engine) -> Result<T> + Send) -> Result<T> {
    let engine = Engine::start(&options.resources, false)?;
    engine.run(|| work(&engine))
}

fn summary_names(by: &[String]) -> [String; 4] {
    ["n", "mean", "m2", "hash"].map(|name| unclashed(name, by.iter()))
}

fn gather(summaries: Input, options: &FitOptions, engine: &Engine) -> Result<Groups> {
    let (by, _) = options.input.names()?;
    let scan = Scan::open(summaries.sources(false, engine)?, &Request::new(&by, &summary_names(&by)[..3]), engine)?;
    let mut reduction = Reduction::new(KeySchema::new(scan.key_fields()), engine);
    add_groups(&mut reduction, &scan, 1.0)?;
    reduction.finish()
}

fn tabulate(groups: &Groups) -> Result<Vec<RecordBatch>> {
    let by: Vec<String> = groups.keys.fields.iter().map(|field| field.name().clone()).collect();
    let types = [DataType::Float64, DataType::Float64, DataType::Float64, DataType::Int64];
    let added = summary_names(&by).into_iter().zip(types).map(|(name, kind)| Arc::new(Field::new(name, kind, true)));
    let schema = Arc::new(Schema::new(groups.keys.fields.iter().cloned().chain(added).collect::<Fields>()));
    let mut output = Output::memory(usize::MAX);
    output.write(&schema, None, groups.blocks(BLOCK_GROUPS).into_iter().map(Ok), |pages| {
        let mut columns = groups.block(&pages)?.into_columns();
        columns.push(Arc::new(Int64Array::from_iter_values(groups.hashes(&pages)?.into_iter().map(signed))));
        Ok(vec![RecordBatch::try_new(schema.clone(), columns)?])
    })?;
    output.commit(Replace::Anything)
}
