//! The main job: rows in, one row of estimates for each group out.

mod options;
mod priors;
mod rows;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

pub use self::options::{Columns, FitOptions};
use self::rows::Rows;
use crate::engine::{Backend, Engine};
use crate::error::{Error, Result, require};
use crate::kernel::Backends;
use crate::predict::calibrate;
use crate::prior::Prior;
use crate::read::Input;
use crate::reduce::{BLOCK_GROUPS, Groups, RowCounts};
use crate::result::{self, Estimates, Footer, Table};
use crate::state::until_uncontested;
use crate::stopwatch::{Seconds, Stopwatch};
use crate::storage::{Location, Object, Replace};
use crate::write::Output;

/// Beyond this many columns, blocks get fewer groups, so that their size in bytes stays the same.
const USUAL_COLUMNS: usize = 24;

/// Reads the rows and learns the prior. The estimates are computed as they are taken from the [`Fit`].
///
/// ```
/// let fit = groupbayes::fit("data/flights.parquet", &groupbayes::FitOptions::new(["origin"], "dep_delay"))?;
/// assert_eq!(fit.summary().counts.rows, 336_776);
/// assert_eq!(fit.batches()?[0].num_rows(), 3);
/// # Ok::<(), groupbayes::Error>(())
/// ```
pub fn fit(input: impl Into<Input>, options: &FitOptions) -> Result<Fit> {
    start(input.into(), options, None)
}

/// Fits and writes the result. With a state, a failure leaves both the state and the output as they were.
pub fn fit_to(input: impl Into<Input>, options: &FitOptions, output: Output) -> Result<Fit> {
    start(input.into(), options, Some(output))
}

fn start(input: Input, options: &FitOptions, mut output: Option<Output>) -> Result<Fit> {
    options.check()?;
    let state = options.state.as_deref().map(Location::parse).transpose()?;
    let engine = Engine::start(&options.resources, input.is_remote() || matches!(state, Some(Location::S3(_))))?;
    let mut fit = engine.run(|| match &state {
        None => run(input, options, output.as_mut(), &engine),
        Some(state) => {
            let refusal =
                "--state counts files, so that no rows count twice; save standard input or a table to a file first";
            let paths = input.stored_paths().ok_or_else(|| Error::Usage(refusal.into()))?;
            until_uncontested(state, || run(Input::paths(paths), options, output.as_mut(), &engine.without_notes()))
        }
    })?;
    output.map(|output| output.commit(Replace::Anything)).transpose()?;
    fit.summary.seconds = fit.watch.finish("write");
    Ok(fit)
}

/// The way of the rows, from file to result.
fn run(input: Input, options: &FitOptions, output: Option<&mut Output>, engine: &Engine) -> Result<Fit> {
    let (mut watch, backends) = (Stopwatch::start(), Backends::start(engine));
    let rows = Rows::open(input, options, output.as_deref(), engine)?;
    let plan = priors::Plan::new(options, &rows.subject.by, rows.subject.transform)?;
    let mut footer = footer(options, &rows, &plan)?;

    let (mut groups, counts) = rows.reduce(options, engine)?;
    watch.lap("read");
    (footer.priors, footer.calibration) =
        plan.carry_out(&mut groups, &options.prior_by, engine).map_err(|error| error.within(&rows.name()))?;
    watch.lap("prior");
    if let (Some(priors), true) = (&footer.priors, options.calibrate) {
        footer.calibration =
            calibrate(rows.latest(), &mut groups, priors, footer.transform, &backends, engine)?.or(footer.calibration);
        watch.lap("calibrate");
    }
    let mut state = rows.stage_state(&groups, engine)?;
    state.iter().for_each(|_| watch.lap("state"));

    let columns = result::select(&footer, &options.quantiles, &options.columns)?;
    let block_size = BLOCK_GROUPS * USUAL_COLUMNS / columns.len().max(USUAL_COLUMNS);
    if options.sort {
        groups = groups.into_sorted(block_size, engine)?;
        watch.lap("sort");
    }
    let table = Table::new(&footer, columns, &groups.keys, &backends, groups.len() as u64)?;
    let summary = FitSummary::new(footer, counts, &groups, &rows);
    let inputs = rows.scan.objects().cloned().collect();
    let fit = Fit {
        engine: engine.clone(),
        backends,
        groups,
        table,
        block_size,
        summary,
        watch,
        inputs,
        name: rows.name(),
        unpooled: u64::MAX.into(),
    };
    // Rows that cannot be taken back wait until no other run can make this one start again.
    state
        .take_if(|_| output.as_ref().is_some_and(|output| !output.is_revocable()))
        .map_or(Ok(()), |state| state.commit())?;
    output.map_or(Ok(()), |output| fit.fill(output))?;
    state.map_or(Ok(()), |state| state.commit())?;
    Ok(fit)
}

/// The footer, as yet without priors. Mistakes in the options that depend on it fail here, before the reading.
fn footer(options: &FitOptions, rows: &Rows, plan: &priors::Plan) -> Result<Footer> {
    let crate::state::Subject { by, value, transform } = rows.subject.clone();
    let in_domain =
        transform.zip(options.threshold).is_none_or(|(transform, threshold)| transform.apply(&mut [threshold]).is_ok());
    require(in_domain, "--threshold is in the values' own units, and lies outside the domain of --transform")?;
    let footer = Footer {
        transform,
        threshold: options.threshold,
        discount: rows.discount(),
        ..Footer::new(plan.model(), by, value, options.level)
    };
    result::select(&footer, &options.quantiles, &options.columns).map(|_| footer)
}

/// The facts of a fit, as `--summary` writes them.
#[derive(Clone, Debug, serde::Serialize)]
pub struct FitSummary {
    /// The model, the prior and the other settings.
    #[serde(flatten)]
    pub footer: Footer,
    /// The rows that this run read.
    #[serde(flatten)]
    pub counts: RowCounts,
    /// The groups in the result.
    pub groups: u64,
    /// Those that stand alone, once the whole result has been computed.
    pub groups_unpooled: Option<u64>,
    /// The files that this run added to its state, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_added: Option<u64>,
    /// Where the arithmetic ran.
    pub backend: Backend,
    /// What the user should know, in plain words.
    pub notes: Vec<String>,
    /// Wall time by stage.
    pub seconds: Seconds,
}

impl FitSummary {
    fn new(footer: Footer, counts: RowCounts, groups: &Groups, rows: &Rows) -> Self {
        let (groups, files_added) = (
            groups.len() as u64,
            rows.history.as_ref().map(|_| rows.scan.parts.iter().filter(|part| !part.is_empty()).count() as u64),
        );
        Self {
            footer,
            counts,
            groups,
            groups_unpooled: None,
            files_added,
            backend: Backend::Cpu,
            notes: Vec::new(),
            seconds: Seconds::default(),
        }
    }
}

/// Reduced groups with their priors.
pub struct Fit {
    engine: Engine,
    backends: Backends,
    groups: Groups,
    table: Table,
    block_size: usize,
    summary: FitSummary,
    watch: Stopwatch,
    inputs: Vec<Object>,
    /// What errors call the input.
    name: String,
    /// `u64::MAX` until they have been counted.
    unpooled: AtomicU64,
}

impl Fit {
    /// The overall prior. Without groups there may be none.
    pub fn prior(&self) -> Option<Prior> {
        self.summary.footer.prior()
    }

    /// The facts of the run so far.
    pub fn summary(&self) -> FitSummary {
        let groups_unpooled = Some(self.unpooled.load(Relaxed)).filter(|&count| count != u64::MAX);
        FitSummary {
            groups_unpooled,
            backend: self.backends.used(),
            notes: self.engine.notes(),
            ..self.summary.clone()
        }
    }

    /// The columns of the result.
    pub fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }

    /// The result, in at least one batch.
    pub fn batches(&self) -> Result<Vec<RecordBatch>> {
        self.write(Output::memory(usize::MAX))
    }

    /// The result with its footer, ready for [`score`](crate::score).
    pub fn estimates(&self) -> Result<Estimates> {
        Estimates::new(self.summary.footer.clone(), self.batches()?)
    }

    /// Writes the result. An output in memory returns its batches.
    pub fn write(&self, mut output: Output) -> Result<Vec<RecordBatch>> {
        output.refuse_to_replace(&self.inputs)?;
        self.engine.run(|| self.fill(&mut output))?;
        output.commit(Replace::Anything)
    }

    /// The first groups in key order. Every group is still computed, so that an overflow cannot hide.
    pub fn head(&self, rows: usize) -> Result<RecordBatch> {
        let first = |batch: RecordBatch| self.groups.keys.first_rows(&batch, rows);
        let mut output = Output::memory(usize::MAX);
        self.engine.run(|| self.fill_with(&mut output, first))?;
        first(arrow::compute::concat_batches(&self.table.schema, &output.commit(Replace::Anything)?)?)
    }

    fn fill(&self, output: &mut Output) -> Result<()> {
        self.fill_with(output, Ok)
    }

    fn fill_with(&self, output: &mut Output, keep: impl Fn(RecordBatch) -> Result<RecordBatch> + Sync) -> Result<()> {
        let unpooled = AtomicU64::new(0);
        self.engine.begin("writing", Some(self.summary.groups));
        output.write(
            &self.table.schema,
            Some(self.summary.footer.stamp()),
            self.groups.blocks(self.block_size).into_iter().map(Ok),
            |pages| {
                let (batch, alone) = self
                    .groups
                    .block(&pages)
                    .and_then(|block| self.table.rows(block))
                    .map_err(|error| error.within(&self.name))?;
                unpooled.fetch_add(alone as u64, Relaxed);
                self.engine.advance(batch.num_rows() as u64)?;
                Ok(vec![keep(batch)?])
            },
        )?;
        self.unpooled.store(unpooled.into_inner(), Relaxed);
        Ok(())
    }
}
