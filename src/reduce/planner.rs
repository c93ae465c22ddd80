//! Keeps a grid for as long as that pays, starting a new one when keys fall outside it.

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;

use super::axis::{Axis, Coder, Column, cell_count, cells};
use super::grid::{Grid, Layout, MOST_HASHED};
use super::moments::NEAR_GROUPS;
use super::outlet::Outlet;
use super::repeats_enough;
use crate::error::Result;
use crate::key::KeySchema;

/// More groups would not stay in cache.
const MOST_GROUPS: usize = 400_000;
/// A grid is sparse if it has this many cells for each group, and may then have this many times the cells.
const SPARSENESS: usize = 4;
/// Each group must be able to expect this many of the chunk's rows.
const LEAST_ROWS_PER_GROUP: usize = 2;
/// What grids may cost, in groups, before they have to pay.
const TRIAL_COST: usize = 16_384;
/// Passing on a group costs as much as recoding this many rows.
const WELL_SERVED_ROWS: usize = 16;
/// A grid is small if it has at most one in so many of the chunk's rows, as with small files and their dictionaries.
const SMALL_GRID_PARTS: usize = 8;
/// A key of up to this many numbers is as quick to hash as a cell.
const FEW_NUMBERS: usize = 4;
/// Axes get margins of one part in so many: at first, since a batch rarely holds the very least and most,
/// and when keys have outgrown them.
const FIRST_MARGIN: u64 = 64;
const LATER_MARGIN: u64 = 2;

enum State {
    Empty,
    /// Groups that report in turn repeat no key for a whole round, so batches wait on these axes until
    /// they outnumber the cells.
    Waiting(Vec<Axis>, Vec<Batch>),
    Combining(Grid),
    GivenUp,
}

struct Batch {
    keys: Vec<ArrayRef>,
    columns: Vec<Column>,
    values: Vec<f64>,
}

pub struct Planner<'a> {
    fields: &'a [FieldRef],
    /// Whether a cell is quicker to hash than a key.
    has_long_keys: bool,
    chunk_rows: usize,
    coders: Vec<Coder>,
    state: State,
    /// The rows of all grids so far, and the cost in groups of those that are gone.
    rows: usize,
    cost: usize,
}

fn count_distinct(cells: &[u32], size: usize) -> usize {
    let mut seen = vec![0u64; size.div_ceil(64)];
    cells.iter().for_each(|&cell| seen[cell as usize / 64] |= 1 << (cell % 64));
    seen.iter().map(|bits| bits.count_ones() as usize).sum()
}

impl<'a> Planner<'a> {
    pub fn new(schema: &'a KeySchema, chunk_rows: usize) -> Self {
        let fields = &schema.fields[..];
        let has_long_keys = !schema.is_all_words() || fields.len() > FEW_NUMBERS;
        Self {
            fields,
            has_long_keys,
            chunk_rows,
            coders: Coder::for_each(fields),
            state: State::Empty,
            rows: 0,
            cost: 0,
        }
    }

    /// Rows that suit no grid go to the outlet as they are.
    pub fn add(&mut self, keys: &[ArrayRef], values: &[f64], outlet: &mut Outlet) -> Result<()> {
        // Recoding costs every row, so a grid that has served its groups well is better replaced.
        if let State::Combining(grid) = &self.state
            && grid.rows >= WELL_SERVED_ROWS * grid.places()
            && self.coders.iter().zip(keys).any(|(coder, column)| coder.would_recode(column))
        {
            self.flush(outlet)?;
            (self.coders, self.state) = (Coder::for_each(self.fields), State::Empty);
        }
        let columns = self.coders.iter_mut().zip(keys).map(|(coder, column)| coder.column(column));
        let columns = if matches!(self.state, State::GivenUp) { None } else { columns.collect::<Result<_>>()? };
        let Some::<Vec<_>>(columns) = columns else { return outlet.add_rows(keys, values) };
        let looked_up: usize = self.coders.iter().map(|coder| coder.looked_up).sum();
        match &mut self.state {
            // Small row groups can have nearly as many entries as rows, which would then be hashed twice.
            State::Combining(grid) if grid.is_hashed() && looked_up > TRIAL_COST.max(self.rows / 3) => {
                self.flush(outlet)?
            }
            State::Combining(grid) if grid.holds(&columns) => {}
            State::Waiting(..) => self.wait_longer(&columns, outlet)?,
            _ => self.start(&columns, values, outlet)?,
        }
        self.rows += values.len();
        match &mut self.state {
            State::Combining(grid) => grid.add(&columns, values),
            State::Waiting(_, batches) => batches.push(Batch { keys: keys.to_vec(), columns, values: values.to_vec() }),
            _ => outlet.add_rows(keys, values)?,
        }
        Ok(())
    }

    fn most_groups(&self) -> usize {
        MOST_GROUPS.min(self.chunk_rows / LEAST_ROWS_PER_GROUP)
    }

    /// Replaces the grid, if any, by one for these columns: if that may pay.
    fn start(&mut self, columns: &[Column], values: &[f64], outlet: &mut Outlet) -> Result<()> {
        let earlier = if let State::Combining(grid) = &self.state { grid.axes.clone() } else { Vec::new() };
        self.flush(outlet)?;
        let axis = |own: &Axis, earlier: Option<&Axis>| match earlier.map(|earlier| (earlier, earlier.union(own))) {
            Some((earlier, _)) if earlier.holds(own) => earlier.clone(),
            Some((_, Some(both))) => both.with_margin(LATER_MARGIN),
            _ => own.clone().with_margin(FIRST_MARGIN),
        };
        let axes = |earlier: &[Axis]| -> Vec<Axis> {
            columns.iter().enumerate().map(|(place, column)| axis(&column.axis, earlier.get(place))).collect()
        };
        if self.cost > TRIAL_COST.max(self.rows / 2) {
            return Ok(());
        }
        let (rows, most_cells) = (values.len(), MOST_GROUPS.min(self.chunk_rows));
        let within = |most: usize| [&earlier[..], &[]].into_iter().map(axes).find(|axes| cell_count(axes) <= most);
        let Some(axes) = within(most_cells * SPARSENESS) else {
            let axes = within(usize::MAX - 1).filter(|_| self.has_long_keys);
            self.state =
                axes.and_then(|axes| self.hashed(axes, columns, values)).map_or(State::GivenUp, State::Combining);
            return Ok(());
        };
        let size = cell_count(&axes);
        let groups = count_distinct(&cells(columns, &axes, rows), size);
        if repeats_enough(rows, groups, self.most_groups()) {
            // Every entry of a dictionary has rows.
            let is_dense = size <= NEAR_GROUPS || matches!(&axes[..], [only] if only.is_dictionary());
            let is_sparse = size > most_cells || !is_dense && repeats_enough(rows, groups, size / SPARSENESS);
            self.state = State::Combining(Grid::new(axes, if is_sparse { Layout::Sparse } else { Layout::Dense }));
        } else if size <= self.most_groups() {
            self.state = State::Waiting(axes, Vec::new());
        }
        Ok(())
    }

    /// A hashed grid, if the keys repeat already or promise to after a round.
    fn hashed(&self, axes: Vec<Axis>, columns: &[Column], values: &[f64]) -> Option<Grid> {
        let (most, mut trial) = (self.most_groups().min(MOST_HASHED), Grid::new(axes, Layout::Hashed));
        trial.add(columns, values);
        let has_rounds = || columns.iter().filter_map(Column::rows_per_round).max().is_some_and(|rows| rows <= most);
        (repeats_enough(values.len(), trial.places(), most) || has_rounds())
            .then(|| Grid::new(trial.axes, Layout::Hashed))
    }

    /// Widens the axes for these columns, and starts a grid once the waiting rows must have repeated their keys.
    fn wait_longer(&mut self, columns: &[Column], outlet: &mut Outlet) -> Result<()> {
        let most_groups = self.most_groups();
        let State::Waiting(axes, batches) = &mut self.state else { return Ok(()) };
        let wider: Option<Vec<Axis>> =
            axes.iter().zip(columns).map(|(axis, column)| axis.union(&column.axis)).collect();
        let Some(wider) = wider.filter(|axes| cell_count(axes) <= most_groups) else { return self.flush(outlet) };
        *axes = wider;
        if 2 * batches.iter().map(|batch| batch.values.len()).sum::<usize>() >= 3 * cell_count(axes) {
            let mut grid =
                Grid::new(axes.drain(..).map(|axis| axis.with_margin(FIRST_MARGIN)).collect(), Layout::Dense);
            batches.iter().for_each(|batch| grid.add(&batch.columns, &batch.values));
            self.state = State::Combining(grid);
        }
        Ok(())
    }

    /// Passes on all that it has, and gives up.
    pub fn flush(&mut self, outlet: &mut Outlet) -> Result<()> {
        match std::mem::replace(&mut self.state, State::GivenUp) {
            State::Waiting(_, batches) => {
                batches.iter().try_for_each(|batch| outlet.add_rows(&batch.keys, &batch.values))
            }
            State::Combining(grid) => self.pass_on(grid, outlet),
            State::Empty | State::GivenUp => Ok(()),
        }
    }

    fn pass_on(&mut self, grid: Grid, outlet: &mut Outlet) -> Result<()> {
        self.cost += grid.upkeep();
        let comes_again = grid.rows * SMALL_GRID_PARTS <= self.chunk_rows;
        let ((axes, mut cells, moments), mut keys) = (grid.into_groups(), Vec::new());
        self.cost += cells.len();
        for (axis, coder) in axes.iter().zip(&self.coders).skip(1).rev() {
            let size = axis.size() as u64;
            keys.push(coder.keys_at(axis, cells.iter_mut().map(|cell| std::mem::replace(cell, *cell / size) % size))?);
        }
        keys.push(self.coders[0].keys_at(&axes[0], cells.into_iter())?);
        keys.reverse();
        if comes_again { outlet.add_groups(&keys, &moments) } else { outlet.add_unchanged(&keys, &moments) }
    }
}
