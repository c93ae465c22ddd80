//! Variational inference for one group under the Normal-Gamma model.
//!
//! Follows Bishop, *Pattern Recognition and Machine Learning* (2006), §10.1.3.

use statrs::function::gamma::{digamma, ln_gamma};

use crate::prior::Prior;
use crate::reduce::Stats;
use crate::special::LN_2PI;

/// An approximation q(μ) q(λ) = N(`centre`, `variance`) × Gamma(`shape`, `rate`) to a group's posterior.
///
/// For any q, log evidence = ELBO + KL. The methods return `None` for priors of the other two
/// models, whose posteriors need no approximation.
///
/// ```
/// use groupbayes::{MeanField, Prior, Stats};
///
/// let prior = Prior::NormalGamma { mu: 0.0, kappa: 1.0, alpha: 2.0, beta: 1.0 };
/// let rows = Stats::of(&[1.0, 2.0, 4.0]);
/// let guess = MeanField { centre: 0.0, variance: 1.0, shape: 1.0, rate: 1.0 };
/// let best = guess.ascend(&prior, rows).unwrap();
/// assert!(best.elbo(&prior, rows) > guess.elbo(&prior, rows));
/// assert!((best.kl(&prior, rows).unwrap() - prior.mean_field_gap(rows)).abs() < 1e-10);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MeanField {
    /// The mean of q(μ).
    pub centre: f64,
    /// The variance of q(μ).
    pub variance: f64,
    /// The shape of q(λ).
    pub shape: f64,
    /// The rate of q(λ).
    pub rate: f64,
}

impl MeanField {
    /// E[λ] and E[ln λ].
    fn precision(&self) -> (f64, f64) {
        (self.shape / self.rate, digamma(self.shape) - self.rate.ln())
    }

    /// E[(μ − point)²].
    fn squared_distance(&self, point: f64) -> f64 {
        (self.centre - point).powi(2) + self.variance
    }

    /// E[ln NG(μ, λ) − ln q(μ, λ)] for a Normal-Gamma density.
    fn expected_log_ratio(&self, mu: f64, kappa: f64, alpha: f64, beta: f64) -> f64 {
        let (lambda, log_lambda) = self.precision();
        let normal = (kappa.ln() + log_lambda - LN_2PI - kappa * lambda * self.squared_distance(mu)) / 2.0;
        let gamma = alpha * beta.ln() - ln_gamma(alpha) + (alpha - 1.0) * log_lambda - beta * lambda;
        let normal_entropy = (1.0 + LN_2PI + self.variance.ln()) / 2.0;
        let gamma_entropy =
            self.shape - self.rate.ln() + ln_gamma(self.shape) + (1.0 - self.shape) * digamma(self.shape);
        normal + gamma + normal_entropy + gamma_entropy
    }

    /// The evidence lower bound, E[ln p(rows, μ, λ) − ln q(μ, λ)].
    pub fn elbo(&self, prior: &Prior, rows: Stats) -> Option<f64> {
        let Prior::NormalGamma { mu, kappa, alpha, beta } = *prior else { return None };
        let (lambda, log_lambda) = self.precision();
        let likelihood =
            (rows.n * (log_lambda - LN_2PI) - lambda * (rows.m2 + rows.n * self.squared_distance(rows.mean))) / 2.0;
        Some(likelihood + self.expected_log_ratio(mu, kappa, alpha, beta))
    }

    /// KL(q ‖ exact posterior).
    pub fn kl(&self, prior: &Prior, rows: Stats) -> Option<f64> {
        let (exact, alpha) = matches!(prior, Prior::NormalGamma { .. })
            .then(|| prior.posterior(rows))
            .map(|exact| (exact, exact.df / 2.0))?;
        Some(-self.expected_log_ratio(exact.mean, exact.kappa, alpha, alpha * exact.sd * exact.sd))
    }

    /// One round of coordinate ascent: the best q(μ) given q(λ), then the best q(λ) given that.
    pub fn step(&self, prior: &Prior, rows: Stats) -> Option<Self> {
        let Prior::NormalGamma { mu, kappa, alpha, beta } = *prior else { return None };
        let (centre, variance) = (prior.posterior(rows).mean, self.rate / (self.shape * (kappa + rows.n)));
        let q = Self { centre, variance, ..*self };
        let squares = kappa * q.squared_distance(mu) + rows.m2 + rows.n * q.squared_distance(rows.mean);
        Some(Self { shape: alpha + (rows.n + 1.0) / 2.0, rate: beta + squares / 2.0, ..q })
    }

    /// Coordinate ascent from this q to the optimum. Each round divides the error by 2α + 1.
    pub fn ascend(&self, prior: &Prior, rows: Stats) -> Option<Self> {
        let mut q = self.step(prior, rows)?;
        for _ in 0..1_000_000 {
            let earlier = q;
            q = earlier.step(prior, rows)?;
            if (q.variance / earlier.variance - 1.0).abs() < 1e-15 {
                break;
            }
        }
        Some(q)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn evidence_is_elbo_plus_kl_and_ascent_reaches_the_closed_form() {
        let mut rng = StdRng::seed_from_u64(3);
        for _ in 0..2_000 {
            let values: Vec<f64> = (0..rng.random_range(0..30)).map(|_| rng.random_range(-5.0..5.0)).collect();
            let [mu, centre] = [(); 2].map(|()| rng.random_range(-5.0..5.0));
            let [kappa, alpha, beta, variance, shape, rate] = [(); 6].map(|()| rng.random_range(-3.0..3.0f64).exp());
            let (prior, rows) = (Prior::NormalGamma { mu, kappa, alpha, beta }, Stats::of(&values));
            let q = MeanField { centre, variance, shape, rate };
            let (elbo, kl) = (q.elbo(&prior, rows).unwrap(), q.kl(&prior, rows).unwrap());
            assert!((elbo + kl - prior.log_evidence(rows)).abs() < 1e-11 * (1.0 + elbo.abs()), "{prior:?} {q:?}");
            assert!(kl >= prior.mean_field_gap(rows));
            assert!(q.step(&prior, rows).unwrap().elbo(&prior, rows).unwrap() >= elbo);
            let best = q.ascend(&prior, rows).unwrap();
            assert!((best.kl(&prior, rows).unwrap() - prior.mean_field_gap(rows)).abs() < 1e-11, "{prior:?} {best:?}");
        }
    }
}
