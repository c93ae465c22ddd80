//! Column names and types: finding, checking, widening, converting.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Float64Array, PrimitiveArray,
    downcast_integer_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal64Type, Decimal128Type, Field, FieldRef, Fields, Float32Type, Float64Type, Int64Type, TimeUnit,
};
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use crate::error::{Error, Result};

pub fn same_name(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

/// The position of a column. An exact name wins; otherwise letter case and outer spaces do not count.
pub fn find_column(file: &str, fields: &Fields, wanted: &str) -> Result<usize> {
    let names = || fields.iter().map(|field| field.name().as_str());
    for matches in [|a: &str, b: &str| a == b, same_name] {
        match names().enumerate().filter(|(_, name)| matches(name, wanted)).collect::<Vec<_>>()[..] {
            [] => {}
            [(place, _)] => return Ok(place),
            [(_, a), (_, b), ..] => {
                return Err(Error::data(file, format!("column {wanted:?} is ambiguous: it has both {a:?} and {b:?}")));
            }
        }
    }
    let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase(), &wanted.to_lowercase());
    let nearest = names().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.7);
    let hint = nearest.map_or(".".into(), |name| format!("; did you mean {name:?}?"));
    let mut shown: Vec<String> = names().take(50).map(|name| name.escape_debug().take(60).collect()).collect();
    shown.extend((fields.len() > 50).then(|| format!("and {} more", fields.len() - 50)));
    Err(Error::data(file, format!("no column {wanted:?}{hint} Its columns are: {}", shown.join(", "))))
}

/// A field as results hold it: nullable, not dictionary-encoded, and without a writer's private metadata.
pub fn plain(field: &Field) -> Field {
    let (data_type, keep) = match field.data_type() {
        DataType::Dictionary(_, values) => (values.as_ref(), false),
        other => (other, true),
    };
    let metadata = field.metadata().iter().filter(|(name, _)| keep && name.starts_with("ARROW:extension:"));
    let metadata: std::collections::HashMap<String, String> =
        metadata.map(|(name, value)| (name.clone(), value.clone())).collect();
    Field::new(field.name(), data_type.clone(), true).with_metadata(metadata)
}

pub fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

pub fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

/// Calls `visit` with each row that is null.
#[inline]
pub fn null_rows(nulls: Option<&NullBuffer>, visit: impl FnMut(usize)) {
    if let Some(nulls) = nulls {
        (!nulls.inner()).set_indices().for_each(visit);
    }
}

pub fn check_type(file: &str, field: &Field, is_key: bool, is_value: bool) -> Result<()> {
    let (name, data_type) = (field.name(), field.data_type());
    if is_key && (data_type.is_nested() || matches!(data_type, DataType::Interval(_) | DataType::RunEndEncoded(..))) {
        return Err(Error::data(file, format!("column {name:?} is of type {data_type}, which cannot be a key")));
    }
    if is_value
        && !(data_type.is_numeric() || matches!(data_type, DataType::Boolean | DataType::Duration(_) | DataType::Null))
    {
        let held = if is_text(data_type) { "text".into() } else { data_type.to_string() };
        return Err(Error::data(
            file,
            format!("column {name:?} holds {held}, but values must be numbers, booleans or durations"),
        ));
    }
    Ok(())
}

/// A field that holds every value of both without loss, or why there is none.
pub fn widen(known: &FieldRef, new: &FieldRef) -> Result<FieldRef, String> {
    let (a, b) = (known.data_type(), new.data_type());
    match wider(a, b).or_else(|| wider(b, a)).or_else(|| common_decimal(a, b)) {
        Some(wide) if wide == *a => Ok(known.clone()),
        Some(wide) if wide == *b => Ok(new.clone()),
        Some(wide) => Ok(Arc::new(Field::new(known.name(), wide, true))),
        None => Err(format!("column {:?} is of type {b} here but {a} elsewhere, and no type holds both", known.name())),
    }
}

/// The cases of [`widen`], each in one of its two orders.
fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(0);
    let same_kind = [DataType::is_signed_integer, DataType::is_unsigned_integer, DataType::is_floating];
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (_, Null) | (Date64, Date32) | (Time64(_), Time32(_)) => a.clone(),
        _ if is_text(a) && is_text(b) => Utf8,
        _ if is_binary(a) && (is_text(b) || is_binary(b) || matches!(b, FixedSizeBinary(_))) => Binary,
        _ if same_kind.iter().any(|is| is(a) && is(b)) => if width(a) > width(b) { a } else { b }.clone(),
        _ if a.is_signed_integer() && b.is_unsigned_integer() && width(b) < 8 => {
            if width(a) > width(b) {
                a.clone()
            } else {
                Int64
            }
        }
        // pandas turns integers into floats when one is missing. `convert` refuses any that would round.
        _ if a.is_floating() && b.is_integer() => Float64,
        (List(x) | LargeList(x), List(y) | LargeList(y)) => LargeList(widen(x, y).ok()?),
        (Timestamp(x, zone), Timestamp(y, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*x.max(y), zone.clone())
        }
        (Duration(x), Duration(y)) => Duration(*x.max(y)),
        (Time32(x), Time32(y)) => Time32(*x.max(y)),
        (Time64(x), Time64(y)) => Time64(*x.max(y)),
        _ => return None,
    })
}

fn common_decimal(a: &DataType, b: &DataType) -> Option<DataType> {
    let ((whole_a, scale_a), (whole_b, scale_b)) = (digits(a)?, digits(b)?);
    let scale = scale_a.max(scale_b);
    match whole_a.max(whole_b) + i16::from(scale) {
        precision @ ..=38 => Some(DataType::Decimal128(precision as u8, scale)),
        precision @ ..=76 => Some(DataType::Decimal256(precision as u8, scale)),
        _ => None,
    }
}

/// Decimal digits before and after the point.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    use DataType::*;
    match *data_type {
        Decimal32(all, scale) | Decimal64(all, scale) | Decimal128(all, scale) | Decimal256(all, scale) => {
            Some((i16::from(all) - i16::from(scale), scale))
        }
        _ => data_type.is_integer().then_some((20, 0)),
    }
}

/// Casts a column to a field's type. A value that does not fit is an error, never a null.
pub fn convert(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    if field.data_type().is_floating() && matches!(array.data_type(), DataType::Int64 | DataType::UInt64) {
        let floats = numbers(array)?;
        if floats.iter().flatten().any(|value| value.abs() >= (1u64 << 53) as f64) {
            return Err(Error::Data(format!(
                "column {:?} holds floats elsewhere, and integers here that floats cannot",
                field.name()
            )));
        }
    }
    let strict = CastOptions { safe: false, ..Default::default() };
    cast_with_options(array, field.data_type(), &strict)
        .map_err(|error| Error::Data(format!("column {:?}: {error}", field.name())))
}

/// A value column as floats. Durations become seconds, so that files of different units agree.
pub fn numbers(array: &ArrayRef) -> Result<Float64Array> {
    let floats = |array: &dyn Array| Ok(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone());
    let per_second = match array.data_type() {
        DataType::Dictionary(_, values) => return numbers(&cast(array, values)?),
        DataType::Float32 => return Ok(mapped(array.as_primitive::<Float32Type>(), f64::from)),
        DataType::Decimal64(_, scale @ 0..) => {
            let unit = 10f64.powi((*scale).into());
            return Ok(mapped(array.as_primitive::<Decimal64Type>(), |digits| digits as f64 / unit));
        }
        DataType::Decimal128(_, scale @ 0..=22) => {
            let unit = 10i128.pow(*scale as u32) as f64;
            return Ok(mapped(
                array.as_primitive::<Decimal128Type>(),
                #[inline(always)]
                |digits| quotient(digits, unit),
            ));
        }
        DataType::Duration(TimeUnit::Second) => 1.0,
        DataType::Duration(TimeUnit::Millisecond) => 1e3,
        DataType::Duration(TimeUnit::Microsecond) => 1e6,
        DataType::Duration(TimeUnit::Nanosecond) => 1e9,
        _ => {
            let array = array.as_ref();
            return downcast_integer_array!(array => Ok(mapped(array, |integer| integer as f64)), _ => floats(array));
        }
    };
    Ok(mapped(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>(), |ticks| ticks as f64 / per_second))
}

/// The float nearest to digits / unit, unless that is all but a tie. Arrow goes through text, at 50 ns a value.
#[inline(always)]
fn quotient(digits: i128, unit: f64) -> f64 {
    // Three parts that floats hold exactly, summed by Dekker's method into a rounded sum and what it lacks.
    const PART: f64 = (1u64 << 43) as f64;
    let part = |place: u32| ((digits.unsigned_abs() >> (43 * place)) as i64 & ((1 << 43) - 1)) as f64;
    let add = |(sum, lack): (f64, f64), next: f64| (sum + next, lack + (next - ((sum + next) - sum)));
    let (sum, lack) = add(add((part(2) * PART * PART, 0.0), part(1) * PART), part(0));
    let rough = sum / unit;
    (rough + (rough.mul_add(-unit, sum) + lack) / unit).copysign((digits >> 64) as i64 as f64)
}

/// Like Arrow's `unary`, but with the widest vector instructions.
pub fn mapped<A: ArrowPrimitiveType, B: ArrowPrimitiveType>(
    array: &PrimitiveArray<A>,
    map: impl Fn(A::Native) -> B::Native,
) -> PrimitiveArray<B> {
    let mut results = vec![B::Native::ZERO; array.len()];
    dispatch!(Level::new(), simd => map_into(simd, array.values(), &mut results, map));
    PrimitiveArray::new(results.into(), array.nulls().cloned())
}

#[simd]
fn map_into<S: Simd, A: Copy, B>(_: S, values: &[A], results: &mut [B], map: impl Fn(A) -> B) {
    for (result, &value) in results.iter_mut().zip(values) {
        *result = map(value);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Decimal128Array;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn wide_decimals_become_the_floats_that_their_text_does() {
        let mut rng = StdRng::seed_from_u64(7);
        for scale in [0, 2, 9, 18, 22, 23, 38] {
            let random = (0..20_000).map(|row| rng.random::<i128>() >> (1 + row % 127));
            let round = (-999..999).map(|cents| cents * 10i128.pow(scale.clamp(2, 30) as u32 - 2));
            let digits = Decimal128Array::from_iter_values(random.chain(round));
            let column: ArrayRef = Arc::new(digits.clone().with_precision_and_scale(38, scale).unwrap());
            for (digits, found) in digits.values().iter().zip(numbers(&column).unwrap().values()) {
                assert_eq!(Ok(*found), format!("{digits}e-{scale}").parse());
            }
        }
    }
}
