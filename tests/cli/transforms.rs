//! `--transform` equals fitting the transformed values.

use crate::reference::*;
use crate::support::*;

#[test]
fn a_transform_equals_fitting_logs() {
    let logs = mapped(&sample(40, 5), |value| (value - 30.0) / 8.0);
    for (transform, shift) in [("log", 0.0), ("log1p", 1.0)] {
        let inverse = |value: f64| value.exp() - shift;
        let (plain_dir, dir) = (Dir::with(&logs), Dir::with(&mapped(&logs, inverse)));
        let plain = plain_dir.fit_given("in.parquet --threshold 2");
        let (plain_scores, inverses) =
            (plain_dir.score("in.parquet"), |cells: Vec<f64>| cells.into_iter().map(inverse).collect::<Vec<_>>());
        for source in ["in.parquet", "in.parquet --state state.parquet", "--state state.parquet"] {
            let fit = dir.fit_given(&format!("{source} --transform {transform} --threshold {}", inverse(2.0)));
            for name in ["p5", "p50", "p95"] {
                fit.assert_column(name, &inverses(plain.numbers(name)), ACCURACY);
            }
            for name in ["mean", "sd", "sample_mean"] {
                fit.assert_column(&format!("log_{name}"), &plain.numbers(name), ACCURACY);
            }
            for name in ["log_evidence", "elbo"] {
                let cells = plain.numbers(name).into_iter().zip(plain.numbers("sample_mean"));
                fit.assert_column(name, &cells.map(|(cell, mean)| cell - 5.0 * mean).collect::<Vec<_>>(), ACCURACY);
            }
            fit.assert_column("prob_above", &plain.numbers("prob_above"), ACCURACY);
        }
        let scores = dir.score("in.parquet");
        let densities = plain_scores.numbers("log_density").into_iter().zip(&logs).map(|(cell, row)| cell - row.1);
        scores.assert_column("log_density", &densities.collect::<Vec<_>>(), ACCURACY);
        scores.assert_column("expected", &inverses(plain_scores.numbers("expected")), ACCURACY);
        scores.assert_column("p_value", &plain_scores.numbers("p_value"), ACCURACY);
    }
}

#[test]
fn a_value_outside_the_domain_is_named() {
    for (transform, value) in [("log", "-0.25"), ("log", "0"), ("log1p", "-1"), ("log1p", "-7.5")] {
        let dir = Dir::with(&numbered(&[&[2.0, value.parse().unwrap(), 3.0]]));
        dir.fails(1, &format!("fit in.parquet --transform {transform} -o out.parquet"), &["in.parquet", value]);
    }
    let dir = Dir::with(&numbered(&[&[0.0, -0.5, f64::NAN]]));
    assert_eq!(dir.fit_given("in.parquet --transform log1p").numbers("n"), [2.0]);
}

#[test]
fn a_reused_prior_brings_its_transform() {
    let dir = Dir::with(&mapped(&sample(40, 5), |value| (value / 10.0).exp()));
    let first = dir.output("fit in.parquet --transform log --sort", "first.parquet");
    for state in ["", "--state state.parquet"] {
        dir.fit(&format!("in.parquet --prior first.parquet {state}")).assert_matches(&first, ACCURACY);
    }
    dir.fails(2, "fit in.parquet --prior first.parquet --transform log1p", &["needs --transform log"]);
    dir.fails(2, "fit in.parquet --prior first.parquet --stats value,value,value", &["single rows"]);
}
