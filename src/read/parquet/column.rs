//! Reads one column of a row group: the usual one directly, any other with the stock reader.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::errors::Result;

use super::damaged;
use super::flat::FlatPages;
use super::group::RowGroup;
use super::rows::PageRows;

pub struct Column {
    /// It has rows, if it is there.
    current: Option<Stretch>,
    later: Source,
}

/// Consecutive rows.
#[expect(clippy::large_enum_variant, reason = "nearly all are pages")]
enum Stretch {
    Page(PageRows),
    Decoded(ArrayRef),
}

enum Source {
    Flat(Box<FlatPages>),
    Stock(ParquetRecordBatchReader),
    Split(std::vec::IntoIter<Stretch>),
}

impl Stretch {
    fn len(&self) -> usize {
        match self {
            Self::Page(page) => page.rows,
            Self::Decoded(cells) => cells.len(),
        }
    }

    fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Page(page) => page.take(rows),
            Self::Decoded(cells) => Ok(std::mem::replace(cells, cells.slice(rows, cells.len() - rows)).slice(0, rows)),
        }
    }

    fn split_to(&mut self, rows: usize) -> Result<Self> {
        match self {
            Self::Page(page) => page.split_to(rows).map(Self::Page),
            Self::Decoded(_) => self.take(rows).map(Self::Decoded),
        }
    }
}

impl Column {
    /// A column that will be asked for these ranges of rows, in order.
    pub fn open(group: &RowGroup, place: usize, ranges: impl Iterator<Item = Range<usize>>) -> Result<Self> {
        let (RowGroup { pages, projection, index, batch_rows, .. }, rows) = (group, group.rows());
        let (chunk, field) = (group.chunks().column(projection.first_leaves[place]), projection.field(place));
        // The footer does not tell how the levels are encoded, but the first page does.
        if let Some(mut flat) = FlatPages::open(pages, chunk, rows, field.data_type(), projection.is_only_key(place))?
            && let Some(first) = flat.next()?
        {
            let current = (first.rows > 0).then_some(Stretch::Page(first));
            return Ok(Self { current, later: Source::Flat(flat.into()) });
        }
        let footer = projection.chunk_footer(*index, place)?;
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), footer).with_batch_size(*batch_rows);
        let selection = RowSelection::from_consecutive_ranges(ranges, rows);
        let reader = if selection.skipped_row_count() > 0 { reader.with_row_selection(selection) } else { reader };
        Ok(Self { current: None, later: Source::Stock(reader.build()?) })
    }

    fn stretch(&mut self) -> Result<&mut Stretch> {
        while self.current.is_none() {
            let next = match &mut self.later {
                Source::Flat(pages) => pages.next()?.map(Stretch::Page),
                Source::Stock(reader) => {
                    reader.next().transpose()?.map(|batch| Stretch::Decoded(batch.column(0).clone()))
                }
                Source::Split(stretches) => stretches.next(),
            };
            let next =
                next.ok_or_else(|| damaged("its pages and its footer disagree on the rows or their encoding"))?;
            self.current = (next.len() > 0).then_some(next);
        }
        Ok(self.current.as_mut().expect("the loop has ended"))
    }

    /// The rows that are left in the page, or else in the next one.
    pub fn available(&mut self) -> Result<usize> {
        Ok(self.stretch()?.len())
    }

    /// Fails unless a page has just ended.
    pub fn finish(&self) -> Result<()> {
        self.current.as_ref().map_or(Ok(()), |_| Err(damaged("its pages and its footer disagree on the rows")))
    }

    /// Takes up to this many rows of one page, as they are.
    fn next(&mut self, most: usize) -> Result<Stretch> {
        match self.stretch()? {
            longer if longer.len() > most => longer.split_to(most),
            _ => Ok(self.current.take().expect("it was just found")),
        }
    }

    /// Passes over the rows between two of its ranges. The stock reader does that by itself.
    pub fn skip(&mut self, mut rows: usize) -> Result<()> {
        while let (Source::Flat(pages), 1..) = (&mut self.later, rows) {
            if self.current.is_none() {
                rows = pages.skip(rows)?;
            }
            if rows > 0 {
                rows -= self.next(rows)?.len();
            }
        }
        Ok(())
    }

    /// Takes the next rows, for another thread to decode.
    pub fn split_to(&mut self, mut rows: usize) -> Result<Self> {
        let mut stretches = Vec::new();
        while rows > 0 {
            rows -= stretches.push_mut(self.next(rows)?).len();
        }
        Ok(Self { current: None, later: Source::Split(stretches.into_iter()) })
    }

    pub fn take(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        while rows > 0 {
            let stretch = self.stretch()?;
            rows -= parts.push_mut(stretch.take(rows.min(stretch.len()))?).len();
            self.current.take_if(|stretch| stretch.len() == 0);
        }
        Ok(if let [whole] = &parts[..] {
            whole.clone()
        } else {
            concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
        })
    }
}
