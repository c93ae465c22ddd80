//! Decodes the picked columns of one row group: the usual ones directly, the others with the stock reader.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::errors::Result as ParquetResult;

use super::flat::FlatColumn;
use super::miscounted;
use super::pages::Pages;
use super::projection::Projection;
use crate::error::Result;
use crate::read::{Emit, Pick, Role};

pub struct Decoder {
    pages: Pages,
    /// How its errors begin.
    what: String,
    columns: Columns,
}

struct Columns {
    flat: Vec<FlatColumn>,
    /// The stock reader, with what is left of its latest batch.
    stock: Option<(ParquetRecordBatchReader, RecordBatch)>,
    /// For each pick, its position among the flat columns followed by the others.
    order: Vec<usize>,
    batch_rows: usize,
    /// Whether a batch ends where any page does. That keeps codes and saves a copy, but suits only a few columns.
    ends_with_pages: bool,
    next_row: usize,
    rows: usize,
}

impl Decoder {
    /// A decoder that will be asked for these ranges of rows, in order.
    pub fn open(
        pages: Pages,
        projection: &Projection,
        index: usize,
        batch_rows: usize,
        ranges: impl Iterator<Item = Range<usize>>,
    ) -> Result<Self> {
        let Projection { metadata, fields, picks } = projection;
        let names: Vec<String> =
            picks.iter().take(4).map(|&(place, _)| format!("{:?}", fields[place].name())).collect();
        let what = format!("cannot read row group {index} of columns {}", names.join(", "));
        let columns = pages.decode(&what, || -> ParquetResult<_> {
            let group = metadata.row_group(index);
            let (rows, mut flat, mut places, mut others) = (group.num_rows() as usize, vec![], vec![], vec![]);
            for (leaf, chunk) in group.columns().iter().enumerate() {
                let place = group.schema_descr().get_column_root_idx(leaf);
                let keeps_codes = projection.is_only_key(place);
                match FlatColumn::open(&pages, chunk, rows, fields[place].data_type(), keeps_codes)? {
                    Some(column) => {
                        flat.push(column);
                        places.push(place);
                    }
                    None => others.push(place),
                }
            }
            others.dedup();
            let mut stock = None;
            if !others.is_empty() {
                let schema = Arc::new(Schema::new(fields.clone()));
                let options = ArrowReaderOptions::new().with_schema(schema.clone());
                let hinted = ArrowReaderMetadata::try_new(metadata.clone(), options)?;
                let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), hinted)
                    .with_projection(ProjectionMask::roots(group.schema_descr(), others.iter().copied()))
                    .with_row_groups(vec![index])
                    .with_batch_size(batch_rows);
                let selection = RowSelection::from_consecutive_ranges(ranges, rows);
                let reader =
                    if selection.skipped_row_count() > 0 { reader.with_row_selection(selection) } else { reader };
                stock = Some((reader.build()?, RecordBatch::new_empty(Arc::new(Schema::empty()))));
            }
            places.extend(others);
            let position = |pick: &Pick| places.iter().position(|&place| place == pick.0);
            let order = picks.iter().map(position).collect::<Option<_>>().expect("every field has a leaf");
            let ends_with_pages = picks.iter().any(|pick| pick.1 == Role::Key);
            Ok(Columns { flat, stock, order, batch_rows, ends_with_pages, next_row: 0, rows })
        })?;
        Ok(Self { pages, what, columns })
    }

    pub fn read(&mut self, rows: Range<usize>, emit: Emit) -> Result<()> {
        self.pages.decode(&self.what, || self.columns.skip_to(rows.start))?;
        while self.columns.next_row < rows.end {
            emit(self.pages.decode(&self.what, || self.columns.next_batch(rows.end))?)?;
        }
        Ok(())
    }
}

impl Columns {
    /// The stock reader skips by itself.
    fn skip_to(&mut self, row: usize) -> ParquetResult<()> {
        let gap = row - std::mem::replace(&mut self.next_row, row);
        self.flat.iter_mut().try_for_each(|column| column.skip(gap, self.batch_rows))
    }

    fn next_batch(&mut self, end: usize) -> ParquetResult<Vec<ArrayRef>> {
        let mut rows = self.batch_rows.min(end - self.next_row);
        for column in self.flat.iter_mut().filter(|_| self.ends_with_pages) {
            rows = rows.min(column.available()?);
        }
        let mut others = Vec::new();
        if let Some((reader, rest)) = &mut self.stock {
            if rest.num_rows() == 0 {
                let batch =
                    reader.next().transpose()?.filter(|batch| (1..=end - self.next_row).contains(&batch.num_rows()));
                *rest = batch.ok_or_else(miscounted)?;
            }
            rows = rows.min(rest.num_rows());
            others = rest.slice(0, rows).columns().to_vec();
            *rest = rest.slice(rows, rest.num_rows() - rows);
        }
        self.next_row += rows;
        let flat = self.flat.iter_mut().map(|column| column.take(rows));
        let columns: Vec<ArrayRef> = flat.chain(others.into_iter().map(Ok)).collect::<ParquetResult<_>>()?;
        if self.next_row == self.rows && !self.flat.iter().all(FlatColumn::is_between_pages) {
            return Err(miscounted());
        }
        Ok(self.order.iter().map(|&position| columns[position].clone()).collect())
    }
}
