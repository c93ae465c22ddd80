//! Values that break naive sums, and values that are missing.

use arrow::datatypes::DataType;

use crate::reference::*;
use crate::support::*;

const NULL: f64 = f64::NAN;

#[test]
fn unusable_values_are_skipped_and_counted() {
    let dir = Dir::new();
    let values = [Some(4.5), None, None, Some(1.0), Some(f64::INFINITY), Some(2.0), Some(4.0), None, Some(f64::NAN)];
    dir.pairs("in.parquet", ints([0, 0, 0, 1, 1, 2, 2, 3, 3]), floats(values));
    let fit = dir.fit_given("in.parquet --columns all");
    fit.assert_column("n", &[1.0, 1.0, 2.0, 0.0], 0.0);
    fit.assert_column("sample_mean", &[4.5, 1.0, 3.0, NULL], 0.0);
    fit.assert_column("sample_sd", &[NULL, NULL, 2f64.sqrt(), NULL], ACCURACY);
    fit.assert_column("mean", &[2.25, 0.5, 2.0, 0.0], ACCURACY);
    for (name, of_prior) in [("kappa", 1.0), ("alpha", 1.0), ("beta", 1.0), ("log_evidence", 0.0)] {
        fit.slice(3, 1).assert_column(name, &[of_prior], ACCURACY);
    }
    for (name, count) in [("rows", 9), ("rows_skipped", 5), ("rows_null", 3), ("rows_not_finite", 2), ("groups", 4)] {
        assert_eq!(dir.summary()[name], count, "{name}");
    }
}

#[test]
fn constant_groups_are_exact() {
    let dir = Dir::new();
    let cases = [
        (0.1, 1000, DataType::Float64),
        (0.7, 7, DataType::Float64),
        (500.0, 2000, DataType::UInt16),
        (201.0, 3_000_000, DataType::Float32),
    ];
    for (value, count, data_type) in cases {
        for (name, count) in [("a.parquet", count / 2), ("b.parquet", count - count / 2)] {
            dir.pairs(name, ints(vec![0; count]), typed(floats(vec![value; count]), &data_type));
        }
        let fit = dir.fit_given("a.parquet b.parquet");
        assert_eq!(["n", "sample_mean", "sample_sd"].map(|name| fit.numbers(name)[0]), [count as f64, value, 0.0]);
    }
}

#[test]
fn a_large_offset_costs_only_roundings_of_the_input() {
    let dir = Dir::with(&numbered(&[&[4e9 + 1.0, 4e9 + 2.0, 4e9 + 3.0]]));
    dir.fit_given("in.parquet").assert_column("sample_sd", &[1.0], ACCURACY);

    let rows = mapped(&sample(1, 30_000), |value| value + 1e12);
    // Taking the offset away again is exact.
    let (n, mean, m2) = moments(&values_of(&mapped(&rows, |value| value - 1e12), 0));
    for (part, rows) in rows.chunks(10_000).enumerate() {
        dir.rows(&format!("parts/{part}.parquet"), rows);
        dir.fit_given(&format!("parts/{part}.parquet --state {part}.parquet"));
    }
    dir.ok("merge 0.parquet 1.parquet 2.parquet -o merged.parquet");
    for source in ["parts", "--state merged.parquet"] {
        let (fit, rounding) = (dir.fit_given(source), 1e12 * f64::EPSILON);
        assert!((fit.numbers("sample_mean")[0] - 1e12 - mean).abs() <= 4.0 * rounding);
        assert!((fit.numbers("sample_sd")[0] - (m2 / (n - 1.0)).sqrt()).abs() <= 4.0 * rounding);
    }
}

#[test]
fn a_huge_outlier_may_come_anywhere() {
    let ordinary = sample(1, 1_000_000);
    let (n, mean, m2) = moments(&values_of(&ordinary, 0));
    for outlier in [1e6, 1e15] {
        let m2 = m2 + (outlier - mean).powi(2) * n / (n + 1.0);
        for position in [0, 500_000, 1_000_000] {
            let mut rows = ordinary.clone();
            rows.insert(position, (0, outlier));
            let fit = Dir::with(&rows).fit_given("in.parquet");
            fit.assert_column("sample_mean", &[mean + (outlier - mean) / (n + 1.0)], ACCURACY);
            fit.assert_column("sample_sd", &[(m2 / n).sqrt()], ACCURACY);
        }
    }
}

#[test]
fn overflow_names_the_group() {
    let dir = Dir::new();
    dir.pairs("in.parquet", texts(["calm", "calm", "giant", "giant"]), floats([1.0, 2.0, 1e200, -1e200]));
    for flags in ["", PRIOR, "--state state.parquet"] {
        dir.fails(1, &format!("fit in.parquet -o out.parquet {flags}"), &["giant"]);
    }
}

#[test]
fn summaries_merge_like_their_rows() {
    let dir = Dir::with(&numbered(&[&[1.0, 2.0, 3.0, 10.0, 14.0, 7.0], &[5.0], &[NULL]]));
    let summaries = batch([
        ("group", ints([0, 1, 0, 0, 2])),
        ("count", ints([3, 1, 2, 1, 0])),
        ("avg", floats([Some(2.0), Some(5.0), Some(12.0), Some(7.0), None])),
        ("var", floats([Some(1.0), None, Some(8.0), None, None])),
    ]);
    dir.parquet("stats.parquet", &summaries);
    dir.fit_given("stats.parquet --stats count,avg,var").assert_matches(&dir.fit_given("in.parquet"), ACCURACY);
}

#[test]
fn counts_pass_two_to_the_32() {
    let dir = Dir::new();
    dir.write("in.csv", "group,count,avg,var\na,3000000001,0,1\na,3000000002,0,1\n");
    let fit = dir.fit_given("in.csv --stats count,avg,var");
    assert_eq!(fit.texts("n"), ["6000000003"]);
    // The normal quantile; at this count Student's t differs from it by a few parts in 1e10.
    assert_relative(fit.numbers("p95")[0], 1.6448536269514722, 1e-9);
}

#[test]
fn no_rows_give_the_full_schema_and_leave_the_state_alone() {
    let dir = Dir::new();
    dir.write("in.csv", "group,value\na,1\na,2\n");
    dir.write("empty.csv", "group,value\n");
    dir.pairs("empty.parquet", texts([""; 0]), floats([0.0; 0]));
    let full = dir.fit_given("in.csv --state state.parquet");
    for input in ["empty.csv", "empty.parquet"] {
        for empty in [dir.fit(input), dir.fit_given(input)] {
            assert_eq!((empty.rows.num_rows(), empty.names()), (0, full.names()));
        }
        dir.fit_given(&format!("{input} --state state.parquet")).assert_matches(&full, 0.0);
    }
}
