//! Threads and limits change how long a run takes, never its answer.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use parquet::file::properties::WriterProperties;
use rand::prelude::*;

use crate::reference::*;
use crate::support::*;

fn random_keys(count: usize, groups: i64) -> Vec<i64> {
    let mut rng = seeded(5);
    (0..count).map(|_| rng.random_range(0..groups)).collect()
}

fn mixed_strings(keys: &[i64]) -> ArrayRef {
    texts(keys.iter().map(|key| format!("{}{key}", "x".repeat(*key as usize % 37))))
}

/// Writes random values under `keys`, whose columns together correspond one to one with `ids`.
fn write_keyed(dir: &Dir, ids: &[i64], keys: Vec<(&str, ArrayRef)>, row_group: usize) -> RecordBatch {
    let mut rng = seeded(6);
    let values = floats(ids.iter().map(|id| (id % 7) as f64 + rng.random_range(0.0..10.0)));
    let rows = batch(keys.into_iter().chain([("value", values)]));
    dir.parquet_with("in.parquet", &rows, WriterProperties::builder().set_max_row_group_row_count(Some(row_group)));
    rows
}

fn assert_right_and_repeatable(ids: &[i64], keys: Vec<(&str, ArrayRef)>, row_group: usize) {
    let dir = Dir::new();
    let names: Vec<_> = keys.iter().map(|key| key.0).collect();
    let input = Table { rows: write_keyed(&dir, ids, keys, row_group), footer: Default::default() };
    let outputs = [1, 2, 7].map(|threads| {
        dir.ok(&format!("fit in.parquet --by {} --threads {threads} --backend cpu -o out.parquet", names.join(",")));
        dir.read("out.parquet")
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2], "the bytes depend on the thread count");

    let labels = |table: &Table| {
        let columns = names.iter().map(|name| table.texts(name));
        columns.reduce(|left, right| left.iter().zip(right).map(|(a, b)| format!("{a}/{b}")).collect()).unwrap()
    };
    let mut groups = HashMap::<String, Vec<f64>>::new();
    for (label, value) in labels(&input).into_iter().zip(input.numbers("value")) {
        groups.entry(label).or_default().push(value);
    }
    let fit = Table::read(&dir.path("out.parquet"));
    let expected: Vec<_> = labels(&fit).iter().map(|label| moments(&groups.remove(label).unwrap())).collect();
    assert!(groups.is_empty(), "{} groups are missing", groups.len());
    let column = |cell: fn(&(f64, f64, f64)) -> f64| expected.iter().map(cell).collect::<Vec<_>>();
    fit.assert_column("n", &column(|group| group.0), 0.0);
    fit.assert_column("sample_mean", &column(|group| group.1), ACCURACY);
    fit.assert_column("sample_sd", &column(|group| (group.2 / (group.0 - 1.0)).sqrt()), ACCURACY);
}

#[test]
fn threads_do_not_change_integer_keys() {
    let many = random_keys(400_000, 150_000);
    let sparse = many.iter().map(|key| key.wrapping_mul(0x2545_f491_4f6c_dd1d)).collect();
    let hot = many.iter().map(|&key| if key % 10 == 0 { key } else { 1 }).collect();
    let sorted = (0..400_000).map(|row| row / 23).collect();
    for ids in [random_keys(400_000, 5), many, sparse, hot, sorted] {
        assert_right_and_repeatable(&ids, vec![("group", ints(ids.clone()))], 70_000);
    }
}

#[test]
fn threads_do_not_change_text_or_several_keys() {
    for groups in [40, 100_000] {
        let ids = random_keys(300_000, groups);
        let (high, low): (Vec<_>, Vec<_>) = ids.iter().map(|id| (id / 13, id % 13)).unzip();
        assert_right_and_repeatable(&ids, vec![("group", mixed_strings(&ids))], 70_000);
        assert_right_and_repeatable(&ids, vec![("a", ints(high.clone())), ("b", ints(low.clone()))], 70_000);
        assert_right_and_repeatable(&ids, vec![("a", mixed_strings(&high)), ("b", ints(low))], 70_000);
    }
}

#[test]
fn threads_do_not_change_keys_that_drift_as_in_a_log() {
    let drifting =
        |rows_per_key: i64| (0..).zip(random_keys(400_000, 900)).map(move |(row, near)| row / rows_per_key + near);
    for (rows_per_key, step) in [(20, 1), (20, -7), (5, 1 << 40)] {
        let ids: Vec<i64> = drifting(rows_per_key).map(|id| id * step).collect();
        assert_right_and_repeatable(&ids, vec![("group", ints(ids.clone()))], 300_000);
    }
    let ids: Vec<i64> = drifting(20).collect();
    let with_nulls = |part: fn(i64) -> i64| -> ArrayRef {
        Arc::new(ids.iter().map(|&id| Some(part(id)).filter(|&part| part != 3)).collect::<Int64Array>())
    };
    assert_right_and_repeatable(&ids, vec![("a", with_nulls(|id| id / 100)), ("b", with_nulls(|id| id % 100))], 70_000);
}

#[test]
fn threads_do_not_change_groups_that_report_in_turn() {
    // Rounds that fit a chunk many times, once, and not at all.
    for (groups, row_group) in [(20_000, 400_000), (20_000, 21_000), (60_000, 250_000), (300_000, 400_000)] {
        let ids: Vec<i64> = (0..400_000).map(|row| row % groups).collect();
        let (high, low): (Vec<_>, Vec<_>) = ids.iter().map(|id| (id / 150, id % 150)).unzip();
        assert_right_and_repeatable(&ids, vec![("group", ints(ids.clone()))], row_group);
        assert_right_and_repeatable(&ids, vec![("a", mixed_strings(&high)), ("b", ints(low))], row_group);
    }
}

#[test]
fn each_row_group_may_code_the_same_keys_differently() {
    // Later row groups bring new entries and lose old ones.
    let ids: Vec<i64> = (0..).zip(random_keys(300_000, 6_000)).map(|(row, id)| id + row / 40_000 * 300).collect();
    let sometimes_null = |id: &i64| (id % 100 != 7).then_some((id % 100) as f64 / 8.0);
    let (high, low) = (ids.iter().map(|id| id / 100).collect::<Vec<_>>(), floats(ids.iter().map(sometimes_null)));
    for row_group in [1_000, 9_000, 150_000] {
        assert_right_and_repeatable(&ids, vec![("a", mixed_strings(&high)), ("b", low.clone())], row_group);
    }
}

#[test]
fn long_keys_may_come_in_short_runs() {
    let ids: Vec<i64> = random_keys(100_000, 80_000).into_iter().flat_map(|id| vec![id; 1 + id as usize % 5]).collect();
    assert_right_and_repeatable(&ids, vec![("group", mixed_strings(&ids))], 300_000);
}

#[test]
fn keys_may_depend_on_each_other() {
    let drifting = (0..).zip(random_keys(200_000, 900)).map(|(row, near)| row / 2 + near).collect();
    let in_turn = (0..200_000).map(|row| row % 20_000).collect();
    let in_runs = random_keys(10_000, 3_000).into_iter().flat_map(|id| [id; 20]).collect();
    for ids in [random_keys(200_000, 3_000), random_keys(200_000, 30_000), drifting, in_runs, in_turn] {
        let part = |modulus: i64| ids.iter().map(|id| id % modulus).collect::<Vec<_>>();
        let wide = |step: i64| -> ArrayRef {
            Arc::new(ids.iter().map(|id| (id % 11 != 0).then_some((id - 999) * step)).collect::<Int64Array>())
        };
        let places =
            vec![("a", mixed_strings(&part(40))), ("b", mixed_strings(&part(2_000))), ("c", ints(ids.clone()))];
        assert_right_and_repeatable(&ids, places, 70_000);
        // Their cells need more than 32 bits, and then more than 64.
        for step in [1 << 30, 1 << 45] {
            assert_right_and_repeatable(&ids, vec![("a", wide(step)), ("b", mixed_strings(&part(2_000)))], 200_000);
        }
    }
}

#[test]
fn long_keys_may_come_again_in_many_small_row_groups() {
    // Few enough to stay in a cache, drifting through it, and too many for it.
    for (near, rows_per_key) in [(300, i64::MAX), (300, 6), (40_000, i64::MAX)] {
        let ids: Vec<i64> = (0..).zip(random_keys(60_000, near)).map(|(row, id)| id + row / rows_per_key).collect();
        let ids: Vec<i64> = ids.chunks(500).flat_map(|some| some.repeat(4)).collect();
        assert_right_and_repeatable(&ids, vec![("group", mixed_strings(&ids))], 2_000);
    }
}

#[test]
fn numeric_keys_stay_apart_whether_small_large_or_null() {
    let (least, most) = (i64::from(i32::MIN), i64::from(i32::MAX));
    let edges = [0, -1, least, most, least - 1, most + 1, 1 << 32, i64::MIN].map(Some);
    let ids = random_keys(40_000, 9 * 9 * 9);
    for choices in [&edges[..4], &edges[4..7], &edges, &[&edges[..], &[None]].concat()] {
        let column = |unit: i64| -> ArrayRef {
            Arc::new(ids.iter().map(|id| choices[(id / unit) as usize % 9 % choices.len()]).collect::<Int64Array>())
        };
        assert_right_and_repeatable(&ids, vec![("a", column(1)), ("b", column(9))], 50);
        assert_right_and_repeatable(&ids, vec![("a", column(1)), ("b", column(9)), ("c", column(81))], 50);
    }
}

#[test]
fn threads_do_not_change_row_groups_of_one_page_each() {
    let (dir, rows) = (Dir::new(), 1_100_000);
    let input = batch([
        ("group", ints((0..3 * rows).map(|row| row / 1000))),
        ("value", floats((0..3 * rows).map(|row| (row % 2) as f64))),
    ]);
    let layout = WriterProperties::builder().set_max_row_group_row_count(Some(rows as usize));
    dir.parquet_with(
        "in.parquet",
        &input,
        layout.set_data_page_row_count_limit(usize::MAX).set_data_page_size_limit(1 << 30),
    );
    let outputs = [1, 2, 7].map(|threads| {
        let fit = dir.fit_given(&format!("in.parquet --threads {threads} --backend cpu"));
        fit.assert_column("n", &[1000.0; 3300], 0.0);
        fit.assert_column("sample_mean", &[0.5; 3300], ACCURACY);
        dir.read("out.parquet")
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
}

#[test]
fn groups_without_usable_values_are_kept_however_rows_are_combined() {
    let sorted = (0..200_000).map(|row| row / 40).collect();
    for ids in [random_keys(200_000, 50), random_keys(200_000, 5000), sorted] {
        for (step, dictionary) in [(1, true), (1, false), (1 << 40, false)] {
            let (dir, values) = (Dir::new(), floats(ids.iter().map(|id| (id % 5 != 0).then_some(0.0))));
            let rows = batch([("group", ints(ids.iter().map(|id| id * step))), ("value", values)]);
            dir.parquet_with("in.parquet", &rows, WriterProperties::builder().set_dictionary_enabled(dictionary));
            let mut expected = vec![0.0; *ids.iter().max().unwrap() as usize + 1];
            ids.iter().filter(|&id| id % 5 != 0).for_each(|&id| expected[id as usize] += 1.0);
            dir.fit_given("in.parquet").assert_column("n", &expected, 0.0);
        }
    }
    let (dir, ids) = (Dir::new(), (0..100_000).map(|row| row % 50));
    let values = floats(ids.clone().map(|id| (id % 5 != 0).then_some(0.0)));
    let rows = batch([("group", texts(ids.map(|id| format!("{id:040}")))), ("value", values)]);
    dir.parquet_with("in.parquet", &rows, WriterProperties::builder().set_max_row_group_row_count(Some(1_000)));
    dir.fit_given("in.parquet").assert_column("n", &[0.0, 2_000.0, 2_000.0, 2_000.0, 2_000.0].repeat(10), 0.0);
}

#[test]
fn a_large_output_is_the_same_from_many_threads_and_over_an_old_file() {
    let (dir, ids) = (Dir::new(), (0..900_000).collect::<Vec<_>>());
    write_keyed(&dir, &ids, vec![("group", ints(ids.clone()))], 100_000);
    let outputs = [(1, "one"), (16, "many"), (16, "many")].map(|(threads, name)| {
        dir.ok(&format!("fit in.parquet {PRIOR} --threads {threads} --backend cpu -o {name}.parquet"));
        dir.read(&format!("{name}.parquet"))
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
    assert_eq!(Table::read(&dir.path("many.parquet")).numbers("n"), vec![1.0; ids.len()]);
}

#[test]
fn scores_are_the_same_when_the_fit_outgrows_memory() {
    let (dir, ids) = (Dir::new(), random_keys(900_000, 1_500_000));
    write_keyed(&dir, &ids[..800_000], vec![("group", mixed_strings(&ids[..800_000]))], 100_000);
    dir.ok("fit in.parquet -o out.parquet");
    write_keyed(&dir, &ids[600_000..], vec![("group", mixed_strings(&ids[600_000..]))], 300_000);
    dir.ok("score in.parquet --fit out.parquet -o free.parquet");
    let limited = "score - --fit out.parquet --memory-limit 50MB -o limited.parquet";
    Run::of(&mut dir.command_after("exec < in.parquet", limited)).exits(0).says(&["several times"]);
    assert!(dir.read("free.parquet") == dir.read("limited.parquet"));
}

#[test]
fn threads_do_not_change_one_giant_row_group() {
    let ids = random_keys(3_000_000, 20_000);
    assert_right_and_repeatable(&ids, vec![("group", ints(ids.clone()))], ids.len());
}

#[test]
fn a_memory_limit_gives_the_same_numbers() {
    let ids = random_keys(600_000, 300_000);
    for (keys, prior, tolerance) in [(ints(ids.clone()), "", LEARNED_ACCURACY), (mixed_strings(&ids), PRIOR, ACCURACY)]
    {
        let dir = Dir::new();
        write_keyed(&dir, &ids, vec![("group", keys)], 100_000);
        let expected = dir.fit(&format!("in.parquet {prior}"));
        let limited = format!("in.parquet {prior} --memory-limit 4MB");
        dir.fit(&limited).assert_matches(&expected, tolerance);
        dir.output(&format!("fit {limited}"), "out.parquet").sorted().assert_matches(&expected, tolerance);
        assert_eq!(dir.snapshot().len(), 3, "only the input, the result and the summary remain");
    }
}

#[test]
fn ten_thousand_files_need_few_descriptors() {
    let dir = Dir::with(&[(0, 1.0), (0, 3.0)]);
    let bytes = dir.read("in.parquet");
    (0..10_000).for_each(|index| dir.write(&format!("lake/{}/{index}.parquet", index % 10), &bytes));
    Run::of(&mut dir.command_after("ulimit -n 256", "fit lake -o out.parquet")).exits(0);
    assert_eq!(Table::read(&dir.path("out.parquet")).numbers("n"), [20_000.0]);
}
