//! The CPU and the GPU give the same numbers.

use crate::reference::*;
use crate::support::*;

/// The backends that this machine can run.
fn backends() -> &'static [&'static str] {
    if Dir::new().ok("devices").stdout.lines().any(|line| line.starts_with("gpu")) {
        return &["cpu", "gpu"];
    }
    assert!(!std::env::var("GROUPBAYES_REQUIRE_GPU").is_ok_and(|required| required == "1"), "no GPU with f64");
    eprintln!("GPU checks skipped: no adapter with f64");
    &["cpu"]
}

#[test]
fn backends_agree_on_fits_and_scores() {
    let rows = [&sample(1000, 6)[..3000], &[(-1, 1e15), (-1, 0.0), (-2, f64::NAN)]].concat();
    let dir = Dir::with(&rows);
    dir.pairs("new.parquet", ints(0..1100), floats((0..1100).map(|i| 40.0 + f64::from(i) / 50.0)));
    let backends = backends();
    for model in MODELS {
        let args = format!("in.parquet --model {} --columns all --quantiles 0.000001,0.3,0.999", model.name());
        let args = if model == Model::KnownMean { args } else { args + " --threshold 50.5" };
        let (fit, scores) = (dir.fit(&args), dir.score("new.parquet"));
        for &backend in backends {
            dir.fit(&format!("{args} --backend {backend}")).assert_matches(&fit, ACCURACY);
            assert_eq!(dir.summary()["backend"], backend);
            dir.score(&format!("new.parquet --backend {backend}")).assert_matches(&scores, ACCURACY);
        }
    }
}

#[test]
fn extreme_magnitudes_keep_their_digits() {
    for backend in backends() {
        for unit in [1e-150, 1e150] {
            let dir = Dir::with(&numbered(&[&[unit, 2.0 * unit, 3.0 * unit]]));
            let prior = format!("mu=0,kappa=1,alpha=1,beta={:e}", unit * unit);
            let fit = dir.fit(&format!("in.parquet --prior {prior} --quantiles 0.975 --backend {backend}"));
            for (name, expected) in [("sample_sd", 1.0), ("mean", 1.5), ("p97_5", 4.90056013092)] {
                assert_relative(fit.numbers(name)[0], expected * unit, ACCURACY);
            }
        }
    }
}

#[test]
fn without_an_adapter_auto_uses_the_cpu_and_gpu_fails() {
    let dir = Dir::with(&sample(5, 5));
    let hidden = |args| dir.command_after("export VK_ICD_FILENAMES=/nonexistent VK_DRIVER_FILES=/nonexistent", args);
    let devices = Run::of(&mut hidden("devices")).exits(0).stdout;
    assert!(devices.contains("cpu") && !devices.lines().any(|line| line.starts_with("gpu")), "{devices}");
    Run::of(&mut hidden("fit in.parquet --backend auto")).exits(0).says(&["cpu"]);
    dir.command_fails(1, &mut hidden("fit in.parquet --backend gpu -o out.parquet"), &["gpu"]);
}
