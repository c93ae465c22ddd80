//! Tables in and out, through the Arrow PyCapsule interface, which copies no buffers.

use std::ffi::CStr;
use std::path::PathBuf;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use groupbayes::{Error, Input};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::call::raise;

const STREAM: &CStr = c"arrow_array_stream";

/// An argument that is a list of paths, or has `__arrow_c_stream__`.
pub enum Data {
    Paths(Vec<PathBuf>),
    Stream(RecordBatchStreamReader),
}

impl<'py> FromPyObject<'_, 'py> for Data {
    type Error = PyErr;

    fn extract(data: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let Some(export) = data.getattr_opt("__arrow_c_stream__")? else { return data.extract().map(Self::Paths) };
        let capsule = export.call0()?.cast_into::<PyCapsule>()?;
        // SAFETY: a capsule of this name holds such a stream. It is moved out, and marked as released.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(capsule.pointer_checked(Some(STREAM))?.as_ptr().cast()) };
        let reader = data.py().detach(|| RecordBatchStreamReader::try_new(stream));
        reader
            .map(Self::Stream)
            .map_err(|error| raise(Error::Data(format!("the input is not a usable table: {error}"))))
    }
}

impl Data {
    pub fn into_input(self) -> Input {
        match self {
            Self::Paths(paths) => Input::paths(paths),
            Self::Stream(reader) => Input::stream(reader),
        }
    }

    /// All of a table, in at least one batch.
    pub fn into_batches(self) -> groupbayes::Result<Vec<RecordBatch>> {
        let Self::Stream(reader) = self else { return Err(Error::Usage("expected a table, not paths".into())) };
        let empty = RecordBatch::new_empty(reader.schema());
        let batches: Vec<RecordBatch> = reader.collect::<Result<_, _>>()?;
        Ok(if batches.is_empty() { vec![empty] } else { batches })
    }
}

/// A table of at least one batch.
#[pyclass(frozen, module = "groupbayes._native")]
pub struct Batches(pub Vec<RecordBatch>);

#[pymethods]
impl Batches {
    /// The interface lets a producer ignore the requested schema.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let reader = RecordBatchIterator::new(self.0.clone().into_iter().map(Ok), self.0[0].schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
    }

    fn __len__(&self) -> usize {
        self.0.iter().map(RecordBatch::num_rows).sum()
    }

    fn columns(&self) -> Vec<String> {
        self.0[0].schema_ref().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// The first rows as aligned text.
    fn preview(&self, rows: usize) -> PyResult<String> {
        let (mut head, mut shown) = (Vec::new(), 0);
        for batch in self.0.iter().take(rows.max(1)) {
            let taken = batch.num_rows().min(rows - shown);
            head.push(batch.slice(0, taken));
            shown += taken;
        }
        groupbayes::cli::text::preview(&head, shown as u64, "row").map_err(raise)
    }
}
