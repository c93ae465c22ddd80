//! Combines rows without encoding their keys: in a grid with an axis for each key column.

use super::axis::{Axis, Column, cell_count, cells};
use super::moments::{Addend, Moments};
use super::runs::fold_runs;
use super::table::Table;
use crate::special::lanes::bits_where;

/// Hashing the cells of more groups than this is no quicker than passing on their rows.
pub const MOST_HASHED: usize = 1 << 16;
/// Clearing and scanning this many bytes of cells costs as much as passing on one group.
const BYTES_PER_GROUP: usize = 400;

pub struct Grid {
    pub axes: Vec<Axis>,
    store: Store,
    pub rows: usize,
}

/// What a grid keeps for each cell.
pub enum Layout {
    /// Its moments.
    Dense,
    /// A number, which leads to the moments if it has rows.
    Sparse,
    /// Nothing: those that have rows are in a hash table. Keys such as a country, a city and a shop leave most empty.
    Hashed,
}

enum Store {
    /// By cell, or else by the numbers that the cells get.
    Array(Vec<Moments>, Option<Numbering>),
    Hashed(Table<Moments>),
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

/// Adds to the groups of these cells.
fn add_by_hash<A: Addend>(table: &mut Table<Moments>, cells: &[u64], addends: &[A]) {
    let mut records = vec![0; cells.len() * (1 + A::WORDS)];
    for (record, (&cell, addend)) in records.chunks_exact_mut(1 + A::WORDS).zip(cells.iter().zip(addends)) {
        record[0] = cell;
        record[1..].copy_from_slice(bytemuck::cast_slice(std::slice::from_ref(addend)));
    }
    table.add::<A>(&records);
}

impl Grid {
    pub fn new(axes: Vec<Axis>, layout: Layout) -> Self {
        let store = match layout {
            Layout::Dense => Store::Array(vec![Moments::default(); cell_count(&axes)], None),
            Layout::Sparse => Store::Array(
                vec![Moments::default()],
                Some(Numbering { numbers: vec![0; cell_count(&axes)], cells: vec![0] }),
            ),
            Layout::Hashed => Store::Hashed(Table::new(1)),
        };
        Self { axes, store, rows: 0 }
    }

    /// Whether the columns lie on its axes, and it has room.
    pub fn holds(&self, columns: &[Column]) -> bool {
        self.axes.iter().zip(columns).all(|(axis, column)| axis.holds(&column.axis))
            && !(self.is_hashed() && self.places() > MOST_HASHED)
    }

    pub fn is_hashed(&self) -> bool {
        matches!(self.store, Store::Hashed(_))
    }

    /// What its cells cost, in units of passing on one group.
    pub fn upkeep(&self) -> usize {
        match &self.store {
            Store::Array(moments, None) => size_of_val(&moments[..]) / BYTES_PER_GROUP,
            Store::Array(_, Some(numbering)) => size_of_val(&numbering.numbers[..]) / BYTES_PER_GROUP,
            Store::Hashed(table) => table.len(),
        }
    }

    /// No fewer than its groups.
    pub fn places(&self) -> usize {
        match &self.store {
            Store::Array(moments, _) => moments.len(),
            Store::Hashed(table) => table.len(),
        }
    }

    /// Adds rows that it holds.
    pub fn add(&mut self, columns: &[Column], values: &[f64]) {
        self.rows += values.len();
        let (moments, numbering) = match &mut self.store {
            Store::Array(moments, numbering) => (moments, numbering),
            Store::Hashed(table) => {
                let cells = cells(columns, &self.axes, values.len());
                return match fold_runs(&cells, 1, values) {
                    Some((cells, runs)) => add_by_hash(table, &cells, &runs),
                    None => add_by_hash(table, &cells, values),
                };
            }
        };
        let cells = cells(columns, &self.axes, values.len());
        let (mut places, runs) =
            fold_runs(&cells, 1, values).map_or((cells, None), |(cells, runs)| (cells.into(), Some(runs)));
        if let Some(numbering) = numbering {
            places = numbering.numbers_of(&places).into();
            moments.resize(numbering.cells.len(), Moments::default());
        }
        match runs {
            Some(runs) => Addend::add_each(moments, &places, &runs),
            None => Addend::add_each(moments, &places, values),
        }
    }

    /// The axes, the cells that have rows, and their moments.
    pub fn into_groups(self) -> (Vec<Axis>, Vec<u64>, Vec<Moments>) {
        let (cells, moments) = match self.store {
            Store::Hashed(table) => table.iter().map(|(cell, moments)| (cell[0], moments)).unzip(),
            Store::Array(mut moments, Some(Numbering { mut cells, .. })) => {
                cells.swap_remove(0);
                moments.swap_remove(0);
                (cells.into_iter().map(u64::from).collect(), moments)
            }
            Store::Array(mut moments, None) => {
                let (mut cells, mut groups) = (vec![0; moments.len()], 0);
                for cell in 0..moments.len() {
                    let found = moments[cell];
                    (cells[groups], moments[groups]) = (cell as u64, found);
                    groups += usize::from(found.is_marked());
                }
                cells.truncate(groups);
                moments.truncate(groups);
                (cells, moments)
            }
        };
        (self.axes, cells, moments)
    }
}
