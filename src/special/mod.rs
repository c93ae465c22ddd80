//! Numerical building blocks that know nothing of groups or files.

pub mod curve;
pub mod gamma;
pub mod lanes;
pub mod minimize;
pub mod student;

pub const LN_2PI: f64 = 1.8378770664093456;

/// The rows of a table of mpmath values under `tests/reference`.
#[cfg(test)]
pub fn reference_rows<const N: usize>(text: &str) -> Vec<[f64; N]> {
    let row = |line: &str| std::array::from_fn(|column| line.split(',').nth(column).unwrap().parse().unwrap());
    text.lines().skip(1).map(row).collect()
}
