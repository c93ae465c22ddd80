//! The prior that maximises the summed log evidence, for the two models with a spread per group.

use rayon::prelude::*;

use super::precision::Spreads;
use crate::reduce::Stats;
use crate::special::minimize::minimize;

/// Where the evidence grows without limit, the logarithms of κ, α and β/α stop here.
const LOG_BOUND: f64 = 60.0;
const MOST_ROUNDS: usize = 12;

/// The centre, then the logarithms of κ, α and β/α.
pub type Point = [f64; 4];

/// Climbs from `start`. With `own_means` false, κ is infinite; with `free_centre` false, the centre stays.
pub fn maximize(groups: &[Stats], mut start: Point, own_means: bool, free_centre: bool) -> Point {
    let spreads = Spreads::new(groups.iter().map(|stats| (stats.n, stats.m2)));
    for _ in 0..MOST_ROUNDS {
        // The centre moves in steps of a typical group's spread, which is known only as the fit proceeds.
        let stride = (start[3] / 2.0).exp() * if own_means { (1.0 + (-start[1]).exp()).sqrt() } else { 1.0 };
        let centre = |steps: f64| start[0] + if free_centre { steps * stride } else { 0.0 };
        let loss = |[steps, log_kappa, log_alpha, log_variance]: Point| {
            let (centre, looseness) = (centre(steps), if own_means { (-log_kappa).exp() } else { 0.0 });
            let squares =
                |stats: &Stats| stats.m2 + stats.n / (1.0 + stats.n * looseness) * (stats.mean - centre).powi(2);
            let squares: Vec<f64> = groups.par_iter().with_min_len(4096).map(squares).collect();
            let occam = spreads.sizes.sum(|class| class.groups * (class.n() * looseness).ln_1p()) / 2.0;
            // Coordinates that are not in play are tied to zero.
            let idle = f64::from(!free_centre) * steps * steps + f64::from(!own_means) * log_kappa * log_kappa;
            spreads.loss(&squares, [log_alpha, log_variance]) + occam + idle
        };
        let [steps, log_kappa, log_alpha, log_variance] =
            minimize(loss, [0.0, start[1], start[2], start[3]], LOG_BOUND);
        let settled = steps.abs() < 1.0 && (log_variance - start[3]).abs() < 2.0;
        start = [centre(steps), log_kappa, log_alpha, log_variance];
        if settled {
            break;
        }
    }
    start
}
