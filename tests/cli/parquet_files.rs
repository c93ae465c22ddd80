//! Value types, codecs, encodings and schemas that change between files.

use std::fs::File;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::nullif;
use arrow::datatypes::DataType::*;
use arrow::datatypes::TimeUnit;
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{DoubleType, Int64Type};
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rand::prelude::*;

use crate::reference::*;
use crate::support::*;

#[test]
fn every_numeric_type_serves_as_the_value() {
    let parsed = |data_type, cells: [&str; 3]| typed(texts(cells), &data_type);
    // Text that is no number becomes null.
    let mut cases = vec![
        (parsed(UInt32, ["4294967295", "", "4294967293"]), 4294967294.0),
        (parsed(UInt64, ["18000000000000000000", "", "10000000000000000000"]), 1.4e19),
        (parsed(Boolean, ["true", "", "false"]), 0.5),
        (typed(parsed(Int64, ["1", "", "4"]), &Duration(TimeUnit::Second)), 2.5),
    ];
    cases.extend([Int8, Int16, Int32, Int64].map(|data_type| (parsed(data_type, ["-128", "", "27"]), -50.5)));
    cases.extend([UInt8, UInt16].map(|data_type| (parsed(data_type, ["255", "", "128"]), 191.5)));
    let fractions =
        [Float16, Float32, Float64, Decimal128(5, 2), Decimal128(18, 4), Decimal128(38, 20), Decimal256(76, 60)];
    cases.extend(fractions.map(|data_type| (parsed(data_type, ["-12.25", "none", "2.5"]), -4.875)));
    let dir = Dir::new();
    for (values, mean) in cases {
        eprintln!("{}", values.data_type());
        dir.pairs("in.parquet", ints([0; 3]), values);
        let fit = dir.fit_given("in.parquet");
        fit.assert_column("n", &[2.0], 0.0);
        fit.assert_column("sample_mean", &[mean], ACCURACY);
    }
}

#[test]
fn codecs_and_encodings_give_the_answer_of_plain_pages() {
    let pages = || WriterProperties::builder().set_write_batch_size(100).set_data_page_row_count_limit(500);
    let plain = || pages().set_dictionary_enabled(false);
    let rows = sample(700, 6);
    let values = floats(rows.iter().map(|row| (row.1 > 47.0).then_some((row.1 * 100.0).round() / 100.0)));
    let keys = typed(floats(rows.iter().map(|row| (row.0 % 50 != 0).then_some(row.0 as f64))), &Int64);
    let key_types = [
        (Int32, [Encoding::DELTA_BINARY_PACKED, Encoding::BYTE_STREAM_SPLIT]),
        (Int64, [Encoding::DELTA_BINARY_PACKED, Encoding::BYTE_STREAM_SPLIT]),
        (Utf8, [Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY]),
    ];
    let codecs = [
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
    ];
    let dir = Dir::new();
    for (key_type, key_encodings) in key_types {
        let rows = batch([("group", typed(keys.clone(), &key_type)), ("value", values.clone())]);
        dir.parquet_with("in.parquet", &rows, plain());
        let expected = dir.fit_given("in.parquet");
        assert_eq!(expected.rows.num_rows(), 700 - 14 + 1);
        // The second dictionary fills up and falls back inside its chunk; the third starts anew in each row group.
        let mut layouts =
            vec![pages(), pages().set_dictionary_page_size_limit(1500), pages().set_max_row_group_row_count(Some(333))];
        layouts.extend(codecs.map(|codec| pages().set_compression(codec)));
        layouts.extend(key_encodings.map(|encoding| plain().set_column_encoding("group".into(), encoding)));
        let value_encodings = [Encoding::BYTE_STREAM_SPLIT, Encoding::ALP];
        layouts.extend(value_encodings.map(|encoding| plain().set_column_encoding("value".into(), encoding)));
        for (index, layout) in layouts.into_iter().enumerate() {
            for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
                eprintln!("{key_type}, layout {index}, {version:?}");
                dir.parquet_with("in.parquet", &rows, layout.clone().set_writer_version(version));
                dir.fit_given("in.parquet").assert_matches(&expected, ACCURACY);
            }
        }
    }
}

#[test]
fn empty_row_groups_are_passed_over() {
    let schema = parse_message_type("message rows { required int64 group; required double value; }").unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Default::default()).unwrap();
    for count in [0, 2, 0, 1, 0] {
        let mut row_group = writer.next_row_group().unwrap();
        let mut keys = row_group.next_column().unwrap().unwrap();
        keys.typed::<Int64Type>().write_batch(&[7, 7][..count], None, None).unwrap();
        keys.close().unwrap();
        let mut values = row_group.next_column().unwrap().unwrap();
        values.typed::<DoubleType>().write_batch(&[1.0, 4.0][..count], None, None).unwrap();
        values.close().unwrap();
        row_group.close().unwrap();
    }
    let dir = Dir::with(&[(7, 1.0), (7, 4.0), (7, 1.0)]);
    dir.write("gaps.parquet", writer.into_inner().unwrap());
    dir.fit_given("gaps.parquet").assert_matches(&dir.fit_given("in.parquet"), ACCURACY);
}

#[test]
fn columns_match_by_name_and_widen() {
    let dir = Dir::new();
    dir.pairs("a.parquet", typed(ints([-1, 7]), &Int8), typed(ints([1, 2]), &Int32));
    dir.parquet(
        "b.parquet",
        &batch([("value", floats([2.5, 9.0])), ("extra", ints([0, 0])), ("group", ints([7, 1 << 40]))]),
    );
    dir.pairs("c.parquet", typed(ints([u32::MAX.into()]), &UInt32), floats([5.0]));
    for inputs in ["a.parquet b.parquet c.parquet", "c.parquet b.parquet a.parquet"] {
        let fit = dir.fit_given(inputs);
        assert_eq!(&fit.column("group"), &ints([-1, 7, u32::MAX.into(), 1 << 40]));
        assert_eq!(fit.numbers("sample_mean"), [1.0, 2.25, 5.0, 9.0]);
    }
    dir.pairs("text.parquet", texts(["7"]), floats([1.0]));
    dir.parquet("lacking.parquet", &batch([("group", ints([7]))]));
    dir.fails(1, "fit a.parquet text.parquet -o out.parquet", &["text.parquet", "group"]);
    dir.fails(1, "fit a.parquet lacking.parquet -o out.parquet", &["lacking.parquet", "value"]);
}

#[test]
fn page_checksums_are_verified() {
    let dir = Dir::new();
    let layout = WriterProperties::builder().set_dictionary_enabled(false).set_offset_index_disabled(true);
    dir.parquet_with(
        "in.parquet",
        &row_batch(&[(0, 1.0), (0, 2.0)]),
        layout.set_statistics_enabled(EnabledStatistics::None),
    );
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&File::open(dir.path("in.parquet")).unwrap()).unwrap();
    let mut columns = metadata.row_group(0).columns().to_vec();
    let (start, length) = columns[1].byte_range();
    let mut bytes = dir.read("in.parquet")[..(start + length) as usize].to_vec();

    // The writer emits no checksums. Splice one, Thrift's field 4, into the last page header after three short fields.
    let mut crc = flate2::Crc::new();
    crc.update(&bytes[bytes.len() - 16..]);
    let zigzag = (crc.sum() << 1) ^ ((crc.sum() as i32) >> 31) as u32;
    let varint = (0..5).map(|i| ((zigzag >> (7 * i)) as u8 & 0x7f) | if i < 4 { 0x80 } else { 0 });
    let at = start as usize + 6;
    assert_eq!(bytes[at], 0x2c, "field 5 follows field 3");
    bytes.splice(at..=at, [0x15].into_iter().chain(varint).chain([0x1c]));
    let last_value = bytes.len() - 8;
    columns[1] = columns[1].clone().into_builder().set_total_compressed_size(length as i64 + 6).build().unwrap();
    let row_group = metadata.row_group(0).clone().into_builder().set_column_metadata(columns).build().unwrap();
    let metadata = metadata.into_builder().set_row_groups(vec![row_group]).build();
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();

    dir.write("in.parquet", &bytes);
    assert_eq!(dir.fit_given("in.parquet").numbers("sample_mean"), [1.5]);
    bytes[last_value] ^= 1;
    dir.write("in.parquet", &bytes);
    dir.fails(1, "fit in.parquet -o out.parquet", &["in.parquet", "checksum"]);
}

#[test]
fn a_footer_may_overstate_the_size_of_a_chunk() {
    let (dir, rows) = (Dir::new(), sample(700, 6));
    dir.parquet_with(
        "in.parquet",
        &row_batch(&rows),
        WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())),
    );
    let expected = dir.fit_given("in.parquet");
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&File::open(dir.path("in.parquet")).unwrap()).unwrap();
    let mut columns = metadata.row_group(0).columns().to_vec();
    columns[0] =
        columns[0].clone().into_builder().set_total_compressed_size(columns[0].compressed_size() + 99).build().unwrap();
    let row_group = metadata.row_group(0).clone().into_builder().set_column_metadata(columns).build().unwrap();
    let (mut bytes, metadata) =
        (dir.read("in.parquet"), metadata.into_builder().set_row_groups(vec![row_group]).build());
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();
    dir.write("in.parquet", bytes);
    dir.fit_given("in.parquet").assert_matches(&expected, 0.0);
}

#[test]
fn every_cell_survives_any_layout_of_pages() {
    let (mut rng, rows) = (seeded(8), 20_000);
    // Stretches of one value, of few and of many make every kind of run, and codes of many widths.
    let numbers: Vec<i64> = (0..rows).map(|row| rng.random_range(0..1 + (row / 900 % 3) * row)).collect();
    let is_null: BooleanArray =
        (0..rows).map(|row| Some(rng.random_bool([0.0, 0.2, 1.0][row as usize / 700 % 3]))).collect();
    let small = || ints(numbers.iter().map(|number| number % 100));
    let words = |word: fn(i64) -> String| texts(numbers.iter().map(|&number| word(number)));
    let mut columns = vec![
        words(|number| "é".repeat(number as usize % 9)),
        words(|number| format!("{}{number}", "x".repeat(number as usize % 300))),
        typed(words(|number| number.to_string()), &Binary),
        typed(typed(words(|number| format!("{number:7}")), &Binary), &FixedSizeBinary(7)),
    ];
    columns.extend([Int8, UInt8, Int16, UInt16, Boolean].map(|data_type| typed(small(), &data_type)));
    let wide = [Int32, UInt32, Int64, UInt64, Float32, Date32, Timestamp(TimeUnit::Microsecond, None)];
    columns.extend(wide.map(|data_type| typed(ints(numbers.clone()), &data_type)));
    // Of four bytes, eight, eleven and sixteen.
    let signed = || words(|number| format!("{}.25", (number - 500) * 7));
    let decimals = [Decimal128(9, 2), Decimal128(18, 9), Decimal128(25, 15), Decimal128(38, 30)];
    columns.extend(decimals.map(|data_type| typed(signed(), &data_type)));
    columns.extend(columns.clone().iter().map(|column| nullif(column, &is_null).unwrap()));
    let names: Vec<String> = (0..columns.len()).map(|place| format!("c{place}")).collect();
    let scored = [("group", small()), ("value", typed(small(), &Float64))];
    let input = batch(scored.into_iter().chain(names.iter().map(String::as_str).zip(columns)));

    let dir = Dir::with(&sample(5, 5));
    dir.fit("in.parquet");
    let pages = |rows| WriterProperties::builder().set_write_batch_size(rows).set_data_page_row_count_limit(rows);
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        let falling_back = pages(333).set_dictionary_page_size_limit(4000);
        for layout in [pages(1001), pages(rows as usize), pages(9999).set_dictionary_enabled(false), falling_back] {
            dir.parquet_with("new.parquet", &input, layout.set_writer_version(version).set_encoding(Encoding::PLAIN));
            let output = dir.score("new.parquet");
            for (field, column) in input.schema().fields().iter().zip(input.columns()) {
                assert!(&output.column(field.name()) == column, "{field:?} in {version:?}");
            }
        }
    }
}

#[test]
fn values_that_resemble_a_page_header_are_only_values() {
    // In Thrift, these bytes begin the header of a page of 128 MiB. Threads skip pages in so large a row group.
    let (key, rows) = (i64::from_le_bytes([0x15, 0, 0x15, 0xff, 0xff, 0xff, 0x7f, 0]), 3_000_000);
    let (dir, layout) = (Dir::new(), WriterProperties::builder().set_dictionary_enabled(false));
    dir.parquet_with("in.parquet", &row_batch(&vec![(key, 1.0); rows]), layout.set_max_row_group_row_count(None));
    let fit = dir.fit_given("in.parquet --threads 2");
    assert_eq!((fit.texts("group"), fit.numbers("n")), (vec![key.to_string()], vec![rows as f64]));
}

#[test]
fn a_column_without_leaves_does_not_shift_the_others() {
    let message =
        "message rows { optional group nothing {} required int64 other; required int64 group; required int64 value; }";
    let schema = Arc::new(parse_message_type(message).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    for cells in [[1, 2], [7, 7], [10, 30]] {
        let mut column = row_group.next_column().unwrap().unwrap();
        column.typed::<Int64Type>().write_batch(&cells, None, None).unwrap();
        column.close().unwrap();
    }
    row_group.close().unwrap();
    let dir = Dir::new();
    dir.write("in.parquet", writer.into_inner().unwrap());
    let fit = dir.fit_given("in.parquet");
    assert_eq!([fit.numbers("group"), fit.numbers("sample_mean")], [[7.0], [20.0]]);
}

#[test]
fn a_page_with_more_values_than_rows_is_refused() {
    let (dir, rows) =
        (Dir::new(), batch([("group", ints([7, 8, 9])), ("value", floats([Some(1.0), None, Some(3.0)]))]));
    dir.parquet_with("in.parquet", &rows, WriterProperties::builder().set_dictionary_enabled(false));
    let mut bytes = dir.read("in.parquet");
    // Two bytes of levels: one packed group, in which the first and the third row are present.
    let place = bytes.windows(6).position(|some| some == [2, 0, 0, 0, 0b11, 0b101]).unwrap();
    bytes[place + 5] = 0b100;
    dir.write("in.parquet", bytes);
    dir.fails(1, "fit in.parquet", &["in.parquet", "more values than rows"]);
}

#[test]
fn a_key_that_is_not_text_is_refused() {
    let dir = Dir::new();
    for dictionary in [true, false] {
        let rows = batch([("group", texts(["plain", "marker-é"])), ("value", floats([1.0, 2.0]))]);
        let layout = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
        dir.parquet_with("in.parquet", &rows, layout.set_dictionary_enabled(dictionary));
        let mut bytes = dir.read("in.parquet");
        let place = bytes.windows(7).position(|some| some == b"marker-").unwrap();
        bytes[place + 8] = b'e';
        dir.write("in.parquet", bytes);
        dir.fails(1, "fit in.parquet", &["in.parquet", "group", "UTF-8"]);
    }
}
