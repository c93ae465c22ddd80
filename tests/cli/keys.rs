//! Keys come back exactly, under their own types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, FixedSizeBinaryArray, RecordBatch, StringArray, UInt64Array, new_null_array,
};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Schema, TimeUnit};

use crate::support::*;

/// Arrow's layouts of one Parquet type count as that type.
fn plain(data_type: &DataType) -> DataType {
    match data_type {
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView => Binary,
        Dictionary(_, values) => plain(values),
        other => other.clone(),
    }
}

/// Key `i` of the distinct, ascending `keys` gets `i + 1` rows of value `i`; a null key follows them.
fn assert_round_trip(keys: ArrayRef) {
    let data_type = keys.data_type().clone();
    let keys = concat(&[&keys, &new_null_array(&data_type, 1)]).unwrap();
    let count = keys.len() as i64;
    let picks = ints((0..count).flat_map(|round| (round..count).rev()));
    let dir = Dir::new();
    dir.pairs("in.parquet", take(&keys, &picks, None).unwrap(), picks);
    for source in ["in.parquet", "in.parquet --state state.parquet", "--state state.parquet"] {
        let fit = dir.fit_given(source);
        assert_eq!(plain(fit.column("group").data_type()), plain(&data_type));
        let [found, expected] = [fit.column("group"), keys.clone()].map(|keys| typed(keys, &plain(&data_type)));
        assert!(found == expected, "keys of type {data_type} from {source}");
        assert_eq!(fit.numbers("n"), (1..=count).map(|n| n as f64).collect::<Vec<_>>(), "{data_type}");
    }
    let scores = dir.score("in.parquet");
    assert_eq!(scores.numbers("n"), scores.numbers("value").iter().map(|i| i + 1.0).collect::<Vec<_>>(), "{data_type}");
}

#[test]
fn integers_at_their_extremes() {
    for (data_type, unused_bits) in [(Int8, 56), (Int16, 48), (Int32, 32), (Int64, 0)] {
        assert_round_trip(typed(ints([i64::MIN >> unused_bits, -1, 0, 1, i64::MAX >> unused_bits]), &data_type));
    }
    for (data_type, unused_bits) in [(UInt8, 56), (UInt16, 48), (UInt32, 32), (UInt64, 0)] {
        let most = u64::MAX >> unused_bits;
        assert_round_trip(typed(Arc::new(UInt64Array::from(vec![0, most / 2, most / 2 + 1, most])), &data_type));
    }
}

#[test]
fn booleans_dates_times_decimals_and_floats() {
    assert_round_trip(typed(ints([0, 1]), &Boolean));
    assert_round_trip(typed(texts(["1969-12-31", "1970-01-01", "2024-02-29"]), &Date32));
    let instants = [
        Timestamp(TimeUnit::Millisecond, None),
        Timestamp(TimeUnit::Microsecond, Some("Europe/Paris".into())),
        Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
    ];
    for data_type in instants {
        assert_round_trip(typed(ints([-1, 0, 1_700_000_000_123]), &data_type));
    }
    for data_type in
        [Decimal128(5, 2), Decimal128(18, 2), Decimal128(38, 9), Decimal256(76, 50), Float16, Float32, Float64]
    {
        assert_round_trip(typed(texts(["-999.25", "-0.5", "0", "12.75"]), &data_type));
    }
}

#[test]
fn text_and_binary_compare_by_bytes_in_every_layout() {
    let long = "x".repeat(40);
    let mut keys = vec!["", "\0", "null", "a", "a ", "A", "a\0", "\u{e9}", "e\u{301}"];
    keys.extend([7, 8, 9, 12, 13, 15, 16, 17, 40].map(|length| &long[..length]));
    keys.sort_unstable();
    for data_type in [Utf8, LargeUtf8, Utf8View, Dictionary(Box::new(Int32), Box::new(Utf8))] {
        assert_round_trip(typed(texts(&keys), &data_type));
    }
    for data_type in [Binary, LargeBinary, BinaryView] {
        assert_round_trip(typed(Arc::new(BinaryArray::from_vec(vec![b"", b"\0", b"\xff", b"\xff\xfe"])), &data_type));
    }
    assert_round_trip(Arc::new(FixedSizeBinaryArray::try_from_iter([[0; 3], [255; 3]].into_iter()).unwrap()));
    assert_round_trip(Arc::new(FixedSizeBinaryArray::try_from_iter([[0; 16], [255; 16]].into_iter()).unwrap()));
}

#[test]
fn megabyte_keys_are_not_truncated() {
    assert_round_trip(texts(["a", "b"].map(|end| "x".repeat(1 << 20) + end)));
}

#[test]
fn uuids_stay_uuids() {
    let keys = FixedSizeBinaryArray::try_from_iter([[255; 16], [0; 16], [255; 16]].into_iter()).unwrap();
    let key = Field::new("group", FixedSizeBinary(16), false)
        .with_metadata(HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]));
    let schema = Arc::new(Schema::new(vec![key, Field::new("value", Float64, false)]));
    let dir = Dir::new();
    dir.parquet("in.parquet", &RecordBatch::try_new(schema, vec![Arc::new(keys), floats([1.0; 3])]).unwrap());
    let fit = dir.fit_given("in.parquet");
    assert_eq!(fit.rows.schema().field(0).extension_type_name(), Some("arrow.uuid"));
    assert_eq!(fit.numbers("n"), [1.0, 2.0]);
}

#[test]
fn floats_have_one_zero_and_one_nan() {
    let keys = floats([0.0, -0.0, f64::NAN, -f64::NAN, f64::from_bits(0x7ffc_0000_0000_0001)]);
    for data_type in [Float32, Float64] {
        let dir = Dir::new();
        dir.pairs("in.parquet", typed(keys.clone(), &data_type), floats([1.0; 5]));
        let fit = dir.fit_given("in.parquet");
        assert_eq!([fit.texts("group"), fit.texts("n")], [["0.0", "NaN"], ["2", "3"]]);
    }
}

#[test]
fn several_keys_do_not_run_together() {
    let first = StringArray::from(vec![Some("ab"), Some("a"), None, Some(""), Some("a"), Some("ab"), None]);
    let second = StringArray::from(vec![Some("c"), Some("bc"), Some(""), None, None, Some("c"), None]);
    let dir = Dir::new();
    dir.parquet(
        "in.parquet",
        &batch([("b", Arc::new(second) as _), ("a", Arc::new(first) as _), ("value", ints(0..7))]),
    );
    let fit = dir.fit_given("in.parquet --by a,b");
    assert_eq!(fit.names()[..2], ["a", "b"]);
    assert_eq!(fit.texts("a"), ["", "a", "a", "ab", "<null>", "<null>"]);
    assert_eq!(fit.texts("b"), ["<null>", "bc", "<null>", "c", "", "<null>"]);
    assert_eq!(fit.numbers("sample_mean"), [3.0, 1.0, 4.0, 2.5, 2.0, 6.0]);
}
