//! Numbers for people to read.

/// 1234567 is `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 row`, or `1,234 rows`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Four significant digits, or all before the point.
pub fn short(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size @ 1e-3..1e15 => {
            let text = format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize);
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
        }
        _ => format!("{value:.3e}"),
    }
}

/// A share as a percentage, with at least two significant digits.
pub fn percent(share: f64) -> String {
    let decimals = if share > 0.0 { (1.0 - (100.0 * share).log10().floor()).max(1.0) } else { 0.0 };
    format!("{:.*}%", decimals as usize, 100.0 * share)
}
