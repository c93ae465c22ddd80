//! Keys whose columns each fit in a word, as integers, dates and floats do. They need no tags or lengths.
//!
//! The width tells the layout. With k columns, a key is half as many words if every value fits in 32 bits, and
//! otherwise k. If any column is null, one more word follows, with a bit for each column that is not.

use arrow::array::{Array, FixedSizeBinaryArray, Int64Array};
use fearless_simd::{Level, dispatch};

use super::cells::{is_small, range_of};
use super::encode::{Lane, rows_by_class};
use super::unrolled;
use crate::read::null_rows;

/// As many columns as a word has bits.
pub const MOST_COLUMNS: usize = 64;

const HALVES: u8 = 0;
const WHOLE: u8 = 1;
const WITH_NULLS: u8 = 2;

pub fn encode(columns: &[&Int64Array], buffer: &mut Vec<u64>, consume: &mut dyn FnMut(Lane)) {
    let has_nulls = columns.iter().any(|column| column.null_count() > 0);
    if let ([only], false) = (columns, has_nulls) {
        return consume(Lane::new(1, bytemuck::cast_slice(only.values())));
    }
    match if has_nulls { None } else { common_layout(columns) } {
        Some(layout) => consume(pack(columns, layout, None, buffer)),
        None => {
            for (layout, rows) in rows_by_class(&layouts(columns)) {
                consume(pack(columns, layout, Some(&rows[..]).filter(|rows| rows.len() < columns[0].len()), buffer));
            }
        }
    }
}

/// A lone column of sixteen bytes, as UUIDs are, is two words as it stands. Its null is one word.
pub fn encode_double(column: &FixedSizeBinaryArray, buffer: &mut Vec<u64>, consume: &mut dyn FnMut(Lane)) {
    buffer.resize(2 * column.len(), 0);
    bytemuck::cast_slice_mut(buffer).copy_from_slice(column.value_data());
    let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return consume(Lane::new(2, buffer));
    };
    let [present, absent]: [Vec<u32>; 2] =
        [nulls.inner(), &!nulls.inner()].map(|rows| rows.set_indices_u32().collect());
    consume(Lane { width: 1, words: &vec![0; absent.len()], rows: Some(&absent) });
    if !present.is_empty() {
        let lane = Lane { width: 2, words: &[], rows: Some(&present) };
        consume(Lane { words: lane.pick(buffer.as_chunks::<2>().0).as_flattened(), ..lane });
    }
}

/// The layout of all the rows, if the ranges of the columns tell it.
fn common_layout(columns: &[&Int64Array]) -> Option<u8> {
    let mut common = Some(HALVES);
    for (least, most) in columns.iter().map(|column| range_of(column.values())) {
        if !(is_small(least) && is_small(most)) {
            if least > i32::MAX.into() || most < i32::MIN.into() {
                return Some(WHOLE);
            }
            common = None;
        }
    }
    common
}

fn layouts(columns: &[&Int64Array]) -> Vec<u8> {
    let mut layouts = vec![if columns.len() == 1 { WHOLE } else { HALVES }; columns[0].len()];
    for column in columns {
        dispatch!(Level::new(), _ => for (layout, &word) in layouts.iter_mut().zip(column.values()) {
            *layout = (*layout).max(if is_small(word) { HALVES } else { WHOLE });
        });
        null_rows(column.nulls(), |row| layouts[row] = WITH_NULLS);
    }
    layouts
}

fn pack<'a>(columns: &[&Int64Array], layout: u8, rows: Option<&'a [u32]>, buffer: &'a mut Vec<u64>) -> Lane<'a> {
    let width = if layout == HALVES { columns.len().div_ceil(2) } else { columns.len() + usize::from(layout - WHOLE) };
    let lane = Lane { width, words: &[], rows };
    buffer.clear();
    buffer.resize(width * rows.map_or(columns[0].len(), <[u32]>::len), 0);
    for (place, column) in columns.iter().enumerate() {
        let values = lane.pick(bytemuck::cast_slice::<_, u64>(column.values()));
        if layout == WITH_NULLS {
            let keys = buffer.chunks_exact_mut(width).zip(&*values).enumerate();
            for (_, (key, &value)) in keys.filter(|(index, _)| column.is_valid(lane.row(*index))) {
                key[place] = value;
                key[width - 1] |= 1 << place;
            }
            continue;
        }
        let (word, shift, mask) =
            if layout == HALVES { (place / 2, place % 2 * 32, u32::MAX.into()) } else { (place, 0, u64::MAX) };
        unrolled(
            width,
            #[inline(always)]
            |width| {
                for (key, value) in buffer.chunks_exact_mut(width).zip(&*values) {
                    key[word] |= (value & mask) << shift;
                }
            },
        );
    }
    Lane { words: buffer, ..lane }
}

/// One column of keys that have this many.
pub fn decode(keys: &[&[u64]], place: usize, columns: usize) -> Int64Array {
    let value = |key: &&[u64]| match key.len() < columns {
        true => i64::from((key[place / 2] >> (place % 2 * 32)) as i32),
        false => key[place] as i64,
    };
    let is_valid = |key: &&[u64]| key.get(columns).is_none_or(|present| present >> place & 1 == 1);
    let nulls = (!keys.iter().all(is_valid)).then(|| keys.iter().map(is_valid).collect());
    Int64Array::new(keys.iter().map(value).collect(), nulls)
}
