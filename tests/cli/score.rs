//! Scoring new rows against a result.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, IntervalDayTimeArray};
use arrow::datatypes::{DataType, IntervalDayTime, TimeUnit};
use parquet::file::properties::WriterProperties;
use statrs::distribution::{Continuous, ContinuousCDF};

use crate::reference::*;
use crate::support::*;

#[test]
fn scores_match_the_textbook_for_seen_and_unseen_groups() {
    let rows = sample(5, 4);
    let dir = Dir::with(&rows);
    let new = [(3, 50.5), (99, 47.0), (0, 62.0), (3, 41.0), (-1, 51.5)];
    dir.rows("new.parquet", &new);
    for model in MODELS {
        dir.fit(&format!("in.parquet {}", model.flags()));
        let scores = dir.score("new.parquet");
        assert_eq!(scores.names(), ["group", "value", "expected", "p_value", "log_density", "n"]);
        assert_eq!(scores.numbers("n"), [4.0, 0.0, 4.0, 4.0, 0.0]);
        for (row, (key, value)) in new.into_iter().enumerate() {
            let (score, posterior) = (scores.slice(row, 1), model.posterior(&values_of(&rows, key)));
            let tail = posterior.of_next_value().cdf(posterior.mean - (value - posterior.mean).abs());
            score.assert_column("expected", &[posterior.mean], ACCURACY);
            score.assert_column("log_density", &[posterior.of_next_value().ln_pdf(value)], ACCURACY);
            assert_relative(score.numbers("p_value")[0], 2.0 * tail, PROBABILITY_ACCURACY);
        }
    }
}

#[test]
fn unusable_values_get_null_scores() {
    let dir = Dir::with(&numbered(&[&[1.0, 2.0, 3.0]]));
    dir.fit_given("in.parquet");
    dir.pairs("new.parquet", ints([0; 4]), floats([None, Some(f64::NAN), Some(f64::INFINITY), Some(1.5)]));
    let scores = dir.score("new.parquet");
    scores.assert_column("expected", &[1.5; 4], ACCURACY);
    scores.assert_column("p_value", &[f64::NAN, f64::NAN, f64::NAN, 1.0], ACCURACY);
    assert_eq!(scores.column("log_density").null_count(), 3);
    assert_eq!(dir.score("new.parquet --below 0.5").rows.num_rows(), 0);
}

#[test]
fn p_values_are_uniform_under_the_model() {
    let rows = simulate(10, 40_000, 4).0;
    let dir = Dir::with(&rows.chunks(4).flat_map(|group| &group[1..]).copied().collect::<Vec<_>>());
    dir.rows("new.parquet", &rows.iter().step_by(4).copied().collect::<Vec<_>>());
    dir.fit(&format!("in.parquet {TRUE_PRIOR}"));
    let p_values = dir.score("new.parquet").numbers("p_value");
    for level in [0.001, 0.01, 0.1, 0.5, 0.9] {
        let margin = 4.0 * f64::sqrt(level * (1.0 - level) / 40_000.0);
        assert_share(p_values.iter().map(|&p| p < level), level - margin, level + margin);
    }
}

#[test]
fn rows_keep_their_order_and_columns_and_below_filters_them() {
    let rows = sample(1000, 200);
    let dir = Dir::with(&rows);
    dir.fit("in.parquet");
    let pairs = row_batch(&rows);
    let new = batch([
        ("id", texts((0..200_000).map(|id| id.to_string()))),
        ("value", pairs["value"].clone()),
        ("group", pairs["group"].clone()),
    ]);
    for (name, offset) in [("a.parquet", 0), ("b.parquet", 100_000)] {
        let layout = WriterProperties::builder().set_max_row_group_row_count(Some(9000));
        dir.parquet_with(name, &new.slice(offset, 100_000), layout);
    }
    let all = dir.score("a.parquet b.parquet --threads 5");
    assert!(all.rows.columns()[..3] == *new.columns());
    let small = all.texts("id").into_iter().zip(all.numbers("p_value")).filter(|row| row.1 < 0.01);
    let ids: Vec<_> = small.map(|row| row.0).collect();
    assert!(!ids.is_empty() && dir.score("a.parquet b.parquet --below 0.01").texts("id") == ids);
}

#[test]
fn what_is_lacking_is_named() {
    let dir = Dir::with(&sample(5, 5));
    dir.fails(1, "score in.parquet --fit absent.parquet", &["absent.parquet"]);
    dir.rows("rows.parquet", &sample(5, 5));
    dir.fails(1, "score in.parquet --fit rows.parquet", &["rows.parquet"]);
    dir.fit("in.parquet --columns n,sd");
    dir.fails(1, "score in.parquet --fit out.parquet", &["out.parquet", "mean"]);
    dir.fit("in.parquet");
    dir.parquet("keyless.parquet", &batch([("value", floats([1.0]))]));
    dir.fails(1, "score keyless.parquet --fit out.parquet", &["keyless.parquet", "group"]);
}

#[test]
fn text_keys_are_read_as_the_other_sides_type_or_else_unseen() {
    let dir = Dir::new();
    dir.pairs("in.parquet", Arc::new(Int32Array::from(vec![Some(7), Some(7), None])), floats([1.0, 2.0, 3.0]));
    dir.fit_given("in.parquet");
    dir.write("new.csv", "group,,note,,value\n7,,x,,1\n7.0,,,,1\n3000000000,,,,1\nNA,,,,1\n,,,,1\n");
    assert_eq!(dir.score("new.csv").numbers("n"), [2.0, 2.0, 0.0, 0.0, 1.0]);

    dir.write("in.csv", "group,value\n7,1\nunknown,2\nunknown,3\n");
    dir.fit_given("in.csv");
    assert_eq!(dir.score("in.parquet").numbers("n"), [1.0, 1.0, 0.0]);
}

#[test]
fn keys_of_any_type_survive_a_round_trip_through_csv() {
    let bytes: ArrayRef = Arc::new(BinaryArray::from(vec![&b"ab"[..], b"ab", b"\xff\x00"]));
    let fixed = typed(bytes.clone(), &DataType::FixedSizeBinary(2));
    let prefixed: ArrayRef = Arc::new(BinaryArray::from(vec![&b"0x61"[..], b"0x61", b"a"]));
    let times = typed(ints([0, 0, 86_400_000_001]), &DataType::Timestamp(TimeUnit::Microsecond, Some("+02:00".into())));
    for keys in [bytes, fixed, prefixed, times, typed(ints([5, 5, -1]), &DataType::Duration(TimeUnit::Millisecond))] {
        let dir = Dir::new();
        dir.pairs("in.parquet", keys.clone(), floats([1.0, 2.0, 3.0]));
        dir.fit_given("in.parquet");
        dir.ok("score in.parquet --fit out.parquet -o rows.csv");
        assert_eq!(dir.score("rows.csv").numbers("n_value"), [2.0, 2.0, 1.0], "{}", keys.data_type());
    }
}

#[test]
fn other_columns_are_carried_whole_or_refused_by_name() {
    let dir = Dir::with(&numbered(&[&[1.0, 2.0, 3.0]]));
    dir.fit_given("in.parquet");
    let with = |name: &str, key, extra| {
        dir.parquet(name, &batch([("group", key), ("value", floats([1.0])), ("extra", extra)]))
    };
    with("whole.parquet", ints([0]), ints([4]));
    with("gaps.parquet", floats([0.0]), floats([4.5]));
    let scores = dir.score("whole.parquet gaps.parquet");
    assert_eq!((scores.numbers("n"), scores.numbers("extra")), (vec![3.0, 3.0], vec![4.0, 4.5]));
    with("large.parquet", ints([(1 << 53) + 1]), ints([4]));
    dir.fails(1, "score large.parquet gaps.parquet --fit out.parquet", &["large.parquet", "group"]);

    with("forever.parquet", ints([0]), typed(ints([i64::MAX]), &DataType::Timestamp(TimeUnit::Microsecond, None)));
    assert!(dir.ok("score forever.parquet --fit out.parquet -o -").stdout.contains(&i64::MAX.to_string()));
    with("interval.parquet", ints([0]), Arc::new(IntervalDayTimeArray::from(vec![IntervalDayTime::new(2, 0)])));
    dir.fails(1, "score interval.parquet --fit out.parquet", &["interval.parquet", "extra"]);
}

#[test]
fn our_own_scores_are_not_ingested_but_a_lookalike_is_not_skipped() {
    let dir = Dir::new();
    dir.write("lake/a.csv", "group,value\na,1\na,2\n");
    dir.fit_given("lake");
    dir.ok("score lake --fit out.parquet -o lake/scored.csv");
    for input in ["lake", "lake/*.csv"] {
        assert_eq!(dir.fit_given(input).numbers("n"), [2.0]);
    }
    dir.fails(1, "fit lake/a.csv lake/scored.csv", &["scored.csv", "quote the glob"]);
    dir.write("lake/b.csv", "group,val,n\na,1,1\n");
    dir.fails(1, "fit lake", &["b.csv", "value"]);
}
