// Logarithms and exponentials in f64, which WGSL lacks. The twin is src/special/lanes.rs.

const LN_2 = 0.6931471805599453lf;
const LN_2_HIGH = 0.6931471803691238lf;
const LN_2_LOW = 1.9082149292705877e-10lf;
const SQRT_HALF = 0.7071067811865476lf;
const LARGEST = 1.7976931348623157e308lf;

// ln((1 + f) 2^k) = 2 artanh(f / (2 + f)) + k ln 2.
fn ln_split(f: f64, k: f64) -> f64 {
    let s = f / (f + 2.0lf);
    let z = s * s;
    let high = 2.0lf / 11.0lf + z * (2.0lf / 13.0lf + z * (2.0lf / 15.0lf + z * (2.0lf / 17.0lf + z * (2.0lf / 19.0lf))));
    let series = 2.0lf + z * (2.0lf / 3.0lf + z * (2.0lf / 5.0lf + z * (2.0lf / 7.0lf + z * (2.0lf / 9.0lf + z * high))));
    return s * series + k * LN_2;
}

fn ln(x: f64) -> f64 {
    let parts = frexp(x);
    let low = parts.fract < SQRT_HALF;
    let value = ln_split(select(parts.fract, 2.0lf * parts.fract, low) - 1.0lf, f64(parts.exp - i32(low)));
    // An overflow must not turn into a plausible number.
    return select(value, x, x > LARGEST);
}

fn ln_1p(x: f64) -> f64 {
    if x > SQRT_HALF - 1.0lf && x < 2.0lf * SQRT_HALF - 1.0lf {
        return ln_split(x, 0.0lf);
    }
    return ln(1.0lf + x);
}

// e^x - minus, where minus is 0 or 1.
fn exp_minus(unclamped: f64, minus: f64) -> f64 {
    let x = clamp(unclamped, -750.0lf, 710.0lf);
    let k = floor(x / LN_2 + 0.5lf);
    let r = x - k * LN_2_HIGH - k * LN_2_LOW;
    var fraction = 0.0lf;
    for (var term = 13; term > 0; term--) {
        fraction = (1.0lf + fraction) * r * (1.0lf / f64(term));
    }
    if k == 0.0lf {
        return fraction + (1.0lf - minus);
    }
    // Scaling in two steps reaches subnormal results and overflow.
    let half = i32(k) / 2;
    return ldexp(fraction + 1.0lf, half) * ldexp(1.0lf, i32(k) - half) - minus;
}
