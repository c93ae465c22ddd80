//! `groupbayes._native`: the library's calls, taking flags and returning Arrow batches and JSON.
//!
//! `groupbayes/_native.pyi` describes it to type checkers.

mod call;
mod cluster;
mod frames;

use pyo3::prelude::*;

/// As in the command, it saves faulting in fresh pages. Python and other extensions keep their own allocators.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;
    use std::time::Instant;

    use groupbayes::{CheckOptions, Estimates, FitOptions, Footer, Output, ScoreOptions, TextFile, cli};
    use pyo3::prelude::*;
    use serde_json::json;

    use crate::call::{Flags, interruptible, parse, to_json};
    #[pymodule_export]
    use crate::cluster::{Job, tally};
    #[pymodule_export]
    use crate::frames::Batches;
    use crate::frames::Data;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The result and its summary, which also serves as its footer.
    #[pyfunction]
    fn fit(py: Python, data: Data, flags: Flags) -> PyResult<(Batches, String)> {
        let mut options: FitOptions = parse(flags)?;
        interruptible(py, |monitor| {
            options.resources.monitor = Some(monitor);
            let fit = groupbayes::fit(data.into_input(), &options)?;
            let (start, batches) = (Instant::now(), fit.batches()?);
            let (spent, mut summary) = (start.elapsed().as_secs_f64(), json!(fit.summary()));
            for stage in ["write", "total"] {
                summary["seconds"][stage] = json!(summary["seconds"][stage].as_f64().unwrap_or(0.0) + spent);
            }
            Ok((Batches(batches), summary.to_string()))
        })
    }

    #[pyfunction]
    fn read_footer(py: Python, path: PathBuf) -> PyResult<String> {
        interruptible(py, |_| Ok(to_json(Estimates::open(path)?.footer())))
    }

    #[pyfunction]
    fn load(py: Python, path: PathBuf) -> PyResult<(Batches, String)> {
        interruptible(py, |_| {
            let estimates = Estimates::open(path)?;
            Ok((Batches(estimates.batches()?), to_json(estimates.footer())))
        })
    }

    fn estimates(result: Data, footer: &str) -> groupbayes::Result<Estimates> {
        Estimates::new(Footer::parse("the result", Some(footer))?, result.into_batches()?)
    }

    #[derive(clap::Args)]
    struct WriteOptions {
        #[arg(long, value_enum, value_name = "CODEC", default_value_t)]
        compression: groupbayes::Compression,
    }

    #[pyfunction]
    fn write(py: Python, result: Data, footer: &str, path: PathBuf, flags: Flags) -> PyResult<()> {
        let WriteOptions { compression } = parse(flags)?;
        interruptible(py, |_| estimates(result, footer)?.write(Output::file(path)?.compressed(compression)).map(drop))
    }

    /// The scored rows and their summary.
    #[pyfunction]
    fn score(py: Python, data: Data, result: Data, footer: &str, flags: Flags) -> PyResult<(Batches, String)> {
        let mut options: ScoreOptions = parse(flags)?;
        interruptible(py, |monitor| {
            options.resources.monitor = Some(monitor);
            let (fit, output) = (estimates(result, footer)?, Output::memory(usize::MAX));
            let (summary, batches) = groupbayes::score(data.into_input(), &fit, &options, output)?;
            Ok((Batches(batches), to_json(&summary)))
        })
    }

    /// The summary, the text that the command prints, and the web page.
    #[pyfunction]
    fn check(py: Python, data: Data, holdout: Option<Data>, flags: Flags) -> PyResult<(String, String, String)> {
        let mut options: CheckOptions = parse(flags)?;
        interruptible(py, |monitor| {
            options.resources.monitor = Some(monitor);
            let paths = if let Data::Paths(paths) = &data { paths.clone() } else { vec!["INPUT".into()] };
            let check = groupbayes::check_against(data.into_input(), holdout.map(Data::into_input), &options)?;
            Ok((to_json(&check), cli::text::check_page(&check, &paths, &options), check.report()))
        })
    }

    #[pyfunction]
    fn write_report(py: Python, page: &str, path: PathBuf) -> PyResult<()> {
        interruptible(py, |_| TextFile::create(&path, "<!DOCTYPE html>")?.write(page))
    }

    /// Runs the whole command, and returns its exit code.
    #[pyfunction]
    fn command(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| cli::run(arguments))
    }
}
