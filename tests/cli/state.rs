//! Incremental state: every row is counted exactly once.

use std::fs;
use std::thread::sleep;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;

use crate::failures::damaged;
use crate::reference::*;
use crate::support::*;

const STATE: &str = "--state state.parquet";

/// Adds `inputs` to the state and returns the count over all groups.
#[track_caller]
fn add(dir: &Dir, inputs: &str) -> f64 {
    dir.fit_given(&format!("{inputs} {STATE}")).numbers("n").iter().sum()
}

/// A state that has counted two files of two rows.
fn started() -> Dir {
    let dir = Dir::new();
    dir.rows("lake/day=1/a.parquet", &[(0, 1.0), (1, 2.0)]);
    dir.rows("lake/day=2/b.parquet", &[(0, 3.0), (1, 5.0)]);
    assert_eq!(add(&dir, "lake"), 4.0);
    dir
}

#[test]
fn any_split_gives_the_one_shot_result() {
    for seed in 0..10 {
        let (mut rng, mut rows) = (seeded(seed), [&sample(60, 5)[..], &[(60, f64::NAN)]].concat());
        let dir = Dir::with(&rows);
        rows.shuffle(&mut rng);
        let (mut rest, mut states) = (&rows[..], Vec::new());
        while !rest.is_empty() {
            let (part, index) = (rest.split_off(..rng.random_range(1..150).min(rest.len())).unwrap(), states.len());
            dir.rows(&format!("{index}.parquet"), part);
            add(&dir, &format!("{index}.parquet"));
            states.push(format!("state-{index}.parquet"));
            dir.fit_given(&format!("{index}.parquet --state {}", states[index]));
        }
        states.shuffle(&mut rng);
        dir.ok(&format!("merge {} -o merged.parquet", states.join(" ")));
        let (given, learned) = (dir.fit_given("in.parquet"), dir.fit("in.parquet"));
        for source in [STATE, "--state merged.parquet", "0.parquet --state merged.parquet"] {
            dir.fit_given(source).assert_matches(&given, ACCURACY);
            dir.fit(source).assert_matches(&learned, LEARNED_ACCURACY);
        }
    }
}

#[test]
fn a_repeat_changes_nothing_and_rebuilds_a_lost_output() {
    let dir = started();
    assert_eq!(dir.summary()["files_added"], 2);
    let (state, result) = (dir.read("state.parquet"), Table::read(&dir.path("out.parquet")));
    dir.remove("out.parquet");
    dir.fit_given(&format!("lake {STATE}")).assert_matches(&result, ACCURACY);
    assert_eq!(dir.summary()["files_added"], 0);
    assert!(dir.read("state.parquet") == state);
}

#[test]
fn moved_or_touched_files_are_not_recounted_and_copies_need_confirming() {
    let dir = started();
    fs::rename(dir.path("lake"), dir.path("moved")).unwrap();
    assert_eq!(add(&dir, "moved"), 4.0);
    dir.write("moved/day=1/a.parquet", dir.read("moved/day=1/a.parquet"));
    assert_eq!(add(&dir, "moved"), 4.0);

    let dir = started();
    dir.write("lake/day=1/copy.parquet", dir.read("lake/day=1/a.parquet"));
    dir.fails(1, &format!("fit lake {STATE}"), &["copy.parquet", "--new-rows"]);
    assert_eq!([add(&dir, "lake --new-rows"), add(&dir, "lake --new-rows"), add(&dir, "lake")], [6.0; 3]);
}

#[test]
fn a_rewritten_file_is_an_error() {
    let dir = started();
    // The same size, and the same smallest and largest values, so the file's footer does not change.
    dir.rows("lake/day=1/a.parquet", &[(0, 2.0), (1, 1.0)]);
    dir.fails(1, &format!("fit lake {STATE}"), &["a.parquet", "rebuild"]);
}

#[test]
fn dropping_partitions_is_ordinary_but_compaction_is_suspect() {
    let dir = started();
    fs::remove_dir_all(dir.path("lake/day=1")).unwrap();
    dir.rows("lake/day=3/c.parquet", &[(0, 8.0)]);
    assert_eq!(add(&dir, "lake"), 5.0);
    dir.remove("lake/day=2/b.parquet");
    dir.rows("lake/day=2/compacted.parquet", &[(1, 5.0), (0, 3.0)]);
    dir.fails(1, &format!("fit lake {STATE}"), &["day=2", "--new-rows"]);
    assert_eq!([add(&dir, "lake --new-rows"), add(&dir, "lake")], [7.0; 2]);
}

#[test]
fn a_failed_run_counts_none_of_its_files() {
    let dir = started();
    dir.rows("lake/day=3/c.parquet", &[(0, 8.0)]);
    dir.write("lake/day=3/d.parquet", "unfinished");
    dir.fails(1, &format!("fit lake {STATE}"), &["d.parquet"]);
    dir.remove("lake/day=3/d.parquet");
    assert_eq!(add(&dir, "lake"), 5.0);
}

#[test]
fn a_discount_fades_earlier_rows_once_per_addition() {
    for (flags, weight) in [("--discount 0.5", 0.5), ("--discount 0.5 --periods 3", 0.125)] {
        let dir = Dir::with(&numbered(&[&[1.0, 3.0], &[7.0]]));
        dir.rows("next.parquet", &numbered(&[&[10.0, 14.0]]));
        assert_eq!(add(&dir, "in.parquet --discount 0.5"), 3.0);
        let old = 2.0 * weight;
        let n = old + 2.0;
        let m2 = 2.0 * weight + 8.0 + 100.0 * old * 2.0 / n;
        for _ in 0..2 {
            let fit = dir.fit_given(&format!("next.parquet {STATE} {flags}"));
            assert_eq!(fit.column("n").data_type(), &DataType::Float64);
            fit.assert_column("n", &[n, weight], ACCURACY);
            fit.assert_column("sample_mean", &[(old * 2.0 + 24.0) / n, 7.0], ACCURACY);
            fit.assert_column("sample_sd", &[f64::sqrt(m2 / (n - 1.0)), f64::NAN], ACCURACY);
        }
    }
}

#[test]
fn states_that_disagree_are_refused() {
    let dir = started();
    dir.parquet("new.parquet", &batch([("group", ints([0])), ("other", ints([4])), ("value", floats([1.0]))]));
    for (index, flags) in ["--by other", "--value other", "--transform log", "--discount 0.5"].into_iter().enumerate() {
        let other = format!("other-{index}.parquet");
        dir.fit_given(&format!("new.parquet --state {other} {flags}"));
        dir.fails(1, &format!("merge state.parquet {other} -o merged.parquet"), &[&other]);
        if !flags.contains("discount") {
            dir.fails(1, &format!("fit new.parquet {STATE} {flags}"), &["state.parquet"]);
        }
    }
    dir.fit_given("lake/day=1 --state overlap.parquet");
    dir.fails(1, "merge state.parquet overlap.parquet -o merged.parquet", &["a.parquet"]);
    dir.pairs("text.parquet", texts(["0"]), floats([1.0]));
    dir.fails(1, &format!("fit text.parquet {STATE}"), &["group"]);
    dir.fails(1, "fit --state absent.parquet", &["absent.parquet"]);
    dir.fails(1, "fit lake --state out.parquet", &["out.parquet"]);
}

#[test]
fn a_newer_or_edited_state_is_refused() {
    let dir = started();
    let state = Table::read(&dir.path("state.parquet"));
    let refuses = |columns, footer: &serde_json::Value, cause| {
        let rows = RecordBatch::try_new(Schema::new(state.rows.schema().fields().clone()).into(), columns).unwrap();
        let entry = KeyValue::new("groupbayes".into(), footer.to_string());
        dir.parquet_with("state.parquet", &rows, WriterProperties::builder().set_key_value_metadata(Some(vec![entry])));
        dir.fails(1, &format!("fit lake {STATE}"), &["state.parquet", cause]);
    };
    let (mut footer, mut columns) = (state.footer.clone(), state.rows.columns().to_vec());
    footer["format"] = 999.into();
    refuses(columns.clone(), &footer, "999");
    columns[0] = ints([5, 6]);
    refuses(columns, &state.footer, "checksum");
}

#[test]
fn damage_to_a_state_never_changes_an_answer() {
    let dir = started();
    let (intact, expected, mut rng) = (dir.read("state.parquet"), Table::read(&dir.path("out.parquet")), seeded(8));
    for length in [0, intact.len() / 2] {
        dir.write("state.parquet", &intact[..length]);
        dir.fails(1, &format!("fit lake {STATE}"), &["state.parquet"]);
    }
    for _ in 0..150 {
        dir.write("state.parquet", damaged(&intact, &mut rng));
        let run = dir.run(&format!("fit lake {STATE} {PRIOR} --sort -o out.parquet"));
        if run.code == Some(0) {
            Table::read(&dir.path("out.parquet")).assert_matches(&expected, ACCURACY);
        } else {
            run.exits(1).says(&["state.parquet"]);
        }
    }
}

#[test]
fn killed_runs_lose_nothing_and_count_nothing_twice() {
    let (dir, mut rng) = (Dir::new(), seeded(9));
    // State and output lie among the inputs, where leftovers could be taken for rows.
    let args = format!("fit lake --state lake/state.parquet {PRIOR} -o lake/out.parquet");
    let counts = |name| Table::read(&dir.path(name)).numbers("n");
    let mut duration = Default::default();
    for round in 0..=200 {
        dir.rows(&format!("lake/{round}.parquet"), &simulate(round, 1000, 1).0);
        let (old, new) = (vec![round as f64; 1000], vec![round as f64 + 1.0; 1000]);
        if round > 0 {
            let mut child = dir.spawn(&args);
            sleep(std::time::Duration::mul_f64(duration, rng.random()));
            child.kill().unwrap();
            child.wait().unwrap();
            for name in ["lake/out.parquet", "lake/state.parquet"] {
                assert!(counts(name) == old || counts(name) == new, "{name} in round {round}");
            }
        }
        // The kills spread over the length of a recent run.
        let start = Instant::now();
        dir.ok(&args);
        duration = start.elapsed().mul_f64(1.5);
        assert!(counts("lake/out.parquet") == new, "round {round}");
    }
}

#[test]
fn eight_racers_all_get_counted_once() {
    let dir = Dir::new();
    for round in 0..4 {
        dir.rows(&format!("common-{round}.parquet"), &simulate(100 + round, 2000, 1).0);
        let racers = 8 * round..8 * round + 8;
        racers.clone().for_each(|racer| dir.rows(&format!("{racer}.parquet"), &simulate(racer, 2000, 1).0));
        let start = |racer| dir.spawn(&format!("fit {racer}.parquet common-{round}.parquet {STATE} {PRIOR}"));
        for child in racers.map(start).collect::<Vec<_>>() {
            Run::finish(child).exits(0);
        }
        dir.fit_given(STATE).assert_column("n", &[9.0 * (round + 1) as f64; 2000], 0.0);
    }
}

#[test]
fn a_compaction_is_noticed_after_a_move_and_behind_a_shell_glob() {
    let (dir, files) = (Dir::new(), ["group,value\na,1\na,2\n", "group,value\na,3\na,4\n"]);
    dir.write("lake/1.csv", files[0]);
    dir.write("lake/2.csv", files[1]);
    assert_eq!(add(&dir, "lake"), 4.0);
    fs::rename(dir.path("lake"), dir.path("moved")).unwrap();
    assert_eq!(add(&dir, "moved"), 4.0);
    ["moved/1.csv", "moved/2.csv"].into_iter().for_each(|name| dir.remove(name));
    dir.write("moved/all.csv", "group,value\na,1\na,2\na,3\na,4\n");
    for input in ["moved", "moved/all.csv"] {
        dir.fails(1, &format!("fit {input} {STATE}"), &["moved", "--new-rows"]);
    }
}

#[test]
fn an_inbox_takes_one_file_after_another() {
    let dir = Dir::new();
    for day in 1..=3 {
        let name = format!("inbox/{day}.csv");
        dir.write(&name, format!("group,value\na,{day}\n"));
        assert_eq!(add(&dir, &name), f64::from(day));
        dir.remove(&name);
    }
}

#[test]
fn a_copy_does_not_hide_a_later_change_to_its_original() {
    let dir = Dir::new();
    dir.write("first/1.csv", "group,value\na,1\n");
    assert_eq!(add(&dir, "first"), 1.0);
    dir.write("second/1.csv", "group,value\na,1\n");
    dir.write("second/2.csv", "group,value\na,2\n");
    assert_eq!(add(&dir, "second"), 2.0);
    dir.write("first/1.csv", "group,value\na,1\na,5\n");
    dir.fails(1, &format!("fit first {STATE}"), &["1.csv", "changed"]);
}

#[test]
fn equal_bytes_in_another_partition_count_unless_the_file_moved_there() {
    let dir = Dir::new();
    dir.write("lake/day=1/part.csv", "group,value\na,1\n");
    fs::File::open(dir.path("lake/day=1/part.csv")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(add(&dir, "lake"), 1.0);
    fs::rename(dir.path("lake/day=1"), dir.path("lake/day=2")).unwrap();
    assert_eq!(add(&dir, "lake"), 1.0);
    dir.remove("lake/day=2/part.csv");
    dir.write("lake/day=3/part.csv", "group,value\na,1\n");
    assert_eq!(add(&dir, "lake"), 2.0);
}

#[test]
fn a_first_file_without_rows_does_not_fix_the_key_type() {
    let dir = Dir::new();
    dir.pairs("lake/empty.parquet", floats([0.0; 0]), texts([""; 0]));
    assert_eq!(add(&dir, "lake"), 0.0);
    dir.pairs("lake/full.parquet", texts(["a", "b"]), floats([1.0, 2.0]));
    assert_eq!(add(&dir, "lake"), 2.0);
    assert_eq!(dir.fit_given("lake").sorted().texts("group"), ["a", "b"]);
}

#[test]
fn names_that_are_left_out_are_those_of_the_state() {
    let dir = Dir::new();
    dir.write("1.csv", "store,units\na,1\n");
    dir.write("2.csv", "store,units\na,3\n");
    add(&dir, "1.csv --by store --value units");
    assert_eq!(dir.fit_given(&format!("2.csv {STATE}")).numbers("sample_mean"), [2.0]);
    assert!(!dir.ok(&format!("fit {STATE}")).stderr.contains("already counted"));
}

#[test]
fn summaries_are_never_taken_for_single_rows() {
    let (dir, summaries) = (Dir::new(), (0..200).map(|key| format!("{key},5,{key},1\n")).collect::<String>());
    dir.write("1.csv", format!("group,n,mean,var\n{summaries}"));
    dir.write("2.csv", "group,n,mean,var\n0,5,1,1\n");
    add(&dir, "1.csv --stats n,mean,var");
    dir.fails(1, &format!("fit 2.csv {STATE}"), &["state.parquet"]);
    dir.ok(&format!("fit {STATE} --calibrate")).says(&["not calibrated"]);
}
