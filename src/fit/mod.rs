//! The main job: rows in, one row of estimates for each group out.

pub mod distributed;
mod options;
mod outcome;
mod priors;
mod rows;

pub use self::options::{Columns, FitOptions};
pub use self::outcome::{Fit, FitSummary};
use self::rows::Rows;
use crate::engine::Engine;
use crate::error::{Error, Result, require};
use crate::kernel::Backends;
use crate::predict::calibrate;
use crate::read::Input;
use crate::reduce::BLOCK_GROUPS;
use crate::result::{self, Footer, Table};
use crate::state::until_uncontested;
use crate::stopwatch::Stopwatch;
use crate::storage::{Location, Replace};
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
