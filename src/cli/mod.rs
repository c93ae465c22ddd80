//! The `groupbayes` command. It alone prints, and chooses exit codes.

mod args;
mod progress;
#[doc(hidden)]
pub mod text;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use self::args::{Cli, Command, Destination, Reporting};
use self::progress::Bars;
use crate::error::require;
use crate::predict::NOT_CALIBRATED;
use crate::{Error, Estimates, Input, Monitor, Output, Result, TextFile};

const PREVIEW_ROWS: usize = 10;
const STANDARD_OUTPUT: &str = "standard output";

/// Runs the command with these arguments, the first being its name, and returns its exit code:
/// 0 when done, 1 when the data or the machine prevented it, 2 for wrong usage.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli.command,
        Err(error) => return error.print().map_or(0, |()| error.exit_code() as u8),
    };
    clean_up_on_signals();
    keep_freed_memory();
    match execute(command) {
        Ok(()) => 0,
        Err(Error::Io { path, source }) if path == STANDARD_OUTPUT && source.kind() == ErrorKind::BrokenPipe => 0,
        Err(error) => {
            tell(&format!("error: {error}"));
            if matches!(error, Error::Usage(_)) { 2 } else { 1 }
        }
    }
}

/// zstd takes a context from the C allocator for each column of each file. Handing each one back to the system
/// costs a quarter of a run over small files.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for setting in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it only sets a threshold, under the allocator's lock, and before any work has begun.
        unsafe { libc::mallopt(setting, 4 << 20) };
    }
}

/// A signal that the caller ignores, as `nohup` does SIGHUP, stays ignored.
fn clean_up_on_signals() {
    let is_ignored = |signal| {
        // SAFETY: with no new action, `sigaction` only fills in this zeroed, plain struct.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        }
    };
    let fatal = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal));
    // Catching SIGXFSZ turns a limit on file size into an ordinary error of the write.
    let Ok(mut signals) = signal_hook::iterator::Signals::new(fatal.chain([SIGXFSZ])) else { return };
    std::thread::spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            let _ = crate::remove_temporary_files(|| signal_hook::low_level::emulate_default_handler(signal));
        }
    });
}

fn print(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(|error| Error::io(STANDARD_OUTPUT, error))
}

/// With standard error closed, there is nobody left to tell.
fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

impl Destination {
    /// Without `-o`, the first rows in memory.
    fn open(&self, reporting: &Reporting) -> Result<Output> {
        let output = match self.output.as_deref() {
            Some(path) if path == "-" => {
                require(!reporting.is_on_standard_output(), "-o and --summary cannot both be standard output")?;
                Output::csv(STANDARD_OUTPUT, io::stdout())
            }
            Some(path) => Output::file(path)?,
            None => Output::memory(PREVIEW_ROWS),
        };
        Ok(output.compressed(self.compression))
    }
}

impl Reporting {
    fn is_on_standard_output(&self) -> bool {
        self.summary.as_deref().is_some_and(|path| path == "-")
    }
}

/// Shows a run's progress, and its facts at the end.
struct Reporter {
    quiet: bool,
    summary: Option<TextFile>,
    prints_summary: bool,
    bars: Arc<Bars>,
}

impl Reporter {
    fn start(reporting: &Reporting, monitor: &mut Option<Arc<dyn Monitor>>) -> Result<Self> {
        let bars = Arc::new(Bars::new(reporting.quiet));
        *monitor = Some(bars.clone());
        let prints_summary = reporting.is_on_standard_output();
        let file = reporting.summary.as_deref().filter(|_| !prints_summary);
        let summary = file.map(|path| TextFile::create(path, "{")).transpose()?;
        Ok(Self { quiet: reporting.quiet, summary, prints_summary, bars })
    }

    fn finish(mut self, facts: &impl serde::Serialize, shown: Option<String>, lines: Vec<String>) -> Result<()> {
        self.bars.clear();
        let json = || serde_json::to_string_pretty(facts).expect("summaries are plain data");
        self.summary.take().map_or(Ok(()), |file| file.write(&(json() + "\n")))?;
        let shown = if self.prints_summary { Some(json()) } else { shown };
        shown.map_or(Ok(()), |text| print(&text))?;
        lines.iter().filter(|_| !self.quiet).for_each(|line| tell(line));
        Ok(())
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.bars.clear();
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Fit { inputs, destination, mut options, reporting } => {
            let (reporter, input) =
                (Reporter::start(&reporting, &mut options.resources.monitor)?, Input::paths(inputs));
            let (fit, preview) = match destination.open(&reporting)? {
                output if destination.output.is_some() => (crate::fit_to(input, &options, output)?, None),
                _ => {
                    let fit = crate::fit(input, &options)?;
                    let preview = text::preview(&[fit.head(PREVIEW_ROWS)?], fit.summary().groups, "group")?;
                    (fit, Some(preview))
                }
            };
            let summary = fit.summary();
            // The result then lacks what was asked for, which even a quiet run must not hide.
            if reporting.quiet && summary.footer.calibration.is_none() {
                let notes = summary.notes.iter().filter(|note| note.starts_with(NOT_CALIBRATED));
                notes.for_each(|note| tell(&format!("warning: {note}")));
            }
            reporter.finish(&summary, preview, text::fit_lines(&summary))
        }
        Command::Score { inputs, fit, destination, mut options, reporting } => {
            let reporter = Reporter::start(&reporting, &mut options.resources.monitor)?;
            let output = destination.open(&reporting)?;
            let (summary, rows) = crate::score(Input::paths(inputs), &Estimates::open(fit)?, &options, output)?;
            let preview = (!rows.is_empty()).then(|| text::preview(&rows, summary.rows_kept, "row")).transpose()?;
            reporter.finish(&summary, preview, text::score_lines(&summary))
        }
        Command::Check { inputs, report, mut options, reporting } => {
            let reporter = Reporter::start(&reporting, &mut options.resources.monitor)?;
            let page = report.map(|path| TextFile::create(&path, "<!DOCTYPE html>")).transpose()?;
            let check = crate::check(Input::paths(&inputs), &options)?;
            page.map_or(Ok(()), |page| page.write(&check.report()))?;
            reporter.finish(&check, Some(text::check_page(&check, &inputs, &options)), text::check_lines(&check))
        }
        Command::Merge { states, output, mut resources, reporting } => {
            let reporter = Reporter::start(&reporting, &mut resources.monitor)?;
            let merged = crate::merge(&states, output, &resources)?;
            reporter.finish(&merged, None, text::merge_lines(&merged))
        }
        Command::Bench { rows, mut resources, reporting } => {
            let reporter = Reporter::start(&reporting, &mut resources.monitor)?;
            let bench = crate::bench(rows, &resources)?;
            reporter.finish(&bench, Some(text::bench_page(&bench)), text::note_lines(&bench.notes).collect())
        }
        Command::Devices => print(&text::devices_page()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "groupbayes", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}
