//! Learned, maximum-evidence and reused priors.

use crate::reference::*;
use crate::support::*;

#[test]
fn learning_recovers_the_true_prior() {
    let fit = Dir::with(&simulate(3, 100_000, 12).0).fit("in.parquet");
    for (name, truth) in [("mu", 50.0), ("kappa", 10.0), ("alpha", 4.0), ("beta", 16.0)] {
        assert_relative(fit.prior(name), truth, 0.05);
    }
}

#[test]
fn learning_does_not_depend_on_the_unit() {
    let rows = sample(200, 5);
    for model in MODELS {
        let args = format!("in.parquet --model {}", model.name());
        let plain = Dir::with(&rows).fit(&args);
        for unit in [1e-100, 1e100] {
            let scaled = Dir::with(&mapped(&rows, |value| value * unit)).fit(&args);
            for name in ["mean", "mean_lower", "sd", "p95"] {
                let rescaled: Vec<_> = scaled.numbers(name).iter().map(|cell| cell / unit).collect();
                plain.assert_column(name, &rescaled, LEARNED_ACCURACY);
            }
        }
    }
}

#[test]
fn intervals_for_the_mean_cover_in_simulation() {
    for (groups, runs, low, high) in [(200, 200, 0.93, 0.97), (6, 200, 0.90, 1.0)] {
        let covered = (0..runs).flat_map(|seed| {
            let (rows, means) = simulate(seed, groups, 5);
            let fit = Dir::with(&rows).fit("in.parquet");
            let (lower, upper) = (fit.numbers("mean_lower"), fit.numbers("mean_upper"));
            (0..means.len()).map(move |row| (lower[row]..upper[row]).contains(&means[row]))
        });
        assert_share(covered, low, high);
    }
}

#[test]
fn estimates_of_skewed_values_add_up_to_their_total() {
    let rows = mapped(&sample(300, 6)[..1200], |value| ((value - 50.0) / 4.0).exp());
    let fit = Dir::with(&rows).fit("in.parquet");
    let total = fit.numbers("n").iter().zip(fit.numbers("mean")).map(|(n, mean)| n * mean).sum();
    assert_relative(total, rows.iter().map(|row| row.1).sum(), ACCURACY);
}

#[test]
fn a_sentinel_moves_no_other_group() {
    let rows = sample(300, 5);
    let clean = Dir::with(&rows).fit("in.parquet");
    let dir = Dir::with(&[&rows[..], &[(0, 1e15)]].concat());
    let learned = dir.fit("in.parquet");
    assert_eq!(dir.summary()["groups_unpooled"], 1);
    let (wild, others) = (learned.slice(0, 1), learned.slice(1, 299));
    for name in ["mean", "mean_lower", "sd", "p95"] {
        let moves = others.numbers(name).into_iter().zip(clean.slice(1, 299).numbers(name)).map(|(a, b)| a - b);
        // A twentieth of the values' spread, which is 2.
        assert!(moves.map(f64::abs).all(|distance| distance < 0.1), "{name}");
    }
    wild.assert_column("mean", &wild.numbers("sample_mean"), ACCURACY);
    for (name, expected) in [("pooled", 0.0), ("log_evidence", f64::NAN), ("elbo", f64::NAN)] {
        wild.assert_column(name, &[expected], 0.0);
    }
    dir.write("learned.parquet", dir.read("out.parquet"));
    dir.fit("in.parquet --prior learned.parquet").assert_matches(&learned, ACCURACY);
    dir.fit_given("in.parquet").assert_column("pooled", &[1.0; 300], 0.0);
}

#[test]
fn moderate_sentinels_leave_the_clean_groups_covered() {
    let (mut rows, means) = simulate(4, 2000, 5);
    rows = mapped(&rows, |value| value * 5.0 - 200.0);
    rows.extend((0..40).map(|key| (key, 999.0)));
    let fit = Dir::with(&rows).fit("in.parquet");
    let (lower, upper) = (fit.numbers("mean_lower"), fit.numbers("mean_upper"));
    assert_share((40..2000).map(|row| (lower[row]..upper[row]).contains(&(means[row] * 5.0 - 200.0))), 0.9, 1.0);
}

#[test]
fn one_or_two_groups_are_unpooled() {
    let groups: [&[f64]; 2] = [&[1.0, 2.0, 3.0], &[11.0, 12.0, 13.0]];
    for count in [1, 2] {
        let dir = Dir::with(&numbered(&groups[..count]));
        let fit = dir.fit("in.parquet");
        fit.assert_column("pooled", &[0.0; 2][..count], 0.0);
        fit.assert_column("mean", &[2.0, 12.0][..count], ACCURACY);
        assert_relative(fit.prior("beta") / fit.prior("alpha"), 1.0, ACCURACY);
        assert!(dir.summary()["notes"][0].is_string());
    }
}

#[test]
fn tiny_tables_get_sensible_answers() {
    let fit = |groups: &[&[f64]]| Dir::with(&numbered(groups)).fit("in.parquet");
    assert!(fit(&[&[5.0, 5.0, 5.0], &[1.0, 4.0, 7.0], &[2.0, 3.0, 7.0]]).numbers("sd")[0] > 0.1);
    fit(&[&[1.0, 2.0, 3.0][..]; 20]).assert_column("mean", &[2.0; 20], ACCURACY);
    let noisy = fit(&[&[1.0, 9.0], &[2.0, 10.0], &[0.0, 8.0]]);
    let mean = noisy.numbers("mean");
    assert!((mean[0] - 5.0).abs() < 1e-9 && (5.0..5.9).contains(&mean[1]) && (4.1..5.0).contains(&mean[2]), "{mean:?}");
    for (lower, upper) in noisy.numbers("mean_lower").into_iter().zip(noisy.numbers("mean_upper")) {
        assert!((4.0..40.0).contains(&(upper - lower)), "{lower} to {upper}");
    }
}

#[test]
fn spread_cannot_be_learned_without_two_different_values() {
    for size in [1, 3] {
        let rows: Vec<_> = (0..5 * size).map(|i| (i % 5, (i % 5) as f64)).collect();
        Dir::with(&rows).fails(1, "fit in.parquet -o out.parquet", &["--prior"]);
    }
}

#[test]
fn groups_of_different_populations_are_not_dragged_together() {
    // Most groups are precise, and a few noisy ones dominate the shared variance.
    let unit = |key| if key < 80 { 0.001 } else { 30.0 };
    let rows: Vec<_> =
        sample(100, 6).iter().map(|&(key, x)| (key, (key % 10) as f64 + (x - 50.0) * unit(key))).collect();
    let dir = Dir::with(&rows);
    dir.ok("fit in.parquet").says(&["--prior-by", "--transform"]);
    let mean = dir.fit("in.parquet").numbers("mean");
    assert_share((0..80).map(|key| (mean[key] - (key % 10) as f64).abs() < 0.02), 0.9, 1.0);
}

#[test]
fn evidence_matches_the_closed_form_of_a_balanced_design() {
    let rows = sample(100, 30);
    let groups: Vec<_> = (0..100).map(|key| moments(&values_of(&rows, key))).collect();
    let within = groups.iter().map(|group| group.2).sum::<f64>() / (100.0 * 29.0);
    let (_, mu, between) = moments(&groups.iter().map(|group| group.1).collect::<Vec<_>>());
    let fit = Dir::with(&rows).fit("in.parquet --model known-variance --prior evidence");
    for (name, expected) in [("mu", mu), ("sd", within.sqrt()), ("tau", (between / 100.0 - within / 30.0).sqrt())] {
        assert_relative(fit.prior(name), expected, LEARNED_ACCURACY);
    }
}

#[test]
fn no_nearby_prior_has_more_evidence() {
    let dir = Dir::with(&sample(300, 10));
    let total = |fit: &Table| fit.numbers("log_evidence").iter().sum::<f64>();
    let best = dir.fit("in.parquet --prior evidence");
    let names = ["mu", "kappa", "alpha", "beta"];
    for (moved, factor) in names.into_iter().flat_map(|name| [(name, 0.998), (name, 1.002)]) {
        let prior = names.map(|name| format!("{name}={}", best.prior(name) * if name == moved { factor } else { 1.0 }));
        assert!(total(&dir.fit(&format!("in.parquet --prior {}", prior.join(",")))) < total(&best), "{moved}");
    }
}

#[test]
fn evidence_stays_finite_at_the_boundary() {
    let dir = Dir::with(&numbered(&[&[1.0, 2.0, 3.0][..]; 8]));
    for model in MODELS {
        let fit = dir.fit(&format!("in.parquet --prior evidence --model {}", model.name()));
        fit.assert_column("mean", &[2.0; 8], LEARNED_ACCURACY);
        assert!(["p95", "mean_upper", "elbo"].iter().all(|name| fit.numbers(name)[0].is_finite()));
    }
}

#[test]
fn a_result_lends_its_prior_to_other_rows() {
    let dir = Dir::with(&sample(50, 5));
    dir.rows("other.parquet", &simulate(9, 4, 1).0);
    for model in MODELS {
        let first = dir.output(&format!("fit in.parquet --model {}", model.name()), "first.parquet");
        let reused = dir.fit(&format!("other.parquet --model {} --prior first.parquet", model.name()));
        assert!(first.footer["prior"].is_object());
        assert_eq!(reused.footer["prior"], first.footer["prior"]);
    }
    dir.fails(1, "fit in.parquet --prior other.parquet", &["other.parquet"]);
}
