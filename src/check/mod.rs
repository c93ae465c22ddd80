//! How well each model predicts rows that it has not seen.
//!
//! One pass reduces the training rows on every scale at once; a second judges the held-out rows
//! under every candidate.

mod candidates;
mod charts;
mod report;
mod scores;
mod training;

use std::path::PathBuf;

use serde::Serialize;

use self::candidates::Contest;
use self::report::Portrait;
pub use self::scores::{Candidate, Coverage};
use self::training::{Split, train};
use crate::engine::{Backend, Engine, Resources};
use crate::error::{Error, Result};
use crate::fit::Columns;
use crate::kernel::Backends;
use crate::key::KeySchema;
use crate::read::{Input, Scan, common_keys};
use crate::reduce::RowCounts;
use crate::stopwatch::{Seconds, Stopwatch};

/// How to check.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct CheckOptions {
    /// The key and value columns.
    #[command(flatten)]
    pub input: Columns,
    /// Judge on these rows [default: a repeatable fifth of the input]
    #[arg(long, value_name = "PATH", help_heading = "Input")]
    pub holdout: Vec<PathBuf>,
    /// Threads, memory and backend.
    #[command(flatten)]
    pub resources: Resources,
}

/// The outcome of a check, as `--summary` writes it.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// The key columns.
    pub by: Vec<String>,
    /// The value column.
    pub value: String,
    /// The rows of the input.
    #[serde(flatten)]
    pub counts: RowCounts,
    /// The usable rows that were held out.
    pub rows_held_out: u64,
    /// The groups of the training rows.
    pub groups: u64,
    /// `raw`, `global`, then each model that could be fitted.
    pub candidates: Vec<Candidate>,
    /// The name of the model that did best: by log score, or by error where that misleads.
    pub best: String,
    /// The flags that give `fit` that model, calibrated if its tails need it.
    pub flags: Vec<String>,
    /// What the numbers mean for the user, in plain words.
    pub advice: Vec<String>,
    /// Where the arithmetic ran.
    pub backend: Backend,
    /// What else the user should know.
    pub notes: Vec<String>,
    /// Wall time by stage.
    pub seconds: Seconds,
    #[serde(skip)]
    portrait: Portrait,
}

/// Fits every candidate to the training rows, and compares their predictions of the others.
///
/// ```
/// use groupbayes::{CheckOptions, Columns};
///
/// let options = CheckOptions { input: Columns::new(["tailnum"], "arr_delay"), ..Default::default() };
/// let check = groupbayes::check("data/flights.parquet", &options)?;
/// let (raw, shrunk) = (&check.candidates[0], &check.candidates[2]);
/// assert!(shrunk.rmse < raw.rmse);
/// # Ok::<(), groupbayes::Error>(())
/// ```
pub fn check(input: impl Into<Input>, options: &CheckOptions) -> Result<Check> {
    let holdout = (!options.holdout.is_empty()).then(|| Input::paths(&options.holdout));
    check_against(input.into(), holdout, options)
}

/// Like [`check`], with the held-out rows, if any, as an input of their own.
pub fn check_against(input: Input, holdout: Option<Input>, options: &CheckOptions) -> Result<Check> {
    let ((by, value), mut watch) = (options.input.names()?, Stopwatch::start());
    let engine = Engine::start(&options.resources, input.is_remote())?;
    let backends = Backends::start(&engine);
    engine.run(|| {
        let request = options.input.request(&by, std::slice::from_ref(&value));
        let held = holdout.map(|holdout| Scan::open(holdout.sources(true, &engine)?, &request, &engine)).transpose()?;
        let mut sources = input.sources(held.is_none(), &engine)?;
        // Held-out files inside an input folder must not be trained on.
        let is_held =
            |identity: &String| held.iter().flat_map(Scan::objects).any(|object| object.identity == *identity);
        sources.retain(|source| !source.object.as_ref().is_some_and(|object| is_held(&object.identity)));
        crate::error::require(!sources.is_empty(), "--holdout leaves no input to fit")?;
        let (scan, split) =
            (Scan::open(sources, &request, &engine)?, if held.is_some() { Split::Files } else { Split::Rows });
        let keys = KeySchema::new(&common_keys(held.iter().chain([&scan]))?);
        let name = format!("{}, column {value:?}", scan.parts[0].name);

        let (mut scales, counts) = train(&scan, split, &keys, &engine)?;
        watch.lap("read");
        let contest = Contest::new(&scales, &backends, &engine).map_err(|error| error.within(&name))?;
        watch.lap("prior");
        let (candidates, is_piled) = contest.judge(held.as_ref().unwrap_or(&scan), split, &mut scales, &engine)?;
        let rows_held_out = candidates[0].coverage_by_size.iter().map(|coverage| coverage.rows).sum();
        if rows_held_out == 0 {
            return Err(Error::data(name, "no usable rows were held out, so there is nothing to judge"));
        }
        watch.lap("judge");

        let best = scores::best(&candidates, is_piled);
        let (flags, advice) = scores::advise(best, &candidates, rows_held_out, is_piled);
        let portrait = Portrait::new(&scales[0].groups, &contest.default_population(), &value, &backends)?;
        let (best, groups, notes, seconds) =
            (best.name.clone(), scales[0].groups.len() as u64, engine.notes(), watch.finish("report"));
        Ok(Check {
            by: by.clone(),
            value: value.clone(),
            counts,
            rows_held_out,
            groups,
            candidates,
            best,
            flags,
            advice,
            backend: backends.used(),
            notes,
            seconds,
            portrait,
        })
    })
}
