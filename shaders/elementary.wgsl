// Logarithms and exponentials in f64, which WGSL lacks. The twin is src/special/lanes.rs.

const LN_2 = 0.6931471805599453lf;
const LN_2_HIGH = 0.6931471803691238lf;
const LN_2_LOW = 1.9082149292705877e-10lf;
const SQRT_HALF = 0.7071067811865476lf;
const SQRT_HALF_BITS = 0x3fe6a09e667f3bcdlu;
const ONE_BITS = 0x3ff0000000000000lu;
const LARGEST = 1.7976931348623157e308lf;
const SMALLEST_NORMAL = 2.2250738585072014e-308lf;
const TWO_52 = 4503599627370496.0lf;

// ln((1 + f) 2^k) = 2 artanh(f / (2 + f)) + k ln 2.
fn ln_split(f: f64, k: f64) -> f64 {
    let s = f / (f + 2.0lf);
    let z = s * s;
    let high = 2.0lf / 11.0lf + z * (2.0lf / 13.0lf + z * (2.0lf / 15.0lf + z * (2.0lf / 17.0lf + z * (2.0lf / 19.0lf))));
    let series = 2.0lf + z * (2.0lf / 3.0lf + z * (2.0lf / 5.0lf + z * (2.0lf / 7.0lf + z * (2.0lf / 9.0lf + z * high))));
    return s * series + k * LN_2;
}

fn ln(x: f64) -> f64 {
    let subnormal = x < SMALLEST_NORMAL;
    let bits = bitcast<u64>(select(x, x * TWO_52, subnormal)) + (ONE_BITS - SQRT_HALF_BITS);
    let mantissa = bitcast<f64>((bits & 0xffffffffffffflu) + SQRT_HALF_BITS);
    let value = ln_split(mantissa - 1.0lf, f64(i32(bits >> 52u) - select(1023, 1075, subnormal)));
    // An overflow must not turn into a plausible number.
    return select(value, x, x > LARGEST);
}

fn ln_1p(x: f64) -> f64 {
    if x > SQRT_HALF - 1.0lf && x < 2.0lf * SQRT_HALF - 1.0lf {
        return ln_split(x, 0.0lf);
    }
    return ln(1.0lf + x);
}

fn power_of_two(k: i32) -> f64 {
    return bitcast<f64>(u64(k + 1023) << 52u);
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
    return (fraction + 1.0lf) * power_of_two(half) * power_of_two(i32(k) - half) - minus;
}
