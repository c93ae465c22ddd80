//! Holds the SIMD kernel and the shader to the scalar reference and to mpmath.

use rand::prelude::*;

use super::*;
use crate::engine::Resources;
use crate::special::{reference_rows, student};

fn device() -> Option<Arc<Device>> {
    let opened = open_tested(true);
    if let Err(error) = &opened {
        assert!(std::env::var_os("GROUPBAYES_REQUIRE_GPU").is_none(), "{error}");
        // The harness hides what `eprintln!` says of a passing test.
        std::io::Write::write_all(&mut std::io::stderr(), format!("skipped a GPU test: {error}\n").as_bytes()).unwrap();
    }
    opened.ok()
}

/// The outputs of the SIMD kernel, which must be the same bits on any instructions, and of the shader.
fn fast_kernels(plan: &Plan, inputs: &[Vec<f64>; 4], device: &Option<Arc<Device>>) -> Vec<Vec<Vec<f64>>> {
    let best = simd::run(plan, Level::new(), borrowed(inputs));
    assert!(best == simd::run(plan, Level::baseline(), borrowed(inputs)));
    #[cfg(target_arch = "x86_64")]
    assert!(Level::new().as_avx2().is_none_or(|avx2| best == simd::run(plan, Level::Avx2(avx2), borrowed(inputs))));
    let shader = device.iter().map(|device| Gpu::load(device.clone(), plan).unwrap().run(borrowed(inputs)).unwrap());
    [best].into_iter().chain(shader).collect()
}

fn example() -> Plan {
    let prior = Prior::NormalGamma { mu: 3.0, kappa: 2.0, alpha: 1.5, beta: 4.0 };
    Plan::posterior(vec![prior], &[(Kind::Mean, Tail::MEDIAN), (Kind::Quantile, Tail::of(0.9))], None, 0.0)
}

#[test]
fn posteriors_match_the_reference_for_every_model_and_column() {
    let (mut rng, device) = (StdRng::seed_from_u64(4), device());
    for round in 0..18 {
        let prior = |_| {
            let [a, b, c] = [(); 3].map(|()| rng.random_range(-1.0..2.0f64).exp());
            let prior = match round % 3 {
                0 => Prior::NormalGamma {
                    mu: a,
                    kappa: b,
                    alpha: c * if round == 3 { 1e9 } else { 2.0 },
                    beta: a * if round == 3 { 1e9 } else { 1.0 },
                },
                1 => Prior::KnownVariance { mu: -a, tau: b, sd: c },
                _ => Prior::KnownMean { alpha: 2.0 * a, beta: b, mean: c },
            };
            [prior, prior.unpooled()]
        };
        let priors: Vec<Prior> = (0..3).flat_map(prior).collect();
        let transform = [None, None, None, None, Some(Transform::Log), Some(Transform::Log1p)][round / 3];
        let lacking: &[Kind] = [&[][..], &[Kind::Beta], &[Kind::Kappa, Kind::Shrinkage]][round % 3];
        let mut columns: Vec<_> =
            Kind::ALL.iter().filter(|kind| !lacking.contains(kind)).map(|&kind| (kind, Tail::of(0.7))).collect();
        columns.extend([1e-6, 0.3, 0.5].map(|p| (Kind::Quantile, Tail::of(p))));
        let plan = Plan::posterior(priors, &columns, transform, 1.0);
        let mut inputs = plan.probe(1_003);
        for row in 0..1_003 {
            let weight = [1.0, 1.0, 0.37, 1e9][row % 4];
            (inputs[0][row], inputs[2][row]) = (inputs[0][row] * weight, inputs[2][row] * weight);
            inputs[3][row] = f64::from(rng.random_range(0..3) * 2 + i32::from(inputs[0][row] > 0.0 && row % 7 == 0));
        }
        let reference = scalar::run(&plan, borrowed(&inputs));
        for (backend, found) in fast_kernels(&plan, &inputs, &device).iter().enumerate() {
            for (column, &(kind, _)) in columns.iter().enumerate() {
                for row in 0..1_003 {
                    let (expected, found, n) = (reference[column][row], found[column][row], inputs[0][row]);
                    // Rounding a mean moves these by the rows, or by their root.
                    let floor = if matches!(kind, Kind::Evidence | Kind::Elbo) {
                        1.0 + n
                    } else if kind == Kind::ProbAbove {
                        1.0 + n.sqrt()
                    } else {
                        1.0
                    };
                    assert!(
                        (found - expected).abs() < 1e-12 * (floor + expected.abs()),
                        "round {round}, backend {backend}, {kind:?}: {found} for {expected}"
                    );
                }
            }
        }
    }
}

#[test]
fn tails_match_mpmath() {
    let rows: Vec<[f64; 4]> = reference_rows(include_str!("../../tests/reference/t_tail.csv"));
    let column = |cell: fn(&[f64; 4]) -> f64| rows.iter().map(cell).collect();
    let inputs =
        [column(|row| -row[1]), column(|_| 0.0), column(|_| 1.0), column(|row| row[0].min(student::NORMAL_DF))];
    for (backend, found) in fast_kernels(&Plan::surprise(0.1), &inputs, &device()).iter().enumerate() {
        for (row, [df, t, tail, density]) in rows.iter().enumerate() {
            assert!(
                (found[0][row] / tail - 1.0).abs() < 1e-11,
                "backend {backend}: tail {} at {t}, df {df}",
                found[0][row]
            );
            assert!((found[1][row] / density - 1.0).abs() < 1e-12, "backend {backend}: density at {t}, df {df}");
        }
    }
}

#[test]
fn the_gpu_takes_any_number_of_rows() {
    let (Some(device), plan) = (device(), example()) else { return };
    let gpu = Gpu::load(device, &plan).unwrap();
    for rows in
        [1, device::WORKGROUP, gpu.chunk_rows, 2 * gpu.chunk_rows].into_iter().flat_map(|edge| edge - 1..=edge + 1)
    {
        let inputs = plan.probe(rows);
        let found = gpu.run(borrowed(&inputs)).unwrap();
        assert!(found.iter().all(|column| column.len() == rows));
        assert!(disagreement(&scalar::run(&plan, borrowed(&inputs)), &found) < 1e-13, "{rows} rows");
    }
}

#[test]
fn a_lost_device_fails_a_forced_run_and_hands_an_automatic_one_to_the_cpu() {
    for backend in [Backend::Auto, Backend::Gpu] {
        let (Some(device), plan) = (device(), example()) else { return };
        let (inputs, engine) =
            (plan.probe(500), Engine::start(&Resources { backend, ..Default::default() }, false).unwrap());
        let (expected, gpu) = (scalar::run(&plan, borrowed(&inputs)), Gpu::load(device.clone(), &plan).ok());
        let kernel = Kernel { plan, gpu, given_up: false.into(), engine: engine.clone(), used_gpu: Arc::default() };
        assert!(disagreement(&expected, &kernel.run(borrowed(&inputs)).unwrap()) < 1e-13);
        device.device.destroy();
        match kernel.run(borrowed(&inputs)) {
            Ok(found) => assert!(
                backend == Backend::Auto
                    && disagreement(&expected, &found) < 1e-13
                    && engine.notes()[0].contains("CPU")
            ),
            Err(error) => assert!(backend == Backend::Gpu && matches!(error, Error::Device(_))),
        }
    }
}
