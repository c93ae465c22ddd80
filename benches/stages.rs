//! Each stage of a run by itself, through the public interface: `cargo bench`.

use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use groupbayes::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use groupbayes::{FitOptions, Output, Prior, ScoreOptions, Stats, fit, fit_to, score};
use parquet::arrow::ArrowWriter;
use rand::prelude::*;
use rand_distr::StandardNormal;

const ROWS: u64 = 4_000_000;
const GROUPS: u64 = 200_000;

fn table(keys: ArrayRef, values: &[f64]) -> RecordBatch {
    RecordBatch::try_from_iter([("group", keys), ("value", Arc::new(Float64Array::from(values.to_vec())))]).unwrap()
}

fn stages(criterion: &mut Criterion) {
    let mut rng = StdRng::seed_from_u64(1);
    let ids: Vec<u64> = (0..ROWS).map(|_| rng.random_range(0..GROUPS)).collect();
    let values: Vec<f64> = ids.iter().map(|id| (id % 7) as f64 + rng.sample::<f64, _>(StandardNormal)).collect();
    let integers = table(Arc::new(Int64Array::from_iter_values(ids.iter().map(|id| (id << 24) as i64))), &values);
    let strings = table(Arc::new(StringArray::from_iter_values(ids.iter().map(|id| format!("sku-{id:09}")))), &values);
    let folder = tempfile::tempdir().unwrap();
    let (input, output) =
        (folder.path().join("rows.parquet"), || Output::file(folder.path().join("out.parquet")).unwrap());
    let mut writer = ArrowWriter::try_new(std::fs::File::create(&input).unwrap(), integers.schema(), None).unwrap();
    writer.write(&integers).and_then(|()| writer.close()).unwrap();
    let learned = FitOptions::default();
    let given = FitOptions {
        prior: Prior::NormalGamma { mu: 3.0, kappa: 1.0, alpha: 2.0, beta: 2.0 }.into(),
        ..learned.clone()
    };
    let fitted = fit(&input, &learned).unwrap();
    let estimates = fitted.estimates().unwrap();

    let mut rows = criterion.benchmark_group("rows");
    rows.throughput(Throughput::Elements(ROWS)).sample_size(20);
    rows.bench_function("reduce integers", |bench| bench.iter(|| fit(integers.clone(), &given).unwrap()));
    rows.bench_function("reduce strings", |bench| bench.iter(|| fit(strings.clone(), &given).unwrap()));
    rows.bench_function("read and reduce", |bench| bench.iter(|| fit(&input, &given).unwrap()));
    rows.bench_function("whole fit", |bench| bench.iter(|| fit_to(&input, &learned, output()).unwrap()));
    rows.bench_function("score", |bench| {
        bench.iter(|| score(&input, &estimates, &ScoreOptions::default(), output()).unwrap())
    });
    rows.finish();

    let stats: Vec<(u64, Stats)> =
        values.chunks((ROWS / GROUPS) as usize).map(|group| (rng.random(), Stats::of(group))).collect();
    let mut groups = criterion.benchmark_group("groups");
    groups.throughput(Throughput::Elements(GROUPS)).sample_size(20);
    groups.bench_function("prior", |bench| bench.iter(|| learned.recipe().unwrap().learn(&stats).unwrap()));
    groups.bench_function("kernel", |bench| bench.iter(|| fitted.batches().unwrap()));
    groups.bench_function("kernel and write", |bench| bench.iter(|| fitted.write(output()).unwrap()));
    groups.finish();
}

criterion_group!(benches, stages);
criterion_main!(benches);
