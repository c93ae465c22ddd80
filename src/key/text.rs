//! Cells as text and back, for CSV files, previews, messages and footers.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::{Error, Result};
use crate::read::{convert, is_text};

/// Bytes are written in hexadecimal, UUIDs with their hyphens, and durations as counts of their unit.
pub fn to_text(column: &ArrayRef, field: &Field) -> Result<StringArray> {
    match column.data_type() {
        text if is_text(text) => return Ok(cast(column, &DataType::Utf8)?.as_string().clone()),
        DataType::Duration(_) => return to_text(&cast(column, &DataType::Int64)?, field),
        _ => {}
    }
    let (formatter, nulls) = (ArrayFormatter::try_new(column, &FormatOptions::new())?, column.logical_nulls());
    let cell = |row: usize| {
        let mut text = formatter.value(row).try_to_string()?;
        if field.extension_type_name() == Some("arrow.uuid") && text.len() == 32 {
            [20, 16, 12, 8].into_iter().for_each(|place| text.insert(place, '-'));
        }
        Ok(text)
    };
    (0..column.len())
        .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| cell(row)).transpose())
        .collect()
}

/// Undoes [`to_text`].
pub fn from_text(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    use DataType::*;
    let bytes = |text: &str| {
        let digits: Option<Vec<u32>> =
            text.chars().filter(|&letter| letter != '-').map(|digit| digit.to_digit(16)).collect();
        let digits = digits.filter(|digits| digits.len() % 2 == 0);
        let digits =
            digits.ok_or_else(|| Error::Data(format!("column {:?}: {text:?} is not hexadecimal", field.name())))?;
        Ok(digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect::<Vec<u8>>())
    };
    let parsed: ArrayRef = match field.data_type() {
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            let texts = cast(column, &Utf8)?;
            Arc::new(
                texts
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.map(bytes).transpose())
                    .collect::<Result<BinaryArray>>()?,
            )
        }
        Duration(_) => convert(column, &field.clone().with_data_type(Int64))?,
        Null => return Ok(arrow::array::new_null_array(&Null, column.len())),
        _ => column.clone(),
    };
    convert(&parsed, field)
}
