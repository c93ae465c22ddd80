//! Combines rows without hashing: in a grid with an axis for each key column.

use super::axis::{Axis, Column, cell_count, cells};
use super::moments::{Addend, Moments};
use super::runs::fold_runs;
use crate::special::lanes::bits_where;

pub struct Grid {
    pub axes: Vec<Axis>,
    /// By cell, or else by the numbers that the cells of a sparse grid get.
    moments: Vec<Moments>,
    numbering: Option<Numbering>,
    pub rows: usize,
}

/// Numbers cells from one on, in the order in which they first get a row.
struct Numbering {
    numbers: Vec<u32>,
    /// The cell of each number.
    cells: Vec<u32>,
}

impl Numbering {
    /// First rows come at random, so a vector search finds them after the others have their numbers.
    fn numbers_of(&mut self, cells: &[u32]) -> Vec<u32> {
        let (mut numbers, known) = (vec![0; cells.len()], &self.numbers[..]);
        numbers.iter_mut().zip(cells).for_each(|(number, &cell)| *number = known[cell as usize]);
        for row in bits_where(&numbers, |number| number == 0).set_indices() {
            let number = &mut self.numbers[cells[row] as usize];
            if *number == 0 {
                *number = self.cells.len() as u32;
                self.cells.push(cells[row]);
            }
            numbers[row] = *number;
        }
        numbers
    }
}

impl Grid {
    /// A sparse grid holds only a number for each cell, and moments for those that have rows.
    pub fn new(axes: Vec<Axis>, is_sparse: bool) -> Self {
        let numbering = is_sparse.then(|| Numbering { numbers: vec![0; cell_count(&axes)], cells: vec![0] });
        Self {
            moments: vec![Moments::default(); if is_sparse { 1 } else { cell_count(&axes) }],
            axes,
            numbering,
            rows: 0,
        }
    }

    pub fn holds(&self, columns: &[Column]) -> bool {
        self.axes.iter().zip(columns).all(|(axis, column)| axis.holds(&column.axis))
    }

    /// The bytes that it clears and scans, whatever its groups.
    pub fn cell_bytes(&self) -> usize {
        cell_count(&self.axes) * if self.numbering.is_some() { size_of::<u32>() } else { size_of::<Moments>() }
    }

    /// A lower bound on its rows for each group.
    pub fn rows_per_place(&self) -> usize {
        self.rows / self.moments.len()
    }

    /// Adds rows that it holds.
    pub fn add(&mut self, columns: &[Column], values: &[f64]) {
        self.rows += values.len();
        let cells = cells(columns, &self.axes, values.len());
        let (mut places, runs) =
            fold_runs(&cells, 1, values).map_or((cells, None), |(cells, runs)| (cells.into(), Some(runs)));
        if let Some(numbering) = &mut self.numbering {
            places = numbering.numbers_of(&places).into();
            self.moments.resize(numbering.cells.len(), Moments::default());
        }
        match runs {
            Some(runs) => Addend::add_each(&mut self.moments, &places, &runs),
            None => Addend::add_each(&mut self.moments, &places, values),
        }
    }

    /// The axes, the cells that have rows, and their moments.
    pub fn into_groups(self) -> (Vec<Axis>, Vec<u32>, Vec<Moments>) {
        let Self { axes, mut moments, numbering, .. } = self;
        if let Some(Numbering { mut cells, .. }) = numbering {
            cells.swap_remove(0);
            moments.swap_remove(0);
            return (axes, cells, moments);
        }
        let (mut cells, mut groups) = (vec![0; moments.len()], 0);
        for cell in 0..moments.len() {
            let found = moments[cell];
            (cells[groups], moments[groups]) = (cell as u32, found);
            groups += usize::from(found.is_marked());
        }
        cells.truncate(groups);
        moments.truncate(groups);
        (axes, cells, moments)
    }
}
