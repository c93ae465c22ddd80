//! Pages leave out the values of null rows, and Arrow leaves gaps for them.

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, UInt32Array, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::take;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u32x8, u64x8};
use parquet::errors::Result;

/// Puts the values, of which there is at least one, in the rows that are not null. The gaps repeat the first
/// value, so that they do not widen the column's range.
pub fn spread(values: &dyn Array, nulls: NullBuffer) -> Result<ArrayRef> {
    let (data, present) = (values.to_data(), &nulls.inner().sliced()[..nulls.len().div_ceil(8)]);
    let spread = match values.data_type().primitive_width() {
        Some(4) => dispatch!(Level::new(), simd => expand::<_, u32x8<_>>(simd, data.buffer(0), present)),
        Some(8) => dispatch!(Level::new(), simd => expand::<_, u64x8<_>>(simd, data.buffer(0), present)),
        _ => return Ok(take(values, &spread(&UInt32Array::from_iter_values(0..values.len() as u32), nulls)?, None)?),
    };
    Ok(make_array(data.into_builder().len(nulls.len()).offset(0).buffers(vec![spread]).nulls(Some(nulls)).build()?))
}

/// Eight rows for each byte of `present`.
#[inline(always)]
fn expand<S: Simd, V: SimdBase<S, Element: ArrowNativeTypeOp>>(
    simd: S,
    values: &[V::Element],
    present: &[u8],
) -> Buffer {
    let (mut rows, mut taken) = (vec![V::Element::ZERO; 8 * present.len()], 0);
    for (eight, &present) in rows.chunks_exact_mut(8).zip(present) {
        let next = match values.get(taken..taken + 8) {
            Some(next) => V::from_slice(simd, next),
            None => V::from_fn(simd, |lane| values[(taken + lane).min(values.len() - 1)]),
        };
        next.expand_merge(V::Mask::from_bitmask(simd, present.into()), V::splat(simd, values[0])).store_slice(eight);
        taken += present.count_ones() as usize;
    }
    rows.into()
}
