//! The three models under given priors.

use statrs::distribution::{Continuous, ContinuousCDF};
use statrs::function::gamma::ln_gamma;

use crate::reference::*;
use crate::support::*;

#[test]
fn every_model_matches_the_textbook() {
    let rows = &sample(12, 8)[..60];
    let dir = Dir::with(rows);
    for model in MODELS {
        let fit =
            dir.fit(&format!("in.parquet {} --level 0.8 --quantiles 0.001,0.3,0.999 --columns all", model.flags()));
        assert_eq!(fit.footer["model"], model.name());
        for (row, key) in fit.numbers("group").into_iter().enumerate() {
            let values = values_of(rows, key as i64);
            let ((n, mean, m2), posterior) = (moments(&values), model.posterior(&values));
            // By the chain rule, the evidence is the product of the predictions of each value from those before it.
            let evidence: f64 =
                (0..values.len()).map(|i| model.posterior(&values[..i]).of_next_value().ln_pdf(values[i])).sum();
            let (alpha, next) = (posterior.df / 2.0, posterior.df / 2.0 + 0.5);
            let gap = ln_gamma(alpha) - ln_gamma(next) + next * next.ln() - alpha * alpha.ln() - 0.5;
            let kl = if model == Model::NormalGamma { gap } else { 0.0 };
            let sample_sd = (m2 / (n - 1.0)).sqrt();
            let names = ["n", "sample_mean", "sample_sd", "mean", "sd", "log_evidence", "elbo", "kl", "pooled"];
            let expected = [n, mean, sample_sd, posterior.mean, posterior.sd, evidence, evidence - kl, kl, 1.0];
            for (name, expected) in names.into_iter().zip(expected) {
                fit.slice(row, 1).assert_column(name, &[expected], ACCURACY);
            }
            for (name, p) in [("p0_1", 0.001), ("p30", 0.3), ("p99_9", 0.999)] {
                assert_relative(posterior.of_next_value().cdf(fit.numbers(name)[row]), p, PROBABILITY_ACCURACY);
            }
            for (name, p) in [("mean_lower", 0.1), ("mean_upper", 0.9)] {
                match model {
                    Model::KnownMean => assert_eq!(fit.numbers(name)[row], 51.0),
                    _ => assert_relative(posterior.of_mean().cdf(fit.numbers(name)[row]), p, PROBABILITY_ACCURACY),
                }
            }
        }
    }
}

#[test]
fn one_two_three_has_its_known_posterior() {
    let fit = Dir::with(&numbered(&[&[1.0, 2.0, 3.0]])).fit_given("in.parquet --quantiles 0.975 --columns all");
    let names = ["df", "mean", "scale", "p97_5", "kappa", "alpha", "beta", "shrinkage"];
    for (name, expected) in names.into_iter().zip([5.0, 1.5, 1.75f64.sqrt(), 4.90056013092, 4.0, 2.5, 3.5, 0.25]) {
        fit.assert_column(name, &[expected], ACCURACY);
    }
}

/// Flags under which a group without values predicts a standard Student t.
fn standard_t(df: f64) -> String {
    format!("in.parquet --prior mu=0,kappa=1,alpha={},beta={}", df / 2.0, df / 4.0)
}

#[test]
fn student_t_is_right_at_the_extremes() {
    let dir = Dir::with(&[(0, f64::NAN)]);
    for (p, df, expected) in [(1e-250, 3.0, -2.22576982382e83), (0.1, 3.5, -1.57657660514), (0.6, 3.5, 0.273265454056)]
    {
        let fit = dir.fit(&format!("{} --quantiles {p:e}", standard_t(df)));
        let name = fit.names().into_iter().find(|&name| name.starts_with('p') && name != "pooled").unwrap();
        assert_relative(fit.numbers(name)[0], expected, ACCURACY);
    }
    dir.rows("new.parquet", &[(0, 2.0)]);
    dir.fit(&standard_t(1e15));
    dir.score("new.parquet").assert_column("log_density", &[-2.9189385332], ACCURACY);
    // One degree of freedom is the Cauchy distribution, whose two tails hold 2 atan(1/x) / pi.
    let far = [0.5, 1e3, 1e100, 1e290];
    dir.rows("new.parquet", &numbered(&[&far]));
    dir.fit(&standard_t(1.0));
    for (p, x) in dir.score("new.parquet").numbers("p_value").into_iter().zip(far) {
        assert_relative(p, x.recip().atan() * std::f64::consts::FRAC_2_PI, ACCURACY);
    }
}

#[test]
fn threshold_gives_the_probability_that_the_mean_exceeds_it() {
    let rows = sample(10, 4);
    let dir = Dir::with(&rows);
    for model in [Model::NormalGamma, Model::KnownVariance] {
        for threshold in [50.25, -1.0] {
            let above = |key| model.posterior(&values_of(&rows, key)).of_mean().sf(threshold);
            let fit = dir.fit(&format!("in.parquet {} --threshold {threshold}", model.flags()));
            fit.assert_column("prob_above", &(0..10).map(above).collect::<Vec<_>>(), PROBABILITY_ACCURACY);
        }
    }
}
