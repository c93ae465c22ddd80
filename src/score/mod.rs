//! How surprising each new row is, given a fit.

mod model;
mod predictions;
mod scorer;

use arrow::array::RecordBatch;

use self::predictions::NEEDED_COLUMNS;
use self::scorer::Scorer;
use crate::engine::{Backend, Engine, Resources};
use crate::error::{Error, Result, require};
use crate::kernel::Backends;
use crate::read::{Decimal, Input, Request, Scan};
use crate::reduce::{LEAST_SWEEP_BYTES, RowCounts};
use crate::result::{Estimates, Footer, is_own_header, select};
use crate::stopwatch::{Seconds, Stopwatch};
use crate::storage::Replace;
use crate::write::Output;

/// The p-values whose shares a run reports.
pub const TAIL_LEVELS: [f64; 3] = [1e-2, 1e-4, 1e-6];
/// Well above the memory that a result takes for each unit of its scan's weight, which is about a group.
const MOST_BYTES_PER_WEIGHT: u64 = 500;

/// How to score.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ScoreOptions {
    /// Keep only the rows whose p_value is below P
    #[arg(long, value_name = "P", allow_hyphen_values = true)]
    pub below: Option<f64>,
    /// The decimal mark of CSV input, if a value such as 1,234 leaves it in doubt
    #[arg(long, value_enum, value_name = "MARK")]
    pub decimal: Option<Decimal>,
    /// Threads, memory and backend.
    #[command(flatten)]
    pub resources: Resources,
}

/// The facts of a scoring run, as `--summary` writes them.
#[derive(Clone, Debug, serde::Serialize)]
pub struct ScoreSummary {
    /// The settings of the fit.
    #[serde(flatten)]
    pub footer: Footer,
    /// The rows read.
    #[serde(flatten)]
    pub counts: RowCounts,
    /// Those of groups without rows in the fit.
    pub rows_unseen: u64,
    /// Those in the output.
    pub rows_kept: u64,
    /// For some levels, the rows whose p-value is below it.
    pub rows_below: Vec<(f64, u64)>,
    /// The groups of the fit.
    pub groups: u64,
    /// Where the arithmetic ran.
    pub backend: Backend,
    /// What the user should know, in plain words.
    pub notes: Vec<String>,
    /// Wall time by stage.
    pub seconds: Seconds,
}

/// Streams rows in their order to `output`, adding `expected`, `p_value`, `log_density` and `n`.
/// An output in memory returns its batches.
///
/// ```
/// use groupbayes::{FitOptions, Output, ScoreOptions};
///
/// let estimates = groupbayes::fit("data/flights.parquet", &FitOptions::new(["dest"], "arr_delay"))?.estimates()?;
/// let options = ScoreOptions { below: Some(1e-50), ..Default::default() };
/// let (summary, rows) = groupbayes::score("data/flights.parquet", &estimates, &options, Output::memory(5))?;
/// assert!(summary.rows_kept > 0 && rows[0].column_by_name("p_value").is_some());
/// # Ok::<(), groupbayes::Error>(())
/// ```
pub fn score(
    input: impl Into<Input>,
    fit: &Estimates,
    options: &ScoreOptions,
    mut output: Output,
) -> Result<(ScoreSummary, Vec<RecordBatch>)> {
    require(options.below.is_none_or(|p| p > 0.0 && p <= 1.0), "--below must be above 0 and at most 1")?;
    let (input, footer, mut watch) = (input.into(), fit.footer(), Stopwatch::start());
    let engine = Engine::start(&options.resources, input.is_remote())?;
    let backends = Backends::start(&engine);
    let (groups, totals) = engine.run(|| {
        let values = std::slice::from_ref(&footer.value);
        let request = Request {
            rest: true,
            decimal: options.decimal,
            is_own_header,
            output: output.location(),
            ..Request::new(&footer.by, values)
        };
        let names: Vec<String> = select(footer, &[], &NEEDED_COLUMNS)?.into_iter().map(|column| column.name).collect();
        let result = fit.scan(&Request::new(&footer.by, &names), &engine)?.in_small_chunks();
        // A stream is kept for reading again only if the fit may well outgrow memory.
        let may_outgrow =
            result.weight().unwrap_or(0).saturating_mul(MOST_BYTES_PER_WEIGHT) > engine.spare_bytes as u64;
        let can_read_again = may_outgrow || input.stored_paths().is_some();
        let scan = Scan::open(input.sources(may_outgrow, &engine)?, &request, &engine)?.in_small_chunks();
        output.refuse_to_replace(scan.objects().chain(fit.object()))?;
        let budget = if can_read_again { engine.spare_bytes.max(LEAST_SWEEP_BYTES) } else { usize::MAX };
        let scorer = Scorer::load(footer, &result, &scan, options.below, budget, &backends, &engine)?;
        watch.lap("load");
        engine.begin("scoring", scan.weight());
        output.write(&scorer.schema, None, scan.chunks(&engine), |chunk| scorer.score_chunk(chunk))?;
        Ok::<_, Error>(scorer.finish())
    })?;
    let batches = output.commit(Replace::Anything)?;
    let summary = ScoreSummary {
        footer: footer.clone(),
        counts: totals.counts,
        rows_unseen: totals.unseen,
        rows_kept: totals.kept,
        rows_below: TAIL_LEVELS.into_iter().zip(totals.below).collect(),
        groups,
        backend: backends.used(),
        notes: engine.notes(),
        seconds: watch.finish("score"),
    };
    Ok((summary, batches))
}
