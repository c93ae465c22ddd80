//! A finished fit, and the ways to take its result.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::rows::Rows;
use crate::engine::{Backend, Engine};
use crate::error::Result;
use crate::kernel::Backends;
use crate::prior::Prior;
use crate::reduce::{Groups, RowCounts};
use crate::result::{Estimates, Footer, Table};
use crate::stopwatch::{Seconds, Stopwatch};
use crate::storage::{Object, Replace};
use crate::write::Output;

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
    pub(super) fn new(footer: Footer, counts: RowCounts, groups: &Groups, rows: &Rows) -> Self {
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
    pub(super) engine: Engine,
    pub(super) backends: Backends,
    pub(super) groups: Groups,
    pub(super) table: Table,
    pub(super) block_size: usize,
    pub(super) summary: FitSummary,
    pub(super) watch: Stopwatch,
    pub(super) inputs: Vec<Object>,
    /// What errors call the input.
    pub(super) name: String,
    /// `u64::MAX` until they have been counted.
    pub(super) unpooled: AtomicU64,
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

    pub(super) fn fill(&self, output: &mut Output) -> Result<()> {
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
