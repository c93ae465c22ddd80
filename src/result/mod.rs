//! A fit's result: its columns, its footer, and reading both back.

mod columns;
mod footer;

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

pub use self::columns::{Table, is_own_header, select};
pub use self::footer::{Footer, parse_footer};
use crate::engine::{Engine, Resources};
use crate::error::{Error, Result};
use crate::read::{self, Input, Request, Scan, Source};
use crate::storage::{Handle, Location, Object, Replace};
use crate::write::Output;

/// A finished result, in a file or in memory, against which rows can be [scored](crate::score).
#[derive(Clone)]
pub struct Estimates {
    footer: Footer,
    rows: Rows,
}

#[derive(Clone)]
enum Rows {
    File(Object, Handle),
    Memory(Vec<RecordBatch>),
}

impl Estimates {
    /// Opens a Parquet file that `fit` wrote, and reads its footer.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let object = Location::parse(path.as_ref())?.require()?;
        let handle = object.open()?;
        if *handle.read(0..handle.size.min(4))? != *b"PAR1" {
            return Err(Error::data(&handle.name, "not Parquet; only a result written as .parquet keeps its prior"));
        }
        let metadata = read::footer(&handle)?;
        let text = read::footer_text(metadata.metadata());
        Ok(Self { footer: Footer::parse(&handle.name, text)?, rows: Rows::File(object, handle) })
    }

    /// A result from its footer and its rows. There must be at least one batch, if only an empty one.
    pub fn new(footer: Footer, batches: Vec<RecordBatch>) -> Result<Self> {
        crate::error::require(!batches.is_empty(), "a result needs at least one record batch")?;
        Ok(Self { footer, rows: Rows::Memory(batches) })
    }

    /// The model, the prior and the other settings.
    pub fn footer(&self) -> &Footer {
        &self.footer
    }

    /// One row for each group.
    pub fn batches(&self) -> Result<Vec<RecordBatch>> {
        if let Rows::Memory(batches) = &self.rows {
            return Ok(batches.clone());
        }
        self.write(Output::memory(usize::MAX))
    }

    /// Writes the result with its footer. An output in memory returns its batches.
    pub fn write(&self, mut output: Output) -> Result<Vec<RecordBatch>> {
        let engine = Engine::start(&Resources::default(), false)?;
        engine.run(|| {
            let scan = self.scan(&Request { rest: true, ..Request::new(&self.footer.by, &[]) }, &engine)?;
            let schema = scan.schema();
            let make = |chunk: read::Chunk| {
                let mut batches = Vec::new();
                chunk.read(|batch| {
                    batches.push(RecordBatch::try_new(schema.clone(), scan.uniform(&batch)?)?);
                    Ok(())
                })?;
                Ok(vec![concat_batches(&schema, &batches)?])
            };
            output.write(&schema, Some(self.footer.stamp()), scan.chunks(&engine), make)
        })?;
        output.commit(Replace::Anything)
    }

    pub(crate) fn object(&self) -> Option<&Object> {
        if let Rows::File(object, _) = &self.rows { Some(object) } else { None }
    }

    pub(crate) fn scan(&self, request: &Request, engine: &Engine) -> Result<Scan> {
        let sources = match &self.rows {
            Rows::File(_, handle) => vec![Source::pinned(handle.clone())],
            Rows::Memory(batches) => {
                let mut sources = Input::batches(batches[0].schema(), batches.clone()).sources(false, engine)?;
                sources[0].name = "the result".into();
                sources
            }
        };
        Scan::open(sources, request, engine)
    }
}
