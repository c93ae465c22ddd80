//! `--calibrate`: each tail holds the share of rows that it claims.

use std::collections::HashMap;
use std::path::Path;

use arrow::array::BooleanArray;
use arrow::compute::{filter_record_batch, not};
use rand::prelude::*;

use crate::reference::*;
use crate::support::*;

#[test]
fn tails_of_flight_delays_hold_their_share() {
    let flights = Table::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("data/flights.parquet")).rows;
    let half = BooleanArray::from(seeded(12).random_iter().take(flights.num_rows()).collect::<Vec<bool>>());
    let dir = Dir::new();
    dir.parquet("train.parquet", &filter_record_batch(&flights, &half).unwrap());
    dir.parquet("test.parquet", &filter_record_batch(&flights, &not(&half).unwrap()).unwrap());
    dir.output("fit train.parquet --by tailnum --value dep_delay --calibrate", "first.parquet");
    for flags in ["--calibrate", "--calibrate --state state.parquet", "--prior first.parquet"] {
        eprintln!("{flags}");
        let fit = dir.fit(&format!("train.parquet --by tailnum --value dep_delay {flags}"));
        let scores = dir.score("test.parquet");
        let row_of: HashMap<_, _> = fit.texts("tailnum").into_iter().zip(0..).collect();
        let delays = scores.texts("tailnum").into_iter().zip(scores.numbers("dep_delay"));
        let seen: Vec<(usize, f64)> =
            delays.filter(|row| !row.1.is_nan()).filter_map(|(key, delay)| Some((*row_of.get(&key)?, delay))).collect();
        let (p5, p95) = (fit.numbers("p5"), fit.numbers("p95"));
        assert_share(seen.iter().map(|&(row, delay)| delay < p5[row]), 0.04, 0.06);
        assert_share(seen.iter().map(|&(row, delay)| delay > p95[row]), 0.04, 0.06);
        assert_share(scores.numbers("p_value").into_iter().filter(|p| !p.is_nan()).map(|p| p < 0.001), 0.0005, 0.002);
    }
    dir.ok("score test.parquet --fit out.parquet -o scored.parquet").says(&["calibrated"]);
}

#[test]
fn gaussian_values_change_next_to_nothing_at_any_thread_count() {
    let dir = Dir::with(&sample(10_000, 10));
    let (plain, calibrated) = (dir.fit("in.parquet"), dir.fit("in.parquet --calibrate --threads 1"));
    let (bytes, sd) = (dir.read("out.parquet"), plain.numbers("sd"));
    calibrated.assert_column("mean", &plain.numbers("mean"), ACCURACY);
    for name in ["p5", "p50", "p95"] {
        let (before, after) = (plain.numbers(name), calibrated.numbers(name));
        assert!((0..sd.len()).all(|row| (after[row] - before[row]).abs() < 0.05 * sd[row]), "{name}");
    }
    dir.fit("in.parquet --calibrate --threads 5");
    assert!(dir.read("out.parquet") == bytes);
}

#[test]
fn a_small_batch_or_none_is_calibrated_on_earlier_files() {
    let (rows, dir) = (mapped(&sample(200, 10), |value| (value / 10.0).exp()), Dir::new());
    dir.rows("day=1/rows.parquet", &rows[50..]);
    dir.rows("day=2/rows.parquet", &rows[..50]);
    let whole = dir.fit_given("day=1 day=2 --calibrate");
    assert_eq!(whole.footer["calibration"]["rows"], 2000);
    dir.fit_given("day=1 --state s.state");
    for inputs in ["day=2", "day=1 day=2", ""] {
        dir.fit_given(&format!("{inputs} --state s.state --calibrate")).assert_matches(&whole, ACCURACY);
    }

    // Rows that have faded, or that the state has never counted, cannot be left out of their groups.
    dir.fit_given("day=1 --state faded.state --discount 0.5");
    dir.ok("fit day=2 --state faded.state --calibrate -q").says(&["warning: not calibrated"]);
    dir.rows("day=1/rows.parquet", &rows);
    dir.ok("fit --state s.state --calibrate -q").says(&["warning: not calibrated"]);
}
