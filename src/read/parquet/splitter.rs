//! Shares out a row group whose pages are longer than its stripes, as DuckDB writes them.
//!
//! Each page is decompressed once, by the first thread that needs it, while the others see to other columns.
//! Every stripe then decodes its own part of the page.

use std::collections::BTreeMap;
use std::iter::once;
use std::ops::Range;
use std::sync::Mutex;

use super::column::Column;
use super::decoder::Decoder;
use super::group::RowGroup;
use crate::error::{Error, Result};
use crate::read::Emit;

pub struct Splitter {
    group: RowGroup,
    stripe_rows: usize,
    columns: Vec<Mutex<Split>>,
}

/// One column, as far as it has been split.
#[derive(Default)]
struct Split {
    rest: Option<Column>,
    next_row: usize,
    /// Stripes that their threads have yet to fetch, by first row. Nothing follows a failure.
    ready: BTreeMap<usize, Result<Column>>,
}

impl Splitter {
    pub fn new(group: RowGroup, stripe_rows: usize) -> Self {
        Self { stripe_rows, columns: (0..group.columns()).map(|_| Mutex::default()).collect(), group }
    }

    /// Splits the columns that no other thread is at, up to the stripe that starts with this row.
    /// Tells whether those were all.
    pub fn prepare(&self, start: usize) -> bool {
        let attempt = |(place, split): (usize, &Mutex<Split>)| {
            split.try_lock().ok().map(|mut split| self.split_through(start, place, &mut split))
        };
        self.columns.iter().enumerate().filter_map(attempt).count() == self.columns.len()
    }

    /// Reads one stripe.
    pub fn read(&self, rows: Range<usize>, emit: Emit) -> Result<()> {
        let fetch = |(place, split): (usize, &Mutex<Split>)| {
            let mut split = split.lock().expect("a decoder's panics are contained");
            self.split_through(rows.start, place, &mut split);
            split.ready.remove(&rows.start).unwrap_or(Err(Error::Cancelled))
        };
        let columns = self.columns.iter().enumerate().map(fetch).collect::<Result<_>>()?;
        Decoder::at(self.group.clone(), columns, rows.start).read(rows, emit)
    }

    fn split_through(&self, start: usize, place: usize, split: &mut Split) {
        let (group, rows) = (&self.group, self.group.rows());
        while split.next_row <= start {
            let (first, end) = (split.next_row, rows.min(split.next_row + self.stripe_rows));
            let stripe = group.decode(|| {
                let mut rest = split.rest.take().map_or_else(|| Column::open(group, place, once(0..rows)), Ok)?;
                let stripe = rest.split_to(end - first)?;
                if end < rows {
                    split.rest = Some(rest)
                } else {
                    rest.finish()?
                }
                Ok(stripe)
            });
            split.next_row = if stripe.is_ok() { end } else { rows };
            split.ready.insert(first, stripe);
        }
    }
}
