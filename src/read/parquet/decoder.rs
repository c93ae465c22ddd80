//! Decodes the picked columns of one row group into batches.

use std::ops::Range;

use arrow::array::ArrayRef;
use parquet::errors::Result as ParquetResult;

use super::column::Column;
use super::group::RowGroup;
use crate::error::Result;
use crate::read::{Emit, Role};

pub struct Decoder {
    group: RowGroup,
    columns: Vec<Column>,
    next_row: usize,
}

impl Decoder {
    /// A decoder that will be asked for these ranges of rows, in order.
    pub fn open(group: RowGroup, ranges: impl Iterator<Item = Range<usize>> + Clone) -> Result<Self> {
        let columns =
            group.decode(|| (0..group.columns()).map(|place| Column::open(&group, place, ranges.clone())).collect())?;
        Ok(Self::at(group, columns, 0))
    }

    /// A decoder of columns that go on with this row.
    pub fn at(group: RowGroup, columns: Vec<Column>, next_row: usize) -> Self {
        Self { group, columns, next_row }
    }

    pub fn read(&mut self, rows: Range<usize>, emit: Emit) -> Result<()> {
        let Self { group, columns, next_row } = self;
        group.decode(|| columns.iter_mut().try_for_each(|column| column.skip(rows.start - *next_row)))?;
        *next_row = rows.start;
        while *next_row < rows.end {
            let batch = group.decode(|| next_batch(group, columns, rows.end - *next_row))?;
            *next_row += batch[0].len();
            if *next_row == group.rows() {
                group.decode(|| columns.iter().try_for_each(Column::finish))?;
            }
            emit(batch)?;
        }
        Ok(())
    }
}

fn next_batch(group: &RowGroup, columns: &mut [Column], most_rows: usize) -> ParquetResult<Vec<ArrayRef>> {
    let (mut rows, picks) = (group.batch_rows.min(most_rows), &group.projection.picks);
    // Ending where any page does keeps codes and saves a copy, but suits only a few columns.
    if picks.iter().any(|&(_, role)| role == Role::Key) {
        for column in &mut *columns {
            rows = rows.min(column.available()?);
        }
    }
    let cells: Vec<ArrayRef> = columns.iter_mut().map(|column| column.take(rows)).collect::<ParquetResult<_>>()?;
    Ok(picks.iter().map(|&(place, _)| cells[place].clone()).collect())
}
