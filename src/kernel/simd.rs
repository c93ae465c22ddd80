//! The kernels for eight rows at a time. `shaders/kernels.wgsl` has the same functions, by the same names.

use std::f64::consts::PI;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::plan::{GAP, Hyper, Kind, Plan, RATIO, REMAINDER, Task, ZERO};
use crate::prior::Model;
use crate::special::LN_2PI;
use crate::special::curve::Curve;
use crate::special::lanes::{LANES, Lanes, exp_minus, ln, ln_1p, load, polynomial, splat};
use crate::special::student::{FRACTION_TERMS, HUGE_T, SERIES_OFFSET, SERIES_REACH, SERIES_TERMS};

/// The name of the widest instructions that this CPU offers the kernels.
pub fn instructions() -> String {
    let level = format!("{:?}", Level::new());
    level.split('(').next().unwrap_or_default().to_uppercase().replace("AVX512", "AVX-512").replace('_', ".")
}

pub fn run(plan: &Plan, level: Level, inputs: [&[f64]; 4]) -> Vec<Vec<f64>> {
    let rows = inputs[0].len();
    let mut columns: Vec<Vec<[f64; LANES]>> =
        (0..plan.outputs()).map(|_| Vec::with_capacity(rows.div_ceil(LANES))).collect();
    match plan.task {
        Task::Posterior => dispatch!(level, simd => posterior(simd, plan, inputs, &mut columns)),
        Task::Surprise => dispatch!(level, simd => surprise(simd, plan, inputs, &mut columns)),
    }
    let mut columns: Vec<Vec<f64>> = columns.into_iter().map(Vec::into_flattened).collect();
    columns.iter_mut().for_each(|column| column.truncate(rows));
    columns
}

/// Each piece that a lane needs costs one polynomial. Most need the first few, so a walk beats a search.
#[inline(always)]
fn curve_at<S: Simd>(simd: S, curve: &Curve, u: Lanes<S>) -> Lanes<S> {
    let (mut value, mut pending) = (splat(simd, f64::NAN), !u.is_nan());
    for piece in &curve.0 {
        let here = pending & u.simd_le(piece.end);
        if here.any_true() {
            value = here.select(polynomial(simd, (u - piece.centre) * piece.zoom, &piece.coefficients), value);
            pending ^= here;
            if !pending.any_true() {
                break;
            }
        }
    }
    value
}

/// The two-sided tail and the log density of the standard t, by the method of `special::student`.
#[inline(always)]
fn student<S: Simd>(simd: S, plan: &Plan, t: Lanes<S>, df: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
    let (one, t, a) = (splat(simd, 1.0), t.abs().min(f64::MAX), df * 0.5);
    let (capped, u) = (t.min(HUGE_T), one / df);
    let square = capped * capped * u;
    let mut log_stretch = ln_1p(simd, square);
    if t.simd_gt(HUGE_T).any_true() {
        log_stretch += ln(simd, t.max(HUGE_T) / HUGE_T) * 2.0;
    }
    let x = one / (square + 1.0);
    let (y, ratio) = (square * x, curve_at(simd, &plan.curves[RATIO], u));
    let prefix = exp_minus(simd, ratio - a * log_stretch, 0.0) * (a * y * (1.0 / PI)).sqrt();

    let (central, rise) = ((y * (a + SERIES_OFFSET)).simd_lt(SERIES_REACH), (a + 0.5) * y);
    let mut series = one;
    for k in (0..SERIES_TERMS).rev().map(f64::from) {
        series = series * ((rise + y * k) * (1.0 / (1.5 + k))) + 1.0;
    }
    let mut tail = one - prefix * series * 2.0;
    if central.any_false() {
        let (base, mut rest) = (a * y - x * 0.5 + 1.0, splat(simd, 0.0));
        let mut above = one / (a + (2.0 * f64::from(FRACTION_TERMS) + 1.0));
        for m in (1..=FRACTION_TERMS).rev().map(f64::from) {
            let below = one / (a + (2.0 * m - 1.0));
            let numerator = (a + (m - 1.0)) * (x * below) * ((a + (m - 0.5)) * (x * below)) * (m * (0.5 - m));
            let denominator = x * below * (m * (0.5 - m)) + m + (a + m) * above * (base + (y + 1.0) * m);
            (rest, above) = (numerator / (denominator + rest), below);
        }
        tail = central.select(tail, prefix / (a * above * base + rest));
    }
    (tail, ratio - LN_2PI / 2.0 - (a + 0.5) * log_stretch)
}

#[simd]
fn surprise<S: Simd>(simd: S, plan: &Plan, inputs: [&[f64]; 4], columns: &mut [Vec<[f64; LANES]>]) {
    for start in (0..inputs[0].len()).step_by(LANES) {
        let (value, centre) = (load(simd, inputs[0], start), load(simd, inputs[1], start));
        let (scale, df) = (load(simd, inputs[2], start), load(simd, inputs[3], start));
        let (tail, log_density) = student(simd, plan, (value - centre) / scale, df);
        columns[0].push(tail.to_array());
        columns[1].push((log_density - ln(simd, scale)).to_array());
    }
}

/// Each lane's [`Hyper`], field by field.
#[inline(always)]
fn gather<S: Simd>(simd: S, hypers: &[Hyper], position: Lanes<S>) -> [Lanes<S>; 5] {
    let hypers: &[[f64; 5]] = bytemuck::cast_slice(hypers);
    let mut fields = [splat(simd, 0.0); 5];
    if position.simd_eq(position[0]).all_true() {
        for (field, value) in fields.iter_mut().zip(hypers[position[0] as usize]) {
            *field = splat(simd, value);
        }
    } else {
        for lane in 0..LANES {
            for (field, value) in fields.iter_mut().zip(hypers[position[lane] as usize]) {
                field[lane] = value;
            }
        }
    }
    fields
}

#[simd]
fn posterior<S: Simd>(simd: S, plan: &Plan, inputs: [&[f64]; 4], columns: &mut [Vec<[f64; LANES]>]) {
    let (zero, one, wants_evidence) = (splat(simd, 0.0), splat(simd, 1.0), plan.wants_evidence());
    let (mean_is_known, sd_is_known) = (plan.model == Model::KnownMean, plan.model == Model::KnownVariance);
    for start in (0..inputs[0].len()).step_by(LANES) {
        let (n, sample_mean, m2) =
            (load(simd, inputs[0], start), load(simd, inputs[1], start), load(simd, inputs[2], start));
        let [mu0, kappa0, alpha0, beta0, remainder0] = gather(simd, &plan.hypers, load(simd, inputs[3], start));

        let (kappa, distance, half_n) = (kappa0 + n, sample_mean - mu0, n * 0.5);
        let looseness = if mean_is_known { zero } else { one / kappa };
        let shrinkage = if mean_is_known { one } else { n.simd_gt(0.0).select(kappa0 * looseness, one) };
        let mean = shrinkage.simd_gt(0.5).select(mu0 + n * looseness * distance, sample_mean - shrinkage * distance);
        let gain = (m2 + n * shrinkage * distance * distance) * 0.5;
        let (alpha, beta) = (alpha0 + half_n, beta0 + gain);
        let u = splat(simd, 0.5) / alpha;
        let variance = beta * (u * 2.0);
        let sd = if sd_is_known { beta0 } else { variance.sqrt() };
        let (mean_scale, scale) = (sd * looseness.sqrt(), sd * (looseness + 1.0).sqrt());
        let gap = curve_at(simd, &plan.curves[GAP], u) * u;

        let mut evidence = zero;
        if wants_evidence {
            let fit = if sd_is_known {
                zero - n * ln(simd, sd) - gain / sd / sd
            } else {
                let gammas = (alpha0 - 0.5) * ln_1p(simd, half_n / alpha0) + curve_at(simd, &plan.curves[REMAINDER], u)
                    - remainder0;
                gammas - alpha0 * ln_1p(simd, gain / beta0) - half_n * (ln(simd, variance) + 1.0)
            };
            let occam = if mean_is_known { zero } else { ln_1p(simd, n / kappa0) * 0.5 };
            let jacobian = if plan.transform.is_some() { n * sample_mean } else { zero };
            evidence = (n.simd_gt(0.0) & kappa0.simd_gt(0.0)).select(fit - half_n * LN_2PI - occam - jacobian, zero);
        }

        // The two ends of an interval share a curve.
        let (mut latest_curve, mut latest_t) = (ZERO, zero);
        for (step, column) in plan.steps.iter().zip(columns.iter_mut()) {
            let curve = step.curve as usize;
            if curve != ZERO && curve != latest_curve {
                (latest_curve, latest_t) = (curve, curve_at(simd, &plan.curves[curve], u));
            }
            let t = if curve == ZERO { zero } else { latest_t * step.sign };
            let value = match step.kind {
                Kind::SampleSd => n.simd_gt(1.0).select((m2 / (n - 1.0)).sqrt(), zero),
                Kind::Mean => mean,
                Kind::MeanBound if mean_is_known => mean,
                Kind::MeanBound => mean + t * mean_scale,
                Kind::Sd => sd,
                Kind::Quantile => match plan.transform {
                    Some(transform) => exp_minus(simd, mean + t * scale, transform.offset()),
                    None => mean + t * scale,
                },
                Kind::Evidence => evidence,
                Kind::Elbo => evidence - gap,
                Kind::Kl => gap,
                Kind::Kappa => kappa,
                Kind::Alpha => alpha,
                Kind::Beta => beta,
                Kind::Df => alpha * 2.0,
                Kind::Scale => scale,
                Kind::Shrinkage => shrinkage,
                Kind::ProbAbove => {
                    let tail = if mean_is_known {
                        zero
                    } else {
                        student(simd, plan, (mean - plan.threshold) / mean_scale, alpha * 2.0).0 * 0.5
                    };
                    mean.simd_gt(plan.threshold).select(one - tail, tail)
                }
            };
            column.push(value.to_array());
        }
    }
}
