//! Folders, globs and hive partitions.

use std::os::unix::fs::symlink;

use crate::support::*;

/// Files of 1, 2 and 4 rows in one group, so that the count tells which were read.
fn lake() -> Dir {
    let dir = Dir::new();
    for (name, count) in [("lake/a.parquet", 1), ("lake/b.parquet", 2), ("lake/deep/c.parquet", 4)] {
        dir.rows(name, &vec![(0, 1.0); count]);
    }
    dir
}

#[test]
fn each_file_is_read_once() {
    let dir = lake();
    symlink("..", dir.path("lake/deep/loop")).unwrap();
    symlink("lake/a.parquet", dir.path("alias.parquet")).unwrap();
    for inputs in ["lake", "lake/ ./lake/deep lake/a.parquet lake/deep/../b.parquet alias.parquet"] {
        assert_eq!(dir.fit_given(inputs).numbers("n"), [7.0], "{inputs}");
    }
}

#[test]
fn globs_select_files_and_must_match_some() {
    let dir = lake();
    for (glob, n) in [("lake/*.parquet", 3.0), ("lake/**/*.parquet", 7.0), ("lake/[b-z].parquet", 2.0)] {
        assert_eq!(dir.fit_given(glob).numbers("n"), [n], "{glob}");
    }
    dir.write("vacant/_SUCCESS", "");
    for input in ["absent.parquet", "lake/*.csv", "vacant"] {
        dir.fails(1, &format!("fit lake {input} -o out.parquet {PRIOR}"), &[input]);
    }
}

#[test]
fn markers_and_unfinished_files_are_skipped() {
    let dir = lake();
    for name in ["_temporary/0/d.parquet", ".hidden.parquet", ".staging/d.parquet", "d.parquet._COPYING_", "_metadata"]
    {
        dir.rows(&format!("lake/{name}"), &[(0, 1.0)]);
    }
    dir.write("lake/_SUCCESS", "");
    assert_eq!(dir.fit_given("lake").numbers("n"), [7.0]);
}

#[test]
fn partition_values_are_text_keys() {
    let dir = Dir::new();
    for part in ["007", "7", "a%2Fb%3Dc", "a+b", "%C3%A9", "100%", "%2541", "__HIVE_DEFAULT_PARTITION__"] {
        dir.rows(&format!("lake/_day=01/store={part}/part.parquet"), &[(3, 1.0)]);
    }
    let fit = dir.fit_given("lake --by store,_day,group");
    assert_eq!(fit.texts("store"), ["%41", "007", "100%", "7", "a+b", "a/b=c", "é", "<null>"]);
    assert_eq!([fit.texts("_day"), fit.texts("group")], [["01"; 8], ["3"; 8]]);
    assert_eq!(dir.score("lake").numbers("n"), [1.0; 8]);
}

#[test]
fn delta_iceberg_and_hudi_tables_are_refused_by_name() {
    for (marker, name) in [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ] {
        let dir = lake();
        dir.write(&format!("lake/{marker}"), "{}");
        for input in ["lake", "lake/deep", "lake/**/*.parquet"] {
            dir.fails(1, &format!("fit {input} {PRIOR}"), &["lake", name, "export"]);
        }
    }
}

#[test]
fn our_own_files_are_never_ingested() {
    let dir = lake();
    for flags in ["--state lake/state.parquet", "--state lake/state.parquet", ""] {
        assert_eq!(dir.output(&format!("fit lake {PRIOR} {flags}"), "lake/fit.parquet").numbers("n"), [7.0]);
    }
    for _ in 0..2 {
        assert_eq!(dir.output("score lake --fit lake/fit.parquet", "lake/scored.parquet").rows.num_rows(), 7);
    }
    assert_eq!(dir.fit_given("lake").numbers("n"), [7.0]);
}

#[test]
fn an_input_is_never_overwritten() {
    let dir = lake();
    let before = dir.snapshot();
    for args in ["lake/a.parquet -o ./lake/a.parquet", "lake -o lake/a.parquet", "lake --state lake/a.parquet"] {
        let run = dir.run(&format!("fit {args} {PRIOR}")).says(&["error", "a.parquet"]);
        assert!(matches!(run.code, Some(1 | 2)) && dir.snapshot() == before, "{run:?}");
    }
}

#[test]
fn named_files_of_our_own_are_read_unless_they_may_repeat_the_others() {
    for kind in ["parquet", "csv"] {
        let dir = lake();
        dir.fit_given("lake --state state.parquet");
        for name in ["a", "b"] {
            dir.ok(&format!("score lake/{name}.parquet --fit out.parquet -o {name}.{kind}"));
        }
        let again = format!("score lake/b.parquet b.{kind} out.parquet --fit out.parquet -o b.{kind}");
        dir.ok(&again).says(&["2 read"]);
        for state in ["", "--state state.parquet"] {
            dir.fails(1, &format!("fit lake/b.parquet b.{kind} {state} {PRIOR}"), &["repeat", "lake/b.parquet"]);
        }
        for flags in ["", "--value p_value", "--value p_value --state scores.state", "state.parquet"] {
            assert_eq!(dir.fit_given(&format!("a.{kind} b.{kind} {flags}")).numbers("n"), [3.0], "{flags}");
        }
        assert_eq!(dir.fit_given("lake/a.parquet out.parquet state.parquet").numbers("n"), [1.0]);
    }
}
