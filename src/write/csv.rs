//! CSV whose numbers round-trip and whose text a spreadsheet will not run.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema};
use bytes::Bytes;

use crate::error::Result;
use crate::key::to_text;
use crate::read::starts_like_formula;

pub fn header(schema: &Schema) -> Bytes {
    let mut line = Vec::new();
    for field in schema.fields() {
        push_text(&mut line, field.name(), true);
        line.push(b',');
    }
    end_line(&mut line);
    line.into()
}

pub fn rows(batch: RecordBatch) -> Result<Bytes> {
    let mut text = Vec::with_capacity(batch.num_rows() * batch.num_columns() * 18);
    let columns = batch.columns().iter().zip(batch.schema_ref().fields());
    let columns: Vec<CellWriter> = columns.map(|(column, field)| cell_writer(column, field)).collect::<Result<_>>()?;
    for row in 0..batch.num_rows() {
        for column in &columns {
            column(row, &mut text);
            text.push(b',');
        }
        end_line(&mut text);
    }
    Ok(text.into())
}

fn end_line(text: &mut [u8]) {
    text.last_mut().into_iter().for_each(|comma| *comma = b'\n');
}

type CellWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// A null is an empty cell.
fn cell_writer<'a>(column: &'a ArrayRef, field: &Field) -> Result<CellWriter<'a>> {
    let write: CellWriter = match column.data_type() {
        DataType::Float64 => {
            let floats = column.as_primitive::<Float64Type>();
            Box::new(|row, text| text.extend_from_slice(zmij::Buffer::new().format(floats.value(row)).as_bytes()))
        }
        DataType::Int64 => {
            let integers = column.as_primitive::<Int64Type>();
            Box::new(|row, text| text.extend_from_slice(itoa::Buffer::new().format(integers.value(row)).as_bytes()))
        }
        other => {
            let (cells, guarded) = (to_text(column, field)?, !other.is_primitive());
            Box::new(move |row, text| push_text(text, cells.value(row), guarded))
        }
    };
    Ok(match column.logical_nulls() {
        Some(nulls) => Box::new(move |row, text| {
            if nulls.is_valid(row) {
                write(row, text)
            }
        }),
        None => write,
    })
}

/// Semicolons and tabs are quoted too, for spreadsheets that split cells at them.
fn push_text(line: &mut Vec<u8>, text: &str, guarded: bool) {
    let guard = if guarded && starts_like_formula(text) { "'" } else { "" };
    if text.is_empty() || text.bytes().any(|byte| b",\"\n\r;\t".contains(&byte)) {
        line.extend_from_slice(format!("\"{guard}{}\"", text.replace('"', "\"\"")).as_bytes());
    } else {
        line.extend_from_slice(guard.as_bytes());
        line.extend_from_slice(text.as_bytes());
    }
}
