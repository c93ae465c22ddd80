//! The commands and their help. Flags that the library shares are defined with its options.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::{CheckOptions, Compression, FitOptions, Resources, ScoreOptions};

/// Bayesian estimates for millions of small groups, from and to Parquet or CSV.
#[derive(Parser)]
#[command(
    name = "groupbayes",
    version,
    max_term_width = 110,
    after_help = "Example:\n  groupbayes fit flights.parquet --by tailnum --value arr_delay"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

const INPUT_HELP: &str = "Parquet or CSV files, folders, globs, s3:// URLs, or - for standard input";

#[derive(Subcommand)]
pub enum Command {
    /// Estimate each group's mean, spread and next value
    #[command(after_help = "Examples:
  groupbayes fit flights.parquet --by tailnum --value arr_delay
  groupbayes fit sales/ --by store,item --value units --prior-by store -o fit.parquet
  groupbayes fit calls.csv --by endpoint --value ms --transform log --quantiles 0.5,0.99 -o -
  groupbayes fit s3://lake/sales --by store --value units --state sales.state -o fit.parquet")]
    Fit {
        #[arg(value_name = "INPUT", help = INPUT_HELP, required_unless_present = "state")]
        inputs: Vec<PathBuf>,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        reporting: Reporting,
        #[command(flatten)]
        options: Box<FitOptions>,
    },
    /// Say how surprising each new row is, given an earlier fit
    #[command(after_help = "Score rows before fitting them: a spike that is already in the fit hides itself.

Example:
  groupbayes score today.parquet --fit yesterday.parquet --below 0.0001 -o alerts.csv")]
    Score {
        #[arg(value_name = "INPUT", help = INPUT_HELP, required = true)]
        inputs: Vec<PathBuf>,
        /// A Parquet result of `fit`
        #[arg(long, value_name = "RESULT")]
        fit: PathBuf,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        reporting: Reporting,
        #[command(flatten)]
        options: ScoreOptions,
    },
    /// Compare how well raw means and each model predict held-out rows
    #[command(
        after_help = "Example:\n  groupbayes check flights.parquet --by tailnum --value arr_delay --report check.html"
    )]
    Check {
        #[arg(value_name = "INPUT", help = INPUT_HELP, required = true)]
        inputs: Vec<PathBuf>,
        /// Also write a web page with charts
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
        #[command(flatten)]
        reporting: Reporting,
        #[command(flatten)]
        options: CheckOptions,
    },
    /// Combine states that have counted different files
    #[command(after_help = "Example:\n  groupbayes merge east.state west.state -o all.state")]
    Merge {
        /// State files of `fit --state`
        #[arg(value_name = "STATE", required = true)]
        states: Vec<PathBuf>,
        /// The combined state
        #[arg(short, long, value_name = "STATE")]
        output: PathBuf,
        #[command(flatten)]
        reporting: Reporting,
        #[command(flatten)]
        resources: Resources,
    },
    /// Time this machine's backends, and a whole run on made-up rows
    Bench {
        /// Rows of the whole run
        #[arg(long, value_name = "N", default_value_t = 10_000_000)]
        rows: u64,
        #[command(flatten)]
        reporting: Reporting,
        #[command(flatten)]
        resources: Resources,
    },
    /// List the backends, and what `auto` would use
    Devices,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(groupbayes completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Destination {
    /// A .parquet or .csv file, or - for CSV on standard output [default: print the first rows]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// The codec of Parquet output
    #[arg(long, value_enum, value_name = "CODEC", default_value_t)]
    pub compression: Compression,
}

#[derive(Args)]
pub struct Reporting {
    /// Also write the facts of the run as JSON; - prints them in place of any table
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    /// Show no progress, closing lines or notes
    #[arg(short, long)]
    pub quiet: bool,
}
