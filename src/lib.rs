//! Bayesian estimates for millions of small groups.
//!
//! [`fit`] reduces (group, value) rows to each group's count, mean and spread, learns a prior from
//! all groups, and gives every group a posterior mean with an interval, and quantiles of its next value.
//!
//! ```
//! use std::sync::Arc;
//!
//! use groupbayes::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, StringArray};
//! use groupbayes::arrow::datatypes::Float64Type;
//! use groupbayes::{FitOptions, Prior};
//!
//! let rows = RecordBatch::try_from_iter([
//!     ("store", Arc::new(StringArray::from(vec!["b", "a", "a", "a"])) as ArrayRef),
//!     ("sales", Arc::new(Float64Array::from(vec![9.0, 1.0, 2.0, 3.0]))),
//! ])?;
//! let prior = Prior::NormalGamma { mu: 0.0, kappa: 1.0, alpha: 1.0, beta: 1.0 };
//! let options = FitOptions { prior: prior.into(), sort: true, ..FitOptions::new(["store"], "sales") };
//! let result = groupbayes::fit(rows, &options)?.batches()?;
//! assert_eq!(result[0]["mean"].as_primitive::<Float64Type>().values(), &[1.5, 4.5]);
//! # Ok::<(), groupbayes::Error>(())
//! ```
//!
//! From file to file, with a learned prior:
//!
//! ```
//! use groupbayes::{FitOptions, Output};
//!
//! let folder = tempfile::tempdir().unwrap();
//! let output = Output::file(folder.path().join("aircraft.parquet"))?;
//! let fit = groupbayes::fit_to("data/flights.parquet", &FitOptions::new(["tailnum"], "arr_delay"), output)?;
//! assert_eq!(fit.summary().groups, 4044);
//! # Ok::<(), groupbayes::Error>(())
//! ```
//!
//! [`score`] judges new rows against a fit, [`check`] compares models on held-out rows, and [`merge`]
//! combines the states of incremental fits. [`Prior::posterior`] and [`MeanField`] do the
//! mathematics for a single group.

#![warn(missing_docs)]

// Each module imports only from those above it.
mod error;
mod parallel;
mod stopwatch;
mod words;

mod engine;
mod special;
mod storage;

mod read;

mod key;

mod reduce;

mod prior;

mod kernel;

mod predict;
mod write;

mod result;

mod state;

mod fit;
mod score;

mod bench;
mod check;

pub use arrow;

pub use crate::bench::{Bench, bench};
pub use crate::check::{Candidate, Check, CheckOptions, Coverage, check, check_against};
pub use crate::engine::{Backend, Monitor, Resources};
pub use crate::error::{Error, Result};
pub use crate::fit::{Columns, Fit, FitOptions, FitSummary, distributed, fit, fit_to};
pub use crate::kernel::{GpuInfo, KernelSpeed, MeanField, Posterior, devices};
pub use crate::predict::Calibration;
pub use crate::prior::{
    Learned, Limits, Model, Pooling, Population, Prior, PriorSource, Priors, Recipe, Screen, Segment, Survey, Tally,
};
pub use crate::read::{Decimal, Input};
pub use crate::reduce::{RowCounts, Stats, Transform};
pub use crate::result::{Estimates, Footer};
pub use crate::score::{ScoreOptions, ScoreSummary, score};
pub use crate::state::{Merged, merge};
pub use crate::stopwatch::Seconds;
pub use crate::storage::remove_temporary_files;
pub use crate::write::{Compression, Output, TextFile};

pub mod cli;
