//! Cells as text and back, for CSV files, previews, messages and footers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::KeySchema;
use crate::error::{Error, Result};
use crate::read::{is_binary, is_text};

/// Marks bytes that are not readable text.
const HEXADECIMAL: &str = "0x";

/// Binary cells are their own text if that is readable, since some writers store text so. Other bytes are
/// hexadecimal, UUIDs have their hyphens, and durations and times beyond the calendar are counts of their unit.
pub fn to_text(column: &ArrayRef, field: &Field) -> Result<StringArray> {
    let bytes = match column.data_type() {
        text if is_text(text) => return Ok(cast(column, &DataType::Utf8)?.as_string().clone()),
        DataType::Duration(_) => return to_text(&cast(column, &DataType::Int64)?, field),
        binary if is_binary(binary) => Some(cast(column, &DataType::BinaryView)?),
        _ => None,
    };
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_display_error(false))?;
    let cell = |row: usize| {
        let mut text = match formatter.value(row).try_to_string() {
            Err(_) if column.data_type().is_temporal() => {
                to_text(&cast(&column.slice(row, 1), &DataType::Int64)?, field)?.value(0).into()
            }
            text => text.map_err(|error| Error::Data(format!("column {:?}: {error}", field.name())))?,
        };
        if let Some(bytes) = &bytes {
            let is_readable = |text: &&str| !text.starts_with(HEXADECIMAL) && !text.contains(char::is_control);
            let readable = str::from_utf8(bytes.as_binary_view().value(row)).ok().filter(is_readable);
            text = readable.map_or(format!("{HEXADECIMAL}{text}"), Into::into);
        } else if field.extension_type_name() == Some("arrow.uuid") && text.len() == 32 {
            [20, 16, 12, 8].into_iter().for_each(|place| text.insert(place, '-'));
        }
        Ok(text)
    };
    let nulls = column.logical_nulls();
    (0..column.len())
        .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| cell(row)).transpose())
        .collect()
}

fn from_hexadecimal(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<u32> =
        text.chars().filter(|&letter| letter != '-').map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    digits.len().is_multiple_of(2).then(|| digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect())
}

/// Undoes [`to_text`]. A text that is no value of the type becomes null.
fn from_text(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let texts = cast(column, &DataType::Utf8)?;
    let texts = texts.as_string::<i32>().iter();
    let parsed: ArrayRef = match data_type {
        DataType::Null => return Ok(new_null_array(data_type, column.len())),
        DataType::FixedSizeBinary(_) => Arc::new(texts.map(|text| from_hexadecimal(text?)).collect::<BinaryArray>()),
        binary if is_binary(binary) => {
            let bytes =
                |text: &str| text.strip_prefix(HEXADECIMAL).and_then(from_hexadecimal).unwrap_or_else(|| text.into());
            Arc::new(texts.map(|text| text.map(bytes)).collect::<BinaryArray>())
        }
        DataType::Duration(_) => from_text(column, &DataType::Int64)?,
        // pandas writes 7.0 for 7 in a column with gaps.
        whole if whole.is_integer() => Arc::new(
            texts.map(|text| text.map(|text| text.strip_suffix(".0").unwrap_or(text))).collect::<StringArray>(),
        ),
        _ => column.clone(),
    };
    Ok(cast(&parsed, data_type)?)
}

impl KeySchema {
    /// Reads those columns that hold text as the keys' types. Also tells which rows could be read, unless all could.
    pub fn parse(&self, columns: &[ArrayRef]) -> Result<(Vec<ArrayRef>, Option<NullBuffer>)> {
        let (mut columns, mut readable) = (columns.to_vec(), None);
        for (column, field) in columns.iter_mut().zip(&self.fields).filter(|(_, field)| !is_text(field.data_type())) {
            if is_text(column.as_any_dictionary_opt().map_or(&*column, |coded| coded.values()).data_type()) {
                let (before, parsed) = (column.logical_nulls(), from_text(column, field.data_type())?);
                if parsed.logical_null_count() > column.logical_null_count() {
                    let after = parsed.logical_nulls().expect("it has nulls");
                    let was_null = |row| before.as_ref().is_some_and(|nulls| nulls.is_null(row));
                    let own: NullBuffer = (0..parsed.len()).map(|row| after.is_valid(row) || was_null(row)).collect();
                    readable = NullBuffer::union(readable.as_ref(), Some(&own));
                }
                *column = parsed;
            }
        }
        Ok((columns, readable))
    }
}
