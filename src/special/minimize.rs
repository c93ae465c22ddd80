//! Damped Newton minimisation of a smooth function of a few numbers.
//!
//! The last steps follow derivatives, not comparisons of values, so the rounding of the data
//! moves the minimum by no more than about 1e-7.

/// The step of the central differences. Coordinates should vary on a scale of about one.
const PROBE: f64 = 1e-3;
const LONGEST_STEP: f64 = 4.0;

/// A local minimum near `start`, with every coordinate within ±`bound`.
pub fn minimize<const N: usize>(loss: impl Fn([f64; N]) -> f64, start: [f64; N], bound: f64) -> [f64; N] {
    let (mut point, mut value) = (start, loss(start));
    for _ in 0..200 {
        let (mut gradient, mut hessian) = derivatives(&loss, point, value);
        for axis in 0..N {
            if point[axis].abs() >= bound && point[axis] * gradient[axis] < 0.0 {
                // Held at the bound: leave this axis out of the step.
                gradient[axis] = 0.0;
                (0..N).for_each(|other| (hessian[axis][other], hessian[other][axis]) = (0.0, 0.0));
                hessian[axis][axis] = 1.0;
            }
        }
        let steepness = gradient.iter().fold(f64::MIN_POSITIVE, |most, slope| most.max(slope.abs()));
        let dampings = std::iter::once(0.0).chain((-3..12).map(|power| steepness * 4f64.powi(power)));
        let accepted = dampings.filter_map(|damping| newton_step(gradient, hessian, damping)).find_map(|step| {
            let length = step.iter().fold(0.0, |most: f64, part| most.max(part.abs()));
            let shrink = (LONGEST_STEP / length).min(1.0);
            let next = std::array::from_fn(|axis| (point[axis] + step[axis] * shrink).clamp(-bound, bound));
            // A step this short is below what the values can confirm.
            let reached = if length < 1e-5 { value } else { loss(next) };
            (reached <= value).then_some((next, reached))
        });
        let Some((next, reached)) = accepted else { break };
        let settled = value - reached <= 1e-14 * value.abs();
        (point, value) = (next, reached);
        if settled {
            break;
        }
    }
    point
}

fn derivatives<const N: usize>(
    loss: impl Fn([f64; N]) -> f64,
    point: [f64; N],
    value: f64,
) -> ([f64; N], [[f64; N]; N]) {
    let moved = |axes: &[usize], by: f64| {
        loss(std::array::from_fn(|axis| point[axis] + if axes.contains(&axis) { by } else { 0.0 })) - value
    };
    let up: [f64; N] = std::array::from_fn(|axis| moved(&[axis], PROBE));
    let down: [f64; N] = std::array::from_fn(|axis| moved(&[axis], -PROBE));
    let mut hessian = [[0.0; N]; N];
    for row in 0..N {
        hessian[row][row] = (up[row] + down[row]) / (PROBE * PROBE);
        for column in 0..row {
            let both = moved(&[row, column], PROBE) + moved(&[row, column], -PROBE);
            let mixed = (both - up[row] - down[row] - up[column] - down[column]) / (2.0 * PROBE * PROBE);
            (hessian[row][column], hessian[column][row]) = (mixed, mixed);
        }
    }
    (std::array::from_fn(|axis| (up[axis] - down[axis]) / (2.0 * PROBE)), hessian)
}

/// Solves (H + damping·I) step = −gradient by elimination, unless that matrix is not positive definite.
fn newton_step<const N: usize>(gradient: [f64; N], mut matrix: [[f64; N]; N], damping: f64) -> Option<[f64; N]> {
    let mut step = gradient.map(|slope| -slope);
    (0..N).for_each(|axis| matrix[axis][axis] += damping);
    for pivot in 0..N {
        let pivot_row = Some(matrix[pivot]).filter(|row| row[pivot] > 0.0)?;
        for row in (0..N).filter(|&row| row != pivot) {
            let factor = matrix[row][pivot] / pivot_row[pivot];
            matrix[row].iter_mut().zip(pivot_row).for_each(|(cell, above)| *cell -= factor * above);
            step[row] -= factor * step[pivot];
        }
    }
    Some(std::array::from_fn(|axis| step[axis] / matrix[axis][axis])).filter(|step| step.iter().all(|x| x.is_finite()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_inner_and_boundary_minima() {
        let [x, y] = minimize(|[x, y]| (x - 1.0).powi(2) + (y - x * x).powi(2), [-3.0, 2.0], 30.0);
        assert!((x - 1.0).abs() < 1e-4 && (y - 1.0).abs() < 1e-4, "{x} {y}");
        let [x, y] = minimize(|[x, y]| x + (y - 2.0).powi(2), [0.0, 0.0], 30.0);
        assert!(x == -30.0 && (y - 2.0).abs() < 1e-6, "{x} {y}");
    }
}
