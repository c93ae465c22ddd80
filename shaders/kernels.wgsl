// The kernels, one invocation a row. The twin is src/kernel/simd.rs.
// src/kernel/gpu.rs puts the constants that both share, and elementary.wgsl, in front of this file.

struct Step { kind: u32, curve: u32, sign: f64 }
struct Hyper { mu: f64, kappa: f64, alpha: f64, beta: f64, remainder: f64 }
struct Piece { end: f64, centre: f64, zoom: f64, coefficients: array<f64, TERMS> }
struct Settings {
    mean_is_known: u32,
    sd_is_known: u32,
    is_transformed: u32,
    wants_evidence: u32,
    transform_offset: f64,
    threshold: f64,
}

@group(0) @binding(0) var<storage, read> settings: Settings;
@group(0) @binding(1) var<storage, read> steps: array<Step>;
@group(0) @binding(2) var<storage, read> hypers: array<Hyper>;
@group(0) @binding(3) var<storage, read> pieces: array<Piece>;
// Curve c has the pieces from curve_starts[c] up to curve_starts[c + 1].
@group(0) @binding(4) var<storage, read> curve_starts: array<u32>;
// The number of rows, then four columns of that length.
@group(0) @binding(5) var<storage, read> inputs: array<f64>;
@group(0) @binding(6) var<storage, read_write> outputs: array<f64>;

fn rows() -> u32 {
    return u32(inputs[0]);
}

fn input(column: u32, row: u32) -> f64 {
    return inputs[1u + column * rows() + row];
}

fn curve_at(curve: u32, u: f64) -> f64 {
    var low = curve_starts[curve];
    var high = curve_starts[curve + 1u] - 1u;
    while low < high {
        let middle = (low + high) / 2u;
        if pieces[middle].end < u { low = middle + 1u; } else { high = middle; }
    }
    let x = (u - pieces[low].centre) * pieces[low].zoom;
    var value = 0.0lf;
    for (var power = TERMS; power > 0u; power--) {
        value = value * x + pieces[low].coefficients[power - 1u];
    }
    return value;
}

// The two-sided tail and the log density of the standard t.
fn student(signed_t: f64, df: f64) -> vec2<f64> {
    let t = min(abs(signed_t), LARGEST);
    let a = 0.5lf * df;
    let capped = min(t, HUGE_T);
    let u = 1.0lf / df;
    let square = capped * capped * u;
    var log_stretch = ln_1p(square);
    if t > HUGE_T {
        log_stretch += 2.0lf * ln(t / HUGE_T);
    }
    let x = 1.0lf / (1.0lf + square);
    let y = square * x;
    let ratio = curve_at(RATIO, u);
    let prefix = exp_minus(ratio - a * log_stretch, 0.0lf) * sqrt(a * y / PI);
    let log_density = ratio - 0.5lf * LN_2PI - (a + 0.5lf) * log_stretch;

    if y * (a + SERIES_OFFSET) < SERIES_REACH {
        var series = 1.0lf;
        for (var term = SERIES_TERMS; term > 0u; term--) {
            let k = f64(term - 1u);
            series = 1.0lf + series * ((a + 0.5lf + k) * y / (1.5lf + k));
        }
        return vec2(1.0lf - 2.0lf * prefix * series, log_density);
    }
    let base = a * y - 0.5lf * x + 1.0lf;
    var rest = 0.0lf;
    var above = 1.0lf / (a + f64(2u * FRACTION_TERMS + 1u));
    for (var term = FRACTION_TERMS; term > 0u; term--) {
        let m = f64(term);
        let below = 1.0lf / (a + (2.0lf * m - 1.0lf));
        let numerator = ((a + (m - 1.0lf)) * (x * below)) * ((a + (m - 0.5lf)) * (x * below)) * (m * (0.5lf - m));
        let denominator = x * below * (m * (0.5lf - m)) + m + (a + m) * above * (base + (y + 1.0lf) * m);
        rest = numerator / (denominator + rest);
        above = below;
    }
    return vec2(prefix / (a * above * base + rest), log_density);
}

@compute @workgroup_size(WORKGROUP)
fn surprise(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = id.x;
    if row >= rows() { return; }
    let scale = input(2u, row);
    let found = student((input(0u, row) - input(1u, row)) / scale, input(3u, row));
    outputs[row] = found.x;
    outputs[rows() + row] = found.y - ln(scale);
}

@compute @workgroup_size(WORKGROUP)
fn posterior(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = id.x;
    if row >= rows() { return; }
    let mean_is_known = settings.mean_is_known != 0u;
    let sd_is_known = settings.sd_is_known != 0u;
    let n = input(0u, row);
    let sample_mean = input(1u, row);
    let m2 = input(2u, row);
    let prior = hypers[u32(input(3u, row))];

    let kappa = prior.kappa + n;
    let distance = sample_mean - prior.mu;
    let half_n = 0.5lf * n;
    let looseness = select(1.0lf / kappa, 0.0lf, mean_is_known);
    let shrinkage = select(prior.kappa * looseness, 1.0lf, mean_is_known || n == 0.0lf);
    let mean = select(sample_mean - shrinkage * distance, prior.mu + n * looseness * distance, shrinkage > 0.5lf);
    let gain = 0.5lf * (m2 + n * shrinkage * distance * distance);
    let alpha = prior.alpha + half_n;
    let beta = prior.beta + gain;
    let u = 0.5lf / alpha;
    let variance = beta / alpha;
    let sd = select(sqrt(variance), prior.beta, sd_is_known);
    let mean_scale = sd * sqrt(looseness);
    let scale = sd * sqrt(1.0lf + looseness);
    let gap = curve_at(GAP, u) * u;

    var evidence = 0.0lf;
    if settings.wants_evidence != 0u && n > 0.0lf && prior.kappa > 0.0lf {
        if sd_is_known {
            evidence = -n * ln(sd) - gain / sd / sd;
        } else {
            let gammas = (prior.alpha - 0.5lf) * ln_1p(half_n / prior.alpha) + curve_at(REMAINDER, u) - prior.remainder;
            evidence = gammas - prior.alpha * ln_1p(gain / prior.beta) - half_n * (ln(variance) + 1.0lf);
        }
        let occam = select(0.5lf * ln_1p(n / prior.kappa), 0.0lf, mean_is_known);
        let jacobian = select(0.0lf, n * sample_mean, settings.is_transformed != 0u);
        evidence -= half_n * LN_2PI + occam + jacobian;
    }

    for (var column = 0u; column < arrayLength(&steps); column++) {
        let step = steps[column];
        var t = 0.0lf;
        if step.curve != ZERO {
            t = step.sign * curve_at(step.curve, u);
        }
        var value = mean;
        switch step.kind {
            case KindSampleSd { value = select(0.0lf, sqrt(m2 / (n - 1.0lf)), n > 1.0lf); }
            case KindMeanBound { value = select(mean + t * mean_scale, mean, mean_is_known); }
            case KindSd { value = sd; }
            case KindQuantile {
                value = mean + t * scale;
                if settings.is_transformed != 0u {
                    value = exp_minus(value, settings.transform_offset);
                }
            }
            case KindEvidence { value = evidence; }
            case KindElbo { value = evidence - gap; }
            case KindKl { value = gap; }
            case KindKappa { value = kappa; }
            case KindAlpha { value = alpha; }
            case KindBeta { value = beta; }
            case KindDf { value = 2.0lf * alpha; }
            case KindScale { value = scale; }
            case KindShrinkage { value = shrinkage; }
            case KindProbAbove {
                var tail = 0.0lf;
                if !mean_is_known {
                    tail = 0.5lf * student((mean - settings.threshold) / mean_scale, 2.0lf * alpha).x;
                }
                value = select(tail, 1.0lf - tail, mean > settings.threshold);
            }
            case KindMean, default {}
        }
        outputs[column * rows() + row] = value;
    }
}
