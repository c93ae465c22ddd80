//! Damaged inputs, full disks, signals and closed pipes.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterVersion};
use rand::prelude::*;

use crate::reference::*;
use crate::support::*;

/// Overwrites a few bytes, or cuts out a stretch.
pub fn damaged(bytes: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..bytes.len());
        match rng.random_range(0..10) {
            0 => drop(bytes.drain(at..bytes.len().min(at + 9))),
            1..4 => bytes[at] = *b"\0\x7f\xff\"\n,".choose(rng).unwrap(),
            _ => bytes[at] ^= 1 << rng.random_range(0..8),
        }
    }
    bytes
}

#[test]
fn a_truncated_file_is_named() {
    let dir = Dir::with(&sample(20, 5));
    dir.fit("in.parquet");
    let bytes = dir.read("in.parquet");
    for length in [0, 3, 8, bytes.len() / 2, bytes.len() - 1] {
        dir.write("cut.parquet", &bytes[..length]);
        dir.fails(1, "fit in.parquet cut.parquet -o out.parquet", &["cut.parquet"]);
    }
    dir.write("cut.parquet", [&bytes[..bytes.len() - 8], b"\xff\xff\xff\x7fPAR1"].concat());
    dir.fails(1, "fit cut.parquet -o out.parquet", &["cut.parquet"]);
}

#[test]
fn random_damage_ends_in_a_result_or_a_message() {
    let rows = sample(12, 8);
    let dir = Dir::with(&rows);
    let keys = texts(rows.iter().map(|row| format!("key {}", row.0)));
    let text = batch([("group", keys), ("value", floats(rows.iter().map(|row| (row.1 > 48.0).then_some(row.1))))]);
    let layout = WriterProperties::builder;
    dir.parquet_with("snappy.parquet", &text, layout().set_compression(Compression::SNAPPY));
    dir.parquet_with("plain.parquet", &text, layout().set_dictionary_enabled(false));
    dir.parquet_with(
        "delta.parquet",
        &text,
        layout().set_dictionary_enabled(false).set_writer_version(WriterVersion::PARQUET_2_0),
    );
    dir.write("in.csv", format!("group,value\n{}", "a,1.5\n\"b\nc\",-2e3\r\n".repeat(8)));
    dir.write("in.csv.zst", zstd::encode_all(&dir.read("in.csv")[..], 0).unwrap());
    let mut rng = seeded(7);
    for name in ["in.parquet", "snappy.parquet", "plain.parquet", "delta.parquet", "in.csv", "in.csv.zst"] {
        let intact = dir.read(name);
        for round in 0..100 {
            dir.write(name, damaged(&intact, &mut rng));
            let run = dir.run(&format!("fit {name} {PRIOR} -o out.parquet"));
            // A damaged value may be so large that it overflows, which names the group instead.
            let explained = run.stderr.contains(name) || run.stderr.contains("overflow");
            assert!(run.code == Some(0) || (run.code == Some(1) && explained), "round {round}: {run:?}");
        }
    }
}

#[test]
fn sizes_that_a_page_claims_are_checked_before_they_are_allocated() {
    let dir = Dir::with(&sample(5, 5));
    let intact = dir.read("in.parquet");
    // The first page is the keys' dictionary: its type, 40 bytes twice, and 5 entries, as zigzag varints.
    assert_eq!(intact[4..13], [0x15, 4, 0x15, 80, 0x15, 80, 0x4c, 0x15, 10]);
    for (place, claim) in [(7, "2147483647 bytes"), (12, "2147483647 entries")] {
        let huge = [0xfe, 0xff, 0xff, 0xff, 0x0f];
        dir.write("huge.parquet", [&intact[..place], &huge, &intact[place + 1..30], &intact[34..]].concat());
        dir.fails(1, "fit huge.parquet", &["huge.parquet", claim]);
    }
}

#[test]
fn an_unwritable_destination_is_named() {
    let dir = Dir::with(&sample(5, 5));
    dir.write("folder.parquet/keep", "");
    // Neither path depends on permissions, which root ignores.
    for path in ["in.parquet/out.parquet", "folder.parquet"] {
        for flags in ["-o", "--state", "--state state.parquet -o"] {
            dir.fails(1, &format!("fit in.parquet {flags} {path}"), &[path]);
        }
    }
}

#[test]
fn a_full_disk_leaves_the_old_files() {
    let dir = Dir::with(&sample(20_000, 2));
    dir.rows("first.parquet", &sample(5, 5));
    dir.fit("first.parquet --state state.parquet");
    dir.write("old.csv", "old");
    dir.write("old.parquet", dir.read("out.parquet"));
    let cases = [
        ("fit in.parquet -o", "old.parquet"),
        ("fit in.parquet -o", "old.csv"),
        ("fit in.parquet --state", "state.parquet"),
        ("score in.parquet --fit out.parquet -o", "old.parquet"),
    ];
    for (args, path) in cases {
        // With the signal ignored, writing past the limit fails as it does on a full disk.
        dir.command_fails(1, &mut dir.command_after("trap '' XFSZ; ulimit -f 16", &format!("{args} {path}")), &[path]);
    }
}

fn interrupt(child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
}

#[test]
fn ctrl_c_leaves_the_old_output_and_nothing_else() {
    let dir = Dir::new();
    dir.write("in.csv", "group,value\na,1\na,2\n");
    dir.fit("in.csv");
    dir.write("old.parquet", dir.read("out.parquet"));
    let before = dir.snapshot();
    for args in ["fit - -o old.parquet", "score - --fit out.parquet -o old.parquet"] {
        let mut child = dir.command(args).stdin(Stdio::piped()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        // Far more than a pipe holds, so the run is under way once the write returns.
        input.write_all(format!("group,value\n{}", "a,1.25\na,2.75\n".repeat(700_000)).as_bytes()).unwrap();
        interrupt(&child);
        // The input stays open for a while, so that only the signal can end the run.
        for _ in 0..1000 {
            if child.try_wait().unwrap().is_none() {
                sleep(Duration::from_millis(10));
            }
        }
        drop(input);
        let run = Run::finish(child);
        assert!(matches!(run.code, None | Some(130)), "{run:?}");
        assert!(dir.snapshot() == before, "{args} left {:?}", dir.snapshot().keys());
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let dir = Dir::with(&sample(30_000, 2));
    dir.fit("in.parquet");
    for args in ["fit in.parquet -o - --quiet", "score in.parquet --fit out.parquet -o - --quiet"] {
        let mut child = dir.spawn(args);
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let run = Run::finish(child);
        assert!(matches!(run.code, None | Some(0 | 141)) && run.stderr.is_empty(), "{run:?}");
    }
}

#[test]
fn messages_name_the_real_cause() {
    let dir = Dir::with(&numbered(&[&[1.0, 2.0, 4.0]]));
    dir.ok("fit in.parquet -o out.csv").says(&["no pull on the means"]);
    dir.write("short.csv", "group,value\na\n");
    dir.fails(1, "fit short.csv", &["1 cell,"]);
    dir.fails(1, "fit in.parquet -o absent/out.csv", &["folder does not exist"]);
    dir.fails(1, "score in.parquet --fit out.csv", &["written as .parquet"]);
    dir.fails(2, "fit in.parquet --prior lern", &["learn, evidence", "lern"]);
    dir.fit("in.parquet");
    assert!(!dir.ok("score in.parquet --fit out.parquet").stderr.contains("unseen"));
}
