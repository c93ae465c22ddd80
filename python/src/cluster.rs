//! The steps of [`groupbayes::distributed`], for `groupbayes.spark`.

use std::cell::Cell;

use groupbayes::{Error, FitOptions, Footer, Result, Screen, Segment, Stats, Survey, Tally, distributed};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

use crate::call::{Flags, interruptible, parse, raise, to_json};
use crate::frames::{Batches, Data};

fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::Data(format!("a task's answer makes no sense: {error}")))
}

fn statistics(table: Data) -> Result<Vec<Stats>> {
    let parts = table.into_batches()?.into_iter().map(|batch| distributed::statistics(batch.columns()));
    Ok(parts.collect::<Result<Vec<_>>>()?.concat())
}

/// The tally of a table of n, mean and M2.
#[pyfunction]
pub fn tally(py: Python, table: Data, screen: &str) -> PyResult<String> {
    interruptible(py, |_| Ok(to_json(&Tally::of(&from_json(screen)?, &statistics(table)?))))
}

/// A survey that a Python object answers.
struct Remote<'py> {
    object: Bound<'py, PyAny>,
    /// What it raised, to be raised again once the learning has unwound.
    failure: Cell<Option<PyErr>>,
}

impl Remote<'_> {
    fn keep<T>(&self, answer: PyResult<T>) -> Result<T> {
        answer.map_err(|error| self.failure.set(Some(error))).map_err(|()| Error::Cancelled)
    }
}

impl Survey for Remote<'_> {
    fn groups(&self) -> Result<u64> {
        self.keep(self.object.getattr("count").and_then(|count| count.extract()))
    }

    fn sample(&self, bound: u64) -> Result<Vec<Stats>> {
        let table = self.object.call_method1("sample", (distributed::signed(bound),));
        statistics(self.keep(table.and_then(|table| table.extract()))?)
    }

    fn tally(&self, screen: &Screen) -> Result<Tally> {
        let parts = self.object.call_method1("tally", (to_json(screen),));
        let parts: Vec<String> = self.keep(parts.and_then(|parts| parts.extract()))?;
        Ok(Tally::merge(&parts.iter().map(|part| from_json(part)).collect::<Result<Vec<_>>>()?))
    }
}

/// The options of one fit, on the driver or in a task.
#[pyclass(frozen, module = "groupbayes._native")]
pub struct Job(FitOptions);

impl Job {
    fn run<T: Send>(&self, py: Python, step: impl FnOnce(&FitOptions) -> Result<T> + Send) -> PyResult<T> {
        let mut options = self.0.clone();
        interruptible(py, |monitor| {
            options.resources.monitor = Some(monitor);
            step(&options)
        })
    }
}

#[pymethods]
impl Job {
    #[new]
    fn new(flags: Flags) -> PyResult<Self> {
        parse(flags).map(Self)
    }

    fn prepare(&self, py: Python, rows: Data) -> PyResult<String> {
        self.run(py, |options| Ok(to_json(&distributed::prepare(rows.into_input(), options)?)))
    }

    fn summarize(&self, py: Python, rows: Data) -> PyResult<Batches> {
        self.run(py, |options| distributed::summarize(rows.into_input(), options).map(Batches))
    }

    fn merge(&self, py: Python, summaries: Data) -> PyResult<Batches> {
        self.run(py, |options| distributed::merge(summaries.into_input(), options).map(Batches))
    }

    fn segments(&self, py: Python, summaries: Data) -> PyResult<Vec<String>> {
        self.run(py, |options| {
            Ok(distributed::segments(summaries.into_input(), options)?.iter().map(to_json).collect())
        })
    }

    /// The footer with its priors, and the notes.
    fn learn(
        &self,
        survey: Bound<PyAny>,
        segments: Vec<String>,
        footer: &str,
    ) -> PyResult<(String, Vec<&'static str>)> {
        let survey = Remote { object: survey, failure: Cell::new(None) };
        let learn = || {
            let segments = segments.iter().map(|segment| from_json(segment)).collect::<Result<Vec<Segment>>>()?;
            let (priors, notes) = distributed::learn(&survey, segments, &self.0)?;
            Ok((to_json(&Footer { priors, ..from_json(footer)? }), notes))
        };
        learn().map_err(|error| survey.failure.take().unwrap_or_else(|| raise(error)))
    }

    fn estimates(&self, py: Python, summaries: Data, footer: &str) -> PyResult<Batches> {
        self.run(py, |options| {
            distributed::estimates(summaries.into_input(), &from_json(footer)?, options).map(Batches)
        })
    }
}
