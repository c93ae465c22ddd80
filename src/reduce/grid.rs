//! Combines rows without hashing, where each key column has a small number of its own: a dictionary code,
//! or an integer's distance from the least. Those numbers are a row's coordinates in a grid.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, DictionaryArray, Int32Array, Int64Array, PrimitiveArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type};
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::moments::{Moments, NEAR_GROUPS};
use super::parcel::Parcels;
use super::repeats_enough;
use super::runs::fold_runs;
use crate::error::Result;
use crate::key::{Encoder, from_words, range_of, to_words};
use crate::read::null_rows;

/// More groups would not stay in cache.
const MOST_GROUPS: usize = 400_000;
/// A grid is sparse if it has this many cells for each group. It then holds only the numbers of its groups, and
/// may have this many times the cells.
const SPARSENESS: usize = 4;
/// Each group must be able to expect this many of the chunk's rows.
const LEAST_ROWS_PER_GROUP: usize = 3;
/// Clearing and scanning this many bytes of cells costs as much as passing on one group.
const BYTES_PER_GROUP: usize = 400;
/// What grids may cost, in groups, before they have to pay.
const TRIAL_COST: usize = 16_384;

/// One key column of a batch.
enum Column {
    Coded(ArrayRef, Int32Array),
    /// With the least and the most.
    Words(Int64Array, (i64, i64)),
}

/// What a coordinate stands for. One beyond the last stands for null.
enum Axis {
    Dictionary(ArrayRef),
    Integers(i64, i64),
}

impl Column {
    fn new(column: &ArrayRef, field: &Field) -> Result<Option<Self>> {
        if let Some(coded) = column.as_any_dictionary_opt() {
            let codes = cast(coded.keys(), &DataType::Int32)?.as_primitive::<Int32Type>().clone();
            return Ok(Some(Self::Coded(coded.values().clone(), codes)));
        }
        Ok(to_words(column, field)?.map(|words| Self::Words(words.clone(), range_of(words.values()))))
    }

    /// An axis for this column alone, or one that also holds an `earlier` axis and leaves room to grow on.
    fn axis(&self, earlier: Option<&Axis>) -> Axis {
        let ((least, most), margin) = match (self, earlier) {
            (Self::Coded(dictionary, _), _) => return Axis::Dictionary(dictionary.clone()),
            (_, Some(known @ &Axis::Integers(least, most))) if self.fits(known) => return Axis::Integers(least, most),
            (Self::Words(_, own), Some(&Axis::Integers(least, most))) => ((least.min(own.0), most.max(own.1)), 2),
            // A batch rarely holds the very least and most.
            (Self::Words(_, own), _) => (*own, 64),
        };
        let margin = most.abs_diff(least) / margin;
        Axis::Integers(least.saturating_sub_unsigned(margin), most.saturating_add_unsigned(margin))
    }

    fn fits(&self, axis: &Axis) -> bool {
        match (self, axis) {
            (Self::Coded(own, _), Axis::Dictionary(known)) => own.to_data().ptr_eq(&known.to_data()),
            (Self::Words(_, own), Axis::Integers(least, most)) => *least <= own.0 && own.1 <= *most,
            _ => false,
        }
    }
}

impl Axis {
    fn size(&self) -> usize {
        match self {
            Self::Dictionary(dictionary) => dictionary.len() + 1,
            Self::Integers(least, most) => (most.abs_diff(*least) as usize).saturating_add(2),
        }
    }

    fn keys_at(&self, coordinates: impl Iterator<Item = u32>, field: &Field) -> Result<ArrayRef> {
        let (coordinates, null): (Vec<i32>, _) = (coordinates.map(|at| at as i32).collect(), self.size() as i32 - 1);
        let nulls = coordinates.contains(&null).then(|| coordinates.iter().map(|&at| at != null).collect());
        let coordinates = Int32Array::new(coordinates.into(), nulls);
        match self {
            Self::Dictionary(dictionary) => Ok(Arc::new(DictionaryArray::try_new(coordinates, dictionary.clone())?)),
            Self::Integers(least, _) => from_words(coordinates.unary(|at| least.wrapping_add(at.into())), field),
        }
    }
}

fn cell_count(axes: &[Axis]) -> usize {
    axes.iter().map(Axis::size).fold(1, usize::saturating_mul)
}

/// Each row's cell: its coordinates as the digits of one number.
#[simd]
fn cells<'a, S: Simd>(_: S, columns: &'a [Column], axes: &[Axis], rows: usize) -> Cow<'a, [u32]> {
    if let [Column::Coded(_, codes)] = columns
        && codes.null_count() == 0
    {
        return bytemuck::cast_slice(codes.values()).into();
    }
    let mut cells = vec![0u32; rows];
    for (column, axis) in columns.iter().zip(axes) {
        match (column, axis) {
            (Column::Words(words, _), &Axis::Integers(least, _)) => {
                append_digits(&mut cells, words, axis, |word| word.wrapping_sub(least) as u32);
            }
            (Column::Coded(_, codes), _) => append_digits(&mut cells, codes, axis, |code| code as u32),
            _ => unreachable!("the columns fit their axes"),
        }
    }
    cells.into()
}

#[inline(always)]
fn append_digits<T: ArrowPrimitiveType>(
    cells: &mut [u32],
    column: &PrimitiveArray<T>,
    axis: &Axis,
    digit: impl Fn(T::Native) -> u32,
) {
    let size = axis.size() as u32;
    for (cell, &value) in cells.iter_mut().zip(column.values()) {
        *cell = (*cell * size).wrapping_add(digit(value));
    }
    null_rows(column.nulls(), |row| cells[row] = cells[row].wrapping_sub(digit(column.value(row))) + (size - 1));
}

fn count_distinct(cells: &[u32], size: usize) -> usize {
    let mut seen = vec![0u64; size.div_ceil(64)];
    cells.iter().for_each(|&cell| seen[cell as usize / 64] |= 1 << (cell % 64));
    seen.iter().map(|bits| bits.count_ones() as usize).sum()
}

/// Numbers cells from one on, in the order in which they first get a row.
struct Numbering {
    numbers: Vec<u32>,
    /// The cell of each number.
    cells: Vec<u32>,
}

impl Numbering {
    fn new(cells: usize) -> Self {
        Self { numbers: vec![0; cells], cells: vec![0] }
    }

    /// First rows come at random, so a loop without branches sets them aside.
    fn numbers_of(&mut self, cells: &[u32]) -> Vec<u32> {
        let (mut numbers, mut new, mut count) = (vec![0; cells.len()], vec![0; cells.len()], 0);
        numbers.iter_mut().zip(cells).for_each(|(number, &cell)| *number = self.numbers[cell as usize]);
        for (row, &number) in (0u32..).zip(&numbers) {
            (new[count], count) = (row, count + usize::from(number == 0));
        }
        for &row in &new[..count] {
            let cell = cells[row as usize];
            if self.numbers[cell as usize] == 0 {
                self.numbers[cell as usize] = self.cells.len() as u32;
                self.cells.push(cell);
            }
            numbers[row as usize] = self.numbers[cell as usize];
        }
        numbers
    }
}

/// Keeps a grid for as long as that pays, starting a new one when keys fall outside it.
#[derive(Default)]
pub struct Grid {
    chunk_rows: usize,
    axes: Vec<Axis>,
    /// By cell, or else by the numbers that the cells of a sparse grid get.
    moments: Vec<Moments>,
    numbering: Option<Numbering>,
    /// The rows of all grids so far, and the cost in groups of all but this one.
    rows: usize,
    cost: usize,
    given_up: bool,
}

impl Grid {
    pub fn new(chunk_rows: usize) -> Self {
        Self { chunk_rows, ..Self::default() }
    }

    /// Tells whether it took the rows.
    pub fn try_add(
        &mut self,
        keys: &[ArrayRef],
        values: &[f64],
        encoder: &mut Encoder,
        parcels: &mut Parcels,
    ) -> Result<bool> {
        if self.given_up {
            return Ok(false);
        }
        let columns = keys.iter().zip(&encoder.schema.fields).map(|(column, field)| Column::new(column, field));
        let Some(columns) = columns.collect::<Result<Option<Vec<_>>>>()? else { return Ok(false) };
        if self.axes.is_empty() || !columns.iter().zip(&self.axes).all(|(column, axis)| column.fits(axis)) {
            let axes = self.axes_for(&columns, values.len());
            self.flush(encoder, parcels)?;
            let Some((axes, is_sparse)) = axes.filter(|_| self.cost <= TRIAL_COST.max(self.rows / 2)) else {
                self.given_up = true;
                return Ok(false);
            };
            match is_sparse {
                true => self.numbering = Some(Numbering::new(cell_count(&axes))),
                false => self.moments.resize(cell_count(&axes), Moments::default()),
            }
            self.axes = axes;
        }
        self.rows += values.len();
        let cells = dispatch!(Level::new(), simd => cells(simd, &columns, &self.axes, values.len()));
        let (mut places, runs) =
            fold_runs(&cells, 1, values).map_or((cells, None), |(cells, runs)| (cells.into(), Some(runs)));
        if let Some(numbering) = &mut self.numbering {
            places = numbering.numbers_of(&places).into();
            self.moments.resize(numbering.cells.len(), Moments::default());
        }
        match runs {
            Some(runs) => {
                for (&place, run) in places.iter().zip(runs) {
                    self.moments[place as usize].merge(run);
                    self.moments[place as usize].mark();
                }
            }
            None => Moments::observe_each(&mut self.moments, &places, values),
        }
        Ok(true)
    }

    /// The axes of a grid that holds these columns, if it is small and their keys repeat, and whether their grid is sparse.
    fn axes_for(&self, columns: &[Column], rows: usize) -> Option<(Vec<Axis>, bool)> {
        let axes = |earlier: &[Axis]| -> Vec<Axis> {
            columns.iter().enumerate().map(|(place, column)| column.axis(earlier.get(place))).collect()
        };
        let most_cells = MOST_GROUPS.min(self.chunk_rows);
        let is_small = |axes: &Vec<Axis>| cell_count(axes) <= most_cells * SPARSENESS;
        let axes = [&self.axes[..], &[]].into_iter().map(axes).find(is_small)?;
        let size = cell_count(&axes);
        let groups = count_distinct(&dispatch!(Level::new(), simd => cells(simd, columns, &axes, rows)), size);
        // Every entry of a dictionary has rows.
        let is_dense = size <= NEAR_GROUPS || matches!(axes[..], [Axis::Dictionary(_)]);
        let is_sparse = size > most_cells || !is_dense && repeats_enough(rows, groups, size / SPARSENESS);
        repeats_enough(rows, groups, MOST_GROUPS.min(self.chunk_rows / LEAST_ROWS_PER_GROUP))
            .then_some((axes, is_sparse))
    }

    /// Empties the grid, giving the cells that have rows and their moments.
    fn take_groups(&mut self) -> (Vec<u32>, Vec<Moments>) {
        let mut moments = std::mem::take(&mut self.moments);
        if let Some(Numbering { numbers, mut cells }) = self.numbering.take() {
            self.cost += size_of_val(&numbers[..]) / BYTES_PER_GROUP;
            cells.swap_remove(0);
            moments.swap_remove(0);
            return (cells, moments);
        }
        self.cost += size_of_val(&moments[..]) / BYTES_PER_GROUP;
        let (mut cells, mut groups) = (vec![0; moments.len()], 0);
        for cell in 0..moments.len() {
            let found = moments[cell];
            (cells[groups], moments[groups]) = (cell as u32, found);
            groups += usize::from(found.is_marked());
        }
        cells.truncate(groups);
        moments.truncate(groups);
        (cells, moments)
    }

    /// Passes the groups on.
    pub fn flush(&mut self, encoder: &mut Encoder, parcels: &mut Parcels) -> Result<()> {
        let ((mut cells, moments), axes) = (self.take_groups(), std::mem::take(&mut self.axes));
        self.cost += cells.len();
        let Some((first, later)) = axes.split_first() else { return Ok(()) };
        let (fields, mut keys) = (&encoder.schema.fields, Vec::new());
        for (axis, field) in later.iter().zip(&fields[1..]).rev() {
            let size = axis.size() as u32;
            keys.push(axis.keys_at(cells.iter_mut().map(|cell| std::mem::replace(cell, *cell / size) % size), field)?);
        }
        keys.push(first.keys_at(cells.iter().copied(), &fields[0])?);
        keys.reverse();
        encoder.encode(&keys, &mut |lane| parcels.scatter(&lane, &lane.pick(&moments)))
    }
}
