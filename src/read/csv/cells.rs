//! From records to columns of numbers and text.

use std::convert::Infallible;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, NullBufferBuilder};
use arrow::buffer::NullBuffer;

use super::dialect::Dialect;
use super::records::{Records, Row};
use super::{number, unguard};
use crate::read::views::Views;
use crate::read::{Pick, Role};
use crate::special::lanes::bits_where;
use crate::words::counted;

/// The picked columns, or else the first row that has a fault.
pub fn columns<'a>(
    records: &'a Records,
    dialect: &Dialect,
    picks: &[Pick],
) -> Result<Vec<ArrayRef>, (&'a Row, String)> {
    let header = &dialect.header;
    let fits = |row: &&Row| {
        row.len() == header.len()
            || row.len() > header.len() && records.cells(row).skip(header.len()).all(<[u8]>::is_empty)
    };
    let (rows, misfits) = records.rows.split_at(records.rows.iter().take_while(fits).count());
    let (mut columns, mut faults) = (Vec::new(), Vec::new());
    for &(place, role) in picks {
        let column = match role {
            Role::Value => numbers(records, rows, place, dialect),
            _ => texts(records, rows, place),
        };
        match column {
            Ok(column) => columns.push(column),
            Err((row, cause)) => {
                let cell = String::from_utf8_lossy(&records.bytes[records.place(row, place)]);
                let cell: String = cell.chars().take(60).collect();
                faults.push((row, format!("{cell:?} in column {:?} {cause}", header[place])));
            }
        }
    }
    faults.extend(misfits.first().map(|row| {
        (row, format!("it has {}, but the header has {}", counted(row.len() as u64, "cell"), header.len()))
    }));
    faults.into_iter().min_by_key(|(row, _)| row.text().start).map_or(Ok(columns), Err)
}

/// A column, or a row and what is wrong with its cell.
type Column<'a> = Result<ArrayRef, (&'a Row, &'static str)>;

fn numbers<'a>(records: &Records, rows: &'a [Row], place: usize, dialect: &Dialect) -> Column<'a> {
    let (mut numbers, mut nulls) = (vec![0.0; rows.len()], NullBufferBuilder::new(rows.len()));
    let (bytes, Dialect { decimal, delimiter, .. }) = (&records.bytes[..], dialect);
    for (row, number) in rows.iter().zip(&mut numbers) {
        let found =
            number::parse(&bytes[records.place(row, place)], *decimal, *delimiter).map_err(|cause| (row, cause))?;
        *number = found.unwrap_or(0.0);
        nulls.append(found.is_some());
    }
    Ok(Arc::new(Float64Array::new(numbers.into(), nulls.finish())))
}

fn texts<'a>(records: &Records, rows: &'a [Row], place: usize) -> Column<'a> {
    let bytes = &records.bytes[..];
    let mut cells: Vec<_> =
        rows.iter().map(|row| records.place(row, place)).map(|cell| (cell.start, cell.end)).collect();
    for (start, end) in cells.iter_mut().filter(|(start, _)| bytes.get(*start) == Some(&b'\'')) {
        *start = str::from_utf8(&bytes[*start..*end]).map_or(*start, |text| *end - unguard(text).len());
    }
    let nulls =
        NullBuffer::from_unsliced_buffer(bits_where(&cells, |(start, end)| start < end).into_inner(), rows.len());
    let Ok(views) =
        Views::new(records.bytes.clone(), rows.len(), |row| Ok::<_, Infallible>(cells[row].0..cells[row].1));
    let texts = views.into_text(nulls).map_err(|_| {
        let row = rows.iter().find(|row| str::from_utf8(&bytes[records.place(row, place)]).is_err());
        (row.expect("some cell is not text"), "is not UTF-8; save the file as UTF-8")
    })?;
    Ok(Arc::new(texts))
}
